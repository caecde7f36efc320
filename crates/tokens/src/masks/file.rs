//! Opening a mask, and checking that it belongs to its shard.

use std::ops::Range;
use std::path::Path;

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Result, bail, error};
use bedplate_base::interrupt;
use bedplate_base::memory::excerpt;
use bedplate_npy as npy;
use bedplate_storage::{DataFile, IoMode};

use super::{labels, names};
use crate::buffers::IGNORED_TARGET;
use crate::formats::{self, FormatHint, IndexKind, Layout, Manifests, Rules};
use crate::sampled::SampledFile;
use crate::sidecars::with_ending;

/// With fewer bytes than this, tokens that are all 0 or 1 could be chance.
const MIN_BYTES_TO_RESEMBLE: usize = 32;
const COMPARED_BYTES: u64 = 64 << 10;
const ROWS_CHECKED_FOR_PADDING: u64 = 64;
const LABELS_REMEDY: &str =
    "save a mask of 0 and 1 as loss_mask, or pass loss_masks=False to train on every token";

/// A file with a value for each token of a shard.
#[derive(Debug)]
pub(crate) struct MaskFile {
    pub file: SampledFile,
    data_offset: u64,
    dtype: Dtype,
    kind: Kind,
}

/// What a mask's values are.
#[derive(Clone, Copy, Debug)]
enum Kind {
    /// 0 or 1, which is stored as `one`.
    Binary { one: [u8; 8] },
    /// A `.ds.loss`, where any byte but 0 counts.
    AnyByte,
    /// The token itself, or -100.
    Labels { big_endian: bool },
}

/// What a mask's header or index says.
struct Description {
    dtype: Dtype,
    big_endian: bool,
    data_offset: u64,
    values: u64,
    array_width: Option<u64>,
    layout: Option<Layout>,
}

impl Description {
    fn binary(&self) -> Kind {
        let one = stored_one(self.dtype, self.big_endian).expect("`describe` checks the type");
        Kind::Binary { one }
    }
}

impl MaskFile {
    /// Opens the mask of the shard at `shard`, which has `layout`, and rows of `array_width`.
    pub fn open(path: &Path, layout: &Layout, array_width: Option<u64>) -> Result<Self> {
        let file = DataFile::open(path, IoMode::Auto)?;
        let is_datatrove = with_ending(path, ".ds.loss", "").is_some();
        let found = match is_datatrove {
            true => raw(&file),
            false => describe(&file).map_err(|error| error.about_file(path))?,
        };
        let (name, tokens) = (path.display(), layout.tokens);
        if found.values != tokens {
            let is_raw = found.data_offset == 0 && found.layout.is_none();
            bail!(
                BadFormat,
                "{name} has {} {}, but a loss mask has one for each of the shard's {tokens} tokens",
                found.values,
                if is_raw { "bytes" } else { "values" }
            );
        }
        if let (Some(ours), Some(theirs)) = (found.array_width, array_width)
            && ours != theirs
        {
            bail!(
                BadFormat,
                "the loss mask {name} has rows of {ours}, but the shard's have {theirs}"
            );
        }
        if let Some(own) = &found.layout {
            check_same_sequences(own, layout)?;
        }
        let big_endian = found.big_endian;
        let kind = if is_datatrove {
            Kind::AnyByte
        } else if !names::says_labels(path) && !labels::begins_as_labels(path) {
            found.binary()
        } else if labels::is_label_type(found.dtype) {
            Kind::Labels { big_endian }
        } else {
            bail!(
                Unsupported,
                "{name} holds {}, but labels are integers of 16 bits or more; {LABELS_REMEDY}",
                found.dtype
            );
        };
        Self::sampled(&file, &found, kind)
    }

    /// The mask that `found` describes, if a sample of its values passes [`Self::check`].
    fn sampled(file: &DataFile, found: &Description, kind: Kind) -> Result<Self> {
        let data = found.data_offset..found.data_offset + found.values * found.dtype.size() as u64;
        let (file, sample) = SampledFile::new(file, data)?;
        let mask = Self {
            file,
            data_offset: found.data_offset,
            dtype: found.dtype,
            kind,
        };
        mask.check(&sample).map(|()| mask)
    }

