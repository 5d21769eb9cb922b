//! Keyed state, timers, and how they are stored. Nothing here knows what an operator is.

mod chains;
pub mod codec;
mod journal;
mod pointer;
pub mod savepoint;
mod shard;
mod shortcut;
mod snapshot;
mod sorted;
mod sorter;
mod spool;
mod store;
mod table;
mod timers;

pub use chains::{Chains, Link};
pub use journal::{Journal, MOST_BODIES};
pub use shard::{Shard, routing_hasher};
pub use snapshot::{Body, Identity, InstanceState, OperatorState, Outcome, Part, Share, Snapshot};
pub use sorted::SortedMap;
pub use sorter::{Allowance, Order, Records, Sorter, weigh};
pub use spool::{Blob, Spool};
pub use store::Store;
pub use table::{AHEAD, KeyTable, Slot};
pub use timers::{Timer, TimerQueue};

/// The version of the snapshot format, in state directories and savepoints alike.
const FORMAT_VERSION: u32 = 1;

fn check_version(version: u32) -> crate::error::Result<()> {
    if version == FORMAT_VERSION {
        return Ok(());
    }
    Err(crate::error::Error::snapshot(format_args!(
        "it has format version {version}, and this release reads version {FORMAT_VERSION}; use a later release"
    )))
}

/// Makes a new or renamed file survive a power cut, where the system can sync a folder.
pub fn sync_folder_of(file: &std::path::Path) -> std::io::Result<()> {
    if cfg!(unix) { std::fs::File::open(folder_of(file))?.sync_all() } else { Ok(()) }
}

pub fn folder_of(file: &std::path::Path) -> &std::path::Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
}
