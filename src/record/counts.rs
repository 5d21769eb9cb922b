//! How many records went where.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

/// How many records went where. Records that a restart replays count once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Records that the sources delivered.
    pub records_in: u64,
    /// Records that reached the sinks.
    pub records_out: u64,
    /// Records that came too late for every window or join they belong to.
    pub late: u64,
    /// Records that came too late for some of their windows, and went into the others.
    pub partly_late: u64,
    /// Pieces of input that could not be decoded.
    pub bad: u64,
    /// Records set aside for a timestamp too far in the future.
    pub outliers: u64,
    /// Records dropped because their count window never filled.
    pub unfilled: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.records_in += other.records_in;
        self.records_out += other.records_out;
        self.late += other.late;
        self.partly_late += other.partly_late;
        self.bad += other.bad;
        self.outliers += other.outliers;
        self.unfilled += other.unfilled;
    }
}

/// A figure that one thread writes and any may read.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Returns the new total. With one writer, this needs no locked instruction.
    #[inline]
    pub fn add(&self, amount: u64) -> u64 {
        let total = self.get() + amount;
        self.set(total);
        total
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The live [`Counts`] of one operator instance, on cache lines of their own.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Counters {
    pub records_in: Counter,
    pub records_out: Counter,
    pub late: Counter,
    pub partly_late: Counter,
    pub bad: Counter,
    pub outliers: Counter,
    pub unfilled: Counter,
    /// Timestamps: that of the last late record, and the newest there was by then.
    pub last_late: Counter,
    pub newest_at_last_late: Counter,
}

impl Counters {
    pub fn read(&self) -> Counts {
        Counts {
            records_in: self.records_in.get(),
            records_out: self.records_out.get(),
            late: self.late.get(),
            partly_late: self.partly_late.get(),
            bad: self.bad.get(),
            outliers: self.outliers.get(),
            unfilled: self.unfilled.get(),
        }
    }
}
