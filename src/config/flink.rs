//! Defaults from a Flink configuration file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::{CheckpointMode, ExponentialDelay, Options, Restart, check_parallelism, require, yaml};
use crate::error::{Error, Result};
use crate::time::parse_duration;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Real Flink keys that would otherwise be taken for misspellings of ours.
const LOOKALIKES: [&str; 2] = ["state.savepoints.dir", "execution.checkpointing.storage"];

/// Defaults for a job, read from a Flink `config.yaml` or `flink-conf.yaml`.
///
/// Keys may be flat or nested. Those that mean nothing here are ignored, and whatever the job sets
/// in code wins. The [fault tolerance page](crate::manual::fault_tolerance) lists the keys.
///
/// ```
/// use std::time::Duration;
/// use greenwave::{FlinkConfig, Restart};
///
/// let config = FlinkConfig::parse("restart-strategy: fixed-delay\nrestart-strategy.fixed-delay.attempts: 3")?;
/// assert_eq!(config.restart(), Some(Restart::fixed_delay(3, Duration::from_secs(1))));
/// # Ok::<(), greenwave::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct FlinkConfig {
    options: Options,
    checkpoint_dir: Option<String>,
    warnings: Vec<String>,
}

impl FlinkConfig {
    /// Reads a file of at most 1 MiB. Given a folder, reads its `config.yaml` or else its `flink-conf.yaml`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut path = path.as_ref().to_owned();
        if path.is_dir() {
            let files = ["config.yaml", "flink-conf.yaml"].map(|name| path.join(name));
            let missing =
                || Error::invalid(format_args!("{} holds no config.yaml or flink-conf.yaml", path.display()));
            path = files.into_iter().find(|file| file.exists()).ok_or_else(missing)?;
        }
        let mut bytes = Vec::new();
        let read = File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|cause| Error::io(path.display(), cause))?;
        Self::parse(&String::from_utf8_lossy(&bytes)).map_err(|error| error.context(path.display()))
    }

    /// Reads the text of a configuration file. A bad value is an error that names its key.
    pub fn parse(text: &str) -> Result<Self> {
        require(text.len() as u64 <= MAX_FILE_BYTES, "a configuration may be at most 1 MiB")?;
        let keys = Keys { entries: yaml::flatten(text)?, known: RefCell::default() };
        let options = Options {
            restart: restart(&keys)?,
            parallelism: keys.get(&["parallelism.default"], |text| {
                let parallelism = number(text)?;
                check_parallelism(parallelism).map(|()| parallelism)
            })?,
            checkpoint_interval: keys
                .get(&["execution.checkpointing.interval"], parse_duration)?
                .filter(|interval| !interval.is_zero()),
            checkpoint_mode: keys.get(&["execution.checkpointing.mode"], checkpoint_mode)?,
            checkpoint_timeout: keys.get(&["execution.checkpointing.timeout"], parse_duration)?,
            retained_checkpoints: keys
                .get(&["execution.checkpointing.num-retained", "state.checkpoints.num-retained"], number)?,
            ..Options::default()
        };
        let checkpoint_dir = keys.get(
            &["execution.checkpointing.dir", "state.checkpoints.dir", "state.backend.fs.checkpointdir"],
            |text| Ok(text.to_owned()),
        )?;
        let warnings = keys.near_misses();
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(Self { options, checkpoint_dir, warnings })
    }

    /// The restart strategy that the file names, if it names one.
    pub fn restart(&self) -> Option<Restart> {
        self.options.restart
    }

    /// One line for each key that looks like a misspelling of a known one. They are also logged.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn options(&self) -> &Options {
        &self.options
    }

    /// The file's directory serves many jobs, so each gets a folder in it.
    pub(super) fn state_dir_of(&self, job: &str) -> Result<Option<PathBuf>> {
        let Some(dir) = &self.checkpoint_dir else { return Ok(None) };
        let path = dir.strip_prefix("file://").or(dir.strip_prefix("file:")).unwrap_or(dir);
        let rule =
            "execution.checkpointing.dir must be a local folder; change it, or set a state directory in code";
        require(!path.contains("://"), rule)?;
        Ok(Some(Path::new(path).join(super::folder_name("job", job))))
    }
}

/// The file's entries, and the keys that have been asked for.
struct Keys {
    entries: BTreeMap<String, String>,
    known: RefCell<Vec<String>>,
}

