//! One token file's layout and a sample of its contents, recorded when it is opened. It holds no descriptor.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bedplate_base::error::{ErrorKind, Result, bail};
use bedplate_npy as npy;
use bedplate_storage::{DataFile, IoMode};

use crate::documents::IndexSearch;
use crate::encoding::Encoding;
use crate::formats::{self, Format, FormatHint, IndexKind, Layout, Manifests, Rules};
use crate::masks::{MaskFile, resembles_mask};
use crate::sampled::{SAMPLE_PIECE_BYTES, SampledFile};

/// With fewer tokens than this, a pattern of zeros could be chance.
const MIN_TOKENS_TO_CHECK_WIDTH: usize = 64;

/// How shards are to be opened.
#[derive(Clone, Copy, Debug)]
pub(super) struct ShardOptions {
    pub hint: FormatHint,
    pub rules: Rules,
    pub vocabulary: Option<u64>,
    pub needs_index: bool,
    pub applies_mask: bool,
}

/// A token file.
#[derive(Debug)]
pub struct Shard {
    layout: Layout,
    options: ShardOptions,
    pub(super) data: SampledFile,
    /// Present if it was asked for.
    pub(super) index: Option<(SampledFile, IndexKind)>,
    /// The index of [`IndexKind::ItemStarts`], and otherwise empty.
    pub(super) item_starts: Box<[u32]>,
    /// Empty unless they were asked for. A token counts if each of them keeps it.
    pub(super) masks: Vec<MaskFile>,
    has_mask: bool,
    pub(super) resembles_mask: Option<bool>,
    /// The last axis of an array that has several.
    pub(super) array_width: Option<u64>,
    /// How many documents or sequences its index lists, whether or not that was asked for.
    indexed_items: Option<u64>,
}

impl Shard {
    pub(super) fn open(
        path: &Path,
        masks: &[PathBuf],
        options: &ShardOptions,
        manifests: &Manifests,
    ) -> Result<Self> {
        if path.is_dir() {
            bail!(
                InvalidArgument,
                "{} is a directory; pass a token file, or for a stream a pattern such as {}",
                path.display(),
                path.join("*.bin").display()
            );
        }
        let file = DataFile::open(path, IoMode::Auto)?;
        Self::examine(&file, masks, options, manifests).map_err(|error| error.about_file(path))
    }

    fn examine(
        file: &DataFile,
        mask_paths: &[PathBuf],
        options: &ShardOptions,
        manifests: &Manifests,
    ) -> Result<Self> {
        let layout = formats::detect(file, options.hint, options.rules, manifests)?;
        let data_bytes = layout.tokens * layout.encoding.width() as u64;
        let sampled = match layout.items {
            // The table of items gives the other bytes their meaning.
            Some(_) => 0..file.length(),
            None => layout.data_offset..layout.data_offset + data_bytes,
        };
        let (data, mut sample) = SampledFile::new(file, sampled)?;
        if layout.items.is_some() {
            let tokens = data_bytes.min(SAMPLE_PIECE_BYTES) / layout.encoding.width() as u64;
            sample = layout.read(file, 0..tokens)?;
            formats::check_not_text(&layout, &sample)?;
        }
        if let Some(vocabulary) = options.vocabulary {
            check_width(&layout, &sample, vocabulary)?;
        }
        let array_width = match layout.format {
            Format::Npy => match npy::Header::read(file, 0..file.length())?.shape[..] {
                [_, .., width] => Some(width),
                _ => None,
            },
            _ => None,
        };
        let masks = (mask_paths.iter().filter(|_| options.applies_mask))
            .map(|path| MaskFile::open(path, &layout, array_width))
            .collect::<Result<Vec<_>>>()?;
        let indexed_items = layout.index.as_ref().map(|index| match index.kind {
            IndexKind::GroupedSequences { sequences, .. } => sequences,
            kind => kind.entries(),
        });
        let index = match &layout.index {
            _ if !options.needs_index => None,
            Some(index) => {
                let file = DataFile::open(&index.path, IoMode::Auto)?;
                Some((SampledFile::new(&file, 0..file.length())?.0, index.kind))
            }
            None => bail!(
                InvalidArgument,
                "there is no .idx or .ds.index to take documents from; name the token that ends or starts them"
            ),
        };
        let item_starts = match (&index, layout.item_map()) {
            (Some((_, IndexKind::ItemStarts { .. })), Some(map)) => map.item_starts(file)?,
            _ => Box::default(),
        };
        let has_mask_column = layout.items.as_ref().is_some_and(|items| items.has_mask);
        if has_mask_column && options.applies_mask && masks.is_empty() {
            bail!(
                Unsupported,
                "a column of labels or a mask lies beside its tokens, and cannot be applied; pass loss_masks=False to train on every token"
            );
        }
        Ok(Self {
            layout,
            options: *options,
            data,
            index,
            item_starts,
            masks,
            has_mask: !mask_paths.is_empty() || has_mask_column,
            resembles_mask: resembles_mask(&sample),
            array_width,
            indexed_items,
        })
    }

