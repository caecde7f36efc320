//! Turning a panic, which is a bug of ours, into an error without printing to the host's stderr.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Result, error};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Set by the one thread that installs the hook. Relaxed: no other data depends on it.
static HOOK_CLAIMED: AtomicBool = AtomicBool::new(false);

/// Runs `work`, and reports a panic in it as an `Internal` error.
#[inline]
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_payload(work).unwrap_or_else(|payload| Err(describe(payload)))
}

/// Runs `work`, and hands back a panic's payload for `resume_unwind` on another thread.
#[inline]
pub fn catch_payload<T>(work: impl FnOnce() -> T) -> Result<T, Box<dyn Any + Send>> {
    if !HOOK_CLAIMED.load(Ordering::Relaxed) {
        install_quiet_hook();
    }
    let was_catching = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(was_catching);
    outcome
}

/// The shared library has its own copy of std, so this hook never sees a host's panics. Where the
/// crate is linked into a Rust program, those go on to the previous hook.
#[cold]
fn install_quiet_hook() {
    if std::thread::panicking() || HOOK_CLAIMED.swap(true, Ordering::Relaxed) {
        return;
    }
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !CATCHING.get() {
            previous(info);
        }
    }));
}

/// The `Internal` error for a panic's payload.
#[cold]
pub fn describe(payload: Box<dyn Any + Send>) -> Error {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let cause = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
    let error = error!(
        Internal,
        "a bug in bedplate stopped this call ({}); please report it",
        cause.unwrap_or("no message")
    );
    if cause.is_none() {
        // Its destructor could panic in turn, and callers rely on `catch` never unwinding.
        std::mem::forget(payload);
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_payload_that_panics_when_dropped_does_not_escape() {
        struct PanicsOnDrop;
        impl Drop for PanicsOnDrop {
            fn drop(&mut self) {
                panic!("a second panic");
            }
        }
        let error = catch::<()>(|| panic::panic_any(PanicsOnDrop)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
    }
}
