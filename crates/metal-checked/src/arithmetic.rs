//! Operations on whole rows.
//!
//! Each has one definition, in `evaluate`. The common operators and types are named here only so
//! that each gets a loop of its own, with no decisions left inside it, which then vectorises.

use std::ops::Range;

use bedplate_metal_language::evaluate;
use bedplate_metal_language::ir::{Binary, Comparison, Operation, Scalar, Unary};
use multiversion::multiversion;

use crate::exponential::exponentials;
use crate::origin::{Origin, any_uninitialised};
use crate::row::{Input, Row, is_wide, join};

/// Runs `$body` with `$kind` and `$scalar` as constants for the listed pairs, and as
/// variables for the rest.
macro_rules! with_constants {
    ($kind:ident: $Kind:ident, $scalar:ident, [$($name:ident: $($type:ident)|+),+], $body:expr) => {
        match ($kind, $scalar) {
            $($(($Kind::$name, Scalar::$type) => {
                let ($kind, $scalar) = (|| $Kind::$name, || Scalar::$type);
                $body
            })+)+
            (kind, scalar) => {
                let ($kind, $scalar) = (move || kind, move || scalar);
                $body
            }
        }
    };
}

/// The result of an arithmetic operation whose operands are all uniform.
#[inline(always)]
pub fn uniform_result(operation: &Operation, scalar: Scalar, rows: &[Row]) -> Option<u64> {
    let input = |operand| Input::of(operand, rows);
    let bits = |operand| input(operand).uniform;
    Some(match *operation {
        Operation::Copy(a) | Operation::Bitcast(a) => bits(a)?,
        Operation::Convert(a) => evaluate::convert(input(a).scalar, scalar, bits(a)?),
        Operation::Unary(operator, a) => evaluate::unary(operator, scalar, bits(a)?),
        Operation::Binary(operator, a, b) => evaluate::binary(operator, scalar, bits(a)?, bits(b)?),
        Operation::Compare(comparison, a, b) => {
            evaluate::compare(comparison, input(a).scalar, bits(a)?, bits(b)?).into()
        }
        Operation::Select(condition, a, b) => bits(if bits(condition)? != 0 { a } else { b })?,
        Operation::MultiplyAdd(a, b, c) => {
            evaluate::multiply_add(scalar, bits(a)?, bits(b)?, bits(c)?)
        }
        _ => return None,
    })
}

/// An operation in progress: where its result goes, and for which threads.
pub struct Arithmetic<'a> {
    pub result: &'a mut Row,
    /// Room to repeat uniform operands in.
    pub spares: &'a mut [Row; 3],
    pub span: Range<usize>,
}

