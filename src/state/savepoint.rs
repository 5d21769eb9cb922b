//! A snapshot as one portable file.
//!
//! The file is a magic line, the format version, the manifest's length, the manifest, each body in
//! the manifest's order, and a CRC-32 of all that came before. Numbers are big-endian.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use super::{Blob, FORMAT_VERSION, Snapshot, check_version, codec, folder_of, sync_folder_of};
use crate::error::{Error, Result};

const MAGIC: &[u8] = b"greenwave savepoint\n";

/// The file appears whole or not at all, and never replaces another.
pub fn write(snapshot: &Snapshot, path: &Path) -> Result<()> {
    let fail =
        |cause: io::Error| Error::io(format_args!("cannot write the savepoint {}", path.display()), cause);
    let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder_of(path)).map_err(fail)?);
    encode(snapshot, |bytes| file.write_all(bytes).map_err(fail))?;
    let file = file.into_inner().map_err(|error| fail(error.into_error()))?;
    file.as_file().sync_all().map_err(fail)?;
    file.persist_noclobber(path).map_err(|error| fail(error.error))?;
    sync_folder_of(path).map_err(fail)
}

pub fn encode(snapshot: &Snapshot, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut manifest, mut checksum) = (Vec::new(), crc32fast::Hasher::new());
    codec::append(&mut manifest, snapshot)?;
    let mut put = |bytes: &[u8]| {
        checksum.update(bytes);
        take(bytes)
    };
    for bytes in [MAGIC, &FORMAT_VERSION.to_be_bytes(), &(manifest.len() as u64).to_be_bytes(), &manifest] {
        put(bytes)?;
    }
    snapshot.bodies().try_for_each(|body| body.blob.for_each_piece(1 << 20, &mut put))?;
    take(&checksum.finalize().to_be_bytes())
}

pub fn read(path: &Path) -> Result<Snapshot> {
    let place = format!("the savepoint {}", path.display());
    if path.exists() && !path.is_file() {
        return Err(Error::snapshot(format_args!("{place}: it is not a file")));
    }
    let bytes = std::fs::read(path).map_err(|cause| Error::io(&place, cause))?;
    parse(&bytes).map_err(|error| error.context(place))
}

pub fn parse(bytes: &[u8]) -> Result<Snapshot> {
    let damaged = || Error::snapshot("it is cut short or damaged; use another copy");
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| Error::snapshot("it is not a greenwave savepoint"))?;
    let (rest, checksum) = rest.split_last_chunk().ok_or_else(damaged)?;
    if crc32fast::hash(&bytes[..bytes.len() - 4]).to_be_bytes() != *checksum {
        return Err(damaged());
    }
    let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    check_version(u32::from_be_bytes(*version))?;
    let (length, mut rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let mut take =
        |length: u64| rest.split_off(..usize::try_from(length).unwrap_or(usize::MAX)).ok_or_else(damaged);
    let mut snapshot: Snapshot = codec::decode(take(u64::from_be_bytes(*length))?)?;
    for body in snapshot.bodies_mut() {
        body.blob = Arc::new(Blob::Memory(take(body.length)?.to_vec()));
    }
    snapshot.origin = Some(1 << 63 | u64::from(u32::from_be_bytes(*checksum)));
    Ok(snapshot)
}
