//! One process's pending saves: their order, their memory and their failures.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use bedplate_base::deadline::Deadline;
use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::fork::lock;
use bedplate_base::writing::buffer::Buffer;
use bedplate_base::{blocking, interrupt, unwind};

use crate::format::{ElementType, Tensor};
use crate::generation::Generation;
use crate::lost::LostSteps;
use crate::marker::Ending;
use crate::write::{SaveOptions, save};

/// Bounds the memory of names and failures, however small the tensors are.
const MAX_PENDING: usize = 1024;
/// Reusing a buffer saves its page faults. The allocator does that well enough for smaller ones.
const MIN_SPARE_BYTES: usize = 64 << 10;

pub(super) struct Queue {
    options: SaveOptions,
    memory_limit: usize,
    /// The saves accepted and not finished. Written under `state`, and read by a forked child,
    /// which cannot take that lock. Relaxed: no other data depends on it.
    unfinished: Arc<AtomicUsize>,
    state: Mutex<State>,
    /// Notified when a slot is released, if `wake_at` asks for that.
    progress: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// Whether a thread is in `drain`, or about to be. At most one is, which keeps saves in order.
    draining: bool,
    closed: bool,
    accepted: u64,
    finished: u64,
    /// The lowest `finished` that a sleeper waits for. Waking a flush for every save would take
    /// turns with the thread that writes them.
    wake_at: Option<u64>,
    /// Buffers that are being filled, waiting in `jobs` or being written.
    slots_in_use: usize,
    bytes_in_use: usize,
    spares: Vec<Buffer>,
    spare_bytes: usize,
    /// Not yet reported, oldest first.
    failures: Vec<Error>,
    lost: LostSteps,
}

struct Job {
    work: Work,
    /// A reused buffer may be longer than the data.
    buffer: Buffer,
    length: usize,
}

enum Work {
    Save(PathBuf, ElementType),
    Finish(Generation, Ending),
}

impl Queue {
    pub fn new(options: SaveOptions, memory_limit: usize, unfinished: Arc<AtomicUsize>) -> Self {
        Self {
            options,
            memory_limit,
            unfinished,
            state: Mutex::default(),
            progress: Condvar::new(),
        }
    }

    /// Queues a copy of `tensor`. After an error, nothing was queued.
    pub fn push(
        self: &Arc<Self>,
        path: PathBuf,
        tensor: Tensor<'_>,
        deadline: Deadline,
    ) -> Result<()> {
        let length = tensor.data.len();
        if length > self.memory_limit {
            // No copy would fit, so the caller's own memory is written, after earlier saves.
            self.wait_for_first(u64::MAX, deadline)?;
            let outcome = save(&path, tensor, self.options);
            if outcome.is_err() {
                interrupt::check()?;
            }
            lock(&self.state).note_save(path, outcome);
            return Ok(());
        }
        self.push_work(Work::Save(path, tensor.element_type), tensor.data, deadline)
    }

    /// Queues a marker. After an error, nothing was queued.
    pub fn push_ending(
        self: &Arc<Self>,
        generation: Generation,
        ending: Ending,
        deadline: Deadline,
    ) -> Result<()> {
        self.push_work(Work::Finish(generation, ending), &[], deadline)
    }

    fn push_work(self: &Arc<Self>, work: Work, data: &[u8], deadline: Deadline) -> Result<()> {
        let length = data.len();
        let mut buffer = self.take_slot(length, deadline)?;
        let copied = interrupt::copy(&mut buffer[..length], data);

        let mut state = lock(&self.state);
        if let Some(refusal) = copied.err().or_else(|| state.closed.then(closed)) {
            self.release_slot(&mut state, buffer.len());
            return Err(refusal);
        }
        state.jobs.push_back(Job {
            work,
            buffer,
            length,
        });
        state.accepted += 1;
        self.unfinished.fetch_add(1, Ordering::Relaxed);
        let needs_thread = !std::mem::replace(&mut state.draining, true);
        drop(state);
        if needs_thread {
            let queue = Arc::clone(self);
            if blocking::spawn(move || queue.drain()).is_err() {
                interrupt::uninterruptible(|| self.drain());
            }
        }
        Ok(())
    }

