//! Writing one file, so that a reader sees all of it or none.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::Path;

use bedplate_base::error::{Error, Result};
use bedplate_base::interrupt;
use bedplate_base::writing::temporary::Temporary;
use bedplate_base::writing::{errno, file, unnamed};

use crate::format::{COMPLETE, ElementType, HEADER_SIZE, Tensor, WRITING};
use crate::name;

const FOLDER_MODE: u32 = 0o755;
const PERMISSION_BITS: u32 = 0o777;

/// How a reader learns that a file is complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// The name appears, or passes from the previous file to the new one, once all is written.
    #[default]
    Atomic,
    /// The original's: the file is written under its name, and byte 0 changes last.
    InPlace,
}

/// How to save.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SaveOptions {
    /// How a reader learns that the file is complete.
    pub protocol: Protocol,
    /// Whether the file, its name and any new folders are on the disk before the save returns.
    pub durable: bool,
}

/// Writes `tensor` to `path`, making missing folders.
pub fn save(path: &Path, tensor: Tensor<'_>, options: SaveOptions) -> Result<()> {
    save_parts(path, Some(tensor.element_type), tensor.data, options)
}

/// [`save`] for a file that is no tensor. It has no flag, so it must be saved atomically.
pub(super) fn save_bytes(path: &Path, bytes: &[u8], options: SaveOptions) -> Result<()> {
    save_parts(path, None, bytes, options)
}

fn save_parts(
    path: &Path,
    element_type: Option<ElementType>,
    data: &[u8],
    options: SaveOptions,
) -> Result<()> {
    let (folder, file_name) = name::split(path).map_err(|cause| failure(path, cause))?;
    let size = element_type.map_or(0, |_| HEADER_SIZE) + data.len();
    file::check_size_limit(size).map_err(|cause| {
        let reason = format!("{size} bytes are over this process's limit; see ulimit -f");
        Error::os(format_args!("cannot save {path:?} ({reason})"), cause).with_path(path)
    })?;
    let save = Save {
        path,
        folder,
        file_name,
        element_type,
        data,
        durable: options.durable,
    };
    match options.protocol {
        Protocol::Atomic => save.atomically(),
        Protocol::InPlace => save.in_place(),
    }
    .or_else(|cause| interrupt::check().and(Err(failure(path, cause))))?;
    if options.durable {
        sync_folder(folder).map_err(|cause| {
            Error::os(
                format_args!("{path:?} is saved, but its folder could not be synced"),
                cause,
            )
            .with_path(path)
        })?;
    }
    Ok(())
}

pub(super) fn failure(path: &Path, cause: io::Error) -> Error {
    Error::os(format_args!("cannot save {path:?}"), cause).with_path(path)
}

struct Save<'a> {
    path: &'a Path,
    folder: &'a Path,
    file_name: &'a OsStr,
    /// `None` for a file without a header.
    element_type: Option<ElementType>,
    data: &'a [u8],
    durable: bool,
}

impl Save<'_> {
    /// Prefers a file without a name, which even `kill -9` cannot leave behind.
    fn atomically(&self) -> io::Result<()> {
        // Kernels and file systems that lack unnamed files report that with many different errors.
        // So any error leads to the fallback, which meets a real fault again and reports it.
        let Ok(file) = self.retry_with_folders(|| unnamed::create(self.folder)) else {
            return self.through_temporary_name();
        };
        self.fill(&file, COMPLETE)?;
        let Err(cause) = unnamed::link(&file, self.path) else {
            return self.finish_linked(file);
        };
        match cause.raw_os_error() {
            Some(errno::ENAMETOOLONG | errno::ENOSPC | errno::EDQUOT) => return Err(cause),
            // A link cannot replace a name; only a rename can.
            Some(errno::EEXIST) => {
                if let Ok((temporary, ())) =
                    self.create_temporary(|path| unnamed::link(&file, path))
                {
                    return self.rename_into_place(temporary, file);
                }
            }
            _ => {}
        }
        drop(file);
        self.through_temporary_name()
    }

    fn through_temporary_name(&self) -> io::Result<()> {
        let create = |path: &Path| file::options().write(true).create_new(true).open(path);
        let (temporary, file) = self.retry_with_folders(|| self.create_temporary(create))?;
        self.write(&file, COMPLETE)?;
        self.rename_into_place(temporary, file)
    }

    /// Syncs again after a link: without a journal, syncing the folder does not store the count of
    /// links, and a file with none would be thrown away after a crash.
    fn finish_linked(&self, file: File) -> io::Result<()> {
        self.sync(&file)?;
        file::close(file)
    }

    fn rename_into_place(&self, temporary: Temporary, file: File) -> io::Result<()> {
        if let Ok(previous) = fs::symlink_metadata(self.path) {
            if previous.is_file() {
                // Readers open the file for writing, so they may depend on a mode that was widened
                // for them. Some file systems have no modes, which is no reason to fail.
                let mode = previous.permissions().mode() & PERMISSION_BITS;
                let _ = file.set_permissions(Permissions::from_mode(mode));
            } else if !previous.is_symlink() && !previous.is_dir() {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    "it is a device, pipe or socket, which a save will not replace",
                ));
            }
        }
        self.sync(&file)?;
        file::close(file)?;
        temporary.rename(self.path)
    }

    fn in_place(&self) -> io::Result<()> {
        let file = self.retry_with_folders(|| file::create_or_truncate(self.path))?;
        let finish = || {
            if HEADER_SIZE + self.data.len() <= file::ATOMIC_WRITE_SIZE {
                // Nobody can see part of it, so the flag needs no write of its own.
                self.write(&file, COMPLETE)?;
            } else {
                self.fill(&file, WRITING)?;
                file.write_all_at(&[COMPLETE], 0)?;
            }
            self.sync(&file)?;
            file::close(file)
        };
        finish().inspect_err(|_| {
            // Existing readers would wait for ever on the flag, or ignore it and read a fragment.
            if fs::symlink_metadata(self.path).is_ok_and(|left| left.is_file()) {
                let _ = fs::remove_file(self.path);
            }
        })
    }

    /// Writes the whole file and, for a durable save, syncs it before its name or flag makes it
    /// visible.
    fn fill(&self, file: &File, flag: u8) -> io::Result<()> {
        self.write(file, flag)?;
        self.sync(file)
    }

    fn write(&self, file: &File, flag: u8) -> io::Result<()> {
        match self.element_type {
            Some(element_type) => file::fill(file, &element_type.header(flag), self.data),
            None => file::fill(file, &[], self.data),
        }
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        if self.durable {
            file.sync_all()
        } else {
            Ok(())
        }
    }

    fn create_temporary<T>(
        &self,
        create: impl Fn(&Path) -> io::Result<T>,
    ) -> io::Result<(Temporary, T)> {
        Temporary::create(self.folder, self.file_name, create)
    }

    /// Runs `open`. If a folder is missing, creates it and runs `open` again. Saves into an
    /// existing folder thus make no extra system call.
    fn retry_with_folders<T>(&self, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match open() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            outcome => return outcome,
        }
        let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
        let missing: Vec<&Path> = self.folder.ancestors().take_while(is_missing).collect();
        for folder in missing.into_iter().rev() {
            match DirBuilder::new().mode(FOLDER_MODE).create(folder) {
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
                _ if self.durable => sync_folder(&folder.join(".."))?,
                _ => {}
            }
        }
        open()
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    file::open_folder(folder)?.sync_all()
}
