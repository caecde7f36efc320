//! Reads that bypass the page cache.
//!
//! They must be aligned, so each lands in a slot of scratch memory and is copied from there. A ring
//! makes them if there is one. Otherwise threads do, one read each at a time.

use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, slice};

use bedplate_base::error::Result;
use bedplate_base::fork::PerProcess;
use bedplate_base::reading::{DirectFile, Scratch};
use bedplate_base::{blocking, environment};

use crate::backend::{Backend, Counters, IoStats};
use crate::batch::Batch;
use crate::plan::Request;
use crate::resource_pool::{Pooled, ResourcePool};

/// Without a ring, this is the depth of the disk's queue for each partition.
const THREADS: usize = 16;

const SCRATCH_VARIABLE: &str = "BEDPLATE_SCRATCH_MIB";
const DEFAULT_SCRATCH_MIB: usize = 64;
const SCRATCH_MIB_PER_BATCH: usize = 8;

static SCRATCH: PerProcess<Result<ScratchPool>> = PerProcess::new();

struct ScratchPool {
    pool: ResourcePool<Scratch>,
    bytes_each: usize,
}

/// Scratch memory, divided so that each part fits any one of a list of requests.
pub(crate) struct Slots {
    _scratch: Pooled<'static, Scratch>,
    start: *mut u8,
    slot_bytes: usize,
    count: usize,
}

// SAFETY: it only hands out addresses, and whoever uses one must be alone in that slot.
unsafe impl Sync for Slots {}

impl Slots {
    /// `None` if no file of `requests` can be read directly, or there is no memory just now.
    pub fn acquire(batch: &Batch<'_>, requests: &[Request]) -> Result<Option<Self>> {
        let (mut max_length, mut max_alignment) = (0, 0);
        for request in requests {
            if let Some(direct) = batch.direct_file_of(request) {
                max_length = Extent::of(request, direct).length.max(max_length);
                max_alignment = direct.alignment.max(max_alignment);
            }
        }
        let Some(slot_bytes) = max_length.checked_next_multiple_of(max_alignment) else {
            return Ok(None);
        };
        Ok(acquire_scratch()?.map(|mut scratch| Self {
            start: scratch.item().start(),
            slot_bytes,
            count: scratch.item().length() / slot_bytes,
            _scratch: scratch,
        }))
    }

    /// At least 1.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The first byte of the slot `index`.
    #[inline]
    pub fn start_of(&self, index: usize) -> *mut u8 {
        assert!(index < self.count);
        self.start.wrapping_add(index * self.slot_bytes)
    }

    /// The slot `index`.
    ///
    /// # Safety
    /// Nothing else uses that slot while the slice lives, not even the kernel.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "threads use different slots at once")]
    pub unsafe fn get(&self, index: usize) -> &mut [u8] {
        // SAFETY: the slot lies in the scratch, which is initialised, and the caller is alone in it.
        unsafe { slice::from_raw_parts_mut(self.start_of(index), self.slot_bytes) }
    }
}

fn acquire_scratch() -> Result<Option<Pooled<'static, Scratch>>> {
    let scratch = SCRATCH.get_or_init(|| {
        let limit = environment::positive_number(SCRATCH_VARIABLE)?.unwrap_or(DEFAULT_SCRATCH_MIB);
        let each = limit.min(SCRATCH_MIB_PER_BATCH);
        Ok(ScratchPool {
            pool: ResourcePool::new(limit / each),
            bytes_each: each << 20,
        })
    });
    let scratch = scratch.as_ref().map_err(Clone::clone)?;
    scratch
        .pool
        .acquire(|| Scratch::new(scratch.bytes_each).ok())
}

/// The whole blocks that hold a request.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub offset: u64,
    pub length: usize,
    /// The bytes that alignment put before the request's own.
    pub padding: usize,
}

impl Extent {
    #[inline]
    pub fn of(request: &Request, direct: &DirectFile) -> Self {
        let mask = direct.alignment as u64 - 1;
        let offset = request.offset & !mask;
        Self {
            offset,
            length: (((request.end() + mask) & !mask) - offset) as usize,
            padding: (request.offset - offset) as usize,
        }
    }
}

/// Serves `requests` without a ring.
pub(crate) fn read_on_threads(
    batch: &Batch<'_>,
    requests: &[Request],
    slots: &mut Slots,
) -> Result<IoStats> {
    let (slots, total) = (&*slots, Counters::default());
    // The next request that no thread has taken. Relaxed: no other data depends on it.
    let next = AtomicUsize::new(0);
    let threads = THREADS.min(slots.count()).min(requests.len());
    blocking::for_each(threads, threads, |index| {
        // SAFETY: the slots are borrowed for this call alone, and each index is given out once.
        let slot = unsafe { slots.get(index) };
        let mut serve = |request| {
            batch.cancellation.check()?;
            total.record(read_blocking(batch, request, slot)?);
            Ok(())
        };
        std::iter::from_fn(|| requests.get(next.fetch_add(1, Ordering::Relaxed)))
            .try_for_each(&mut serve)
            .inspect_err(|_| next.store(requests.len(), Ordering::Relaxed))
    })?;
    let mut stats = total.totals();
    stats.backend.get_or_insert(Backend::Pread);
    Ok(stats)
}

