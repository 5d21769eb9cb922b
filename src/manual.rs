//! The pages of the manual. Their examples run with the tests.

#[doc = include_str!("../docs/tutorial.md")]
pub mod tutorial {}

#[doc = include_str!("../docs/actors.md")]
pub mod actors {}

#[doc = include_str!("../docs/monitoring.md")]
pub mod monitoring {}

#[doc = include_str!("../docs/connectors.md")]
pub mod connectors {}

#[doc = include_str!("../docs/time.md")]
pub mod time {}

#[doc = include_str!("../docs/windows.md")]
pub mod windows {}

#[doc = include_str!("../docs/state.md")]
pub mod state {}

#[doc = include_str!("../docs/joins.md")]
pub mod joins {}

#[doc = include_str!("../docs/fault-tolerance.md")]
pub mod fault_tolerance {}

#[doc = include_str!("../docs/flink.md")]
pub mod flink {}

#[doc = include_str!("../docs/data-sets.md")]
pub mod data_sets {}

#[doc = include_str!("../docs/micro-batches.md")]
pub mod micro_batches {}

#[cfg(any(feature = "mysql", feature = "postgres"))]
#[doc = include_str!("../docs/sql.md")]
pub mod sql {}

#[cfg(feature = "redis")]
#[doc = include_str!("../docs/redis.md")]
pub mod redis {}

#[cfg(feature = "kafka")]
#[doc = include_str!("../docs/kafka.md")]
pub mod kafka {}

#[cfg(feature = "cluster")]
#[doc = include_str!("../docs/cluster.md")]
pub mod cluster {}
