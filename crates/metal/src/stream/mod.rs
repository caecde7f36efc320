//! Launches and copies that run in order, while the caller carries on.
//!
//! A stream has a thread only while it has work. After a failure the work behind it is dropped,
//! since it would read results that were never made, and the next call on the stream reports the
//! cause and what was dropped. From then on the stream takes work again. Until it is given some,
//! each other thread that waits is told too, since the results that it waits for were never made.

mod work;

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use bedplate_base::deadline::Deadline;
use bedplate_base::error::{Error, Result, bail, error, try_with_capacity};
use bedplate_base::fork::{Generation, PerProcess, lock};
use bedplate_base::once::OnceCell;
use bedplate_base::{blocking, interrupt, unwind};

use self::work::{QueuedLaunch, Work};
use crate::arguments::Argument;
use crate::buffer::Buffer;
use crate::builder;
use crate::kernel::Kernel;
use crate::library::{Contents, Extents, LibraryKernel, Slot};

/// A caller this far ahead waits for room, which bounds the memory that queued work holds.
const MAX_QUEUE_LENGTH: usize = 1024;
/// A longer write waits for the stream instead of being copied twice.
const MAX_QUEUED_WRITE_BYTES: usize = 256 << 10;
const MAX_BATCH_LENGTH: usize = 64;

/// An ordered queue for the kernels and buffers of any device.
///
/// Dropping it cancels nothing, unless the latest wait on it was interrupted. Its work then stops
/// where it can, since that may be a kernel that never ends.
#[derive(Default)]
pub struct Stream {
    queue: PerProcess<Arc<Queue>>,
    /// True while there is work or an unreported failure. It is written under the queue's lock, and
    /// read by a forked child, which cannot take that lock. Relaxed: no other data depends on it.
    has_pending: Arc<AtomicBool>,
}

/// The work that a stream had been given at one moment. It may outlive the stream.
pub struct Mark {
    queue: Arc<Queue>,
    generation: Generation,
    /// How many entries had been queued.
    position: u64,
    /// `None` if the marking thread had been told of this epoch's failure already.
    epoch: Option<Epoch>,
}

/// The work from one recovery to the next, and the failure that ended it, if one has. Marks share
/// it, so a waiter that wakes after the stream has recovered still finds the failure.
type Epoch = Arc<OnceCell<EpochFailure>>;

struct EpochFailure {
    /// How many entries came before the first that was lost.
    after: u64,
    failure: Error,
}

struct Queue {
    state: Mutex<State>,
    progressed: Condvar,
    has_pending: Arc<AtomicBool>,
    /// Whether the latest wait was interrupted. Relaxed: no other data depends on it.
    was_interrupted: AtomicBool,
    /// Set by the stream's drop, to stop the worker. Relaxed: no other data depends on it.
    is_abandoned: AtomicBool,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Entry>,
    /// Entries ever queued, and how many of them have been run or dropped.
    queued: u64,
    finished: u64,
    /// The lowest count of finished entries that any sleeping thread waits for.
    wake_at: Option<u64>,
    has_worker: bool,
    /// A failure that no caller has seen. While it is set, nothing is waiting.
    failure: Option<Error>,
    /// Threads that lost work to a failure and have not seen it, even if another thread has.
    unreported: Vec<(ThreadId, Error)>,
    epoch: Epoch,
    /// Threads that have seen the failure of `epoch`.
    reported_to: HashSet<ThreadId>,
}

struct Entry {
    work: Work,
    queued_by: ThreadId,
}