impl Arithmetic<'_> {
    #[inline(always)]
    pub fn copy(self, a: Input) {
        let a = a.spanning(self.span.clone(), &mut self.spares[0]);
        self.result.low[self.span.clone()].copy_from_slice(a.low);
        if is_wide(a.scalar) {
            self.result.high[self.span.clone()].copy_from_slice(a.high);
        }
        depend_on(self.result, self.span, [a.origins]);
    }

    #[inline(always)]
    pub fn convert(self, a: Input) {
        let mask = mask_of(self.result.scalar);
        let (from, to) = match (zero_extended(a.scalar), self.result.scalar) {
            (Scalar::I64, to) if to.is_integer() => (Scalar::U64, wrapping(to)),
            (from, to) if from.is_integer() => (from, wrapping(to)),
            types => types,
        };
        let a = a.spanning(self.span.clone(), &mut self.spares[0]);
        let (low, high) = self.result.words(self.span.clone());
        with_constants!(
            from: Scalar, to,
            [
                I8: U32 | F32,
                I16: U32,
                I32: U32 | U64 | F16 | F32,
                U32: U32 | U64 | F16 | F32,
                U64: U32 | U64,
                F16: F32,
                BF16: F32,
                F32: F16 | BF16
            ],
            map(low, high, [a.words()], move || (from(), to()), #[inline(always)] move |[a]| {
                evaluate::convert(from(), to(), a) & mask
            })
        );
        depend_on(self.result, self.span, [a.origins]);
    }

    #[inline(always)]
    pub fn unary(self, operator: Unary, a: Input) {
        let scalar = a.scalar;
        let a = a.spanning(self.span.clone(), &mut self.spares[0]);
        let (low, high) = self.result.words(self.span.clone());
        if (operator, scalar) == (Unary::Exp, Scalar::F32) {
            exponentials(low, a.low);
            return depend_on(self.result, self.span, [a.origins]);
        }
        with_constants!(
            operator: Unary, scalar,
            [Not: Bool, Negate: F32, Abs: F32, Sqrt: F32, Rsqrt: F32, Rint: F32, Log: F32],
            map(low, high, [a.words()], move || (scalar(), scalar()), #[inline(always)] move |[a]| {
                evaluate::unary(operator(), scalar(), a)
            })
        );
        depend_on(self.result, self.span, [a.origins]);
    }

    #[inline(always)]
    pub fn binary(mut self, operator: Binary, a: Input, b: Input) {
        let has_shortcut = match (a.uniform, b.uniform) {
            (None, Some(b)) => self.with_uniform(operator, a, b),
            (Some(a), None) if operator == Binary::Add => self.with_uniform(operator, b, a),
            _ => false,
        };
        if has_shortcut {
            return;
        }
        let mask = mask_of(a.scalar);
        let scalar = match operator {
            Binary::Add | Binary::Subtract | Binary::Multiply => wrapping(a.scalar),
            Binary::And | Binary::Or | Binary::Xor => wrapping(zero_extended(a.scalar)),
            Binary::ShiftLeft if a.scalar.bytes() >= 4 => wrapping(a.scalar),
            _ => a.scalar,
        };
        let [first, second, _] = self.spares;
        let a = a.spanning(self.span.clone(), first);
        let b = b.spanning(self.span.clone(), second);
        let (low, high) = self.result.words(self.span.clone());
        with_constants!(
            operator: Binary, scalar,
            [
                Add: U32 | U64 | F16 | F32,
                Subtract: U32 | U64 | F16 | F32,
                Multiply: U32 | U64 | F16 | F32,
                Divide: I32 | U32 | F16 | F32,
                Remainder: I32 | U32,
                Min: I32 | F32,
                Max: I32 | F16 | F32,
                And: U32 | U64,
                Or: U32 | U64,
                Xor: U32,
                ShiftLeft: U16 | U32 | U64,
                ShiftRight: U8 | U16 | I32 | U32 | I64 | U64
            ],
            map(low, high, [a.words(), b.words()], move || (scalar(), scalar()), #[inline(always)] move |[a, b]| {
                evaluate::binary(operator(), scalar(), a, b) & mask
            })
        );
        depend_on(self.result, self.span, [a.origins, b.origins]);
    }

    /// The arithmetic of indices, which is most of what kernels do. False if this is something else.
    #[inline(always)]
    fn with_uniform(&mut self, operator: Binary, a: Input, b: u64) -> bool {
        let (a, scalar) = (a.part(self.span.clone()), wrapping(a.scalar));
        let mask = mask_of(a.scalar);
        let (low, high) = self.result.words(self.span.clone());
        match (operator, scalar) {
            (Binary::Add, Scalar::U32) => {
                let types = || (Scalar::U32, Scalar::U32);
                map(low, high, [a.words()], types, move |[a]| {
                    a.wrapping_add(b) & mask
                });
            }
            (Binary::Add, Scalar::U64) => {
                let types = || (Scalar::U64, Scalar::U64);
                map(low, high, [a.words()], types, move |[a]| a.wrapping_add(b));
            }
            (Binary::Divide | Binary::Remainder, Scalar::U32 | Scalar::U64)
                if (1..=small_limit(a.scalar).into()).contains(&b)
                    && are_small(a.scalar, a.low, a.high) =>
            {
                divide(low, a.low, b as u32, operator == Binary::Remainder);
                if is_wide(scalar) {
                    high.fill(0);
                }
            }
            _ => return false,
        }
        depend_on(self.result, self.span.clone(), [a.origins]);
        true
    }

    #[inline(always)]
    pub fn compare(self, comparison: Comparison, a: Input, b: Input) {
        let [first, second, _] = self.spares;
        let a = a.spanning(self.span.clone(), first);
        let b = b.spanning(self.span.clone(), second);
        let (comparison, scalar, operands) = match (comparison, zero_extended(a.scalar)) {
            (Comparison::Greater, scalar) => (Comparison::Less, scalar, [b.words(), a.words()]),
            (Comparison::GreaterEqual, scalar) => {
                (Comparison::LessEqual, scalar, [b.words(), a.words()])
            }
            (Comparison::Equal | Comparison::NotEqual, scalar) => {
                (comparison, wrapping(scalar), [a.words(), b.words()])
            }
            (_, scalar) => (comparison, scalar, [a.words(), b.words()]),
        };
        let (low, high) = self.result.words(self.span.clone());
        with_constants!(
            comparison: Comparison, scalar,
            [
                Less: I32 | U32 | I64 | U64 | F32,
                LessEqual: I32 | U32 | I64 | F32,
                Equal: U32 | U64 | F32,
                NotEqual: U32 | U64 | F32
            ],
            map(low, high, operands, move || (scalar(), Scalar::Bool), #[inline(always)] move |[a, b]| {
                evaluate::compare(comparison(), scalar(), a, b).into()
            })
        );
        depend_on(self.result, self.span, [a.origins, b.origins]);
    }

    #[inline(always)]
    pub fn multiply_add(self, operands: [Input; 3]) {
        let [a, b, c] = spanning(operands, self.span.clone(), self.spares);
        let (low, high) = self.result.words(self.span.clone());
        macro_rules! run {
            ($scalar:expr) => {
                map(
                    low,
                    high,
                    [a.words(), b.words(), c.words()],
                    || ($scalar, $scalar),
                    #[inline(always)]
                    |[a, b, c]| evaluate::multiply_add($scalar, a, b, c),
                )
            };
        }
        match a.scalar {
            Scalar::F16 => run!(Scalar::F16),
            Scalar::BF16 => run!(Scalar::BF16),
            _ => run!(Scalar::F32),
        }
        depend_on(self.result, self.span, [a.origins, b.origins, c.origins]);
    }

    /// The side that is not chosen may be uninitialised.
    #[inline(always)]
    pub fn select(self, operands: [Input; 3]) {
        let [condition, a, b] = spanning(operands, self.span.clone(), self.spares);
        let (low, high) = self.result.words(self.span.clone());
        choose(low, condition.low, a.low, b.low);
        if is_wide(a.scalar) {
            choose(high, condition.low, a.high, b.high);
        }
        if condition.origins.or(a.origins).or(b.origins).is_some() {
            let start = self.span.start;
            self.result.set_origins(self.span, move |thread| {
                let place = thread - start;
                let chosen = if condition.low[place] != 0 { &a } else { &b };
                condition.origin(place).or(chosen.origin(place))
            });
        }
    }
}

