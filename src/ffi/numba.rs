//! The functions that the Python package hands to Numba in place of those in `pool`.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;

use bedplate_pool::numba;

use super::pool::{checked_loop, checked_space, threads_or_default};
use super::status::bedplate_status;
use super::{guard, pointers, python_signals};

/// Functions of the running Python interpreter. None up to `drop_reference` may be null.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_numba_interpreter {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// PyGILState_Ensure.
    pub gil_ensure: Option<unsafe extern "C-unwind" fn() -> c_int>,
    /// PyGILState_Release.
    pub gil_release: Option<unsafe extern "C" fn(c_int)>,
    /// PyErr_Occurred.
    pub error_occurred: Option<unsafe extern "C" fn() -> *mut c_void>,
    /// PyErr_Fetch.
    pub error_fetch:
        Option<unsafe extern "C" fn(*mut *mut c_void, *mut *mut c_void, *mut *mut c_void)>,
    /// PyErr_Restore.
    pub error_restore: Option<unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void)>,
    /// PyEval_GetFrame.
    pub current_frame: Option<unsafe extern "C" fn() -> *mut c_void>,
    /// Py_DecRef.
    pub drop_reference: Option<unsafe extern "C" fn(*mut c_void)>,
    /// Numba's numba_get_np_random_state, or null.
    pub numpy_random_state: Option<unsafe extern "C-unwind" fn() -> *mut c_void>,
    /// Numba's numba_get_py_random_state, or null.
    pub python_random_state: Option<unsafe extern "C-unwind" fn() -> *mut c_void>,
    /// Not 0 if the `data` of every loop over a schedule is null or the Python package's
    /// description of that loop.
    pub describes_loops: usize,
    /// PyGILState_GetThisThreadState. This and the next three are for a Python before 3.12, and are
    /// used only if none is null.
    pub state_of_thread: Option<unsafe extern "C" fn() -> *mut c_void>,
    /// PyThreadState_New.
    pub state_new: Option<unsafe extern "C" fn(*mut c_void) -> *mut c_void>,
    /// PyInterpreterState_Main.
    pub state_of_interpreter: Option<unsafe extern "C" fn() -> *mut c_void>,
    /// PyTraceMalloc_Untrack.
    pub untrack: Option<unsafe extern "C" fn(c_uint, usize) -> c_int>,
}

// SAFETY: `repr(C)`, and every field is a word that may hold anything.
unsafe impl pointers::Extensible for bedplate_numba_interpreter {}

/// Lets bedplate_numba_parallel_for carry Python exceptions from workers to its caller.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_numba_connect(
    interpreter: *const bedplate_numba_interpreter,
) -> bedplate_status {
    guard::status(|| {
        // SAFETY: the caller promises `struct_size` bytes.
        let given = unsafe { pointers::read_struct(interpreter, "interpreter") }?;
        let thread_states = || {
            Some(numba::ThreadStates {
                current: given.state_of_thread?,
                new: given.state_new?,
                main_interpreter: given.state_of_interpreter?,
                untrack: given.untrack?,
            })
        };
        let interpreter = numba::Interpreter {
            gil_ensure: pointers::required(given.gil_ensure, "interpreter->gil_ensure")?,
            gil_release: pointers::required(given.gil_release, "interpreter->gil_release")?,
            error_occurred: pointers::required(
                given.error_occurred,
                "interpreter->error_occurred",
            )?,
            error_fetch: pointers::required(given.error_fetch, "interpreter->error_fetch")?,
            error_restore: pointers::required(given.error_restore, "interpreter->error_restore")?,
            current_frame: pointers::required(given.current_frame, "interpreter->current_frame")?,
            drop_reference: pointers::required(
                given.drop_reference,
                "interpreter->drop_reference",
            )?,
            run_signal_handlers: python_signals::run_handlers_for_numba,
            generators: (given.numpy_random_state.zip(given.python_random_state)).map(Into::into),
            describes_loops: given.describes_loops != 0,
            thread_states: thread_states(),
        };
        // SAFETY: the caller promises that these are the running interpreter's functions.
        unsafe { numba::connect(interpreter) };
        Ok(())
    })
}

/// Stands in for Numba's numba_gil_ensure, after bedplate_numba_connect. It stores the result of
/// PyGILState_Ensure in `state`.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_numba_gil_ensure(state: Option<&mut MaybeUninit<c_int>>) {
    // Python never cancels its threads.
    guard::value_or((), || {
        let state = pointers::required(state, "state")?;
        state.write(numba::ensure_gil().unwrap_or_default());
        Ok(())
    });
}

/// Stands in for Numba's numba_gil_release, after bedplate_numba_connect. `state` points to the
/// result of the matching PyGILState_Ensure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_numba_gil_release(state: Option<&c_int>) {
    // Python never cancels its threads.
    guard::value_or((), || {
        let state = *pointers::required(state, "state")?;
        // SAFETY: the caller promises what the comment above describes.
        unsafe { numba::release_gil(state) };
        Ok(())
    });
}

/// For the Python package, with the GIL held: sets the exception that made this thread's last
/// described loop fail, if there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_numba_restore_exception() {
    // SAFETY: the caller promises the GIL.
    unsafe { numba::restore_exception() };
}

/// Stands in for Numba's numba_get_np_random_state: in a loop, each thread id has a generator.
/// Null unless bedplate_numba_connect was given Numba's own functions.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_numba_get_numpy_random_state() -> *mut c_void {
    numba::random_state(numba::Generator::NumPy)
}

/// The same for numba_get_py_random_state.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_numba_get_python_random_state() -> *mut c_void {
    numba::random_state(numba::Generator::Python)
}

/// bedplate_parallel_for, except that a loop whose last argument feeds another (`ufunc.reduce`,
/// `accumulate`) runs in order, that a `prange`'s schedule of one row is cut up as it runs, and that
/// a Python exception or Ctrl-C stops the loop and reaches its caller.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_numba_parallel_for(
    kernel: *mut c_void,
    args: *mut *mut c_char,
    dimensions: *mut usize,
    steps: *mut usize,
    data: *mut c_void,
    inner_ndim: usize,
    array_count: usize,
    num_threads: c_int,
) {
    // Python never cancels its threads.
    guard::value_or((), || {
        // SAFETY: the caller promises what `bedplate_parallel_for` asks for.
        let work = unsafe {
            checked_loop(
                kernel,
                args,
                dimensions,
                steps,
                data,
                inner_ndim,
                array_count,
            )
        }?;
        numba::run(work, threads_or_default(num_threads));
        Ok(())
    });
}

/// bedplate_get_sched_size, except that with no chunk size it gives one row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_numba_get_sched_size(
    num_threads: usize,
    ndim: usize,
    starts: *const isize,
    ends: *const isize,
) -> usize {
    guard::value_or(0, || {
        // SAFETY: the caller promises `ndim` of each.
        let space = unsafe { checked_space(ndim, starts, ends) }?;
        Ok(numba::row_count(space, num_threads))
    })
}
