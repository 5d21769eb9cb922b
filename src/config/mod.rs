//! How a job is set up, in code or in a Flink configuration file.

#[cfg(feature = "cluster")]
mod cluster;
mod flink;
mod restart;
mod yaml;

use std::path::PathBuf;
use std::time::Duration;

#[cfg(feature = "cluster")]
pub use cluster::Cluster;
pub use flink::FlinkConfig;
pub(crate) use restart::RestartHistory;
pub use restart::{ExponentialDelay, Restart};

use crate::error::{Error, Result};
use crate::time::Clock;

/// The most instances that an operator can have. Channels grow with the square of this.
pub(crate) const MAX_PARALLELISM: usize = 256;

/// The most records in a batch, unless the job sets a size. A batch should stay in the cache, along
/// with whatever its records point to.
pub(crate) fn max_batch<T>() -> usize {
    let bytes = size_of::<T>() + if std::mem::needs_drop::<T>() { 32 } else { 0 };
    1 << ((64 << 10) / bytes.max(1)).clamp(256, 4096).ilog2()
}

/// What a checkpoint promises about operator state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CheckpointMode {
    /// Barriers are aligned, and each record affects state once.
    #[default]
    ExactlyOnce,
    /// No input waits for another's barrier, and after a restart some records may count twice.
    AtLeastOnce,
}

/// Where a job takes its first state from.
#[derive(Clone, Debug, Default)]
pub(crate) enum StartFrom {
    #[default]
    LatestCheckpoint,
    Checkpoint(u64),
    Savepoint(PathBuf),
}

/// What the user has set. Whatever is unset falls back to the configuration file, then to a default.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub parallelism: Option<usize>,
    pub batch_size: Option<usize>,
    pub restart: Option<Restart>,
    pub state_dir: Option<PathBuf>,
    pub checkpoint_interval: Option<Duration>,
    pub checkpoint_mode: Option<CheckpointMode>,
    pub checkpoint_timeout: Option<Duration>,
    pub retained_checkpoints: Option<usize>,
    pub stop_timeout: Option<Duration>,
    pub stall_warning: Option<Duration>,
    pub start_from: StartFrom,
    pub discarded_state: Vec<String>,
    pub clock: Clock,
    #[cfg(feature = "cluster")]
    pub cluster: Option<Cluster>,
}

/// The settings that a job runs with.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub name: String,
    pub parallelism: usize,
    /// A fixed size, or `None` for one that follows the rate.
    pub batch_size: Option<usize>,
    pub restart: Restart,
    /// Whether the user chose no strategy, so that a failure that repeats ends the job.
    pub restart_is_default: bool,
    pub state_dir: Option<PathBuf>,
    pub checkpoints: Option<Checkpoints>,
    pub stop_timeout: Duration,
    pub stall_warning: Duration,
    pub start_from: StartFrom,
    pub discarded_state: Vec<String>,
    pub clock: Clock,
    #[cfg(feature = "cluster")]
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Checkpoints {
    pub interval: Duration,
    pub mode: CheckpointMode,
    pub timeout: Duration,
    pub retained: usize,
}

impl Settings {
    /// `needs_checkpoints` is for a plan whose sources or sinks cannot work without them.
    pub fn resolve(name: &str, code: Options, file: &FlinkConfig, needs_checkpoints: bool) -> Result<Self> {
        let defaults = file.options();
        let state_dir = match code.state_dir {
            Some(dir) => Some(dir),
            None => file.state_dir_of(name)?,
        };
        let restart = code.restart.or(defaults.restart);
        let interval = code.checkpoint_interval.or(defaults.checkpoint_interval);
        let asked_for = state_dir.is_some() || interval.is_some();
        let checkpoints = Checkpoints {
            interval: interval.unwrap_or(Duration::from_secs(1)),
            mode: code.checkpoint_mode.or(defaults.checkpoint_mode).unwrap_or_default(),
            timeout: code
                .checkpoint_timeout
                .or(defaults.checkpoint_timeout)
                .unwrap_or(Duration::from_secs(600)),
            retained: code.retained_checkpoints.or(defaults.retained_checkpoints).unwrap_or(3),
        };
        let enabled = asked_for
            || needs_checkpoints
            || restart.is_some_and(|restart| restart != Restart::Never)
            || matches!(code.start_from, StartFrom::Savepoint(_));
        let settings = Self {
            name: name.to_owned(),
            parallelism: code.parallelism.or(defaults.parallelism).unwrap_or_else(default_parallelism),
            batch_size: code.batch_size,
            restart: restart.unwrap_or(Restart::default_for(asked_for)),
            restart_is_default: restart.is_none(),
            state_dir,
            checkpoints: enabled.then_some(checkpoints),
            stop_timeout: code.stop_timeout.unwrap_or(Duration::from_secs(60)),
            stall_warning: code.stall_warning.unwrap_or(Duration::from_secs(30)),
            start_from: code.start_from,
            discarded_state: code.discarded_state,
            clock: code.clock,
            #[cfg(feature = "cluster")]
            cluster: code.cluster,
        };
        check_parallelism(settings.parallelism)?;
        settings.restart.check()?;
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &settings.cluster {
            cluster.check()?;
            let total = settings.parallelism * cluster.addresses.len();
            check_parallelism(total).map_err(|error| error.context("over all the processes"))?;
            let rule = "a cluster cannot go back to an older checkpoint; start it from a savepoint";
            require(!matches!(settings.start_from, StartFrom::Checkpoint(_)), rule)?;
        }
        require(
            settings.batch_size.is_none_or(|size| (1..=1 << 20).contains(&size)),
            "the batch size must be from 1 to 1,048,576",
        )?;
        require(!checkpoints.interval.is_zero(), "the checkpoint interval must be more than zero")?;
        require(!checkpoints.timeout.is_zero(), "the checkpoint timeout must be more than zero")?;
        require(checkpoints.retained > 0, "at least one checkpoint must be retained")?;
        let has_checkpoint =
            settings.is_durable() || !matches!(settings.start_from, StartFrom::Checkpoint(_));
        require(has_checkpoint, "starting from a checkpoint needs the state directory that holds it")?;
        Ok(settings)
    }

    /// Whether state outlives the process.
    pub fn is_durable(&self) -> bool {
        self.state_dir.is_some()
    }

    /// In a cluster: the number of this process, and how many there are.
    pub fn membership(&self) -> Option<(usize, usize)> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.cluster {
            return Some((cluster.process, cluster.addresses.len()));
        }
        None
    }

    pub fn max_batch<T>(&self) -> usize {
        self.batch_size.unwrap_or_else(max_batch::<T>)
    }
}

/// A plain folder name for any text, which differs for different texts even where case is ignored.
pub(crate) fn folder_name(prefix: &str, text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("{prefix}-{}", text.bytes().map(escape).collect::<String>())
}

pub(crate) fn default_parallelism() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MAX_PARALLELISM)
}

pub(crate) fn check_parallelism(parallelism: usize) -> Result<()> {
    let rule = format_args!("the parallelism is {parallelism}, but must be from 1 to {MAX_PARALLELISM}");
    require((1..=MAX_PARALLELISM).contains(&parallelism), rule)
}

pub(crate) fn require(holds: bool, rule: impl std::fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(rule)) }
}
