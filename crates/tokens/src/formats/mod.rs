//! The token file formats. `detect` tries each in turn, and returns the file's [`Layout`].

mod datatrove;
mod detect;
mod foreign;
mod indexed;
mod items;
mod layout;
mod llmc;
mod nemo;

pub use detect::{check_not_text, detect};
pub use indexed::megatron_header;
pub use items::{MANIFEST_NAME, Manifests};
pub use layout::{Format, FormatHint, IndexKind, Layout, Rules};
