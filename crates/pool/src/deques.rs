//! Sharing the tasks of groups by work stealing.
//!
//! A thread pushes its tasks on a deque, and takes them back newest first. Other threads steal the
//! oldest, which in a recursion are the largest. A thread that waits for a group runs tasks
//! meanwhile, so a group finishes even if no worker comes.
//!
//! Rayon's `join` would not do: a caller from outside its pool only blocks, and ours has no worker
//! for the caller's CPU.
//!
//! A waiting thread takes only tasks of its group, or those that stem from the same host thread and
//! lie deeper in the recursion than it does. So its stack is no deeper than the recursion, and one
//! host thread is never held up by another's tasks. The deques have locks so that a thief can look
//! before it takes.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{hint, ptr};

use bedplate_base::error::{Result, bail};
use bedplate_base::float_state::Modes;
use bedplate_base::fork::lock;
use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use crate::context::{self, Context, thread_number};
use crate::registry::{Backoff, Registry, Workers};
use crate::scoped;
use crate::spin::CallerSpin;
use crate::task_queue::TaskId;

/// The workers that may steal, and their registry.
type Thieves<'a, W> = (&'a Registry, &'a W);

/// With more threads than this, some share a deque.
const DEQUES: usize = 128;

/// The most tasks of one group that a thief takes at a time.
const MAX_STOLEN: usize = 32;

/// A worker steals at most this often. Each theft takes cache lines from a thread that may be
/// queuing tiny tasks, and costs it more than they do.
const STEAL_INTERVAL: Duration = Duration::from_micros(2);

/// The most bytes that a task can carry.
pub(crate) const MAX_TASK_BYTES: usize = size_of::<Carried>();

/// A task's own copy of its data. Its bytes may be padding, or pointers.
pub(crate) type Carried = [MaybeUninit<usize>; 5];

/// What a task runs: `function(data, index)`.
pub type TaskFunction = unsafe extern "C" fn(*mut c_void, usize);

thread_local! {
    /// That of the task that this thread is running.
    static POSITION: Cell<Option<Position>> = const { Cell::new(None) };
}

/// A place in a tree of tasks.
#[derive(Clone, Copy)]
struct Position {
    /// The number of the thread that started the outermost task.
    root: usize,
    depth: usize,
}

impl Position {
    #[inline]
    fn current(thread: usize) -> Self {
        POSITION.get().unwrap_or(Self {
            root: thread,
            depth: 0,
        })
    }
}

#[derive(Clone, Copy)]
struct Task {
    call: Call,
    group: *const Pending,
    position: Position,
    modes: Modes,
    queued_task: TaskId,
}

// SAFETY: `Deques::push` is promised that the call may be made on any thread.
unsafe impl Send for Task {}

impl Task {
    #[inline]
    fn run(&mut self) {
        let (function, data, index) = match &mut self.call {
            Call::Plain(function, data, index) => (*function, *data, *index),
            Call::Carrying(function, copy) => (*function, copy.as_mut_ptr().cast(), 0),
        };
        // SAFETY: promised to `push`.
        let call = || unsafe { function(data, index) };
        scoped::with_value(&POSITION, Some(self.position), || {
            self.queued_task.run(|| {
                (self.modes).run_keeping_flags(|| context::with(Context::DEFAULT, call));
            });
        });
    }
}

/// A call that a task will make.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    /// `function(data, index)`.
    Plain(TaskFunction, *mut c_void, usize),
    /// `function(&mut copy, 0)`.
    Carrying(TaskFunction, Carried),
}

/// Counts a group's tasks that have not ended. A task lowers it with `SeqCst`, and the group may then
/// be freed at once.
#[derive(Default)]
pub(crate) struct Pending(AtomicUsize);

impl Pending {
    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.0.load(Acquire) == 0
    }
}

#[derive(Default)]
struct Deque {
    tasks: Mutex<VecDeque<Task>>,
    /// Written under the lock. Relaxed: it only says where to look.
    length: AtomicUsize,
}

impl Deque {
    #[inline]
    fn change<T>(&self, change: impl FnOnce(&mut VecDeque<Task>) -> T) -> T {
        let mut tasks = lock(&self.tasks);
        let result = change(&mut tasks);
        self.length.store(tasks.len(), Relaxed);
        result
    }

    #[inline]
    fn take(&self, take: impl FnOnce(&mut VecDeque<Task>) -> Option<Task>) -> Option<Task> {
        (self.length.load(Relaxed) > 0).then(|| self.change(take))?
    }

    #[inline]
    fn take_newest(&self, allowed: impl Fn(&Task) -> bool) -> Option<Task> {
        self.take(|tasks| match tasks.back() {
            Some(task) if allowed(task) => tasks.pop_back(),
            _ => None,
        })
    }
}

/// The tasks of all groups that have not started.
///
/// No wake-up is lost, because each side writes, passes a `SeqCst` fence and then reads. One side
/// queues a task or ends a group, and then looks for sleepers. The other says that it will sleep, or
/// that nothing is left to steal, and then looks at the deques and the group. Ending a group needs no
/// fence, since its write and its read are both `SeqCst`.
pub(crate) struct Deques {
    deques: [CachePadded<Deque>; DEQUES],
    /// How many of them have been used. Relaxed: the fences order it.
    used: AtomicUsize,
    /// Threads in `search_or_sleep`, which change it with Relaxed: the fences order it.
    sleepers: AtomicUsize,
    sleep_lock: Mutex<()>,
    changed: Condvar,
}

