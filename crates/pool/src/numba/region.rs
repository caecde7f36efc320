//! One run of a Numba loop: whether it is to stop, and where it is nested.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::description::Description;
use super::exceptions::ExceptionSlot;
use super::gil::may_take_the_gil;
use super::interpreter::interpreter;
use super::random::IdGenerators;
use crate::partition::Monitor;
use crate::scoped;

/// Running the signal handlers takes the GIL, for which another thread may make us wait 5 ms.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    /// The innermost call of a kernel on this thread, or null.
    static CURRENT: Cell<*const Frame<'static>> = const { Cell::new(ptr::null()) };
    /// It outlasts a loop, so that compiled code that runs many short ones can be interrupted too.
    static NEXT_SIGNAL_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(super) struct Region<'a> {
    /// The loop and the thread id of the kernel that started this one.
    parent: Option<(&'a Region<'a>, usize)>,
    /// The random generators of the thread that started the outermost loop.
    root_generators: Option<&'a IdGenerators>,
    /// Whether the code that started the loop is ready for it to end early without an exception.
    is_interruptible: bool,
    /// Set by any thread. Relaxed: the caller acts on it only after the workers have left.
    failed: AtomicBool,
    pub exception: ExceptionSlot,
}

/// A thread's call of a kernel.
pub(super) struct Frame<'a> {
    pub region: &'a Region<'a>,
    pub id: usize,
    /// Whether an exception was left on this thread, for Python code that may have caught it.
    pub may_have_raised: Cell<bool>,
    /// What [`Frame::generators`] gave, once it has been asked.
    generators: Cell<Option<Option<&'a IdGenerators>>>,
}

/// Calls `read` with this thread's innermost frame, if it is running a kernel.
#[inline]
pub(super) fn with_frame<T>(read: impl FnOnce(Option<&Frame<'_>>) -> T) -> T {
    // SAFETY: a frame is current only while `Region::enter`, further up this stack, owns it.
    read(unsafe { CURRENT.get().as_ref() })
}

impl<'a> Frame<'a> {
    /// Whether the loop has failed. It is for between two calls of the kernel.
    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.collect_exception();
        self.region.has_failed()
    }

    #[inline]
    fn collect_exception(&self) {
        if self.may_have_raised.take() && self.region.exception.collect() {
            self.region.fail();
        }
    }

    /// The generators of this thread id. `None` stands for the calling thread's own.
    #[inline]
    pub(super) fn generators(&self) -> Option<&'a IdGenerators> {
        let generators =
            (self.generators.get()).unwrap_or_else(|| self.region.generators_in_use(self.id));
        self.generators.set(Some(generators));
        generators
    }
}

impl<'a> Region<'a> {
    /// # Safety
    /// The result does not outlive the call that this thread is making into the pool.
    #[inline]
    pub(super) unsafe fn begin(is_interruptible: bool) -> Self {
        // SAFETY: the current frame belongs to a caller of this function, and outlasts the region.
        let frame = unsafe { CURRENT.get().cast::<Frame<'a>>().as_ref() };
        Self {
            parent: frame.map(|frame| (frame.region, frame.id)),
            // SAFETY: the region ends before this thread does.
            root_generators: frame.map_or_else(
                || unsafe { IdGenerators::root() },
                |it| it.region.root_generators,
            ),
            is_interruptible,
            failed: AtomicBool::new(false),
            exception: ExceptionSlot::default(),
        }
    }

    /// Runs `kernel` as thread `id` of this loop.
    #[inline]
    pub(super) fn enter(&self, id: usize, kernel: impl FnOnce(&Frame<'_>)) {
        let frame = Frame {
            region: self,
            id,
            may_have_raised: Cell::new(false),
            generators: Cell::new(None),
        };
        scoped::with_value(&CURRENT, ptr::from_ref(&frame).cast(), || {
            may_take_the_gil(|| kernel(&frame));
        });
        frame.collect_exception();
    }

    /// Stops the loop, and the loops inside it.
    pub(super) fn fail(&self) {
        self.failed.store(true, Ordering::Relaxed);
    }

    #[inline]
    fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// Tells the code that started the loop if it ended early.
    #[inline]
    pub(super) fn end(&self, description: Option<Description<'_>>) {
        if !self.is_stopped() {
            return;
        }
        match description {
            Some(description) => {
                self.exception.hold_for_this_thread();
                description.fail();
            }
            None => self.exception.raise(),
        }
    }

    /// Whether a loop of the thread that started all this has drawn random numbers on a worker's id.
    #[inline]
    pub(super) fn has_generators(&self) -> bool {
        self.root_generators.is_some_and(IdGenerators::has_children)
    }

    /// Thread id 0 runs on the loop's caller, and goes on with the caller's generators.
    fn generators_in_use(&self, id: usize) -> Option<&'a IdGenerators> {
        match id {
            0 => (self.parent).and_then(|(parent, id)| parent.generators_in_use(id)),
            _ => self.generators(id),
        }
    }

    fn generators(&self, id: usize) -> Option<&'a IdGenerators> {
        let outer =
            (self.parent).map_or(self.root_generators, |(parent, id)| parent.generators(id));
        Some(outer?.child(id))
    }
}

impl Monitor for Region<'_> {
    #[inline]
    fn is_stopped(&self) -> bool {
        let outer_is_stopped = || self.parent.is_some_and(|(parent, _)| parent.is_stopped());
        self.has_failed() || (self.is_interruptible && outer_is_stopped())
    }

    fn poll(&self, now: Instant) {
        let due = NEXT_SIGNAL_CHECK.get();
        if due.is_some_and(|due| now < due) || !self.is_interruptible || self.is_stopped() {
            return;
        }
        NEXT_SIGNAL_CHECK.set(Some(now + SIGNAL_INTERVAL));
        let Some(python) = interpreter() else { return };
        // A handler may run loops, which must not share the generators of this one's workers.
        self.enter(0, |_| {
            if (python.run_signal_handlers)() {
                self.fail();
            }
        });
    }
}
