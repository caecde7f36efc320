//! What the IR's operations compute, on values held as [`Operand::Constant`] holds them.
//!
//! The front end folds constants with these and the checked device runs on them. Most are always
//! inlined, so that a caller who names the operator and the type is left with only that case.
//!
//! [`Operand::Constant`]: crate::ir::Operand::Constant

use half::bf16;

use crate::ir::{Binary, Comparison, Scalar, Unary};

/// An integer's value, extended as its type is. A `U64` above `i64::MAX` wraps.
#[inline(always)]
pub fn to_integer(scalar: Scalar, bits: u64) -> i64 {
    match scalar {
        Scalar::I8 => i64::from(bits as i8),
        Scalar::I16 => i64::from(bits as i16),
        Scalar::I32 => i64::from(bits as i32),
        _ => bits as i64,
    }
}

/// The low bits of `value`, as many as `scalar` has.
#[inline(always)]
pub fn from_integer(scalar: Scalar, value: i64) -> u64 {
    value as u64 & (u64::MAX >> (64 - 8 * scalar.bytes()))
}

/// A float's value.
#[inline(always)]
pub fn to_float(scalar: Scalar, bits: u64) -> f32 {
    match scalar {
        Scalar::F16 => widen_half(bits as u32),
        Scalar::BF16 => bf16::from_bits(bits as u16).to_f32(),
        _ => f32::from_bits(bits as u32),
    }
}

/// `value`, rounded to a float type.
#[inline(always)]
pub fn from_float(scalar: Scalar, value: f32) -> u64 {
    match scalar {
        Scalar::F16 => round_to_half(value).into(),
        Scalar::BF16 => bf16::from_f32(value).to_bits().into(),
        _ => value.to_bits().into(),
    }
}

// The `half` crate converts by a call, or with branches. These two give the same bits, and a loop
// around them vectorises.

/// The difference between the exponent biases of a float and a half, in place in a float.
const REBIAS: u32 = (127 - 15) << 23;
/// How many more bits of fraction a float has.
const EXTRA_BITS: u32 = 13;
/// Its last place is worth the smallest half, so adding it lines a subnormal half up with a float's
/// low bits.
const SUBNORMAL_BASE: f32 = 0.5;

#[inline(always)]
fn widen_half(bits: u32) -> f32 {
    let magnitude = (bits & 0x7fff) as i32;
    let shifted = (magnitude as u32) << EXTRA_BITS;
    let subnormal = f32::from_bits(SUBNORMAL_BASE.to_bits() | magnitude as u32) - SUBNORMAL_BASE;
    let mut wide = shifted + REBIAS;
    wide = if magnitude < 0x400 {
        subnormal.to_bits()
    } else {
        wide
    };
    wide |= if magnitude >= 0x7c00 {
        f32::INFINITY.to_bits()
    } else {
        0
    };
    wide |= if magnitude > 0x7c00 { 1 << 22 } else { 0 };
    f32::from_bits(wide | (bits & 0x8000) << 16)
}

#[inline(always)]
fn round_to_half(value: f32) -> u32 {
    let magnitude = value.abs().to_bits();
    let (kept, below_half_way) = (magnitude >> EXTRA_BITS, (1 << (EXTRA_BITS - 1)) - 1);
    let normal = (magnitude + below_half_way + (kept & 1)).wrapping_sub(REBIAS) >> EXTRA_BITS;
    let subnormal = (value.abs() + SUBNORMAL_BASE).to_bits() & 0x7ff;
    let is_subnormal = (magnitude as i32) < (REBIAS + (1 << 23)) as i32;
    let mut half = if is_subnormal {
        subnormal
    } else {
        normal.min(0x7c00)
    };
    half |= if value.is_nan() {
        0x200 | (kept & 0x3ff)
    } else {
        0
    };
    half | (value.to_bits() >> 16 & 0x8000)
}