    /// Bytes per value.
    pub fn width(&self) -> usize {
        self.dtype.size()
    }

    /// Where the values of `tokens` are.
    pub fn bytes(&self, tokens: Range<u64>) -> Range<u64> {
        let byte = |token| self.data_offset + token * self.width() as u64;
        byte(tokens.start)..byte(tokens.end)
    }

    /// Sets the first of `targets` to -100 where `values`, which are this file's, leave them out.
    pub fn apply<Target>(&self, values: &[u8], targets: &mut [Target]) -> Result<()>
    where
        Target: Copy + From<i32> + Into<i64>,
    {
        match self.width() {
            1 => self.apply_of_width::<1, _>(values, targets),
            2 => self.apply_of_width::<2, _>(values, targets),
            4 => self.apply_of_width::<4, _>(values, targets),
            _ => self.apply_of_width::<8, _>(values, targets),
        }
    }

    fn apply_of_width<const WIDTH: usize, Target: Copy + From<i32> + Into<i64>>(
        &self,
        values: &[u8],
        targets: &mut [Target],
    ) -> Result<()> {
        if let Kind::Labels { big_endian } = self.kind {
            if !labels::apply::<WIDTH, _>(targets, values, big_endian) {
                bail!(
                    BadFormat,
                    "{} has labels that are neither -100 nor the token at the same place, so they \
                     may be shifted; {LABELS_REMEDY}",
                    self.file.record.path().display()
                );
            }
            return Ok(());
        }
        self.check(values)?;
        for (target, value) in targets.iter_mut().zip(values.as_chunks::<WIDTH>().0) {
            // A select, which vectorises where a conditional store would not.
            *target = match *value == [0; WIDTH] {
                true => IGNORED_TARGET.into(),
                false => *target,
            };
        }
        Ok(())
    }

    /// Refuses values other than 0 and 1: labels, weights or tokens would all pass for 1.
    fn check(&self, values: &[u8]) -> Result<()> {
        fn are_binary<const WIDTH: usize>(values: &[u8], one: [u8; 8]) -> bool {
            let one = *one.first_chunk::<WIDTH>().expect("a value fits a word");
            let values = values.as_chunks::<WIDTH>().0.iter();
            values.fold(true, |all, &value| {
                all & ((value == [0; WIDTH]) | (value == one))
            })
        }
        let Kind::Binary { one } = self.kind else {
            return Ok(());
        };
        let is_valid = match self.width() {
            1 => are_binary::<1>(values, one),
            2 => are_binary::<2>(values, one),
            4 => are_binary::<4>(values, one),
            _ => are_binary::<8>(values, one),
        };
        if !is_valid {
            bail!(
                BadFormat,
                "{} is not a loss mask: read as {}, it has values other than 0 and 1",
                self.file.record.path().display(),
                self.dtype
            );
        }
        Ok(())
    }
}

fn raw(file: &DataFile) -> Description {
    Description {
        dtype: Dtype::Uint8,
        big_endian: false,
        data_offset: 0,
        values: file.length(),
        array_width: None,
        layout: None,
    }
}

fn describe(file: &DataFile) -> Result<Description> {
    if file.read_head(npy::Header::MAGIC.len())? == npy::Header::MAGIC {
        return describe_array(file);
    }
    if with_ending(file.path(), ".bin", ".idx").is_none_or(|it| it.symlink_metadata().is_err()) {
        return Ok(raw(file));
    }
    let layout = formats::detect(
        file,
        FormatHint::default(),
        Rules::Stream,
        &Manifests::default(),
    )?;
    Ok(Description {
        dtype: layout.encoding.dtype(),
        big_endian: false,
        data_offset: layout.data_offset,
        values: layout.tokens,
        array_width: None,
        layout: Some(layout),
    })
}