#[inline(always)]
fn spanning<'a>(
    [a, b, c]: [Input<'a>; 3],
    span: Range<usize>,
    [first, second, third]: &'a mut [Row; 3],
) -> [Input<'a>; 3] {
    [
        a.spanning(span.clone(), first),
        b.spanning(span.clone(), second),
        c.spanning(span, third),
    ]
}

/// A type in which these bits have the same value, so that fewer types need loops.
#[inline(always)]
fn zero_extended(scalar: Scalar) -> Scalar {
    match scalar {
        Scalar::Bool | Scalar::U8 | Scalar::U16 => Scalar::U32,
        _ => scalar,
    }
}

/// A type in which wrapping arithmetic gives the same bits, once [`mask_of`] has cut them.
#[inline(always)]
fn wrapping(scalar: Scalar) -> Scalar {
    match scalar {
        Scalar::I64 => Scalar::U64,
        Scalar::I8 | Scalar::U8 | Scalar::I16 | Scalar::U16 | Scalar::I32 => Scalar::U32,
        _ => scalar,
    }
}

#[inline(always)]
fn mask_of(scalar: Scalar) -> u64 {
    evaluate::from_integer(scalar, -1)
}

/// The largest integer of this type that is also an `int`, and whose bits say the same in both.
#[inline(always)]
pub fn small_limit(scalar: Scalar) -> u32 {
    (mask_of(scalar) >> u32::from(scalar.is_signed())).min(i32::MAX as u64) as u32
}

