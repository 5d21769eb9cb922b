//! Fetches a server's rows by key, and keeps them for a while.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;

use crate::error::{Error, ErrorKind, Result, contain};
use crate::record::Key;
use crate::runtime::lock;

type Fetch<K, V> = dyn Fn(&K) -> Result<Vec<V>> + Send + Sync;

/// How [`Stream::lookup_join`](crate::Stream::lookup_join) finds the matches of a key.
#[must_use = "pass it to `lookup_join`"]
pub struct Lookup<K, V> {
    fetch: Arc<Fetch<K, V>>,
    cache: Option<Arc<Cache<K, V>>>,
}

struct Cache<K, V> {
    entries: Mutex<LruCache<K, (Instant, Vec<V>)>>,
    lifetime: Duration,
}

impl<K, V> Clone for Lookup<K, V> {
    fn clone(&self) -> Self {
        Self { fetch: Arc::clone(&self.fetch), cache: self.cache.clone() }
    }
}

impl<K: Key, V: Clone + Send + 'static> Lookup<K, V> {
    pub(crate) fn new(fetch: impl Fn(&K) -> Result<Vec<V>> + Send + Sync + 'static) -> Self {
        Self { fetch: Arc::new(fetch), cache: None }
    }

    /// Keeps the answers for this many keys, those with no match too, each for `lifetime` at most.
    /// By default every record asks the server.
    pub fn cache(self, keys: usize, lifetime: Duration) -> Self {
        let cache = NonZeroUsize::new(keys).map(|keys| {
            // This way it grows as it fills.
            let mut entries = LruCache::unbounded();
            entries.resize(keys);
            Arc::new(Cache { entries: Mutex::new(entries), lifetime })
        });
        Self { cache, ..self }
    }

    pub(crate) async fn get(self, key: K) -> Result<Vec<V>> {
        if let Some(cache) = &self.cache
            && let Some((asked, matches)) = lock(&cache.entries).get(&key)
            && asked.elapsed() < cache.lifetime
        {
            return Ok(matches.clone());
        }
        let fetch = move || {
            let (asked, matches) = (Instant::now(), (self.fetch)(&key)?);
            if let Some(cache) = &self.cache {
                lock(&cache.entries).put(key, (asked, matches.clone()));
            }
            Ok(matches)
        };
        let fetched = actix_rt::task::spawn_blocking(|| contain(fetch)).await;
        fetched.map_err(|cause| Error::caused_by(ErrorKind::Cancelled, cause))?
    }
}
