//! The asynchronous writer.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bedplate_base::deadline::Deadline;
use bedplate_base::error::{Error, Result, error};
use bedplate_base::fork::PerProcess;

use crate::format::Tensor;
use crate::generation::Generation;
use crate::marker::Ending;
use crate::name;
use crate::queue::{self, Queue};
use crate::write::{self, SaveOptions};

/// The bytes of tensors that a writer holds unless told otherwise.
pub const DEFAULT_MEMORY_LIMIT: usize = 256 << 20;

/// Copies tensors and saves them on another thread, in the order in which they were accepted.
///
/// Dropping it does not wait; call [`Writer::close`].
pub struct Writer {
    options: SaveOptions,
    memory_limit: usize,
    /// Set by `close` on any thread. Relaxed: no other data depends on it. It is outside the queue
    /// so that a forked child, which makes a new queue, keeps it.
    closed: AtomicBool,
    /// See the field of the same name in `Queue`.
    unfinished: Arc<AtomicUsize>,
    queue: PerProcess<Arc<Queue>>,
}

impl Writer {
    /// A writer that holds at most `memory_limit` bytes of tensors. It starts no thread yet.
    pub fn new(options: SaveOptions, memory_limit: usize) -> Self {
        Self {
            options,
            memory_limit,
            closed: AtomicBool::new(false),
            unfinished: Arc::default(),
            queue: PerProcess::new(),
        }
    }

    /// Accepts a save, waiting for room until `deadline`, then reports earlier saves' failures.
    ///
    /// This save is queued even when it reports such failures, so a caller may log them and go on.
    pub fn save(&self, path: &Path, tensor: Tensor<'_>, deadline: Deadline) -> Result<()> {
        if self.closed.load(Ordering::Relaxed) {
            return Err(queue::closed());
        }
        name::split(path).map_err(|cause| write::failure(path, cause))?;
        let queue = self.queue();
        queue.push(name::absolute(path)?, tensor, deadline)?;
        // The save is queued, so an interruption comes too late to fail the call.
        report(queue.take_failures().unwrap_or_default())
    }

    /// [`Generation::finish`] after the saves accepted so far, with the rules of [`Writer::save`].
    ///
    /// If one of its steps could not be saved, the marker says that the generation failed there.
    pub fn finish(
        &self,
        generation: &Generation,
        ending: Ending,
        deadline: Deadline,
    ) -> Result<()> {
        if self.closed.load(Ordering::Relaxed) {
            return Err(queue::closed());
        }
        let queue = self.queue();
        queue.push_ending(generation.absolute()?, ending, deadline)?;
        report(queue.take_failures().unwrap_or_default())
    }

    /// Waits for the saves accepted so far, then reports every failure not yet reported.
    pub fn flush(&self, deadline: Deadline) -> Result<()> {
        self.flush_to(u64::MAX, deadline)
    }

    /// A marker for the saves accepted so far, to pass to [`Writer::flush_to`].
    pub fn mark(&self) -> u64 {
        self.queue().accepted()
    }

    /// [`Writer::flush`] that does not wait for saves accepted after `mark`.
    pub fn flush_to(&self, mark: u64, deadline: Deadline) -> Result<()> {
        let queue = self.queue();
        queue.wait_for_first(mark, deadline)?;
        report(queue.take_failures()?)
    }

    /// Refuses further saves, and flushes.
    pub fn close(&self, deadline: Deadline) -> Result<()> {
        self.closed.store(true, Ordering::Relaxed);
        self.queue().close();
        self.flush(deadline)
    }

    fn queue(&self) -> &Arc<Queue> {
        self.queue.get_or_init(|| {
            let queue = Queue::new(self.options, self.memory_limit, Arc::clone(&self.unfinished));
            let inherited = self.unfinished.swap(0, Ordering::Relaxed);
            if inherited > 0 {
                queue.add_failure(error!(
                    Forked,
                    "{inherited} saves were pending when this process forked; the parent writes them, so flush there"
                ));
            }
            Arc::new(queue)
        })
    }
}

/// One error that names all of `failures`, with the status, errno and path of the last.
fn report(mut failures: Vec<Error>) -> Result<()> {
    let Some(last) = failures.pop() else {
        return Ok(());
    };
    if failures.is_empty() {
        return Err(last);
    }
    let mut others = format!("{} saves failed", failures.len() + 1);
    for failure in failures {
        write!(others, "\n{failure}").expect("writing to memory cannot fail");
    }
    Err(last.about(others + "\nand last"))
}
