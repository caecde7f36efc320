//! The functions of `<metal_stdlib>`, apart from those on matrices.

use bedplate_base::memory::try_push;

use super::Lowering;
use super::builder::{Builder, constant};
use super::values::{Number, Value};
use crate::diagnostic::{PURPOSE, Result, refuse};
use crate::evaluate::from_float;
use crate::ir::{
    Action, Barrier, BarrierScope, Binary, Comparison, MemoryFlags, Operand, Operation, Scalar,
    Shuffle, Unary,
};
use crate::syntax::Expression;
use crate::types::Numeric;

/// The element types that a function is defined for.
#[derive(Clone, Copy)]
enum Domain {
    Floats,
    Integers,
    Any,
}

/// A function that works on each component of its one, two or three arguments.
type Formula<const N: usize> = fn(&mut Builder, [Operand; N]) -> Operand;

#[derive(Clone, Copy)]
enum Function {
    Unary(Domain, Unary),
    Binary(Domain, Binary),
    OfOne(Domain, Formula<1>),
    OfTwo(Domain, Formula<2>),
    OfThree(Domain, Formula<3>),
    Select,
    Dot,
    /// `all` or `any`.
    AcrossComponents(Binary),
    Barrier(BarrierScope),
    Shuffle(Shuffle),
    BroadcastFirst,
    Reduce(Domain, Binary),
    /// `simd_all` or `simd_any`.
    Vote(Binary),
}

/// Metal's name for a `float` function of C, such as `tanf`. TVM emits some of those.
pub(super) fn metal_spelling(name: &str) -> Option<&str> {
    name.strip_suffix('f')
        .filter(|stem| function(stem).is_some())
}

fn function(name: &str) -> Option<Function> {
    use Domain::{Any, Floats, Integers};
    let of_floats = |operator| Function::Unary(Floats, operator);
    Some(match name {
        "abs" => Function::Unary(Any, Unary::Abs),
        "popcount" => Function::Unary(Integers, Unary::CountOnes),
        "clz" => Function::Unary(Integers, Unary::LeadingZeros),
        "ctz" => Function::Unary(Integers, Unary::TrailingZeros),
        "fabs" => of_floats(Unary::Abs),
        "floor" => of_floats(Unary::Floor),
        "ceil" => of_floats(Unary::Ceil),
        "trunc" => of_floats(Unary::Trunc),
        "rint" | "nearbyint" => of_floats(Unary::Rint),
        "round" => of_floats(Unary::Round),
        "sqrt" => of_floats(Unary::Sqrt),
        "rsqrt" => of_floats(Unary::Rsqrt),
        "exp" => of_floats(Unary::Exp),
        "exp2" => of_floats(Unary::Exp2),
        "exp10" => of_floats(Unary::Exp10),
        "log" => of_floats(Unary::Log),
        "log2" => of_floats(Unary::Log2),
        "log10" => of_floats(Unary::Log10),
        "sin" => of_floats(Unary::Sin),
        "cos" => of_floats(Unary::Cos),
        "tan" => of_floats(Unary::Tan),
        "asin" => of_floats(Unary::Asin),
        "acos" => of_floats(Unary::Acos),
        "atan" => of_floats(Unary::Atan),
        "sinh" => of_floats(Unary::Sinh),
        "cosh" => of_floats(Unary::Cosh),
        "tanh" => of_floats(Unary::Tanh),
        "asinh" => of_floats(Unary::Asinh),
        "acosh" => of_floats(Unary::Acosh),
        "atanh" => of_floats(Unary::Atanh),
        "min" => Function::Binary(Any, Binary::Min),
        "max" => Function::Binary(Any, Binary::Max),
        "fmin" => Function::Binary(Floats, Binary::Min),
        "fmax" => Function::Binary(Floats, Binary::Max),
        "fmod" => Function::Binary(Floats, Binary::Remainder),
        "pow" | "powr" => Function::Binary(Floats, Binary::Pow),
        "atan2" => Function::Binary(Floats, Binary::Atan2),
        "copysign" => Function::Binary(Floats, Binary::CopySign),
        "isnan" => Function::OfOne(Floats, |builder, [x]| {
            builder.compare(Comparison::NotEqual, x, x)
        }),
        "isinf" => Function::OfOne(Floats, |builder, [x]| {
            compare_with_infinity(builder, Comparison::Equal, x)
        }),
        "isfinite" => Function::OfOne(Floats, |builder, [x]| {
            compare_with_infinity(builder, Comparison::Less, x)
        }),
        "sign" => Function::OfOne(Floats, sign),
        "saturate" => Function::OfOne(Floats, |builder, [x]| {
            let bounds = [0.0, 1.0].map(|bound| float_like(builder, x, bound));
            clamp(builder, [x, bounds[0], bounds[1]])
        }),
        "step" => Function::OfTwo(Floats, |builder, [edge, x]| {
            let is_below = builder.compare(Comparison::Less, x, edge);
            builder.select(
                is_below,
                float_like(builder, x, 0.0),
                float_like(builder, x, 1.0),
            )
        }),
        "clamp" => Function::OfThree(Any, clamp),
        "fma" => Function::OfThree(Floats, |builder, [a, b, c]| {
            builder.compute(builder.type_of(a), Operation::MultiplyAdd(a, b, c))
        }),
        "mix" => Function::OfThree(Floats, |builder, [x, y, weight]| {
            let distance = builder.binary(Binary::Subtract, y, x);
            let part = builder.binary(Binary::Multiply, distance, weight);
            builder.binary(Binary::Add, x, part)
        }),
        "select" => Function::Select,
        "dot" => Function::Dot,
        "all" => Function::AcrossComponents(Binary::And),
        "any" => Function::AcrossComponents(Binary::Or),
        "threadgroup_barrier" => Function::Barrier(BarrierScope::Threadgroup),
        "simdgroup_barrier" => Function::Barrier(BarrierScope::SimdGroup),
        "simd_shuffle" | "simd_broadcast" => Function::Shuffle(Shuffle::Lane),
        "simd_shuffle_down" => Function::Shuffle(Shuffle::Down),
        "simd_shuffle_up" => Function::Shuffle(Shuffle::Up),
        "simd_shuffle_xor" => Function::Shuffle(Shuffle::Xor),
        "simd_broadcast_first" => Function::BroadcastFirst,
        "simd_sum" => Function::Reduce(Any, Binary::Add),
        "simd_product" => Function::Reduce(Any, Binary::Multiply),
        "simd_min" => Function::Reduce(Any, Binary::Min),
        "simd_max" => Function::Reduce(Any, Binary::Max),
        "simd_and" => Function::Reduce(Integers, Binary::And),
        "simd_or" => Function::Reduce(Integers, Binary::Or),
        "simd_xor" => Function::Reduce(Integers, Binary::Xor),
        "simd_all" => Function::Vote(Binary::And),
        "simd_any" => Function::Vote(Binary::Or),
        _ => return None,
    })
}

