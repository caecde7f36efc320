//! One open file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bedplate_base::blocking;
use bedplate_base::error::{Error, Result, bail, error, is_shortage};
use bedplate_base::memory::try_repeat;
use bedplate_base::once::OnceCell;
use bedplate_base::reading::{self, DirectFile, Stamp};

use crate::backend::IoMode;
use crate::descriptors;
use crate::plan::MAX_GAP;

/// Above the block size of any device, and small enough for the smallest scratch.
const MAX_DIRECT_ALIGNMENT: usize = 64 << 10;

/// A regular file, open for reading. Bytes added after it was opened are not seen.
///
/// It holds one descriptor, and a second from its first direct read on.
pub struct DataFile {
    path: PathBuf,
    file: File,
    mode: IoMode,
    at_open: Stamp,
    direct: OnceCell<Option<DirectFile>>,
    /// Set by any thread whose direct read was refused. Relaxed: no other data depends on it.
    direct_refused: AtomicBool,
    /// Advanced by any thread that takes a sample. Relaxed: no other data depends on it.
    pub(crate) samples_taken: AtomicU64,
}

/// Enough about a file to open it again, and to tell whether it has changed.
#[derive(Clone, Debug)]
pub struct FileRecord {
    /// Absolute, since the host may change its working folder.
    pub(crate) path: PathBuf,
    pub(crate) stamp: Stamp,
}

impl FileRecord {
    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its bytes when it was first opened.
    #[inline]
    pub fn length(&self) -> u64 {
        self.stamp.length
    }
}

impl DataFile {
    /// Opens `path`. This costs a few system calls and reads nothing.
    pub fn open(path: &Path, mode: IoMode) -> Result<Self> {
        let cannot_open = |cause| Error::file("open", path, cause);
        let file = reading::open(path).or_else(|cause| {
            if !is_shortage(&cause) {
                return Err(cause);
            }
            descriptors::close_down_to(0);
            reading::open(path)
        });
        let file = file.map_err(cannot_open)?;
        let found = file.metadata().map_err(cannot_open)?;
        let kind = found.file_type();
        if !kind.is_file() {
            let found = if kind.is_dir() {
                "a directory"
            } else {
                "a pipe or device"
            };
            bail!(
                InvalidArgument,
                "{} is {found}; expected a regular file",
                path.display()
            );
        }
        reading::advise_random(&file);
        Ok(Self {
            path: path.to_owned(),
            at_open: Stamp::from(found),
            file,
            mode,
            direct: OnceCell::new(),
            direct_refused: AtomicBool::new(false),
            samples_taken: AtomicU64::new(0),
        })
    }

    /// Opens whatever has the name of `record`, as if it had the recorded length.
    pub(crate) fn reopen(record: &FileRecord, mode: IoMode) -> Result<Self> {
        let mut file = Self::open(&record.path, mode)?;
        file.at_open.length = record.length();
        Ok(file)
    }

    /// What a [`FileSet`](crate::FileSet) needs to open it again.
    pub fn record(&self) -> Result<FileRecord> {
        let path = path::absolute(&self.path);
        Ok(FileRecord {
            path: path
                .map_err(|cause| Error::file("find the working folder for", &self.path, cause))?,
            stamp: self.at_open,
        })
    }

    /// The path as it was given.
    #[inline]
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The mode that it was opened with.
    #[inline]
    pub fn mode(&self) -> IoMode {
        self.mode
    }

    /// Its bytes when it was opened.
    #[inline]
    pub fn length(&self) -> u64 {
        self.at_open.length
    }

    /// Its bytes now.
    pub fn current_length(&self) -> Result<u64> {
        Ok(self.stamp()?.length)
    }

    /// Takes it to have had `length` bytes when it was opened, so that what follows may come and go.
    pub fn set_length(&mut self, length: u64) {
        self.at_open.length = length;
    }

    /// Whether it is longer than when it was opened.
    pub fn has_grown(&self) -> Result<bool> {
        Ok(self.stamp()?.length > self.length())
    }

    /// Fails if it has been cut short or written to since it was opened.
    pub fn check_unwritten(&self) -> Result<()> {
        match self.check()?.same_contents_as(&self.at_open) {
            true => Ok(()),
            false => Err(changed_error(&self.path)),
        }
    }

    /// Its stamp now. One cheap system call.
    #[inline]
    pub(crate) fn stamp(&self) -> Result<Stamp> {
        Stamp::of(&self.file).map_err(|cause| self.read_error(cause))
    }

