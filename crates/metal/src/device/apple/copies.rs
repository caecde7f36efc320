//! Copying the caller's memory to the GPU's and back, a buffer at a time.

use std::{ptr, slice};

use bedplate_metal_language::Binding;

/// # Safety
/// The two do not overlap, `target` is writable, and meanwhile nothing else writes `source` or
/// accesses `target`.
pub(super) unsafe fn copy(source: Binding<'_>, target: Binding<'_>) {
    let length = source.bytes().len();
    assert_eq!(target.bytes().len(), length);
    // SAFETY: both are `length` bytes of live memory, and the caller promises the rest.
    unsafe { ptr::copy_nonoverlapping(source.start(), target.start(), length) };
}

/// Leaves an equal `target` alone, because a kernel's input may be in read-only memory.
///
/// # Safety
/// As for [`copy`], except that an equal `target` may be read-only, and others may read it.
pub(super) unsafe fn copy_if_changed(source: Binding<'_>, target: Binding<'_>) {
    // SAFETY: nothing writes either while the slices last, which is only for the comparison.
    let is_changed = unsafe {
        slice::from_raw_parts(source.start(), source.bytes().len())
            != slice::from_raw_parts(target.start(), target.bytes().len())
    };
    if is_changed {
        // SAFETY: the caller's promises are passed on.
        unsafe { copy(source, target) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_buffer_is_copied_and_a_read_only_one_is_not_written() {
        static READ_ONLY: [u8; 3] = [1, 2, 3];
        let (mut staged, mut output) = ([0; 3], [1, 2, 4]);
        // SAFETY: the three are separate, only this thread uses them, and the static is equal to
        // its copy.
        unsafe {
            let input = Binding::from_raw(READ_ONLY.as_ptr().cast_mut(), READ_ONLY.len());
            let staged = Binding::new(&mut staged);
            copy(input, staged);
            copy_if_changed(staged, input);
            copy_if_changed(staged, Binding::new(&mut output));
        }
        assert_eq!(output, READ_ONLY);
    }
}