/// Whether all are from 0 to their type's [`small_limit`].
#[multiversion(targets("x86_64+avx2"))]
fn are_small(scalar: Scalar, low: &[u32], high: &[u32]) -> bool {
    let union = |words: &[u32]| words.iter().fold(0, |union, word| union | word);
    union(low) <= small_limit(scalar) && !(is_wide(scalar) && union(high) != 0)
}

/// Divides numbers below 2^31 by multiplying with a reciprocal, which is exact for those.
#[multiversion(targets("x86_64+avx2"))]
fn divide(results: &mut [u32], dividends: &[u32], divisor: u32, wants_remainder: bool) {
    let shift = 31 + divisor.next_power_of_two().ilog2();
    let reciprocal = (1_u64 << shift).div_ceil(divisor.into()) as u32;
    for (result, &dividend) in results.iter_mut().zip(dividends) {
        let quotient = ((u64::from(dividend) * u64::from(reciprocal)) >> shift) as u32;
        let remainder = dividend - quotient * divisor;
        *result = if wants_remainder { remainder } else { quotient };
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn choose(results: &mut [u32], conditions: &[u32], if_true: &[u32], if_false: &[u32]) {
    let operands = conditions.iter().zip(if_true).zip(if_false);
    for (result, ((&condition, &a), &b)) in results.iter_mut().zip(operands) {
        *result = if condition != 0 { a } else { b };
    }
}

/// Applies `function` at each place. `types` gives the type of the operands and that of the result.
#[multiversion(targets("x86_64+avx2+fma"))]
fn map<const N: usize>(
    low: &mut [u32],
    high: &mut [u32],
    operands: [(&[u32], &[u32]); N],
    types: impl Fn() -> (Scalar, Scalar),
    function: impl Fn([u64; N]) -> u64,
) {
    // Equal lengths leave no bounds to check in the loop.
    let count = low.len();
    let high = &mut high[..count];
    let mut words: [(&[u32], &[u32]); N] = [(&[], &[]); N];
    for operand in 0..N {
        let (low, high) = operands[operand];
        words[operand] = (&low[..count], &high[..count]);
    }
    let (from, to) = types();
    for place in 0..count {
        let mut values = [0; N];
        for operand in 0..N {
            let (low, high) = words[operand];
            values[operand] = join(low[place], if is_wide(from) { high[place] } else { 0 });
        }
        let bits = function(values);
        low[place] = bits as u32;
        if is_wide(to) {
            high[place] = (bits >> 32) as u32;
        }
    }
}

/// Gives each value in `span` the origin of its first uninitialised operand.
#[inline(always)]
fn depend_on<const N: usize>(
    result: &mut Row,
    span: Range<usize>,
    operands: [Option<&[Origin]>; N],
) {
    for origins in operands.iter().flatten() {
        add_origins(result, span.clone(), origins);
    }
}

fn add_origins(result: &mut Row, span: Range<usize>, more: &[Origin]) {
    let origins = &mut result.origins[span];
    if result.may_be_uninitialised {
        for (origin, other) in origins.iter_mut().zip(more) {
            *origin = origin.or(*other);
        }
    } else {
        origins.copy_from_slice(more);
        result.may_be_uninitialised = any_uninitialised(more);
    }
}
