//! A folder per micro-batch, in Hadoop's layout. Each appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::custom::Sink;
use super::encode::{Encoder, Lines};
use crate::error::{BoxError, Error};
use crate::state::{folder_of, sync_folder_of};
use crate::time::Timestamp;

const PART: &str = "part-00000";

pub struct BatchFolders<T> {
    prefix: PathBuf,
    lines: Lines<T>,
}

impl<T> BatchFolders<T> {
    pub fn new(prefix: PathBuf, lines: Lines<T>) -> Self {
        Self { prefix, lines }
    }
}

impl<T: 'static> Sink<(Timestamp, Vec<T>)> for BatchFolders<T> {
    fn write(&mut self, (time, records): (Timestamp, Vec<T>)) -> Result<(), BoxError> {
        let (mut bytes, mut folder) = (Vec::new(), self.prefix.clone().into_os_string());
        self.lines.encode(&records, &mut bytes)?;
        folder.push(format!("-{}", time.millis()));
        let folder = Path::new(&folder);
        match fs::read(folder.join(PART)) {
            // A commit that a crash cut short comes again.
            Ok(written) if written == bytes => Ok(()),
            Ok(_) => Err(Error::invalid(format_args!(
                "{} exists and holds other records; use another prefix",
                folder.display()
            ))
            .into()),
            Err(_) => Ok(publish(folder, &bytes)
                .map_err(|cause| Error::io(format_args!("cannot write {}", folder.display()), cause))?),
        }
    }
}

fn publish(folder: &Path, bytes: &[u8]) -> io::Result<()> {
    let hidden = folder_of(folder).join(format!(".{}", folder.file_name().unwrap_or_default().display()));
    fs::create_dir_all(&hidden)?;
    for (name, bytes) in [(PART, bytes), ("_SUCCESS", &[])] {
        let mut file = File::create(hidden.join(name))?;
        file.write_all(bytes).and_then(|()| file.sync_all())?;
    }
    sync_folder_of(&hidden.join(PART))?;
    fs::rename(hidden, folder).and_then(|()| sync_folder_of(folder))
}
