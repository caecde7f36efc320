//! Telling what kind of file holds the tokens, and where in it they are.

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Result, bail};
use bedplate_base::memory::excerpt;
use bedplate_npy as npy;
use bedplate_storage::DataFile;

use super::layout::{Format, FormatHint, Layout, Rules, whole_tokens};
use super::{Manifests, datatrove, foreign, indexed, items, llmc, nemo};
use crate::encoding::Encoding;
use crate::sidecars::open_sidecar;

/// The layout of `file`. The caller adds the file's name to any error.
pub fn detect(
    file: &DataFile,
    hint: FormatHint,
    rules: Rules,
    manifests: &Manifests,
) -> Result<Layout> {
    let described = if hint.force_raw {
        None
    } else {
        recorded_layout(file, hint.dtype, rules, manifests)?
    };
    match (described, hint.dtype) {
        (Some(layout), Some(stated)) if layout.encoding.dtype() != stated => bail!(
            InvalidArgument,
            "token_dtype is {stated}, but the file is recorded as {}; leave token_dtype out",
            layout.encoding.dtype()
        ),
        (Some(layout), _) => Ok(layout),
        (None, stated) => raw(file.length(), stated, rules),
    }
}

fn recorded_layout(
    file: &DataFile,
    stated: Option<Dtype>,
    rules: Rules,
    manifests: &Manifests,
) -> Result<Option<Layout>> {
    let head = file.read_head(llmc::HEADER_BYTES)?;
    let by_header = match head.starts_with(npy::Header::MAGIC) {
        true => Some(npy_layout(file)?),
        false => nemo::parse(&head, file.length())?.or(llmc::parse(&head, file.length(), rules)?),
    };
    match (by_header, sidecar_layout(file)) {
        (Some(_), Ok(Some(_))) => bail!(
            BadFormat,
            "it is ambiguous: it has a header, but the sidecar beside it counts that header as tokens; remove the sidecar, or set the format to raw"
        ),
        // A sidecar that does not fit is another file's.
        (Some(layout), _) | (None, Ok(Some(layout))) => return Ok(Some(layout)),
        (None, outcome) => drop(outcome?),
    }
    if let Some(layout) = items::layout(file, &head, stated, manifests)? {
        if rules == Rules::Loader && layout.items.as_ref().is_some_and(|items| items.has_mask) {
            bail!(
                Unsupported,
                "a column of labels or a mask lies beside its tokens; to train on every token, use a stream with loss_masks=False"
            );
        }
        return Ok(Some(layout));
    }
    let text = || is_unwanted_text(&head, stated).then_some(foreign::TEXT);
    let Some(foreign) = foreign::identify(&head).or_else(text) else {
        return Ok(None);
    };
    bail!(
        Unsupported,
        "this is {foreign} (or set the format to raw, if these bytes really are tokens)"
    )
}

/// Refuses a column of bytes whose first `tokens` are text.
pub fn check_not_text(layout: &Layout, tokens: &[u8]) -> Result<()> {
    if layout.has_stated_dtype() && is_unwanted_text(tokens, Some(layout.encoding.dtype())) {
        bail!(Unsupported, "its column of bytes is {}", foreign::TEXT);
    }
    Ok(())
}

/// To a model of bytes, text is tokens.
fn is_unwanted_text(head: &[u8], stated: Option<Dtype>) -> bool {
    stated.is_none_or(|dtype| dtype.size() > 1) && foreign::is_text(head)
}

fn sidecar_layout(file: &DataFile) -> Result<Option<Layout>> {
    match open_sidecar(file.path(), ".bin", ".idx")? {
        Some(index) => indexed::layout(&index, file.length()).map(Some),
        None => datatrove::layout(file.path(), file.length()),
    }
}

fn npy_layout(file: &DataFile) -> Result<Layout> {
    let header = npy::Header::read(file, 0..file.length())?;
    let (dtype, big_endian) = (header.descr.dtype(), header.descr.is_big_endian());
    let encoding = dtype.and_then(|dtype| Encoding::new(dtype, big_endian).ok());
    let Some(encoding) = encoding else {
        bail!(
            Unsupported,
            "tokens must be integers, but this array holds {}",
            excerpt(&header.descr)
        );
    };
    if header.is_transposed() {
        bail!(
            Unsupported,
            "this array is in Fortran order, so its rows are not runs of tokens; save np.ascontiguousarray of it"
        );
    }
    // Reading the header has checked that this much fits in the file.
    let data_bytes = header.shape.iter().product::<u64>() * encoding.width() as u64;
    let extra = file.length() - header.data_offset - data_bytes;
    if extra > 0 {
        bail!(
            BadFormat,
            "{extra} bytes follow the array, perhaps from another np.save; save one array in each file"
        );
    }
    Ok(Layout {
        format: Format::Npy,
        encoding,
        data_offset: header.data_offset,
        tokens: whole_tokens(data_bytes, encoding)?,
        index: None,
        items: None,
    })
}

fn raw(size: u64, stated: Option<Dtype>, rules: Rules) -> Result<Layout> {
    if size == 0 {
        bail!(Truncated, "the file is empty");
    }
    let encoding = match (stated, rules) {
        (Some(dtype), _) => Encoding::new(dtype, false)?,
        (None, Rules::Loader) => Encoding::UINT16,
        (None, Rules::Stream) => bail!(
            InvalidArgument,
            "the file has no header or index to give the width of its tokens; state token_dtype \
             (uint16 for nanoGPT, uint32 for a vocabulary above 65536)"
        ),
    };
    Ok(Layout {
        format: Format::Raw,
        encoding,
        data_offset: 0,
        tokens: whole_tokens(size, encoding)?,
        index: None,
        items: None,
    })
}
