//! Hugging Face's labels as a mask: a copy of the tokens, with -100 for each that is left out.

use std::path::Path;

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{ErrorKind, Result};
use bedplate_npy as npy;
use bedplate_storage::{DataFile, IoMode};

use crate::buffers::IGNORED_TARGET;
use crate::sampled::SAMPLE_PIECE_BYTES;

/// Whether an array of this type can hold tokens and -100. An unsigned one holds it wrapped round.
pub(super) fn is_label_type(dtype: Dtype) -> bool {
    use Dtype::*;
    matches!(dtype, Int16 | Int32 | Int64 | Uint16 | Uint32 | Uint64)
}

/// Whether the file `labels` is no classifier's, which has far fewer labels than `tokens` has tokens.
///
/// One that is damaged counts, so that it is refused and not passed over.
pub(super) fn is_for_each_token(labels: &Path, tokens: &Path) -> bool {
    // No token is wider than 8 bytes.
    let tokens =
        values_in(tokens).unwrap_or_else(|| tokens.metadata().map_or(0, |it| it.len() / 8));
    match read_header(labels) {
        Ok((_, header)) => {
            header.shape.iter().product::<u64>() > tokens / 2 || begins_as_labels(labels)
        }
        // The names of classes may be pickled.
        Err(error) => error.kind() != ErrorKind::Unsupported,
    }
}

/// How many values the `.npy` file at `path` holds.
pub(super) fn values_in(path: &Path) -> Option<u64> {
    Some(read_header(path).ok()?.1.shape.iter().product())
}

/// Whether the `.npy` file at `path` has -100 among its first values.
pub(super) fn begins_as_labels(path: &Path) -> bool {
    let examine = || {
        let (file, header) = read_header(path).ok()?;
        let width = header.descr.dtype().filter(|&it| is_label_type(it))?.size();
        let mut ignored = i64::from(IGNORED_TARGET).to_le_bytes()[..width].to_vec();
        if header.descr.is_big_endian() {
            ignored.reverse();
        }
        let head = file.read_head((header.data_offset + SAMPLE_PIECE_BYTES) as usize);
        let head = head.ok()?;
        let mut values = head.get(header.data_offset as usize..)?.chunks(width);
        Some(values.any(|value| value == ignored))
    };
    examine().unwrap_or(false)
}

fn read_header(path: &Path) -> Result<(DataFile, npy::Header)> {
    let file = DataFile::open(path, IoMode::Auto)?;
    let header = npy::Header::read(&file, 0..file.length())?;
    Ok((file, header))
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
