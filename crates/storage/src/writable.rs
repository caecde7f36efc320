//! Writing byte ranges of a file that others may be reading and writing.
//!
//! Writes are ordinary system calls, so a full disk or a file that was cut short is an error where a
//! mapping would raise SIGBUS. Writers find each other through two advisory locks: every one shares
//! [`PRESENCE_LOCK`] while it has the file open, and one at a time holds [`UPDATE_LOCK`].

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bedplate_base::blocking;
use bedplate_base::cpu::PAGE;
use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::fork::PerProcess;
use bedplate_base::interrupt::{self, PIECE_BYTES, Pacer};
use bedplate_base::memory::try_vec;
use bedplate_base::once::OnceCell;
use bedplate_base::reading::{self, Stamp};
use bedplate_base::writing::file::check_size_limit;
use bedplate_base::writing::unshared::{LockMode, UnsharedFile};

use crate::plan::Span;

// Past the end of any file, so that they meet no lock which the host takes on data.
const PRESENCE_LOCK: i64 = i64::MAX - 1;
const UPDATE_LOCK: i64 = i64::MAX - 2;
const MIN_LOCK_PAUSE: Duration = Duration::from_micros(20);
const MAX_LOCK_PAUSE: Duration = Duration::from_millis(2);

/// Neighbouring spans are joined into writes of up to this size.
const MAX_JOINED_BYTES: usize = 256 << 10;
/// Writes between two looks at the clock.
const GROUP: usize = 32;
/// A group of small writes that takes longer has waited for the disk.
const SLOW_GROUP: Duration = Duration::from_micros(20 * GROUP as u64);
/// Spans whose pages are asked for at once, when the file is cold.
const PREFETCH_SPANS: usize = 1024;

/// A regular file, open for writing in place. A forked child opens it again by name.
pub struct WritableFile {
    /// Absolute.
    path: PathBuf,
    identity: (u64, u64),
    file: PerProcess<OnceCell<UnsharedFile>>,
    /// Linux reports a failed write-back once and drops the data, so a second sync would succeed.
    sync_failure: OnceCell<Error>,
}

/// Holds a lock on a [`WritableFile`] until it is dropped.
pub struct LockGuard<'a> {
    file: &'a UnsharedFile,
    offset: i64,
    afterwards: LockMode,
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        // It fails only in a forked child, which holds nothing.
        let _ = self.file.try_lock(self.offset, self.afterwards);
    }
}

impl WritableFile {
    /// Opens the absolute `path`, waiting for readers to give up their leases.
    pub fn open(path: &Path) -> Result<Self> {
        let (file, identity) = open(path)?;
        let opened = Self {
            path: path.to_owned(),
            identity,
            file: PerProcess::new(),
            sync_failure: OnceCell::new(),
        };
        opened.file.get_or_init(OnceCell::new).get_or_init(|| file);
        opened.check_named()?;
        Ok(opened)
    }

    /// Its device and inode.
    pub fn identity(&self) -> (u64, u64) {
        self.identity
    }

    /// Its length. Fails if its name no longer leads to it, since writes to it might then be lost.
    pub fn check_named(&self) -> Result<u64> {
        match fs::metadata(&self.path).map(Stamp::from) {
            Ok(stamp) if stamp.identity == self.identity => Ok(stamp.length),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(self.write_error(cause)),
            _ => Err(self.replaced_error()),
        }
    }

