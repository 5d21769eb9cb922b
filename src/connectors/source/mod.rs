//! Sources: a file per kind.

pub mod collection;
mod cursor;
pub mod custom;
mod file;
mod follow;
pub mod generator;
pub mod input;
pub mod iterator;
pub mod listing;
mod pipe;
pub mod replay;
pub mod rewindable;
pub mod tap;

use std::sync::Arc;

use crate::runtime::source::Connector;

/// What [`Job::source`](crate::Job::source) takes: [`Csv`](crate::Csv), [`JsonLines`](crate::JsonLines),
/// [`Text`](crate::Text), [`Iter`](crate::Iter), or any [`Source`](crate::Source).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a source",
    note = "its records need `#[derive(Clone, Deserialize)]`",
    note = "the sources are `Csv`, `JsonLines`, `Text`, `Iter`, a server's, and whatever implements `Source`"
)]
pub trait IntoSource {
    /// The type of its records.
    type Record: Send + 'static;

    #[doc(hidden)]
    fn into_source(self) -> Plugged<Self::Record>;
}

/// A source that is ready to join a plan.
pub struct Plugged<T>(pub(crate) Arc<dyn Connector<T>>);

impl<T> Plugged<T> {
    pub(crate) fn new(connector: impl Connector<T>) -> Self {
        Self(Arc::new(connector))
    }
}
