//! Gathers rows from an array on disk: a `.npy`, `.npz`, `.safetensors` or headerless file.
//!
//! [`Array::select`] gathers on the calling thread, and a [`Request`] does so in the background.
//! A [`Table`] also writes and appends rows.
//!
//! ```
//! use bedplate_base::dtype::Dtype;
//! use bedplate_npy::{Array, Options};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("table.bin");
//! std::fs::write(&path, [10, 11, 20, 21, 30, 31])?;
//!
//! // The file has no header, so the options describe it.
//! let options = Options {
//!     element: Some(Dtype::Uint8.into()),
//!     shape: Some(vec![3, 2]),
//!     ..Options::default()
//! };
//! let mut rows = [0; 4];
//! Array::open(&path, options)?.select(&[-1, 0], &mut rows)?;
//! assert_eq!(rows, [30, 31, 10, 11]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | `literal`, `descr`, `element` | Python literals, and the element types written in them |
//! | `header`, `npz`, [`safetensors`] | One file format each |
//! | `layout`, `members` | Where an array lies in its file, and picking one of several |
//! | `options`, `locate` | Detecting the format, and finding the array that was asked for |
//! | `paths`, [`checkpoint`] | The files that a pattern or the index of a checkpoint names |
//! | `directory` | Remembering the members of the file that was opened last |
//! | `open`, `source` | Opening the files of a table, and where each row lies in them |
//! | [`listing`], `format` | Every array in a file |
//! | `array`, `request` | Checking a call, and running it now or in the background |
//! | `gather`, `copy`, `fetch` | Choosing between copying cached rows and reading, and doing each |
//! | `parts`, `convert` | Reading part of each row, and changing the type of the elements |
//! | `vectors`, `foreign` | `.fbin`, `.fvecs` and their kin, and naming the formats that are refused |
//! | `counts` | Checking the length before each row of a `.fvecs` that is read |
//! | `table`, `writer` | An array that is written or grows, and scattering rows |
//! | `append`, `growable_header` | Making a `.npy` file and adding rows to it |

mod append;
mod array;
pub mod checkpoint;
mod convert;
mod copy;
mod counts;
mod descr;
mod directory;
mod element;
mod fetch;
mod foreign;
mod format;
mod gather;
mod growable_header;
mod header;
mod layout;
pub mod listing;
mod literal;
mod locate;
mod members;
mod npz;
mod open;
mod options;
mod parts;
mod paths;
mod request;
pub mod safetensors;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod vectors;
mod writer;

pub use array::Array;
pub use descr::{Descr, Record, Scalar};
pub use element::Element;
pub use foreign::Foreign;
pub use header::Header;
pub use layout::Layout;
pub use literal::Literal;
pub use options::Options;
pub use request::Request;
pub use table::{Mode, Table};
pub use vectors::Vectors;
