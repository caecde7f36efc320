//! Hugging Face's labels as a mask: a copy of the tokens, with -100 for each that is left out.

use std::path::Path;

use bedplate_base::dtype::Dtype;
use bedplate_npy as npy;
use bedplate_storage::{DataFile, IoMode};

use crate::buffers::IGNORED_TARGET;

/// Whether an array of this type can hold tokens and -100. An unsigned one holds it wrapped round.
pub(super) fn is_label_type(dtype: Dtype) -> bool {
    use Dtype::*;
    matches!(dtype, Int16 | Int32 | Int64 | Uint16 | Uint32 | Uint64)
}

/// Whether both files are arrays of one shape. A classifier's labels have one number for each row.
pub(super) fn has_label_for_each_token(labels: &Path, tokens: &Path) -> bool {
    let shape = |path| {
        let file = DataFile::open(path, IoMode::Auto).ok()?;
        let header = npy::Header::read(&file, 0..file.length()).ok()?;
        is_label_type(header.descr.dtype()?).then_some(header.shape)
    };
    shape(labels).is_some_and(|ours| Some(ours) == shape(tokens))
}

/// Copies each -100 of `labels` to `targets`. False if another label differs from its target, as
/// shifted labels and a tagger's do.
pub(super) fn apply<const WIDTH: usize, Target: Copy + From<i32> + Into<i64>>(
    targets: &mut [Target],
    labels: &[u8],
    big_endian: bool,
) -> bool {
    let stored = |value: i64| {
        let mut bytes: [u8; WIDTH] = *value.to_le_bytes().first_chunk().expect("it fits a word");
        if big_endian {
            bytes.reverse();
        }
        bytes
    };
    let ignored = i64::from(IGNORED_TARGET);
    let mut agree = true;
    for (target, &label) in targets.iter_mut().zip(labels.as_chunks::<WIDTH>().0) {
        let token: i64 = (*target).into();
        let is_kept = label == stored(token);
        // The end of a packed document is ignored already, whatever its label.
        agree &= is_kept | (label == stored(ignored)) | (token == ignored);
        *target = match is_kept {
            true => *target,
            false => IGNORED_TARGET.into(),
        };
    }
    agree
}