impl Stream {
    /// Checks the arguments, and queues a launch. Its build, if it needs one, starts at once.
    ///
    /// # Safety
    /// As for [`Kernel::launch`], for the time when the launch runs. Work on this stream never
    /// overlaps other work queued on it.
    pub unsafe fn launch(&self, kernel: &Arc<Kernel>, arguments: &[Argument<'_>]) -> Result<()> {
        let packed = kernel.pack(arguments)?;
        let buffers = arguments
            .iter()
            .enumerate()
            .filter_map(|(index, argument)| match argument {
                Argument::Buffer(buffer) => Some(Ok(Buffer::clone(buffer))),
                Argument::Host(_) => Some(Err(not_queueable(kernel.name(), index))),
                Argument::Integer(_) | Argument::Real(_) => None,
            });
        let buffers = buffers.collect::<Result<_>>()?;
        builder::request(&kernel.pipelines, packed.threads);
        let kernel = Arc::clone(kernel);
        self.queue().push(Work::Launch(QueuedLaunch {
            kernel,
            buffers,
            packed,
        }))
    }

    /// [`Stream::launch`] for a library's kernel. What is passed by value is copied now.
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    pub unsafe fn dispatch(
        &self,
        kernel: &LibraryKernel,
        slots: &[Slot<'_>],
        extents: &Extents<'_>,
    ) -> Result<()> {
        let plan = Box::new(kernel.plan(slots, extents)?);
        let keep = |(index, slot): (usize, &Slot<'_>)| match slot.contents {
            Contents::Nothing => Ok(None),
            Contents::Host(_) => Err(not_queueable(kernel.name(), index)),
            Contents::Buffer(buffer) => Ok(Some((buffer.clone(), slot.offset))),
            Contents::Bytes(given) => {
                let copy = Buffer::new(kernel.device(), given.bytes().len())?;
                for (target, source) in copy.binding().bytes().iter().zip(given.bytes()) {
                    target.store(source.load(Ordering::Relaxed), Ordering::Relaxed);
                }
                Ok(Some((copy, slot.offset)))
            }
        };
        let slots = slots.iter().enumerate().map(keep).collect::<Result<_>>()?;
        plan.request_builds();
        self.queue().push(Work::Dispatch { plan, slots })
    }

    /// Puts `bytes` in `target` after the queued work. They may be reused as soon as this returns.
    ///
    /// # Safety
    /// Until the write is done, nothing accesses the range except work queued on this stream
    /// before this call starts or after it returns. `bytes` is readable, and nothing else writes it
    /// during the call. It may overlap the range.
    pub unsafe fn write(&self, target: &Buffer, offset: usize, bytes: *const [u8]) -> Result<()> {
        let target = target.range(offset, bytes.len())?;
        let queue = self.queue();
        let is_idle = {
            let mut state = lock(&queue.state);
            state.start_epoch_if_recovered();
            !state.has_worker
        };
        if is_idle || bytes.len() > MAX_QUEUED_WRITE_BYTES {
            self.wait(Deadline::NEVER)?;
            // SAFETY: the earlier work has ended, and the caller rules out any other access.
            unsafe { target.fill_from(bytes) };
            return Ok(());
        }
        let mut copy = try_with_capacity(bytes.len(), "a queued write")?;
        // SAFETY: the caller promises that they are readable and unchanging.
        copy.extend_from_slice(unsafe { &*bytes });
        queue.push(Work::Write {
            target,
            bytes: copy,
        })
    }

    /// Waits for the queued work, then fills `bytes` from `source`.
    ///
    /// # Safety
    /// Until this returns, nothing writes the range except work queued on this stream before it.
    /// `bytes` is writable, and only that work may access it meanwhile. It may overlap the range.
    pub unsafe fn read(&self, source: &Buffer, offset: usize, bytes: *mut [u8]) -> Result<()> {
        let source = source.range(offset, bytes.len())?;
        self.wait(Deadline::NEVER)?;
        // SAFETY: the earlier work has ended, and the caller rules out any other writer.
        unsafe { source.read_into(bytes) }
    }

    /// Queues a copy of `length` bytes. Each end is a buffer and an offset, and they may overlap.
    ///
    /// # Safety
    /// While the copy runs, nothing outside this stream accesses the target range or writes the
    /// source range.
    pub unsafe fn copy(
        &self,
        target: (&Buffer, usize),
        source: (&Buffer, usize),
        length: usize,
    ) -> Result<()> {
        self.queue().push(Work::Copy {
            target: target.0.range(target.1, length)?,
            source: source.0.range(source.1, length)?,
        })
    }

    /// Waits for the work that was queued before this call, and reports its failure.
    pub fn wait(&self, deadline: Deadline) -> Result<()> {
        self.mark().wait(deadline)
    }

    /// Marks the work that is queued now, for a caller that waits for it in several steps.
    pub fn mark(&self) -> Mark {
        let queue = self.queue();
        let state = lock(&queue.state);
        let is_reported = state.reported_to.contains(&thread::current().id());
        Mark {
            queue: Arc::clone(queue),
            generation: Generation::current(),
            position: state.queued,
            epoch: (!is_reported).then(|| Arc::clone(&state.epoch)),
        }
    }

    fn queue(&self) -> &Arc<Queue> {
        self.queue.get_or_init(|| {
            let mut state = State::default();
            if self.has_pending.load(Ordering::Relaxed) {
                // One lost entry stands for all of the parent's.
                state.queued = 1;
                let cause = error!(
                    Forked,
                    "the stream had unfinished work when this process forked, so its buffers may \
                     be incomplete here; wait for the stream before forking"
                );
                state.fail(&cause, std::iter::empty());
            }
            Arc::new(Queue {
                state: Mutex::new(state),
                progressed: Condvar::new(),
                has_pending: Arc::clone(&self.has_pending),
                was_interrupted: AtomicBool::new(false),
                is_abandoned: AtomicBool::new(false),
            })
        })
    }
}

fn not_queueable(kernel: &str, index: usize) -> Error {
    error!(
        TypeMismatch,
        "kernel {kernel}: argument {index} is the caller's own memory, which a queued launch \
         would outlive; pass a buffer from the device, or launch without a stream"
    )
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(queue) = self.queue.get() {
            let was_interrupted = queue.was_interrupted.load(Ordering::Relaxed);
            queue.is_abandoned.store(was_interrupted, Ordering::Relaxed);
        }
    }
}

impl Mark {
    /// Waits for the marked work, whatever has been queued since, and reports its failure.
    pub fn wait(&self, deadline: Deadline) -> Result<()> {
        if !self.generation.is_current() {
            bail!(
                Forked,
                "the mark was made before this process forked; mark the stream again"
            );
        }
        let queue = &self.queue;
        let mut state = queue.sleep_until(lock(&queue.state), self.position, deadline)?;
        if state.finished < self.position {
            bail!(Timeout, "the stream is still running");
        }
        if state.failure.is_some() {
            // It is reported once, and an interrupted host would raise its own error instead.
            drop(state);
            interrupt::check_now()?;
            state = lock(&queue.state);
        }
        let waiter = thread::current().id();
        let own_failure = state.take_unreported(waiter);
        queue.report_failure(&mut state)?;
        if let Some(epoch) = &self.epoch
            && let Some(failed) = epoch.get().filter(|failed| failed.after < self.position)
        {
            if Arc::ptr_eq(epoch, &state.epoch) {
                state.reported_to.insert(waiter);
            }
            return Err(failed.failure.clone());
        }
        own_failure.map_or(Ok(()), Err)
    }
}

impl Queue {
    fn push(self: &Arc<Self>, work: Work) -> Result<()> {
        let queued_by = thread::current().id();
        let mut state = lock(&self.state);
        if state.waiting.len() >= MAX_QUEUE_LENGTH {
            let half_done = state.queued - MAX_QUEUE_LENGTH as u64 / 2;
            state = self.sleep_until(state, half_done, Deadline::NEVER)?;
        }
        self.report_failure(&mut state)?;
        if !state.has_worker {
            let queue = Arc::clone(self);
            blocking::spawn(move || interrupt::with_flag(&queue.is_abandoned, || queue.run()))?;
            state.has_worker = true;
        }
        state.start_epoch_if_recovered();
        state.waiting.push_back(Entry { work, queued_by });
        state.queued += 1;
        self.has_pending.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn sleep_until<'a>(
        &'a self,
        state: MutexGuard<'a, State>,
        finished: u64,
        deadline: Deadline,
    ) -> Result<MutexGuard<'a, State>> {
        let waited = deadline.wait_or_interrupt(&self.progressed, &self.state, state, |state| {
            let blocked = state.finished < finished;
            if blocked {
                state.wake_at = Some(state.wake_at.map_or(finished, |other| other.min(finished)));
            }
            blocked
        });
        self.was_interrupted
            .store(waited.is_err(), Ordering::Relaxed);
        waited
    }

