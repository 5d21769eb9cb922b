//! Frees records on the thread that made them.
//!
//! An allocator takes a lock or an atomic step for each block that another thread frees, and waits
//! for that thread's cache. Sending a whole batch back costs one message.

use std::sync::Arc;

use super::{Batch, Items};

/// Takes things that are only to be dropped.
pub type Home = Arc<dyn Fn(Box<dyn Send>) + Send + Sync>;

/// The records of a batch that an operator is done with.
pub struct Spent<T> {
    records: Items<T>,
    home: Option<Home>,
}

impl<T> Default for Spent<T> {
    fn default() -> Self {
        Self { records: Items::default(), home: None }
    }
}

impl<T: Send + 'static> Spent<T> {
    pub fn expect(&mut self, batch: &Batch<Items<T>>) {
        if std::mem::needs_drop::<T>() {
            self.home.clone_from(&batch.home);
            self.records.reserve(if self.home.is_some() { batch.records.len() } else { 0 });
        }
    }

    #[inline(always)]
    pub fn discard(&mut self, record: T) {
        if std::mem::needs_drop::<T>() && self.home.is_some() {
            self.records.push(record);
        }
    }

    pub fn send_home(&mut self) {
        if let Some(home) = self.home.take().filter(|_| !self.records.is_empty()) {
            home(Box::new(std::mem::take(&mut self.records)));
        }
    }
}

impl<T: Send + 'static> Batch<Items<T>> {
    pub fn discard(self) {
        Spent { records: self.records, home: self.home.filter(|_| std::mem::needs_drop::<T>()) }.send_home();
    }
}
