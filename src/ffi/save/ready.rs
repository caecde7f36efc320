//! One descriptor for an event loop that follows many step readers.

use std::mem::MaybeUninit;

use bedplate_base::writing::watch::ReadySet;

use crate::ffi::guard;
use crate::ffi::pointers::{self, required};
use crate::ffi::status::bedplate_status;

/// The keys of the step readers that are worth polling again; see bedplate_step_reader_poll.
///
/// A key may come for nothing, and even after its reader was freed, so do not use a pointer as one.
/// In a forked child the set is empty: ask for its descriptor and poll each reader again.
pub struct bedplate_ready_set {
    pub(super) set: ReadySet,
}

/// Makes an empty set.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_ready_set_create(
    out: Option<&mut MaybeUninit<Box<bedplate_ready_set>>>,
) -> bedplate_status {
    guard::status(|| {
        let set = ReadySet::default();
        required(out, "out")?.write(Box::new(bedplate_ready_set { set }));
        Ok(())
    })
}

/// A descriptor for poll, select or epoll, which is readable while the set holds keys.
///
/// It stays the set's: do not read or close it. If it has been closed, this gives a new one.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_ready_set_descriptor(
    set: Option<&bedplate_ready_set>,
    out: Option<&mut MaybeUninit<i32>>,
) -> bedplate_status {
    guard::status(|| {
        let (set, out) = (required(set, "set")?, required(out, "out")?);
        out.write(set.set.descriptor()?);
        Ok(())
    })
}

/// Moves up to `key_capacity` keys to `keys`, oldest first, and their number to `count`.
///
/// It never waits. With an edge-triggered loop, call it until `count` is less than `key_capacity`.
/// If the descriptor has been closed, it gives BEDPLATE_ERROR_IO until a new one is asked for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_ready_set_take(
    set: Option<&bedplate_ready_set>,
    keys: *mut u64,
    key_capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> bedplate_status {
    guard::status(|| {
        let (set, count) = (required(set, "set")?, required(count, "count")?);
        // SAFETY: the caller promises room for `key_capacity` keys.
        let room = unsafe { pointers::slice_mut(keys, key_capacity, "keys") }?;
        let taken = set.set.take(room.len())?;
        room[..taken.len()].copy_from_slice(&taken);
        count.write(taken.len());
        Ok(())
    })
}

/// Frees a set and closes its descriptor. Its readers may be freed before or after.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_ready_set_free(set: Option<Box<bedplate_ready_set>>) {
    guard::free(set);
}
