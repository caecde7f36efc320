//! Each way to run work on the pool hands plain memory to other threads, and hands it back.
//!
//! The results are checked here. `./dev test --full tsan` also checks that each access is ordered
//! after the last, which a weakly ordered processor needs and an x86 does not show.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_void};
use std::hint::black_box;
use std::sync::Arc;
use std::{ptr, thread};

use bedplate_pool::{self as pool, KernelLoop, Source, TaskGroup};

const CALLERS: usize = 4;
const ROUNDS: usize = 40;
const LENGTH: usize = 64;

struct Counts([UnsafeCell<usize>; LENGTH]);

// SAFETY: the only way in through a shared reference is `add_one`, which is unsafe.
unsafe impl Sync for Counts {}

impl Counts {
    /// # Safety
    /// No other thread is using that count.
    unsafe fn add_one(&self, index: usize) {
        // Long enough for a worker to arrive.
        thread::yield_now();
        // SAFETY: the caller's promise.
        unsafe { *black_box(self.0[index].get()) += 1 };
    }

    fn address(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }
}

/// Several callers at once each have `add_to_all` run round after round, and use the counts between.
fn check(add_to_all: impl Fn(&Arc<Counts>) + Sync) {
    let caller = || {
        let counts = Arc::new(Counts([const { UnsafeCell::new(0) }; LENGTH]));
        for round in 0..ROUNDS {
            add_to_all(&counts);
            for count in &counts.0 {
                // SAFETY: the round is over.
                assert_eq!(unsafe { count.get().replace(2 * round + 2) }, 2 * round + 1);
            }
        }
    };
    thread::scope(|scope| (0..CALLERS).for_each(|_| drop(scope.spawn(caller))));
}

#[test]
fn nested_loops() {
    check(|counts| {
        pool::for_each_range(LENGTH / 8, 8, |_, rows| {
            pool::for_each_range(rows.len() * 8, 8, |_, items| {
                // SAFETY: the ranges are disjoint.
                items.for_each(|item| unsafe { counts.add_one(rows.start * 8 + item) });
            });
        });
    });
}

#[test]
fn kernel_loops() {
    /// Its one argument is an index, not an address.
    unsafe extern "C-unwind" fn kernel(
        args: *mut *mut c_char,
        dimensions: *mut usize,
        _steps: *mut usize,
        counts: *mut c_void,
    ) {
        // SAFETY: these are the arguments below, for a range that no other call has.
        unsafe {
            let first = (*args).addr();
            (first..first + *dimensions).for_each(|item| (*counts.cast::<Counts>()).add_one(item));
        }
    }
    for run in [
        |work: KernelLoop<'_>, threads| work.run(threads),
        pool::numba::run,
    ] {
        check(|counts| {
            let (args, mut step) = ([ptr::null_mut()], 1);
            // SAFETY: the argument has a step, and calls for disjoint ranges share no count.
            let work =
                unsafe { KernelLoop::new(kernel, &args, &[LENGTH], &mut step, counts.address()) };
            run(work, 8);
        });
    }
}

#[test]
fn tasks_of_nested_groups() {
    /// Node 0 is the root of a binary tree, in which node `n` has the count `n`.
    unsafe extern "C" fn visit(counts: *mut c_void, node: usize) {
        let group = TaskGroup::default();
        // SAFETY: each node is visited once, and the counts outlive the group, whose drop waits.
        unsafe {
            for child in (2 * node + 1..LENGTH).take(2) {
                group.run(visit, counts, child).unwrap();
            }
            (*counts.cast::<Counts>()).add_one(node);
        }
    }
    // SAFETY: nothing else is using the counts.
    check(|counts| unsafe { visit(counts.address(), 0) });
}

#[test]
fn calls_that_run_together() {
    check(|counts| {
        let call = |first| {
            for index in (first..LENGTH).step_by(4) {
                // SAFETY: each call has its own remainder.
                unsafe { counts.add_one(index) };
            }
        };
        pool::run_together(4, Source::Named("test"), call).unwrap();
    });
}

#[test]
fn queued_tasks() {
    check(|counts| {
        for index in 0..LENGTH {
            let counts = Arc::clone(counts);
            // SAFETY: each task has its own index.
            pool::add_task(move || unsafe { counts.add_one(index) }).unwrap();
        }
        pool::synchronize();
    });
}

#[test]
#[ignore = "a data race, which shows that ThreadSanitizer can fail"]
fn planted_race() {
    let counts = Counts([const { UnsafeCell::new(0) }; LENGTH]);
    // SAFETY: it is not, on purpose: the two calls share a count.
    let call = |_| (0..1000).for_each(|_| unsafe { counts.add_one(0) });
    pool::run_together(2, Source::Named("race"), call).unwrap();
}
