//! Rows from an array on disk.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::path::Path;
use std::{iter, ptr};

use bedplate_base::deadline::Deadline;
use bedplate_base::error::{Result, bail, try_with_capacity};
use bedplate_base::memory::{try_collect, try_to_string};

use super::dtype::{self, BEDPLATE_DTYPE_NONE, bedplate_dtype};
use super::guard;
use super::io::{self, bedplate_io, bedplate_slow_reason};
use super::pointers::{self, Extensible};
use super::status::bedplate_status;
use crate::npy::{Array, Element, Mode, Options, Request, Table};

/// An array in a .npy, .npz, .safetensors or headerless file.
pub struct bedplate_npy {
    pub(super) table: Table,
    descr: CString,
    /// Each ends in a NUL.
    paths: Vec<u8>,
}

impl bedplate_npy {
    fn new(table: Table) -> Result<Box<Self>> {
        let array = table.description();
        let descr = CString::new(try_to_string(&array.element().descr, "the element type")?);
        Ok(Box::new(Self {
            descr: descr.expect("a literal escapes NUL"),
            paths: joined_paths(&array)?,
            table,
        }))
    }
}

/// A gather that runs in the background.
pub struct bedplate_npy_request(Request);

/// Deliver elements in this machine's byte order, whatever the file's.
pub const BEDPLATE_NPY_NATIVE_ORDER: u32 = 1;
/// Look for no header: the stated dtype and shape describe the bytes at `offset`.
pub const BEDPLATE_NPY_HEADERLESS: u32 = 2;
/// Let others write rows and append while this array is read. A gather can then mix the old and new
/// bytes of a row that is being written. New rows appear at bedplate_npy_refresh.
pub const BEDPLATE_NPY_CONCURRENT_WRITES: u32 = 4;
/// Open the file for bedplate_npy_scatter and bedplate_npy_append too. It implies
/// BEDPLATE_NPY_CONCURRENT_WRITES.
pub const BEDPLATE_NPY_WRITABLE: u32 = 8;
/// First make a .npy file of zeros with the stated dtype and shape, which replaces any file at the
/// path. It implies BEDPLATE_NPY_WRITABLE.
pub const BEDPLATE_NPY_NEW: u32 = 16;
const KNOWN_FLAGS: u32 = 2 * BEDPLATE_NPY_NEW - 1;

/// How to open an array.
///
/// A stated type or shape is checked against the file's header. Together they describe a file
/// that has none, which must then be exactly as long as they say, with no -1 in the shape.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_npy_options {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// How to read.
    pub io: bedplate_io,
    /// The type to deliver, in this machine's byte order. It may also name opaque elements of the
    /// same size, and bfloat16 or float8 may name integers of the same size.
    pub dtype: bedplate_dtype,
    /// In place of `dtype`, any NumPy type as a header spells it: "<U8", "[('a', '<f4')]".
    /// Or one of the names that bedplate_npy_info's `float8_name` can hold.
    pub descr: *const c_char,
    /// `rank` lengths, of which the first may be -1 for "as many rows as there are". Null states none.
    pub shape: *const i64,
    /// The number of lengths in `shape`.
    pub rank: usize,
    /// The array to open in a .npz or .safetensors file, in UTF-8. Null is its only one.
    pub member: *const c_char,
    /// Bytes before the data. Anything but 0 implies BEDPLATE_NPY_HEADERLESS.
    pub offset: u64,
    /// BEDPLATE_NPY_ flags, or-ed together.
    pub flags: u32,
    /// The most threads that copy a large cached batch. 0 is the pool's limit.
    pub threads: u32,
    /// Files or patterns whose rows follow those of `path`, in this order.
    pub more_paths: *const *const c_char,
    /// How many `more_paths` there are.
    pub more_path_count: usize,
    /// The most memory for a cache of rows, its bookkeeping included. 0 is no cache. Children that
    /// are forked later share it. It is passed over while a file is open for writing.
    pub cache_bytes: u64,
}

// SAFETY: `repr(C)`, starts with its size, ends on a multiple of 8, and holds integers and pointers.
unsafe impl Extensible for bedplate_npy_options {}

