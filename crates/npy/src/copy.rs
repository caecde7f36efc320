//! Copying rows out of mappings, at the speed of memory.

use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bedplate_base::cpu::prefetch;
use bedplate_base::float_state::with_default_modes;
use bedplate_pool as pool;

use crate::convert::Conversion;
use crate::source::{RowSource, row_of};

/// Finding a short row takes as long as copying this many bytes.
const MIN_ROW_COST: usize = 256;
/// A thread's share of a batch takes at least as long as waking it.
const MIN_BYTES_PER_THREAD: usize = 24 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// A large copy is shared in blocks of two huge pages. Threads that fault the same page of a new
/// output at once would each clear one.
const BLOCK_BYTES: usize = 2 * HUGE_PAGE;
const MIN_BLOCKS_PER_THREAD: usize = 4;
/// The most rows and bytes that are found together, and copied between readings of the clock.
const GROUP_ROWS: usize = 32;
const GROUP_BYTES: usize = 128 << 10;
/// Rows between the prefetch of one and its copy.
const PREFETCH_DISTANCE: usize = 8;
/// Longer than a group's cache misses take, and shorter than a few reads from a disk.
const TIME_LIMIT: Duration = Duration::from_micros(40);

/// Rows in memory, which are neither empty nor transposed.
#[derive(Clone, Copy)]
pub(crate) struct MappedRows<'a> {
    pub source: &'a RowSource,
    /// The bytes of each file that holds a wanted row.
    pub views: &'a [&'a [u8]],
    pub conversion: Option<&'a Conversion>,
}

/// How many threads copy a batch, given the user's `limit`; zero is the pool's.
#[inline]
pub(crate) fn copying_threads(count: usize, row_bytes: usize, limit: usize) -> usize {
    let useful = count.saturating_mul(row_bytes.max(MIN_ROW_COST)) / MIN_BYTES_PER_THREAD;
    match limit {
        _ if limit == 1 || useful < 2 => 1,
        0 => useful.min(pool::thread_limit()),
        _ => useful.min(limit).min(pool::thread_limit()),
    }
}

/// Makes the system provide the huge pages of `out`, by writing a zero to each.
pub(crate) fn touch_huge_pages(out: &mut [u8], threads: usize) {
    let start = out.as_mut_ptr().expose_provenance();
    pool::for_each_range(out.len().div_ceil(HUGE_PAGE), threads, |_, pages| {
        for page in pages {
            let byte = std::ptr::with_exposed_provenance_mut::<u8>(start + page * HUGE_PAGE);
            // SAFETY: the byte lies in `out`, and no other range has its page.
            unsafe { byte.write_volatile(0) };
        }
    });
}

impl<'a> MappedRows<'a> {
    /// Copies the rows `ids` to `out`, on up to `threads` threads of the pool.
    ///
    /// If `is_timed`, it stops once rows come more slowly than cached ones do, and returns how many
    /// of the first rows are done.
    #[inline]
    pub fn copy(
        self,
        ids: &[i64],
        out: &mut [u8],
        threads: usize,
        is_timed: bool,
    ) -> Option<usize> {
        if threads == 1 {
            return self.copy_range(ids, out, is_timed);
        }
        let row_bytes = out.len() / ids.len();
        let start = out.as_mut_ptr().expose_provenance();
        let has_blocks = out.len() >= threads * MIN_BLOCKS_PER_THREAD * BLOCK_BYTES;
        let block = match has_blocks {
            true => BLOCK_BYTES.div_ceil(row_bytes),
            // A shorter range would spend its time waiting for its first rows.
            false => (MIN_BYTES_PER_THREAD / row_bytes.max(MIN_ROW_COST)).max(1),
        };
        // The first row that was left out. Relaxed: the end of the loop orders the last read.
        let stopped_at = AtomicUsize::new(usize::MAX);
        pool::for_each_range(ids.len().div_ceil(block), threads, |_, blocks| {
            let range = blocks.start * block..ids.len().min(blocks.end * block);
            let mut done = Some(0);
            if stopped_at.load(Ordering::Relaxed) == usize::MAX {
                let part = std::ptr::with_exposed_provenance_mut(start + range.start * row_bytes);
                // SAFETY: the ranges do not overlap, and `out` has a row for each id.
                let part = unsafe { slice::from_raw_parts_mut(part, range.len() * row_bytes) };
                done = self.copy_range(&ids[range.clone()], part, is_timed);
            }
            if let Some(done) = done {
                stopped_at.fetch_min(range.start + done, Ordering::Relaxed);
            }
        });
        Some(stopped_at.into_inner()).filter(|&row| row != usize::MAX)
    }

