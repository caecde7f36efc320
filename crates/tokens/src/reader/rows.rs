//! Copying windows that are in memory into the rows of a batch, and checking their tokens.

use std::ops::Range;
use std::sync::Mutex;

use bedplate_base::cpu::prefetch;
use bedplate_base::error::{Error, Result, error};
use bedplate_base::fork::lock;
use bedplate_pool as pool;
use bedplate_storage::Access;

use crate::buffers::IGNORED_TARGET;
use crate::shard::Shard;
use crate::widen::{Element, widen};
use crate::window::Window;

/// Rows whose first bytes are prefetched together, so that their TLB misses overlap.
const PREFETCH_ROWS: usize = 8;

/// Another thread is worth waking for this much output, which is about what one core's own cache
/// holds.
const BYTES_PER_THREAD: usize = 256 << 10;
/// Memory, not the processor, is the limit beyond this.
const MAX_THREADS: usize = 4;
/// So that a thread which wakes late delays the batch only a little.
const BLOCKS_PER_THREAD: usize = 4;

/// The ids and targets of one batch.
pub(super) struct Rows<'a, Id, Target> {
    copier: Copier<'a>,
    ids: &'a mut [Id],
    targets: &'a mut [Target],
}

pub(super) struct Copier<'a> {
    pub shards: &'a [Shard],
    pub length: usize,
    pub vocabulary: Option<u64>,
}

impl<'a, Id: Element, Target: Element> Rows<'a, Id, Target> {
    pub fn new(
        shards: &'a [Shard],
        length: usize,
        vocabulary: Option<u64>,
        ids: &'a mut [Id],
        targets: &'a mut [Target],
    ) -> Self {
        let copier = Copier {
            shards,
            length,
            vocabulary,
        };
        Self {
            copier,
            ids,
            targets,
        }
    }

    /// Fills `rows` from their windows in `plan`, whose files are mapped, on up to `threads`.
    pub fn copy_mapped(
        &mut self,
        rows: Range<usize>,
        plan: &[Window],
        files: &Access<'_>,
        threads: usize,
    ) -> Result<()> {
        let (copier, length) = (&self.copier, self.copier.length);
        let elements = rows.start * length..rows.end * length;
        let (ids, targets) = (&mut self.ids[elements.clone()], &mut self.targets[elements]);
        let plan = &plan[rows.start..];
        let useful_threads = (size_of_val(ids) + size_of_val(targets)) / BYTES_PER_THREAD;
        let threads =
            useful_threads
                .min(rows.len())
                .min(if threads == 0 { MAX_THREADS } else { threads });
        if threads < 2 {
            return copier.copy_mapped(plan, files, ids, targets);
        }

        let block_rows = rows.len().div_ceil(threads * BLOCKS_PER_THREAD);
        let blocks = ids
            .chunks_mut(block_rows * length)
            .zip(targets.chunks_mut(block_rows * length));
        let blocks: Vec<_> = blocks
            .map(|(ids, targets)| Mutex::new((ids, targets, Ok(()))))
            .collect();
        pool::for_each_range(blocks.len(), threads, |_, numbers| {
            for number in numbers {
                let (ids, targets, outcome) = &mut *lock(&blocks[number]);
                *outcome = copier.copy_mapped(&plan[number * block_rows..], files, ids, targets);
            }
        });
        blocks.iter().try_for_each(|block| lock(block).2.clone())
    }

    /// Fills `rows` from their windows in `plan`, which lie one after another in `staged`.
    pub fn copy_staged(
        &mut self,
        rows: Range<usize>,
        plan: &[Window],
        mut staged: &[u8],
    ) -> Result<()> {
        let length = self.copier.length;
        let scratch = &mut Vec::new();
        for row in rows {
            let range = self.copier.shards[plan[row].shard].window_bytes(plan[row].start, length);
            let bytes;
            (bytes, staged) = staged.split_at((range.end - range.start) as usize);
            let ids = &mut self.ids[row * length..][..length];
            let targets = &mut self.targets[row * length..][..length];
            self.copier
                .copy(plan[row], bytes, ids, targets, &[], scratch)?;
        }
        Ok(())
    }
}

