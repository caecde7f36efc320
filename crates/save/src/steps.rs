//! Following a writer's steps in order, up to its marker.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;

use bedplate_base::deadline::Deadline;
use bedplate_base::error::{Result, bail, error};
use bedplate_base::fork::{ForkSafeMutex, PerProcess, lock};
use bedplate_base::writing::watch::{Interest, Ticket, Watch};

use crate::generation::{Generation, file_name};
use crate::marker::{self, Ending};
use crate::name::Indices;
use crate::read::{self, Found, Output, ReadOptions, SourceFile};
use crate::wait;

/// Reads one step's file after another. Threads that share it each get different steps.
pub struct StepReader {
    generation: Generation,
    stop: Option<u64>,
    options: ReadOptions,
    /// Advanced by the thread that returns the step. Relaxed: no other data depends on it, and the
    /// lock of `waits` orders it for sleepers. It is not a lock, so one thread's wait cannot delay
    /// another's timeout, and a fork cannot leave it held.
    next_step: AtomicI64,
    /// Whether the last blocking call had to sleep. Relaxed: it is only a hint.
    has_caught_up: AtomicBool,
    /// The marker that has ended it. The file may be gone by now.
    ending: ForkSafeMutex<Option<Arc<Ending>>>,
    waits: PerProcess<Mutex<Waits>>,
}

/// Those who wait for the next step. They must look again when another thread moves the reader.
#[derive(Default)]
struct Waits {
    threads: Vec<Weak<Watch>>,
    event_loops: Vec<Watch>,
}

/// What one look for a step settles.
enum Outcome {
    Step(Output),
    End,
    /// Another thread has moved the reader.
    Moved,
}

impl StepReader {
    /// A reader of the names that `prefix` and `first` make, from `first.step` to before `stop`.
    pub fn new(
        prefix: &Path,
        first: Indices,
        stop: Option<u64>,
        options: ReadOptions,
    ) -> Result<Self> {
        let reader = Self {
            generation: Generation::new(prefix, first.rank, first.batch).absolute()?,
            stop,
            options,
            next_step: AtomicI64::new(0),
            has_caught_up: AtomicBool::new(false),
            ending: ForkSafeMutex::new(None),
            waits: PerProcess::new(),
        };
        reader.seek(first.step)?;
        Ok(reader)
    }

    /// Waits for the next step, and returns its number and elements, or `None` at the stop or after
    /// the writer's last step. After an error, the same step is still the next.
    pub fn next(&self, deadline: Deadline) -> Result<Option<(i64, Output)>> {
        let note = |watch: &Arc<Watch>| {
            let threads = &mut self.waits().threads;
            threads.retain(|earlier| earlier.strong_count() > 0);
            threads.push(Arc::downgrade(watch));
        };
        self.next_by(|interest, look| {
            // One look comes before the watch is set, and one straight after. For a reader that
            // keeps up with its writer, the first would be in vain.
            let skips_first =
                interest.poll_interval.is_none() && self.has_caught_up.load(Ordering::Relaxed);
            let mut looks = 0_u64;
            let outcome = wait::until_found(interest, deadline, note, || {
                looks += 1;
                match looks == 1 && skips_first {
                    true => Ok(None),
                    false => look(),
                }
            });
            self.has_caught_up.store(looks > 2, Ordering::Relaxed);
            outcome
        })
    }

    /// [`StepReader::next`] without a wait. After `Timeout`, `ticket` becomes ready once another call
    /// may get further.
    pub fn poll(&self, ticket: &Ticket) -> Result<Option<(i64, Output)>> {
        self.next_by(|interest, look| {
            if let Some(outcome) = look()? {
                return Ok(Some(outcome));
            }
            let watch = Watch::new(interest, Some(ticket.clone()));
            watch.run_in_background()?;
            let mut waits = self.waits();
            let is_live =
                |earlier: &Watch| !earlier.has_fired() && earlier.ticket() != Some(ticket);
            waits.event_loops.retain(is_live);
            waits.event_loops.push(watch);
            drop(waits);
            look()
        })
    }

    /// The step that comes next.
    pub fn position(&self) -> i64 {
        self.next_step.load(Ordering::Relaxed)
    }

    /// Makes `step` the next, and forgets how the generation ended.
    pub fn seek(&self, step: i64) -> Result<()> {
        if step < 0 {
            bail!(
                InvalidArgument,
                "the step must be at least 0, not {step}: names leave a negative one out"
            );
        }
        self.ending.with(Option::take);
        self.next_step.store(step, Ordering::Relaxed);
        self.wake_waits();
        Ok(())
    }

