//! Parallel loops: splitting `0..length` among the threads of a job.

use std::any::type_name_of_val;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use crate::history::Run;
use crate::job;
use crate::pace::Pace;
use crate::workers::Pool;

/// As many cursors as fit in 4 KiB of stack. With more threads, some share a first range.
const MAX_CURSORS: usize = 32;

/// Fewer cheap items than this are not worth claiming by themselves.
const MIN_CHEAP_CHUNK: usize = 256;
/// So many cheap items take a few milliseconds at most.
const MAX_FIRST_CHUNK: usize = 1 << 16;

/// How long a caller that has a [`Monitor`] sleeps between polls.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How a loop is split among threads. Most names are those of OpenMP's nearest schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Partitioner {
    /// Chunks that shrink towards the end, to whichever thread is free. For items of similar cost.
    Guided,
    /// Chunks sized by [`Pace`], to whichever thread is free. For items of any cost.
    Adaptive,
    /// One block at a time, to whichever thread is free.
    Dynamic,
    /// Each block belongs to a fixed id; see [`static_position`]. A free thread takes an id and
    /// runs all its blocks. So each id sees the same items in the same order on every run, however
    /// many threads really take part. The caller has id 0.
    Static,
}

/// Lets a loop end early.
pub(crate) trait Monitor: Sync {
    /// Asked before each chunk, on every thread.
    fn is_stopped(&self) -> bool;
    /// Called on the caller's thread between chunks, and while it waits for the workers.
    fn poll(&self, now: Instant);
}

/// Covers `0..length` exactly once with calls of `body(thread, range)`, on up to `threads` threads.
///
/// `thread` is below `threads`, and no two unfinished calls share it, so it can index scratch
/// space. A `threads` of 0 counts as 1. If `body` panics on any thread, the panic resumes on this
/// one after the other calls have ended.
pub fn for_each_range(length: usize, threads: usize, body: impl Fn(usize, Range<usize>) + Sync) {
    // Each closure has a type name of its own.
    let body_address = type_name_of_val(&body).as_ptr().addr();
    Loop::new(Partitioner::Guided, body_address, length, threads).run(body);
}

/// How to run [`for_each_range`].
#[derive(Clone, Copy)]
pub(crate) struct Loop<'a> {
    pub partitioner: Partitioner,
    /// Any address that identifies the body, for `history`.
    pub body_address: usize,
    pub length: usize,
    pub threads: usize,
    /// The items in a block. One thread runs a whole block, in order, though maybe in several calls.
    /// The static partitioner's last round has shorter ones.
    pub block: usize,
    /// Blocks are cut into calls at multiples of this, which divides `block`.
    pub alignment: usize,
    /// Whether no item can take long, so that a loop that has been short is sure to be short again.
    pub has_cheap_items: bool,
    pub monitor: Option<&'a dyn Monitor>,
}