/// Serves `request` with one ordinary read into `slot`, or through the page cache where that is
/// refused. The result names a back end only in the first case.
pub(crate) fn read_blocking(
    batch: &Batch<'_>,
    request: &Request,
    slot: &mut [u8],
) -> Result<IoStats> {
    use io::ErrorKind::{Interrupted, InvalidInput, Unsupported};
    let mut stats = IoStats::default();
    if let Some(direct) = batch.direct_file_of(request) {
        let extent = Extent::of(request, direct);
        stats.add_read(extent.length);
        loop {
            match direct
                .file
                .read_at(&mut slot[..extent.length], extent.offset)
            {
                Ok(count) if count >= extent.padding + request.length => {
                    batch.copy_to_output(request, &slot[extent.padding..count]);
                    stats.backend = Some(Backend::Direct);
                    return Ok(stats);
                }
                // The rest is not aligned. Most likely the file was cut short.
                Ok(_) => break,
                Err(cause) => match cause.kind() {
                    Interrupted => {}
                    InvalidInput | Unsupported => break batch.file_of(request).disable_direct(),
                    _ => return Err(batch.file_of(request).read_error(cause)),
                },
            }
        }
    }
    batch.read_blocking(request, &mut Vec::new())?;
    stats.add_read(request.length);
    Ok(stats)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::path::Path;

    use bedplate_base::error::Error;
    use bedplate_base::reading;

    use super::*;
    use crate::plan::{Plan, Span};
    use crate::{Cancellation, DataFile, IoMode, ring};

    /// For the ring and for threads: what reading through `open`'s descriptor gives, and whether
    /// later batches would still be direct.
    fn outcomes(open: impl Fn(&Path) -> DirectFile) -> Vec<(Result<[u8; 4]>, bool)> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("data");
        fs::write(&path, b"0123456789").unwrap();
        if DataFile::open(&path, IoMode::Auto)
            .unwrap()
            .direct()
            .is_none()
        {
            bedplate_base::report_skip!("O_DIRECT is refused");
            return Vec::new();
        }
        let span = Span {
            file: 0,
            offset: 3,
            length: 4,
            target: 0,
        };
        let plan = Plan::new(vec![span], 0).unwrap();
        let outcome = |through_ring| {
            let direct = open(&path);
            let file = DataFile::open(&path, IoMode::Auto).unwrap();
            let (files, never, mut out) = ([&file], Cancellation::default(), [0; 4]);
            // SAFETY: the one span lies in `out`, and has no gap.
            let batch = unsafe { Batch::new(&files, &plan, &never, &mut out, &mut []) };
            let batch = batch.with_direct(vec![Some(&direct)]);
            let mut slots = Slots::acquire(&batch, &plan.requests).unwrap().unwrap();
            let stats = match through_ring {
                true => ring::read(&batch, &plan.requests, Some(&mut slots)).transpose(),
                false => Some(read_on_threads(&batch, &plan.requests, &mut slots)),
            };
            if stats.is_none() {
                bedplate_base::report_skip!("the ring, since io_uring is refused");
            }
            Some((stats?.map(|_| out), file.direct().is_some()))
        };
        [true, false].into_iter().filter_map(outcome).collect()
    }

    #[test]
    fn a_file_system_that_refuses_the_first_direct_read_is_read_through_the_cache() {
        let misaligned = |path: &Path| DirectFile {
            alignment: 1,
            ..reading::open_direct(&File::open(path).unwrap(), path)
                .unwrap()
                .unwrap()
        };
        for outcome in outcomes(misaligned) {
            assert_eq!(outcome, (Ok(*b"3456"), false));
        }
    }

    #[test]
    fn any_other_failure_keeps_its_errno_and_is_not_taken_for_a_refusal() {
        let folder = |path: &Path| DirectFile {
            file: File::open(path.parent().unwrap()).unwrap(),
            alignment: 512,
        };
        for (outcome, is_still_direct) in outcomes(folder) {
            let error: Error = outcome.unwrap_err();
            assert_eq!(error.errno(), bedplate_base::writing::errno::EISDIR);
            assert!(error.path().unwrap().ends_with("data") && is_still_direct);
        }
    }
}