    fn copy_range(self, ids: &[i64], out: &mut [u8], is_timed: bool) -> Option<usize> {
        let source = self.source;
        if let ([shard], [view]) = (&source.shards[..], self.views) {
            let data = &view[shard.layout.data_offset as usize..];
            let (rows, stride) = (
                source.rows(),
                source.row_bytes + shard.layout.row_gap as usize,
            );
            let find = |id| &data[row_of(id, rows) as usize * stride..];
            return self.copy_found(find, ids, out, is_timed);
        }
        let find = |id| {
            let (file, offset) = source.place_of(id);
            &self.views[file][offset as usize..]
        };
        self.copy_found(find, ids, out, is_timed)
    }

    /// `find` gives the bytes from a row's start on.
    #[inline(always)]
    fn copy_found(
        self,
        find: impl Fn(i64) -> &'a [u8],
        ids: &[i64],
        out: &mut [u8],
        is_timed: bool,
    ) -> Option<usize> {
        let row_bytes = self.source.row_bytes;
        if let Some(conversion) = self.conversion {
            let find = |id| {
                conversion.prefetch_scale(id);
                find(id)
            };
            let put = |id, row: &[u8], out: &mut [u8]| conversion.apply(id, &row[..row_bytes], out);
            let out_bytes = out.len() / ids.len();
            return with_default_modes(|| fill(find, put, out_bytes, ids, out, is_timed));
        }
        let put = |_, row: &[u8], out: &mut [u8]| out.copy_from_slice(&row[..out.len()]);
        // A copy of a constant few bytes is one instruction, where any other is a call.
        match row_bytes {
            1 => fill(find, put, 1, ids, out, is_timed),
            2 => fill(find, put, 2, ids, out, is_timed),
            4 => fill(find, put, 4, ids, out, is_timed),
            8 => fill(find, put, 8, ids, out, is_timed),
            16 => fill(find, put, 16, ids, out, is_timed),
            32 => fill(find, put, 32, ids, out, is_timed),
            other => fill(find, put, other, ids, out, is_timed),
        }
    }
}

/// Has `put` write `row_bytes` of `out` for each of `ids`. Returns as [`MappedRows::copy`] does.
#[inline(always)]
fn fill<'a>(
    find: impl Fn(i64) -> &'a [u8],
    put: impl Fn(i64, &[u8], &mut [u8]),
    row_bytes: usize,
    ids: &[i64],
    out: &mut [u8],
    is_timed: bool,
) -> Option<usize> {
    assert_eq!(out.len(), ids.len() * row_bytes);
    let mut started = is_timed.then(Instant::now);
    let group_rows = (GROUP_BYTES / row_bytes).clamp(1, GROUP_ROWS);
    let group_bytes = group_rows * row_bytes;
    // One nanosecond a byte is longer than memory needs.
    let time_limit = TIME_LIMIT + Duration::from_nanos(group_bytes.min(out.len()) as u64);
    let mut upcoming = ids.chunks(group_rows);
    // A whole group is found at once, since a search among files would hold up the copies.
    let mut find_next = |rows: &mut [&'a [u8]; GROUP_ROWS]| {
        let ids = upcoming.next().unwrap_or_default();
        for (row, &id) in rows.iter_mut().zip(ids) {
            *row = find(id);
        }
        ids.len()
    };
    let mut groups = [[&[][..]; GROUP_ROWS]; 2];
    let [mut current, mut next] = groups.each_mut();
    let found = find_next(next);
    let distance = PREFETCH_DISTANCE.min(found);
    for row in &next[..distance] {
        prefetch(row.as_ptr());
    }
    let mut index = 0;
    for (ids, group) in ids.chunks(group_rows).zip(out.chunks_mut(group_bytes)) {
        std::mem::swap(&mut current, &mut next);
        let found = find_next(next);
        let mut ahead = current[..ids.len()]
            .iter()
            .chain(&next[..found])
            .skip(distance);
        let targets = group.chunks_exact_mut(row_bytes);
        for ((&id, row), target) in ids.iter().zip(&*current).zip(targets) {
            // Random rows miss the TLB. One prefetch for each copy lets page walks overlap copying,
            // where a burst would stall. Only the first line: the rest would wait for the same walk.
            if let Some(ahead) = ahead.next() {
                prefetch(ahead.as_ptr());
            }
            put(id, row, target);
        }
        index += ids.len();
        if let Some(started) = &mut started {
            let now = Instant::now();
            if now - std::mem::replace(started, now) > time_limit {
                return Some(index);
            }
        }
    }
    None
}
