//! The one place where errors and panics become a status and a per-thread message.

use bedplate_base::error::Result;
use bedplate_base::thread::Uncancellable;
use bedplate_base::unwind;

use super::host_check;
use super::last_error::record;
use super::status::{BEDPLATE_OK, bedplate_status};

/// The body of a function that returns a status.
#[inline]
pub(super) fn status(body: impl FnOnce() -> Result<()>) -> bedplate_status {
    let _uncancellable = Uncancellable::begin();
    host_check::apply(|| brief_status(body))
}

/// [`status`] for a `body` that is too short to be worth more, and does not wait or touch a file.
#[inline]
pub(super) fn brief_status(body: impl FnOnce() -> Result<()>) -> bedplate_status {
    // A status passes through the catch in a register, where a `Result` would be copied.
    unwind::catch_payload(|| body().map_or_else(record, |()| BEDPLATE_OK))
        .unwrap_or_else(|payload| record(unwind::describe(payload)))
}

/// The body of a function that returns something else, and `fallback` after a failure.
///
/// For speed it does not disable `pthread_cancel`, so `body` must not wait or touch a file.
#[inline]
pub(super) fn value_or<T>(fallback: T, body: impl FnOnce() -> Result<T>) -> T {
    unwind::catch(body).unwrap_or_else(|error| {
        record(error);
        fallback
    })
}

/// The body of a `_free` function.
pub(super) fn free<T>(handle: Option<Box<T>>) {
    status(|| {
        drop(handle);
        Ok(())
    });
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::ffi::last_error::bedplate_last_error;
    use crate::ffi::status::BEDPLATE_ERROR_INTERNAL;

    #[test]
    fn a_panic_stops_here_and_becomes_a_status_with_its_message() {
        let message = || {
            // SAFETY: the text is never null, and is copied before the next failure.
            let text = unsafe { CStr::from_ptr(bedplate_last_error()) };
            text.to_str().map(str::to_owned)
        };
        assert_eq!(status(|| panic!("first")), BEDPLATE_ERROR_INTERNAL);
        assert!(message().unwrap().contains("first"));
        assert_eq!(value_or(7, || panic!("second")), 7);
        assert!(message().unwrap().contains("second"));
    }
}