impl Copier<'_> {
    /// Fills as many rows as `ids` has from the first windows of `plan`.
    fn copy_mapped<Id: Element, Target: Element>(
        &self,
        plan: &[Window],
        files: &Access<'_>,
        ids: &mut [Id],
        targets: &mut [Target],
    ) -> Result<()> {
        // Empty for a window beyond this batch whose file is not mapped. Those are only prefetched.
        let bytes_of = |window: &Window| {
            let bytes = self.shards[window.shard].window_bytes(window.start, self.length);
            let view = files.view(window.shard);
            view.get(bytes.start as usize..bytes.end as usize)
                .unwrap_or_default()
        };
        let rows = ids
            .chunks_exact_mut(self.length)
            .zip(targets.chunks_exact_mut(self.length));
        let plan = &plan[..plan.len().min(rows.len() + 1)];
        let mut windows = [bytes_of(&plan[0]); PREFETCH_ROWS + 1];
        let scratch = &mut Vec::new();
        for (row, (ids, targets)) in rows.enumerate() {
            let in_group = row % PREFETCH_ROWS;
            if in_group == 0 {
                windows[0] = windows[PREFETCH_ROWS];
                for (step, bytes) in windows.iter_mut().enumerate().skip(1) {
                    *bytes = plan.get(row + step).map(bytes_of).unwrap_or_default();
                }
                windows
                    .iter()
                    .filter_map(|bytes| bytes.first())
                    .for_each(|first| prefetch(first));
            }
            self.copy(
                plan[row],
                windows[in_group],
                ids,
                targets,
                windows[in_group + 1],
                scratch,
            )?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn copy<Id: Element, Target: Element>(
        &self,
        window: Window,
        bytes: &[u8],
        ids: &mut [Id],
        targets: &mut [Target],
        upcoming: &[u8],
        scratch: &mut Vec<u8>,
    ) -> Result<()> {
        let in_vocabulary = self.vocabulary.map_or(u64::MAX, |size| size - 1);
        let max_token = in_vocabulary.min(Id::MAX_VALUE).min(Target::MAX_VALUE);
        let shard = &self.shards[window.shard];
        let tokens = window.start..window.start + ids.len() as u64 + 1;
        let bytes = shard.tokens_in(tokens, bytes, scratch)?;
        if widen(shard.encoding(), bytes, max_token, ids, targets, upcoming) {
            Ok(())
        } else {
            Err(self.bad_token(window, bytes, max_token))
        }
    }

    #[cold]
    fn bad_token(&self, window: Window, bytes: &[u8], max_token: u64) -> Error {
        let shard = &self.shards[window.shard];
        let (path, dtype) = (shard.path().display(), shard.encoding().dtype());
        let mut tokens = (window.start..).zip(shard.encoding().values(bytes));
        let Some((index, token)) =
            tokens.find(|(_, token)| !(0..=i128::from(max_token)).contains(token))
        else {
            return error!(BadFormat, "{path} changed while it was being read");
        };
        let fault = match self.vocabulary {
            _ if token == IGNORED_TARGET.into() => {
                return error!(
                    BadFormat,
                    "{path}: token {index} is {token}, which is negative, so these seem to be labels; \
                     pass them as mask_paths"
                );
            }
            _ if token < 0 => "which is negative".to_owned(),
            Some(size) if token >= i128::from(size) => format!("outside a vocabulary of {size}"),
            _ if token > i128::from(i64::MAX) => "too large for int64".to_owned(),
            _ => "too large for int32 buffers".to_owned(),
        };
        error!(
            BadFormat,
            "{path}: token {index} is {token}, {fault}; check that the file really holds {dtype}"
        )
    }
}
