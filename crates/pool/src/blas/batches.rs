//! Running OpenBLAS's threaded calls on the pool.
//!
//! OpenBLAS can hand each batch of jobs to a callback instead of its own threads. What that asks of
//! the callback is in `exec_blas` and `exec_threads` of its `driver/others/blas_server.c`:
//!
//! - The jobs of a batch wait for each other, so they must run at the same time.
//! - Each job is given a *slot*, which picks a scratch buffer and a status word. Two jobs that run
//!   at once in one slot corrupt each other's results.
//! - LU factorisation bypasses the callback and uses OpenBLAS's own threads, which have the lowest
//!   slots. A job in one of those can erase a thread's work, and the factorisation then hangs.
//!
//! So batches run one at a time, in the highest slots. Taking turns also bounds the spare threads.

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};

use bedplate_base::fork::{PerProcess, lock};
use bedplate_base::once::OnceCell;
use bedplate_base::thread::Uncancellable;
use bedplate_base::unwind;

use crate::profile::Source;
use crate::together::run_together;

type RunJob = unsafe extern "C" fn(slot: c_int, job: *mut c_void, data: c_int);
pub(super) type Callback = unsafe extern "C" fn(c_int, RunJob, c_int, usize, *mut c_void, c_int);
pub(super) type QueueFunction = unsafe extern "C" fn(c_long, *mut c_void) -> c_int;
pub(super) type MutexFunction = unsafe extern "C" fn(*mut c_void) -> c_int;

/// A callback is not told who calls it, so each copy of OpenBLAS gets its own.
const CALLBACKS: [Callback; 8] = [
    callback::<0>,
    callback::<1>,
    callback::<2>,
    callback::<3>,
    callback::<4>,
    callback::<5>,
    callback::<6>,
    callback::<7>,
];
static SHARED: [OnceCell<OpenBlas>; CALLBACKS.len()] = [const { OnceCell::new() }; CALLBACKS.len()];

/// Held while a batch runs.
static TURN: PerProcess<Mutex<()>> = PerProcess::new();

thread_local! {
    /// The slot of the job that this thread is running.
    static SLOT: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// A copy of OpenBLAS that can have one of our callbacks.
#[derive(Clone, Copy)]
pub(super) struct OpenBlas {
    pub slots: c_int,
    /// The highest thread count that it has been set to. It has one thread fewer of its own.
    pub threads: &'static AtomicI32,
    pub start_own_threads: QueueFunction,
    pub wait_for_own_threads: QueueFunction,
    pub server_lock: Option<ServerLock>,
}

impl OpenBlas {
    pub(super) fn has_slots_for(&self, jobs: c_int) -> bool {
        self.threads.load(Ordering::Relaxed) - 1 + jobs <= self.slots
    }

    /// The callback that serves this copy. The error says why there is none.
    pub(super) fn callback(self) -> Result<Callback, String> {
        let is_ours =
            |cell: &OnceCell<Self>| ptr::eq(cell.get_or_init(|| self).threads, self.threads);
        let index = (SHARED.iter().position(is_ours))
            .ok_or_else(|| format!("{} other copies are shared already", SHARED.len()))?;
        Ok(CALLBACKS[index])
    }
}

/// The mutex under which OpenBLAS starts threads. A batch holds it, so that no new thread takes one
/// of its slots. Also, each caller that finds the threads gone after a fork frees the high slots'
/// buffers under it, and one may do so late.
#[derive(Clone, Copy)]
pub(super) struct ServerLock {
    pub mutex: usize,
    pub lock: MutexFunction,
    pub unlock: MutexFunction,
}

impl ServerLock {
    /// `work` must not unwind.
    fn hold<T>(self, work: impl FnOnce() -> T) -> T {
        let mutex = ptr::with_exposed_provenance_mut(self.mutex);
        // SAFETY: it is a mutex that lasts for good, and OpenBLAS runs no batch while it holds it.
        unsafe { (self.lock)(mutex) };
        let result = work();
        // SAFETY: this thread locked it.
        unsafe { (self.unlock)(mutex) };
        result
    }
}

/// # Safety
/// The copy of OpenBLAS in `SHARED[INDEX]` calls it, with `count` jobs of `job_size` bytes.
unsafe extern "C" fn callback<const INDEX: usize>(
    _wait: c_int,
    run_job: RunJob,
    count: c_int,
    job_size: usize,
    jobs: *mut c_void,
    data: c_int,
) {
    let blas = SHARED[INDEX].get().expect("set before the callback is");
    let (first_job, last_slot) = (jobs.expose_provenance(), blas.slots - 1);
    let job = move |index: usize| ptr::with_exposed_provenance_mut(first_job + index * job_size);
    if let Some(slot) = SLOT.get() {
        // A job of a banded or packed product has begun a long dot product, and the outer batch has
        // the turn.
        // SAFETY: each job runs once. These neither wait for each other nor use the slot's buffer.
        return (0..count as usize).for_each(|index| unsafe { run_job(slot, job(index), data) });
    }
    let _uncancellable = Uncancellable::begin();
    let _turn = lock(TURN.get_or_init(Mutex::default));
    let run = move |index: usize| {
        let slot = last_slot - index as c_int;
        SLOT.set(Some(slot));
        // SAFETY: each job runs once, in a slot that no other thread is using.
        unsafe { run_job(slot, job(index), data) };
        SLOT.set(None);
    };
    // The thread count may have been raised since, and the system may refuse a spare thread.
    let on_pool = || {
        let together = || run_together(count as usize, Source::Named("OpenBLAS"), run);
        blas.has_slots_for(count) && unwind::catch(together).is_ok()
    };
    if (blas.server_lock).map_or_else(on_pool, |lock| lock.hold(on_pool)) {
        return;
    }
    if count == 1 {
        return run(0);
    }
    // SAFETY: it is what `exec_blas` does without a callback. No thread of its own has the last slot.
    unsafe {
        (blas.start_own_threads)(1, job(1));
        run(0);
        (blas.wait_for_own_threads)(c_long::from(count) - 1, job(1));
    }
}
