//! Finds the files of an input, and gives each a name that stays the same from run to run.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::config::require;
use crate::error::{Error, Result};

/// Deeper than this, links probably form a loop.
const DEEPEST: usize = 32;

#[derive(Debug)]
pub struct Listing {
    pub roots: Vec<PathBuf>,
    files: OnceLock<Result<BTreeMap<String, Arc<Listed>>>>,
}

#[derive(Debug)]
pub struct Listed {
    pub path: PathBuf,
    pub size: u64,
    pub read: AtomicU64,
}

impl Listing {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        Self { roots, files: OnceLock::new() }
    }

    /// By name. The disk is looked at once, when the job starts.
    pub fn files(&self) -> Result<&BTreeMap<String, Arc<Listed>>> {
        self.files.get_or_init(|| self.list()).as_ref().map_err(Error::clone)
    }

    fn list(&self) -> Result<BTreeMap<String, Arc<Listed>>> {
        require(!self.roots.is_empty(), "it was given no files")?;
        let mut found = Vec::new();
        for root in &self.roots {
            let before = found.len();
            let name =
                if root.is_dir() { Path::new("") } else { Path::new(root.file_name().unwrap_or_default()) };
            walk(root, name, &mut found)?;
            require(found.len() > before, format_args!("the folder {} holds no files", root.display()))?;
        }
        let (mut uses, mut seen) = (HashMap::<PathBuf, usize>::new(), HashMap::new());
        for (name, Listed { path, .. }) in &found {
            *uses.entry(name.clone()).or_default() += 1;
            let real = path.canonicalize().map_err(|cause| Error::io(path.display(), cause))?;
            if let Some(other) = seen.insert(real, path) {
                let (path, other) = (path.display(), other.display());
                return Err(Error::invalid(format_args!(
                    "{other} and {path} are one file, which would count twice"
                )));
            }
        }
        // A short name lets the files move to another folder between runs.
        let named = |(name, file): (PathBuf, Listed)| {
            let name = if uses[&name] == 1 { &name } else { &file.path };
            (name.to_str().map_or_else(|| format!("{name:?}"), str::to_owned), Arc::new(file))
        };
        Ok(found.into_iter().map(named).collect())
    }
}

/// Adds the files in and under `path`, each with its name under `name`.
pub fn walk(path: &Path, name: &Path, found: &mut Vec<(PathBuf, Listed)>) -> Result<()> {
    let fail = |cause| Error::io(format_args!("cannot read {}", path.display()), cause);
    let metadata = path.metadata().map_err(fail)?;
    if metadata.is_file() {
        found.push((
            name.to_owned(),
            Listed { path: path.to_owned(), size: metadata.len(), read: AtomicU64::new(0) },
        ));
        return Ok(());
    }
    require(
        metadata.is_dir(),
        format_args!("{} is a pipe or a device, which must be the only input", path.display()),
    )?;
    require(name.components().count() < DEEPEST, format_args!("{} is nested too deep", path.display()))?;
    for entry in path.read_dir().map_err(fail)? {
        let child = entry.map_err(fail)?.file_name();
        if !matches!(child.as_encoded_bytes(), [b'.' | b'_', ..])
            && let Err(error) = walk(&path.join(&child), &name.join(&child), found)
            // A file may be moved away while its folder is being listed.
            && path.join(&child).symlink_metadata().is_ok()
        {
            return Err(error);
        }
    }
    Ok(())
}

/// How much of its files a source has read. See [`Input::progress`](crate::Input::progress).
#[derive(Clone, Debug)]
pub struct Progress(pub(super) Arc<Listing>);

impl Progress {
    /// The bytes read so far, and the size of all the files. Both are 0 before the job starts.
    pub fn bytes(&self) -> (u64, u64) {
        let files = self.0.files.get().into_iter().flatten().flat_map(BTreeMap::values);
        files.fold((0, 0), |(read, size), file| (read + file.read.load(Ordering::Relaxed), size + file.size))
    }
}