fn describe_array(file: &DataFile) -> Result<Description> {
    let header = npy::Header::read(file, 0..file.length())?;
    let dtype = header.descr.dtype();
    let Some(dtype) = dtype.filter(|&dtype| stored_one(dtype, false).is_some()) else {
        bail!(
            Unsupported,
            "a loss mask holds booleans, integers or floats, but this array holds {}",
            excerpt(&header.descr)
        );
    };
    if header.is_transposed() {
        bail!(
            Unsupported,
            "this loss mask is in Fortran order; save np.ascontiguousarray of it"
        );
    }
    Ok(Description {
        dtype,
        big_endian: header.descr.is_big_endian(),
        data_offset: header.data_offset,
        values: header.shape.iter().product(),
        array_width: header
            .shape
            .last()
            .copied()
            .filter(|_| header.shape.len() > 1),
        layout: None,
    })
}

/// `None` for a type that no mask has.
fn stored_one(dtype: Dtype, big_endian: bool) -> Option<[u8; 8]> {
    use Dtype::*;
    let bits = match dtype {
        Bool | Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64 => 1,
        Float16 => 0x3c00,
        Float32 => 1_f32.to_bits().into(),
        Float64 => 1_f64.to_bits(),
        _ => return None,
    };
    let mut bytes = bits.to_le_bytes();
    if big_endian {
        bytes[..dtype.size()].reverse();
    }
    Some(bytes)
}

/// Two pairs that were written in different orders have the same size, but not the same sequences.
fn check_same_sequences(mask: &Layout, shard: &Layout) -> Result<()> {
    fn lengths(layout: &Layout) -> Option<(&Path, u64, u64)> {
        let index = layout.index.as_ref()?;
        match index.kind {
            IndexKind::Sequences {
                offsets_at,
                sequences,
            }
            | IndexKind::GroupedSequences {
                offsets_at,
                sequences,
                ..
            } => Some((&index.path, offsets_at - 4 * sequences, 4 * sequences)),
            _ => None,
        }
    }
    let (Some(ours), Some(theirs)) = (lengths(mask), lengths(shard)) else {
        return Ok(());
    };
    let differs = || {
        error!(
            BadFormat,
            "the loss mask's {} has other sequence lengths than {}; the two do not belong together",
            ours.0.display(),
            theirs.0.display()
        )
    };
    if ours.2 != theirs.2 {
        return Err(differs());
    }
    let open = |path| DataFile::open(path, IoMode::Auto);
    let (our_file, their_file) = (open(ours.0)?, open(theirs.0)?);
    for done in (0..ours.2).step_by(COMPARED_BYTES as usize) {
        interrupt::check()?;
        let read = |file: &DataFile, start: u64| {
            let mut bytes = vec![0; COMPARED_BYTES.min(ours.2 - done) as usize];
            file.read_exact_at(&mut bytes, start + done).map(|()| bytes)
        };
        if read(&our_file, ours.1)? != read(&their_file, theirs.1)? {
            return Err(differs());
        }
    }
    Ok(())
}

/// Whether the file at `path` begins as a mask does.
pub(super) fn holds_mask(path: &Path) -> bool {
    let examine = || {
        let file = DataFile::open(path, IoMode::Auto)?;
        let found = describe(&file)?;
        MaskFile::sampled(&file, &found, found.binary())
    };
    examine().is_ok()
}

/// Whether one of the first rows of the attention mask at `path` has its padding before its tokens.
pub(super) fn pads_on_the_left(path: &Path) -> bool {
    let examine = || {
        let file = DataFile::open(path, IoMode::Auto).ok()?;
        let found = describe_array(&file).ok()?;
        let (row, width) = (found.array_width?, found.dtype.size());
        let is_zero = |index: u64| {
            let mut value = [0; 8];
            let offset = found.data_offset + index * width as u64;
            file.read_exact_at(&mut value[..width], offset).is_ok() && value == [0; 8]
        };
        let rows = found.values.checked_div(row)?.min(ROWS_CHECKED_FOR_PADDING);
        Some((0..rows).any(|it| is_zero(it * row) && !is_zero((it + 1) * row - 1)))
    };
    examine().unwrap_or(false)
}

/// Whether a sample of what should be tokens is zeros and ones, with both. `None` if it cannot say.
pub(crate) fn resembles_mask(sample: &[u8]) -> Option<bool> {
    if sample.iter().any(|&byte| byte > 1) {
        return Some(false);
    }
    (sample.len() >= MIN_BYTES_TO_RESEMBLE && sample.contains(&0) && sample.contains(&1))
        .then_some(true)
}
