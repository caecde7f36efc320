//! Reading one file once it is complete.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use bedplate_base::deadline::Deadline;
use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::interrupt;
use bedplate_base::reading::Stamp;
use bedplate_base::writing::buffer::Buffer;
use bedplate_base::writing::watch::Interest;
use bedplate_base::writing::{errno, file};

use crate::format::{self, Contents, ElementType, HEADER_SIZE};
use crate::{name, wait};

/// What to expect of a file, and how to wait for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// The only type to accept.
    pub element_type: Option<ElementType>,
    /// The only length to accept. The format stores none, so only this catches a file cut between
    /// two elements.
    pub count: Option<usize>,
    /// Whether to delete the file once it has been read and accepted.
    pub remove: bool,
    /// Look this often, and do not ask the kernel to report changes.
    pub poll_interval: Option<Duration>,
}

/// The elements of a complete file.
#[derive(Debug)]
pub struct Output {
    dtype: Dtype,
    data: Buffer,
}

impl Output {
    /// The type of the elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.data.length() / self.dtype.size()
    }

    /// Their bytes, aligned for their type, for a caller that works on them where they are.
    pub fn data_mut(&mut self) -> &mut [u8] {
        &mut self.data
    }
}

/// The file that an [`Output`] or a marker was read from.
pub(super) struct SourceFile {
    /// Held open, so that its inode number cannot pass to a newer file.
    _file: File,
    stamp: Stamp,
}

impl SourceFile {
    pub fn new(file: File, stamp: Stamp) -> Self {
        Self { _file: file, stamp }
    }

    /// Removes `path`, unless it has become a newer file than the one that was read.
    pub fn remove(self, path: &Path) -> Result<()> {
        let outcome = fs::metadata(path).and_then(|current| {
            if Stamp::from(current).same_contents_as(&self.stamp) {
                fs::remove_file(path)
            } else {
                Ok(())
            }
        });
        match outcome {
            Err(cause) if !is_gone(&cause) => {
                Err(Error::os(format_args!("cannot remove {path:?}"), cause).with_path(path))
            }
            _ => Ok(()),
        }
    }
}

/// Waits until `path` is a complete file, and reads it. Its folder need not exist yet.
pub fn read(path: &Path, options: &ReadOptions, deadline: Deadline) -> Result<Output> {
    let (folder, file_name) = name::split(path).map_err(|cause| unreadable(path, cause))?;
    let interest = Interest {
        folder,
        names: &[file_name],
        poll_interval: options.poll_interval,
        started: Instant::now(),
    };
    let mut reason = "";
    let look = || {
        reason = match try_read(path, options)? {
            Found::Complete(output, source) => return Ok(Some((output, source))),
            Found::Nothing => MISSING,
            Found::Unfinished => UNFINISHED,
        };
        Ok(None)
    };
    let found = wait::until_found(interest, deadline, |_| (), look)?;
    let (output, source) = found.ok_or_else(|| timed_out(path, reason))?;
    if options.remove {
        source.remove(path)?;
    }
    Ok(output)
}

pub(super) const MISSING: &str = "it does not exist";
pub(super) const UNFINISHED: &str =
    "it is not flagged complete; its writer is still at work or has died";

pub(super) fn timed_out(path: &Path, reason: &str) -> Error {
    error!(Timeout, "timed out waiting for {path:?}: {reason}").with_path(path)
}

pub(super) enum Found {
    Nothing,
    Unfinished,
    Complete(Output, SourceFile),
}

pub(super) fn try_read(path: &Path, options: &ReadOptions) -> Result<Found> {
    let file = match file::options().read(true).open(path) {
        Ok(file) => file,
        // Its writer holds a lease, as a file server does for a client, and is told to give it up.
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(Found::Unfinished),
        Err(cause) if is_gone(&cause) => return Ok(Found::Nothing),
        Err(cause) => return Err(unreadable(path, cause)),
    };
    let before = match file.metadata() {
        Ok(metadata) => metadata,
        Err(cause) if is_gone(&cause) => return Ok(Found::Nothing),
        Err(cause) => return Err(unreadable(path, cause)),
    };
    if before.is_dir() {
        return Err(unreadable(
            path,
            io::Error::from_raw_os_error(errno::EISDIR),
        ));
    }
    if !before.is_file() {
        bail!(
            BadFormat,
            "{path:?} is a device, pipe or socket, not a saved tensor"
        );
    }
    let stamp = Stamp::from(before);
    let outcome = read_open(&file, stamp.length, path, options);
    // A writer that works in place may have finished, or started over, during the read. In that
    // case neither the data nor an error can be trusted.
    if !Stamp::of(&file).is_ok_and(|after| after.same_contents_as(&stamp)) {
        return Ok(Found::Unfinished);
    }
    let Some(output) = outcome? else {
        return Ok(Found::Unfinished);
    };
    Ok(Found::Complete(output, SourceFile::new(file, stamp)))
}

fn read_open(file: &File, size: u64, path: &Path, options: &ReadOptions) -> Result<Option<Output>> {
    let about_file = |error: Error| error.about(format_args!("{path:?}")).with_path(path);
    let mut header = [0; HEADER_SIZE];
    let header = &mut header[..size.min(HEADER_SIZE as u64) as usize];
    file.read_exact_at(header, 0)
        .map_err(|cause| unreadable(path, cause))?;
    let Some(contents) = format::inspect(header, size).map_err(about_file)? else {
        return Ok(None);
    };
    check_expectations(contents, options).map_err(about_file)?;
    let length = usize::try_from(size - HEADER_SIZE as u64).unwrap_or(usize::MAX);
    let mut data = Buffer::new(length, "the file's elements").map_err(about_file)?;
    interrupt::in_pieces(length, interrupt::PIECE_BYTES, |part| {
        let offset = (HEADER_SIZE + part.start) as u64;
        file.read_exact_at(&mut data[part], offset)
            .map_err(|cause| unreadable(path, cause))
    })?;
    // A rewrite within one tick of a coarse clock leaves the file's time as it was, but not its
    // flag.
    let mut flag = [0];
    let still_complete = file.read_exact_at(&mut flag, 0).is_ok() && flag == [format::COMPLETE];
    Ok(still_complete.then(|| Output {
        dtype: contents.element_type.dtype(),
        data,
    }))
}

fn check_expectations(found: Contents, options: &ReadOptions) -> Result<()> {
    if let Some(expected) = options.element_type
        && expected != found.element_type
    {
        bail!(
            TypeMismatch,
            "expected {}, but the file holds {}",
            expected.dtype(),
            found.element_type.dtype()
        );
    }
    let count = found.count;
    match options.count.map(|expected| expected as u64) {
        Some(expected) if count < expected => {
            bail!(
                Truncated,
                "expected {expected} elements, but the file holds only {count}"
            )
        }
        Some(expected) if count > expected => {
            bail!(
                BadFormat,
                "expected {expected} elements, but the file holds {count}"
            )
        }
        _ => Ok(()),
    }
}

/// NFS says "stale" of a file that another machine has removed or replaced.
pub(super) fn is_gone(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(errno::ENOENT | errno::ESTALE))
}

pub(super) fn unreadable(path: &Path, cause: io::Error) -> Error {
    Error::os(format_args!("cannot read {path:?}"), cause).with_path(path)
}