impl Loop<'_> {
    #[inline]
    pub(crate) fn new(
        partitioner: Partitioner,
        body_address: usize,
        length: usize,
        threads: usize,
    ) -> Self {
        Self {
            partitioner,
            body_address,
            length,
            threads,
            block: 1,
            alignment: 1,
            has_cheap_items: false,
            monitor: None,
        }
    }

    #[inline]
    pub(crate) fn run(self, body: impl Fn(usize, Range<usize>) + Sync) {
        if self.length > 0 {
            self.run_nonempty(&body);
        }
    }

    fn run_nonempty(&self, body: Body<'_>) {
        let blocks = self.length.div_ceil(self.block);
        let ids = self.threads.clamp(1, blocks);
        let slots = match ids {
            1 => 1,
            _ => ids.min(Pool::get().thread_limit()),
        };
        if self.length == 1 || (slots == 1 && self.monitor.is_none()) {
            return self.run_serial(ids, body);
        }
        let run = Run::begin(self.body_address, self.length);
        let (began, ended) = if run.is_expected_short() && self.has_cheap_items {
            self.run_serial(ids, body);
            (run.started, Instant::now())
        } else {
            self.run_in_chunks(&run, blocks, ids, slots, body)
        };
        run.end(began, ended);
        if let Some(monitor) = self.monitor {
            monitor.poll(ended);
        }
    }

    fn run_serial(&self, ids: usize, body: Body<'_>) {
        if self.partitioner != Partitioner::Static || ids == 1 {
            return body(0, 0..self.length);
        }
        for id in 0..ids {
            let blocks = self.static_blocks(id, ids);
            (blocks.take_while(|_| !self.is_stopped())).for_each(|items| body(id, items));
        }
    }

    /// Returns when the caller's own part began and ended.
    fn run_in_chunks(
        &self,
        run: &Run,
        blocks: usize,
        ids: usize,
        slots: usize,
        body: Body<'_>,
    ) -> (Instant, Instant) {
        let expected_time = run.expected_time();
        let micros = expected_time.as_micros() as usize;
        let chunks = min_chunks(micros);
        let share = self.length / slots;
        let smallest = match self.has_cheap_items {
            true => share.clamp(1, MIN_CHEAP_CHUNK),
            false => 1,
        };
        let max_chunk = (share / chunks).max(smallest);
        let mut shared = Shared {
            plan: *self,
            body,
            ids,
            blocks,
            max_chunk,
            min_chunk: match self.partitioner {
                _ if run.is_expected_short() => max_chunk,
                Partitioner::Guided => (share / 64).max(1),
                // A smaller one would take less time than claiming it saves.
                _ => (share / (micros / 4).clamp(4, 128)).max(smallest),
            },
            expected_time,
            is_long: chunks >= 12,
            cursors: SmallVec::new(),
        };
        shared.place_cursors(slots);
        if slots == 1 {
            return (run.started, shared.participate(0, run.started, |_| {}));
        }

        let pool = Pool::get();
        let caller = (!run.is_expected_short()).then(|| pool.enter());
        let mut open_at = match &caller {
            None => Some(run.short_deadline()),
            // A worker would only take a CPU from other work, unless one comes free later.
            Some(caller) => caller.every_cpu_is_busy().then(|| run.wake_up_deadline()),
        };
        let is_deferred = open_at.is_some();
        let needs_watching = self.partitioner != Partitioner::Guided && !self.has_cheap_items;
        let mut times = (run.started, run.started);
        let own_part = |open: &dyn Fn()| {
            if !is_deferred {
                times.0 = Instant::now();
            } else if needs_watching && !pool.watch_deferred_jobs() {
                open();
            }
            times.1 = shared.participate(0, times.0, |now| {
                if open_at.take_if(|deadline| now > *deadline).is_some() {
                    open();
                }
            });
        };
        let work = |slot| _ = shared.participate(slot, Instant::now(), |_| {});
        job::run(slots, is_deferred, own_part, work, || {
            self.monitor?.poll(Instant::now());
            Some(POLL_INTERVAL)
        });
        times
    }

    #[inline]
    fn is_stopped(&self) -> bool {
        self.monitor.is_some_and(|monitor| monitor.is_stopped())
    }

    /// The first item of `block`, or the end of the loop.
    #[inline]
    fn start_of(&self, block: usize) -> usize {
        block.saturating_mul(self.block).min(self.length)
    }

    /// The blocks that the static partitioner gives to `id`.
    ///
    /// What is left after the whole rounds is split evenly, so that shares differ by one item at
    /// most. Code that was written for OpenMP sizes its threads' buffers by that.
    fn static_blocks(&self, id: usize, ids: usize) -> impl Iterator<Item = Range<usize>> {
        let rounds = self.length / self.block / ids;
        let blocks = (0..rounds).map(move |round| round * ids + static_position(round, id, ids));
        let (rest, position) = (
            self.start_of(rounds * ids),
            static_position(rounds, id, ids),
        );
        let (share, extra) = ((self.length - rest) / ids, (self.length - rest) % ids);
        let start = |position: usize| rest + position * share + position.min(extra);
        let last = Some(start(position)..start(position + 1)).filter(|items| !items.is_empty());
        (blocks.map(|block| self.start_of(block)..self.start_of(block + 1))).chain(last)
    }
}

/// Which of the `ids` blocks of a round belongs to `id`. In round 0 it is block `id`.
///
/// Every other round goes backwards, which evens out a rising or falling cost. Each pair of rounds
/// is rotated by a hash, so that a periodic cost does not keep falling on the same id.
#[inline]
fn static_position(round: usize, id: usize, ids: usize) -> usize {
    let mixed = (round as u64 / 2).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let rotated = id + ((u128::from(hash) * ids as u128) >> 64) as usize;
    let position = rotated.checked_sub(ids).unwrap_or(rotated);
    match round % 2 {
        0 => position,
        _ => ids - 1 - position,
    }
}

/// The fewest chunks that a thread's share is cut into, for a loop expected to take `micros`.
///
/// This bounds the chunk that runs into a cluster of costly items. With 24, a cluster in a twentieth
/// of the range delays no thread, so short loops reach that count early.
#[inline]
fn min_chunks(micros: usize) -> usize {
    (micros / 16).min(24).max(micros / 32).clamp(4, 256)
}

type Body<'a> = &'a (dyn Fn(usize, Range<usize>) + Sync);

/// What the threads of a loop share.
struct Shared<'a> {
    plan: Loop<'a>,
    body: Body<'a>,
    ids: usize,
    blocks: usize,
    max_chunk: usize,
    /// Chunks shrink to this towards the end of a range.
    min_chunk: usize,
    expected_time: Duration,
    /// Whether a few more chunks cost the loop nothing.
    is_long: bool,
    cursors: SmallVec<[CachePadded<Cursor>; MAX_CURSORS]>,
}

