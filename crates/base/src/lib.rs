//! What every part of bedplate shares: errors, element types and the operating system.
//!
//! No other crate names `libc` or `io_uring`. Linux-only calls have a portable fallback, so that
//! the workspace also type-checks for macOS.
//!
//! ```
//! use bedplate_base::blocking;
//! use bedplate_base::error::{ErrorKind, bail};
//!
//! // Run 100 blocking steps on up to 4 threads. The first failure comes back.
//! let outcome = blocking::for_each(4, 100, |index| {
//!     if index == 7 {
//!         bail!(NotFound, "shard {index} is missing");
//!     }
//!     Ok(())
//! });
//! let error = outcome.unwrap_err().about("data");
//! assert_eq!(error.kind(), ErrorKind::NotFound);
//! assert_eq!(error.message(), "data: shard 7 is missing");
//! ```
//!
//! | Topic | Modules |
//! |---|---|
//! | Shared types | [`error`], [`dtype`], [`deadline`] |
//! | Parsing within the memory that there is | [`memory`], [`json`] |
//! | Threads | [`thread`], [`blocking`], [`unwind`], [`float_state`] |
//! | Stopping a long call | [`interrupt`], [`reentrant_lock`] |
//! | State that survives `fork` | [`fork`], [`once`], [`keyed_list`] |
//! | Files | [`reading`], [`writing`], [`cache`] |
//! | The process and the machine | [`environment`], [`library`], [`executable`], [`cpu`] |

pub mod blocking;
pub mod cache;
mod cgroup;
pub mod cpu;
pub mod deadline;
pub mod dtype;
pub mod environment;
pub mod error;
pub mod executable;
pub mod float_state;
pub mod fork;
pub mod interrupt;
pub mod json;
#[cfg(target_os = "linux")]
mod kept;
pub mod keyed_list;
pub mod library;
pub mod memory;
pub mod once;
pub mod reading;
pub mod reentrant_lock;
mod testing;
pub mod thread;
pub mod unwind;
pub mod writing;
