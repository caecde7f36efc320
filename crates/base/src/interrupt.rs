//! Stopping a long call early, as for Ctrl-C.
//!
//! The caller gives its thread a check for the length of the call, and long loops and waits call
//! [`check`]. Threads that help with the call watch a flag, which the caller's thread sets. Once a
//! call has been told to stop, every later [`check`] in it fails too.
//!
//! The host's check runs the host's code, which may call this library again. So no plain lock may
//! be held across [`check`]; [`ReentrantLock`](crate::reentrant_lock::ReentrantLock) may.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{panic, ptr};

use crate::error::{Result, bail};
use crate::fork::{Generation, PerProcess};
use crate::unwind;

/// The host's check may be costly, as taking Python's GIL is. A shorter call never makes it.
const HOST_INTERVAL: Duration = Duration::from_millis(50);
/// How long a thread that watches a flag may sleep.
const FLAG_INTERVAL: Duration = Duration::from_millis(10);
/// So large that `memcpy` still bypasses the cache, and done in a few hundredths of a second.
pub const PIECE_BYTES: usize = 32 << 20;
/// The same for items that each cost a cache miss or a few nanoseconds of work.
pub const PIECE_ITEMS: usize = 1 << 17;

/// Relaxed: no other data depends on it.
static THREADS_IN_HOST: PerProcess<AtomicUsize> = PerProcess::new();

thread_local! {
    /// The scope of the innermost call on this thread, or null if nothing can interrupt that call.
    static CURRENT: Cell<*const Scope<'static>> = const { Cell::new(ptr::null()) };
}

enum Scope<'a> {
    Host(HostCheck<'a>),
    /// Relaxed: no other data depends on it.
    Flag(&'a AtomicBool),
}

struct HostCheck<'a> {
    should_stop: &'a dyn Fn() -> bool,
    /// Counted from the call's first [`check`], so that a call with none reads no clock.
    due: Cell<Option<Instant>>,
    stopped: Cell<bool>,
}

/// Runs `work`, which asks `should_stop` on this thread every 50 ms while it runs long.
#[inline]
pub fn with_check<T>(should_stop: Option<&dyn Fn() -> bool>, work: impl FnOnce() -> T) -> T {
    let scope = should_stop.map(|should_stop| {
        Scope::Host(HostCheck {
            should_stop,
            due: Cell::new(None),
            stopped: Cell::new(false),
        })
    });
    let _restore = scope.as_ref().map(|scope| enter(scope));
    work()
}

/// Runs `work`, which stops soon after any thread has set `flag`.
pub fn with_flag<T>(flag: &AtomicBool, work: impl FnOnce() -> T) -> T {
    let scope = Scope::Flag(flag);
    let _restore = enter(&scope);
    work()
}

/// Runs `work` to its end, whatever the call around it is told.
pub fn uninterruptible<T>(work: impl FnOnce() -> T) -> T {
    let _restore = enter(ptr::null());
    work()
}

/// Fails with `Cancelled` if this thread's call is to stop. It costs a reading of the clock.
#[inline]
pub fn check() -> Result<()> {
    with_scope(|scope| scope.check(false)).unwrap_or(Ok(()))
}

/// [`check`] that asks the host even if that is not due, before a step that cannot be taken back.
pub fn check_now() -> Result<()> {
    with_scope(|scope| scope.check(true)).unwrap_or(Ok(()))
}

/// How long this thread may sleep before its next [`check`]; `None` if nothing can interrupt it.
pub(crate) fn time_to_next_check() -> Option<Duration> {
    with_scope(|scope| match scope {
        Scope::Host(host) if host.stopped.get() => Duration::ZERO,
        Scope::Host(host) => host.time_left(),
        Scope::Flag(_) => FLAG_INTERVAL,
    })
}

/// How many threads are running the host's check. Whatever they hold may stay held until another
/// call has finished, so that call must not wait for it.
pub fn threads_in_host() -> usize {
    let count = THREADS_IN_HOST.get();
    count.map_or(0, |count| count.load(Ordering::Relaxed))
}

/// Makes a [`check`] now and then, for a loop whose steps may be too short to afford one each.
#[derive(Default)]
pub struct Pacer(usize);

impl Pacer {
    /// Counts a step that handles `bytes`.
    #[inline]
    pub fn step(&mut self, bytes: usize) -> Result<()> {
        self.0 += bytes.max(PIECE_BYTES / PIECE_ITEMS);
        if self.0 < PIECE_BYTES {
            return Ok(());
        }
        self.0 = 0;
        check()
    }
}

/// `items`, with a [`check`] before each. They end early if one fails, so the caller must make a
/// last [`check`] before it trusts what it has made of them.
pub fn until_stopped<I: IntoIterator>(items: I) -> impl Iterator<Item = I::Item> {
    items.into_iter().take_while(|_| check().is_ok())
}

/// `sort_unstable_by_key` that can be interrupted, which leaves `items` in some order.
#[inline]
pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) -> Result<()> {
    if items.len() <= PIECE_ITEMS || time_to_next_check().is_none() {
        items.sort_unstable_by_key(key);
        return Ok(());
    }
    let (mut pacer, mut outcome) = (Pacer::default(), Ok(()));
    // Unwinding is the only way out of the standard sort, which is safe against it.
    let sorted = unwind::catch_payload(|| {
        items.sort_unstable_by(|first, second| {
            if let Err(interruption) = pacer.step(0) {
                outcome = Err(interruption);
                panic::resume_unwind(Box::new(()));
            }
            key(first).cmp(&key(second))
        });
    });
    outcome.map(|()| sorted.unwrap_or_else(|bug| panic::resume_unwind(bug)))
}

