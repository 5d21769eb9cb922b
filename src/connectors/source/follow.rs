//! A file that grows, or a folder in which files appear. A thread looks at them ten times a second.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::cursor::{Cursor, Serving, has_changed, is_gzip, still_begins_with};
use super::listing::walk;
use crate::config::require;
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

    fn partitions(&self, _: usize, _: &[String]) -> Result<Vec<String>> {
        let rule = "a compressed file cannot be read while it grows; follow its folder, or read it as a file";
        require(self.root.is_dir() || !is_gzip(&self.root), rule).map(|()| vec![String::new()])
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

/// A file's name, and what has become of it.
type News<F> = Result<(String, Change<F>)>;

enum Change<F: Format> {
    Grown(Serving<F>),
    RenamedFrom(String),
    Gone,
}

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
    /// The end of what has been passed on.
    place: Place,
    /// Its identity and size when it was last read, and since when it has had that size.
    seen: Option<(u64, u64, Instant)>,
    is_settled: bool,
}

impl<F: Format> Tracked<F> {
    /// After a restore only its content is known.
    fn has_moved_to(&self, path: &Path) -> bool {
        let is_same = |(id, ..): (u64, u64, Instant)| path.metadata().is_ok_and(|now| identity(&now) == id);
        self.place.offset > 0
            && self.seen.is_none_or(is_same)
            && still_begins_with(path, self.place).unwrap_or(false)
    }
}

/// Refuses a file whose last line was passed on without its ending, and has grown since.
fn check_no_line_is_cut(path: &Path, place: Place) -> Result<()> {
    let mut around = [0; 2];
    let read = |offset| {
        File::open(path)
            .and_then(|mut file| file.seek(SeekFrom::Start(offset)).and(file.read_exact(&mut around)))
    };
    if is_gzip(path)
        || place.offset.checked_sub(1).map(read).is_none_or(|read| read.is_err())
        || around.iter().any(|byte| b"\r\n".contains(byte))
    {
        return Ok(());
    }
    Err(Error::data(format_args!(
        "{} line {} had no ending for {SETTLED:?} and was taken to be complete, and now it goes on; write whole \
         lines, or write under a name that begins with a dot and rename the file when it is done",
        path.display(),
        place.lines + 1
    )))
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
            place,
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
        let is_there =
            |name: &String| found.binary_search_by(|it| it.0.as_path().cmp(Path::new(name))).is_ok();
        let mut vanished = Vec::from_iter(gone.keys().filter(|name| !is_there(name)).cloned());
        for (name, listed) in found {
            let not_text =
                || Error::invalid(format_args!("the name of {} is not UTF-8", listed.path.display()));
            let name = name.to_str().ok_or_else(not_text)?.to_owned();
            let is_this_one =
                |old: &String| !gone.contains_key(&name) && gone[old].has_moved_to(&listed.path);
            let mut file = match vanished.iter().position(is_this_one).map(|place| vanished.remove(place)) {
                Some(old) => {
                    let place = gone.remove(&old).map_or(Place::default(), |file| file.place);
                    self.tell(Ok((name.clone(), Change::RenamedFrom(old))));
                    self.track(&name, place)
                }
                None => gone.remove(&name).unwrap_or_else(|| self.track(&name, Place::default())),
            };
            if !self.read(&name, &listed.path, &mut file)? {
                return Ok(false);
            }
            self.files.insert(name, file);
        }
        Ok(gone.into_keys().all(|name| self.tell(Ok((name, Change::Gone)))))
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
        let is_settled = !name.is_empty() && size > 0 && since.elapsed() >= SETTLED;
        // Half a compressed file cannot be told from a damaged one.
        if std::mem::replace(&mut file.is_settled, is_settled) == is_settled && !has_grown
            || is_gzip(path) && !is_settled
        {
            return Ok(true);
        }
        check_no_line_is_cut(path, file.place)?;
        file.cursor.expect_more();
        while let Some(chunk) = file.cursor.next_chunk(CHUNK, !is_settled)? {
            file.place = chunk.end();
            if !self.tell(Ok((name.to_owned(), Change::Grown(Serving::decode(chunk, self.batch_size))))) {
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
                Some((name, Change::Grown(serving))) => self.serving = Some((name, serving)),
                Some((name, Change::RenamedFrom(old))) => {
                    let place = self.places.remove(&old);
                    self.places.extend(place.map(|place| (name, place)));
                }
                Some((name, Change::Gone)) => _ = self.places.remove(&name),
                None => return Ok(Polled::Quiet),
            }
        }
    }

    fn position(&mut self, _: u64) -> Result<Vec<u8>> {
        self.places.extend(self.serving.as_ref().map(|(name, serving)| (name.clone(), serving.place())));
        codec::encode(&self.places)
    }
}
