//! Restart strategies: pure functions from failure times to delays.

use std::collections::VecDeque;
use std::time::Duration;

use super::require;
use crate::error::Result;

/// What the supervisor does when a job fails. The strategies are Flink's.
///
/// A limit of `n` allows `n + 1` executions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart {
    /// The first failure ends the job.
    Never,
    /// A number of restarts over the job's whole life.
    FixedDelay {
        /// How many restarts are allowed.
        attempts: u32,
        /// The wait before each.
        delay: Duration,
    },
    /// Restarts until failures come too close together.
    FailureRate {
        /// The job ends when one more failure than this falls within `interval`.
        max_failures: u32,
        /// The span over which failures are counted.
        interval: Duration,
        /// The wait before each restart.
        delay: Duration,
    },
    /// Restarts after ever longer waits.
    ExponentialDelay(ExponentialDelay),
}

/// The settings of [`Restart::ExponentialDelay`]. The defaults are Flink's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExponentialDelay {
    /// The first wait: 1 s.
    pub initial: Duration,
    /// The longest wait: 1 min.
    pub max: Duration,
    /// How much each wait grows: 1.5.
    pub multiplier: f64,
    /// A run this long without failure resets the wait and the attempts: 1 h.
    pub reset_after: Duration,
    /// The share by which a wait varies at random: 0.1.
    pub jitter: f64,
    /// How many restarts are allowed between resets: `i32::MAX`.
    pub attempts: u32,
}

impl Default for ExponentialDelay {
    fn default() -> Self {
        Self {
            initial: Duration::from_secs(1),
            max: Duration::from_secs(60),
            multiplier: 1.5,
            reset_after: Duration::from_secs(3600),
            jitter: 0.1,
            attempts: i32::MAX as u32,
        }
    }
}

impl Restart {
    /// See [`Restart::FixedDelay`].
    pub fn fixed_delay(attempts: u32, delay: Duration) -> Self {
        Self::FixedDelay { attempts, delay }
    }

    /// See [`Restart::FailureRate`].
    pub fn failure_rate(max_failures: u32, interval: Duration, delay: Duration) -> Self {
        Self::FailureRate { max_failures, interval, delay }
    }

    /// Waits that grow from `initial` to `max`, with the other [`ExponentialDelay`] defaults.
    pub fn exponential_delay(initial: Duration, max: Duration) -> Self {
        Self::ExponentialDelay(ExponentialDelay { initial, max, ..ExponentialDelay::default() })
    }

    /// The strategy of a job that names none.
    pub(crate) fn default_for(checkpointing: bool) -> Self {
        if checkpointing { Self::ExponentialDelay(ExponentialDelay::default()) } else { Self::Never }
    }

    /// The messages use Flink's keys, so that they point at the right line of a configuration file.
    pub(crate) fn check(&self) -> Result<()> {
        let rule =
            |holds, key: &str, rule: &str| require(holds, format_args!("restart-strategy.{key} must {rule}"));
        match *self {
            Self::Never | Self::FixedDelay { .. } => Ok(()),
            Self::FailureRate { max_failures, interval, .. } => {
                rule(max_failures > 0, "failure-rate.max-failures-per-interval", "be at least 1")?;
                rule(!interval.is_zero(), "failure-rate.failure-rate-interval", "be more than zero")
            }
            Self::ExponentialDelay(ExponentialDelay {
                initial,
                max,
                multiplier,
                reset_after,
                jitter,
                attempts,
            }) => {
                let in_range = !initial.is_zero() && initial <= max;
                rule(
                    in_range,
                    "exponential-delay.initial-backoff",
                    "be more than zero and at most max-backoff",
                )?;
                rule(multiplier > 1.0, "exponential-delay.backoff-multiplier", "be more than 1")?;
                rule(
                    !reset_after.is_zero(),
                    "exponential-delay.reset-backoff-threshold",
                    "be more than zero",
                )?;
                rule((0.0..=1.0).contains(&jitter), "exponential-delay.jitter-factor", "be from 0 to 1")?;
                rule(attempts > 0, "exponential-delay.attempts-before-reset-backoff", "be at least 1")
            }
        }
    }
}

/// What a strategy remembers of earlier failures. Times count from the start of the job.
#[derive(Debug, Default)]
pub(crate) struct RestartHistory {
    restarts: u32,
    recent_failures: VecDeque<Duration>,
    restart_due: Option<Duration>,
}

impl RestartHistory {
    /// The wait before the next attempt, or `None` to give up. `chance`, from -1 to 1, sets the jitter.
    pub fn delay_after_failure(&mut self, strategy: Restart, now: Duration, chance: f64) -> Option<Duration> {
        match strategy {
            Restart::Never => None,
            Restart::FixedDelay { attempts, delay } => self.spend_one_of(attempts).map(|_| delay),
            Restart::FailureRate { max_failures, interval, delay } => {
                self.recent_failures.retain(|&failure| now - failure <= interval);
                self.recent_failures.push_back(now);
                (self.recent_failures.len() <= max_failures as usize).then_some(delay)
            }
            Restart::ExponentialDelay(strategy) => self.exponential(strategy, now, chance),
        }
    }

    fn exponential(&mut self, strategy: ExponentialDelay, now: Duration, chance: f64) -> Option<Duration> {
        match self.restart_due {
            Some(due) if now <= due => return Some(due - now),
            Some(due) if now - due >= strategy.reset_after => self.restarts = 0,
            _ => {}
        }
        let earlier = self.spend_one_of(strategy.attempts)?;
        let (initial, max) = (strategy.initial.as_millis() as f64, strategy.max.as_millis() as f64);
        let plain = (initial * strategy.multiplier.powf(earlier.into())).min(max);
        let delay =
            Duration::from_millis((plain * (1.0 + strategy.jitter * chance)).clamp(initial, max) as u64);
        self.restart_due = Some(now.saturating_add(delay));
        Some(delay)
    }

    /// Returns the number of restarts before this one.
    fn spend_one_of(&mut self, attempts: u32) -> Option<u32> {
        (self.restarts < attempts).then(|| {
            self.restarts += 1;
            self.restarts - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::config::FlinkConfig;

    #[test]
    fn delays_follow_the_timelines_recorded_from_flink() {
        let facts: Value =
            serde_json::from_str(include_str!("../../tests/data/conformance/restart.json")).unwrap();
        let timelines = facts["timelines"].as_array().unwrap();
        assert_eq!(timelines.len(), 10);
        for timeline in timelines {
            let strategy = FlinkConfig::parse(&timeline["config"].to_string()).unwrap().restart().unwrap();
            let mut history = RestartHistory::default();
            let delay = |at: &Value| {
                let delay =
                    history.delay_after_failure(strategy, Duration::from_millis(at.as_u64().unwrap()), 1.0);
                delay.map(|delay| delay.as_millis() as u64)
            };
            let delays: Value = timeline["failures_ms"].as_array().unwrap().iter().map(delay).collect();
            assert_eq!(delays, timeline["delays_ms"], "{}", timeline["name"]);
        }
    }

    #[test]
    fn jitter_stays_between_the_first_and_the_longest_delay() {
        let strategy = Restart::exponential_delay(Duration::from_secs(1), Duration::from_secs(2));
        let mut history = RestartHistory::default();
        let delays = [(0, -1.0), (10, 1.0), (20, 1.0)].map(|(second, chance)| {
            history.delay_after_failure(strategy, Duration::from_secs(second), chance).unwrap().as_millis()
        });
        assert_eq!(delays, [1000, 1650, 2000]);
    }
}
