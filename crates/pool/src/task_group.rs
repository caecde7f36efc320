//! Fork-join tasks: groups that a thread adds calls to and then waits for.

use std::ffi::c_void;
use std::marker::PhantomPinned;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use bedplate_base::error::{Result, bail};

use crate::deques::{Call, Carried, Deques, MAX_TASK_BYTES, Pending, TaskFunction};
use crate::workers::Pool;

const MAX_INVOKED: usize = 4096;

/// Tasks that are waited for together. Dropping it waits for them.
pub struct TaskGroup {
    pending: Pending,
    /// Where its tasks were queued, which differs in a forked child. Relaxed: it is only compared.
    deques: AtomicPtr<Deques>,
    /// Tasks write `pending` while `drop` waits, so its `&mut self` must not count as exclusive.
    _aliased: PhantomPinned,
}

impl Default for TaskGroup {
    #[inline]
    fn default() -> Self {
        Self {
            pending: Pending::default(),
            // Not null: a box of zeros is made by `calloc`, which skips glibc's per-thread cache.
            deques: AtomicPtr::new(ptr::dangling_mut()),
            _aliased: PhantomPinned,
        }
    }
}

impl TaskGroup {
    /// Queues the call `function(data, index)`, to run under this thread's floating-point modes.
    ///
    /// # Safety
    /// The call may be made on any thread until the group has been waited for. The group does not
    /// move meanwhile.
    #[inline]
    pub unsafe fn run(
        &self,
        function: TaskFunction,
        data: *mut c_void,
        index: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.queue(Call::Plain(function, data, index)) }
    }

    /// [`Self::run`] for the call `function(copy, 0)`, where `copy` points to a copy of `bytes` that
    /// is aligned like a pointer. It saves the caller an allocation.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline]
    pub unsafe fn run_copy(&self, function: TaskFunction, bytes: &[MaybeUninit<u8>]) -> Result<()> {
        if bytes.len() > MAX_TASK_BYTES {
            bail!(
                LimitExceeded,
                "a task can carry {MAX_TASK_BYTES} bytes, not {}; pass it a pointer",
                bytes.len()
            );
        }
        let mut copy: Carried = std::array::from_fn(|_| MaybeUninit::uninit());
        // SAFETY: `copy` has room for them. The caller's promise is passed on.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), copy.as_mut_ptr().cast(), bytes.len());
            self.queue(Call::Carrying(function, copy))
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    #[inline]
    unsafe fn queue(&self, call: Call) -> Result<()> {
        let pool = Pool::get();
        self.check_process(pool)?;
        // SAFETY: the caller's promise is passed on, and dropping the group waits.
        unsafe {
            pool.deques()
                .push((pool.registry(), &pool), &self.pending, call)
        }
    }

    /// Returns when all the group's tasks have ended, and runs tasks meanwhile.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        if !self.pending.is_done() {
            let pool = Pool::get();
            self.check_process(pool)?;
            pool.deques()
                .work_until_done((pool.registry(), &pool), &self.pending);
        }
        Ok(())
    }

    /// Whether all its tasks have ended.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.pending.is_done()
    }

    #[inline]
    fn check_process(&self, pool: &Pool) -> Result<()> {
        let deques = ptr::from_ref(pool.deques()).cast_mut();
        // The count is read first: in this process it rises only after the pointer is set.
        let was_done = self.pending.is_done();
        if self.deques.load(Relaxed) != deques {
            if !was_done {
                bail!(
                    Forked,
                    "this group had unfinished tasks when the process forked"
                );
            }
            self.deques.store(deques, Relaxed);
        }
        Ok(())
    }
}

impl Drop for TaskGroup {
    #[inline]
    fn drop(&mut self) {
        // It fails only in a forked child, where no task refers to the group.
        let _ = self.wait();
    }
}

/// Makes the calls `function(data, 0)` to `function(data, count - 1)` as tasks, and waits for them.
///
/// # Safety
/// The calls may be made on any threads at once.
#[inline]
pub unsafe fn invoke(function: TaskFunction, data: *mut c_void, count: usize) -> Result<()> {
    if count > MAX_INVOKED {
        bail!(
            LimitExceeded,
            "at most {MAX_INVOKED} calls can be invoked, not {count}; use a loop"
        );
    }
    let group = TaskGroup::default();
    // Backwards, so that a thread on its own makes them in order.
    for index in (0..count).rev() {
        // SAFETY: the caller's promise is passed on, and dropping the group waits.
        unsafe {
            if index == 0 || group.run(function, data, index).is_err() {
                function(data, index);
            }
        }
    }
    group.wait()
}