    /// How many saves it has accepted.
    pub fn accepted(&self) -> u64 {
        lock(&self.state).accepted
    }

    /// Waits for the first `saves`, or for all accepted so far if those are fewer.
    pub fn wait_for_first(&self, saves: u64, deadline: Deadline) -> Result<()> {
        let state = lock(&self.state);
        let goal = state.accepted.min(saves);
        let is_behind = |state: &mut State| state.finished < goal && state.ask_to_wake_at(goal);
        let state = deadline.wait_or_interrupt(&self.progress, &self.state, state, is_behind)?;
        if state.finished < goal {
            bail!(
                Timeout,
                "{} earlier saves are still being written",
                goal - state.finished
            );
        }
        Ok(())
    }

    /// Refuses saves that are still being copied, and frees the spare buffers.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        state.spares.clear();
        state.spare_bytes = 0;
    }

    pub fn add_failure(&self, failure: Error) {
        lock(&self.state).failures.push(failure);
    }

    /// The failures not yet reported. An interrupted call leaves them for the next, since its host
    /// would raise its own error in place of the report.
    pub fn take_failures(&self) -> Result<Vec<Error>> {
        if lock(&self.state).failures.is_empty() {
            return Ok(Vec::new());
        }
        interrupt::check_now()?;
        Ok(std::mem::take(&mut lock(&self.state).failures))
    }

    /// Waits until `length` more bytes fit, and returns a buffer of at least that many.
    fn take_slot(&self, length: usize, deadline: Deadline) -> Result<Buffer> {
        let free_bytes = |state: &State| self.memory_limit - state.bytes_in_use;
        let is_full =
            |state: &mut State| state.slots_in_use == MAX_PENDING || free_bytes(state) < length;
        let must_wait = |state: &mut State| is_full(state) && state.ask_to_wake_at(0);
        let mut state = deadline.wait_or_interrupt(
            &self.progress,
            &self.state,
            lock(&self.state),
            must_wait,
        )?;
        if is_full(&mut state) {
            bail!(
                Timeout,
                "the writer has no room for {length} more bytes yet: it holds {} saves of {} bytes in all",
                state.slots_in_use,
                state.bytes_in_use
            );
        }
        state.slots_in_use += 1;
        if let Some(spare) = state.take_spare(length) {
            state.bytes_in_use += spare.len();
            return Ok(spare);
        }
        state.bytes_in_use += length;
        while state.spare_bytes > free_bytes(&state) {
            let oldest = state.spares.remove(0);
            state.spare_bytes -= oldest.len();
        }
        drop(state);
        Buffer::new(length, "a pending save")
            .inspect_err(|_| self.release_slot(&mut lock(&self.state), length))
    }

    fn release_slot(&self, state: &mut State, bytes: usize) {
        state.slots_in_use -= 1;
        state.bytes_in_use -= bytes;
        let finished = state.finished;
        if state.wake_at.take_if(|goal| *goal <= finished).is_some() {
            self.progress.notify_all();
        }
    }

    /// Writes jobs until there are none. A failure does not hold up the saves behind it.
    fn drain(&self) {
        let mut state = lock(&self.state);
        while let Some(job) = state.jobs.pop_front() {
            match job.work {
                Work::Save(path, element_type) => {
                    drop(state);
                    let data = &job.buffer[..job.length];
                    let tensor = Tensor { element_type, data };
                    let outcome = unwind::catch(|| save(&path, tensor, self.options));
                    state = lock(&self.state);
                    state.note_save(path, outcome);
                }
                Work::Finish(generation, ending) => {
                    let ending = state.lost.correct(&generation, ending);
                    drop(state);
                    let outcome = unwind::catch(|| generation.finish(&ending?, self.options));
                    state = lock(&self.state);
                    state.failures.extend(outcome.err());
                }
            }
            state.finished += 1;
            self.unfinished.fetch_sub(1, Ordering::Relaxed);
            self.release_slot(&mut state, job.buffer.len());
            state.keep_spare(job.buffer);
        }
        state.draining = false;
    }
}

