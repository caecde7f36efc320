//! A file that takes its name only once it is complete.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use bedplate_base::error::{Error, Result, bail};
use bedplate_base::reading::may_write;
use bedplate_base::writing::file::{check_size_limit, open_folder};
use bedplate_base::writing::temporary::Temporary;
use bedplate_base::writing::unnamed;

use crate::pattern::real_path;

/// A file being made. Dropped before [`NewFile::publish`], it leaves nothing behind.
pub struct NewFile {
    /// With symbolic links resolved, so that they lead to the new file too.
    target: PathBuf,
    file: File,
    /// `None` if it has no name, and so vanishes even if the process is killed.
    temporary: Option<Temporary>,
}

impl NewFile {
    /// A file of `length` zeros, to take the place, owner and permissions of any at the absolute `path`.
    pub fn create(path: &Path, length: u64) -> Result<Self> {
        let target = real_path(path);
        let old = fs::metadata(&target).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            bail!(
                InvalidArgument,
                "{} exists and is not a regular file",
                path.display()
            );
        }
        let create = || {
            // A rename would ignore the old file's permissions.
            if old.is_some() && !may_write(None, &target) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            check_size_limit(length as usize)?;
            let (temporary, file) = match unnamed::create(folder_of(&target)) {
                Ok(file) => (None, file),
                Err(_) => name_beside(&target, |name| File::create_new(name))
                    .map(|(temporary, file)| (Some(temporary), file))?,
            };
            if let Some(old) = &old {
                // Only root may give a file away, but any member of a group may give it to that.
                let _ = fchown(&file, Some(old.uid()), Some(old.gid()))
                    .or_else(|_| fchown(&file, None, Some(old.gid())));
                let _ = file.set_permissions(old.permissions());
            }
            file.set_len(length)?;
            Ok((temporary, file))
        };
        let (temporary, file) = create().map_err(|cause| Error::file("create", path, cause))?;
        Ok(Self {
            target,
            file,
            temporary,
        })
    }

    /// Writes `bytes` at `offset`.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let outcome = self.file.write_all_at(bytes, offset);
        outcome.map_err(|cause| Error::file("write", &self.target, cause))
    }

    /// Waits until the disk has its contents.
    pub fn sync(&self) -> Result<()> {
        let outcome = self.file.sync_all();
        outcome.map_err(|cause| Error::file("flush", &self.target, cause))
    }

    /// Gives it its name in one step.
    pub fn publish(self) -> Result<()> {
        let link = || name_beside(&self.target, |name| unnamed::link(&self.file, name));
        self.temporary
            .map_or_else(|| link().map(|(temporary, ())| temporary), Ok)
            .and_then(|temporary| temporary.rename(&self.target))
            .map_err(|cause| Error::file("create", &self.target, cause))
    }
}

/// Waits until the disk has the name of the file at `path`.
pub fn sync_name(path: &Path) -> Result<()> {
    let target = real_path(path);
    let folder = folder_of(&target);
    match open_folder(folder).and_then(|folder| folder.sync_all()) {
        // A folder may be unreadable, and some file systems cannot sync one.
        Err(cause)
            if !matches!(
                cause.kind(),
                io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidInput
            ) =>
        {
            Err(Error::file("flush", folder, cause))
        }
        _ => Ok(()),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn name_beside<T>(
    target: &Path,
    create: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<(Temporary, T)> {
    let name = target.file_name().unwrap_or_default();
    Temporary::create(folder_of(target), name, create)
}
