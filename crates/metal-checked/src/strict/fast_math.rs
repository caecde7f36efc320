//! The operands for which Apple's fast math gives something else altogether, and not just a less
//! precise result. The formulas are those of table 8.2 of the Metal Shading Language Specification.

use bedplate_metal_language::ir::{Binary, Unary};

/// Whether the formula for `operator` overflows, or cancels to nothing, where the function is finite.
pub fn unary_fails(operator: Unary, x: f32) -> bool {
    // The largest argument for which `exp` is finite, and the largest for which `sinh` is.
    const EXP_LIMIT: f32 = 88.722_83;
    const SINH_LIMIT: f32 = 89.415_985;
    match operator {
        Unary::Tanh => 2.0 * x > EXP_LIMIT,
        Unary::Sinh | Unary::Cosh => x.abs() > EXP_LIMIT && x.abs() <= SINH_LIMIT,
        Unary::Asinh | Unary::Acosh if x.is_finite() && (x * x).is_infinite() => {
            operator == Unary::Asinh || x > 0.0
        }
        Unary::Asinh => x + (x * x + 1.0).sqrt() == 0.0,
        _ => false,
    }
}

/// Whether the result is undefined, or is known to lose its sign.
pub fn binary_fails(operator: Binary, a: f32, b: f32) -> bool {
    let are_zero = a == 0.0 && b == 0.0;
    match operator {
        Binary::Pow => are_zero || (a < 0.0 && b.abs() % 2.0 == 1.0),
        Binary::Atan2 => are_zero,
        _ => false,
    }
}

/// The function's name, and what goes wrong with it.
pub fn unary_failure(operator: Unary) -> (&'static str, &'static str) {
    match operator {
        Unary::Tanh => ("tanh", "gives NaN above 44.36"),
        Unary::Sinh => ("sinh", "overflows beyond 88.72"),
        Unary::Cosh => ("cosh", "overflows beyond 88.72"),
        Unary::Asinh => ("asinh", "gives an infinity for so large an argument"),
        _ => ("acosh", "gives an infinity for so large an argument"),
    }
}

/// As [`unary_failure`].
pub fn binary_failure(operator: Binary) -> (&'static str, &'static str) {
    match operator {
        Binary::Pow => (
            "pow",
            "may lose the sign of a negative base and leaves pow(0, 0) undefined",
        ),
        _ => ("atan2", "leaves atan2(0, 0) undefined"),
    }
}