impl Default for Deques {
    fn default() -> Self {
        Self {
            deques: std::array::from_fn(|_| CachePadded::default()),
            used: AtomicUsize::new(0),
            sleepers: AtomicUsize::new(0),
            sleep_lock: Mutex::new(()),
            changed: Condvar::new(),
        }
    }
}

impl Deques {
    #[inline]
    fn own(&self, thread: usize) -> &Deque {
        let index = thread % DEQUES;
        if self.used.load(Relaxed) <= index {
            self.used.fetch_max(index + 1, Relaxed);
        }
        &self.deques[index]
    }

    /// Every deque in use, that of `thread` last.
    fn all(&self, thread: usize) -> impl Iterator<Item = &Deque> {
        let used = &self.deques[..self.used.load(Relaxed)];
        let (before, after) = used.split_at((thread % DEQUES + 1).min(used.len()));
        after.iter().chain(before).map(|deque| &**deque)
    }

    /// Queues a task of `group`.
    ///
    /// # Safety
    /// The call may be made on any thread, and `group` stays where it is until it is done.
    #[inline]
    pub(crate) unsafe fn push(
        &self,
        thieves: Thieves<'_, impl Workers>,
        group: &Pending,
        call: Call,
    ) -> Result<()> {
        let thread = thread_number();
        let mut position = Position::current(thread);
        position.depth += 1;
        let task = Task {
            call,
            group,
            position,
            modes: Modes::current(),
            queued_task: TaskId::current(),
        };
        self.own(thread).change(|tasks| {
            if tasks.try_reserve(1).is_err() {
                bail!(
                    OutOfMemory,
                    "cannot queue more than {} tasks; wait for some",
                    tasks.len()
                );
            }
            group.0.fetch_add(1, AcqRel);
            tasks.push_back(task);
            Ok(())
        })?;
        self.announce(thieves);
        Ok(())
    }

    /// Says that tasks have been pushed.
    #[inline]
    fn announce(&self, thieves: Thieves<'_, impl Workers>) {
        fence(SeqCst);
        self.wake_sleepers();
        thieves.0.notify_stealable(thieves.1);
    }

