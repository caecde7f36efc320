//! Carrying a Python exception from a worker to the thread that started the loop.
//!
//! A kernel raises by taking the GIL, setting its thread's exception and releasing the GIL. On a
//! worker that release destroys the thread state, and the exception with it. So Numba is given
//! `release_gil` in place of its own helper, which first moves the exception to the loop's
//! [`ExceptionSlot`]. A kernel that does not raise pays nothing, and workers keep no Python state.
//!
//! After a loop with a description, the compiled function fails with an ordinary Numba exception,
//! which compiled code can catch. If that gets as far as Python, [`restore_exception`] supplies the
//! real one.

use std::cell::Cell;
use std::ptr;

use parking_lot::Mutex;

use super::interpreter::{Interpreter, Object, interpreter};

thread_local! {
    /// The exception of the last loop with a description that failed on this thread.
    static HELD: Cell<Option<Exception>> = const { Cell::new(None) };
}

/// Owned references to a type, a value and a traceback, the last two perhaps null.
pub(super) struct Exception([Object; 3]);

// SAFETY: a reference may change threads, and these are used only with the GIL held.
unsafe impl Send for Exception {}

/// The caller of each method must hold the GIL.
impl Exception {
    pub(super) unsafe fn fetch(python: &Interpreter) -> Self {
        let [mut kind, mut value, mut traceback] = [ptr::null_mut(); 3];
        // SAFETY: the GIL is held, and the three places are locals.
        unsafe { (python.error_fetch)(&mut kind, &mut value, &mut traceback) };
        Self([kind, value, traceback])
    }

    pub(super) unsafe fn raise(self, python: &Interpreter) {
        // SAFETY: the GIL is held, and the call takes over the references that `self` owns.
        unsafe { (python.error_restore)(self.0[0], self.0[1], self.0[2]) };
    }

    unsafe fn discard(self, python: &Interpreter) {
        for object in self.0 {
            // SAFETY: the GIL is held, `self` owns the reference, and the call accepts null.
            unsafe { (python.drop_reference)(object) };
        }
    }
}

/// Runs `work` with the GIL held, if there is a Python.
fn with_gil<T>(work: impl FnOnce(&Interpreter) -> T) -> Option<T> {
    let python = interpreter()?;
    // SAFETY: any thread may take the GIL, and the release matches.
    unsafe {
        let state = python.ensure_gil();
        let result = work(python);
        (python.gil_release)(state);
        Some(result)
    }
}

/// Holds the first exception that a loop's kernels raised.
#[derive(Default)]
pub(super) struct ExceptionSlot(Mutex<Option<Exception>>);

impl ExceptionSlot {
    /// Takes this thread's exception, and keeps it if it is the first. Never waits.
    ///
    /// # Safety
    /// The GIL is held.
    pub(super) unsafe fn store(&self, python: &Interpreter) {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            let exception = Exception::fetch(python);
            let rejected = match self.0.try_lock() {
                Some(mut first) if first.is_none() => first.replace(exception),
                _ => Some(exception),
            };
            if let Some(rejected) = rejected {
                rejected.discard(python);
            }
        }
    }

    /// Takes the exception that a kernel left on this thread. False if there is none.
    #[cold]
    pub(super) fn collect(&self) -> bool {
        // SAFETY: the GIL is held.
        let collect = |python: &Interpreter| unsafe {
            let has_raised = !(python.error_occurred)().is_null();
            if has_raised {
                self.store(python);
            }
            has_raised
        };
        with_gil(collect).unwrap_or(false)
    }

    /// Raises what was collected on this thread, unless it has an exception of its own.
    #[cold]
    pub(super) fn raise(&self) {
        let Some(exception) = self.0.lock().take() else {
            return;
        };
        // SAFETY: the GIL is held. Numba's wrapper around the loop has taken it once already, so
        // the thread state, and the exception in it, outlast the release.
        with_gil(|python| unsafe {
            if (python.error_occurred)().is_null() {
                exception.raise(python);
            } else {
                exception.discard(python);
            }
        });
    }

    /// Keeps what was collected for [`restore_exception`].
    #[cold]
    pub(super) fn hold_for_this_thread(&self) {
        let exception = self.0.lock().take();
        if let Some(caught_in_compiled_code) = HELD.replace(exception) {
            // SAFETY: the GIL is held.
            with_gil(|python| unsafe { caught_in_compiled_code.discard(python) });
        }
    }
}

/// Raises on this thread the exception that made its last loop fail, if there is one.
///
/// # Safety
/// The GIL is held, or `connect` has not been called.
pub unsafe fn restore_exception() {
    if let (Some(python), Some(exception)) = (interpreter(), HELD.take()) {
        // SAFETY: the caller's promise is passed on.
        unsafe { exception.raise(python) };
    }
}
