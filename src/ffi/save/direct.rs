//! Saves that are done when they return.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

use bedplate_base::error::{Result, bail};
use bedplate_save::format::{ElementType, Tensor};
use bedplate_save::{self as save, Indices, Protocol, SaveOptions};

use crate::ffi::dtype::{self, bedplate_dtype};
use crate::ffi::guard;
use crate::ffi::pointers::{self, Extensible};
use crate::ffi::status::bedplate_status;

/// How a reader learns that a file is complete: one of the BEDPLATE_SAVE_ numbers.
pub type bedplate_save_protocol = i32;

/// The name appears only once the file is complete. A failed save leaves the previous file whole.
pub const BEDPLATE_SAVE_ATOMIC: bedplate_save_protocol = 0;
/// The original's way: the file is written under its name, and byte 0 turns from '0' to '1' last.
/// It keeps the inode and follows a symbolic link, but a save that fails loses the previous file.
pub const BEDPLATE_SAVE_IN_PLACE: bedplate_save_protocol = 1;

/// How to save.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_save_options {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// How a reader learns that the file is complete.
    pub protocol: bedplate_save_protocol,
    /// Not 0: sync the file, its folder and any folders made for it, so that it survives a crash.
    pub durable: i32,
}

// SAFETY: `repr(C)`, starts with its size, and holds only integers, with no padding.
unsafe impl Extensible for bedplate_save_options {}

/// # Safety
/// As for [`pointers::read_options`].
pub(super) unsafe fn given_options(options: *const bedplate_save_options) -> Result<SaveOptions> {
    // SAFETY: the caller's promise is passed on.
    let options = unsafe { pointers::read_options(options, "options") }?;
    save_options(options.protocol, options.durable)
}

pub(super) fn save_options(protocol: bedplate_save_protocol, durable: i32) -> Result<SaveOptions> {
    let protocol = match protocol {
        BEDPLATE_SAVE_ATOMIC => Protocol::Atomic,
        BEDPLATE_SAVE_IN_PLACE => Protocol::InPlace,
        other => bail!(
            InvalidArgument,
            "options->protocol is {other}; pass BEDPLATE_SAVE_ATOMIC or BEDPLATE_SAVE_IN_PLACE"
        ),
    };
    Ok(SaveOptions {
        protocol,
        durable: durable != 0,
    })
}

/// # Safety
/// `x` is null or points to `count` elements of `dtype` that stay unchanged for `'a`.
pub(super) unsafe fn tensor<'a>(
    x: *const c_void,
    count: usize,
    dtype: bedplate_dtype,
) -> Result<Tensor<'a>> {
    let element_type = ElementType::new(dtype::from_c(dtype, "dtype")?)?;
    // SAFETY: the caller's promise is passed on.
    let data = unsafe { pointers::bytes_of(x, count, element_type.dtype().size(), "x") }?;
    Ok(Tensor { element_type, data })
}

/// # Safety
/// As for [`pointers::path`].
pub(super) unsafe fn full_name(
    file_path: *const c_char,
    rank: i64,
    batch: i32,
    step: i64,
) -> Result<PathBuf> {
    // SAFETY: the caller's promise is passed on.
    let prefix = unsafe { pointers::path(file_path, "file_path") }?;
    Ok(save::output_path(prefix, Indices { rank, batch, step }))
}

/// Saves the `count` elements at `x` for another process, atomically, making missing folders.
///
/// The file's name is `file_path`, then _rank_R, _batch_B and _step_S, each left out if its number
/// is negative. `dtype` must be float32, int64 or int32. Unless null, `out` receives a copy of the
/// elements after a successful save; it may be `x`. A file over the process's size limit is an
/// error (EFBIG), and raises no SIGXFSZ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_save_with_output(
    x: *const c_void,
    count: usize,
    dtype: bedplate_dtype,
    batch_idx: i32,
    step_idx: i64,
    file_path: *const c_char,
    rank_id: i64,
    out: *mut c_void,
) -> bedplate_status {
    // SAFETY: the caller's promises are passed on.
    unsafe {
        bedplate_save_with_options(
            x,
            count,
            dtype,
            batch_idx,
            step_idx,
            file_path,
            rank_id,
            out,
            ptr::null(),
        )
    }
}

/// bedplate_save_with_output, in place or durably if `options` say so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_save_with_options(
    x: *const c_void,
    count: usize,
    dtype: bedplate_dtype,
    batch_idx: i32,
    step_idx: i64,
    file_path: *const c_char,
    rank_id: i64,
    out: *mut c_void,
    options: *const bedplate_save_options,
) -> bedplate_status {
    guard::status(|| {
        // SAFETY: the caller promises the elements, a string and options.
        let (tensor, path, options) = unsafe {
            (
                tensor(x, count, dtype)?,
                full_name(file_path, rank_id, batch_idx, step_idx)?,
                given_options(options)?,
            )
        };
        let length = tensor.data.len();
        save::save(&path, tensor, options)?;
        if !out.is_null() && length > 0 {
            // SAFETY: the caller promises `length` bytes at both, and `copy` lets them overlap.
            unsafe { ptr::copy(x.cast::<u8>(), out.cast(), length) };
        }
        Ok(())
    })
}

/// The name that bedplate_save_with_output gives the file for these arguments, with no final NUL.
///
/// `needed` receives the name's length, also on BEDPLATE_ERROR_BUFFER_TOO_SMALL. Pass a null
/// `buffer` and a `capacity` of 0 to ask for the length alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_output_path(
    batch_idx: i32,
    step_idx: i64,
    file_path: *const c_char,
    rank_id: i64,
    buffer: *mut c_char,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> bedplate_status {
    // SAFETY: the caller promises a string, and room for `capacity` bytes.
    guard::status(|| unsafe {
        let path = full_name(file_path, rank_id, batch_idx, step_idx)?;
        pointers::copy_out(path.as_os_str().as_bytes(), buffer.cast(), capacity, needed)
    })
}
