//! The file being described.

use bedplate_base::error::{ErrorKind, Result};
use bedplate_storage::DataFile;

/// Enough to get past the comment at the top of a source file.
const HEAD_BYTES: usize = 64 << 10;
/// What memory is for, in errors.
pub(super) const PURPOSE: &str = "the description";

/// An open file, its first bytes, and the notes collected about it so far.
pub(super) struct Input {
    pub file: DataFile,
    pub head: Vec<u8>,
    pub notes: Vec<String>,
}

impl Input {
    pub fn new(file: DataFile, notes: Vec<String>) -> Result<Self> {
        let head = file.read_head(HEAD_BYTES)?;
        Ok(Self { file, head, notes })
    }
}

/// A parser's verdict on the file. Lack of memory is none, so it is the outer error.
pub(super) fn verdict<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(error),
        other => Ok(other),
    }
}
