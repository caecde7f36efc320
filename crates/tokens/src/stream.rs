//! A resumable stream of batches, split among ranks.

mod batch;
mod options;
mod resume;
mod step;

use std::sync::atomic::{AtomicU64, Ordering};

use bedplate_base::error::{Result, bail};

use crate::buffers::{Buffers, Shape};
use crate::changes::{LoadedSchedule, Schedule};
use crate::cursor::Cursor;
use crate::documents::{Boundaries, Documents};
use crate::masks::LossMasks;
use crate::order::{Mixture, Order};
use crate::reader::{PackedRows, Reader, Stats};
use crate::shard::Shard;
use crate::sources::{Source, Sources};
use crate::state::{Identity, POSITION_LIMIT};
use crate::unused::Unused;
use crate::window::Window;
pub use options::StreamOptions;
use options::{check_marker, check_options, check_windows, end_of};
pub use step::{RowPart, Step, StepRow};

/// What [`TokenStream::next_batch`] wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The position of its first row.
    pub position: u64,
    /// The rows that hold tokens. Any after them are padding.
    pub rows: usize,
    /// Zeros unless positions or cumulative lengths were asked for.
    pub documents: Documents,
}

/// How far a stream has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Where the next global batch starts.
    pub position: u64,
    /// The position after the last sample, for a stream with an end.
    pub end: Option<u64>,
    /// How many more batches it gives, for a stream with an end.
    pub batches_left: Option<u64>,
}

/// Where one sample comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    /// Index into the sources.
    pub source: usize,
    /// Passes over that source before this one.
    pub epoch: u64,
    /// Index into [`TokenStream::shards`].
    pub shard: usize,
    /// The shard's token at which the row starts.
    pub start: u64,
}

/// One rank's batches. The sample at each position depends only on the stream's [`Identity`], and on
/// the changes in the state that it loaded.
pub struct TokenStream {
    sources: Sources,
    identity: Identity,
    shape: Shape,
    /// Where this rank's rows start within a global batch.
    rank_offset: u64,
    /// 0 for an endless stream.
    epochs: u64,
    /// Where those epochs end if the stream has no changes.
    unchanged_end: Option<u64>,
    schedule: LoadedSchedule,
    unused: Unused,
    pad_last: bool,
    boundaries: Option<Boundaries>,
    masks: Option<LossMasks>,
    masked_shard_count: usize,
    /// Samples from one of this stream's batches to its next. Relaxed: no other data depends on it.
    step: AtomicU64,
    cursor: Cursor<Reading>,
}

/// What a stream keeps from one batch to the next, for speed alone.
#[derive(Clone)]
struct Reading {
    order: Order,
    reader: Reader,
    packed: PackedRows,
}

