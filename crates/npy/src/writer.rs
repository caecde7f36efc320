//! The writing side of a table: its open file, the turns that threads take, and the scatter.

use std::borrow::Cow;
use std::cell::Cell;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bedplate_base::error::{Result, bail, try_filled, try_with_capacity};
use bedplate_base::fork::ForkSafeMutex;
use bedplate_base::interrupt::{self, PIECE_ITEMS};
use bedplate_base::reentrant_lock::{Guard, ReentrantLock};
use bedplate_storage::{Span, WritableFile, sync_name};

use crate::array::Array;
use crate::source::row_of;

thread_local! {
    /// The file that this thread is in the middle of writing. A signal handler can run then.
    static WRITING: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

pub(crate) struct Writer {
    /// Absolute.
    path: PathBuf,
    /// Replaced only during a turn.
    file: ForkSafeMutex<Arc<WritableFile>>,
    turns: ReentrantLock,
    /// Whether the disk may not have the file's name yet. Relaxed: a late view costs one more sync.
    is_name_new: AtomicBool,
}

/// One thread's use of the file, during which no other thread of the table writes.
pub(crate) struct Turn<'a> {
    pub file: Arc<WritableFile>,
    outer: Option<(u64, u64)>,
    _guard: Guard<'a>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        WRITING.set(self.outer);
    }
}

impl Writer {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            file: ForkSafeMutex::new(Arc::new(WritableFile::open(path)?)),
            path: path.to_owned(),
            turns: ReentrantLock::default(),
            is_name_new: AtomicBool::new(true),
        })
    }

    pub fn file(&self) -> Arc<WritableFile> {
        self.file.with(|file| Arc::clone(file))
    }

    /// Waits until no other thread is writing.
    pub fn pause(&self) -> Result<Guard<'_>> {
        self.turns.lock()
    }

    pub fn take_turn(&self) -> Result<Turn<'_>> {
        let guard = self.pause()?;
        let file = self.file();
        if WRITING.get() == Some(file.identity()) {
            bail!(
                InvalidArgument,
                "{} cannot be written from a signal handler that interrupted another write to it; set a flag, and write afterwards",
                self.path.display()
            );
        }
        Ok(Turn {
            outer: WRITING.replace(Some(file.identity())),
            file,
            _guard: guard,
        })
    }

    /// Moves on to the copy that has just taken the file's name.
    pub fn reopen(&self, turn: &mut Turn<'_>) -> Result<()> {
        turn.file = Arc::new(interrupt::uninterruptible(|| {
            WritableFile::open(&self.path)
        })?);
        WRITING.set(Some(turn.file.identity()));
        // Dropped outside the lock, since closing it holds up forks too.
        let _old = self
            .file
            .with(|file| mem::replace(file, Arc::clone(&turn.file)));
        Ok(())
    }

    pub fn flush(&self) -> Result<()> {
        let _no_writes = self.pause()?;
        self.file().sync()?;
        if self.is_name_new.load(Ordering::Relaxed) {
            sync_name(&self.path)?;
            self.is_name_new.store(false, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Writes each row of `rows` to its place among `ids`. Of a repeated id's rows, the last is written.
pub(crate) fn scatter(file: &WritableFile, array: &Array, ids: &[i64], rows: &[u8]) -> Result<()> {
    // An id that the host changed after its check would damage the file outside the table.
    let mut own_ids = try_with_capacity(ids.len(), "a copy of the ids")?;
    own_ids.extend_from_slice(ids);
    let ids = &own_ids[..];
    array.check_select(ids, usize::MAX)?;
    check_length(array, ids.len(), rows)?;
    let (row_bytes, layout) = (array.row_bytes(), array.layout());
    let stride = row_bytes as u64 + layout.row_gap;
    let mut spans = try_with_capacity(ids.len(), "the list of rows to write")?;
    interrupt::in_pieces(ids.len(), PIECE_ITEMS, |positions| {
        spans.extend(positions.map(|position| Span {
            file: 0,
            offset: layout.data_offset + row_of(ids[position], array.rows()) * stride,
            length: row_bytes,
            target: position * row_bytes,
        }));
        Ok(())
    })?;
    // The last comes first among equals, which is the one that `dedup` keeps.
    interrupt::sort_by_key(&mut spans, |span| (span.offset, !span.target))?;
    spans.dedup_by_key(|span| span.offset);
    let rows = as_stored(array, rows)?;

    // Before, so as not to damage another array. After, so that no write is lost in silence.
    let check_file = || file.check_named().and_then(|_| array.select(&[], &mut []));
    check_file()?;
    file.write_spans(&spans, &rows)?;
    check_file()
}

/// Writes the bytes of `rows` whose byte in `mask` is not 0, by reading the rows and writing them back.
pub(crate) fn scatter_masked(
    file: &WritableFile,
    array: &Array,
    ids: &[i64],
    rows: &[u8],
    mask: &[u8],
) -> Result<()> {
    check_length(array, ids.len(), rows)?;
    check_length(array, ids.len(), mask)?;
    array.check_select(ids, usize::MAX)?;
    let mut order = try_with_capacity(ids.len(), "the list of rows to write")?;
    order.extend((ids.iter().map(|&id| row_of(id, array.rows()))).zip(0_usize..));
    interrupt::sort_by_key(&mut order, |&entry| entry)?;
    let mut merged = try_filled(0, rows.len(), "the rows that are written back")?;
    let bytes = |position: usize| position * array.row_bytes()..(position + 1) * array.row_bytes();

    let _lock = file.lock_for_update()?;
    array.select(ids, &mut merged)?;
    for repeats in order.chunk_by(|a, b| a.0 == b.0) {
        // Of a repeated id, `scatter` writes the last row.
        let row = &mut merged[bytes(repeats[repeats.len() - 1].1)];
        for &(_, position) in repeats {
            let given = rows[bytes(position)].iter().zip(&mask[bytes(position)]);
            for (old, (&new, &is_written)) in row.iter_mut().zip(given) {
                *old = if is_written != 0 { new } else { *old };
            }
        }
    }
    scatter(file, array, ids, &merged)
}

/// Fails unless `rows` is exactly `count` rows of `array`.
pub(crate) fn check_length(array: &Array, count: usize, rows: &[u8]) -> Result<()> {
    let needed = count as u128 * array.row_bytes() as u128;
    if needed != rows.len() as u128 {
        bail!(
            InvalidArgument,
            "{count} rows of {} bytes are {needed} bytes, but {} were given",
            array.row_bytes(),
            rows.len()
        );
    }
    Ok(())
}

/// `rows`, which have the type that `array` delivers, in the byte order of its file.
pub(crate) fn as_stored<'a>(array: &Array, rows: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    let Some(stored) = array.swapped_from() else {
        return Ok(Cow::Borrowed(rows));
    };
    let mut swapped = try_with_capacity(rows.len(), "the rows in the file's byte order")?;
    let piece = interrupt::PIECE_BYTES.next_multiple_of(stored.size().max(1));
    interrupt::in_pieces(rows.len(), piece, |part| {
        swapped.extend_from_slice(&rows[part.clone()]);
        // The swap is its own inverse.
        stored.swap_to_native(&mut swapped[part]);
        Ok(())
    })?;
    Ok(Cow::Owned(swapped))
}
