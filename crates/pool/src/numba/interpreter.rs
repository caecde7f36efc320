//! The functions of Python and Numba that the layer calls. The library is linked to neither.

use std::ffi::{c_int, c_uint, c_void};

use bedplate_base::fork::ForkSafeMutex;
use bedplate_base::once::OnceCell;

use super::gil::may_take_the_gil;

pub(super) type Object = *mut c_void;

/// Functions of the running interpreter, from CPython's stable ABI unless they say otherwise.
#[derive(Clone, Copy)]
pub struct Interpreter {
    /// `PyGILState_Ensure`.
    pub gil_ensure: unsafe extern "C-unwind" fn() -> c_int,
    /// `PyGILState_Release`.
    pub gil_release: unsafe extern "C" fn(c_int),
    /// `PyErr_Occurred`.
    pub error_occurred: unsafe extern "C" fn() -> Object,
    /// `PyErr_Fetch`.
    pub error_fetch: unsafe extern "C" fn(*mut Object, *mut Object, *mut Object),
    /// `PyErr_Restore`.
    pub error_restore: unsafe extern "C" fn(Object, Object, Object),
    /// `PyEval_GetFrame`.
    pub current_frame: unsafe extern "C" fn() -> Object,
    /// `Py_DecRef`.
    pub drop_reference: unsafe extern "C" fn(Object),
    /// Runs the signal handlers if this is the main thread. True if one raised, and Python is to
    /// raise that as soon as it runs again.
    pub run_signal_handlers: fn() -> bool,
    /// Numba's own functions for this thread's generator states.
    pub generators: Option<Generators>,
    /// Whether the `data` of every `prange` is null or a description.
    pub describes_loops: bool,
    /// For a Python before 3.12.
    pub thread_states: Option<ThreadStates>,
}

/// What it takes to give a thread its Python state.
#[derive(Clone, Copy)]
pub struct ThreadStates {
    /// `PyGILState_GetThisThreadState`.
    pub current: unsafe extern "C" fn() -> Object,
    /// `PyThreadState_New`.
    pub new: unsafe extern "C" fn(Object) -> Object,
    /// `PyInterpreterState_Main`.
    pub main_interpreter: unsafe extern "C" fn() -> Object,
    /// `PyTraceMalloc_Untrack`.
    pub untrack: unsafe extern "C" fn(c_uint, usize) -> c_int,
}

impl Interpreter {
    /// `PyGILState_Ensure`, made safe against a fork.
    ///
    /// A worker's first call makes it a thread state, which locks Python's list of them without the
    /// GIL. Before 3.12, a child that is forked just then waits on that lock for ever. So the state
    /// is made here while forks wait (python/cpython#112275).
    #[inline]
    pub(super) fn ensure_gil(&self) -> c_int {
        const NOT_TRACING: c_int = -2;
        const ALREADY_LOCKED: c_int = 0;
        static MAKING: ForkSafeMutex<()> = ForkSafeMutex::new(());
        // SAFETY: `connect` was promised Python's functions, and only the release needs the GIL.
        unsafe {
            let has_made_state = self.thread_states.is_some_and(|states| {
                // Under tracemalloc an allocation waits for the GIL, which a waiting fork holds.
                (states.current)().is_null()
                    && (states.untrack)(0, 0) == NOT_TRACING
                    && !(states.main_interpreter)().is_null()
                    && MAKING.with(|()| !(states.new)((states.main_interpreter)()).is_null())
            });
            let state = may_take_the_gil(|| (self.gil_ensure)());
            if has_made_state {
                // A new state counts as one use. Giving that up lets the caller's release delete it.
                (self.gil_release)(ALREADY_LOCKED);
            }
            state
        }
    }
}

/// `numba_get_np_random_state` and `numba_get_py_random_state`.
pub type Generators = [unsafe extern "C-unwind" fn() -> *mut c_void; 2];

static INTERPRETER: OnceCell<Interpreter> = OnceCell::new();

/// Lets [`run`](super::run) use Python. Only the first call has any effect.
///
/// # Safety
/// The functions are the running interpreter's, and `describes_loops` is true to its word.
pub unsafe fn connect(interpreter: Interpreter) {
    INTERPRETER.get_or_init(|| interpreter);
}

#[inline]
pub(super) fn interpreter() -> Option<&'static Interpreter> {
    INTERPRETER.get()
}
