//! From a range of tokens to the one range of bytes that covers it, and back to the tokens.
//!
//! Items of one size need only arithmetic. Of others, about one in each [`MARK_SPACING`] is
//! remembered, and those between are found by following the sizes that they begin with.
//! Where opening read only the table, the row that holds an item's first token checks the item
//! against it.

use std::ops::Range;
use std::sync::Arc;

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Error, Result, error};
use bedplate_base::memory::{try_grow, try_push, try_vec};
use bedplate_storage::DataFile;

use super::item::{Item, ItemFormat, ReadAt, little_endian};
use super::table::Table;

/// Trades memory, 24 bytes for this many, against the bytes read in vain for each row.
const MARK_SPACING: u64 = 32 << 10;
const PURPOSE: &str = "the items of a shard";

/// What the layout of a file of items has beyond any other's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Items {
    /// `None` if the tokens lie in one run.
    pub map: Option<Arc<ItemMap>>,
    /// False for a column of bytes, whose type the caller stated.
    pub records_dtype: bool,
    /// Whether another column looks like labels or a mask.
    pub has_mask: bool,
}

/// Where the tokens are in a file that has other bytes between its items' tokens.
#[derive(Debug, PartialEq, Eq)]
pub struct ItemMap {
    table: Table,
    format: ItemFormat,
    dtype: Dtype,
    /// Starts with the first item. Without a stride, it ends with an empty one at the file's end.
    marks: Box<[Mark]>,
    /// The size of every item, if they are all alike.
    stride: Option<u32>,
    /// The [`checksum`] of where the table says that each item ends. Empty with a stride, which
    /// says it too, or if opening read every item.
    end_checksums: Box<[u16]>,
}

/// An item that is remembered. The file's own offsets have 32 bits, so these fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Mark {
    first_token: u32,
    tokens: u32,
    start: u32,
    tokens_at: u32,
    end: u32,
    /// The number of the item that starts at `end`.
    next_item: u32,
}

/// Differs for any two offsets that differ only within 16 adjacent bits.
fn checksum(offset: u64) -> u16 {
    (offset ^ offset >> 16) as u16
}

impl ItemMap {
    /// The bytes that [`Self::gather`] needs for `tokens`.
    pub fn byte_range(&self, tokens: Range<u64>) -> Range<u64> {
        if tokens.is_empty() {
            return 0..0;
        }
        let (first, last) = (self.first_mark(tokens.start), tokens.end - 1);
        let start = self.offset_in(first, tokens.start);
        let (mark, number) = self.mark(last);
        let end = match self.offset_in(mark, last) {
            Some(offset) => offset + self.width(),
            None => {
                let next = self.marks[number + 1];
                let later_bytes = (u64::from(next.first_token) - tokens.end) * self.width();
                (u64::from(next.tokens_at) - later_bytes).min(u64::from(mark.end) + MARK_SPACING)
            }
        };
        start.unwrap_or(first.end.into())..end
    }

    /// Replaces `out` with `tokens`, taken from the `bytes` of their [`Self::byte_range`].
    pub fn gather(&self, tokens: Range<u64>, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        if tokens.is_empty() {
            return Ok(());
        }
        let (width, mark) = (self.width(), self.first_mark(tokens.start));
        let start = self.offset_in(mark, tokens.start);
        let start = start.unwrap_or(mark.end.into());
        let mut bytes = Covering { start, bytes };
        // From here on, tokens are counted in bytes.
        let (mut next, end) = (tokens.start * width, tokens.end * width);
        try_grow(out, (end - next) as usize, PURPOSE)?;
        let mut before = u64::from(mark.first_token) * width;
        let mut item = Item {
            tokens_at: mark.tokens_at.into(),
            token_bytes: u64::from(mark.tokens) * width,
            end: mark.end.into(),
        };
        let mut checksums = self.end_checksums.iter().skip(mark.next_item as usize);
        loop {
            let until = end.min(before + item.token_bytes);
            if next < until {
                out.extend_from_slice(bytes.get(item.tokens_at + next - before, until - next)?);
                next = until;
            }
            if next == end {
                return Ok(());
            }
            before += item.token_bytes;
            let (start, dtype);
            (start, (item, dtype)) = (item.end, self.format.parse(item.end, &mut bytes)?);
            let is_as_opened = item.end > start
                && item.token_bytes & (width - 1) == 0
                && dtype.is_none_or(|dtype| dtype == self.dtype)
                && (self.stride).is_none_or(|stride| item.end - start == u64::from(stride))
                && (checksums.next()).is_none_or(|&stated| stated == checksum(item.end))
                && self.agrees_with_size(start, item);
            if !is_as_opened {
                return Err(inconsistent(start));
            }
        }
    }

