//! `exp` of a row of floats, which is half of a softmax's time if it takes a call for each.
//!
//! The definition is `libm::expf`. Its formula and constants, which are FreeBSD's, are worked out
//! here without branches, so that the loop vectorises and gives the same bits.

use bedplate_metal_language::evaluate;
use bedplate_metal_language::ir::{Scalar, Unary};
use multiversion::multiversion;

/// Below this magnitude, the result and its power of two are normal numbers.
const LIMIT: f32 = 87.0;

#[multiversion(targets("x86_64+avx2"))]
pub fn exponentials(results: &mut [u32], operands: &[u32]) {
    let is_moderate = |bits: u32| f32::from_bits(bits).abs() < LIMIT;
    let mut are_moderate = true;
    for (result, &bits) in results.iter_mut().zip(operands) {
        *result = moderate_exp(f32::from_bits(bits)).to_bits();
        are_moderate &= is_moderate(bits);
    }
    if are_moderate {
        return;
    }
    for (result, &bits) in results.iter_mut().zip(operands) {
        if !is_moderate(bits) {
            *result = evaluate::unary(Unary::Exp, Scalar::F32, bits.into()) as u32;
        }
    }
}

/// Splits `x` into `n ln 2 + r`, and scales a rational approximation of `exp(r)` by `2^n`.
#[inline(always)]
fn moderate_exp(x: f32) -> f32 {
    const LN_2_PARTS: [f32; 2] = [f32::from_bits(0x3f31_7200), f32::from_bits(0x35bf_be8e)];
    const COEFFICIENTS: [f32; 2] = [0.166_666_25, -0.002_766_733_3];
    const HALF_LN_2: f32 = f32::from_bits(0x3eb1_7218);
    const THREE_HALVES_LN_2: f32 = f32::from_bits(0x3f85_1592);
    /// Up to this magnitude, `1 + x` is near enough.
    const TINY: f32 = f32::from_bits(0x3900_0000);
    /// Adding it leaves a small integer, with an exponent's bias, in the low bits.
    const TO_EXPONENT: f32 = ((3 << 22) + 127) as f32;

    let size = x.abs();
    let nearest = (size * std::f32::consts::LOG2_E + 0.5).trunc();
    let steps = if size > THREE_HALVES_LN_2 {
        nearest
    } else {
        1.0
    };
    let n = if size > HALF_LN_2 {
        steps.copysign(x)
    } else {
        0.0
    };
    let (coarse, fine) = (x - n * LN_2_PARTS[0], n * LN_2_PARTS[1]);
    let r = coarse - fine;
    let corrected = r - r * r * (COEFFICIENTS[0] + r * r * COEFFICIENTS[1]);
    let near_one = 1.0 + (r * corrected / (2.0 - corrected) - fine + coarse);
    let power = f32::from_bits((n + TO_EXPONENT).to_bits() << 23);
    if size > TINY {
        near_one * power
    } else {
        1.0 + x
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_bits_of_the_definition() {
        let limits = [
            0,
            0x3900_0000,
            0x3eb1_7218,
            0x3f85_1592,
            LIMIT.to_bits(),
            0x7f80_0000,
        ];
        let near = |limit: u32| limit.saturating_sub(50)..limit + 50;
        let sizes = (0..1 << 31)
            .step_by(4099)
            .chain(limits.into_iter().flat_map(near));
        let operands: Vec<u32> = sizes.flat_map(|size| [size, size | 1 << 31]).collect();
        let mut results = vec![0; operands.len()];
        exponentials(&mut results, &operands);
        for (result, bits) in results.into_iter().zip(operands) {
            let expected = evaluate::unary(Unary::Exp, Scalar::F32, bits.into());
            assert_eq!(u64::from(result), expected, "exp of {bits:#x}");
        }
    }
}
