//! Waiting for saved tensors and reading them.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::time::Duration;

use bedplate_base::deadline::Deadline;
use bedplate_base::error::{Result, bail};
use bedplate_save::format::ElementType;
use bedplate_save::{self as save, Indices, Output, ReadOptions, StepReader};

use super::ready::bedplate_ready_set;
use crate::ffi::dtype::{self, BEDPLATE_DTYPE_NONE, bedplate_dtype};
use crate::ffi::guard;
use crate::ffi::pointers::{self, Extensible, required};
use crate::ffi::status::bedplate_status;

/// What to expect of a saved tensor, and how to wait for it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_output_options {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// The number of elements that the file must hold, if check_count is set.
    pub count: usize,
    /// Not 0: refuse a file that does not hold exactly `count` elements.
    pub check_count: i32,
    /// The type that the file must hold; BEDPLATE_DTYPE_NONE accepts any.
    pub dtype: bedplate_dtype,
    /// Not 0: delete the file once it has been read and accepted. A step reader also deletes the
    /// marker that ends it.
    pub remove: i32,
    /// Not 0: look every so many microseconds and do not use inotify. With 0, inotify is used, and
    /// polling is added where it may miss writes, as on a network file system.
    pub poll_interval_us: u32,
}

// SAFETY: `repr(C)`, starts with its size, and holds only integers, with no padding.
unsafe impl Extensible for bedplate_output_options {}

/// The elements of one saved tensor, read into memory.
pub struct bedplate_output {
    output: Output,
    /// Taken while `output` was ours alone, so that C may write through it.
    data: *mut c_void,
    step: i64,
}

fn output_handle(mut output: Output, step: i64) -> Box<bedplate_output> {
    let data = output.data_mut().as_mut_ptr().cast();
    Box::new(bedplate_output { output, data, step })
}

/// Reads the files of one rank and batch, step after step.
pub struct bedplate_step_reader {
    reader: StepReader,
}

/// # Safety
/// As for [`pointers::read_options`].
unsafe fn read_options(options: *const bedplate_output_options) -> Result<ReadOptions> {
    // SAFETY: the caller's promise is passed on.
    let options = unsafe { pointers::read_options(options, "options") }?;
    let dtype = dtype::optional_from_c(options.dtype, "options->dtype")?;
    let microseconds = options.poll_interval_us;
    Ok(ReadOptions {
        element_type: dtype.map(ElementType::new).transpose()?,
        count: (options.check_count != 0).then_some(options.count),
        remove: options.remove != 0,
        poll_interval: (microseconds != 0).then(|| Duration::from_micros(microseconds.into())),
    })
}

/// Waits until `path` is a complete saved tensor, and reads it. Its folder need not exist yet.
///
/// A file that is empty or flagged '0' is waited for. One that can never become valid gives
/// BEDPLATE_ERROR_BAD_FORMAT or BEDPLATE_ERROR_TRUNCATED at once, and is never removed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_output_read(
    path: *const c_char,
    options: *const bedplate_output_options,
    timeout_ms: i64,
    out: Option<&mut MaybeUninit<Box<bedplate_output>>>,
) -> bedplate_status {
    guard::status(|| {
        let out = required(out, "out")?;
        // SAFETY: the caller promises a string, and options or null.
        let (path, options) = unsafe { (pointers::path(path, "path")?, read_options(options)?) };
        let output = save::read(path, &options, Deadline::from_timeout_ms(timeout_ms))?;
        out.write(output_handle(output, -1));
        Ok(())
    })
}

/// The type of the elements; BEDPLATE_DTYPE_NONE for null.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_output_dtype(output: Option<&bedplate_output>) -> bedplate_dtype {
    guard::value_or(BEDPLATE_DTYPE_NONE, || {
        Ok(dtype::to_c(required(output, "output")?.output.dtype()))
    })
}

/// The number of elements; 0 for null. The format stores no shape.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_output_count(output: Option<&bedplate_output>) -> usize {
    guard::value_or(0, || Ok(required(output, "output")?.output.count()))
}

