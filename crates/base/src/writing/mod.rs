//! Handing files to another process: creating them, naming them, and noticing that they exist.

pub mod buffer;
pub mod file;
pub mod lock;
mod staging;
pub mod temporary;
pub mod unnamed;
pub mod unshared;
pub mod watch;

/// The error numbers that callers tell apart or report themselves.
pub mod errno {
    pub use libc::{EDQUOT, EEXIST, EISDIR, ENAMETOOLONG, ENOENT, ENOSPC, ESTALE};
}
