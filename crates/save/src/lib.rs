//! Handing a tensor to another process through a file, as Paddle's `save_with_output` op does.
//!
//! [`save`] writes a file so that a reader sees all of it or none, and [`Writer`] does the same on
//! another thread. [`read`] waits for one file, and [`StepReader`] follows a writer step by step,
//! until [`Generation::finish`] says that no more will come.
//!
//! ```
//! use bedplate_base::deadline::Deadline;
//! use bedplate_base::dtype::Dtype;
//! use bedplate_save::format::{ElementType, Tensor};
//! use bedplate_save::{Indices, ReadOptions, SaveOptions, output_path, read, save};
//!
//! let folder = tempfile::tempdir()?;
//! let path = output_path(&folder.path().join("ids"), Indices { rank: 0, batch: -1, step: 7 });
//! assert!(path.ends_with("ids_rank_0_step_7"));
//!
//! let data = [1, 50256, -1].map(i32::to_ne_bytes).concat();
//! let tensor = Tensor { element_type: ElementType::new(Dtype::Int32)?, data: &data };
//! save(&path, tensor, SaveOptions::default())?;
//!
//! let mut output = read(&path, &ReadOptions::default(), Deadline::NEVER)?;
//! assert_eq!((output.dtype(), output.count()), (Dtype::Int32, 3));
//! assert_eq!(output.data_mut(), data);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Modules | Job |
//! |---|---|
//! | [`format`](mod@format), `name` | A file's bytes and its name |
//! | `generation`, [`marker`] | Ending a run of steps, and clearing its files away |
//! | `write` | Saving one file, atomically or in place |
//! | `writer`, `queue`, `lost` | Saving in the background, in order and within a memory limit |
//! | `read`, `wait` | Waiting for one file and reading it |
//! | `steps` | Reading one step after another |

pub mod format;
pub mod marker;

mod generation;
mod lost;
mod name;
mod queue;
mod read;
mod steps;
mod wait;
mod write;
mod writer;

pub use generation::Generation;
pub use name::{Indices, output_path};
pub use read::{Output, ReadOptions, read};
pub use steps::StepReader;
pub use write::{Protocol, SaveOptions, save};
pub use writer::{DEFAULT_MEMORY_LIMIT, Writer};
