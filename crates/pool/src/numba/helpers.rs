//! What compiled code calls in place of Numba's own C helpers.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::exceptions::Exception;
use super::gil::may_take_the_gil;
use super::interpreter::interpreter;
use super::random::Generator;
use super::region::with_frame;

/// `PyGILState_Ensure`, made safe against a fork. `None` before `connect`.
#[inline]
pub fn ensure_gil() -> Option<c_int> {
    Some(interpreter()?.ensure_gil())
}

/// `PyGILState_Release`, saving an exception that would be lost.
///
/// # Safety
/// `connect` has been called, and `state` is from this thread's matching `PyGILState_Ensure`.
#[inline]
pub unsafe fn release_gil(state: c_int) {
    let Some(python) = interpreter() else { return };
    // SAFETY: the GIL is held until the last line.
    unsafe {
        with_frame(|frame| match frame {
            Some(frame) if !(python.error_occurred)().is_null() => {
                let exception = Exception::fetch(python);
                let is_below_python = !(python.current_frame)().is_null();
                exception.raise(python);
                if is_below_python {
                    // Python code inside the kernel may receive it, and may catch it.
                    frame.may_have_raised.set(true);
                } else {
                    frame.region.exception.store(python);
                    frame.region.fail();
                }
            }
            _ => {}
        });
        (python.gil_release)(state);
    }
}

/// The state that the code running on this thread is to draw from. Null before `connect`.
#[inline]
pub fn random_state(generator: Generator) -> *mut c_void {
    let of_this_id = with_frame(|frame| Some(frame?.generators()?.state(generator)));
    let of_this_thread = || {
        let own_state = interpreter()?.generators?[generator as usize];
        // SAFETY: `connect` was promised Numba's function, which any thread may call.
        Some(may_take_the_gil(|| unsafe { own_state() }))
    };
    (of_this_id.or_else(of_this_thread)).unwrap_or(ptr::null_mut())
}
