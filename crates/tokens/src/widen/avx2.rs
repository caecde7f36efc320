//! Widening little-endian tokens of two or four bytes with AVX2.

use std::arch::x86_64::*;

use bedplate_base::cpu::{CACHE_LINE, prefetch};

use super::element::Element;
use crate::encoding::Encoding;

const VECTOR_BYTES: usize = 32;
/// How far ahead of the stores their cache lines are fetched.
const OUTPUT_AHEAD_BYTES: usize = 1024;

/// As [`super::widen`]; `None` where this processor, encoding or length needs the scalar fallback.
#[inline]
pub(super) fn widen<Id: Element, Target: Element>(
    encoding: Encoding,
    window: &[u8],
    max_token: u64,
    ids: &mut [Id],
    targets: &mut [Target],
    upcoming: &[u8],
) -> Option<bool> {
    let width = encoding.width();
    assert!(ids.len() == targets.len() && window.len() == (ids.len() + 1) * width);
    if encoding.is_big_endian()
        || ids.len() * width < CACHE_LINE
        || !is_x86_feature_detected!("avx2")
    {
        return None;
    }
    // SAFETY: AVX2 is there, and the lengths are as `copy` needs them, all as just checked.
    let found = unsafe {
        match width {
            2 => copy::<2, _, _>(window, ids, targets, upcoming),
            4 => copy::<4, _, _>(window, ids, targets, upcoming),
            _ => return None,
        }
    };
    // A negative token has its top bit set, so read as unsigned it is above the type's largest.
    Some(u64::from(found) <= max_token.min(encoding.max_token()))
}

/// Returns the largest token.
///
/// # Safety
/// The rows are equally long and take at least a cache line of `window`, which has one token more.
#[target_feature(enable = "avx2")]
unsafe fn copy<const WIDTH: usize, Id: Element, Target: Element>(
    window: &[u8],
    ids: &mut [Id],
    targets: &mut [Target],
    upcoming: &[u8],
) -> u32 {
    let line_tokens = CACHE_LINE / WIDTH;
    let last_line = ids.len() - line_tokens;
    // Stores that straddle cache lines are slow, and NumPy aligns to only 16 bytes.
    let first_aligned = ids.as_ptr().align_offset(VECTOR_BYTES) % line_tokens;
    let (tokens, ids, targets) = (window.as_ptr(), ids.as_mut_ptr(), targets.as_mut_ptr());

    // SAFETY: the window is longer than a vector.
    let mut maxima = unsafe { _mm256_loadu_si256(tokens.cast()) };
    // Called only with `first <= last_line`. Lines may overlap, which writes the same values twice.
    let mut copy_line = |first: usize| {
        // SAFETY: elements `first..first + line_tokens` are inside both rows, and those tokens and
        // the one after them are inside the window.
        unsafe {
            let (for_ids, for_targets) =
                (tokens.add(first * WIDTH), tokens.add((first + 1) * WIDTH));
            store_line::<WIDTH, Id>(for_ids, ids.add(first));
            store_line::<WIDTH, Target>(for_targets, targets.add(first));
            for half in [0, VECTOR_BYTES] {
                maxima =
                    lanewise_max::<WIDTH>(maxima, _mm256_loadu_si256(for_targets.add(half).cast()));
            }
        }
    };

    // One line is fetched for each line copied: a burst would only wait for the miss queue.
    let ahead = if upcoming.is_empty() {
        window
    } else {
        upcoming
    };
    let fetch = |first: usize| prefetch(ahead.as_ptr().wrapping_add(first * WIDTH));
    fetch(0);
    if first_aligned > 0 {
        copy_line(0);
    }
    let mut first = first_aligned;
    while first < last_line {
        fetch(first + line_tokens);
        prefetch_output(ids.wrapping_add(first), line_tokens);
        prefetch_output(targets.wrapping_add(first), line_tokens);
        copy_line(first);
        first += line_tokens;
    }
    fetch(last_line + line_tokens);
    copy_line(last_line);

    if WIDTH == 2 {
        let lanes: [u16; 16] = bytemuck::cast(maxima);
        lanes.into_iter().fold(0, u16::max).into()
    } else {
        let lanes: [u32; 8] = bytemuck::cast(maxima);
        lanes.into_iter().fold(0, u32::max)
    }
}

/// A large batch has left the caches since it was last filled, and a store waits for its line.
#[inline(always)]
fn prefetch_output<Out>(out: *const Out, count: usize) {
    for offset in (0..count * size_of::<Out>()).step_by(CACHE_LINE) {
        prefetch(out.cast::<u8>().wrapping_add(OUTPUT_AHEAD_BYTES + offset));
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn lanewise_max<const WIDTH: usize>(a: __m256i, b: __m256i) -> __m256i {
    if WIDTH == 2 {
        _mm256_max_epu16(a, b)
    } else {
        _mm256_max_epu32(a, b)
    }
}

/// Zero-extends one cache line's worth of tokens.
///
/// # Safety
/// That many tokens can be read at `tokens`, and as many elements written at `out`.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn store_line<const WIDTH: usize, Out: Element>(tokens: *const u8, out: *mut Out) {
    let lanes = VECTOR_BYTES / size_of::<Out>();
    for vector in 0..CACHE_LINE / WIDTH / lanes {
        // SAFETY: each load takes exactly `lanes` tokens, and each store writes as many elements.
        unsafe {
            let from = tokens.add(vector * lanes * WIDTH);
            let widened = match (WIDTH, size_of::<Out>()) {
                (2, 4) => _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())),
                (2, _) => _mm256_cvtepu16_epi64(_mm_loadl_epi64(from.cast())),
                (_, 4) => _mm256_loadu_si256(from.cast()),
                (_, _) => _mm256_cvtepu32_epi64(_mm_loadu_si128(from.cast())),
            };
            _mm256_storeu_si256(out.add(vector * lanes).cast(), widened);
        }
    }
}