    fn report_failure(&self, state: &mut State) -> Result<()> {
        let Some(failure) = state.failure.take() else {
            return Ok(());
        };
        let caller = thread::current().id();
        state.take_unreported(caller);
        state.reported_to.insert(caller);
        self.has_pending.store(false, Ordering::Relaxed);
        Err(failure)
    }

    fn run(&self) {
        let mut batch = Vec::new();
        let mut state = lock(&self.state);
        while let Some(first) = state.waiting.pop_front() {
            batch.push(first);
            while batch.len() < MAX_BATCH_LENGTH
                && state
                    .waiting
                    .front()
                    .is_some_and(|next| batch[0].work.batches_with(&next.work))
            {
                batch.extend(state.waiting.pop_front());
            }
            drop(state);

            let queued = batch.iter().map(|entry| &entry.work);
            // SAFETY: work is queued only by the stream's unsafe methods, and runs here in order.
            let outcome = unwind::catch(|| unsafe { work::run(queued) });
            let count = batch.len() as u64;
            if outcome.is_ok() {
                // The last use of a buffer frees it, which is best done outside the lock.
                batch.clear();
            }

            state = lock(&self.state);
            match outcome {
                Ok(()) => state.finished += count,
                Err(cause) => state.fail(&cause, batch.drain(..)),
            }
            let has_pending = state.failure.is_some() || !state.waiting.is_empty();
            self.has_pending.store(has_pending, Ordering::Relaxed);
            if state.wake_at.is_some_and(|wanted| state.finished >= wanted) {
                state.wake_at = None;
                self.progressed.notify_all();
            }
        }
        state.has_worker = false;
    }
}

impl State {
    fn fail(&mut self, cause: &Error, batch: impl Iterator<Item = Entry>) {
        let failure = match self.waiting.len() {
            0 => cause.clone(),
            dropped => cause.clone().about(format_args!(
                "the stream dropped {dropped} later launches or copies after this failure"
            )),
        };
        for entry in batch.chain(self.waiting.drain(..)) {
            if self
                .unreported
                .iter()
                .all(|(thread, _)| *thread != entry.queued_by)
            {
                self.unreported.push((entry.queued_by, failure.clone()));
            }
        }
        self.epoch.get_or_init(|| EpochFailure {
            after: self.finished,
            failure: failure.clone(),
        });
        self.finished = self.queued;
        self.failure = Some(failure);
    }

    /// New work after a failure that has been reported: later marks no longer cover that failure.
    fn start_epoch_if_recovered(&mut self) {
        if self.failure.is_none() && self.epoch.get().is_some() {
            self.epoch = Epoch::default();
            self.reported_to.clear();
        }
    }

    /// The failure that `thread` has yet to see.
    fn take_unreported(&mut self, thread: ThreadId) -> Option<Error> {
        let index = self
            .unreported
            .iter()
            .position(|(each, _)| *each == thread)?;
        Some(self.unreported.swap_remove(index).1)
    }
}
