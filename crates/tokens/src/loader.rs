//! The original `DataLoader`: random and sequential batches from one file.

use std::path::{Path, PathBuf};

use bedplate_base::error::{Result, bail};
use bedplate_base::interrupt;

use crate::buffers::{Buffers, Shape};
use crate::cursor::Cursor;
use crate::folder;
use crate::formats::{FormatHint, Manifests, Rules};
use crate::masks;
use crate::paths;
use crate::random_starts::{CxxLibrary, Engine, RandomStarts};
use crate::reader::{ReadOptions, Reader, Stats};
use crate::shard::{Shard, ShardOptions};
use crate::sidecars::data_file;
use crate::window::Window;

/// The defaults are the original's behaviour.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoaderOptions {
    /// The generator of random starts.
    pub engine: Engine,
    /// Whose rule turns the generator's output into a start.
    pub library: CxxLibrary,
    /// What is known about the file's format.
    pub hint: FormatHint,
    /// How to read.
    pub reading: ReadOptions,
}

/// Batches from one token file, sampled with replacement or walked in order.
pub struct TokenLoader {
    /// One, unless the path is a folder. Starts are numbered through them in order.
    shards: Vec<Shard>,
    /// It counts the generator's raw outputs.
    cursor: Cursor<Reading>,
}

/// What a loader keeps from one batch to the next, for speed alone.
#[derive(Clone)]
struct Reading {
    starts: RandomStarts,
    reader: Reader,
}

impl TokenLoader {
    /// Opens a file, or a folder's shards. One must hold more than `context_length` tokens.
    pub fn open(
        path: &Path,
        context_length: usize,
        seed: u64,
        options: &LoaderOptions,
    ) -> Result<Self> {
        if context_length == 0 {
            bail!(InvalidArgument, "the context length must be at least 1");
        }
        let shard_options = ShardOptions {
            hint: options.hint,
            rules: Rules::Loader,
            vocabulary: options.reading.vocabulary,
            needs_index: false,
            applies_mask: false,
        };
        paths::refuse_url(path)?;
        let manifests = Manifests::default();
        let files = match data_file(path) {
            path if path.is_dir() => masks::without_masks(folder::shards(&path, &manifests)?)?,
            path => manifests.shards(&path)?.unwrap_or_else(|| vec![path]),
        };
        let open = |file: &PathBuf| {
            interrupt::check().and_then(|()| Shard::open(file, &[], &shard_options, &manifests))
        };
        let shards = files.iter().map(open).collect::<Result<Vec<_>>>()?;
        count_starts(&shards, context_length, "a context")?;
        let reader = Reader::new(&shards, options.reading)?;
        // As with the original, the file may be renamed or removed from here on.
        reader.keep_first_open()?;
        let starts = RandomStarts::new(options.engine, options.library, seed);
        let blank = Reading { starts, reader };
        Ok(Self {
            shards,
            cursor: Cursor::new(blank),
        })
    }

    /// How many tokens its files hold.
    pub fn tokens(&self) -> u64 {
        self.shards.iter().map(Shard::tokens).sum()
    }

    /// How many of its files have a loss mask, which it cannot apply. This lists their folder.
    pub fn count_masks(&self) -> Result<usize> {
        let mut finder = masks::Finder::default();
        self.shards.iter().try_fold(0, |count, shard| {
            Ok(count + usize::from(!finder.candidates(shard.path())?.is_empty()))
        })
    }

    /// How the rows so far were read.
    pub fn stats(&self) -> Stats {
        self.cursor.blank().reader.stats()
    }

    /// Rows that start uniformly at random. A call that fails leaves the generator where it was.
    pub fn next_batch(&self, shape: Shape, buffers: &mut Buffers<'_>) -> Result<()> {
        let range = self.check_call(shape, buffers)?;
        self.cursor.advance(|Reading { starts, reader }, position| {
            if position < starts.position() {
                starts.clone_from(&self.cursor.blank().starts);
            }
            starts.skip_to(position)?;
            let mut preview = starts.preview();
            let mut drawn_for_batch = 0;
            let windows = (0..).map(|row| {
                let start = preview.next_below(range);
                if row < shape.rows {
                    drawn_for_batch = preview.drawn();
                }
                self.window(start, shape.length)
            });
            reader.fill(&self.shards, shape, windows, buffers)?;
            Ok(position + drawn_for_batch as u64)
        })
    }

    /// Takes back the random batch that this thread got last, so that it comes again. False if the
    /// loader has given another since, or this thread has had one from another stream or loader.
    pub fn undo(&self) -> bool {
        self.cursor.undo()
    }

    /// Batch `index` of a walk through the file in steps of one row, which wraps round.
    pub fn seq_batch(&self, index: i64, shape: Shape, buffers: &mut Buffers<'_>) -> Result<()> {
        let Ok(index) = u64::try_from(index) else {
            bail!(
                IndexOutOfRange,
                "the batch index is {index}, but it cannot be negative"
            );
        };
        // The original's modulus, which leaves out the last start. With one start, that is 0.
        let modulus = (self.check_call(shape, buffers)? - 1).max(1);
        let first = (u128::from(index) * shape.tokens() as u128 % u128::from(modulus)) as u64;
        let step = |start: &u64| Some((start + shape.length as u64) % modulus);
        let windows =
            std::iter::successors(Some(first), step).map(|start| self.window(start, shape.length));
        self.cursor
            .with_state(|reading| reading.reader.fill(&self.shards, shape, windows, buffers))
    }

    /// Checks the arguments, and returns the number of tokens at which a row can start.
    fn check_call(&self, shape: Shape, buffers: &Buffers<'_>) -> Result<u64> {
        if buffers.wants_documents() {
            bail!(
                InvalidArgument,
                "only a token stream gives positions and cumulative lengths"
            );
        }
        let starts = count_starts(&self.shards, shape.length, "a row")?;
        buffers.check_capacity(shape)?;
        Ok(starts)
    }

    /// The row of `length` at start number `start`.
    #[inline]
    fn window(&self, mut start: u64, length: usize) -> Window {
        let mut shard = 0;
        while start >= starts_in(&self.shards[shard], length) {
            start -= starts_in(&self.shards[shard], length);
            shard += 1;
        }
        Window { shard, start }
    }
}

fn starts_in(shard: &Shard, length: usize) -> u64 {
    shard.tokens().saturating_sub(length as u64)
}

/// The number of tokens at which a row of `length` can start, which must not be 0.
fn count_starts(shards: &[Shard], length: usize, what: &str) -> Result<u64> {
    let starts = shards.iter().map(|shard| starts_in(shard, length)).sum();
    let longest = || shards.iter().max_by_key(|shard| shard.tokens());
    if let Some(shard) = (starts == 0).then(longest).flatten() {
        bail!(
            InvalidArgument,
            "{}: {what} of {length} needs {} tokens, but the file has {}",
            shard.path().display(),
            length as u128 + 1,
            shard.tokens()
        );
    }
    Ok(starts)
}