/// [`Operation::Convert`](crate::ir::Operation::Convert).
#[inline(always)]
pub fn convert(from: Scalar, to: Scalar, bits: u64) -> u64 {
    if !from.is_float() {
        let value = to_integer(from, bits);
        return match to {
            Scalar::Bool => u64::from(value != 0),
            _ if !to.is_float() => from_integer(to, value),
            _ if from == Scalar::U64 => from_float(to, bits as f32),
            _ => from_float(to, value as f32),
        };
    }
    let value = to_float(from, bits);
    match to {
        Scalar::Bool => u64::from(value != 0.0),
        Scalar::I8 => u64::from(value as i8 as u8),
        Scalar::U8 => u64::from(value as u8),
        Scalar::I16 => u64::from(value as i16 as u16),
        Scalar::U16 => u64::from(value as u16),
        Scalar::I32 => u64::from(value as i32 as u32),
        Scalar::U32 => u64::from(value as u32),
        Scalar::I64 => value as i64 as u64,
        Scalar::U64 => value as u64,
        Scalar::F16 | Scalar::BF16 | Scalar::F32 => from_float(to, value),
    }
}

/// [`Operation::Unary`](crate::ir::Operation::Unary).
#[inline(always)]
pub fn unary(operator: Unary, scalar: Scalar, bits: u64) -> u64 {
    let width = 8 * scalar.bytes();
    let sign = 1 << (width - 1);
    let integer = to_integer(scalar, bits);
    let function: fn(f32) -> f32 = match operator {
        Unary::Negate if scalar.is_float() => return bits ^ sign,
        Unary::Negate => return from_integer(scalar, integer.wrapping_neg()),
        Unary::Abs if scalar.is_float() => return bits & !sign,
        Unary::Abs if scalar.is_signed() => return from_integer(scalar, integer.wrapping_abs()),
        Unary::Abs => return bits,
        Unary::Not if scalar == Scalar::Bool => return u64::from(bits == 0),
        Unary::Not => return from_integer(scalar, !integer),
        Unary::CountOnes => return bits.count_ones().into(),
        Unary::LeadingZeros => return bits.leading_zeros().saturating_sub(64 - width).into(),
        Unary::TrailingZeros => return bits.trailing_zeros().min(width).into(),
        Unary::Floor => f32::floor,
        Unary::Ceil => f32::ceil,
        Unary::Trunc => f32::trunc,
        Unary::Rint => f32::round_ties_even,
        Unary::Round => f32::round,
        Unary::Sqrt => f32::sqrt,
        Unary::Rsqrt => |value| 1.0 / value.sqrt(),
        Unary::Exp => libm::expf,
        Unary::Exp2 => libm::exp2f,
        Unary::Exp10 => libm::exp10f,
        Unary::Log => libm::logf,
        Unary::Log2 => libm::log2f,
        Unary::Log10 => libm::log10f,
        Unary::Sin => libm::sinf,
        Unary::Cos => libm::cosf,
        Unary::Tan => libm::tanf,
        Unary::Asin => libm::asinf,
        Unary::Acos => libm::acosf,
        Unary::Atan => libm::atanf,
        Unary::Sinh => libm::sinhf,
        Unary::Cosh => libm::coshf,
        Unary::Tanh => libm::tanhf,
        Unary::Asinh => libm::asinhf,
        // Outside its domain the library's version returns numbers.
        Unary::Acosh => |value| {
            if value < 1.0 {
                f32::NAN
            } else {
                libm::acoshf(value)
            }
        },
        Unary::Atanh => libm::atanhf,
    };
    from_float(scalar, function(to_float(scalar, bits)))
}

/// [`Operation::Binary`](crate::ir::Operation::Binary).
#[inline(always)]
pub fn binary(operator: Binary, scalar: Scalar, left: u64, right: u64) -> u64 {
    if scalar.is_float() {
        let (left, right) = (to_float(scalar, left), to_float(scalar, right));
        from_float(scalar, float_binary(operator, left, right))
    } else {
        from_integer(scalar, integer_binary(operator, scalar, left, right))
    }
}

