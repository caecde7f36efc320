//! Gathering the rows for checked ids: by copying if they are cached, and otherwise by reading.

use std::ops::Range;

use bedplate_base::cpu::CACHE_LINE;
use bedplate_base::error::{Result, try_filled, try_with_capacity};
use bedplate_storage::{IoStats, Strategy};

use crate::convert::Conversion;
use crate::copy::{MappedRows, copying_threads};
use crate::counts;
use crate::fetch::{CHUNK, Fetcher, PAUSE_BYTES, SCRATCH_BYTES};
use crate::parts::{self, Parts};
use crate::source::row_of;

/// From this size on, sampling the page cache is a small part of a batch's time.
const MIN_SAMPLED_BYTES: usize = 4 << 20;
/// A long row is always sampled, since a timed copy could fault on each of its pages in turn.
const MAX_TIMED_ROW_BYTES: usize = 1 << 20;
/// A cached slice within both limits is copied as ids are, in less time than sampling it takes.
const MAX_SHORT_SLICE_ROWS: usize = 64;
const MAX_SHORT_SLICE_BYTES: usize = 40 << 10;

/// One gather. Every `out` is exactly as long as its rows, and not empty.
pub(crate) struct Gather<'a, 'set> {
    pub fetcher: Fetcher<'a, 'set>,
    pub conversion: Option<&'a Conversion>,
}

impl Gather<'_, '_> {
    #[inline]
    pub fn rows(&mut self, ids: &[i64], out: &mut [u8]) -> Result<()> {
        let source = self.fetcher.source;
        // Sampling would cost a small batch more than copying it. So we assume that it is cached
        // like the last one, and time the copy to find out if it is not.
        let estimate = source.files.cache_estimate();
        let is_small = ids.len() * source.row_bytes.max(CACHE_LINE) < MIN_SAMPLED_BYTES
            && source.row_bytes < MAX_TIMED_ROW_BYTES;
        if !is_small || estimate.is_cold() || !self.can_copy() {
            return self.sampled_rows(ids, out);
        }
        let row_bytes = out.len() / ids.len();
        let threads = copying_threads(ids.len(), row_bytes, self.fetcher.threads);
        let copy = |rows: MappedRows<'_>| rows.copy(ids, out, threads, true);
        let Some(slowed_at) = self.with_mapped(ids, copy)? else {
            return self.sampled_rows(ids, out);
        };
        let copied = slowed_at.unwrap_or(ids.len());
        counts::check_mapped(source, &ids[..copied], self.fetcher.access)?;
        source
            .counters
            .record(IoStats::mapped(copied * source.row_bytes));
        if slowed_at.is_none() {
            return Ok(());
        }
        estimate.record_miss();
        if copied < ids.len() {
            self.sampled_rows(&ids[copied..], &mut out[copied * row_bytes..])?;
        }
        // A second system call is cheap next to a fault, but costly next to a small cached copy.
        let mut files = self.files_of(&ids[..copied])?.into_iter();
        files.try_for_each(|file| self.fetcher.access.check(file))
    }

    /// The `count` rows `first`, `first + step`, ..., all of which exist.
    pub fn slice(&mut self, first: i64, step: i64, count: usize, out: &mut [u8]) -> Result<()> {
        let is_short = count <= MAX_SHORT_SLICE_ROWS && out.len() <= MAX_SHORT_SLICE_BYTES;
        if is_short && !self.fetcher.source.files.cache_estimate().is_cold() {
            let mut ids = [0; MAX_SHORT_SLICE_ROWS];
            for (position, id) in ids[..count].iter_mut().enumerate() {
                *id = first + position as i64 * step;
            }
            return self.rows(&ids[..count], out);
        }
        if step == 1 && self.fetcher.source.is_contiguous && self.conversion.is_none() {
            return self.fetcher.run(first as u64, out);
        }
        let row_bytes = out.len() / count;
        for (chunk, out) in out.chunks_mut(CHUNK.saturating_mul(row_bytes)).enumerate() {
            let positions = (chunk * CHUNK..).take(out.len() / row_bytes);
            let ids: Vec<_> = positions
                .map(|position| first + position as i64 * step)
                .collect();
            self.fetcher.pause()?;
            self.rows(&ids, out)?;
        }
        Ok(())
    }

    pub fn parts(&mut self, wanted: Parts<'_>, out: &mut [u8]) -> Result<()> {
        let Some(conversion) = self.conversion else {
            return parts::read(&mut self.fetcher, wanted, out);
        };
        let Parts {
            ids,
            starts,
            length,
        } = wanted;
        let at_once = SCRATCH_BYTES / conversion.stored_bytes;
        if length <= at_once {
            return self.read_converted(ids, out, |fetcher, range, stored| {
                let (ids, starts) = (&ids[range.clone()], &starts[range]);
                parts::read(
                    fetcher,
                    Parts {
                        ids,
                        starts,
                        length,
                    },
                    stored,
                )
            });
        }
        let size = conversion.output_bytes;
        for ((&id, &start), out) in ids.iter().zip(starts).zip(out.chunks_mut(length * size)) {
            for (start, out) in (start..)
                .step_by(at_once)
                .zip(out.chunks_mut(at_once * size))
            {
                let (ids, starts, length) = (&[id], &[start], out.len() / size);
                self.parts(
                    Parts {
                        ids,
                        starts,
                        length,
                    },
                    out,
                )?;
            }
        }
        Ok(())
    }

