//! datatrove: raw tokens in a `.ds`, with their width in `.ds.metadata` and the end of each
//! document, as a `u64` count of tokens, in `.ds.index`. Either sidecar may be missing.

use std::path::Path;

use bedplate_base::error::{Result, bail, error};

use super::layout::{DocumentIndex, Format, IndexKind, Layout, check_described_size};
use crate::encoding::Encoding;
use crate::sidecars::open_sidecar;

/// Room for a tokenizer's name or path and a count.
const METADATA_BYTES: usize = 16 << 10;

/// What a `.ds.metadata` file says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Metadata {
    /// Early releases of datatrove did not record it.
    width: Option<u64>,
    tokens: u64,
}

impl Metadata {
    /// Line 1 is `tokenizer|bytes per token`, and line 2 the token count.
    fn parse(text: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(text).replace("\r\n", "\n");
        let mut lines = text.split(['\n', '\r']).map(str::trim);
        let (first, second) = (lines.next().unwrap_or(""), lines.next().unwrap_or(""));
        let Ok(tokens) = second.parse() else {
            bail!(
                BadFormat,
                "line 2 should be the token count, but it is \"{second:.40}\""
            );
        };
        let width = first
            .rsplit_once('|')
            .and_then(|(_, width)| width.trim().parse().ok());
        Ok(Self { width, tokens })
    }
}

/// The layout of the file at `path`, of `data_bytes`, if it is a `.ds` with a sidecar.
pub(super) fn layout(path: &Path, data_bytes: u64) -> Result<Option<Layout>> {
    let mut width = None;
    // The token count that each sidecar gives.
    let mut counts = Vec::new();
    if let Some(file) = open_sidecar(path, ".ds", ".ds.metadata")? {
        let metadata = Metadata::parse(&file.read_head(METADATA_BYTES)?);
        let metadata = metadata.map_err(|error| error.about_file(file.path()))?;
        width = metadata.width;
        counts.push((metadata.tokens, file.path().to_owned()));
    }
    let mut index = None;
    if let Some(file) = open_sidecar(path, ".ds", ".ds.index")? {
        if !file.length().is_multiple_of(8) {
            let error = error!(
                Truncated,
                "{} bytes are not a whole number of 8-byte entries",
                file.length()
            );
            return Err(error.about_file(file.path()));
        }
        let last_end = match file.length().checked_sub(8) {
            Some(last) => u64::from_le_bytes(file.read_array(last)?),
            None => 0,
        };
        counts.push((last_end, file.path().to_owned()));
        let kind = IndexKind::Ends {
            documents: file.length() / 8,
        };
        index = Some(DocumentIndex {
            path: file.path().to_owned(),
            kind,
        });
    }
    let Some(&(tokens, _)) = counts.first() else {
        return Ok(None);
    };
    let is_wide = tokens > 0 && u128::from(data_bytes) > 3 * u128::from(tokens);
    let encoding = match width.unwrap_or(if is_wide { 4 } else { 2 }) {
        2 => Encoding::UINT16,
        4 => Encoding::UINT32,
        other => bail!(
            Unsupported,
            "its metadata gives {other} bytes per token; datatrove writes 2 or 4"
        ),
    };
    for (tokens, sidecar) in &counts {
        let described = i128::from(*tokens) * encoding.width() as i128;
        check_described_size(described, data_bytes, sidecar)?;
    }
    Ok(Some(Layout {
        format: Format::Datatrove,
        encoding,
        data_offset: 0,
        tokens,
        index,
        items: None,
    }))
}
