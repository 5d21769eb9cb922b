//! Checkpoints in a sled database.
//!
//! Values are cut into chunks keyed by (kind, id, index). Large values would go to sled's blob
//! files, which it neither syncs nor reliably deletes.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::pointer::{self, Pointer, patiently};
use super::{Blob, Body, Snapshot, codec, sync_folder_of};
use crate::error::{Error, Result, contain};

const CHUNK: usize = 32 << 10;
const DATABASE: &str = "checkpoints";
const MANIFEST: u8 = b'm';
const BODY: u8 = b'b';

pub struct Store {
    /// Closed after an error, since sled keeps failing until it is opened again.
    database: Option<sled::Db>,
    pointer: Pointer,
    dir: PathBuf,
    latest: u64,
    /// The manifests of the retained checkpoints.
    manifests: BTreeMap<u64, Snapshot>,
    /// The length and checksum of each body in the database.
    bodies: HashMap<u64, (u64, u32)>,
    retained: usize,
    /// Set for a store that ends with the job, and so needs no syncing.
    temporary: Option<TempDir>,
}

impl Store {
    /// Opens the store in `dir`, or a temporary one.
    pub fn open(dir: Option<&Path>, retained: usize) -> Result<Self> {
        let (dir, temporary) = match dir {
            Some(dir) => (dir.to_owned(), None),
            None => {
                let made = TempDir::with_prefix("greenwave-");
                let temporary = made.map_err(|cause| Error::io("cannot make a temporary store", cause))?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        let mut pointer = Pointer::lock(&dir)?;
        let latest = match pointer.read()? {
            Some(latest) => latest,
            None if dir.join(DATABASE).exists() => {
                return Err(damaged(
                    &dir,
                    format_args!("its {} file is missing or unreadable", pointer::FILE_NAME),
                ));
            }
            None if pointer.is_foreign()? => {
                let (dir, name) = (dir.display(), pointer::FILE_NAME);
                return Err(Error::snapshot(format_args!(
                    "{dir} holds another program's {name} file; use another directory"
                )));
            }
            None => pointer.write(0, temporary.is_none()).map(|()| 0)?,
        };
        let (manifests, bodies) = Default::default();
        let mut store = Self { database: None, pointer, dir, latest, manifests, bodies, retained, temporary };
        store.with_database(|_, _| Ok(()))?;
        Ok(store)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn latest(&self) -> Option<u64> {
        (self.latest > 0).then_some(self.latest)
    }

    /// A number above the id of every stored body.
    pub fn next_body_id(&self) -> u64 {
        self.bodies.keys().max().map_or(0, |id| id + 1)
    }

    /// Stores a checkpoint. Bodies that an earlier one brought along are not written again.
    pub fn commit(&mut self, mut snapshot: Snapshot) -> Result<()> {
        for body in snapshot.bodies().filter(|body| !self.bodies.contains_key(&body.id)) {
            if let Some(check) = body.check {
                let mut operators = snapshot.operators.iter();
                let owner = operators
                    .find(|it| it.instances.iter().flat_map(|it| &it.bodies).any(|it| it.id == body.id));
                let label = owner.map_or("", |owner| &owner.label);
                contain(|| check(&body.blob.bytes()?)).map_err(|error| error.in_operator(label))?;
            }
        }
        self.with_database(|store, database| {
            snapshot.bodies_mut().try_for_each(|body| store.write_body(database, body))?;
            let checkpoint = snapshot.checkpoint;
            store.write_manifest(database, snapshot)?;
            store.flush(database)?;
            store.pointer.write(checkpoint, store.temporary.is_none())?;
            store.latest = checkpoint;
            store.prune(database)
        })
    }

    /// Notes that the output held in a checkpoint has been released, so that no restore repeats it.
    pub fn release(&mut self, checkpoint: u64) -> Result<()> {
        self.with_database(|store, database| {
            let holds_output = |manifest: &&Snapshot| manifest.bodies().any(|body| body.pending.is_some());
            let Some(mut manifest) = store.manifests.get(&checkpoint).filter(holds_output).cloned() else {
                return Ok(());
            };
            manifest.instances_mut().for_each(|instance| instance.release(checkpoint));
            store.write_manifest(database, manifest)?;
            store.prune(database)?;
            database.flush().map(drop).map_err(|cause| store.fail(cause))
        })
    }

    pub fn load(&mut self, checkpoint: u64) -> Result<Snapshot> {
        self.with_database(|store, database| {
            let Some(mut snapshot) = store.manifests.get(&checkpoint).cloned() else {
                return Err(store.lacks(checkpoint, "is missing"));
            };
            for body in snapshot.bodies_mut() {
                let bytes = store.read(database, BODY, body.id)?;
                if (bytes.len() as u64, crc32fast::hash(&bytes)) != (body.length, body.checksum) {
                    return Err(store.lacks(checkpoint, "fails its checksum"));
                }
                body.blob = Arc::new(Blob::Memory(bytes));
            }
            Ok(snapshot)
        })
    }

    fn lacks(&self, checkpoint: u64, fault: &str) -> Error {
        let others: Vec<u64> = self.manifests.keys().copied().filter(|&other| other != checkpoint).collect();
        if checkpoint != self.latest {
            let dir = self.dir.display();
            return Error::snapshot(format_args!(
                "checkpoint {checkpoint} in {dir} {fault}; it holds {others:?}"
            ));
        }
        let error = damaged(&self.dir, format_args!("its latest checkpoint, {checkpoint}, {fault}"));
        if others.is_empty() {
            return error;
        }
        error.advice(format_args!(
            "`Job::start_from_checkpoint` can go back to one of {others:?}, and repeats output"
        ))
    }

    fn with_database<T>(&mut self, work: impl FnOnce(&mut Self, &sled::Db) -> Result<T>) -> Result<T> {
        let database = match self.database.take() {
            Some(database) => database,
            None => self.open_database()?,
        };
        let value = work(self, &database)?;
        self.database = Some(database);
        Ok(value)
    }

    fn open_database(&mut self) -> Result<sled::Db> {
        let path = self.dir.join(DATABASE);
        if self.latest == 0 && path.is_dir() {
            // A crash can leave a database half made. With no checkpoint in it, nothing is lost.
            std::fs::remove_dir_all(&path).map_err(|cause| self.fail(cause.into()))?;
        }
        remove_unfinished_indexes(&path).map_err(|cause| self.fail(cause.into()))?;
        let config = sled::Config::new()
            .path(&path)
            .segment_size(4 << 20)
            .cache_capacity(8 << 20)
            .flush_every_ms(None);
        let is_locked = |error: &sled::Error| error.to_string().contains("could not acquire lock");
        let opened = contain(|| Ok(patiently(|| config.open(), is_locked)));
        let database =
            opened.map_err(|panic| damaged(&self.dir, panic))?.map_err(|cause| self.fail(cause))?;
        if self.temporary.is_none() && self.latest == 0 {
            let synced = File::open(path.join("conf")).and_then(|file| file.sync_all());
            let folders = [path.join("db"), path, self.dir.clone()];
            let synced = synced.and_then(|()| folders.iter().try_for_each(|file| sync_folder_of(file)));
            synced.map_err(|cause| self.fail(cause.into()))?;
        }

        self.manifests.clear();
        for checkpoint in self.ids(&database, MANIFEST)? {
            let bytes = self.read(&database, MANIFEST, checkpoint)?;
            let whole =
                bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_be_bytes() == **sum);
            if checkpoint > self.latest {
                self.erase(&database, MANIFEST, checkpoint)?;
            } else if let Some((manifest, _)) = whole {
                self.manifests.insert(checkpoint, codec::decode(manifest)?);
            }
        }
        let listed = self.manifests.values().flat_map(Snapshot::bodies);
        self.bodies = listed.map(|body| (body.id, (body.length, body.checksum))).collect();
        // Sweeps up after a checkpoint that was cut short.
        for id in self.ids(&database, BODY)?.into_iter().filter(|id| !self.bodies.contains_key(id)) {
            self.erase(&database, BODY, id)?;
        }
        Ok(database)
    }

    fn write_body(&mut self, database: &sled::Db, body: &mut Body) -> Result<()> {
        if !self.bodies.contains_key(&body.id) {
            let (mut checksum, mut index) = (crc32fast::Hasher::new(), 0);
            body.blob.for_each_piece(CHUNK, |piece| {
                checksum.update(piece);
                index += 1;
                database
                    .insert(key(BODY, body.id, index - 1), piece)
                    .map(drop)
                    .map_err(|cause| self.fail(cause))
            })?;
            self.bodies.insert(body.id, (body.blob.len(), checksum.finalize()));
        }
        (body.length, body.checksum) = self.bodies[&body.id];
        body.forget_bytes();
        Ok(())
    }

    /// One batch, so that a manifest is replaced whole or not at all.
    fn write_manifest(&mut self, database: &sled::Db, manifest: Snapshot) -> Result<()> {
        let mut bytes = Vec::new();
        codec::append(&mut bytes, &manifest)?;
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        let mut batch = sled::Batch::default();
        for old in database.scan_prefix(&key(MANIFEST, manifest.checkpoint, 0)[..9]).keys() {
            batch.remove(old.map_err(|cause| self.fail(cause))?);
        }
        for (index, piece) in (0..).zip(bytes.chunks(CHUNK)) {
            batch.insert(&key(MANIFEST, manifest.checkpoint, index), piece);
        }
        database.apply_batch(batch).map_err(|cause| self.fail(cause))?;
        self.manifests.insert(manifest.checkpoint, manifest);
        Ok(())
    }

    /// On Linux, sled's `flush` only starts the write-back, so the file is synced as well.
    fn flush(&self, database: &sled::Db) -> Result<()> {
        if self.temporary.is_some() {
            return Ok(());
        }
        database.flush().map_err(|cause| self.fail(cause))?;
        let file = File::options().write(true).open(self.dir.join(DATABASE).join("db"));
        file.and_then(|file| file.sync_all()).map_err(|cause| self.fail(cause.into()))
    }

    fn prune(&mut self, database: &sled::Db) -> Result<()> {
        while self.manifests.len() > self.retained
            && let Some((oldest, _)) = self.manifests.pop_first()
        {
            self.erase(database, MANIFEST, oldest)?;
        }
        let mut unused = self.bodies.clone();
        self.manifests.values().flat_map(Snapshot::bodies).for_each(|body| _ = unused.remove(&body.id));
        for id in unused.into_keys() {
            self.bodies.remove(&id);
            self.erase(database, BODY, id)?;
        }
        Ok(())
    }

    fn ids(&self, database: &sled::Db, kind: u8) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        let mut after = [kind; 1].to_vec();
        while let Some((found, _)) = database.get_gt(&after).map_err(|cause| self.fail(cause))?
            && let Some((_, rest)) = found.split_first().filter(|(first, _)| **first == kind)
            && let Some(&id) = rest.first_chunk()
        {
            ids.push(u64::from_be_bytes(id));
            after = [&[kind][..], &id, &[u8::MAX; 5]].concat();
        }
        Ok(ids)
    }

    fn read(&self, database: &sled::Db, kind: u8, id: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for piece in database.scan_prefix(&key(kind, id, 0)[..9]).values() {
            bytes.extend_from_slice(&piece.map_err(|cause| self.fail(cause))?);
        }
        Ok(bytes)
    }

    fn erase(&self, database: &sled::Db, kind: u8, id: u64) -> Result<()> {
        let mut keys = database.scan_prefix(&key(kind, id, 0)[..9]).keys();
        keys.try_for_each(|key| database.remove(key?).map(drop)).map_err(|cause| self.fail(cause))
    }

    fn fail(&self, cause: sled::Error) -> Error {
        match cause {
            sled::Error::Io(cause) => {
                Error::io(format_args!("the state directory {}", self.dir.display()), cause)
            }
            other => damaged(&self.dir, other),
        }
    }
}

/// A process of a cluster may have stored a checkpoint that the others have not.
#[cfg(feature = "cluster")]
impl Store {
    /// Oldest first, without the bytes of their bodies.
    pub fn last_manifests(&mut self, count: usize) -> Result<Vec<Snapshot>> {
        self.with_database(|store, _| {
            if store.latest > 0 && !store.manifests.contains_key(&store.latest) {
                return Err(store.lacks(store.latest, "is missing"));
            }
            Ok(store.manifests.values().skip(store.manifests.len().saturating_sub(count)).cloned().collect())
        })
    }