    /// Fills `buffer` from `offset`.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.descriptor()?
            .read_exact_at(buffer, offset)
            .map_err(|cause| Error::file("read", &self.path, cause))
    }

    /// Writes `bytes` at `offset`. A long write can be interrupted part way.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.check_size_limit(offset + bytes.len() as u64)?;
        interrupt::in_pieces(bytes.len(), PIECE_BYTES, |part| {
            self.write(&bytes[part.clone()], offset + part.start as u64)
        })
    }

    /// Writes each span from its `target` in `source`. They are sorted by offset, and do not overlap
    /// in the file. An interruption comes between two spans.
    pub fn write_spans(&self, spans: &[Span], source: &[u8]) -> Result<()> {
        let end = |span: &Span| span.offset + span.length as u64;
        let bytes = |span: &Span| &source[span.target..][..span.length];
        self.check_size_limit(spans.last().map_or(0, end))?;
        let (mut joined, mut pacer) = (Vec::new(), Pacer::default());
        let (mut next, mut writes, mut prefetched) = (0, 0, 0);
        let mut group_began = Instant::now();
        while let Some(first) = spans.get(next) {
            let (mut length, mut count) = (first.length, 1);
            while let Some(span) = spans.get(next + count)
                && span.offset == first.offset + length as u64
                && length + span.length <= MAX_JOINED_BYTES
            {
                (length, count) = (length + span.length, count + 1);
            }
            if count == 1 {
                self.write(bytes(first), first.offset)?;
            } else {
                if joined.capacity() < length {
                    joined = try_vec(MAX_JOINED_BYTES.min(source.len()), "the rows to write")?;
                }
                joined.clear();
                for span in &spans[next..][..count] {
                    joined.extend_from_slice(bytes(span));
                }
                self.write(&joined, first.offset)?;
            }
            (next, writes) = (next + count, writes + 1);
            pacer.step(length)?;
            if writes % GROUP == 0 {
                if group_began.elapsed() > SLOW_GROUP && prefetched < next + GROUP {
                    let start = prefetched.max(next);
                    prefetched = spans.len().min(next + PREFETCH_SPANS);
                    self.prefetch_partial_pages(&spans[start..prefetched])?;
                }
                interrupt::check()?;
                group_began = Instant::now();
            }
        }
        Ok(())
    }

    /// Cuts it to `length`.
    pub fn truncate(&self, length: u64) -> Result<()> {
        let outcome = self.descriptor()?.set_len(length);
        outcome.map_err(|cause| self.write_error(cause))
    }

    /// Waits until the disk has what was written. After one failure it always fails.
    pub fn sync(&self) -> Result<()> {
        let file = self.descriptor()?;
        if let Err(cause) = file.sync_data() {
            let failure = Error::file("flush", &self.path, cause);
            self.sync_failure.get_or_init(|| {
                failure.advise("what was written since the last flush may be lost")
            });
        }
        if let Some(failure) = self.sync_failure.get() {
            return Err(failure.clone());
        }
        match file.metadata().map_err(|cause| self.write_error(cause))? {
            found if found.nlink() == 0 => Err(self.replaced_error()),
            _ => Ok(()),
        }
    }

    /// Waits until no other writer is appending, or rewriting what it has read. This process's
    /// threads must take turns by themselves.
    pub fn lock_for_update(&self) -> Result<LockGuard<'_>> {
        let file = self.unshared()?;
        wait_for_lock(file, UPDATE_LOCK, LockMode::Exclusive)?.map_err(|cause| {
            Error::file("lock", &self.path, cause)
                .advise("appending, or writing parts of rows, needs a file system with locks")
        })?;
        Ok(LockGuard {
            file,
            offset: UPDATE_LOCK,
            afterwards: LockMode::Unlocked,
        })
    }

    /// Keeps other writers from opening the file. `None` if one has it open already.
    pub fn try_lock_alone(&self) -> Result<Option<LockGuard<'_>>> {
        let file = self.unshared()?;
        let is_alone = file.try_lock(PRESENCE_LOCK, LockMode::Exclusive);
        let is_alone = is_alone.map_err(|cause| Error::file("lock", &self.path, cause))?;
        Ok(is_alone.then(|| LockGuard {
            file,
            offset: PRESENCE_LOCK,
            afterwards: LockMode::Shared,
        }))
    }

    /// The open file. Ask again after anything that can run the host's code, which may fork.
    pub fn descriptor(&self) -> Result<&File> {
        self.unshared()?
            .get()
            .map_err(|cause| self.write_error(cause))
    }

    fn unshared(&self) -> Result<&UnsharedFile> {
        let reopen = || match open(&self.path)? {
            (file, identity) if identity == self.identity => Ok(file),
            _ => Err(self.replaced_error()),
        };
        self.file.get_or_init(OnceCell::new).get_or_try_init(reopen)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let outcome = self.descriptor()?.write_all_at(bytes, offset);
        outcome.map_err(|cause| self.write_error(cause))
    }

    /// A write to part of a page must first read it, and would wait for one page at a time.
    fn prefetch_partial_pages(&self, spans: &[Span]) -> Result<()> {
        let (file, mut last_page) = (self.descriptor()?, None);
        for run in spans.chunk_by(|first, next| first.offset + first.length as u64 == next.offset) {
            let last = &run[run.len() - 1];
            for edge in [run[0].offset, last.offset + last.length as u64] {
                let page = edge / PAGE as u64;
                if edge % PAGE as u64 != 0 && last_page.replace(page) != Some(page) {
                    reading::will_need(file, edge..edge + 1);
                }
            }
        }
        Ok(())
    }

    fn check_size_limit(&self, end: u64) -> Result<()> {
        check_size_limit(end as usize).map_err(|cause| self.write_error(cause))
    }

    #[cold]
    fn write_error(&self, cause: io::Error) -> Error {
        Error::file("write", &self.path, cause)
    }

    #[cold]
    fn replaced_error(&self) -> Error {
        error!(
            BadFormat,
            "{} was replaced, renamed or deleted after it was opened for writing; open it again",
            self.path.display()
        )
        .with_path(&self.path)
    }
}

/// The open file, with its share of [`PRESENCE_LOCK`], and its identity.
fn open(path: &Path) -> Result<(UnsharedFile, (u64, u64))> {
    let cannot_open = |cause| {
        Error::os(
            format_args!("cannot open {} for writing", path.display()),
            cause,
        )
        .with_path(path)
    };
    let file = match UnsharedFile::open(path) {
        // Trying again could fail for ever, as a busy reader takes a new lease at once. An open that
        // waits forbids new leases. It is made on another thread, so that this one can be interrupted.
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
            let name = path.to_owned();
            let waiting = move || Ok(File::options().read(true).write(true).open(name));
            blocking::run(waiting)?.and_then(|_forbids_leases| UnsharedFile::open(path))
        }
        outcome => outcome,
    };
    let file = file.map_err(cannot_open)?;
    let found = file.get().and_then(File::metadata).map_err(cannot_open)?;
    if !found.is_file() {
        bail!(
            InvalidArgument,
            "{} is a pipe or device; expected a regular file",
            path.display()
        );
    }
    // Where there are no locks nobody can append, and so nobody needs to know of us.
    let _ = wait_for_lock(&file, PRESENCE_LOCK, LockMode::Shared)?;
    Ok((file, Stamp::from(found).identity))
}

/// Polls, since a wait in the kernel could not be interrupted. The inner error is the system's.
fn wait_for_lock(file: &UnsharedFile, offset: i64, mode: LockMode) -> Result<io::Result<()>> {
    let mut pause = MIN_LOCK_PAUSE;
    loop {
        match file.try_lock(offset, mode) {
            Ok(false) => interrupt::check()?,
            outcome => return Ok(outcome.map(drop)),
        }
        std::thread::sleep(pause);
        pause = MAX_LOCK_PAUSE.min(pause * 2);
    }
}
