//! The temporary folder in which one compiler runs.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::key::Key;
use super::{location, temporary};
use crate::error::Result;
use crate::writing::file::check_size_limit;

const PREFIX: &str = "building-";

/// Numbers this process's builds. Relaxed: no other data depends on it.
static BUILDS_STARTED: AtomicU64 = AtomicU64::new(0);

/// The folder of one build, which is removed when the build ends.
#[derive(Debug)]
pub struct BuildFolder<'a> {
    path: PathBuf,
    cache_folder: &'a Path,
    key: &'a Key,
}

impl<'a> BuildFolder<'a> {
    pub(super) fn create(cache_folder: &'a Path, key: &'a Key) -> io::Result<Self> {
        loop {
            let number = BUILDS_STARTED.fetch_add(1, Ordering::Relaxed);
            let path = cache_folder.join(format!("{PREFIX}{}-{number}", std::process::id()));
            match DirBuilder::new().mode(0o700).create(&path) {
                // Containers that share the cache also share process ids.
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
                created => {
                    return created.map(|()| Self {
                        path,
                        cache_folder,
                        key,
                    });
                }
            }
        }
    }

    /// The file that the build must write.
    ///
    /// No two builds in a process share this path, by which a dynamic loader would know a library.
    pub fn output(&self) -> PathBuf {
        self.path.join(self.key.entry_name())
    }

    /// The compiler's `TMPDIR`, so that one that is killed leaves nothing behind.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes C++ for the compiler to read, and returns its path.
    pub fn write_source(&self, source: &str) -> Result<PathBuf> {
        self.write(&self.source_name(), source.as_bytes())
    }

    /// Writes any other file for the compiler to read, and returns its path.
    pub fn write(&self, name: &str, contents: &[u8]) -> Result<PathBuf> {
        let file = self.path.join(name);
        check_size_limit(contents.len())
            .and_then(|()| fs::write(&file, contents))
            .map_err(|cause| location::unwritable(self.cache_folder, cause))?;
        Ok(file)
    }

    /// Moves that C++ beside the entries, for a user to look at after a failure.
    pub fn keep_source(&self) -> Option<PathBuf> {
        if temporary::is_temporary(self.cache_folder) {
            return None;
        }
        let kept = self.cache_folder.join(self.source_name());
        fs::rename(self.path.join(self.source_name()), &kept).ok()?;
        Some(kept)
    }

    fn source_name(&self) -> String {
        self.key.file_name("cpp")
    }
}

impl Drop for BuildFolder<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Whether a build's folder could have this name.
pub(super) fn is_name(name: &str) -> bool {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    name.strip_prefix(PREFIX)
        .is_some_and(|numbers| numbers.split('-').all(is_number))
}