    /// The token at which each item starts. This reads the file's table again.
    pub fn item_starts(&self, file: &DataFile) -> Result<Box<[u32]>> {
        let (mut starts, mut tokens) = (try_vec(self.table.items as usize, PURPOSE)?, 0);
        let visit = |item: Item| {
            starts.push(tokens);
            tokens += (item.token_bytes / self.width()) as u32;
            Ok(())
        };
        (self.table).for_each_item(file, self.format, self.dtype, visit)?;
        Ok(starts.into())
    }

    /// Opening may have taken `item` for a vector, by its size and that of the first item.
    fn agrees_with_size(&self, start: u64, item: Item) -> bool {
        let infer = |start, end| self.format.infer(start, end, self.width());
        let first = self.marks[0];
        infer(start, item.end).is_none_or(|inferred| inferred == item)
            || infer(self.table.first, first.end.into())
                .is_none_or(|inferred| inferred.tokens_at != u64::from(first.tokens_at))
    }

    /// Where a row that starts at `token` is read from. If it starts with a marked item that has
    /// yet to be checked, this is an empty item before that one, so that its sizes are read too.
    fn first_mark(&self, token: u64) -> Mark {
        let mark = self.mark(token).0;
        if self.end_checksums.is_empty() || token != u64::from(mark.first_token) {
            return mark;
        }
        Mark {
            tokens: 0,
            tokens_at: mark.start,
            end: mark.start,
            next_item: mark.next_item - 1,
            ..mark
        }
    }

    /// The last known item that starts at or before `token`, and its place in `marks`.
    fn mark(&self, token: u64) -> (Mark, usize) {
        let token = token as u32;
        let Some(stride) = self.stride else {
            let number = self.marks.partition_point(|mark| mark.first_token <= token) - 1;
            return (self.marks[number], number);
        };
        let first = self.marks[0];
        let number = token / first.tokens;
        let mark = Mark {
            first_token: number * first.tokens,
            tokens: first.tokens,
            start: first.start + number * stride,
            tokens_at: first.tokens_at + number * stride,
            end: first.end + number * stride,
            next_item: number + 1,
        };
        (mark, 0)
    }

    /// The offset of `token`, if it is in the item of `mark`.
    fn offset_in(&self, mark: Mark, token: u64) -> Option<u64> {
        let column = token - u64::from(mark.first_token);
        (column < mark.tokens.into()).then(|| u64::from(mark.tokens_at) + column * self.width())
    }

    fn width(&self) -> u64 {
        self.dtype.size() as u64
    }
}

/// The bytes of a file from `start` on.
struct Covering<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Covering<'_> {
    fn get(&self, offset: u64, length: u64) -> Result<&[u8]> {
        let at = offset.checked_sub(self.start);
        at.and_then(|at| self.bytes.get(at as usize..(at + length) as usize))
            .ok_or_else(|| inconsistent(offset))
    }
}

impl ReadAt for Covering<'_> {
    #[inline]
    fn integer(&mut self, offset: u64, width: u64) -> Result<u64> {
        self.get(offset, width).map(little_endian)
    }
}

