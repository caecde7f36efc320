//! Summarising a token file for `bedplate inspect`. Only what opening reads is read.

use std::path::{Path, PathBuf};

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Error, Result, bail};
use bedplate_base::interrupt;
use bedplate_storage::{DataFile, IoMode};

use crate::encoding::Encoding;
use crate::folder::{self, TOKENIZE_RECORD};
use crate::formats::{self, Format, FormatHint, IndexKind, Manifests, Rules};

const FIRST_TOKENS: u64 = 8;

/// A token file, as the loader and the stream see it.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The name that users see, which tells Megatron from fairseq.
    pub format: &'static str,
    /// How its tokens are stored.
    pub encoding: Encoding,
    /// How many it holds.
    pub tokens: u64,
    /// The byte offset of the first token.
    pub data_offset: u64,
    /// The first few tokens.
    pub first_tokens: Vec<i128>,
    /// The sidecar that says where documents begin, and how many it lists.
    pub index: Option<(PathBuf, u64)>,
    /// Why a stream refuses it, although the loader reads it.
    pub stream_refusal: Option<Error>,
}

/// Summarises `file`. `None` if neither the file, its sidecars nor `hint` give the token type.
pub fn summarise(file: &DataFile, hint: FormatHint) -> Result<Option<Summary>> {
    summarise_with(file, hint, &Manifests::default())
}

/// Summarises a dataset's shards as one, and counts them. `None` unless `file` is the index of a
/// litdata or MDS dataset, or the record of `bedplate tokenize`.
pub fn summarise_dataset(file: &DataFile, hint: FormatHint) -> Result<Option<(Summary, usize)>> {
    let manifests = Manifests::default();
    let shards = match file.path().ends_with(TOKENIZE_RECORD) {
        true => {
            let parent = file.path().parent().filter(|it| *it != Path::new(""));
            folder::shards(parent.unwrap_or(Path::new(".")), &manifests)?
        }
        false => manifests.shards(file.path())?.unwrap_or_default(),
    };
    let mut total: Option<Summary> = None;
    let mut documents = 0;
    for path in &shards {
        interrupt::check()?;
        let shard = summarise_with(&DataFile::open(path, IoMode::Auto)?, hint, &manifests);
        let Some(shard) = shard.map_err(|error| error.about_file(path))? else {
            bail!(
                BadFormat,
                "it lists {}, which is not a shard",
                path.display()
            );
        };
        documents += shard.index.as_ref().map_or(0, |index| index.1);
        match &mut total {
            Some(total) => total.tokens += shard.tokens,
            None => total = Some(shard),
        }
    }
    let index = Some((file.path().to_owned(), documents));
    Ok(total.map(|total| (Summary { index, ..total }, shards.len())))
}

fn summarise_with(
    file: &DataFile,
    hint: FormatHint,
    manifests: &Manifests,
) -> Result<Option<Summary>> {
    let detect = |hint, rules| formats::detect(file, hint, rules, manifests);
    // Whether detection failed only for want of a token type. uint8 fits any size.
    let is_raw = || {
        let dtype = Some(Dtype::Uint8);
        detect(FormatHint { dtype, ..hint }, Rules::Stream)
            .is_ok_and(|layout| layout.format == Format::Raw)
    };
    let (layout, stream_refusal) = match detect(hint, Rules::Stream) {
        Ok(layout) => (layout, None),
        Err(_) if hint.dtype.is_none() && is_raw() => return Ok(None),
        Err(refusal) => (detect(hint, Rules::Loader)?, Some(refusal)),
    };
    let encoding = layout.encoding;
    let first = layout.read(file, 0..layout.tokens.min(FIRST_TOKENS))?;
    let index_kind = layout.index.as_ref().map(|index| index.kind);
    Ok(Some(Summary {
        format: match (layout.format, index_kind) {
            (Format::Raw, _) => "raw",
            (Format::Llmc, _) if encoding == Encoding::UINT16 => "llm.c GPT-2",
            (Format::Llmc, _) => "llm.c Llama-3",
            (Format::Npy, _) => "npy",
            (Format::Indexed, Some(IndexKind::Sequences { .. })) => "fairseq",
            (Format::Indexed, _) => "Megatron",
            (Format::Datatrove, _) => "datatrove",
            (Format::Nemo, _) => "NeMo Automodel",
            (Format::Litdata, _) => "litdata",
            (Format::Mds, _) => "Mosaic MDS",
        },
        encoding,
        tokens: layout.tokens,
        data_offset: layout.data_offset,
        first_tokens: encoding.values(&first).collect(),
        index: layout.index.map(|each| (each.path, documents(each.kind))),
        stream_refusal,
    }))
}

fn documents(index: IndexKind) -> u64 {
    match index {
        // Megatron lists the end of the last document too.
        IndexKind::GroupedSequences { .. } => index.entries().saturating_sub(1),
        _ => index.entries(),
    }
}