    #[inline]
    fn wake_sleepers(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            drop(lock(&self.sleep_lock));
            self.changed.notify_all();
        }
    }

    /// The thread's newest task, or else another's oldest, if it is `allowed`.
    #[inline]
    fn find(
        &self,
        thieves: Thieves<'_, impl Workers>,
        thread: usize,
        allowed: impl Fn(&Task) -> bool,
    ) -> Option<Task> {
        (self.own(thread).take_newest(&allowed)).or_else(|| self.steal(thieves, thread, &allowed))
    }

    /// Along with a task it takes up to half of the next ones of its group, to save coming back.
    #[inline(never)]
    fn steal(
        &self,
        thieves: Thieves<'_, impl Workers>,
        thread: usize,
        allowed: &dyn Fn(&Task) -> bool,
    ) -> Option<Task> {
        let mut more = SmallVec::<[Task; MAX_STOLEN]>::new();
        let mut oldest = |tasks: &mut VecDeque<Task>| {
            let first = *tasks.front().filter(|task| allowed(task))?;
            let next = tasks.iter().take((tasks.len() / 2).min(MAX_STOLEN)).skip(1);
            more.extend(
                next.take_while(|task| task.group == first.group && allowed(task))
                    .copied(),
            );
            tasks.drain(..=more.len());
            Some(first)
        };
        let first = self.all(thread).find_map(|deque| deque.take(&mut oldest))?;
        if more.is_empty() {
            return Some(first);
        }
        let is_queued = self.own(thread).change(|tasks| {
            let has_room = tasks.try_reserve(more.len()).is_ok();
            has_room.then(|| tasks.extend(more.iter().rev())).is_some()
        });
        if is_queued {
            self.announce(thieves);
        } else {
            // Without memory to queue them, this thread runs them now.
            more.iter_mut().for_each(Task::run);
            // SAFETY: they have just run.
            unsafe { self.finish(first.group, more.len()) };
        }
        Some(first)
    }

    /// Counts `count` tasks of `group` as ended.
    ///
    /// # Safety
    /// This thread has run them, and not yet counted them.
    #[inline]
    unsafe fn finish(&self, group: *const Pending, count: usize) {
        // SAFETY: a group outlives its pending tasks, and is not touched after this.
        if unsafe { &(*group).0 }.fetch_sub(count, SeqCst) == count {
            self.wake_sleepers();
        }
    }

    /// What a worker does when tasks can be stolen: runs them until it finds none.
    pub(crate) fn work(&self, thieves: Thieves<'_, impl Workers>) {
        let (thread, limit) = (thread_number(), thieves.1.limit());
        let must_leave = || thieves.1.limit() < limit;
        while let Some(mut task) = self.find(thieves, thread, |_| true) {
            let (group, next_theft) = (task.group, Instant::now() + STEAL_INTERVAL);
            task.run();
            // A run of one group's tasks is counted once: the group cannot end before the last.
            let mut count = 1;
            let is_next = |task: &Task| task.group == group && !must_leave();
            while let Some(mut task) = self.own(thread).take_newest(is_next) {
                task.run();
                count += 1;
            }
            // SAFETY: they have just run.
            unsafe { self.finish(group, count) };
            if must_leave() {
                return;
            }
            while self.own(thread).length.load(Relaxed) == 0 && Instant::now() < next_theft {
                hint::spin_loop();
            }
        }
        thieves.0.notify_nothing_to_steal();
        fence(SeqCst);
        if self.all(thread).any(|deque| deque.length.load(Relaxed) > 0) {
            thieves.0.notify_stealable(thieves.1);
        }
    }

    #[inline]
    pub(crate) fn work_until_done(&self, thieves: Thieves<'_, impl Workers>, group: &Pending) {
        let thread = thread_number();
        let own = Position::current(thread);
        let allowed = |task: &Task| {
            ptr::eq(task.group, group)
                || (task.position.root == own.root && task.position.depth > own.depth)
        };
        let run = |task: &mut Task| {
            task.run();
            // SAFETY: it has just run.
            unsafe { self.finish(task.group, 1) };
        };
        // Most often nobody has stolen the group's tasks.
        while let Some(task) = &mut self.own(thread).take_newest(allowed) {
            run(task);
            if group.is_done() {
                return;
            }
        }
        let (mut backoff, mut were_buried) = (CallerSpin::new(|| None), false);
        while !group.is_done() {
            let mut task = self.find(thieves, thread, allowed);
            if task.is_none() && (were_buried || !backoff.spin()) {
                task = self.search_or_sleep(thread, group, &allowed);
                were_buried = task.is_some();
                backoff.reset();
            }
            if let Some(task) = &mut task {
                run(task);
                backoff.reset();
            }
        }
    }

    /// Takes an `allowed` task from anywhere in a deque. If there is none, sleeps until a task is
    /// queued or a group ends.
    #[cold]
    fn search_or_sleep(
        &self,
        thread: usize,
        group: &Pending,
        allowed: &dyn Fn(&Task) -> bool,
    ) -> Option<Task> {
        let guard = lock(&self.sleep_lock);
        self.sleepers.fetch_add(1, Relaxed);
        fence(SeqCst);
        let any = |tasks: &mut VecDeque<Task>| tasks.remove(tasks.iter().position(allowed)?);
        let task = self.all(thread).find_map(|deque| deque.take(any));
        if task.is_none() && !group.is_done() {
            drop(self.changed.wait(guard));
        }
        self.sleepers.fetch_sub(1, Relaxed);
        task
    }
}

#[cfg(test)]
mod tests {
    use std::alloc::{GlobalAlloc, Layout, System};

    use super::*;

    thread_local!(static IS_EXHAUSTED: Cell<bool> = const { Cell::new(false) });

    /// Refuses every request of a thread that has set `IS_EXHAUSTED`.
    struct Exhaustible;

    #[global_allocator]
    static ALLOCATOR: Exhaustible = Exhaustible;

    // SAFETY: a request is refused, or goes to `System` unchanged.
    unsafe impl GlobalAlloc for Exhaustible {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            match IS_EXHAUSTED.get() {
                true => ptr::null_mut(),
                // SAFETY: the caller's promises are the ones that `System` asks for.
                false => unsafe { System.alloc(layout) },
            }
        }

        unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
            // SAFETY: `start` came from `System`, with this layout.
            unsafe { System.dealloc(start, layout) }
        }
    }

    struct NoWorkers;

    impl Workers for NoWorkers {
        fn limit(&self) -> u32 {
            0
        }

        fn wake(&self, _awake: u32) -> bool {
            false
        }

        fn run_task(&self) {}
    }

    #[test]
    fn a_thief_with_no_memory_runs_each_task_that_it_took_once() {
        static RUNS: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; 16];
        extern "C" fn count(_: *mut c_void, index: usize) {
            RUNS[index].fetch_add(1, Relaxed);
        }
        let (deques, group) = (Deques::default(), Pending::default());
        let thieves = (&Registry::default(), &NoWorkers);
        for index in 0..RUNS.len() {
            let call = Call::Plain(count, ptr::null_mut(), index);
            // SAFETY: any thread may count, and the group is done before it is dropped.
            unsafe { deques.push(thieves, &group, call) }.unwrap();
        }
        let other_thread = thread_number() + 1;
        let steal = || deques.steal(thieves, other_thread, &|_| true);
        scoped::with_value(&IS_EXHAUSTED, true, steal)
            .unwrap()
            .run();
        // SAFETY: it has just run.
        unsafe { deques.finish(&group, 1) };
        assert_eq!(group.0.load(Relaxed), RUNS.len() / 2);
        deques.work_until_done(thieves, &group);
        assert!(RUNS.iter().all(|runs| runs.load(Relaxed) == 1));
    }
}
