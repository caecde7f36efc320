//! Fork-join tasks, and calls that run together.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bedplate_pool::{self as pool, Source, TaskGroup};

use super::status::bedplate_status;
use super::{guard, pointers};

/// A task: one call, which may be made on any thread.
pub type bedplate_task = Option<unsafe extern "C" fn(data: *mut c_void, index: usize)>;

/// Tasks that are waited for together.
pub struct bedplate_task_group(TaskGroup);

/// Makes a group with no tasks.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_task_group_create(
    out: Option<&mut MaybeUninit<Box<bedplate_task_group>>>,
) -> bedplate_status {
    guard::brief_status(|| {
        pointers::required(out, "out")?.write(Box::new(bedplate_task_group(TaskGroup::default())));
        Ok(())
    })
}

/// Queues the call `task(data, index)`, to run under this thread's floating-point modes. `data` may
/// be null. A task may add tasks to its own group, and use other groups and loops.
///
/// A task may not start until the group is waited for, so tasks must not wait for each other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_task_group_run(
    group: Option<&bedplate_task_group>,
    task: bedplate_task,
    data: *mut c_void,
    index: usize,
) -> bedplate_status {
    guard::brief_status(|| {
        let (group, task) = (
            pointers::required(group, "group")?,
            pointers::required(task, "task")?,
        );
        // SAFETY: the caller promises a task, and the group is boxed.
        unsafe { group.0.run(task, data, index) }
    })
}

/// bedplate_task_group_run for the call `task(copy, 0)`, where `copy` points to the task's own copy
/// of the `size` bytes at `data`, aligned like a pointer. `size` is at most that of five pointers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_task_group_run_copy(
    group: Option<&bedplate_task_group>,
    task: bedplate_task,
    data: *const c_void,
    size: usize,
) -> bedplate_status {
    guard::brief_status(|| {
        let group = pointers::required(group, "group")?;
        let task = pointers::required(task, "task")?;
        // SAFETY: the caller promises a task and `size` bytes, and the group is boxed.
        unsafe { (group.0).run_copy(task, pointers::slice(data.cast(), size, "data")?) }
    })
}

/// Returns when all the group's tasks have ended, and runs tasks meanwhile. The group can then be
/// used again. A task must not wait for its own group.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_task_group_wait(group: Option<&bedplate_task_group>) -> bedplate_status {
    guard::status(|| pointers::required(group, "group")?.0.wait())
}

/// Waits for the group's tasks, and frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_task_group_free(group: *mut bedplate_task_group) {
    // SAFETY: the caller promises null or a group. It is owned only once no task refers to it.
    unsafe {
        if group.as_ref().is_some_and(|group| !group.0.is_done()) {
            bedplate_task_group_wait(group.as_ref());
        }
        drop((!group.is_null()).then(|| Box::from_raw(group)));
    }
}

/// Makes the calls `task(data, 0)` to `task(data, count - 1)` as the tasks of a group, and waits for
/// them. It is for a few calls, as in a recursion; `count` is at most 4096. `data` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_pool_invoke(
    task: bedplate_task,
    data: *mut c_void,
    count: usize,
) -> bedplate_status {
    // SAFETY: the caller promises a task.
    guard::status(|| unsafe { pool::invoke(pointers::required(task, "task")?, data, count) })
}

/// Makes the same calls at the same time, each on a thread of its own, so they may wait for each
/// other. This thread makes the first. `count` is at most 4096, and `data` may be null.
///
/// Extra threads are started when too few workers are free, whatever the pool's limit. If the system
/// refuses one, no call is made, and the status is BEDPLATE_ERROR_IO.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_pool_run_together(
    task: bedplate_task,
    data: *mut c_void,
    count: usize,
) -> bedplate_status {
    guard::status(|| {
        let (task, data) = (pointers::required(task, "task")?, data.expose_provenance());
        pool::run_together(count, Source::Code(task as usize), |index| {
            // SAFETY: the caller promises a task.
            unsafe { task(std::ptr::with_exposed_provenance_mut(data), index) }
        })
    })
}
