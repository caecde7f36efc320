//! Saves that finish on another thread.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use bedplate_base::deadline::Deadline;
use bedplate_base::interrupt;
use bedplate_save::{DEFAULT_MEMORY_LIMIT, Writer};

use super::direct::{bedplate_save_protocol, full_name, save_options, tensor};
use super::generation::{ending, generation};
use crate::ffi::dtype::bedplate_dtype;
use crate::ffi::guard;
use crate::ffi::pointers::{self, Extensible, required};
use crate::ffi::status::bedplate_status;

/// An asynchronous writer: it copies tensors, and saves them in order on another thread.
///
/// Each failure is reported once, by the next _save, _flush or _close. If there are several, the
/// message names them all, and the status and errno are those of the last. Saves behind a failed
/// one go ahead. Close or free the writer before the process exits, or pending saves are lost.
pub struct bedplate_writer {
    writer: Writer,
}

/// How a writer saves, and how much it holds.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_writer_options {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// The most bytes of tensors that it holds; 0 is 256 MiB.
    pub memory_limit: usize,
    /// As in bedplate_save_options.
    pub protocol: bedplate_save_protocol,
    /// As in bedplate_save_options.
    pub durable: i32,
}

// SAFETY: `repr(C)`, starts with its size, and holds only integers, with no padding.
unsafe impl Extensible for bedplate_writer_options {}

/// Makes a writer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_writer_create(
    options: *const bedplate_writer_options,
    out: Option<&mut MaybeUninit<Box<bedplate_writer>>>,
) -> bedplate_status {
    guard::status(|| {
        let out = required(out, "out")?;
        // SAFETY: the caller promises options or null.
        let given = unsafe { pointers::read_options(options, "options") }?;
        let options = save_options(given.protocol, given.durable)?;
        let memory_limit = match given.memory_limit {
            0 => DEFAULT_MEMORY_LIMIT,
            stated => stated,
        };
        out.write(Box::new(bedplate_writer {
            writer: Writer::new(options, memory_limit),
        }));
        Ok(())
    })
}

/// Queues what bedplate_save_with_output would do. `x` is free for reuse on return.
///
/// Waits up to `timeout_ms` while the writer is full; after a timeout, an interruption or a bad
/// argument nothing is queued. A call that reports an earlier save's failure has still queued its
/// own. A tensor over the memory limit is written by this call, after those before it. A relative
/// `file_path` is resolved now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_writer_save(
    writer: Option<&bedplate_writer>,
    x: *const c_void,
    count: usize,
    dtype: bedplate_dtype,
    batch_idx: i32,
    step_idx: i64,
    file_path: *const c_char,
    rank_id: i64,
    timeout_ms: i64,
) -> bedplate_status {
    guard::status(|| {
        let writer = &required(writer, "writer")?.writer;
        // SAFETY: the caller promises the elements and a string.
        let (tensor, path) = unsafe {
            (
                tensor(x, count, dtype)?,
                full_name(file_path, rank_id, batch_idx, step_idx)?,
            )
        };
        writer.save(&path, tensor, Deadline::from_timeout_ms(timeout_ms))
    })
}

/// Queues what bedplate_save_finish would do, behind the saves so far and by the rules of
/// bedplate_writer_save. If one of the generation's steps could not be saved, the marker says that
/// it failed there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_writer_finish(
    writer: Option<&bedplate_writer>,
    batch_idx: i32,
    last_step: i64,
    file_path: *const c_char,
    rank_id: i64,
    error: *const c_char,
    timeout_ms: i64,
) -> bedplate_status {
    guard::status(|| {
        let writer = &required(writer, "writer")?.writer;
        // SAFETY: the caller promises a string, and a string or null.
        let (generation, ending) = unsafe {
            (
                generation(file_path, rank_id, batch_idx)?,
                ending(last_step, error)?,
            )
        };
        writer.finish(&generation, ending, Deadline::from_timeout_ms(timeout_ms))
    })
}

/// Waits for the saves queued before this call, and reports the failures not yet reported.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_writer_flush(
    writer: Option<&bedplate_writer>,
    timeout_ms: i64,
) -> bedplate_status {
    guard::status(|| {
        required(writer, "writer")?
            .writer
            .flush(Deadline::from_timeout_ms(timeout_ms))
    })
}

/// Marks the saves that are queued now. Use it to flush in several short steps: repeated calls of
/// bedplate_writer_flush may never catch up with another thread that keeps saving.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_writer_mark(
    writer: Option<&bedplate_writer>,
    out: Option<&mut MaybeUninit<u64>>,
) -> bedplate_status {
    guard::status(|| {
        let (writer, out) = (required(writer, "writer")?, required(out, "out")?);
        out.write(writer.writer.mark());
        Ok(())
    })
}

/// As bedplate_writer_flush, without waiting for saves queued after `mark`.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_writer_flush_to(
    writer: Option<&bedplate_writer>,
    mark: u64,
    timeout_ms: i64,
) -> bedplate_status {
    guard::status(|| {
        required(writer, "writer")?
            .writer
            .flush_to(mark, Deadline::from_timeout_ms(timeout_ms))
    })
}

/// Refuses further saves, flushes and releases the writer's memory. It may be called again.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_writer_close(
    writer: Option<&bedplate_writer>,
    timeout_ms: i64,
) -> bedplate_status {
    guard::status(|| {
        required(writer, "writer")?
            .writer
            .close(Deadline::from_timeout_ms(timeout_ms))
    })
}

/// Closes the writer, waiting without limit, and frees it. A failure goes to bedplate_last_error.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_writer_free(writer: Option<Box<bedplate_writer>>) {
    let close = || writer.map_or(Ok(()), |handle| handle.writer.close(Deadline::NEVER));
    guard::status(|| interrupt::uninterruptible(close));
}