/// What an array is. The pointers belong to the array.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_npy_info {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// `rank` lengths. The first is the number of rows, which an append or a refresh changes in
    /// place. While another thread may do either, use `rows`.
    pub shape: *const i64,
    /// At least 1.
    pub rank: usize,
    /// Bytes that each id adds to the output. May be 0.
    pub row_bytes: usize,
    /// Bytes per element.
    pub element_bytes: usize,
    /// The delivered type as a Python literal, as a header spells it: "'<f4'", "[('a', '<f4')]".
    pub descr: *const c_char,
    /// The delivered type, or BEDPLATE_DTYPE_NONE if it has no number or is in foreign order.
    pub dtype: bedplate_dtype,
    /// 1 if elements are delivered in the other byte order than this machine's, else 0.
    pub foreign_order: i32,
    /// 1 if a file is in Fortran order, which makes a gather slow, else 0. Output is in C order.
    pub fortran_order: i32,
    /// Always 0.
    pub reserved: i32,
    /// "float8_e4m3fnuz", "float8_e5m2fnuz" or "float8_e8m0fnu" for those types, which have no
    /// number and whose `descr` is one opaque byte. Otherwise null.
    pub float8_name: *const c_char,
    /// The absolute path of each file, in the order of the rows. Each starts after the NUL of the
    /// one before.
    pub paths: *const c_char,
    /// How many `paths` there are.
    pub path_count: usize,
    /// The number of rows at the time of the call.
    pub rows: i64,
}

// SAFETY: `repr(C)`, starts with its size, ends on a multiple of 8, and holds integers and pointers.
unsafe impl Extensible for bedplate_npy_info {}

/// What an array's gathers have asked of the kernel since it was opened.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_npy_stats {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Reads issued. Copying from a mapping issues none.
    pub requests: u64,
    /// Bytes that the reads covered, gaps and alignment included, plus bytes copied from a mapping.
    pub bytes: u64,
    /// The back end that served the latest gather, after any fallback.
    pub backend: bedplate_io,
    /// Always 0.
    pub reserved: u32,
    /// Gathers that took a slower path.
    pub slow_calls: u64,
    /// Why the latest of those did.
    pub slow_reason: bedplate_slow_reason,
    /// Always 0.
    pub reserved2: u32,
    /// Rows that this process found in the cache that `cache_bytes` asks for.
    pub cache_hits: u64,
    /// Rows that it looked for there, and had to read.
    pub cache_misses: u64,
    /// How many rows that cache can hold.
    pub cache_capacity: u64,
}

// SAFETY: `repr(C)`, starts with its size, ends on a multiple of 8, and holds only integers.
unsafe impl Extensible for bedplate_npy_stats {}

/// Opens the array in the file at `path`, read-only unless a flag says otherwise. The format is told
/// from the contents, or for .fbin, .fvecs and their kin from the name.
///
/// If there is no such file, `path` may be a glob pattern. Its matches are the shards of one
/// table, with part-2 before part-10. It may also be the index of a safetensors checkpoint.
///
/// With null options, rows come exactly as the file stores them, big-endian ones too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_create(
    path: *const c_char,
    options: *const bedplate_npy_options,
    out: Option<&mut MaybeUninit<Box<bedplate_npy>>>,
) -> bedplate_status {
    guard::status(|| {
        let out = pointers::required(out, "out")?;
        // SAFETY: the caller promises a string and a well-formed options struct.
        let (paths, (options, mode)) =
            unsafe { (read_paths(path, options)?, read_options(options)?) };
        out.write(bedplate_npy::new(Table::open(&paths, options, mode)?)?);
        Ok(())
    })
}

