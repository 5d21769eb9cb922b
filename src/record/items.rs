//! Collections of user values that survive a panicking `Drop`.
//!
//! When one element of a `Vec` panics in `Drop`, the rest are dropped during unwinding, and a second
//! panic there aborts the host process. These types catch each panic in turn and pass on the first.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use serde::{Deserialize, Serialize};

/// A `Vec` of user values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Items<T>(Vec<T>);

impl<T> Items<T> {
    pub fn into_vec(mut self) -> Vec<T> {
        mem::take(&mut self.0)
    }

    #[inline]
    pub fn map<U>(self, mut function: impl FnMut(T) -> U) -> Items<U> {
        if !mem::needs_drop::<T>() && !mem::needs_drop::<U>() {
            // With nothing to guard, the standard library may reuse the buffer.
            return Items(self.into_vec().into_iter().map(function).collect());
        }
        let mut mapped = Items(Vec::with_capacity(self.len()));
        self.into_iter().for_each(|value| mapped.push(function(value)));
        mapped
    }
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> From<Vec<T>> for Items<T> {
    fn from(values: Vec<T>) -> Self {
        Self(values)
    }
}

impl<T> Deref for Items<T> {
    type Target = Vec<T>;

    #[inline]
    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T> DerefMut for Items<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

impl<T> IntoIterator for Items<T> {
    type Item = T;
    type IntoIter = Drain<T>;

    fn into_iter(self) -> Drain<T> {
        Drain(self.into_vec().into_iter())
    }
}

impl<T> Drop for Items<T> {
    #[inline]
    fn drop(&mut self) {
        if mem::needs_drop::<T>() && !self.0.is_empty() {
            drop(Drain(mem::take(&mut self.0).into_iter()));
        }
    }
}

/// The values of an [`Items`], in order.
pub struct Drain<T>(std::vec::IntoIter<T>);

impl<T> Drain<T> {
    #[inline]
    pub fn as_slice(&self) -> &[T] {
        self.0.as_slice()
    }
}

impl<T> Default for Drain<T> {
    fn default() -> Self {
        Self(Vec::new().into_iter())
    }
}

impl<T> Iterator for Drain<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.0.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<T> ExactSizeIterator for Drain<T> {}

impl<T> Drop for Drain<T> {
    fn drop(&mut self) {
        let mut first_panic = None;
        while mem::needs_drop::<T>() && self.0.len() > 0 {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.0.by_ref().for_each(drop))) {
                first_panic.get_or_insert(panic);
            }
        }
        if let Some(panic) = first_panic.filter(|_| !std::thread::panicking()) {
            resume_unwind(panic);
        }
    }
}