    pub fn mark_complete(&mut self, checkpoint: u64) -> Result<()> {
        self.with_database(|store, database| {
            let manifest = store.manifests.get(&checkpoint).cloned();
            let mut manifest = manifest.ok_or_else(|| store.lacks(checkpoint, "is missing"))?;
            manifest.share.iter_mut().for_each(|share| share.is_complete = true);
            store.write_manifest(database, manifest)?;
            database.flush().map(drop).map_err(|cause| store.fail(cause))
        })
    }

    /// Drops the checkpoints after this one, or all.
    pub fn forget_after(&mut self, checkpoint: Option<u64>) -> Result<()> {
        if checkpoint != self.latest() {
            self.pointer.write(checkpoint.unwrap_or(0), self.temporary.is_none())?;
            // Opening the database sweeps up whatever is past the pointer.
            (self.latest, self.database) = (checkpoint.unwrap_or(0), None);
        }
        self.with_database(|_, _| Ok(()))
    }
}

fn key(kind: u8, id: u64, index: u32) -> [u8; 13] {
    let mut key = [kind; 13];
    key[1..9].copy_from_slice(&id.to_be_bytes());
    key[9..].copy_from_slice(&index.to_be_bytes());
    key
}

/// sled writes an index under a temporary name as it opens. If it is killed meanwhile, it would take
/// what is left for a damaged index, though the last one and its log are whole.
fn remove_unfinished_indexes(database: &Path) -> std::io::Result<()> {
    for entry in database.read_dir().into_iter().flatten() {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn damaged(dir: &Path, fault: impl std::fmt::Display) -> Error {
    Error::snapshot(format_args!(
        "the state directory {} is damaged: {fault}; put back a copy of it, or start from a savepoint in a new directory",
        dir.display()
    ))
}
