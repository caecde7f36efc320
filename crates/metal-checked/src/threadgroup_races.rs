//! Finds races on threadgroup memory.
//!
//! Each cell remembers its last write and two reads, and a new access races with one of those if
//! another thread made it and no barrier has joined the two since. What is found therefore does not
//! depend on the order in which threads happen to run.
//!
//! Most reads come between two barriers with no write between them, and cannot race. So reads of
//! bytes that are unwritten since the last barrier are only logged. The cells learn of them if a
//! write follows, and the next barrier throws the log away. Writes that are the first access to their
//! cells are logged in the same way.

use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_base::memory::{try_grow, try_repeat};

use crate::access::{Accesses, FINDING_RACES};
use crate::cells::Cells;
use crate::fault::{Cause, Outcome, fault, race};
use crate::fault_log::FaultLog;
use crate::origin::Site;
use crate::races::spans::{cover, overlap};
use crate::races::touched::Touched;
use crate::races::{Clock, Conflict, Event, Moment, same_simd_group};
use crate::row::Input;
use crate::threads::ThreadSet;

/// The log is emptied into the cells once it has this many offsets, or a sixteenth as many steps.
const MAX_LOGGED: usize = 1 << 18;

/// What one group has done to one threadgroup memory.
pub struct ThreadgroupHistory {
    /// A cell holds `1 << shift` bytes.
    shift: u32,
    cells: Vec<History>,
    /// The time of the threadgroup barrier since which the fields below have been kept.
    since: u64,
    /// Covers the bytes that were written.
    written: Range<usize>,
    /// The cells of the logged writes.
    touched: Touched,
    /// Whether the cells know of any access. If so, writes are no longer logged.
    is_begun: bool,
    repeats: Vec<Repeats>,
    log: Log,
}

/// The recent accesses to one cell.
#[derive(Clone, Copy, Default)]
struct History {
    write: Event,
    /// An index into the repeats, if other threads have since written the same value.
    repeats: Option<u32>,
    latest_read: Event,
    /// An earlier one that is not ordered with it, from another SIMD group if there is any.
    other_read: Event,
}

/// Writes of the value that a cell had just been given. TVM has every thread store a shared result.
struct Repeats {
    writers: ThreadSet,
    latest: Event,
}

/// Accesses that the cells do not know of yet.
#[derive(Default)]
struct Log {
    /// Covers the bytes of the reads.
    span: Range<usize>,
    has_writes: bool,
    steps: Vec<LoggedStep>,
    offsets: Vec<u32>,
    /// Those of the steps that have no `first_thread`.
    threads: Vec<u16>,
}

struct LoggedStep {
    writes: bool,
    moment: Moment,
    step: usize,
    size: usize,
    base: usize,
    count: usize,
    /// If the threads are consecutive.
    first_thread: Option<usize>,
}

impl Log {
    fn clear(&mut self) {
        (self.span, self.has_writes) = (0..0, false);
        self.steps.clear();
        self.offsets.clear();
        self.threads.clear();
    }

    #[inline(always)]
    fn push(&mut self, accesses: &Accesses, writes: bool, moment: Moment) -> Outcome {
        self.try_push(accesses, writes, moment)
            .map_err(|error| fault(accesses.first_site(), Cause::OutOfMemory(error)))
    }

    #[inline(always)]
    fn try_push(&mut self, accesses: &Accesses, writes: bool, moment: Moment) -> Result<()> {
        let count = accesses.offsets.len();
        let first_thread = accesses.consecutive_threads().map(|threads| threads.start);
        try_grow(&mut self.steps, 1, FINDING_RACES)?;
        try_grow(&mut self.offsets, count, FINDING_RACES)?;
        if first_thread.is_none() {
            try_grow(&mut self.threads, count, FINDING_RACES)?;
            let threads = accesses.threads.iter().map(|&thread| thread as u16);
            self.threads.extend(threads);
        }
        self.offsets.extend_from_slice(accesses.offsets);
        self.steps.push(LoggedStep {
            writes,
            moment,
            step: accesses.step,
            size: accesses.size,
            base: accesses.base,
            count,
            first_thread,
        });
        if writes {
            self.has_writes = true;
        } else {
            cover(&mut self.span, &accesses.span);
        }
        Ok(())
    }
}

impl ThreadgroupHistory {
    pub fn new(cells: &Cells) -> Result<Self> {
        Ok(Self {
            shift: cells.shift,
            cells: try_repeat(History::default(), cells.count(), FINDING_RACES)?,
            since: 0,
            written: 0..0,
            touched: Touched::new(cells.bytes, cells.shift)?,
            is_begun: false,
            repeats: Vec::new(),
            log: Log::default(),
        })
    }

    /// Forgets what came before the last threadgroup barrier.
    #[inline(always)]
    fn catch_up(&mut self, clock: &Clock) {
        if self.since != clock.group_barrier() {
            (self.since, self.written) = (clock.group_barrier(), 0..0);
            self.touched.clear();
            self.is_begun = false;
            self.repeats.clear();
            self.log.clear();
        }
    }

    /// Tells the cells of the logged accesses. Call it before a barrier that a [`Moment`] cannot record.
    pub fn empty_log(&mut self, clock: &Clock) {
        self.catch_up(clock);
        self.is_begun = true;
        let (mut offsets, mut threads) = (self.log.offsets.iter(), self.log.threads.iter());
        for logged in &self.log.steps {
            for (place, &offset) in offsets.by_ref().take(logged.count).enumerate() {
                let thread = match logged.first_thread {
                    Some(first) => first + place,
                    None => threads.next().map_or(0, |&thread| thread.into()),
                };
                let first = (logged.base + offset as usize) >> self.shift;
                for history in &mut self.cells[first..first + (logged.size >> self.shift)] {
                    let site = Site::new(logged.step, thread);
                    if logged.writes {
                        (history.write, history.repeats) = (logged.moment.stamp(site), None);
                    } else {
                        history.record_read(site, clock, logged.moment);
                    }
                }
            }
        }
        self.log.clear();
    }

