//! What the pool does differently when its caller is Numba. C callers get none of this.

mod description;
mod exceptions;
mod gil;
mod helpers;
mod interpreter;
mod overlap;
mod prange;
mod random;
mod region;

pub use exceptions::restore_exception;
pub use helpers::{ensure_gil, random_state, release_gil};
pub use interpreter::{Generators, Interpreter, ThreadStates, connect};
pub use random::Generator;

use crate::context;
use crate::kernel::KernelLoop;
use crate::partition::{Loop, Partitioner};
use crate::profile::{Recorder, Source};
use crate::schedule::IterationSpace;
use description::Description;
use overlap::output_feeds_an_input;
use prange::Prange;
use region::Region;

/// Numba does not check its schedule's allocation, so a tiny chunk size on a huge loop must not
/// ask for more memory than there is.
const MAX_ROWS: usize = 1 << 22;

/// How many rows a `prange` gets. Without a chunk size it is one, which [`run`] cuts up as it goes.
#[inline]
pub fn row_count(space: IterationSpace<'_>, threads: usize) -> usize {
    let rows = space.row_count(threads);
    match context::chunk_size() {
        0 => 1,
        _ => rows.min(MAX_ROWS.max(threads)),
    }
}

/// Runs a `prange`, ufunc or gufunc on up to `threads` threads, which is at least 1.
pub fn run(work: KernelLoop<'_>, threads: usize) {
    let schedule = work.take_schedule_partitioner();
    let description = schedule.and_then(|_| Description::of(&work));
    let recorder = Recorder::begin(|| match description {
        Some(description) => Source::Prange(work.body_address(), description.name()),
        None => Source::Code(work.body_address()),
    });
    let work = work.recorded_by(recorder.as_ref());
    // A `prange` without a description would go on to use what an interrupted loop left undone.
    let is_interruptible = schedule.is_none() || description.is_some();
    // SAFETY: it is a local of this call.
    let region = unsafe { Region::begin(is_interruptible) };
    let mut plan = Loop::new(
        Partitioner::Adaptive,
        work.body_address(),
        work.length(),
        threads,
    );
    plan.monitor = Some(&region);
    match schedule {
        Some(Partitioner::Dynamic) if description.is_some_and(Description::draws) => {
            plan.partitioner = Partitioner::Static;
        }
        Some(partitioner) => plan.partitioner = partitioner,
        None if output_feeds_an_input(&work) => (plan.threads, plan.monitor) = (1, None),
        // Nothing says whether a ufunc draws random numbers.
        None if region.has_generators() => prange::fix_blocks(&mut plan),
        None => {}
    }
    match schedule.and_then(|_| Prange::of(&work, description)) {
        Some(prange) => prange.run(plan, &region),
        None => plan.run(|id, range| region.enter(id, |_| work.call(threads, id, range))),
    }
    region.end(description);
}