/// Calls `step` for each part of `0..length`, `piece` at a time, with a [`check`] between them.
#[inline]
pub fn in_pieces(
    length: usize,
    piece: usize,
    mut step: impl FnMut(Range<usize>) -> Result<()>,
) -> Result<()> {
    let mut start = 0;
    loop {
        let end = start + piece.max(1).min(length - start);
        step(start..end)?;
        if end == length {
            return Ok(());
        }
        start = end;
        check()?;
    }
}

/// `copy_from_slice` that can be interrupted.
#[inline]
pub fn copy(target: &mut [u8], source: &[u8]) -> Result<()> {
    assert_eq!(target.len(), source.len());
    in_pieces(source.len(), PIECE_BYTES, |part| {
        target[part.clone()].copy_from_slice(&source[part]);
        Ok(())
    })
}

impl Scope<'_> {
    fn check(&self, at_once: bool) -> Result<()> {
        let stopped = match self {
            Self::Flag(flag) => flag.load(Ordering::Relaxed),
            Self::Host(host) => {
                if !host.stopped.get() && (at_once || host.time_left().is_zero()) {
                    host.ask()?;
                }
                host.stopped.get()
            }
        };
        if stopped {
            bail!(Cancelled, "the call was interrupted");
        }
        Ok(())
    }
}

impl HostCheck<'_> {
    fn time_left(&self) -> Duration {
        let now = Instant::now();
        let due = self.due.get().unwrap_or(now + HOST_INTERVAL);
        self.due.set(Some(due));
        due.saturating_duration_since(now)
    }

    #[cold]
    fn ask(&self) -> Result<()> {
        let process = Generation::current();
        let in_host = THREADS_IN_HOST.get_or_init(AtomicUsize::default);
        in_host.fetch_add(1, Ordering::Relaxed);
        let should_stop = uninterruptible(self.should_stop);
        in_host.fetch_sub(1, Ordering::Relaxed);
        self.stopped.set(should_stop || !process.is_current());
        self.due.set(Some(Instant::now() + HOST_INTERVAL));
        if !process.is_current() {
            bail!(Forked, "the call was under way when this process forked");
        }
        Ok(())
    }
}

/// Puts the outer scope back when dropped.
struct Restore(*const Scope<'static>);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// The caller drops the result before `scope`.
#[inline]
fn enter(scope: *const Scope<'_>) -> Restore {
    Restore(CURRENT.replace(scope.cast()))
}

#[inline]
fn with_scope<T>(read: impl FnOnce(&Scope<'_>) -> T) -> Option<T> {
    // SAFETY: a scope is current only while the frame that owns it, further up this stack, runs.
    unsafe { CURRENT.get().as_ref() }.map(read)
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier, Condvar, Mutex, mpsc};
    use std::thread;

    use super::*;
    use crate::blocking;
    use crate::deadline::Deadline;
    use crate::error::ErrorKind;
    use crate::fork::lock;

    fn work_for_ever() -> Result<()> {
        loop {
            check()?;
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn assert_is_interrupted(work: impl FnOnce() -> Result<()>) {
        let error = with_check(Some(&|| true), work).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Cancelled);
    }

    #[test]
    fn the_host_is_asked_until_it_says_stop_and_only_for_that_call() {
        let asked = Cell::new(0);
        let third_time = || asked.replace(asked.get() + 1) == 2;
        with_check(Some(&third_time), || {
            assert_eq!((check(), asked.get()), (Ok(()), 0));
            assert!(work_for_ever().is_err() && check_now().is_err());
            assert_eq!(uninterruptible(check_now), Ok(()));
        });
        assert_eq!((check_now(), asked.get()), (Ok(()), 3));
    }

    #[test]
    fn a_long_sort_stops_part_way_or_else_sorts() {
        let scramble = |index: usize| index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut items: Vec<_> = (0..PIECE_ITEMS + 1).map(scramble).collect();
        let mut sort = |stop| {
            let outcome = with_flag(&AtomicBool::new(stop), || sort_by_key(&mut items, |&it| it));
            (outcome.is_ok(), items.is_sorted())
        };
        assert_eq!([sort(true), sort(false)], [(false, false), (true, true)]);
    }

    #[test]
    fn a_wait_holds_no_lock_while_it_asks() {
        let (mutex, changed) = (Mutex::new(()), Condvar::new());
        let wait = || Deadline::NEVER.wait_or_interrupt(&changed, &mutex, lock(&mutex), |()| true);
        let is_free = || mutex.try_lock().map(drop).map(|()| true).unwrap();
        assert!(with_check(Some(&is_free), wait).is_err());
    }

    #[test]
    fn a_loop_stops_its_helpers_when_the_caller_has_nothing_left_to_do() {
        let (caller, both_started) = (thread::current().id(), Barrier::new(2));
        assert_is_interrupted(|| {
            blocking::for_each(2, 2, |_| {
                both_started.wait();
                match thread::current().id() == caller {
                    true => Ok(()),
                    false => work_for_ever(),
                }
            })
        });
    }

    #[test]
    fn a_job_is_told_to_stop_and_is_left_behind_if_it_does_not() {
        let (sender, stopped) = mpsc::channel();
        let barrier = Arc::new(Barrier::new(2));
        let for_job = Arc::clone(&barrier);
        assert_is_interrupted(|| {
            blocking::run(move || {
                for_job.wait();
                sender.send(work_for_ever()).unwrap();
                Ok(())
            })
        });
        barrier.wait();
        assert!(stopped.recv().unwrap().is_err());
    }
}