    /// [`DataFile::stamp`], or `Truncated` if the file is shorter than it was.
    #[inline]
    pub(crate) fn check(&self) -> Result<Stamp> {
        let now = self.stamp()?;
        if now.length < self.length() {
            return Err(self.truncated_error(now.length));
        }
        Ok(now)
    }

    /// Fills `buffer` from `offset` with an ordinary read, as suits a header.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.check_range(offset, buffer.len())?;
        self.file
            .read_exact_at(buffer, offset)
            .map_err(|cause| self.read_error(cause))
    }

    /// The `N` bytes at `offset`.
    pub fn read_array<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    /// The `length` bytes at `offset`, for a parser. Lack of memory is an error.
    pub fn read_vec(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = try_repeat(0, length, "the header")?;
        self.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    /// Its first `max_bytes` bytes, or all of a shorter file.
    pub fn read_head(&self, max_bytes: usize) -> Result<Vec<u8>> {
        self.read_vec(0, self.length().min(max_bytes as u64) as usize)
    }

    /// Starts reading `range` into the page cache, and does not wait. Wasteful if it is cached.
    pub fn will_need(&self, range: Range<u64>) {
        reading::will_need(&self.file, range.start..range.end.min(self.length()));
    }

    /// [`DataFile::will_need`] for each of `ranges`, with one hint for a run of near neighbours.
    pub fn will_need_all(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        let mut ranges = ranges.into_iter().peekable();
        while let Some(mut run) = ranges.next() {
            while let Some(next) =
                ranges.next_if(|next| (run.start..=run.end + MAX_GAP as u64).contains(&next.start))
            {
                run.end = run.end.max(next.end);
            }
            self.will_need(run);
        }
    }

    /// The descriptor for buffered reads.
    #[inline]
    pub fn descriptor(&self) -> &File {
        &self.file
    }

    /// The descriptor for direct reads, unless they have been refused or none can be had just now.
    pub(crate) fn direct(&self) -> Option<&DirectFile> {
        if self.direct_refused.load(Ordering::Relaxed) {
            return None;
        }
        let open = || {
            let direct = reading::open_direct(&self.file, &self.path);
            direct.map(|direct| direct.filter(|direct| direct.alignment <= MAX_DIRECT_ALIGNMENT))
        };
        self.direct.get_or_try_init(open).ok()?.as_ref()
    }

    pub(crate) fn disable_direct(&self) {
        self.direct_refused.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn check_range(&self, offset: u64, length: usize) -> Result<()> {
        check_range(&self.path, self.length(), offset, length)
    }

    #[cold]
    pub(crate) fn read_error(&self, cause: io::Error) -> Error {
        if cause.kind() == io::ErrorKind::UnexpectedEof {
            return self.truncated_error(Stamp::of(&self.file).map_or(0, |now| now.length));
        }
        Error::file("read", &self.path, cause)
    }

    #[cold]
    fn truncated_error(&self, length_now: u64) -> Error {
        error!(
            Truncated,
            "{} was cut short after it was opened: it had {} bytes and has {length_now}; open it again once it is complete",
            self.path.display(),
            self.length()
        )
        .with_path(&self.path)
    }
}

/// What `open` gives for each of `count` files, in order. Opening one is a few reads in a row, each
/// of which may wait on a disk or a network, so many are opened on several threads.
pub fn open_each<T: Send>(
    count: usize,
    open: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    const MAX_THREADS: usize = 8;
    const FILES_PER_THREAD: usize = 16;
    blocking::map(
        (count / FILES_PER_THREAD).clamp(1, MAX_THREADS),
        count,
        open,
    )
}

/// Fails unless `length` bytes at `offset` lie inside the file at `path`.
#[inline]
pub(crate) fn check_range(path: &Path, file_length: u64, offset: u64, length: usize) -> Result<()> {
    match offset.checked_add(length as u64) {
        Some(end) if end <= file_length => Ok(()),
        _ => Err(error!(
            Truncated,
            "{} is {file_length} bytes long, too short for {length} bytes at offset {offset}",
            path.display()
        )
        .with_path(path)),
    }
}

#[cold]
pub(crate) fn changed_error(path: &Path) -> Error {
    error!(
        BadFormat,
        "{} was written to while it was being read; read it again once it is complete",
        path.display()
    )
    .with_path(path)
}
