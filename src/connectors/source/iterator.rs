//! Any iterator as a source.

use super::tap::{Nature, Parcel, Resume, Tap};
use super::{IntoSource, Plugged};
use crate::error::{ErrorKind, contain};

/// An iterator as a source. It runs on a thread of its own, so it may block.
///
/// It counts as bounded if its `size_hint` has an upper bound.
pub struct Iter<I> {
    iterator: I,
    is_bounded: bool,
    resume: Option<Resume>,
}

impl<I: Iterator> Iter<I> {
    /// A source of the iterator's items.
    pub fn new(items: impl IntoIterator<IntoIter = I>) -> Self {
        let iterator = items.into_iter();
        Self { is_bounded: iterator.size_hint().1.is_some(), iterator, resume: None }
    }

    /// Promises that the iterator ends.
    pub fn bounded(self) -> Self {
        Self { is_bounded: true, ..self }
    }

    /// Says what the iterator yields when a new process resumes from stored state.
    pub fn on_resume(self, resume: Resume) -> Self {
        Self { resume: Some(resume), ..self }
    }
}

impl<I: Iterator<Item: Clone + Send> + Send + 'static> IntoSource for Iter<I> {
    type Record = I::Item;

    fn into_source(self) -> Plugged<I::Item> {
        let Self { mut iterator, is_bounded, resume } = self;
        let nature =
            Nature { what: "an iterator".into(), is_bounded, resume, may_block_for_good: true, room: 4096 };
        Plugged::new(Tap::new(nature, move |spout| {
            let read = contain(|| {
                while !spout.is_stopped()
                    && let Some(record) = iterator.next()
                {
                    spout.send(Parcel::One(record));
                }
                Ok(())
            });
            // Going on after a panic would pass over the item that caused it.
            read.map_err(|panic| panic.of_kind(ErrorKind::Permanent))
        }))
    }
}
