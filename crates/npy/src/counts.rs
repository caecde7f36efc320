//! Checking the count before each row of a `.fvecs` or its kin, whenever that row is read.
//!
//! The format lets each row have its own length, and opening a large file checks only a sample.

use bedplate_base::error::{Result, error, try_with_capacity};
use bedplate_storage::{Access, Span};

use crate::source::{RowSource, row_of};

/// The size of a count.
pub(crate) const BYTES: usize = 4;

/// A span for each of `ids`: its count, and then `extra` bytes of the row. In a shard of another
/// format, the bytes before a row belong to its header or the row before, and are not checked.
pub(crate) fn spans(source: &RowSource, ids: &[i64], extra: usize) -> Result<Vec<Span>> {
    let mut spans = try_with_capacity(ids.len(), "the list of rows to read")?;
    spans.extend(ids.iter().enumerate().map(|(position, &id)| {
        let (file, offset) = source.place_of(id);
        Span {
            file,
            offset: offset - BYTES as u64,
            length: BYTES + extra,
            target: position * (BYTES + extra),
        }
    }));
    Ok(spans)
}

/// Checks the `records` that [`spans`] for `ids` have filled.
pub(crate) fn check_records(source: &RowSource, ids: &[i64], records: &[u8]) -> Result<()> {
    let mut records = ids.iter().zip(records.chunks(records.len() / ids.len()));
    records.try_for_each(|(&id, record)| check(source, id, |_, _| record))
}

/// Checks the rows `ids`, whose files are mapped.
#[inline]
pub(crate) fn check_mapped(source: &RowSource, ids: &[i64], access: &Access<'_>) -> Result<()> {
    if !source.has_counts {
        return Ok(());
    }
    let from = |file, offset| &access.view(file)[offset as usize..];
    ids.iter().try_for_each(|&id| check(source, id, from))
}

/// `from` gives the bytes from the count on, given its file and offset.
#[inline]
fn check<'a>(source: &RowSource, id: i64, from: impl Fn(usize, u64) -> &'a [u8]) -> Result<()> {
    let (file, offset) = source.place_of(id);
    let shard = &source.shards[file];
    if shard.layout.row_gap == 0 {
        return Ok(());
    }
    let count = from(file, offset - BYTES as u64).first_chunk();
    let count = u32::from_le_bytes(*count.expect("a row starts with its count"));
    let columns = shard.layout.shape[1];
    if u64::from(count) == columns {
        return Ok(());
    }
    let row = row_of(id, source.rows()) - shard.first_row;
    let error = error!(BadFormat, "{}", mismatch(columns, row, count.into()));
    let error = error.advise("pad the rows to one length, and write the file again");
    Err(error.about_file(source.files.record(file).path()))
}

/// What is wrong when `count` stands where `row` should start.
#[cold]
pub(crate) fn mismatch(columns: u64, row: u64, count: u64) -> String {
    format!(
        "its rows must have one length, but the first has {columns} values, and where row {row} should start the count is {count}"
    )
}
