//! The files of a table, and where each row lies in them.

use bedplate_base::error::{Result, bail, try_with_capacity};
use bedplate_storage::{Counters, FileSet};

use crate::layout::Layout;

/// With this many buckets for each shard, few buckets hold the start of one.
const BUCKETS_PER_SHARD: u64 = 32;
const MAX_BUCKETS: u64 = 1 << 18;

/// The rows of a table that one file holds.
pub(crate) struct Shard {
    pub first_row: u64,
    pub layout: Layout,
}

/// A table's files and their layouts, and the state that its gathers and views share.
pub(crate) struct RowSource {
    pub files: FileSet,
    /// One for each of `files`, in the order of the rows. They have one type and one row shape.
    pub shards: Vec<Shard>,
    /// Of the whole table.
    pub shape: Vec<u64>,
    /// As they are stored.
    pub row_bytes: usize,
    /// Whether any shard's rows are spread over its columns.
    pub is_transposed: bool,
    /// Whether each file's rows follow one another with nothing between them.
    pub is_contiguous: bool,
    /// Whether any shard's rows start with their lengths, as in a `.fvecs`.
    pub has_counts: bool,
    pub counters: Counters,
    /// The row after each shard's last.
    ends: Vec<u64>,
    /// The shard that holds every `1 << bucket_shift`th row, and then the last shard.
    buckets: Vec<u32>,
    bucket_shift: u32,
}

/// The row of `rows` that a checked `id` names.
#[inline(always)]
pub(crate) fn row_of(id: i64, rows: u64) -> u64 {
    if id < 0 {
        rows.wrapping_add_signed(id)
    } else {
        id as u64
    }
}

impl RowSource {
    /// `layouts` has one for each of `files`, and at least one.
    pub fn new(files: FileSet, layouts: Vec<Layout>) -> Result<Self> {
        const PURPOSE: &str = "the table of files";
        let mut shape = layouts[0].shape.clone();
        let row_elements: u64 = shape[1..].iter().product();
        let row_bytes = row_elements as usize * layouts[0].element.descr.size();
        let mut shards = try_with_capacity(layouts.len(), PURPOSE)?;
        let mut ends = try_with_capacity(layouts.len(), PURPOSE)?;
        let mut rows = 0u64;
        for layout in layouts {
            let first_row = rows;
            rows = rows.saturating_add(layout.shape[0]);
            if i64::try_from(rows.saturating_mul(row_bytes.max(1) as u64)).is_err() {
                bail!(LimitExceeded, "the files hold 2^63 rows or bytes, or more");
            }
            ends.push(rows);
            shards.push(Shard { first_row, layout });
        }
        shape[0] = rows;

        let wanted = (shards.len() as u64 * BUCKETS_PER_SHARD).min(MAX_BUCKETS);
        let bucket_shift = rows.div_ceil(wanted).next_power_of_two().ilog2();
        let count = (rows >> bucket_shift) + 2;
        let mut buckets = try_with_capacity(count as usize, PURPOSE)?;
        buckets.extend((0..count).map(|bucket| {
            let shard = ends.partition_point(|&end| end <= bucket << bucket_shift);
            shard.min(ends.len() - 1) as u32
        }));
        let is_transposed = shards.iter().any(|shard| shard.layout.is_transposed());
        let has_counts = shards.iter().any(|shard| shard.layout.row_gap > 0);
        Ok(Self {
            is_transposed,
            has_counts,
            is_contiguous: !is_transposed && !has_counts,
            counters: Counters::default(),
            files,
            shards,
            shape,
            row_bytes,
            ends,
            buckets,
            bucket_shift,
        })
    }

    #[inline]
    pub fn rows(&self) -> u64 {
        self.shape[0]
    }

    /// The size of a stored element.
    #[inline]
    pub fn element_bytes(&self) -> usize {
        self.shards[0].layout.element.descr.size()
    }

    /// The number of the file that holds `row`, which exists.
    #[inline(always)]
    pub fn file_of(&self, row: u64) -> usize {
        let bucket = (row >> self.bucket_shift) as usize;
        let (first, last) = (self.buckets[bucket], self.buckets[bucket + 1]);
        if first == last {
            return first as usize;
        }
        let candidates = &self.ends[first as usize..last as usize];
        first as usize + candidates.partition_point(|&end| end <= row)
    }

    /// The file and the offset of the row that a checked `id` names, unless it is transposed.
    #[inline(always)]
    pub fn place_of(&self, id: i64) -> (usize, u64) {
        let row = row_of(id, self.rows());
        let file = self.file_of(row);
        let Shard { first_row, layout } = &self.shards[file];
        let stride = self.row_bytes as u64 + layout.row_gap;
        (file, layout.data_offset + (row - first_row) * stride)
    }

    /// The file and the offset of the element of `row` that is at `column` in Fortran order, and
    /// at `offset_in_row` in C order.
    #[inline]
    pub fn place_of_element(&self, row: u64, column: usize, offset_in_row: usize) -> (usize, u64) {
        let (file, start) = self.place_of(row as i64);
        let Shard { first_row, layout } = &self.shards[file];
        if !layout.is_transposed() {
            return (file, start + offset_in_row as u64);
        }
        let index = column as u64 * layout.shape[0] + row - first_row;
        (
            file,
            layout.data_offset + index * self.element_bytes() as u64,
        )
    }
}