/// Makes a view of `array` that delivers `dtype`, converting rows as it gathers them.
///
/// float16, bfloat16, the float8 types, int8 and uint8 become float32, and float32 becomes float16
/// or bfloat16. A float32 result is multiplied by `scales`, which are copied: there may be none,
/// one for all the rows, or one for each. The two share their files and counters, and each is
/// freed with bedplate_npy_free, in any order. A view is read-only, and does not grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_astype(
    array: Option<&bedplate_npy>,
    dtype: bedplate_dtype,
    scales: *const f32,
    scale_count: usize,
    out: Option<&mut MaybeUninit<Box<bedplate_npy>>>,
) -> bedplate_status {
    guard::status(|| {
        let table = &pointers::required(array, "array")?.table;
        let out = pointers::required(out, "out")?;
        let dtype = dtype::from_c(dtype, "dtype")?;
        // SAFETY: the caller promises `scale_count` scales.
        let scales = unsafe { pointers::slice(scales, scale_count, "scales") }?;
        out.write(bedplate_npy::new(table.astype(dtype, scales)?)?);
        Ok(())
    })
}

/// Writes the rows `ids[0..count]` one after another to `out`, which holds `out_bytes`.
///
/// Ids may repeat and come in any order, and negative ones count from the end. They are all
/// checked before anything is read or written. May be called from inside a parallel region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_index_select(
    array: Option<&bedplate_npy>,
    ids: *const i64,
    count: usize,
    out: *mut c_void,
    out_bytes: usize,
) -> bedplate_status {
    guard::status(|| {
        let array = &pointers::required(array, "array")?.table.array()?;
        // SAFETY: the caller promises `count` ids.
        let ids = copy_if_overlapping(
            unsafe { pointers::slice(ids, count, "ids") }?,
            out,
            out_bytes,
        )?;
        // SAFETY: the caller promises `out_bytes` bytes, and `ids` is not among them.
        let out = unsafe { pointers::slice_mut(out.cast(), out_bytes, "out") }?;
        array.select(&ids, out)
    })
}

/// As bedplate_npy_index_select, but reads and writes only `length` elements of each row.
///
/// The part of the row `ids[i]` begins at its element `starts[i]`, counted from 0 in C order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_select_parts(
    array: Option<&bedplate_npy>,
    ids: *const i64,
    starts: *const i64,
    count: usize,
    length: usize,
    out: *mut c_void,
    out_bytes: usize,
) -> bedplate_status {
    guard::status(|| {
        let array = &pointers::required(array, "array")?.table.array()?;
        // SAFETY: the caller promises `count` of each, and `out_bytes` bytes, among which the
        // numbers no longer are.
        unsafe {
            let ids = copy_if_overlapping(pointers::slice(ids, count, "ids")?, out, out_bytes)?;
            let starts = pointers::slice(starts, count, "starts")?;
            let starts = copy_if_overlapping(starts, out, out_bytes)?;
            let out = pointers::slice_mut(out.cast(), out_bytes, "out")?;
            array.select_parts(&ids, &starts, length, out)
        }
    })
}

/// Writes the `count` rows `first`, `first + step`, ... to `out`. None of them may be negative.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_slice(
    array: Option<&bedplate_npy>,
    first: i64,
    step: i64,
    count: usize,
    out: *mut c_void,
    out_bytes: usize,
) -> bedplate_status {
    guard::status(|| {
        let array = &pointers::required(array, "array")?.table.array()?;
        // SAFETY: the caller promises `out_bytes` bytes.
        let out = unsafe { pointers::slice_mut(out.cast(), out_bytes, "out") }?;
        array.slice(first, step, count, out)
    })
}

/// Fills in the array's shape and type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_get_info(
    array: Option<&bedplate_npy>,
    info: *mut bedplate_npy_info,
) -> bedplate_status {
    guard::status(|| {
        let bedplate_npy {
            table,
            descr,
            paths,
        } = pointers::required(array, "array")?;
        let array = table.description();
        let element = array.element();
        let is_foreign = element.descr.is_foreign_order();
        let dtype = element.dtype.filter(|_| !is_foreign);
        let report = bedplate_npy_info {
            struct_size: 0,
            shape: table.shape_pointer().cast(),
            rank: array.shape().len(),
            row_bytes: array.row_bytes(),
            element_bytes: element.descr.size(),
            descr: descr.as_ptr(),
            dtype: dtype.map_or(BEDPLATE_DTYPE_NONE, dtype::to_c),
            foreign_order: is_foreign.into(),
            fortran_order: array.has_fortran_order().into(),
            reserved: 0,
            float8_name: element.float8_name.map_or(ptr::null(), CStr::as_ptr),
            paths: paths.as_ptr().cast(),
            path_count: array.files().len(),
            rows: table.rows() as i64,
        };
        // SAFETY: the caller promises a struct that is as long as it says.
        unsafe { pointers::write_report(info, report, "info") }
    })
}