impl State {
    /// Always true, so that a condition for sleeping can end with it.
    fn ask_to_wake_at(&mut self, finished: u64) -> bool {
        self.wake_at = Some(self.wake_at.map_or(finished, |other| other.min(finished)));
        true
    }

    fn note_save(&mut self, path: PathBuf, outcome: Result<()>) {
        self.lost.note(path, outcome.as_ref().err());
        self.failures.extend(outcome.err());
    }

    /// The most recently used spare that holds `length` bytes without wasting as many again.
    fn take_spare(&mut self, length: usize) -> Option<Buffer> {
        let fits = |spare: &Buffer| (length..length.saturating_mul(2)).contains(&spare.len());
        let spare = self.spares.remove(self.spares.iter().rposition(fits)?);
        self.spare_bytes -= spare.len();
        Some(spare)
    }

    fn keep_spare(&mut self, buffer: Buffer) {
        if buffer.len() >= MIN_SPARE_BYTES && !self.closed {
            self.spare_bytes += buffer.len();
            self.spares.push(buffer);
        }
    }
}

pub(super) fn closed() -> Error {
    error!(InvalidArgument, "the writer is closed; make a new one")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use bedplate_base::dtype::Dtype;
    use bedplate_base::error::ErrorKind;

    /// A queue that believes a thread is draining it, so that nothing leaves until `drain`.
    fn stalled(memory_limit: usize) -> Arc<Queue> {
        let queue = Queue::new(SaveOptions::default(), memory_limit, Arc::default());
        lock(&queue.state).draining = true;
        Arc::new(queue)
    }

    fn try_push(queue: &Arc<Queue>, path: PathBuf, data: &[u8]) -> Result<(), ErrorKind> {
        let element_type = ElementType::new(Dtype::Int32).unwrap();
        let tensor = Tensor { element_type, data };
        queue
            .push(path, tensor, Deadline::after(Duration::ZERO))
            .map_err(|error| error.kind())
    }

    #[test]
    fn empty_tensors_fill_the_queue_too() {
        let queue = stalled(1);
        for _ in 0..MAX_PENDING {
            assert_eq!(try_push(&queue, PathBuf::new(), &[]), Ok(()));
        }
        assert_eq!(
            try_push(&queue, PathBuf::new(), &[]),
            Err(ErrorKind::Timeout)
        );
        queue.drain();
        assert_eq!(queue.take_failures().unwrap().len(), MAX_PENDING);
    }

    #[test]
    fn spares_count_against_the_limit_and_their_old_bytes_are_never_saved() {
        const LIMIT: usize = 1 << 20;
        let folder = tempfile::tempdir().unwrap();
        let mut random = rand_mt::Mt::new(7);
        let queue = stalled(LIMIT);
        let mut saved = Vec::new();
        for step in 0..100 {
            let data = vec![step; random.next_u32() as usize % (LIMIT / 2) / 4 * 4];
            let path = folder.path().join(step.to_string());
            if try_push(&queue, path.clone(), &data).is_ok() {
                saved.push((path, data));
            } else {
                queue.drain();
            }
            let mut state = lock(&queue.state);
            state.draining = true;
            let buffers = state
                .jobs
                .iter()
                .map(|job| &job.buffer)
                .chain(&state.spares);
            assert!(buffers.map(Buffer::length).sum::<usize>() <= LIMIT);
        }
        queue.drain();
        assert!(saved.len() > 50);
        for (path, data) in saved {
            assert!(std::fs::read(path).unwrap()[2..] == data);
        }
    }
}
