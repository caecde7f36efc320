//! Writing to an array on disk, and following one that others write.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::npy::bedplate_npy;
use super::status::bedplate_status;
use super::{guard, pointers};

/// Writes `count` rows, which lie one after another in `rows`, to the rows `ids[0..count]`.
///
/// The rows have the type that a gather delivers, and `rows_bytes` is exactly their size. Negative
/// ids count from the end, and a repeated id gets the last of its rows. All ids are checked before
/// anything is written. After a later failure, some rows may have been written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_scatter(
    array: Option<&bedplate_npy>,
    ids: *const i64,
    count: usize,
    rows: *const c_void,
    rows_bytes: usize,
) -> bedplate_status {
    guard::status(|| {
        let table = &pointers::required(array, "array")?.table;
        // SAFETY: the caller promises `count` ids and `rows_bytes` bytes.
        let (ids, rows) = unsafe {
            (
                pointers::slice(ids, count, "ids")?,
                pointers::slice(rows.cast(), rows_bytes, "rows")?,
            )
        };
        table.scatter(ids, rows)
    })
}

/// bedplate_npy_scatter of only some bytes of each row: those whose byte in `mask`, which is as long
/// as `rows`, is not 0. A repeated id gets the marked bytes of each of its rows, in order. Such
/// calls take turns in all processes, so each may fill its own columns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_scatter_masked(
    array: Option<&bedplate_npy>,
    ids: *const i64,
    count: usize,
    rows: *const c_void,
    rows_bytes: usize,
    mask: *const u8,
) -> bedplate_status {
    guard::status(|| {
        let table = &pointers::required(array, "array")?.table;
        // SAFETY: the caller promises `count` ids, and `rows_bytes` bytes of the other two.
        let (ids, rows, mask) = unsafe {
            (
                pointers::slice(ids, count, "ids")?,
                pointers::slice(rows.cast(), rows_bytes, "rows")?,
                pointers::slice(mask, rows_bytes, "mask")?,
            )
        };
        table.scatter_masked(ids, rows, mask)
    })
}

/// Adds `count` rows to the end of a .npy file: all of them, or after a failure none.
///
/// Appenders in any process take turns. `first_id`, which may be null, is set to the id of the first
/// new row. The array then has every row up to the last new one, also those that others appended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_append(
    array: Option<&bedplate_npy>,
    count: usize,
    rows: *const c_void,
    rows_bytes: usize,
    first_id: Option<&mut MaybeUninit<i64>>,
) -> bedplate_status {
    guard::status(|| {
        let table = &pointers::required(array, "array")?.table;
        // SAFETY: the caller promises `rows_bytes` bytes.
        let rows = unsafe { pointers::slice(rows.cast(), rows_bytes, "rows") }?;
        let first = table.append(count, rows)?;
        if let Some(first_id) = first_id {
            first_id.write(first as i64);
        }
        Ok(())
    })
}

/// Waits until the disk has all that was written. Others see a write, and it survives the end of
/// the process, without this.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_npy_flush(array: Option<&bedplate_npy>) -> bedplate_status {
    guard::status(|| pointers::required(array, "array")?.table.flush())
}

/// Takes in the rows that others have appended to a .npy file. The array is writable, or was opened
/// with BEDPLATE_NPY_CONCURRENT_WRITES.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_npy_refresh(array: Option<&bedplate_npy>) -> bedplate_status {
    guard::status(|| pointers::required(array, "array")?.table.refresh())
}
