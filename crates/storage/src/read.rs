//! Reading many spans at once: checks them, plans the reads, and hands those to a back end.

use bedplate_base::blocking;
use bedplate_base::error::Result;
use bedplate_base::interrupt::Pacer;

use crate::backend::{Backend, Counters, IoStats};
use crate::batch::Batch;
use crate::cancellation::Cancellation;
use crate::file::DataFile;
use crate::partition::{self, Partition};
use crate::plan::{MAX_DIRECT_GAP, MAX_GAP, Plan, Request, Span};
use crate::{direct, pread, ring};

/// Enough to keep the disk busy while some of the threads copy.
const MAX_THREADS: usize = 8;

/// Copies each of `spans` from its file among `files` to its place in `out`.
///
/// `backend` is not `Mapped`. A file that was cut short is reported when a span is missing from it.
/// The kernel has finished with `out` on return.
///
/// # Panics
/// If a span names no file of `files`, or lies outside `out`.
///
/// # Safety
/// No two spans overlap in `out`, which several threads may fill.
pub(crate) unsafe fn read(
    backend: Backend,
    files: &[&DataFile],
    spans: Vec<Span>,
    out: &mut [u8],
    cancellation: &Cancellation,
) -> Result<IoStats> {
    let mut pacer = Pacer::default();
    for span in &spans {
        pacer.step(0)?;
        files[span.file].check_range(span.offset, span.length)?;
        // The kernel writes to these addresses with no bounds check of its own.
        assert!(span.length <= out.len() && span.target <= out.len() - span.length);
    }
    let max_gap = match backend {
        Backend::Direct => MAX_DIRECT_GAP,
        _ => MAX_GAP,
    };
    let mut plan = Plan::new(spans, max_gap)?;
    if plan.requests.is_empty() {
        return Ok(IoStats::default());
    }
    let partitions = match backend {
        Backend::Ring => Some(partition::split(files, &mut plan.requests)?),
        Backend::Direct => Some(partition::split_evenly(plan.requests.len())),
        _ => None,
    };
    let mut gaps = Vec::<u8>::with_capacity(max_gap);
    // SAFETY: the spans lie inside `out`, as checked above, and the caller promises that they do
    // not overlap. The plan bridges no gap wider than `gaps`.
    let mut batch =
        unsafe { Batch::new(files, &plan, cancellation, out, gaps.spare_capacity_mut()) };
    if backend == Backend::Direct {
        batch = batch.with_direct(files.iter().map(|file| file.direct()).collect());
    }
    let stats = match partitions {
        Some(partitions) => read_partitions(&batch, backend, &partitions)?,
        None => read_requests(&batch, backend, &plan.requests)?,
    };
    plan.copy_repeats(out)?;
    Ok(stats)
}

fn read_partitions(
    batch: &Batch<'_>,
    backend: Backend,
    partitions: &[Partition],
) -> Result<IoStats> {
    let total = Counters::default();
    blocking::for_each(MAX_THREADS, partitions.len(), |index| {
        batch.cancellation.check()?;
        let partition = &partitions[index];
        let requests = &batch.requests()[partition.requests.clone()];
        if partition.is_dense
            && let Some(bytes) = partition::fetch_block(batch.file_of(&requests[0]), requests)
        {
            total.record(IoStats {
                backend: None,
                requests: 1,
                bytes,
            });
        }
        total.record(read_requests(batch, backend, requests)?);
        Ok(())
    })?;
    Ok(total.totals())
}

fn read_requests(batch: &Batch<'_>, backend: Backend, requests: &[Request]) -> Result<IoStats> {
    let mut slots = match backend {
        Backend::Direct => direct::Slots::acquire(batch, requests)?,
        _ => None,
    };
    if backend != Backend::Pread
        && let Some(stats) = ring::read(batch, requests, slots.as_mut())?
    {
        return Ok(stats);
    }
    match &mut slots {
        Some(slots) => direct::read_on_threads(batch, requests, slots),
        None => pread::read(batch, requests),
    }
}