    /// Refuses a data file that no longer holds these tokens. Touching or appending is harmless.
    pub(super) fn verify(&self, file: &DataFile) -> Result<()> {
        self.data.verify(file)?;
        if self.layout.data_offset == 0 || self.layout.items.is_some() {
            return Ok(());
        }
        // The header may now give the same bytes another meaning.
        let meaning = |layout: &Layout| (layout.encoding, layout.data_offset);
        match formats::detect(
            file,
            self.options.hint,
            self.options.rules,
            &Manifests::default(),
        ) {
            Ok(layout) if meaning(&layout) == meaning(&self.layout) => Ok(()),
            Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::OutOfMemory) => {
                Err(error)
            }
            // Its header counts the tokens that were added.
            Err(_) if file.has_grown()? => Ok(()),
            _ => self.data.refuse(),
        }
    }

    /// Opens its index for one `search`, whether or not it was asked for. `None` if it has none.
    pub(super) fn search_index<T>(
        &self,
        search: impl FnOnce(&mut IndexSearch<'_, &dyn Fn(u64) -> Result<u64>>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(index) = &self.layout.index else {
            return Ok(None);
        };
        let file = DataFile::open(&index.path, IoMode::Auto)?;
        let read_word = |offset| file.read_array(offset).map(u64::from_le_bytes);
        let item_starts = match (self.layout.item_map(), index.kind) {
            (Some(map), IndexKind::ItemStarts { .. }) if self.index.is_none() => {
                Cow::Owned(map.item_starts(&file)?.into())
            }
            _ => Cow::Borrowed(&self.item_starts[..]),
        };
        let found = search(&mut IndexSearch {
            kind: index.kind,
            width: self.encoding().width() as u64,
            tokens: self.tokens(),
            item_starts: &item_starts,
            read_word: &read_word,
        });
        found
            .map(Some)
            .map_err(|error| error.about_file(&index.path))
    }

    /// The data file, as an absolute path.
    pub fn path(&self) -> &Path {
        self.data.record.path()
    }

    /// What kind of file it is.
    pub fn format(&self) -> Format {
        self.layout.format
    }

    /// How its tokens are stored.
    #[inline]
    pub fn encoding(&self) -> Encoding {
        self.layout.encoding
    }

    /// How many tokens it holds.
    #[inline]
    pub fn tokens(&self) -> u64 {
        self.layout.tokens
    }

    /// Whether a mask file or a column of masks lies beside its tokens, applied or not.
    pub(super) fn has_loss_mask(&self) -> bool {
        self.has_mask
    }

    /// Whether it seems to hold separate rows, which windows of `length` would run across.
    pub(super) fn seems_packed(&self, length: u64) -> bool {
        let is_table = |width: u64| 1 < width && width < self.tokens();
        let are_records =
            |items: u64| items > 1 && Some(self.tokens()) == items.checked_mul(length + 1);
        self.array_width.is_some_and(is_table) || self.indexed_items.is_some_and(are_records)
    }

    /// The bytes of the window at token `start`, for a row of `length`.
    #[inline]
    pub(super) fn window_bytes(&self, start: u64, length: usize) -> Range<u64> {
        self.byte_range(start..start + length as u64 + 1)
    }

    /// The one range of the file that covers `tokens`. Pass its bytes through [`Self::tokens_in`].
    #[inline]
    pub(super) fn byte_range(&self, tokens: Range<u64>) -> Range<u64> {
        self.layout.byte_range(tokens)
    }

    /// The bytes of `tokens` alone, from the `bytes` of their [`Self::byte_range`].
    #[inline]
    pub(super) fn tokens_in<'a>(
        &self,
        tokens: Range<u64>,
        bytes: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        let Some(map) = self.layout.item_map() else {
            return Ok(bytes);
        };
        let gathered = map.gather(tokens, bytes, scratch);
        gathered.map_err(|error| error.about_file(self.path()))?;
        Ok(scratch)
    }
}

/// Looks in a sample of the tokens for signs that they are being read at the wrong width.
fn check_width(layout: &Layout, sample: &[u8], vocabulary: u64) -> Result<()> {
    let (encoding, dtype) = (layout.encoding, layout.encoding.dtype());
    let is_raw = layout.has_stated_dtype();
    let remedy = if is_raw {
        "check token_dtype"
    } else {
        "check vocab_size"
    };
    let valid = 0..i128::from(vocabulary);
    if let Some(token) = encoding.values(sample).find(|token| !valid.contains(token)) {
        bail!(
            BadFormat,
            "read as {dtype} it holds the token {token}, outside a vocabulary of {vocabulary}; {remedy}"
        );
    }
    // A type that is too narrow passes the check above, so it needs the two below.
    if is_raw && vocabulary - 1 > encoding.max_token() {
        bail!(
            BadFormat,
            "{dtype} cannot hold a vocabulary of {vocabulary}; {remedy}"
        );
    }
    let all_zero_from = |first| {
        encoding
            .values(sample)
            .skip(first)
            .step_by(2)
            .all(|token| token == 0)
    };
    let has_enough_tokens = sample.len() >= MIN_TOKENS_TO_CHECK_WIDTH * encoding.width();
    if is_raw && has_enough_tokens && all_zero_from(1) && !all_zero_from(0) {
        bail!(
            BadFormat,
            "read as {dtype} every second token is 0, so the tokens are probably wider; {remedy}"
        );
    }
    Ok(())
}
