//! The changes that a commit makes to part files. Making one again changes nothing.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::state::sync_folder_of;

/// Bytes for one part, which is hidden until a step completes it.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub bucket: String,
    pub name: String,
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    pub completes: bool,
}

/// `is_durable` makes the steps survive a power cut too.
pub fn carry_out(steps: &[Step], root: &Path, is_durable: bool) -> Result<()> {
    let mut changed = BTreeSet::<PathBuf>::new();
    for step in steps {
        let path = root.join(&step.bucket).join(&step.name);
        let fail = |cause| Error::io(format_args!("cannot write {}", path.display()), cause);
        write(step, &path, is_durable).map_err(fail)?;
        let levels = path.ancestors().take_while(|place| is_durable && place.starts_with(root));
        changed.extend(levels.map(|place| place.with_file_name("entry")));
    }
    changed
        .iter()
        .try_for_each(|entry| sync_folder_of(entry))
        .map_err(|cause| Error::io(root.display(), cause))
}

fn write(step: &Step, path: &Path, is_durable: bool) -> io::Result<()> {
    let hidden = path.with_file_name(format!(".{}.open", step.name));
    let sync = |file: &File| if is_durable { file.sync_data() } else { Ok(()) };
    if path.exists() {
        return if hidden.exists() { fs::remove_file(hidden) } else { Ok(()) };
    }
    if step.offset == 0 {
        fs::create_dir_all(crate::state::folder_of(path))?;
    }
    let mut file =
        File::options().read(true).write(true).create(step.offset == 0).truncate(false).open(&hidden)?;
    if file.metadata()?.len() < step.offset {
        return Err(io::Error::other("its hidden beginning has been cut short"));
    }
    file.seek(SeekFrom::Start(step.offset)).and_then(|_| file.write_all(&step.bytes))?;
    file.set_len(step.offset + step.bytes.len() as u64).and_then(|()| sync(&file))?;
    if !step.completes {
        return Ok(());
    }
    if path.extension().is_none_or(|extension| extension != "gz") {
        return fs::rename(hidden, path);
    }
    let packed = hidden.with_extension("packed");
    let mut encoder = GzEncoder::new(File::create(&packed)?, Compression::default());
    file.rewind().and_then(|()| io::copy(&mut file, &mut encoder))?;
    sync(&encoder.finish()?)?;
    fs::rename(packed, path).and_then(|()| fs::remove_file(hidden))
}
