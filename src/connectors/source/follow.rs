//! A file that grows, or a folder in which files appear. A thread looks at them ten times a second.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::cursor::{Cursor, Serving, has_changed, is_gzip, still_begins_with};
use super::listing::walk;
use crate::connectors::format::{Format, Place};
use crate::error::{Error, Result, contain};
use crate::runtime::source::{Connector, Feed, Opening, Origin, Polled, SavedPartition};
use crate::state::codec;

const CHUNK: usize = 64 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A file in a watched folder that has not grown for this long is taken to be complete.
const SETTLED: Duration = Duration::from_secs(2);

/// By the file's name under the root.
type Places = BTreeMap<String, Place>;

pub struct Follow<F> {
    pub root: PathBuf,
    pub format: Arc<F>,
    pub max_line: usize,
}

fn path_of(root: &Path, name: &str) -> PathBuf {
    if name.is_empty() { root.to_owned() } else { root.join(name) }
}

impl<F: Format> Origin for Follow<F> {
    fn shape(&self) -> String {
        format!("followed files of {} as input", self.format.describe())
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn verify(&self, saved: &SavedPartition) -> Result<()> {
        for (name, place) in codec::decode::<Places>(&saved.position)? {
            let path = path_of(&self.root, &name);
            if path.exists()
                && !still_begins_with(&path, place).map_err(|cause| Error::io(path.display(), cause))?
            {
                return Err(has_changed(&path, place));
            }
        }
        Ok(())
    }

    fn files(&self) -> Vec<PathBuf> {
        vec![self.root.clone()]
    }
}

/// A file's name, and a chunk of it or, with `None`, the news that it is gone.
type News<F> = Result<(String, Option<Serving<F>>)>;

impl<F: Format> Connector<F::Record> for Follow<F> {
    fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Feed<F::Record>>> {
        let places: Places = opening.position.map_or(Ok(Places::new()), codec::decode)?;
        let ((sender, news), (alive, attempt)) =
            (crossbeam_channel::bounded(2), crossbeam_channel::bounded::<()>(0));
        let mut watcher = Watcher {
            source: Self {
                root: self.root.clone(),
                format: Arc::clone(&self.format),
                max_line: self.max_line,
            },
            files: BTreeMap::new(),
            batch_size: opening.settings.max_batch::<F::Record>(),
            news: sender,
            waker: opening.waker,
        };
        watcher.files =
            places.iter().map(|(name, &place)| (name.clone(), watcher.track(name, place))).collect();
        opening.threads.spawn("follow", move || {
            let watched = contain(|| {
                while watcher.look()? && attempt.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {}
                Ok(())
            });
            watched.unwrap_or_else(|error| _ = watcher.tell(Err(error)));
        })?;
        Ok(Box::new(FollowFeed { news, places, serving: None, _alive: alive }))
    }
}

struct Tracked<F: Format> {
    cursor: Cursor<F>,
    /// Its identity and size when it was last read, and since when it has had that size.
    seen: Option<(u64, u64, Instant)>,
    is_settled: bool,
}

struct Watcher<F: Format> {
    source: Follow<F>,
    files: BTreeMap<String, Tracked<F>>,
    batch_size: usize,
    news: Sender<News<F>>,
    waker: Waker,
}

fn identity(metadata: &Metadata) -> u64 {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::ino(metadata);
    #[cfg(not(unix))]
    return metadata.is_file().into();
}

impl<F: Format> Watcher<F> {
    fn track(&self, name: &str, place: Place) -> Tracked<F> {
        let Follow { root, format, max_line } = &self.source;
        Tracked {
            cursor: Cursor::new(&path_of(root, name), format, *max_line, place),
            seen: None,
            is_settled: false,
        }
    }

    /// Returns whether the attempt is still going.
    fn tell(&self, news: News<F>) -> bool {
        let is_heard = self.news.send(news).is_ok();
        self.waker.wake_by_ref();
        is_heard
    }

    fn look(&mut self) -> Result<bool> {
        let mut found = Vec::new();
        walk(&self.source.root, Path::new(""), &mut found)?;
        found.sort_by(|a, b| a.0.cmp(&b.0));
        let mut gone = std::mem::take(&mut self.files);
        for (name, listed) in found {
            let not_text =
                || Error::invalid(format_args!("the name of {} is not UTF-8", listed.path.display()));
            let name = name.to_str().ok_or_else(not_text)?.to_owned();
            let mut file = gone.remove(&name).unwrap_or_else(|| self.track(&name, Place::default()));
            if !self.read(&name, &listed.path, &mut file)? {
                return Ok(false);
            }
            self.files.insert(name, file);
        }
        Ok(gone.into_keys().all(|name| self.tell(Ok((name, None)))))
    }

    fn read(&self, name: &str, path: &Path, file: &mut Tracked<F>) -> Result<bool> {
        let Ok(metadata) = path.metadata() else { return Ok(true) };
        let (id, size) = (identity(&metadata), metadata.len());
        let since = match file.seen {
            Some((known, length, _)) if known != id || size < length => {
                return Err(Error::data(format_args!(
                    "{} was replaced or cut short while it was being followed",
                    path.display()
                )));
            }
            Some((_, length, since)) if length == size => since,
            _ => Instant::now(),
        };
        let has_grown = file.seen.replace((id, size, since)).is_none_or(|(_, length, _)| length < size);
        let is_settled = !name.is_empty() && since.elapsed() >= SETTLED;
        // Half a compressed file cannot be told from a damaged one.
        if std::mem::replace(&mut file.is_settled, is_settled) == is_settled && !has_grown
            || is_gzip(path) && !is_settled
        {
            return Ok(true);
        }
        file.cursor.expect_more();
        while let Some(chunk) = file.cursor.next_chunk(CHUNK, !is_settled)? {
            if !self.tell(Ok((name.to_owned(), Some(Serving::decode(chunk, self.batch_size))))) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

struct FollowFeed<F: Format> {
    news: Receiver<News<F>>,
    places: Places,
    serving: Option<(String, Serving<F>)>,
    /// Dropping it ends the thread.
    _alive: Sender<()>,
}

impl<F: Format> Feed<F::Record> for FollowFeed<F> {
    fn poll(&mut self, limit: usize) -> Result<Polled<F::Record>> {
        loop {
            if let Some(polled) = self.serving.as_mut().and_then(|(_, serving)| serving.take(limit)) {
                return Ok(polled);
            }
            self.places.extend(self.serving.take().map(|(name, serving)| (name, serving.place())));
            match self.news.try_recv().ok().transpose()? {
                Some((name, Some(serving))) => self.serving = Some((name, serving)),
                Some((name, None)) => _ = self.places.remove(&name),
                None => return Ok(Polled::Quiet),
            }
        }
    }

    fn position(&mut self, _: u64) -> Result<Vec<u8>> {
        self.places.extend(self.serving.as_ref().map(|(name, serving)| (name.clone(), serving.place())));
        codec::encode(&self.places)
    }
}
