//! A loop whose steps block, spread over several threads.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use super::threads::spawn;
use crate::deadline::Deadline;
use crate::error::{Error, Result, bail, try_with_capacity};
use crate::fork::{Generation, lock};
use crate::{interrupt, unwind};

type Step<'a> = dyn Fn(usize) -> Result<()> + Sync + 'a;

/// Calls `step` once for each index below `count`, on up to `threads` threads, this one among them.
///
/// Returns when no call is running. After a failure no further step starts, and the first error is
/// returned. If no thread can be started, this one does everything. An [`interrupt`] of this
/// thread reaches the others.
pub fn for_each(
    threads: usize,
    count: usize,
    step: impl Fn(usize) -> Result<()> + Sync,
) -> Result<()> {
    let step = |index| interrupt::check().and_then(|()| step(index));
    let workers = threads.min(count).saturating_sub(1);
    if workers == 0 {
        return (0..count).try_for_each(step);
    }
    // SAFETY: only the lifetime changes. A thread uses the reference only while counted in
    // `working`, and `guard` withdraws it and waits for that count to reach zero, even if this
    // function unwinds.
    let step = unsafe { std::mem::transmute::<&Step<'_>, &'static Step<'static>>(&step) };
    let shared = Arc::new(Loop {
        count,
        began_in: Generation::current(),
        next: AtomicUsize::new(0),
        interrupted: AtomicBool::new(false),
        state: Mutex::new(State {
            step: Some(step),
            working: 0,
            failure: None,
        }),
        all_finished: Condvar::new(),
    });
    let guard = JoinOnDrop(&shared);
    for _ in 0..workers {
        let for_worker = Arc::clone(&shared);
        let work = move || interrupt::with_flag(&for_worker.interrupted, || for_worker.work());
        if shared.next.load(Ordering::Relaxed) >= count || spawn(work).is_err() {
            break;
        }
    }
    shared.work();
    drop(guard);
    if !shared.began_in.is_current() {
        bail!(Forked, "the call was under way when this process forked");
    }
    lock(&shared.state).failure.take().map_or(Ok(()), Err)
}

/// [`for_each`] that collects each step's result, in the order of the indices.
pub fn map<T: Send>(
    threads: usize,
    count: usize,
    step: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    const PURPOSE: &str = "the results of a loop";
    let mut slots = try_with_capacity(count, PURPOSE)?;
    slots.resize_with(count, Mutex::default);
    for_each(threads, count, |index| {
        let result = step(index)?;
        *lock(&slots[index]) = Some(result);
        Ok(())
    })?;
    let mut results = try_with_capacity(count, PURPOSE)?;
    results.extend(slots.iter().filter_map(|slot| lock(slot).take()));
    Ok(results)
}

/// When dropped, stops further threads from joining the loop and waits for those that have.
struct JoinOnDrop<'a>(&'a Loop);

impl Drop for JoinOnDrop<'_> {
    fn drop(&mut self) {
        let Loop {
            state: mutex,
            all_finished,
            began_in,
            ..
        } = self.0;
        if !began_in.is_current() {
            return;
        }
        let is_working = |state: &mut State| state.working > 0;
        let mut state = lock(mutex);
        state.step = None;
        let waited = Deadline::NEVER.wait_or_interrupt(all_finished, mutex, state, is_working);
        if waited.is_err() && began_in.is_current() {
            self.0.interrupted.store(true, Ordering::Relaxed);
            drop(Deadline::NEVER.wait_while(all_finished, lock(mutex), is_working));
        }
    }
}

struct Loop {
    count: usize,
    /// The host's interrupt check may fork. The child has no workers, and `state` may be locked.
    began_in: Generation,
    /// The next unclaimed index. Relaxed: the lock on `state` orders the steps' effects.
    next: AtomicUsize,
    /// Set by the caller's thread for the others. Relaxed: no other data depends on it.
    interrupted: AtomicBool,
    state: Mutex<State>,
    all_finished: Condvar,
}

struct State {
    /// `None` once the caller is leaving: a thread that starts late finds nothing to do.
    step: Option<&'static Step<'static>>,
    working: usize,
    failure: Option<Error>,
}

impl Loop {
    fn work(&self) {
        let mut state = lock(&self.state);
        let Some(step) = state.step else { return };
        state.working += 1;
        drop(state);

        let outcome = unwind::catch(|| std::iter::from_fn(|| self.claim()).try_for_each(step));
        if !self.began_in.is_current() {
            return;
        }

        let mut state = lock(&self.state);
        if let Err(error) = outcome {
            self.next.store(self.count, Ordering::Relaxed);
            state.failure.get_or_insert(error);
        }
        state.working -= 1;
        if state.working == 0 && state.step.is_none() {
            self.all_finished.notify_one();
        }
    }

    fn claim(&self) -> Option<usize> {
        let advance = |index: usize| (index < self.count).then(|| index + 1);
        self.next
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance)
            .ok()
    }
}