/// Fills in the array's counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_get_stats(
    array: Option<&bedplate_npy>,
    stats: *mut bedplate_npy_stats,
) -> bedplate_status {
    guard::status(|| {
        let table = &pointers::required(array, "array")?.table;
        let (totals, slow) = table.stats();
        let cache = table.description().row_cache_stats();
        let report = bedplate_npy_stats {
            struct_size: 0,
            requests: totals.requests,
            bytes: totals.bytes,
            backend: io::to_c(totals.backend),
            reserved: 0,
            slow_calls: slow.count,
            slow_reason: io::slow_reason_to_c(slow.reason),
            reserved2: 0,
            cache_hits: cache.hits,
            cache_misses: cache.misses,
            cache_capacity: cache.capacity,
        };
        // SAFETY: the caller promises a struct that is as long as it says.
        unsafe { pointers::write_report(stats, report, "stats") }
    })
}

/// Frees the array. Its pending requests carry on, and the file is closed after the last.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_npy_free(array: Option<Box<bedplate_npy>>) {
    guard::free(array);
}

/// Starts bedplate_npy_index_select in the background. Bad ids or a short `out` fail here.
///
/// `ids` is copied. `out` belongs to the request until it has finished or been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_npy_submit(
    array: Option<&bedplate_npy>,
    ids: *const i64,
    count: usize,
    out: *mut c_void,
    out_bytes: usize,
    request: Option<&mut MaybeUninit<Box<bedplate_npy_request>>>,
) -> bedplate_status {
    guard::status(|| {
        let array = &pointers::required(array, "array")?.table.array()?;
        let request = pointers::required(request, "request")?;
        // SAFETY: the caller promises `count` ids, and `out` for as long as `submit` needs it.
        let submitted = unsafe {
            let ids = copy_if_overlapping(pointers::slice(ids, count, "ids")?, out, out_bytes)?;
            Request::submit(
                array,
                &ids,
                pointers::slice_mut(out.cast(), out_bytes, "out")?,
            )
        }?;
        request.write(Box::new(bedplate_npy_request(submitted)));
        Ok(())
    })
}

/// Sets `finished` to 1 if bedplate_npy_request_wait would return at once, else to 0.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_npy_request_poll(
    request: Option<&bedplate_npy_request>,
    finished: Option<&mut MaybeUninit<i32>>,
) -> bedplate_status {
    guard::status(|| {
        let request = &pointers::required(request, "request")?.0;
        pointers::required(finished, "finished")?.write(request.is_finished().into());
        Ok(())
    })
}

/// Waits for the gather and returns its status, as often as asked.
///
/// Any status but BEDPLATE_ERROR_TIMEOUT means that the request has finished with `out`. The
/// exception is a wait that this thread's interrupt check stops: that gives BEDPLATE_ERROR_CANCELLED
/// while the gather carries on, and bedplate_npy_request_poll tells the two apart.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_npy_request_wait(
    request: Option<&bedplate_npy_request>,
    timeout_ms: i64,
) -> bedplate_status {
    guard::status(|| {
        let request = &pointers::required(request, "request")?.0;
        request.wait(Deadline::from_timeout_ms(timeout_ms))
    })
}

/// Asks the gather to stop, without waiting. It ends in BEDPLATE_ERROR_CANCELLED, or in success
/// if it was too late.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_npy_request_cancel(
    request: Option<&bedplate_npy_request>,
) -> bedplate_status {
    guard::status(|| {
        pointers::required(request, "request")?.0.cancel();
        Ok(())
    })
}

