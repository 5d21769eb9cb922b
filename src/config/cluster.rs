//! Which processes a job runs in, and which of them this one is.

use std::fmt;
use std::time::Duration;

use super::require;
use crate::error::Result;

/// This process's place among several that run one job. See the [page on clusters](crate::manual::cluster).
#[derive(Clone)]
pub struct Cluster {
    pub(crate) addresses: Vec<String>,
    pub(crate) process: usize,
    pub(crate) secret: Vec<u8>,
    pub(crate) listen_on: Option<String>,
    pub(crate) peer_timeout: Duration,
    pub(crate) join_timeout: Duration,
}

impl Cluster {
    /// Every process is given the same list of `HOST:PORT` addresses and the same secret, and its own
    /// place in the list, counted from 0.
    pub fn new(
        addresses: impl IntoIterator<Item: Into<String>>,
        process: usize,
        secret: impl AsRef<[u8]>,
    ) -> Self {
        Self {
            addresses: addresses.into_iter().map(|address| address.into().trim().to_owned()).collect(),
            process,
            secret: secret.as_ref().to_vec(),
            listen_on: None,
            peer_timeout: Duration::from_secs(10),
            join_timeout: Duration::from_secs(120),
        }
    }

    /// Listens here, where this process's address in the list is not one that it can bind.
    pub fn listen_on(self, address: impl Into<String>) -> Self {
        Self { listen_on: Some(address.into()), ..self }
    }

    /// How long a peer may be silent before the attempt fails: 10 s by default, and 1 s at least.
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }

    /// How long each attempt waits for all the others to be there: 2 minutes by default.
    pub fn join_timeout(self, join_timeout: Duration) -> Self {
        Self { join_timeout, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { addresses, process, .. } = self;
        let rule = format_args!(
            "this is process {process}, but there are {} addresses, counted from 0",
            addresses.len()
        );
        require(*process < addresses.len(), rule)?;
        for (place, address) in addresses.iter().enumerate() {
            let has_port =
                |(host, port): (&str, &str)| !host.is_empty() && port.parse().is_ok_and(|port: u16| port > 0);
            require(
                address.rsplit_once(':').is_some_and(has_port),
                format_args!("the address {address:?} is not HOST:PORT"),
            )?;
            require(
                !addresses[..place].contains(address),
                format_args!("the address {address} is listed twice"),
            )?;
        }
        require(self.peer_timeout >= Duration::from_secs(1), "the peer timeout must be a second at least")?;
        require(!self.secret.is_empty(), "the cluster's secret is empty")
    }

    /// How messages refer to a process.
    pub(crate) fn name(&self, process: usize) -> String {
        format!("process {process} ({})", self.addresses[process])
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} of {:?}", self.process, self.addresses)
    }
}
