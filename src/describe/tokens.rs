//! Token files and stream states.

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Error, Result, error};
use bedplate_storage::Contents;
use bedplate_tokens::{FormatHint, State, Summary, summarise, summarise_dataset};
use serde::Serialize;

use super::input::Input;

const QUOTED_BYTES: usize = 8;

#[derive(Serialize)]
pub(super) struct Tokens {
    layout: &'static str,
    dtype: &'static str,
    byte_order: &'static str,
    tokens: u64,
    first_tokens: Vec<i128>,
    data_offset: u64,
    documents: Option<u64>,
    index: Option<String>,
}

pub(super) fn shard(input: &mut Input, dtype: Option<Dtype>, force_raw: bool) -> Result<Tokens> {
    let Some(summary) = summarise(&input.file, FormatHint { dtype, force_raw })? else {
        return Err(error!(
            InvalidArgument,
            "nothing gives the width of its tokens; state token_dtype ({})",
            possible_counts(input.file.length())
        ));
    };
    if let Some(refusal) = &summary.stream_refusal {
        let note = format!("TokenLoader reads it, but TokenStream refuses it: {refusal}");
        input.notes.push(note);
    }
    Ok(fields(summary))
}

/// All the shards of a dataset, if the input is its `index.json` or `tokenize.json`.
pub(super) fn dataset(input: &mut Input, dtype: Option<Dtype>) -> Result<Option<Tokens>> {
    let hint = FormatHint {
        dtype,
        force_raw: false,
    };
    let Some((summary, shards)) = summarise_dataset(&input.file, hint)? else {
        return Ok(None);
    };
    input.notes.push(format!(
        "the counts are of all the shards that it lists ({shards}); the other fields are of the first"
    ));
    Ok(Some(fields(summary)))
}

fn fields(summary: Summary) -> Tokens {
    let (index, documents) = summary.index.unzip();
    Tokens {
        layout: summary.format,
        dtype: summary.encoding.dtype().name(),
        byte_order: match summary.encoding.is_big_endian() {
            true => "big",
            false => "little",
        },
        tokens: summary.tokens,
        first_tokens: summary.first_tokens,
        data_offset: summary.data_offset,
        documents,
        index: index.map(|path| path.display().to_string()),
    }
}

pub(super) fn state(input: &Input) -> Result<State> {
    State::parse(&Contents::of(&input.file)?)
}

/// The error for a file of `length` bytes that nothing identifies.
pub(super) fn headerless(length: u64, head: &[u8]) -> Error {
    error!(
        BadFormat,
        "no header or sidecar says what it is (it starts with \"{}\"); state its format, or its token_dtype if it holds raw tokens ({})",
        head[..head.len().min(QUOTED_BYTES)].escape_ascii(),
        possible_counts(length)
    )
}

/// The token counts that `length` bytes allow, at the usual widths.
fn possible_counts(length: u64) -> String {
    let widths: &[Dtype] = match length.is_multiple_of(2) {
        true => &[Dtype::Uint16, Dtype::Uint32],
        false => &[Dtype::Uint8],
    };
    let whole = widths
        .iter()
        .filter(|dtype| length.is_multiple_of(dtype.size() as u64));
    let counts = whole.map(|dtype| format!("{} as {dtype}", length / dtype.size() as u64));
    counts.collect::<Vec<_>>().join(", or ")
}
