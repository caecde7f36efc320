//! Reading a call's spans, and checking each file before and after.

use std::sync::Arc;

use bedplate_base::cpu::PAGE;
use bedplate_base::error::Result;

use super::Access;
use crate::backend::{Backend, Counters, IoMode, IoStats};
use crate::cancellation::Cancellation;
use crate::descriptors;
use crate::file::{DataFile, check_range};
use crate::member::descriptors_per_file;
use crate::plan::Span;
use crate::read;
use crate::set::Changes;
use crate::slow_path::SlowPath;

/// Files that one call holds open at a time.
const MAX_OPEN_FILES: usize = 32;
/// Bytes copied between pauses, counting each span as at least a page, since it may fault.
const PAUSE_BYTES: usize = 16 << 20;

impl Access<'_> {
    /// Lets `read` make small reads of `file` itself.
    pub fn read_with<T>(
        &mut self,
        file: usize,
        read: impl FnOnce(&DataFile) -> Result<T>,
    ) -> Result<T> {
        let open = self.open(file)?;
        let outcome = read(&open);
        self.check_after_reading(file, &open)?;
        outcome
    }

    /// Copies each of `spans` to its place in `out`. The kernel has finished with `out` on return.
    ///
    /// `Backend::Mapped` becomes `Backend::Ring` if a file cannot be mapped safely.
    ///
    /// # Panics
    /// If a span names no file of the set, or lies outside `out`.
    ///
    /// # Safety
    /// No two spans overlap in `out`, which several threads may fill.
    pub unsafe fn read(
        &mut self,
        mut backend: Backend,
        spans: Vec<Span>,
        out: &mut [u8],
        cancellation: &Cancellation,
    ) -> Result<IoStats> {
        if backend == Backend::Mapped {
            if let Some(stats) = self.copy_from_mappings(&spans, out, cancellation)? {
                return Ok(stats);
            }
            backend = Backend::Ring;
        }
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match &self.set.row_cache {
                Some(cache) => self.read_through(cache, backend, spans, out, cancellation),
                None => self.read_from_disk(backend, spans, out, cancellation),
            }
        }
    }

    /// [`Access::read`] for spans that neither a mapping nor a cache of rows serves.
    ///
    /// # Safety
    /// No two spans overlap in `out`.
    pub(crate) unsafe fn read_from_disk(
        &mut self,
        mut backend: Backend,
        mut spans: Vec<Span>,
        out: &mut [u8],
        cancellation: &Cancellation,
    ) -> Result<IoStats> {
        let total = Counters::default();
        if let (Backend::Direct, Some(Some(admission))) = (backend, self.set.admission.get()) {
            self.pause(cancellation)?;
            let is_cached = |span: &Span| Ok(self.descriptor(span.file)?.is_cached_at(span.offset));
            let hot;
            (hot, backend) = admission.split(&mut spans, is_cached)?;
            // SAFETY: the caller's promise is passed on.
            total.record(unsafe { self.read_files(Backend::Ring, hot, out, cancellation) }?);
        }
        // SAFETY: the caller's promise is passed on.
        total.record(unsafe { self.read_files(backend, spans, out, cancellation) }?);
        Ok(total.totals())
    }

    /// Reads all of `spans` with `backend`, or its fallback.
    ///
    /// # Safety
    /// No two spans overlap in `out`.
    pub(crate) unsafe fn read_files(
        &mut self,
        backend: Backend,
        mut spans: Vec<Span>,
        out: &mut [u8],
        cancellation: &Cancellation,
    ) -> Result<IoStats> {
        self.pause(cancellation)?;
        let mut max_open = 1;
        if spans.iter().any(|span| span.file != spans[0].file) {
            spans.sort_unstable_by_key(|span| span.file);
            let in_budget = descriptors::on_demand_limit() / descriptors_per_file(self.set.mode);
            max_open = in_budget.min(MAX_OPEN_FILES);
        }
        let total = Counters::default();
        while !spans.is_empty() {
            let (numbers, group) = split_off_last_files(&mut spans, max_open);
            let open = numbers.iter().map(|&file| self.open(file));
            let open = open.collect::<Result<Vec<_>>>()?;
            let files: Vec<&DataFile> = open.iter().map(Arc::as_ref).collect();
            // SAFETY: the caller promises that the spans do not overlap.
            total.record(unsafe { read::read(backend, &files, group, out, cancellation) }?);
            for (&file, open) in numbers.iter().zip(files) {
                self.check_after_reading(file, open)?;
            }
        }
        let total = total.totals();
        self.slow_path = self.slow_path.or(match (backend, total.backend) {
            (_, None) => None,
            (Backend::Direct, Some(ran)) if ran != backend => Some(SlowPath::NoDirect),
            (Backend::Ring, Some(Backend::Pread)) => Some(SlowPath::NoIoUring),
            _ => (self.set.mode == IoMode::Auto).then_some(SlowPath::NotCached),
        });
        Ok(total)
    }

    #[inline]
    pub(crate) fn check_range(&self, span: &Span) -> Result<()> {
        let record = &self.set.members[span.file].record;
        check_range(record.path(), record.length(), span.offset, span.length)
    }

    /// `None` if a file cannot be mapped.
    fn copy_from_mappings(
        &mut self,
        spans: &[Span],
        out: &mut [u8],
        cancellation: &Cancellation,
    ) -> Result<Option<IoStats>> {
        let (mut since_pause, mut mapped) = (PAUSE_BYTES, None);
        for span in spans {
            self.check_range(span)?;
            let targets = out[span.target..][..span.length].chunks_mut(PAUSE_BYTES);
            for (target, offset) in targets.zip((span.offset as usize..).step_by(PAUSE_BYTES)) {
                if since_pause >= PAUSE_BYTES {
                    self.pause(cancellation)?;
                    (since_pause, mapped) = (0, None);
                }
                if mapped != Some(span.file) && !self.map(span.file)? {
                    return Ok(None);
                }
                mapped = Some(span.file);
                target.copy_from_slice(&self.view(span.file)[offset..][..target.len()]);
                since_pause += target.len().max(PAGE);
            }
        }
        let bytes = spans.iter().map(|span| span.length).sum();
        Ok(Some(IoStats::mapped(bytes)))
    }

    /// The open file, checked for this call.
    fn open(&mut self, file: usize) -> Result<Arc<DataFile>> {
        // The stamp after the read is compared with the call's first, so that is enough.
        if self.checked.contains_key(&file) {
            return self.descriptor(file);
        }
        // So is the last verified stamp, which saves a system call, if a change means another try.
        let member = &self.set.members[file];
        let may_assume = self.set.changes == Changes::Tolerant && self.attempt == 1;
        let (open, stamp) = match may_assume.then(|| member.last_verified()).flatten() {
            Some(known) => known,
            None => member.open(&|open| (self.verify)(file, open))?,
        };
        self.note(file, stamp)?;
        Ok(open)
    }

    fn check_after_reading(&mut self, file: usize, open: &DataFile) -> Result<()> {
        let now = open.check()?;
        if now == self.checked[&file].stamp {
            return Ok(());
        }
        // If it is no longer what was expected, that is the more useful error.
        self.set.members[file].verify_at(now, &|open| (self.verify)(file, open))?;
        self.note(file, now)
    }
}

/// Removes the spans of the last `count` files from `spans`, which are sorted by file. Returns the
/// files, and their spans renumbered to index that list.
fn split_off_last_files(spans: &mut Vec<Span>, count: usize) -> (Vec<usize>, Vec<Span>) {
    let (mut files, mut start) = (Vec::new(), spans.len());
    let runs = spans.chunk_by_mut(|first, second| first.file == second.file);
    for (number, run) in runs.rev().take(count).enumerate() {
        files.push(run[0].file);
        run.iter_mut().for_each(|span| span.file = number);
        start -= run.len();
    }
    match start {
        0 => (files, std::mem::take(spans)),
        _ => (files, spans.split_off(start)),
    }
}