/// The unclaimed items of one thread's contiguous range or, under the static partitioner, the ids.
struct Cursor {
    /// Relaxed: no other data depends on it.
    next: AtomicUsize,
    end: usize,
}

impl Cursor {
    /// Claims from the front, up to where `end_of` says for that start.
    #[inline]
    fn claim(&self, end_of: impl Fn(usize) -> usize) -> Option<Range<usize>> {
        let mut end = 0;
        let advance = |start| {
            (start < self.end).then(|| {
                end = end_of(start).min(self.end);
                end
            })
        };
        let start = (self.next).fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance);
        Some(start.ok()?..end)
    }
}

impl Shared<'_> {
    fn place_cursors(&mut self, slots: usize) {
        let cursor = |start, end| {
            let next = AtomicUsize::new(start);
            CachePadded::new(Cursor { next, end })
        };
        if self.plan.partitioner == Partitioner::Static {
            return self.cursors.push(cursor(1, self.ids));
        }
        let count = slots.min(MAX_CURSORS);
        let (each, longer) = (self.blocks / count, self.blocks % count);
        let start_of = |range: usize| self.plan.start_of(each * range + longer.min(range));
        for range in 0..count {
            (self.cursors).push(cursor(start_of(range), start_of(range + 1)));
        }
    }

    /// Works until nothing is left to claim, and returns the time. `on_reading` is given each
    /// reading of the clock.
    fn participate(
        &self,
        slot: usize,
        now: Instant,
        mut on_reading: impl FnMut(Instant),
    ) -> Instant {
        let plan = &self.plan;
        let starts_small = plan.partitioner != Partitioner::Guided && !plan.has_cheap_items;
        let first_size = match starts_small {
            true => 1,
            false => self.max_chunk.min(MAX_FIRST_CHUNK),
        };
        let mut pace = Pace::new(first_size, self.max_chunk, self.expected_time, now);
        // False once the loop is stopped.
        let mut run = |pace: &mut Pace, id: usize, mut items: Range<usize>| {
            while !items.is_empty() {
                if plan.is_stopped() {
                    return false;
                }
                // Only a stop gains from a claimed range being run in parts.
                let end = match plan.monitor {
                    Some(_) => round_up(items.start.saturating_add(pace.size), plan.alignment),
                    None => items.end,
                };
                let chunk = items.start..end.min(items.end);
                items.start = chunk.end;
                let is_due = pace.count(chunk.len());
                (self.body)(id, chunk);
                if is_due {
                    pace.measure(Instant::now());
                    on_reading(pace.last_reading);
                    if let (0, Some(monitor)) = (slot, plan.monitor) {
                        monitor.poll(pace.last_reading);
                    }
                }
            }
            true
        };
        if plan.partitioner == Partitioner::Static {
            let others = std::iter::from_fn(|| Some(self.cursors[0].claim(|id| id + 1)?.start));
            (slot == 0)
                .then_some(0)
                .into_iter()
                .chain(others)
                .all(|id| {
                    let mut blocks = plan.static_blocks(id, self.ids);
                    blocks.all(|items| run(&mut pace, id, items))
                });
        } else {
            // Its own range first, then what is left of the others.
            let (before, after) = self.cursors.split_at(slot % self.cursors.len());
            after.iter().chain(before).all(|cursor| {
                while let Some(items) =
                    cursor.claim(|start| self.chunk_end(start..cursor.end, pace.size))
                {
                    if !run(&mut pace, slot, items) {
                        return false;
                    }
                }
                if starts_small && self.is_long {
                    pace.restart();
                }
                true
            });
        }
        match (slot, pace.untimed_items) {
            (0, 1..) => Instant::now(),
            _ => pace.last_reading,
        }
    }

    /// Where the next chunk of `left` ends, for a thread whose pace is `size`.
    #[inline]
    fn chunk_end(&self, left: Range<usize>, size: usize) -> usize {
        let part_of_rest = |parts: usize| (left.len() / parts).max(self.min_chunk);
        let size = match self.plan.partitioner {
            Partitioner::Guided => part_of_rest(3),
            Partitioner::Adaptive if size > self.max_chunk => size,
            Partitioner::Adaptive => size.min(part_of_rest(2)),
            Partitioner::Dynamic | Partitioner::Static => 1,
        };
        let end = left.start.saturating_add(size);
        match self.plan.block {
            // So that a kernel's vectorised loop does not end in a scalar tail.
            1 if size >= 64 && size < left.len() => end / 32 * 32,
            1 => end,
            block => (end / block * block).max(left.start.saturating_add(block)),
        }
    }
}

#[inline]
fn round_up(value: usize, multiple: usize) -> usize {
    match multiple {
        1 => value,
        _ => (value.checked_next_multiple_of(multiple)).unwrap_or(usize::MAX),
    }
}

#[cfg(test)]
mod tests;
