//! The options that make a program one process of a cluster.

use greenwave::{Error, Job};

const SECRET: &str = "GREENWAVE_CLUSTER_SECRET";

#[derive(clap::Args)]
pub struct Membership {
    /// Run as one of several processes, which listen at these addresses. Give them all the same list and
    /// input, and the same secret in GREENWAVE_CLUSTER_SECRET
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', requires = "process")]
    cluster: Vec<String>,
    /// This one's place in that list, counted from 0
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, requires = "cluster")]
    pub process: usize,
}

impl Membership {
    pub fn apply(&self, job: Job) -> greenwave::Result<Job> {
        match std::env::var(SECRET) {
            _ if self.cluster.is_empty() => Ok(job),
            _ if !cfg!(feature = "cluster") => {
                Err(Error::permanent("--cluster needs a build with `--features cluster`"))
            }
            #[cfg(feature = "cluster")]
            Ok(secret) => Ok(job.cluster(greenwave::Cluster::new(&self.cluster, self.process, secret))),
            _ => Err(Error::permanent(format!("set {SECRET} to the same secret for every process"))),
        }
    }
}
