//! Shuffles and reductions within a SIMD group.

use bedplate_metal_language::evaluate;
use bedplate_metal_language::ir::{Binary, Scalar, Shuffle};

use crate::grid::SIMD_WIDTH;
use crate::origin::{Origin, Site};
use crate::row::{Input, Row};
use crate::threads::{Active, threads_of};

/// A lane that does not exist gives the caller's own value. With `marks_missing_lanes` that value is
/// undefined, except past either end of a whole SIMD group.
pub fn shuffle(
    result: &mut Row,
    step: usize,
    (active, thread_count, marks_missing_lanes): (&Active, usize, bool),
    kind: Shuffle,
    value: Input,
    amount: Input,
) {
    for &thread in active.list() {
        let (lane, distance) = (thread % SIMD_WIDTH, amount.get(thread) as usize);
        let source_lane = match kind {
            Shuffle::Lane => distance,
            Shuffle::Down => lane + distance,
            Shuffle::Up => lane.wrapping_sub(distance),
            Shuffle::Xor => lane ^ distance,
        };
        let first = thread - lane;
        let exists = source_lane < SIMD_WIDTH && first + source_lane < thread_count;
        let source = if exists { first + source_lane } else { thread };
        let is_past_end = source_lane >= SIMD_WIDTH && matches!(kind, Shuffle::Down | Shuffle::Up);
        let (bits, origin) = if marks_missing_lanes && !exists && !is_past_end {
            (
                value.get(source),
                value.origin(source).or(Origin::at(Site::new(step, thread))),
            )
        } else if active.set().contains(source) {
            (value.get(source), value.origin(source))
        } else {
            (0, Origin::at(Site::new(step, thread)))
        };
        result.set(thread, (bits, amount.origin(thread).or(origin)));
    }
}

pub fn reduce(result: &mut Row, active: &Active, operator: Binary, value: Input) {
    let scalar = value.scalar;
    let wide = if scalar.is_float() {
        Scalar::F32
    } else {
        scalar
    };
    for (group, lanes) in active.set().simd_groups() {
        let threads = threads_of(group, lanes);
        let operands = threads
            .clone()
            .map(|thread| evaluate::convert(scalar, wide, value.get(thread)));
        let total = operands.reduce(|total, next| evaluate::binary(operator, wide, total, next));
        let total = evaluate::convert(wide, scalar, total.unwrap_or_default());
        let origins = threads.clone().map(|thread| value.origin(thread));
        let origin = origins.fold(Origin::INITIALISED, Origin::or);
        threads.for_each(|thread| result.set(thread, (total, origin)));
    }
}
