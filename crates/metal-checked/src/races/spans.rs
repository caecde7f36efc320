//! Ranges of bytes that cover a set of accesses.

use std::ops::Range;

#[inline(always)]
pub fn overlap(first: &Range<usize>, second: &Range<usize>) -> bool {
    first.start < second.end && second.start < first.end
}

/// Widens `range` to include `more`. `0..0` covers nothing yet.
#[inline(always)]
pub fn cover(range: &mut Range<usize>, more: &Range<usize>) {
    let start = if range.end == 0 { more } else { &*range }.start;
    *range = start.min(more.start)..range.end.max(more.end);
}