    #[inline(always)]
    pub fn read(&mut self, accesses: &Accesses, clock: &Clock, faults: &FaultLog) -> Outcome {
        self.catch_up(clock);
        if overlap(&self.written, &accesses.span) || !crate::takes_shortcuts() {
            return self.read_now(accesses, clock, faults);
        }
        if self.log.offsets.len() >= MAX_LOGGED || self.log.steps.len() >= MAX_LOGGED / 16 {
            self.empty_log(clock);
        }
        self.log.push(accesses, false, clock.moment())
    }

    /// Tells the cells of what they must know to judge `accesses`.
    fn begin(&mut self, accesses: &Accesses, clock: &Clock) {
        if self.log.has_writes || overlap(&self.log.span, &accesses.span) {
            self.empty_log(clock);
        }
        self.is_begun = true;
    }

    fn read_now(&mut self, accesses: &Accesses, clock: &Clock, faults: &FaultLog) -> Outcome {
        self.begin(accesses, clock);
        for access in accesses.iter() {
            let first = access.offset >> self.shift;
            for history in &mut self.cells[first..first + (access.size >> self.shift)] {
                if let Err(conflict) = history.allow_read(access.site, clock, &self.repeats) {
                    faults.report(race(access, false, conflict))?;
                }
                history.record_read(access.site, clock, clock.moment());
            }
        }
        Ok(())
    }

    /// Also makes the writes, since each is judged by the value that it replaces.
    pub fn write(
        &mut self,
        cells: &mut Cells,
        accesses: &Accesses,
        values: Input,
        clock: &Clock,
        faults: &FaultLog,
    ) -> Outcome {
        self.catch_up(clock);
        cover(&mut self.written, &accesses.span);
        if !self.is_begun
            && !overlap(&self.log.span, &accesses.span)
            && crate::takes_shortcuts()
            && self.touched.add(accesses)
        {
            cells.write_all(accesses, values);
            return self.log.push(accesses, true, clock.moment());
        }
        self.begin(accesses, clock);
        for (number, access) in accesses.iter().enumerate() {
            let (bits, origin) = (values.get(number), values.origin(number));
            for (index, place) in cells.parts(access) {
                let is_same = cells.replace(index, bits >> place, origin);
                let history = &mut self.cells[index];
                if !clock.is_recent(history.write) && !clock.is_recent(history.latest_read) {
                    (history.write, history.repeats) = (clock.stamp(access.site), None);
                    continue;
                }
                try_grow(&mut self.repeats, 1, FINDING_RACES)
                    .map_err(|error| fault(access.site, Cause::OutOfMemory(error)))?;
                if let Err(conflict) = history.write(access.site, is_same, clock, &mut self.repeats)
                {
                    faults.report(race(access, true, conflict))?;
                }
            }
        }
        Ok(())
    }
}

impl History {
    #[inline(always)]
    fn allow_read(&self, site: Site, clock: &Clock, repeats: &[Repeats]) -> Result<(), Conflict> {
        let thread = site.thread();
        let has_repeated = |index: u32| {
            let repeats = &repeats[index as usize];
            repeats.writers.contains(thread) || clock.precedes(repeats.latest, thread)
        };
        if clock.precedes(self.write, thread) || self.repeats.is_some_and(has_repeated) {
            return Ok(());
        }
        let site = self.write.site;
        Err(Conflict { site, wrote: true })
    }

    #[inline(always)]
    fn record_read(&mut self, site: Site, clock: &Clock, moment: Moment) {
        let (latest, other) = (self.latest_read, self.other_read);
        // Until the next threadgroup barrier, any write races with one of these two already.
        if clock.is_recent(other) && !same_simd_group(latest.site.thread(), other.site.thread()) {
            return;
        }
        if !clock.preceded(latest, site.thread(), moment) {
            self.other_read = latest;
        }
        self.latest_read = moment.stamp(site);
    }

    /// `is_same` says that the cell already holds the value being written. `repeats` must have room
    /// for one more.
    fn write(
        &mut self,
        site: Site,
        is_same: bool,
        clock: &Clock,
        repeats: &mut Vec<Repeats>,
    ) -> Result<(), Conflict> {
        let access = clock.stamp(site);
        let mut latest_write = self.write;
        if clock.is_recent(self.write) {
            if is_same {
                self.repeat(access, repeats);
                return Ok(());
            }
            if let Some(index) = self.repeats {
                latest_write = repeats[index as usize].latest;
            }
        }
        let earlier = [
            (self.write, true),
            (latest_write, true),
            (self.latest_read, false),
            (self.other_read, false),
        ];
        (self.write, self.repeats) = (access, None);
        for (earlier, wrote) in earlier {
            if !clock.precedes(earlier, site.thread()) {
                let site = earlier.site;
                return Err(Conflict { site, wrote });
            }
        }
        Ok(())
    }

    fn repeat(&mut self, access: Event, repeats: &mut Vec<Repeats>) {
        let thread = access.site.thread();
        if thread == self.write.site.thread() {
            return;
        }
        let index = *self.repeats.get_or_insert_with(|| {
            repeats.push(Repeats {
                writers: ThreadSet::default(),
                latest: access,
            });
            repeats.len() as u32 - 1
        });
        let repeats = &mut repeats[index as usize];
        repeats.writers.insert(thread);
        repeats.latest = access;
    }
}
