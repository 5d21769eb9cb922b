//! Decides which part each record goes to, and when a part is complete.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Parts;
use super::steps::{Step, carry_out};
use crate::config::require;
use crate::connectors::source::listing::{Listed, walk};
use crate::error::{Error, Result};
use crate::record::Items;
use crate::runtime::sink::{Opening, Writer};
use crate::state::{Blob, Spool, codec};
use crate::time::Timestamp;

/// How much is gathered before it goes on, so that a part is not opened for each record.
const MOST_GATHERED: usize = 4 << 20;

#[derive(Clone, Serialize, Deserialize)]
struct OpenPart {
    number: u64,
    /// Without the bytes that are still being gathered.
    length: u64,
    opened: Timestamp,
    #[serde(skip)]
    gathered: Vec<u8>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Ledger {
    /// By bucket.
    open: HashMap<String, OpenPart>,
    parts_begun: u64,
}

pub struct PartWriter<T> {
    parts: Parts<T>,
    ledger: Ledger,
    steps: Vec<Step>,
    gathered: usize,
    /// `None` without checkpoints. With them it always holds, since a part that has appeared cannot be taken back.
    spool: Option<Spool>,
    is_durable: bool,
}

impl<T: 'static> PartWriter<T> {
    pub fn new(parts: Parts<T>) -> Self {
        Self {
            parts,
            ledger: Ledger::default(),
            steps: Vec::new(),
            gathered: 0,
            spool: None,
            is_durable: false,
        }
    }

    fn step(&self, bucket: String, part: &mut OpenPart, completes: bool) -> Step {
        let (name, bytes) =
            (format!("part-{:05}{}", part.number, self.parts.suffix()), std::mem::take(&mut part.gathered));
        part.length += bytes.len() as u64;
        Step { bucket, name, offset: part.length - bytes.len() as u64, bytes, completes }
    }

    /// A part from after the checkpoint would be taken for one that is committed already.
    fn check_for_later_parts(&self) -> Result<()> {
        let mut files = Vec::new();
        walk(&self.parts.folder, Path::new(""), &mut files)?;
        let open = HashSet::<u64>::from_iter(self.ledger.open.values().map(|part| part.number));
        for (_, Listed { path, .. }) in files {
            let name =
                path.file_name().and_then(|name| name.to_str()?.strip_prefix("part-")?.split('.').next());
            let is_later = name
                .and_then(|name| name.parse().ok())
                .is_some_and(|it| it >= self.ledger.parts_begun || open.contains(&it));
            require(
                !is_later,
                format_args!(
                    "{} is newer than the checkpoint that the job goes back to; use a savepoint and a new folder",
                    path.display()
                ),
            )?;
        }
        Ok(())
    }

    /// Passes on what has been gathered, and completes the parts that `is_due` picks.
    fn pass_on(&mut self, is_due: impl Fn(&OpenPart) -> bool) -> Result<()> {
        let (mut steps, mut open) = (std::mem::take(&mut self.steps), std::mem::take(&mut self.ledger.open));
        open.retain(|bucket, part| {
            let completes = is_due(part);
            steps.extend(
                (completes || !part.gathered.is_empty()).then(|| self.step(bucket.clone(), part, completes)),
            );
            !completes
        });
        (self.ledger.open, self.gathered) = (open, 0);
        match &mut self.spool {
            Some(spool) if !steps.is_empty() => spool.write_frame(&codec::encode(&steps)?),
            _ => carry_out(&steps, &self.parts.folder, false),
        }
    }
}

impl<T: Send + 'static> Writer<T> for PartWriter<T> {
    fn open(&mut self, opening: &Opening<'_>) -> Result<()> {
        let folder = &self.parts.folder;
        let entries = std::fs::create_dir_all(folder).and_then(|()| folder.read_dir());
        let is_empty = entries
            .map_err(|cause| Error::io(format_args!("cannot write to {}", folder.display()), cause))?
            .next()
            .is_none();
        self.ledger = opening.header.map_or(Ok(Ledger::default()), codec::decode)?;
        if opening.from_savepoint && is_empty {
            self.ledger.open.clear();
        }
        // Parts that came after an older snapshot cannot be told from those that it is about to write.
        let is_known = is_empty || (self.ledger.parts_begun > 0 && !opening.from_savepoint);
        require(is_known, format_args!("{} is not empty; use a new folder", folder.display()))?;
        if opening.goes_back && !is_empty {
            self.check_for_later_parts()?;
        }
        self.spool =
            opening.takes_snapshots.then(|| Spool::new(opening.hold_in.unwrap_or(folder).to_owned()));
        (self.steps, self.gathered, self.is_durable) = (Vec::new(), 0, opening.is_durable);
        Ok(())
    }

    fn write(&mut self, records: Items<T>) -> Result<()> {
        let now = Timestamp::now();
        for record in records.iter() {
            let key = self.parts.key_of.as_ref().map(|key_of| key_of(record));
            let (bucket, Ledger { open, parts_begun }) =
                (self.parts.bucket(key.as_deref(), record), &mut self.ledger);
            let part = open.entry(bucket.clone()).or_insert_with(|| {
                *parts_begun += 1;
                OpenPart { number: *parts_begun - 1, length: 0, opened: now, gathered: Vec::new() }
            });
            let before = part.gathered.len();
            if part.length == 0 && before == 0 {
                self.parts.encoder.begin(Some(record), &mut part.gathered)?;
            }
            key.filter(|_| self.parts.writes_keys)
                .into_iter()
                .for_each(|key| part.gathered.extend(key.bytes().chain([b'\t'])));
            self.parts.encoder.encode(std::slice::from_ref(record), &mut part.gathered)?;
            self.gathered += part.gathered.len() - before;
            if part.length + part.gathered.len() as u64 >= self.parts.most_bytes
                && let Some(mut part) = open.remove(&bucket)
            {
                let step = self.step(bucket, &mut part, true);
                self.steps.push(step);
            }
        }
        if self.gathered < MOST_GATHERED { Ok(()) } else { self.pass_on(|_| false) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.spool.is_some() || self.steps.is_empty() { Ok(()) } else { self.pass_on(|_| false) }
    }

    fn finish(&mut self) -> Result<()> {
        self.pass_on(|_| true)
    }

    fn prepare(&mut self) -> Result<(Vec<u8>, Option<Blob>)> {
        let (now, most_age) = (Timestamp::now(), self.parts.most_age);
        self.pass_on(|part| most_age.is_some_and(|age| now.since(part.opened) >= age))?;
        Ok((codec::encode(&self.ledger)?, self.spool.as_mut().map_or(Ok(None), Spool::take)?))
    }

    fn commit(&mut self, output: &Blob) -> Result<()> {
        output.for_each_frame(|frame| {
            carry_out(
                &codec::Reader::new(frame).next_value::<Vec<Step>>()?,
                &self.parts.folder,
                self.is_durable,
            )
        })
    }

    fn close(&mut self, _: bool) -> Result<()> {
        Ok(())
    }
}
