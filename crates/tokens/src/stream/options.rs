//! A stream's options, and the checks of them against its shards.

use bedplate_base::error::{Result, bail};

use crate::buffers::Shape;
use crate::documents::{Boundaries, Marker};
use crate::order::Mixture;
use crate::reader::ReadOptions;
use crate::shard::Shard;
use crate::sources::{Source, Sources};
use crate::split::Split;
use crate::state::POSITION_LIMIT;
/// The defaults give an endless shuffled stream for a single rank.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamOptions {
    /// Selects the shuffle. Every rank uses the same.
    pub seed: u64,
    /// Windows in file order, with no shuffle.
    pub sequential: bool,
    /// Which part of each global batch this stream gives.
    pub rank: u64,
    /// How many ranks there are; 0 is 1.
    pub world_size: u64,
    /// The stream ends after this many passes over its one source; 0 is never.
    pub epochs: u64,
    /// Pad the last global batch of those epochs, where it is short, instead of dropping it.
    pub pad_last: bool,
    /// Give the target -100 to each token that a loss mask beside its shard leaves out.
    pub loss_masks: bool,
    /// Needed for positions and cumulative lengths.
    pub boundaries: Option<Boundaries>,
    /// The part of each shard to use.
    pub split: Split,
    /// How to read.
    pub reading: ReadOptions,
}

/// Returns the global batch.
pub(super) fn check_options(
    sources: &[Source<'_>],
    shape: Shape,
    options: &StreamOptions,
) -> Result<u64> {
    let (rank, world_size) = (options.rank, options.world_size.max(1));
    if world_size > i32::MAX as u64 {
        bail!(
            LimitExceeded,
            "the world size is {world_size}, and must be below 2^31"
        );
    }
    if rank >= world_size {
        bail!(
            InvalidArgument,
            "the rank is {rank}, and must be below the world size, {world_size}"
        );
    }
    if sources.is_empty() {
        bail!(InvalidArgument, "a stream needs at least one source");
    }
    if options.epochs > 0 && sources.len() > 1 {
        bail!(
            InvalidArgument,
            "a mixture has no epochs, since each source goes round at its own pace; count its batches instead"
        );
    }
    if options.pad_last && options.epochs == 0 {
        bail!(
            InvalidArgument,
            "an endless stream has no last batch to pad; set epochs too"
        );
    }
    Ok(world_size * shape.rows as u64)
}

/// A token that can never occur would silently make every row one document.
pub(super) fn check_marker(sources: &Sources, options: &StreamOptions) -> Result<()> {
    let Some(Marker { token, .. }) = options.boundaries.and_then(Boundaries::marker) else {
        return Ok(());
    };
    if let Some(vocabulary) = options.reading.vocabulary.filter(|&size| token >= size) {
        bail!(
            InvalidArgument,
            "the token that marks documents, {token}, is outside a vocabulary of {vocabulary}"
        );
    }
    let encodings = sources.shards.iter().map(Shard::encoding);
    match encodings.max_by_key(|encoding| encoding.max_token()) {
        Some(widest) if token > widest.max_token() => bail!(
            InvalidArgument,
            "the token that marks documents, {token}, is too large for shards of {}",
            widest.dtype()
        ),
        _ => Ok(()),
    }
}

pub(super) fn check_windows(
    sources: &Sources,
    mixture: &Mixture,
    shape: Shape,
    split: Split,
) -> Result<()> {
    for (source, (windows, share)) in sources.window_counts().zip(mixture.shares()).enumerate() {
        let tokens = |shard| sources.range(shard).end - sources.range(shard).start;
        let longest = sources.extent(source).max_by_key(|&shard| tokens(shard));
        if let Some(longest) = longest.filter(|_| windows == 0 && share > 0) {
            let remedy = match split.is_whole() {
                true => String::new(),
                false => format!(
                    " in the split {split}; make the split larger, or hold out whole files. A \
                     split ends where a row of an array or a document of an index does"
                ),
            };
            bail!(
                InvalidArgument,
                "a row of {} needs {} tokens in one shard, but the longest of source {source}, {}, has {}{remedy}",
                shape.length,
                shape.length + 1,
                sources.shards[longest].path().display(),
                tokens(longest)
            );
        }
    }
    Ok(())
}

pub(super) fn end_of(
    windows: u64,
    global_batch: u64,
    options: &StreamOptions,
) -> Result<Option<u64>> {
    match options.epochs.saturating_mul(windows) {
        0 => Ok(None),
        POSITION_LIMIT.. => bail!(
            LimitExceeded,
            "{} epochs are 2^63 samples or more",
            options.epochs
        ),
        end if end < global_batch && !options.pad_last => bail!(
            InvalidArgument,
            "the stream's {end} samples do not fill one global batch of {global_batch}; pad the last batch or make it smaller"
        ),
        end => Ok(Some(end)),
    }
}