    /// Whether rows can go straight from a mapping to the output.
    #[inline]
    fn can_copy(&self) -> bool {
        !self.fetcher.source.is_transposed
            && self.conversion.is_none_or(Conversion::takes_stored_bytes)
    }

    fn sampled_rows(&mut self, ids: &[i64], out: &mut [u8]) -> Result<()> {
        let source = self.fetcher.source;
        if self.conversion.is_some() && source.row_bytes > SCRATCH_BYTES {
            let starts = &try_filled(0, ids.len(), "the list of rows to read")?;
            let length = source.row_bytes / source.element_bytes();
            return self.parts(
                Parts {
                    ids,
                    starts,
                    length,
                },
                out,
            );
        }
        if source.is_transposed {
            return self.read_converted(ids, out, |fetcher, range, stored| {
                fetcher.columns(&ids[range], stored)
            });
        }
        let strategy = self.fetcher.strategy_for_rows(ids)?;
        let mut copied = 0;
        if strategy == Strategy::Cached && source.row_bytes <= PAUSE_BYTES && self.can_copy() {
            copied = self.copy_while_mapped(ids, out)?;
        }
        let copied_bytes = copied * (out.len() / ids.len());
        let (ids, out) = (&ids[copied..], &mut out[copied_bytes..]);
        if ids.is_empty() {
            return Ok(());
        }
        self.read_converted(ids, out, |fetcher, range, stored| {
            fetcher.rows(strategy, &ids[range], stored)
        })
    }

    /// Fills `out` with equally many elements for each of `ids`. `read` gives the stored bytes for
    /// a range of them.
    fn read_converted(
        &mut self,
        ids: &[i64],
        out: &mut [u8],
        read: impl Fn(&mut Fetcher<'_, '_>, Range<usize>, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let Some(conversion) = self.conversion else {
            return read(&mut self.fetcher, 0..ids.len(), out);
        };
        let output_bytes = out.len() / ids.len();
        let stored_bytes = output_bytes / conversion.output_bytes * conversion.stored_bytes;
        let at_once = (SCRATCH_BYTES / stored_bytes).clamp(1, ids.len());
        let mut scratch = try_filled(0, at_once * stored_bytes, "rows that are to be converted")?;
        for (chunk, out) in out.chunks_mut(at_once * output_bytes).enumerate() {
            let range = chunk * at_once..chunk * at_once + out.len() / output_bytes;
            let stored = &mut scratch[..range.len() * stored_bytes];
            read(&mut self.fetcher, range.clone(), stored)?;
            conversion.apply_to_all(&ids[range], stored, out);
        }
        Ok(())
    }

    /// Returns how many rows it copied, which is all of them unless a writer has come.
    fn copy_while_mapped(&mut self, ids: &[i64], out: &mut [u8]) -> Result<usize> {
        let source = self.fetcher.source;
        let row_bytes = out.len() / ids.len();
        let threads = copying_threads(ids.len(), row_bytes, self.fetcher.threads);
        let piece = PAUSE_BYTES / row_bytes.max(CACHE_LINE) * threads;
        let mut copied = 0;
        for (ids, out) in ids.chunks(piece).zip(out.chunks_mut(piece * row_bytes)) {
            self.fetcher.pause()?;
            let copy = |rows: MappedRows<'_>| rows.copy(ids, out, threads, false);
            if self.with_mapped(ids, copy)?.is_none() {
                break;
            }
            counts::check_mapped(source, ids, self.fetcher.access)?;
            let bytes = ids.len() * source.row_bytes;
            source.counters.record(IoStats::mapped(bytes));
            copied += ids.len();
        }
        Ok(copied)
    }

    /// Gives `copy` the mappings that hold `ids`. `None` if they are to be read instead.
    #[inline]
    fn with_mapped<T>(
        &mut self,
        ids: &[i64],
        copy: impl FnOnce(MappedRows<'_>) -> T,
    ) -> Result<Option<T>> {
        let (source, conversion) = (self.fetcher.source, self.conversion);
        if source.shards.len() == 1 {
            if !self.fetcher.access.map(0)? {
                return Ok(None);
            }
            let views = &[self.fetcher.access.view(0)];
            return Ok(Some(copy(MappedRows {
                source,
                views,
                conversion,
            })));
        }
        let files = self.files_of(ids)?;
        for &file in &files {
            if !self.fetcher.access.map(file)? {
                return Ok(None);
            }
        }
        let mut views = try_filled::<&[u8]>(&[], source.shards.len(), "the list of mappings")?;
        for file in files {
            views[file] = self.fetcher.access.view(file);
        }
        let views = &views;
        Ok(Some(copy(MappedRows {
            source,
            views,
            conversion,
        })))
    }

    /// Each file that holds any of `ids`, once.
    fn files_of(&self, ids: &[i64]) -> Result<Vec<usize>> {
        const PURPOSE: &str = "the list of files to read";
        let source = self.fetcher.source;
        let mut is_listed = try_filled(false, source.shards.len(), PURPOSE)?;
        let mut files = try_with_capacity(ids.len().min(is_listed.len()), PURPOSE)?;
        for &id in ids {
            let file = source.file_of(row_of(id, source.rows()));
            if !std::mem::replace(&mut is_listed[file], true) {
                files.push(file);
                if files.len() == is_listed.len() {
                    break;
                }
            }
        }
        Ok(files)
    }
}