/// Cancels the gather, waits until nothing can write to its output any more, and frees it.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_npy_request_free(request: Option<Box<bedplate_npy_request>>) {
    guard::free(request);
}

/// # Safety
/// `path` is null or a string, and `options` is as [`read_options`] needs it.
unsafe fn read_paths<'a>(
    path: *const c_char,
    options: *const bedplate_npy_options,
) -> Result<Vec<&'a Path>> {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        let first = pointers::path(path, "path")?;
        let given = pointers::read_options(options, "options")?;
        let more = pointers::slice(
            given.more_paths,
            given.more_path_count,
            "options->more_paths",
        )?;
        let read = |&path| pointers::path(path, "an entry of options->more_paths");
        try_collect(
            iter::once(Ok(first)).chain(more.iter().map(read)),
            "the paths",
        )
    }
}

fn joined_paths(array: &Array) -> Result<Vec<u8>> {
    let length = array.files().map(|path| path.as_os_str().len() + 1).sum();
    let mut joined = try_with_capacity(length, "the paths")?;
    for path in array.files() {
        joined.extend_from_slice(path.as_os_str().as_encoded_bytes());
        joined.push(0);
    }
    Ok(joined)
}

/// # Safety
/// `options` is null or well formed, and so is everything it points to.
unsafe fn read_options(options: *const bedplate_npy_options) -> Result<(Options, Mode)> {
    // SAFETY: the caller's promise is passed on.
    let (given, descr, member, shape) = unsafe {
        let given = pointers::read_options(options, "options")?;
        (
            given,
            pointers::optional_text(given.descr, "options->descr")?,
            pointers::optional_text(given.member, "options->member")?,
            pointers::slice(given.shape, given.rank, "options->shape")?,
        )
    };
    if given.flags & !KNOWN_FLAGS != 0 {
        bail!(
            InvalidArgument,
            "options->flags is {:#x}, which has an unknown flag",
            given.flags
        );
    }
    let element = match (
        dtype::optional_from_c(given.dtype, "options->dtype")?,
        descr,
    ) {
        (Some(_), Some(_)) => bail!(
            InvalidArgument,
            "options sets both dtype and descr; set one"
        ),
        (Some(dtype), None) => Some(dtype.into()),
        (None, Some(text)) => {
            Some(Element::parse(text).map_err(|error| error.about("the stated dtype"))?)
        }
        (None, None) => None,
    };
    let is_headerless = given.offset != 0 || given.flags & BEDPLATE_NPY_HEADERLESS != 0;
    let mode = match given.flags {
        flags if flags & BEDPLATE_NPY_NEW != 0 => Mode::Create,
        flags if flags & BEDPLATE_NPY_WRITABLE != 0 => Mode::Write,
        _ => Mode::Read,
    };
    let options = Options {
        concurrent_writes: given.flags & BEDPLATE_NPY_CONCURRENT_WRITES != 0,
        io: io::from_c(given.io, "options->io")?,
        member: member.map(str::to_owned),
        element,
        shape: (!given.shape.is_null())
            .then(|| copied(shape))
            .transpose()?,
        headerless_at: is_headerless.then_some(given.offset),
        native_order: given.flags & BEDPLATE_NPY_NATIVE_ORDER != 0,
        threads: given.threads as usize,
        cache_bytes: given.cache_bytes,
    };
    Ok((options, mode))
}

/// `ids`, or a copy if the caller is looking them up in place and `out` would overwrite them.
#[inline]
fn copy_if_overlapping(ids: &[i64], out: *mut c_void, out_bytes: usize) -> Result<Cow<'_, [i64]>> {
    let range = ids.as_ptr_range();
    if range.start.addr() < out.addr().saturating_add(out_bytes) && out.addr() < range.end.addr() {
        return copied(ids).map(Cow::Owned);
    }
    Ok(Cow::Borrowed(ids))
}

fn copied(numbers: &[i64]) -> Result<Vec<i64>> {
    let mut copy = try_with_capacity(numbers.len(), "a copy of an argument")?;
    copy.extend_from_slice(numbers);
    Ok(copy)
}