impl Keys {
    /// The value of the first of `spellings` that the file sets.
    fn get<T>(&self, spellings: &[&str], parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        self.known.borrow_mut().extend(spellings.iter().map(|&key| key.to_owned()));
        let is_set = |(_, value): &(&String, &String)| !matches!(value.as_str(), "" | "~" | "null");
        let found = spellings.iter().find_map(|&key| self.entries.get_key_value(key).filter(is_set));
        found.map(|(key, value)| parse(value.trim()).map_err(|error| error.context(key))).transpose()
    }

    fn strategy<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T>, default: T) -> Result<T> {
        Ok(self.get(&[&format!("restart-strategy.{key}")], parse)?.unwrap_or(default))
    }

    fn near_misses(&self) -> Vec<String> {
        let known = self.known.borrow();
        let warn = |key: &String| {
            let plain = key.to_lowercase().replace('_', "-");
            let similar = known.iter().filter(|known| known.len().abs_diff(plain.len()) <= 2);
            let (distance, closest) =
                similar.map(|known| (strsim::osa_distance(&plain, known), known)).min()?;
            (distance <= 2).then(|| format!("the key {key:?} is ignored; did you mean {closest:?}?"))
        };
        let unknown =
            self.entries.keys().filter(|key| !known.contains(key) && !LOOKALIKES.contains(&key.as_str()));
        unknown.filter_map(warn).collect()
    }
}

fn restart(keys: &Keys) -> Result<Option<Restart>> {
    let second = Duration::from_secs(1);
    let fixed_delay = Restart::fixed_delay(
        keys.strategy("fixed-delay.attempts", number, 1)?,
        keys.strategy("fixed-delay.delay", parse_duration, second)?,
    );
    let failure_rate = Restart::failure_rate(
        keys.strategy("failure-rate.max-failures-per-interval", number, 1)?,
        keys.strategy("failure-rate.failure-rate-interval", parse_duration, 60 * second)?,
        keys.strategy("failure-rate.delay", parse_duration, second)?,
    );
    let usual = ExponentialDelay::default();
    let exponential = Restart::ExponentialDelay(ExponentialDelay {
        initial: keys.strategy("exponential-delay.initial-backoff", parse_duration, usual.initial)?,
        max: keys.strategy("exponential-delay.max-backoff", parse_duration, usual.max)?,
        multiplier: keys.strategy("exponential-delay.backoff-multiplier", number, usual.multiplier)?,
        reset_after: keys.strategy(
            "exponential-delay.reset-backoff-threshold",
            parse_duration,
            usual.reset_after,
        )?,
        jitter: keys.strategy("exponential-delay.jitter-factor", number, usual.jitter)?,
        attempts: keys.strategy("exponential-delay.attempts-before-reset-backoff", number, usual.attempts)?,
    });
    let named =
        keys.get(&["restart-strategy.type", "restart-strategy"], |name| match &*name.to_lowercase() {
            "disable" | "none" | "off" => Ok(Restart::Never),
            "fixed-delay" | "fixeddelay" => Ok(fixed_delay),
            "failure-rate" | "failurerate" => Ok(failure_rate),
            "exponential-delay" | "exponentialdelay" => Ok(exponential),
            _ => Err(Error::invalid(format_args!(
                "{name:?} is not a strategy; use none, fixed-delay, failure-rate or exponential-delay"
            ))),
        })?;
    let early_delay = keys.get(&["execution-retries.delay"], parse_duration)?.unwrap_or(second);
    let early = keys.get(&["execution-retries.default"], number)?;
    let restart = named.or(early.map(|attempts| Restart::fixed_delay(attempts, early_delay)));
    restart.map_or(Ok(()), |restart| restart.check())?;
    Ok(restart)
}

fn checkpoint_mode(text: &str) -> Result<CheckpointMode> {
    match &*text.to_uppercase().replace('-', "_") {
        "EXACTLY_ONCE" => Ok(CheckpointMode::ExactlyOnce),
        "AT_LEAST_ONCE" => Ok(CheckpointMode::AtLeastOnce),
        _ => Err(Error::invalid(format_args!("{text:?} is not a mode; use EXACTLY_ONCE or AT_LEAST_ONCE"))),
    }
}

fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::invalid(format_args!("{text:?} is not a number that this key can take")))
}
