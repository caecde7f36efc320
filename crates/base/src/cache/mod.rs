//! The compiler cache: what a compiler made, kept on disk under a key for all of a user's processes.
//!
//! [`Cache::get_or_build`] is the way in. Its caller says how to run the compiler and how to open
//! the result, so the cache itself loads no code. The native Metal device keeps its kernels here,
//! and [`Adapter`] the libraries that connect a host framework to ours.
//!
//! | Module | Job |
//! |---|---|
//! | `location` | Where the cache is, and whether it can be used |
//! | `trust`, `accounts` | Whether another user could change a path |
//! | `temporary` | The folder that stands in for a cache that cannot be used |
//! | `key` | The name and the checksum of an entry |
//! | `store` | Finding an entry, or building and adding it |
//! | `build_folder` | The temporary folder in which one compiler runs |
//! | `process`, `child`, `process_tree` | Finding a program, running it, and telling why it failed |
//! | `lock` | Making processes take turns at a slow build |
//! | `eviction` | Keeping a folder within its size |
//! | `adapter` | The compiler, flags and key of an adapter |

mod accounts;
mod adapter;
mod build_folder;
mod child;
mod eviction;
mod key;
mod location;
mod lock;
mod process;
mod process_tree;
mod store;
mod temporary;
mod trust;

pub use adapter::Adapter;
pub use build_folder::BuildFolder;
pub use key::Key;
pub use location::{Section, find_root};
pub use process::{Cancellation, Limits, Outcome, find_program, run};
pub use store::{Cache, Entry};
