//! Ending a generation, and clearing its files away.

use std::ffi::{CStr, c_char};

use bedplate_base::error::Result;
use bedplate_save::Generation;
use bedplate_save::marker::Ending;

use super::direct::{bedplate_save_options, given_options};
use crate::ffi::status::bedplate_status;
use crate::ffi::{guard, pointers};

/// # Safety
/// As for [`pointers::path`].
pub(super) unsafe fn generation(
    file_path: *const c_char,
    rank: i64,
    batch: i32,
) -> Result<Generation> {
    // SAFETY: the caller's promise is passed on.
    let prefix = unsafe { pointers::path(file_path, "file_path") }?;
    Ok(Generation::new(prefix, rank, batch))
}

/// A message that is not UTF-8 is mended, since refusing it would leave the readers waiting.
///
/// # Safety
/// `error` is null or a string.
pub(super) unsafe fn ending(last_step: i64, error: *const c_char) -> Result<Ending> {
    // SAFETY: not null, and the caller promises the rest.
    let message = (!error.is_null()).then(|| unsafe { CStr::from_ptr(error) }.to_string_lossy());
    Ending::new(last_step, message.as_deref())
}

/// Tells step readers that no step comes after `last_step`, which is -1 or more.
///
/// With a null `error`, a reader ends after that step. Otherwise it gives
/// BEDPLATE_ERROR_GENERATION_FAILED with that text, cut to 64 KiB, once it has read the steps that
/// are there. The marker is a hidden file beside the steps, and is always saved atomically.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_save_finish(
    batch_idx: i32,
    last_step: i64,
    file_path: *const c_char,
    rank_id: i64,
    error: *const c_char,
    options: *const bedplate_save_options,
) -> bedplate_status {
    // SAFETY: the caller promises a string, a string or null, and options or null.
    guard::status(|| unsafe {
        let generation = generation(file_path, rank_id, batch_idx)?;
        generation.finish(&ending(last_step, error)?, given_options(options)?)
    })
}

/// Removes every step's file for these arguments, and their marker, as an earlier run may have left
/// them. Call it before the writer and the readers start. The folder need not exist.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_save_clear(
    batch_idx: i32,
    file_path: *const c_char,
    rank_id: i64,
) -> bedplate_status {
    // SAFETY: the caller promises a string.
    guard::status(|| unsafe { generation(file_path, rank_id, batch_idx) }?.clear())
}
