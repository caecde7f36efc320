//! Status numbers.

use bedplate_base::error::ErrorKind;

/// BEDPLATE_OK or one of the BEDPLATE_ERROR_ numbers.
pub type bedplate_status = i32;

/// Success.
pub const BEDPLATE_OK: bedplate_status = 0;
/// A pointer that must not be null was null.
pub const BEDPLATE_ERROR_NULL_POINTER: bedplate_status = 1;
/// An argument or option has a value that makes no sense here.
pub const BEDPLATE_ERROR_INVALID_ARGUMENT: bedplate_status = 2;
/// An output buffer is shorter than the result.
pub const BEDPLATE_ERROR_BUFFER_TOO_SMALL: bedplate_status = 3;
/// An id or index lies outside what it selects from.
pub const BEDPLATE_ERROR_INDEX_OUT_OF_RANGE: bedplate_status = 4;
/// An element or argument type is not one that this call takes.
pub const BEDPLATE_ERROR_TYPE_MISMATCH: bedplate_status = 5;
/// A file, or a named item inside one, does not exist.
pub const BEDPLATE_ERROR_NOT_FOUND: bedplate_status = 6;
/// The system does not let this process read or write there.
pub const BEDPLATE_ERROR_PERMISSION_DENIED: bedplate_status = 7;
/// Any other failure of the operating system; see bedplate_last_errno.
pub const BEDPLATE_ERROR_IO: bedplate_status = 8;
/// A file or byte string ends before the data that it promises.
pub const BEDPLATE_ERROR_TRUNCATED: bedplate_status = 9;
/// A file or byte string is not in the expected format.
pub const BEDPLATE_ERROR_BAD_FORMAT: bedplate_status = 10;
/// The input is valid, but this library or this machine cannot serve it.
pub const BEDPLATE_ERROR_UNSUPPORTED: bedplate_status = 11;
/// A size or nesting depth is past a documented limit.
pub const BEDPLATE_ERROR_LIMIT_EXCEEDED: bedplate_status = 12;
/// Memory for the job could not be had.
pub const BEDPLATE_ERROR_OUT_OF_MEMORY: bedplate_status = 13;
/// A wait ran out of time.
pub const BEDPLATE_ERROR_TIMEOUT: bedplate_status = 14;
/// The request was cancelled, or the call interrupted, before it finished.
pub const BEDPLATE_ERROR_CANCELLED: bedplate_status = 15;
/// The work was under way in the parent when this process forked.
pub const BEDPLATE_ERROR_FORKED: bedplate_status = 16;
/// A kernel's source was refused, or the build of a kernel or an adapter failed.
pub const BEDPLATE_ERROR_COMPILE: bedplate_status = 17;
/// A kernel did something invalid while running.
pub const BEDPLATE_ERROR_KERNEL_FAULT: bedplate_status = 18;
/// A device is missing or has failed.
pub const BEDPLATE_ERROR_DEVICE: bedplate_status = 19;
/// A bug in this library stopped the call.
pub const BEDPLATE_ERROR_INTERNAL: bedplate_status = 20;
/// The writer of a generation has said that it failed; the message ends with its reason.
pub const BEDPLATE_ERROR_GENERATION_FAILED: bedplate_status = 21;

pub(super) fn status_of(kind: ErrorKind) -> bedplate_status {
    match kind {
        ErrorKind::NullPointer => BEDPLATE_ERROR_NULL_POINTER,
        ErrorKind::InvalidArgument => BEDPLATE_ERROR_INVALID_ARGUMENT,
        ErrorKind::BufferTooSmall => BEDPLATE_ERROR_BUFFER_TOO_SMALL,
        ErrorKind::IndexOutOfRange => BEDPLATE_ERROR_INDEX_OUT_OF_RANGE,
        ErrorKind::TypeMismatch => BEDPLATE_ERROR_TYPE_MISMATCH,
        ErrorKind::NotFound => BEDPLATE_ERROR_NOT_FOUND,
        ErrorKind::PermissionDenied => BEDPLATE_ERROR_PERMISSION_DENIED,
        ErrorKind::Io => BEDPLATE_ERROR_IO,
        ErrorKind::Truncated => BEDPLATE_ERROR_TRUNCATED,
        ErrorKind::BadFormat => BEDPLATE_ERROR_BAD_FORMAT,
        ErrorKind::Unsupported => BEDPLATE_ERROR_UNSUPPORTED,
        ErrorKind::LimitExceeded => BEDPLATE_ERROR_LIMIT_EXCEEDED,
        ErrorKind::OutOfMemory => BEDPLATE_ERROR_OUT_OF_MEMORY,
        ErrorKind::Timeout => BEDPLATE_ERROR_TIMEOUT,
        ErrorKind::Cancelled => BEDPLATE_ERROR_CANCELLED,
        ErrorKind::Forked => BEDPLATE_ERROR_FORKED,
        ErrorKind::Compile => BEDPLATE_ERROR_COMPILE,
        ErrorKind::KernelFault => BEDPLATE_ERROR_KERNEL_FAULT,
        ErrorKind::Device => BEDPLATE_ERROR_DEVICE,
        ErrorKind::Internal => BEDPLATE_ERROR_INTERNAL,
        ErrorKind::GenerationFailed => BEDPLATE_ERROR_GENERATION_FAILED,
    }
}
