//! Reads byte ranges from files, by whichever way suits what is in the page cache, and writes them.
//!
//! A [`DataFile`] is an open file, for reading a header. A [`FileSet`] is any number of files that
//! are read in batches. It owns their descriptors, mappings and leases, and notices when they
//! change. Each call gets an [`Access`], which reads [`Span`]s or gives a view of cached data.
//! Rings, scratch memory and the budget of descriptors belong to the process.
//!
//! ```
//! use bedplate_storage::{Backend, Cancellation, Changes, DataFile, FileSet, IoMode, Span};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("digits");
//! std::fs::write(&path, "0123456789")?;
//!
//! let files = FileSet::keeping(DataFile::open(&path, IoMode::Auto)?, Changes::Strict)?;
//! let spans = [
//!     Span { file: 0, offset: 7, length: 3, target: 0 },
//!     Span { file: 0, offset: 1, length: 2, target: 3 },
//! ];
//! let mut out = [0; 5];
//! // A real reader would check here that a file which has changed still has its layout.
//! files.access(&|_number, _file| Ok(()), |access| {
//!     // SAFETY: the spans do not overlap in `out`.
//!     unsafe { access.read(Backend::Mapped, spans.to_vec(), &mut out, &Cancellation::default()) }
//! })?;
//! assert_eq!(&out, b"78912");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `file`, `contents` | An open file, and all of its bytes |
//! | [`pattern`] | The files that a glob pattern names |
//! | `set`, `member`, `access` | Many files, the state of each, and one call's use of them |
//! | `descriptors`, `leases` | The budget of descriptors, and keeping writers out of a mapping |
//! | `residency`, `cache_estimate` | Whether a batch is cached, and what probes have shown so far |
//! | `strategy`, `slow_path` | Choosing between copying and reading, and recording why a call was slow |
//! | `streams`, `read_ahead` | Noticing batches that come in order, and fetching ahead of them |
//! | `admission` | Letting only the hot pages of data larger than memory into the page cache |
//! | `row_cache`, `cached_rows` | A cache of rows, and reading through it |
//! | `backend`, `cancellation` | The ways to read, their statistics, and stopping early |
//! | `read` | Reading spans of open files, which drives the modules below |
//! | `plan`, `partition` | Merging spans into few reads, and splitting those among threads |
//! | `batch` | A plan together with the memory that it fills |
//! | `ring`, `pread` | The back ends: io_uring, and ordinary reads |
//! | `direct` | Reading past the page cache, with or without a ring |
//! | `resource_pool` | Reusing rings and scratch memory |
//! | `writable`, `new_file` | Writing byte ranges in place, and making a file that appears whole |

mod access;
mod admission;
mod backend;
mod batch;
mod cache_estimate;
mod cached_rows;
mod cancellation;
mod contents;
mod descriptors;
mod direct;
mod file;
mod leases;
mod member;
mod new_file;
mod partition;
pub mod pattern;
mod plan;
mod pread;
mod read;
mod read_ahead;
mod residency;
mod resource_pool;
mod ring;
mod row_cache;
mod set;
mod slow_path;
mod strategy;
mod streams;
#[cfg(test)]
mod tests;
mod writable;

pub use access::{Access, Verify};
pub use backend::{Backend, Counters, IoMode, IoStats};
pub use cache_estimate::CacheEstimate;
pub use cancellation::Cancellation;
pub use contents::Contents;
pub use file::{DataFile, FileRecord, open_each};
pub use new_file::{NewFile, sync_name};
pub use plan::Span;
pub use row_cache::RowCacheStats;
pub use set::{Changes, FileSet};
pub use slow_path::{SlowCalls, SlowPath};
pub use strategy::Strategy;
pub use writable::{LockGuard, WritableFile};
