//! The one error type: a kind for programs and a message for people.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

/// The result of anything in bedplate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each kind is one status of the C interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A pointer that must not be null was null.
    NullPointer,
    /// An argument or option has an invalid value.
    InvalidArgument,
    /// An output buffer is shorter than the result.
    BufferTooSmall,
    /// An id or index is out of range.
    IndexOutOfRange,
    /// An element or argument has the wrong type.
    TypeMismatch,
    /// A file, or a named item inside one, does not exist.
    NotFound,
    /// The system denied access.
    PermissionDenied,
    /// Any other failure of the operating system.
    Io,
    /// The data ends too soon.
    Truncated,
    /// The data is not in the expected format.
    BadFormat,
    /// The input is valid, but this library or machine cannot handle it.
    Unsupported,
    /// A size or nesting depth is past a documented limit.
    LimitExceeded,
    /// An allocation failed.
    OutOfMemory,
    /// A wait ran out of time.
    Timeout,
    /// The work was cancelled.
    Cancelled,
    /// The work was under way in the parent when this process forked.
    Forked,
    /// A kernel's source was rejected, or its build failed.
    Compile,
    /// A kernel did something invalid while running.
    KernelFault,
    /// A device is missing or has failed.
    Device,
    /// A bug in this library.
    Internal,
    /// The writer of a generation has said that it failed.
    GenerationFailed,
}

/// A failure. Its message names the file, what was expected, what was found and what to try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    errno: i32,
    message: Box<str>,
    path: Option<Box<Path>>,
}

impl Error {
    /// An error that did not come from the operating system. See also [`error!`] and [`bail!`].
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            errno: 0,
            message: message.into().into(),
            path: None,
        }
    }

    /// An operating system error, after the `action` that failed ("cannot start a thread").
    ///
    /// If it concerns a file, use [`Error::file`] or add [`Error::with_path`].
    #[cold]
    pub fn os(action: impl Display, cause: io::Error) -> Self {
        let kind = match cause.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                ErrorKind::PermissionDenied
            }
            io::ErrorKind::UnexpectedEof => ErrorKind::Truncated,
            io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        let errno = cause.raw_os_error().unwrap_or(0);
        Self {
            errno,
            ..Self::new(kind, format!("{action}: {cause}"))
        }
    }

    /// An operating system error from trying to `verb` ("open") the file or folder `path`.
    #[cold]
    pub fn file(verb: &str, path: &Path, cause: io::Error) -> Self {
        Self::os(format_args!("cannot {verb} {}", path.display()), cause).with_path(path)
    }

    /// The same error, with `path` as its [`Error::path`] unless it has one already.
    #[cold]
    pub fn with_path(mut self, path: &Path) -> Self {
        self.path.get_or_insert_with(|| path.into());
        self
    }

    /// [`Error::about`] and [`Error::with_path`] in one.
    #[cold]
    pub fn about_file(self, path: &Path) -> Self {
        self.about(path.display()).with_path(path)
    }

    /// The same error, with its message placed after `subject`.
    #[cold]
    pub fn about(self, subject: impl Display) -> Self {
        Self {
            message: format!("{subject}: {}", self.message).into(),
            ..self
        }
    }

    /// The same error, with what to try placed after its message.
    #[cold]
    pub fn advise(mut self, remedy: &str) -> Self {
        self.message = format!("{}; {remedy}", self.message).into();
        self
    }

    /// The same error, caused by the operating system's error `errno`.
    #[cold]
    pub fn with_errno(self, errno: i32) -> Self {
        Self { errno, ..self }
    }

    /// Whether the same call may work later, since it met a [shortage](is_shortage) or was stopped.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::OutOfMemory | ErrorKind::Cancelled)
            || self.errno == libc::EINTR
            || is_shortage(&io::Error::from_raw_os_error(self.errno))
    }

    /// What went wrong.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The operating system's error number, or 0 when it was not the cause.
    pub fn errno(&self) -> i32 {
        self.errno
    }

    /// The file or folder that it concerns. Unlike the message, this keeps bytes that are not UTF-8.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The text for people.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Whether `cause` is a lack of descriptors, threads, memory or disk.
///
/// That may pass, so nothing that is concluded from it may be remembered.
pub fn is_shortage(cause: &io::Error) -> bool {
    use libc::{EAGAIN, EDQUOT, EMFILE, ENFILE, ENOBUFS, ENOSPC};
    cause.kind() == io::ErrorKind::OutOfMemory
        || matches!(
            cause.raw_os_error(),
            Some(EAGAIN | EDQUOT | EMFILE | ENFILE | ENOBUFS | ENOSPC)
        )
}

/// Builds an [`Error`] from a kind and a format string.
#[doc(hidden)]
#[macro_export]
macro_rules! __error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns early with an [`Error`] built from a kind and a format string.
#[doc(hidden)]
#[macro_export]
macro_rules! __bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::error!($kind, $($message)+))
    };
}

// `macro_export` can only place a macro at the crate's root.
#[doc(inline)]
pub use {__bail as bail, __error as error};

/// An empty vector with room for `capacity` items.
///
/// For sizes that the caller's input decides: `Vec::with_capacity` would abort the host.
pub fn try_with_capacity<T>(capacity: usize, purpose: &str) -> Result<Vec<T>> {
    let mut items = Vec::new();
    if items.try_reserve_exact(capacity).is_err() {
        let bytes = capacity as u128 * size_of::<T>() as u128;
        bail!(OutOfMemory, "cannot allocate {bytes} bytes for {purpose}");
    }
    Ok(items)
}

/// `vec![value; length]` that reports exhaustion instead of aborting the host.
pub fn try_filled<T: Clone>(value: T, length: usize, purpose: &str) -> Result<Vec<T>> {
    let mut items = try_with_capacity(length, purpose)?;
    items.resize(length, value);
    Ok(items)
}
