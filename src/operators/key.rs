//! Extracts keys a batch at a time, so that the call is dynamic per batch and static inside it.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;

use crate::record::{Either, Items, Key};
use crate::state::{KeyTable, Shard, Slot};

pub enum Keys<'a, K: Clone> {
    Owned(Items<K>),
    Borrowed(Vec<Cow<'a, K>>),
    /// The records are broadcast, and have no keys.
    None,
}

impl<K: Key> Keys<'_, K> {
    pub fn resolve<S: Default>(&self, table: &mut KeyTable<K, S>, slots: &mut Vec<Slot>) {
        match self {
            Self::Owned(keys) => table.resolve(keys, slots),
            Self::Borrowed(keys) => table.resolve(keys, slots),
            Self::None => slots.clear(),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> &K {
        match self {
            Self::Owned(keys) => &keys[index],
            Self::Borrowed(keys) => &keys[index],
            Self::None => unreachable!("only a process function takes broadcast records"),
        }
    }
}

pub trait KeySelector<T, K: Key>: Send + Sync {
    fn key<'a>(&self, record: &'a T) -> Cow<'a, K>;

    fn keys<'a>(&self, records: &'a [T]) -> Keys<'a, K> {
        Keys::Borrowed(records.iter().map(|record| self.key(record)).collect())
    }

    fn hash(&self, record: &T, hasher: &RandomState) -> u64 {
        hasher.hash_one(&*self.key(record))
    }

    /// The instance that each record goes to.
    fn owners(&self, records: &[T], shard: &Shard) -> Vec<u8> {
        records.iter().map(|record| shard.owner_of(&*self.key(record)) as u8).collect()
    }
}

pub struct Computed<F>(pub F);

impl<T, K: Key, F: Fn(&T) -> K + Send + Sync> KeySelector<T, K> for Computed<F> {
    #[inline]
    fn key<'a>(&self, record: &'a T) -> Cow<'a, K> {
        Cow::Owned((self.0)(record))
    }

    fn keys<'a>(&self, records: &'a [T]) -> Keys<'a, K> {
        Keys::Owned(Vec::from_iter(records.iter().map(&self.0)).into())
    }
}

pub struct Field<F>(pub F);

impl<T, K: Key, F: Fn(&T) -> &K + Send + Sync> KeySelector<T, K> for Field<F> {
    #[inline]
    fn key<'a>(&self, record: &'a T) -> Cow<'a, K> {
        Cow::Borrowed((self.0)(record))
    }
}

/// The keys of two streams. A batch comes from one channel, so all its records are of one side.
pub struct OfEither<L, R, K> {
    pub left: Arc<dyn KeySelector<L, K>>,
    /// `None` for a broadcast stream.
    pub right: Option<Arc<dyn KeySelector<R, K>>>,
}

impl<L, R, K: Key> KeySelector<Either<L, R>, K> for OfEither<L, R, K> {
    #[inline]
    fn key<'a>(&self, record: &'a Either<L, R>) -> Cow<'a, K> {
        match (record, &self.right) {
            (Either::Left(left), _) => self.left.key(left),
            (Either::Right(right), Some(selector)) => selector.key(right),
            (Either::Right(_), None) => unreachable!("`keys` has passed over broadcast records"),
        }
    }

    fn keys<'a>(&self, records: &'a [Either<L, R>]) -> Keys<'a, K> {
        match (records.first(), &self.right) {
            (Some(Either::Right(_)), None) => Keys::None,
            _ => Keys::Borrowed(records.iter().map(|record| self.key(record)).collect()),
        }
    }
}