/// The elements, aligned for their type; null for null. The handle's owner may change them.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_output_data(output: Option<&bedplate_output>) -> *mut c_void {
    guard::value_or(ptr::null_mut(), || Ok(required(output, "output")?.data))
}

/// The step of an output from a step reader; -1 for any other, and for null.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_output_step(output: Option<&bedplate_output>) -> i64 {
    guard::value_or(-1, || Ok(required(output, "output")?.step))
}

/// Frees an output and its elements.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_output_free(output: Option<Box<bedplate_output>>) {
    guard::free(output);
}

/// Makes a reader of what bedplate_save_with_output writes for these arguments, from `first_step`
/// to before `stop_step`, or without end if that is negative. A relative `file_path` is
/// resolved now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_step_reader_create(
    batch_idx: i32,
    first_step: i64,
    stop_step: i64,
    file_path: *const c_char,
    rank_id: i64,
    options: *const bedplate_output_options,
    out: Option<&mut MaybeUninit<Box<bedplate_step_reader>>>,
) -> bedplate_status {
    guard::status(|| {
        let out = required(out, "out")?;
        // SAFETY: the caller promises a string, and options or null.
        let (prefix, options) = unsafe {
            (
                pointers::path(file_path, "file_path")?,
                read_options(options)?,
            )
        };
        let first = Indices {
            rank: rank_id,
            batch: batch_idx,
            step: first_step,
        };
        out.write(Box::new(bedplate_step_reader {
            reader: StepReader::new(prefix, first, stop_step.try_into().ok(), options)?,
        }));
        Ok(())
    })
}

/// bedplate_output_read for the next step. After any failure, that step is still the next.
///
/// BEDPLATE_ERROR_INDEX_OUT_OF_RANGE means only that the reader is at its stop_step, or past the
/// last step that bedplate_save_finish gave. Threads that share a reader each get different steps.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_step_reader_next(
    reader: Option<&bedplate_step_reader>,
    timeout_ms: i64,
    out: Option<&mut MaybeUninit<Box<bedplate_output>>>,
) -> bedplate_status {
    guard::status(|| {
        let (reader, out) = (&required(reader, "reader")?.reader, required(out, "out")?);
        let next = reader.next(Deadline::from_timeout_ms(timeout_ms))?;
        out.write(step_handle(next)?);
        Ok(())
    })
}

/// bedplate_step_reader_next for an event loop. It never waits for a file.
///
/// BEDPLATE_ERROR_TIMEOUT means "not yet": `key` is added to `set` once it is worth calling again.
/// No other result arranges that, so call it until it fails.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_step_reader_poll(
    reader: Option<&bedplate_step_reader>,
    set: Option<&bedplate_ready_set>,
    key: u64,
    out: Option<&mut MaybeUninit<Box<bedplate_output>>>,
) -> bedplate_status {
    guard::status(|| {
        let (reader, out) = (&required(reader, "reader")?.reader, required(out, "out")?);
        let next = reader.poll(&required(set, "set")?.set.ticket(key))?;
        out.write(step_handle(next)?);
        Ok(())
    })
}

fn step_handle(next: Option<(i64, Output)>) -> Result<Box<bedplate_output>> {
    let Some((step, output)) = next else {
        bail!(
            IndexOutOfRange,
            "the reader has ended, at its stop_step or after the writer's last step"
        );
    };
    Ok(output_handle(output, step))
}

/// The step that comes next; -1 for null.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_step_reader_position(reader: Option<&bedplate_step_reader>) -> i64 {
    guard::value_or(-1, || Ok(required(reader, "reader")?.reader.position()))
}

/// Makes `step` the next, to pass over a bad file or to start again.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_step_reader_seek(
    reader: Option<&bedplate_step_reader>,
    step: i64,
) -> bedplate_status {
    guard::status(|| required(reader, "reader")?.reader.seek(step))
}

/// Frees a reader.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_step_reader_free(reader: Option<Box<bedplate_step_reader>>) {
    guard::free(reader);
}