#[inline(always)]
fn float_binary(operator: Binary, a: f32, b: f32) -> f32 {
    match operator {
        Binary::Add => a + b,
        Binary::Subtract => a - b,
        Binary::Multiply => a * b,
        Binary::Divide => a / b,
        Binary::Remainder => a % b,
        Binary::Min if b < a || a.is_nan() => b,
        Binary::Max if b > a || a.is_nan() => b,
        Binary::Min | Binary::Max => a,
        Binary::CopySign => a.copysign(b),
        Binary::Pow => libm::powf(a, b),
        Binary::Atan2 => libm::atan2f(a, b),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => {
            unreachable!("{operator:?} of floats")
        }
    }
}

#[inline(always)]
fn integer_binary(operator: Binary, scalar: Scalar, left: u64, right: u64) -> i64 {
    let (a, b) = (to_integer(scalar, left), to_integer(scalar, right));
    let count = right & u64::from(8 * scalar.bytes() - 1);
    match operator {
        Binary::Add => a.wrapping_add(b),
        Binary::Subtract => a.wrapping_sub(b),
        Binary::Multiply => a.wrapping_mul(b),
        Binary::Divide if b == 0 => 0,
        Binary::Divide if scalar.is_signed() => a.wrapping_div(b),
        Binary::Divide => (left / right) as i64,
        Binary::Remainder if b == 0 => a,
        Binary::Remainder if scalar.is_signed() => a.wrapping_rem(b),
        Binary::Remainder => (left % right) as i64,
        Binary::Min if compare(Comparison::Less, scalar, right, left) => b,
        Binary::Max if compare(Comparison::Greater, scalar, right, left) => b,
        Binary::Min | Binary::Max => a,
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a << count,
        Binary::ShiftRight if scalar.is_signed() => a >> count,
        Binary::ShiftRight => (left >> count) as i64,
        Binary::CopySign | Binary::Pow | Binary::Atan2 => unreachable!("{operator:?} of integers"),
    }
}

/// [`Operation::Compare`](crate::ir::Operation::Compare).
#[inline(always)]
pub fn compare(comparison: Comparison, scalar: Scalar, left: u64, right: u64) -> bool {
    #[inline(always)]
    fn holds<T: PartialOrd>(comparison: Comparison, left: T, right: T) -> bool {
        match comparison {
            Comparison::Equal => left == right,
            Comparison::NotEqual => left != right,
            Comparison::Less => left < right,
            Comparison::LessEqual => left <= right,
            Comparison::Greater => left > right,
            Comparison::GreaterEqual => left >= right,
        }
    }
    if scalar.is_float() {
        holds(comparison, to_float(scalar, left), to_float(scalar, right))
    } else if scalar.is_signed() {
        holds(
            comparison,
            to_integer(scalar, left),
            to_integer(scalar, right),
        )
    } else {
        holds(comparison, left, right)
    }
}

/// [`Operation::MultiplyAdd`](crate::ir::Operation::MultiplyAdd).
#[inline(always)]
pub fn multiply_add(scalar: Scalar, a: u64, b: u64, c: u64) -> u64 {
    let (a, b, c) = (
        to_float(scalar, a),
        to_float(scalar, b),
        to_float(scalar, c),
    );
    // The product of two halves is exact in a float, so it needs no fused instruction.
    let sum = if scalar == Scalar::F16 {
        a * b + c
    } else {
        a.mul_add(b, c)
    };
    from_float(scalar, sum)
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::{round_to_half, widen_half};

    #[test]
    fn halves_convert_as_in_the_half_crate() {
        for bits in 0..=u16::MAX {
            let wide = widen_half(bits.into()).to_bits();
            assert_eq!(wide, f16::from_bits(bits).to_f32().to_bits(), "{bits:#x}");
        }
        // Every way in which a float's last twelve bits can matter.
        for upper in 0..1 << 20 {
            for lower in [0, 1, 0xfff] {
                let value = f32::from_bits(upper << 12 | lower);
                let expected = f16::from_f32(value).to_bits();
                assert_eq!(round_to_half(value), u32::from(expected), "{value:e}");
            }
        }
    }
}
