//! Cutting token files into batches of ids and targets, for training language models.
//!
//! [`TokenLoader`] samples one file as the original C++ loader does. [`TokenStream`] shuffles and
//! mixes many shards, splits each batch among ranks, and resumes from a saved [`State`].
//!
//! ```
//! use bedplate_base::dtype::Dtype;
//! use bedplate_tokens::{Buffers, Elements, FormatHint, Shape, Source, StreamOptions, TokenStream};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("train.bin");
//! std::fs::write(&path, [10, 11, 12, 13, 14, 15, 16])?;
//!
//! let hint = FormatHint { dtype: Some(Dtype::Uint8), force_raw: false };
//! let source = Source { hint, ..Source::new(vec![&path]) };
//! let options = StreamOptions { sequential: true, ..StreamOptions::default() };
//! let stream = TokenStream::open(&[source], Shape::new(2, 3)?, &options)?;
//!
//! let (mut ids, mut targets) = ([0; 6], [0; 6]);
//! let mut buffers = Buffers {
//!     ids: Elements::Int32(&mut ids),
//!     targets: Elements::Int64(&mut targets),
//!     positions: None,
//!     cumulative_lengths: None,
//! };
//! stream.next_batch(&mut buffers, &|_| Ok(()))?;
//! assert_eq!(ids, [10, 11, 12, 13, 14, 15]);
//! assert_eq!(targets, [11, 12, 13, 14, 15, 16]);
//! assert_eq!(stream.state().position, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A *window* is the run of tokens behind one row. The loader and the stream differ only in which
//! windows they request.
//!
//! | Step | Modules |
//! |---|---|
//! | Find the files | `paths`, `folder`, `sidecars` |
//! | Detect each file's format and open it | `formats`, `encoding`, `shard`, `sampled`, `sources` |
//! | Choose the windows | `loader` with `random_starts`; `stream` with `order` and `state` |
//! | Make rows in other ways | `packing` |
//! | Use part of each shard; count what is unused | `split`, `unused` |
//! | Go on after a change of weights, shards or length | `changes`, `segments` |
//! | Fetch them and fill a batch | `window`, `reader`, `widen`, `buffers`, `documents`, `masks` |
//! | Describe a file without reading it through | `summary` |
//! | Write a shard | `writer` |
//!
//! The storage crate owns the files' descriptors and mappings, and notices when one changes. The
//! shard then checks that its header and a sample of its tokens are still the same.

mod buffers;
mod changes;
mod cursor;
mod documents;
mod encoding;
mod folder;
mod formats;
mod loader;
mod masks;
mod order;
mod packing;
mod paths;
mod random_starts;
mod reader;
mod sampled;
mod segments;
mod shard;
mod sidecars;
mod sources;
mod split;
mod state;
mod stream;
mod summary;
mod unused;
mod widen;
mod window;
mod writer;

pub use buffers::{Buffers, Elements, Shape};
pub use documents::{Boundaries, Documents};
pub use encoding::Encoding;
pub use folder::TOKENIZE_RECORD;
pub use formats::{Format, FormatHint, MANIFEST_NAME};
pub use loader::{LoaderOptions, TokenLoader};
pub use packing::Packing;
pub use paths::refuse_url;
pub use random_starts::{CxxLibrary, Engine};
pub use reader::{ReadOptions, Stats};
pub use shard::Shard;
pub use sidecars::data_file;
pub use sources::Source;
pub use split::Split;
pub use state::{Change, Identity, State};
pub use stream::{Batch, Location, Progress, RowPart, Step, StepRow, StreamOptions, TokenStream};
pub use summary::{Summary, summarise, summarise_dataset};
pub use unused::Unused;
pub use writer::{ShardWriter, Tokens, WriterOptions};