#[cold]
fn inconsistent(offset: u64) -> Error {
    error!(
        BadFormat,
        "the item near byte {offset} does not agree with the table of items; the file is damaged \
         or has changed, or its arrays differ in their number of dimensions"
    )
}

/// Makes a map from a file's items, in order.
pub(super) struct MapBuilder {
    table: Table,
    format: ItemFormat,
    dtype: Dtype,
    marks: Vec<Mark>,
    /// `None` if opening reads every item, or the items hold only tokens.
    end_checksums: Option<Vec<u16>>,
    first: Option<Item>,
    /// How many items have been given.
    items: u32,
    /// Where the next item starts.
    end: u64,
    token_bytes: u64,
    has_one_overhead: bool,
    has_one_shape: bool,
}

impl MapBuilder {
    pub fn new(table: Table, format: ItemFormat, dtype: Dtype) -> Self {
        Self {
            table,
            format,
            dtype,
            marks: Vec::new(),
            end_checksums: None,
            first: None,
            items: 0,
            end: table.first,
            token_bytes: 0,
            has_one_overhead: true,
            has_one_shape: true,
        }
    }

    #[inline]
    pub fn push(&mut self, item: Item) -> Result<()> {
        if self.first.is_none() && self.format != ItemFormat::BARE {
            let inferred = (self.format).infer(self.end, item.end, self.dtype.size() as u64);
            self.end_checksums = (inferred == Some(item)).then(Vec::new);
        }
        if let Some(checksums) = &mut self.end_checksums {
            try_push(checksums, checksum(item.end), PURPOSE)?;
        }
        self.items += 1;
        let first = *self.first.get_or_insert(item);
        let overhead = |start, item: Item| item.end - start - item.token_bytes;
        self.has_one_overhead &= overhead(self.end, item) == overhead(self.table.first, first);
        self.has_one_shape &= item.token_bytes == first.token_bytes
            && item.tokens_at - self.end == first.tokens_at - self.table.first;
        let is_far = |mark: &Mark| item.end - u64::from(mark.end) > MARK_SPACING;
        if self.marks.last().is_none_or(is_far) {
            self.mark(item)?;
        }
        self.end = item.end;
        self.token_bytes += item.token_bytes;
        Ok(())
    }

    fn mark(&mut self, item: Item) -> Result<()> {
        let mark = Mark {
            first_token: self.tokens() as u32,
            tokens: (item.token_bytes / self.dtype.size() as u64) as u32,
            start: self.end as u32,
            tokens_at: item.tokens_at as u32,
            end: item.end as u32,
            next_item: self.items,
        };
        try_push(&mut self.marks, mark, PURPOSE)
    }

    pub fn tokens(&self) -> u64 {
        self.token_bytes / self.dtype.size() as u64
    }

    pub fn data_offset(&self) -> u64 {
        self.first.map_or(self.end, |first| first.tokens_at)
    }

    /// The bytes in an item that are not tokens, if every item has as many.
    pub fn constant_overhead(&self) -> Option<u64> {
        let total = self.end - self.table.first - self.token_bytes;
        self.has_one_overhead.then(|| total / self.table.items)
    }

    /// `None` if the tokens lie in one run.
    pub fn finish(mut self, file_length: u64) -> Result<Option<ItemMap>> {
        if self.constant_overhead() == Some(0) {
            return Ok(None);
        }
        let stride = self.marks[0].end - self.table.first as u32;
        let stride = (self.has_one_overhead && self.has_one_shape).then_some(stride);
        match stride {
            Some(_) => self.marks.truncate(1),
            None => self.mark(Item {
                tokens_at: file_length,
                token_bytes: 0,
                end: file_length,
            })?,
        }
        let end_checksums = self.end_checksums.filter(|_| stride.is_none());
        Ok(Some(ItemMap {
            table: self.table,
            format: self.format,
            dtype: self.dtype,
            marks: self.marks.into(),
            stride,
            end_checksums: end_checksums.unwrap_or_default().into(),
        }))
    }
}