impl TokenStream {
    /// Opens every shard. `shape` is one rank's batch.
    pub fn open(sources: &[Source<'_>], shape: Shape, options: &StreamOptions) -> Result<Self> {
        let global_batch = check_options(sources, shape, options)?;
        let weights: Vec<f64> = sources.iter().map(|source| source.weight).collect();
        let mixture = Mixture::new(&weights)?;
        let packs_documents = sources.iter().any(|it| it.packing.needs_documents());
        let boundaries = (options.boundaries).or(packs_documents.then_some(Boundaries::Index));
        let sources = Sources::open(
            sources,
            shape.length,
            options.split,
            options.reading.vocabulary,
            boundaries,
            options.loss_masks,
        )?;
        check_windows(&sources, &mixture, shape, options.split)?;
        check_marker(&sources, options)?;
        let windows = sources.window_counts().sum();
        let seed = (!options.sequential).then_some(options.seed);
        let shares: Vec<_> = mixture.shares().collect();
        let unused = Unused::of(&sources, &shares, shape.length as u64);
        let blank = Reading {
            order: Order::new(mixture, sources.window_counts(), seed),
            reader: Reader::new(&sources.shards, options.reading)?,
            packed: PackedRows::default(),
        };
        Ok(Self {
            identity: Identity {
                global_batch,
                length: shape.length as u64,
                shuffle: seed.is_some(),
                seed: seed.unwrap_or(0),
                shares,
                data: sources.fingerprint()?,
                split: options.split,
            },
            shape,
            rank_offset: options.rank * shape.rows as u64,
            epochs: options.epochs,
            unchanged_end: end_of(windows, global_batch, options)?,
            schedule: LoadedSchedule::none(),
            unused,
            pad_last: options.pad_last,
            boundaries,
            masks: LossMasks::of(&sources.shards, options.reading.io)?,
            masked_shard_count: sources
                .shards
                .iter()
                .filter(|it| it.has_loss_mask())
                .count(),
            step: AtomicU64::new(global_batch),
            cursor: Cursor::new(blank),
            sources,
        })
    }

    /// Every shard of every source, in order.
    pub fn shards(&self) -> &[Shard] {
        &self.sources.shards
    }

    /// How many shards have a loss mask, applied or not.
    pub fn masked_shard_count(&self) -> usize {
        self.masked_shard_count
    }

    /// How many loss masks lie beside the shards or among the paths, and are not applied.
    pub fn ignored_mask_count(&self) -> usize {
        self.sources.ignored_masks
    }

    /// How many shards seem to hold rows, and are cut into windows because no packing was stated.
    pub fn straddled_shard_count(&self) -> usize {
        self.sources.straddled_shards
    }

    /// The tokens that lie in no window.
    pub fn unused(&self) -> Unused {
        self.unused
    }

    /// The tokens of all sources together, within the split.
    pub fn token_count(&self) -> u64 {
        self.sources.tokens
    }

    /// The windows of all sources together.
    pub fn window_count(&self) -> u64 {
        self.sources.window_counts().sum()
    }

    /// How the rows so far were read.
    pub fn stats(&self) -> Stats {
        self.cursor.blank().reader.stats()
    }

    /// Writes this rank's part of the next global batch. It then calls `report` with a
    /// description of the batch. The stream advances only if both succeed.
    pub fn next_batch(
        &self,
        buffers: &mut Buffers<'_>,
        // Not generic: the per-row code would then be compiled in the caller's crate, which cannot
        // inline this crate's functions.
        report: &dyn Fn(Batch) -> Result<()>,
    ) -> Result<()> {
        buffers.check_capacity(self.shape)?;
        if buffers.wants_documents() && self.boundaries.is_none() {
            bail!(
                InvalidArgument,
                "positions and cumulative lengths need a stream that was told what marks its documents"
            );
        }
        self.cursor
            .advance(|reading, position| self.read_batch(reading, position, buffers, report))
    }

    /// Takes back the batch that this thread got last, so that it comes again. False if the stream
    /// has moved since, or this thread has had a batch from another stream or loader.
    pub fn undo(&self) -> bool {
        self.cursor.undo()
    }

    /// The position after the last sample, for a stream with an end.
    fn end(&self, schedule: Option<&Schedule>) -> Option<u64> {
        let unchanged = self.unchanged_end?;
        Some(schedule.map_or(unchanged, |it| {
            it.end_of(self.epochs).min(POSITION_LIMIT - 1)
        }))
    }

    /// The first position at which no batch starts.
    fn first_unreachable(&self, end: Option<u64>) -> u64 {
        match end {
            Some(end) if self.pad_last => end,
            end => {
                (end.unwrap_or(POSITION_LIMIT - 1) + 1).saturating_sub(self.identity.global_batch)
            }
        }
    }

    /// The stream's position, and how much is left.
    pub fn progress(&self) -> Progress {
        let (position, step) = (self.cursor.position(), self.step.load(Ordering::Relaxed));
        let end = self.end(self.schedule.get().as_deref());
        let samples_left = self.first_unreachable(end).saturating_sub(position);
        Progress {
            position,
            end,
            batches_left: end.map(|_| samples_left.div_ceil(step)),
        }
    }

    /// Makes the next global batch start at `position`.
    pub fn seek(&self, position: u64) -> Result<()> {
        check_position(position)?;
        self.cursor.seek(position);
        Ok(())
    }

    /// From now on, gives one global batch in every `stride`: the share of one of several workers.
    ///
    /// The position, and so the state, then moves past the other workers' batches too.
    pub fn set_stride(&self, stride: u64) -> Result<()> {
        if stride == 0 {
            bail!(InvalidArgument, "the stride must be at least 1");
        }
        let step = stride.saturating_mul(self.identity.global_batch);
        self.step.store(step, Ordering::Relaxed);
        Ok(())
    }

    /// Where the sample at `position` comes from. It reads nothing.
    pub fn locate(&self, position: u64) -> Result<Location> {
        check_position(position)?;
        let schedule = self.schedule.get();
        let location = self
            .cursor
            .with_state(|it| Ok(self.location(schedule.as_deref(), &mut it.order, position)))?;
        let mut pieces = Vec::new();
        self.sources.add_pieces(
            Window {
                shard: location.shard,
                start: location.start,
            },
            &mut pieces,
        )?;
        Ok(Location {
            start: pieces[0].start,
            ..location
        })
    }

    /// In a packed shard, the start only stands for a row.
    fn location(&self, schedule: Option<&Schedule>, order: &mut Order, position: u64) -> Location {
        let (source, epoch, window) = match schedule.map(|it| it.row(position)) {
            Some(row) => (row.source, row.epoch, row.segment(0).window()),
            None => {
                let sample = order.at(position);
                let window = self.sources.window(sample.source, sample.window);
                (sample.source, sample.epoch, window)
            }
        };
        Location {
            source,
            epoch,
            shard: window.shard,
            start: window.start,
        }
    }
}

fn check_position(position: u64) -> Result<()> {
    if position >= POSITION_LIMIT {
        bail!(
            IndexOutOfRange,
            "the position is {position}, and must be below 2^63"
        );
    }
    Ok(())
}