/// `value` in the float type of `model`.
fn float_like(builder: &Builder, model: Operand, value: f32) -> Operand {
    let scalar = builder.type_of(model);
    Operand::Constant(scalar, from_float(scalar, value))
}

fn compare_with_infinity(builder: &mut Builder, comparison: Comparison, x: Operand) -> Operand {
    let magnitude = builder.unary(Unary::Abs, x);
    builder.compare(comparison, magnitude, float_like(builder, x, f32::INFINITY))
}

fn clamp(builder: &mut Builder, [x, low, high]: [Operand; 3]) -> Operand {
    let raised = builder.binary(Binary::Max, x, low);
    builder.binary(Binary::Min, raised, high)
}

/// A zero keeps its sign, and NaN gives 0.
fn sign(builder: &mut Builder, [x]: [Operand; 1]) -> Operand {
    let zero = float_like(builder, x, 0.0);
    let unit = builder.binary(Binary::CopySign, float_like(builder, x, 1.0), x);
    let is_zero = builder.compare(Comparison::Equal, x, zero);
    let is_nan = builder.compare(Comparison::NotEqual, x, x);
    let of_number = builder.select(is_zero, x, unit);
    builder.select(is_nan, zero, of_number)
}

impl<'a> Lowering<'a> {
    pub(super) fn library_call(
        &mut self,
        name: &str,
        arguments: &'a [Expression<'a>],
        is_precise: bool,
    ) -> Result<Value> {
        let Some(function) = function(name) else {
            return self.matrix_call(name, arguments);
        };
        let mut numbers = Vec::new();
        for argument in arguments {
            try_push(&mut numbers, self.number(argument)?, PURPOSE)?;
        }
        self.apply_function(name, function, &numbers, is_precise)
    }

    fn apply_function(
        &mut self,
        name: &str,
        function: Function,
        arguments: &[Number],
        is_precise: bool,
    ) -> Result<Value> {
        let compute = |builder: &mut Builder, x, operation: Operation| {
            let scalar = builder.type_of(x);
            match is_precise {
                true => builder.compute(scalar, operation),
                false => builder.compute(scalar, operation.with_fast_math(scalar)),
            }
        };
        Ok(Value::Number(match function {
            Function::Unary(domain, operator) => {
                self.elementwise(name, domain, arguments, |builder, [x]| {
                    compute(builder, x, Operation::Unary(operator, x))
                })?
            }
            Function::Binary(domain, operator) => {
                self.elementwise(name, domain, arguments, |builder, [x, y]| {
                    compute(builder, x, Operation::Binary(operator, x, y))
                })?
            }
            Function::OfOne(domain, formula) => {
                self.elementwise(name, domain, arguments, formula)?
            }
            Function::OfTwo(domain, formula) => {
                self.elementwise(name, domain, arguments, formula)?
            }
            Function::OfThree(domain, formula) => {
                self.elementwise(name, domain, arguments, formula)?
            }
            Function::Select => self.select(arguments)?,
            Function::Dot => {
                let products =
                    self.elementwise(name, Domain::Floats, arguments, |builder, [x, y]| {
                        builder.binary(Binary::Multiply, x, y)
                    })?;
                self.fold(Binary::Add, &products)
            }
            Function::AcrossComponents(operator) => {
                let truths = self.elementwise(name, Domain::Any, arguments, |builder, [x]| {
                    builder.convert(x, Scalar::Bool)
                })?;
                self.fold(operator, &truths)
            }
            Function::Barrier(scope) => {
                self.expect_arguments(name, arguments.len(), 1)?;
                let flags = Some(MemoryFlags::of(arguments[0].lanes[0]));
                self.builder.emit(Action::Barrier(Barrier { scope, flags }));
                return Ok(Value::Void);
            }
            Function::Shuffle(kind) => {
                self.expect_arguments(name, arguments.len(), 2)?;
                let amount = self.as_index(Value::Number(arguments[1].clone()))?;
                let amount = self.builder.convert(amount, Scalar::U32);
                // The parameter is a `ushort`. TVM's attention kernels give a thread's index in
                // its threadgroup as a lane, and count on the GPU to use only the low bits.
                let used_bits = match kind {
                    Shuffle::Lane => Operation::Lane(amount),
                    _ => Operation::Binary(
                        Binary::And,
                        amount,
                        constant(Scalar::U32, u16::MAX.into()),
                    ),
                };
                let amount = self.builder.compute(Scalar::U32, used_bits);
                self.shuffle(kind, &arguments[0], amount)
            }
            Function::BroadcastFirst => {
                self.expect_arguments(name, arguments.len(), 1)?;
                let lane = self.simd_lane();
                let first = self
                    .builder
                    .compute(Scalar::U32, Operation::Reduce(Binary::Min, lane));
                self.shuffle(Shuffle::Lane, &arguments[0], first)
            }
            Function::Reduce(domain, operator) => {
                self.elementwise(name, domain, arguments, |builder, [x]| {
                    builder.compute(builder.type_of(x), Operation::Reduce(operator, x))
                })?
            }
            Function::Vote(operator) => {
                self.elementwise(name, Domain::Any, arguments, |builder, [x]| {
                    let vote =
                        builder.compare(Comparison::NotEqual, x, constant(builder.type_of(x), 0));
                    builder.compute(Scalar::Bool, Operation::Reduce(operator, vote))
                })?
            }
        }))
    }

    /// The type of the overload for these arguments: their own if they agree, or their common one.
    fn overload(&self, arguments: &[Number]) -> Result<Numeric> {
        arguments
            .iter()
            .try_fold(arguments[0].ty(), |ty, argument| match argument.ty() {
                same if same == ty => Ok(ty),
                other => self.common_type(ty, other),
            })
    }

    fn elementwise<const N: usize>(
        &mut self,
        name: &str,
        domain: Domain,
        arguments: &[Number],
        formula: impl FnMut(&mut Builder, [Operand; N]) -> Operand,
    ) -> Result<Number> {
        self.expect_arguments(name, arguments.len(), N)?;
        let mut ty = self.overload(arguments)?;
        match domain {
            Domain::Floats if !ty.scalar.is_float() => {
                refuse!(self.at(), "`{name}` needs a float type, found `{ty}`")
            }
            Domain::Integers if ty.scalar.is_float() => {
                refuse!(self.at(), "`{name}` needs an integer type, found `{ty}`")
            }
            _ => {}
        }
        if ty.scalar == Scalar::Bool {
            ty.scalar = Scalar::I32;
        }
        let operands: [Number; N] =
            std::array::from_fn(|index| self.convert(&arguments[index], ty));
        Ok(self.each(operands.each_ref(), formula))
    }

    fn select(&mut self, arguments: &[Number]) -> Result<Number> {
        self.expect_arguments("select", arguments.len(), 3)?;
        let mut ty = self.overload(&arguments[..2])?;
        let condition_type = arguments[2].ty();
        if ty.lanes > 1 && condition_type.lanes > 1 && ty.lanes != condition_type.lanes {
            refuse!(
                self.at(),
                "`select` cannot choose a `{ty}` by a `{condition_type}`"
            );
        }
        ty.lanes = ty.lanes.max(condition_type.lanes);
        let (if_false, if_true) = (
            self.convert(&arguments[0], ty),
            self.convert(&arguments[1], ty),
        );
        let condition = self.convert(&arguments[2], Numeric::new(Scalar::Bool, ty.lanes));
        Ok(self.each(
            [&condition, &if_true, &if_false],
            |builder, [condition, if_true, if_false]| builder.select(condition, if_true, if_false),
        ))
    }

    fn shuffle(&mut self, kind: Shuffle, value: &Number, amount: Operand) -> Number {
        self.each([value], |builder, [x]| {
            builder.compute(value.scalar, Operation::Shuffle(kind, x, amount))
        })
    }

    fn fold(&mut self, operator: Binary, vector: &Number) -> Number {
        let rest = vector.lanes[1..].iter();
        let result = rest.fold(vector.lanes[0], |result, lane| {
            self.builder.binary(operator, result, *lane)
        });
        Number::scalar(vector.scalar, result)
    }
}