    /// `search` makes looks for one step until it gives up.
    fn next_by(
        &self,
        search: impl Fn(
            Interest<'_>,
            &mut dyn FnMut() -> Result<Option<Outcome>>,
        ) -> Result<Option<Outcome>>,
    ) -> Result<Option<(i64, Output)>> {
        loop {
            let step = self.position();
            if self.stop.is_some_and(|stop| step.cast_unsigned() >= stop) {
                return Ok(None);
            }
            if step < 0 {
                bail!(LimitExceeded, "there is no step after {}", i64::MAX);
            }
            let path = self.generation.path_of(step);
            let names: [&OsStr; 2] = [&path, self.generation.marker()].map(file_name);
            let interest = Interest {
                folder: self.generation.folder(),
                names: &names,
                poll_interval: self.options.poll_interval,
                started: Instant::now(),
            };
            let mut reason = "";
            match search(interest, &mut || self.look(step, &path, &mut reason))? {
                Some(Outcome::Step(output)) => return Ok(Some((step, output))),
                Some(Outcome::End) => return Ok(None),
                Some(Outcome::Moved) => {}
                None => return Err(read::timed_out(&path, reason)),
            }
        }
    }

    /// `None`, with a `reason`, while there is something to wait for.
    fn look(&self, step: i64, path: &Path, reason: &mut &str) -> Result<Option<Outcome>> {
        if self.position() != step {
            return Ok(Some(Outcome::Moved));
        }
        // The marker is read first. So a step beyond the end is never returned, and every step that
        // was saved before the marker is found.
        let (ending, marker_file) = match self.ending.with(|known| known.clone()) {
            Some(known) => (Some(known), None),
            None => marker::read(self.generation.marker())?
                .map(|(ending, file)| (Arc::new(ending), file))
                .unzip(),
        };
        if ending.as_ref().is_none_or(|end| step <= end.last_step()) {
            *reason = match read::try_read(path, &self.options)? {
                Found::Complete(output, file) => return self.claim(step, path, output, file),
                Found::Nothing if ending.is_some() => {
                    "its generation has finished, but this step is missing"
                }
                Found::Nothing => read::MISSING,
                Found::Unfinished => read::UNFINISHED,
            };
        }
        // A finished generation's step may still be in a writer's queue. A failed one's may never come.
        let has_ended = |end: &Arc<Ending>| step > end.last_step() || end.failure().is_some();
        match ending.filter(has_ended) {
            None => Ok(None),
            Some(_) if self.position() != step => Ok(Some(Outcome::Moved)),
            Some(ending) => self.end(step, &ending, marker_file),
        }
    }

    /// The step is claimed first, so that only a file that gets returned is removed.
    fn claim(
        &self,
        step: i64,
        path: &Path,
        output: Output,
        file: SourceFile,
    ) -> Result<Option<Outcome>> {
        let following = step.wrapping_add(1);
        if !self.try_move(step, following) {
            return Ok(Some(Outcome::Moved));
        }
        // If another thread has moved on, the step cannot be given back, and must be returned.
        if self.options.remove
            && let Err(failure) = file.remove(path)
            && self.try_move(following, step)
        {
            return Err(failure);
        }
        Ok(Some(Outcome::Step(output)))
    }

    fn end(
        &self,
        step: i64,
        ending: &Arc<Ending>,
        marker_file: Option<SourceFile>,
    ) -> Result<Option<Outcome>> {
        let marker = self.generation.marker();
        if let Some(file) = marker_file {
            self.ending.with(|known| known.replace(Arc::clone(ending)));
            self.wake_waits();
            if self.options.remove {
                file.remove(marker)?;
            }
        }
        let Some(message) = ending.failure() else {
            return Ok(Some(Outcome::End));
        };
        let path = self.generation.path_of(step);
        let failure = error!(
            GenerationFailed,
            "the generation failed before {path:?}: {message}"
        );
        Err(failure.with_path(marker))
    }

    fn try_move(&self, from: i64, to: i64) -> bool {
        let exchanged =
            self.next_step
                .compare_exchange(from, to, Ordering::Relaxed, Ordering::Relaxed);
        exchanged.inspect(|_| self.wake_waits()).is_ok()
    }

    fn wake_waits(&self) {
        let mut waits = self.waits();
        waits.event_loops.drain(..).for_each(|watch| watch.fire());
        let threads = waits.threads.drain(..).filter_map(|watch| watch.upgrade());
        threads.for_each(|watch| watch.fire());
    }

    fn waits(&self) -> MutexGuard<'_, Waits> {
        lock(self.waits.get_or_init(Mutex::default))
    }
}
