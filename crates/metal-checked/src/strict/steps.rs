//! What a machine does for the strict device, beyond running a step.

use bedplate_metal_language::evaluate::to_integer;
use bedplate_metal_language::ir::{Check, Operation, Shuffle};

use super::fast_math;
use super::reports::Violation;
use crate::access::byte_offset;
use crate::arithmetic::small_limit;
use crate::fault::{Cause, Outcome, fault};
use crate::grid::SIMD_WIDTH;
use crate::machine::Machine;
use crate::origin::{Origin, Site};
use crate::row::{Input, is_wide};
use crate::threads::threads_of;

impl Machine<'_> {
    fn report_violation(&self, step: usize, thread: usize, violation: Violation) -> Outcome {
        self.faults
            .report(fault(Site::new(step, thread), Cause::Strict(violation)))
    }

    pub(crate) fn check(&mut self, step: usize, check: Check) -> Outcome {
        let span = self.active.span();
        match check {
            Check::Aligned(address, bytes) => {
                let index = Input::of(address.index, &self.rows);
                let stray_bits = |index: u32| {
                    index
                        .wrapping_mul(address.scale)
                        .wrapping_add(address.offset as u32)
                        & (bytes - 1)
                };
                let any_stray = match index.uniform {
                    Some(bits) => stray_bits(bits as u32),
                    None => index.low[span]
                        .iter()
                        .fold(0, |all, &each| all | stray_bits(each)),
                };
                if any_stray == 0 {
                    return Ok(());
                }
                self.report_first(step, index, |bits| {
                    let (memory, offset) =
                        (address.memory, byte_offset(address, index.scalar, bits));
                    (offset % i64::from(bytes) != 0).then_some(Violation::Misaligned {
                        memory,
                        offset,
                        bytes,
                    })
                })
            }
            Check::Within(index, length) => {
                let index = Input::of(index, &self.rows);
                let largest = |words: &[u32]| {
                    words[span.clone()]
                        .iter()
                        .fold(0, |max, &word| word.max(max))
                };
                if index.uniform.is_none()
                    && largest(index.low) <= small_limit(index.scalar).min(length - 1)
                    && (!is_wide(index.scalar) || largest(index.high) == 0)
                {
                    return Ok(());
                }
                self.report_first(step, index, |bits| {
                    let index = to_integer(index.scalar, bits);
                    (!(0..length.into()).contains(&index))
                        .then_some(Violation::InnerBounds { index, length })
                })
            }
            Check::Fence(scope, flags) => {
                if let Some(strict) = &mut self.strict {
                    strict.races.fence(scope, flags, self.active.set());
                }
                Ok(())
            }
        }
    }

    /// Reports the first thread whose `index` is a violation. The access reports an uninitialised one.
    fn report_first(
        &self,
        step: usize,
        index: Input,
        violation_of: impl Fn(u64) -> Option<Violation>,
    ) -> Outcome {
        let threads = self.active.list();
        let threads = if index.uniform.is_some() {
            &threads[..1]
        } else {
            threads
        };
        let mut known = threads
            .iter()
            .filter(|&&thread| index.origin(thread) == Origin::INITIALISED);
        match known.find_map(|&thread| Some((thread, violation_of(index.get(thread))?))) {
            Some((thread, violation)) => self.report_violation(step, thread, violation),
            None => Ok(()),
        }
    }

    /// Marks the values in `self.result` for which Metal does not define `operation`.
    pub(crate) fn mark_undefined(&mut self, step: usize, operation: &Operation) {
        let (Some(strict), span) = (&self.strict, self.active.span()) else {
            return;
        };
        let input = |operand| Input::of(operand, &self.rows);
        let float = |bits: u64| f32::from_bits(bits as u32);
        let mut mark = |a: Input, b: Input, fails: &dyn Fn(u64, u64) -> bool| {
            let fails = |thread| fails(a.get(thread), b.get(thread));
            let is_uniform = a.uniform.is_some() && b.uniform.is_some();
            if span
                .clone()
                .take(if is_uniform { 1 } else { usize::MAX })
                .any(fails)
            {
                self.result
                    .set_origins(span.clone(), |thread| match fails(thread) {
                        true => a
                            .origin(thread)
                            .or(b.origin(thread))
                            .or(Origin::at(Site::new(step, thread))),
                        false => a.origin(thread).or(b.origin(thread)),
                    });
            }
        };
        match *operation {
            Operation::FastUnary(operator, a) if strict.marks_fast_math => {
                mark(input(a), input(a), &|a, _| {
                    fast_math::unary_fails(operator, float(a))
                });
            }
            Operation::FastBinary(operator, a, b) if strict.marks_fast_math => {
                mark(input(a), input(b), &|a, b| {
                    fast_math::binary_fails(operator, float(a), float(b))
                });
            }
            Operation::Division(_, a, b)
                if strict.marks_divisions && matches!(input(b).uniform, None | Some(0)) =>
            {
                mark(input(a), input(b), &|_, divisor| divisor == 0);
            }
            Operation::Lane(a) if strict.marks_invalid_lanes => {
                mark(input(a), input(a), &|lane, _| lane >= SIMD_WIDTH as u64);
            }
            _ => {}
        }
    }

    /// Notes that lanes have exchanged values, and checks a shuffle's distance.
    #[inline]
    pub(crate) fn check_exchange(&mut self, step: usize, operation: &Operation) -> Outcome {
        let Some(strict) = &mut self.strict else {
            return Ok(());
        };
        strict.races.exchange(self.active.set(), &self.all);
        let Operation::Shuffle(Shuffle::Down | Shuffle::Up | Shuffle::Xor, _, amount) = *operation
        else {
            return Ok(());
        };
        let amount = Input::of(amount, &self.rows);
        if amount.uniform.is_some() || amount.origins.is_some() {
            return Ok(());
        }
        for (group, lanes) in self.active.set().simd_groups() {
            let first = group * SIMD_WIDTH + lanes.trailing_zeros() as usize;
            if let Some(other) =
                threads_of(group, lanes).find(|&other| amount.get(other) != amount.get(first))
            {
                return self.report_violation(step, first, Violation::UnequalDistance { other });
            }
        }
        Ok(())
    }

    /// The same for a matrix operation, which needs whole SIMD groups.
    #[inline]
    pub(crate) fn check_matrix(&mut self, step: usize, is_product: bool) -> Outcome {
        let Some(strict) = &mut self.strict else {
            return Ok(());
        };
        if is_product {
            strict.races.exchange(self.active.set(), &self.all);
        }
        let last = self.active.simd_span().end - 1;
        match self.all.0[last] {
            u32::MAX => Ok(()),
            lanes => self.report_violation(
                step,
                last * SIMD_WIDTH,
                Violation::ShortSimdGroup {
                    lanes: lanes.count_ones(),
                },
            ),
        }
    }

    /// It always fails, since the group could not go on.
    pub(crate) fn stop_endless_loop(&self, step: usize) -> Outcome {
        let thread = self.active.list()[0];
        self.report_violation(step, thread, Violation::EndlessLoop)?;
        Err(fault(
            Site::new(step, thread),
            Cause::Strict(Violation::EndlessLoop),
        ))
    }
}
