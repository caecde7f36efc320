//! The vector kernels against the scalar ones, bit for bit. Python's tests compare with NumPy.

use super::scalar::{self, Kernel, Kind};
use super::vector_kernel;

/// Every value of a small type. For float32, every upper half with the lower halves that decide
/// a rounding: a tie at each bit, and its two neighbours.
fn inputs(kind: Kind) -> Vec<u8> {
    match kind.sizes().0 {
        1 => (0..=u8::MAX).collect(),
        2 => (0..=u16::MAX).flat_map(u16::to_ne_bytes).collect(),
        _ => {
            let ties = (0..16).map(|step| step << 12);
            let lower = ties.flat_map(|tie: u16| [tie.wrapping_sub(1), tie, tie + 1]);
            let all =
                lower.flat_map(|low| (0..1 << 16).map(move |up: u32| up << 16 | u32::from(low)));
            all.flat_map(u32::to_ne_bytes).collect()
        }
    }
}

/// The output of `kernel`, which is misaligned, between two bytes that it must not touch.
fn converted(kernel: Kernel, kind: Kind, from: &[u8], scale: f32) -> Vec<u8> {
    let (from_bytes, to_bytes) = kind.sizes();
    let length = from.len() / from_bytes * to_bytes;
    let mut to = vec![0xa5; length + 2];
    kernel(from, &mut to[1..=length], scale);
    to
}

#[test]
fn the_vector_kernels_equal_the_scalar_ones() {
    for (number, kind) in Kind::ALL.into_iter().enumerate() {
        assert_eq!(kind as usize, number);
        let (from, (from_bytes, to_bytes)) = (inputs(kind), kind.sizes());
        let scales = [None, Some(0.3), Some(-1e-39), Some(3e36)];
        for scale in scales.into_iter().take(if to_bytes == 4 { 4 } else { 1 }) {
            let Some(vector) = vector_kernel(kind, scale.is_some()) else {
                return bedplate_base::report_skip!("this processor has no vector kernels");
            };
            let scalar = scalar::kernel(kind, scale.is_some());
            let short = (0..40).map(|count| &from[99 * from_bytes + 1..][..count * from_bytes]);
            for from in short.chain([&from[..]]) {
                let run = |kernel| converted(kernel, kind, from, scale.unwrap_or(1.0));
                assert!(run(vector) == run(scalar), "{kind:?} times {scale:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs a release build; run by ./dev test --full"]
fn every_float32_narrows_alike() {
    for kind in [Kind::ToFloat16, Kind::ToBfloat16] {
        let vector = vector_kernel(kind, false).expect("this processor has vector kernels");
        for upper in 0..1u32 << 16 {
            let from = (0..1 << 16).flat_map(|lower| (upper << 16 | lower).to_ne_bytes());
            let from: Vec<u8> = from.collect();
            let run = |kernel| converted(kernel, kind, &from, 1.0);
            assert!(run(vector) == run(scalar::kernel(kind, false)), "{kind:?}");
        }
    }
}
