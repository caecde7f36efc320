//! Splitting a batch among threads, and finding the blocks that are best fetched whole.
//!
//! A buffered read fills the page cache one small page at a time, at a third of the speed at which
//! the kernel fetches a block into one huge page. So where a batch wants most of a block, the
//! block is fetched first and the batch's reads then find it cached.

use std::ops::Range;

use bedplate_base::error::{Result, try_with_capacity};
use bedplate_base::reading::{self, BLOCK_BYTES};
use bedplate_pool as pool;

use crate::file::DataFile;
use crate::plan::Request;
use crate::residency::fits_in_memory;

const DENSE_BYTES: usize = BLOCK_BYTES as usize / 4 * 3;
/// Filling the page cache or copying from scratch keeps a CPU busy. This many reads are worth
/// another thread.
const REQUESTS_PER_PARTITION: usize = 512;
const MAX_SCATTERED_PARTITIONS: usize = 4;

/// Requests that one thread serves.
pub(crate) struct Partition {
    /// Indices into the reordered requests.
    pub requests: Range<usize>,
    /// Whether they lie densely in one block, which is to be fetched first.
    pub is_dense: bool,
}

/// Splits sorted `requests` into partitions, moving the scattered ones together at the front.
pub(crate) fn split(files: &[&DataFile], requests: &mut Vec<Request>) -> Result<Vec<Partition>> {
    let block_of = |request: &Request| (request.file, request.offset / BLOCK_BYTES);
    let same_block = |first: &Request, second: &Request| block_of(first) == block_of(second);
    let is_dense = |block: &[Request]| {
        let file = files[block[0].file];
        // Fetching a block maps it for a moment, and caches bytes that nobody asked for.
        block.iter().map(|request| request.length).sum::<usize>() >= DENSE_BYTES
            && file.mode().may_map()
            && fits_in_memory(file.length())
    };
    if !requests.chunk_by(same_block).any(is_dense) {
        return Ok(split_evenly(requests.len()));
    }

    let mut ordered = try_with_capacity(requests.len(), "the list of reads")?;
    for block in requests
        .chunk_by(same_block)
        .filter(|block| !is_dense(block))
    {
        ordered.extend_from_slice(block);
    }
    let mut partitions = split_evenly(ordered.len());
    for block in requests
        .chunk_by(same_block)
        .filter(|block| is_dense(block))
    {
        partitions.push(Partition {
            requests: ordered.len()..ordered.len() + block.len(),
            is_dense: true,
        });
        ordered.extend_from_slice(block);
    }
    *requests = ordered;
    Ok(partitions)
}

/// Equal partitions of the first `requests` requests.
pub(crate) fn split_evenly(requests: usize) -> Vec<Partition> {
    let count = match requests.div_ceil(REQUESTS_PER_PARTITION) {
        count @ (0 | 1) => count,
        count => count.min(MAX_SCATTERED_PARTITIONS).min(pool::size()),
    };
    let partition = |index| Partition {
        requests: requests * index / count..requests * (index + 1) / count,
        is_dense: false,
    };
    (0..count).map(partition).collect()
}

/// Fetches the block that a dense partition's `requests` lie in. Returns the bytes of it that
/// they do not cover, so that none is counted twice. `None` where blocks are not fetched.
pub(crate) fn fetch_block(file: &DataFile, requests: &[Request]) -> Option<u64> {
    let offset = requests[0].offset;
    let block_bytes = BLOCK_BYTES.min(file.length() - (offset - offset % BLOCK_BYTES));
    let covered = requests.iter().map(|request| request.length as u64).sum();
    reading::fetch_block(file.descriptor(), offset).then_some(block_bytes.saturating_sub(covered))
}
