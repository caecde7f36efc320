//! Megatron and fairseq pairs: raw tokens in a `.bin`, described by the `.idx` beside it.
//!
//! After its header the index has `i32 lengths[S]` and `i64 byte_offsets[S]` for the sequences.
//! Megatron adds `i64 first_sequences[D]` for the documents, and sometimes `i8 modes[S]`.

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Error, Result, bail, error};
use bedplate_storage::DataFile;

use super::layout::{DocumentIndex, Format, IndexKind, Layout, check_described_size, whole_tokens};
use crate::encoding::Encoding;

pub(super) const MAGIC: &[u8] = b"MMIDIDX\0\0";
pub(super) const LEGACY_MAGIC: &[u8] = b"TNTIDX\0\0";

const VERSION_OFFSET: usize = 9;
const DTYPE_OFFSET: usize = 17;
const SEQUENCES_OFFSET: usize = 18;
const FAIRSEQ_HEADER: usize = 26;
const MEGATRON_HEADER: usize = 34;

/// The header of an `.idx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Header {
    encoding: Encoding,
    sequences: u64,
    /// `None` for fairseq, where each sequence is a document.
    documents: Option<u64>,
}

impl Header {
    /// The header of an index of `size` bytes that begins with `head`.
    fn parse(head: &[u8], size: u64) -> Result<Self> {
        if head.starts_with(LEGACY_MAGIC) {
            bail!(
                Unsupported,
                "this is a legacy (lazy or cached) index, whose tokens may be stored off by one; \
                 preprocess the data again with --dataset-impl mmap"
            );
        }
        if !(head.starts_with(MAGIC) || MAGIC.starts_with(head)) {
            bail!(
                BadFormat,
                "this is not a Megatron or fairseq index; if it is unrelated to the tokens, set the format to raw"
            );
        }
        let word = |at: usize| {
            head.get(at..)?
                .first_chunk()
                .copied()
                .map(u64::from_le_bytes)
        };
        let (Some(version), Some(sequences)) = (word(VERSION_OFFSET), word(SEQUENCES_OFFSET))
        else {
            bail!(
                Truncated,
                "the index ends inside its header, after {size} bytes"
            );
        };
        if version != 1 {
            bail!(
                Unsupported,
                "the index has version {version}; only version 1 is known"
            );
        }
        let encoding = Encoding::new(dtype(head[DTYPE_OFFSET])?, false)?;

        // The two kinds share magic and version, so only the size tells them apart.
        let sequence_bytes = 12 * u128::from(sequences);
        let documents = if u128::from(size) == FAIRSEQ_HEADER as u128 + sequence_bytes {
            None
        } else {
            let documents = word(FAIRSEQ_HEADER).unwrap_or(0);
            let plain = MEGATRON_HEADER as u128 + sequence_bytes + 8 * u128::from(documents);
            if ![plain, plain + u128::from(sequences)].contains(&u128::from(size)) {
                bail!(
                    BadFormat,
                    "an index of {sequences} sequences is {plain} bytes for Megatron or {} for \
                     fairseq, but this is {size}; it may be cut short",
                    FAIRSEQ_HEADER as u128 + sequence_bytes
                );
            }
            Some(documents)
        };
        Ok(Self {
            encoding,
            sequences,
            documents,
        })
    }

    fn lengths_at(self) -> u64 {
        self.documents.map_or(FAIRSEQ_HEADER, |_| MEGATRON_HEADER) as u64
    }

    fn offsets_at(self) -> u64 {
        self.lengths_at() + 4 * self.sequences
    }

    fn kind(self) -> IndexKind {
        let (offsets_at, sequences) = (self.offsets_at(), self.sequences);
        match self.documents {
            None => IndexKind::Sequences {
                offsets_at,
                sequences,
            },
            Some(documents) => IndexKind::GroupedSequences {
                offsets_at,
                sequences,
                documents,
            },
        }
    }
}

/// The header of a Megatron index of int32 or uint16 tokens, with one sequence for each document.
pub fn megatron_header(is_wide: bool, documents: u64) -> Vec<u8> {
    let (version, code) = (1_u64.to_le_bytes(), if is_wide { 4 } else { 8 });
    let counts = [documents, documents + 1].map(u64::to_le_bytes);
    [MAGIC, &version, &[code], counts.as_flattened()].concat()
}

fn dtype(code: u8) -> Result<Dtype> {
    Ok(match code {
        1 => Dtype::Uint8,
        2 => Dtype::Int8,
        3 => Dtype::Int16,
        4 => Dtype::Int32,
        5 => Dtype::Int64,
        8 => Dtype::Uint16,
        9 => Dtype::Uint32,
        10 => Dtype::Uint64,
        6 | 7 => bail!(
            Unsupported,
            "the index describes floats (type code {code}), not tokens"
        ),
        _ => bail!(
            BadFormat,
            "the index has type code {code}; the known ones are 1 to 10"
        ),
    })
}

/// The layout of a `.bin` of `data_bytes`, from its index.
pub(super) fn layout(index: &DataFile, data_bytes: u64) -> Result<Layout> {
    let about_index = |error: Error| error.about_file(index.path());
    let header =
        Header::parse(&index.read_head(MEGATRON_HEADER)?, index.length()).map_err(about_index)?;
    let width = header.encoding.width() as u64;
    let described = match header.sequences.checked_sub(1) {
        None => 0,
        Some(last) => {
            let length = i32::from_le_bytes(index.read_array(header.lengths_at() + 4 * last)?);
            let offset = i64::from_le_bytes(index.read_array(header.offsets_at() + 8 * last)?);
            i128::from(offset) + i128::from(length) * i128::from(width)
        }
    };
    check_described_size(described, data_bytes, index.path())?;
    if header.sequences > 0 {
        let first = i64::from_le_bytes(index.read_array(header.offsets_at())?);
        if first != 0 {
            let error = error!(
                BadFormat,
                "its first sequence starts at byte {first}, not 0"
            );
            return Err(about_index(error));
        }
    }
    Ok(Layout {
        format: Format::Indexed,
        encoding: header.encoding,
        data_offset: 0,
        tokens: whole_tokens(data_bytes, header.encoding)?,
        index: Some(DocumentIndex {
            path: index.path().to_owned(),
            kind: header.kind(),
        }),
        items: None,
    })
}
