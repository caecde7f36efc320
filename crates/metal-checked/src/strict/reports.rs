//! The faults that only the strict device finds: their rules and their words.

use bedplate_metal_language::Rule;
use bedplate_metal_language::ir::{MemoryId, Operation};

use super::fast_math;
use super::order::Kind;
use super::race::{Hazard, Race};
use super::scan::{access_of, is_sum};
use crate::grid::position_in;
use crate::origin::Site;
use crate::reporter::Reporter;
use crate::steps::{Bytecode, Step};

pub enum Violation {
    Race(Race),
    Misaligned {
        memory: MemoryId,
        offset: i64,
        bytes: u32,
    },
    InnerBounds {
        index: i64,
        length: u32,
    },
    UnequalDistance {
        other: usize,
    },
    ShortSimdGroup {
        lanes: u32,
    },
    EndlessLoop,
}

impl Violation {
    /// The rule, and the site that the report quotes beside its own.
    pub fn rule(&self, code: &Bytecode) -> (Rule, Option<Site>) {
        let rule = match self {
            Self::Race(race) => return (race.rule(code), Some(race.earlier)),
            Self::Misaligned { .. } => Rule::VectorAlignment,
            Self::InnerBounds { .. } => Rule::InnerBounds,
            Self::UnequalDistance { .. } => Rule::DivergentShuffle,
            Self::ShortSimdGroup { .. } => Rule::PartialSimdgroup,
            Self::EndlessLoop => Rule::EndlessLoop,
        };
        (rule, None)
    }
}

impl Race {
    /// The later and the earlier access as the source has them, whatever they counted as.
    fn kinds(&self, code: &Bytecode) -> [Kind; 2] {
        [
            (self.site, self.info.kind),
            (self.earlier, self.earlier_kind),
        ]
        .map(|(site, counted)| {
            access_of(&code.steps[site.step()]).map_or(counted, |(_, kind)| kind)
        })
    }

    /// Two atomics race only if one adds to a sum.
    pub(super) fn is_fault(&self, code: &Bytecode) -> bool {
        let adds = |site: Site| is_sum(&code.steps[site.step()]);
        !self.kinds(code).into_iter().all(Kind::is_atomic) || adds(self.site) || adds(self.earlier)
    }

    /// The parameter of the earlier access, if it is not that of the later one.
    fn alias(&self, code: &Bytecode) -> Option<MemoryId> {
        let (memory, _) = access_of(&code.steps[self.earlier.step()])?;
        (memory != self.info.memory).then_some(memory)
    }

    fn rule(&self, code: &Bytecode) -> Rule {
        match self.hazard {
            _ if self.alias(code).is_some() => Rule::AliasedRace,
            Hazard::Groups(_) => Rule::RaceBetweenGroups,
            Hazard::Flags => Rule::BarrierFlags,
            _ if self.kinds(code).into_iter().any(Kind::is_atomic) => Rule::AtomicRace,
            Hazard::Lockstep => Rule::Lockstep,
            Hazard::NoBarrier => Rule::Race,
        }
    }
}

/// The rule that a value breaks if it was marked at `source`, and is then used.
pub fn rule_of_mark(code: &Bytecode, source: Site) -> Rule {
    match &code.steps[source.step()] {
        Step::Assign { operation, .. } if code.strict.is_some() => match operation {
            Operation::FastUnary(..) | Operation::FastBinary(..) => Rule::FastMath,
            Operation::Division(..) => Rule::DivisionByZero,
            Operation::Lane(_) => Rule::InvalidLane,
            Operation::Shuffle(..) => Rule::InactiveLane,
            _ => Rule::Uninitialised,
        },
        _ => Rule::Uninitialised,
    }
}

impl Reporter<'_> {
    pub(crate) fn describe_violation(&self, violation: &Violation) -> String {
        match *violation {
            Violation::Race(ref race) => self.describe_race(race),
            Violation::Misaligned {
                memory,
                offset,
                bytes,
            } => format!(
                "misaligned access to {}: its type needs a multiple of {bytes} bytes, and the offset is {offset}; \
                 a packed vector needs only its scalar's alignment",
                self.memory(memory)
            ),
            Violation::InnerBounds { index, length } => {
                format!("an index leaves its row or member: element {index} of {length}")
            }
            Violation::UnequalDistance { other } => format!(
                "divergent shuffle: {}, of the same SIMD group, passes another distance or mask",
                self.thread(other)
            ),
            Violation::ShortSimdGroup { lanes } => {
                format!(
                    "a matrix operation needs a whole SIMD group, and this one has {lanes} threads"
                )
            }
            Violation::EndlessLoop => {
                "this loop never ends: nothing that could end it changes in it".to_owned()
            }
        }
    }

    fn describe_race(&self, race: &Race) -> String {
        let noun = |kind| match kind {
            Kind::Read => "read",
            Kind::Write => "write",
            Kind::AtomicRead => "atomic read",
            Kind::AtomicWrite => "atomic write",
        };
        let [kind, earlier_kind] = race.kinds(self.code);
        let article = if earlier_kind.is_atomic() { "an" } else { "a" };
        let through = race.alias(self.code).map_or_else(String::new, |alias| {
            format!(" of the same bytes through {}", self.memory(alias))
        });
        let other = match race.hazard {
            Hazard::Groups(group) => {
                let point = |[x, y, z]: [u32; 3]| format!("({x}, {y}, {z})");
                let thread = position_in(group.size, race.earlier.thread());
                format!(
                    "thread {} of group {}",
                    point(thread),
                    point(group.position)
                )
            }
            _ => self.thread(race.earlier.thread()),
        };
        let reason = match race.hazard {
            Hazard::NoBarrier => "have no barrier between them",
            Hazard::Flags => "have a barrier between them, but its flags do not name this memory",
            Hazard::Lockstep => {
                "are ordered only if a SIMD group runs in lockstep; no barrier that names this memory lies between them"
            }
            Hazard::Groups(_) => "are in different threadgroups, which nothing orders",
        };
        format!(
            "race on {}: this {} of element {} and {article} {}{through} by {other} at {} {reason}",
            self.memory(race.info.memory),
            noun(kind),
            race.offset / race.info.size,
            noun(earlier_kind),
            self.line(race.earlier)
        )
    }

    /// The report of a value that was marked at `source` and has this `effect`, unless it is just
    /// uninitialised.
    pub(crate) fn describe_mark(&self, source: Site, effect: &str) -> Option<String> {
        let (Step::Assign { operation, .. }, Some(_)) =
            (&self.code.steps[source.step()], &self.code.strict)
        else {
            return None;
        };
        let (thread, line) = (self.thread(source.thread()), self.line(source));
        let shuffled = |lane| {
            format!("an undefined value {effect}; {thread} shuffled it at {line} from {lane}")
        };
        let (name, failure) = match *operation {
            Operation::FastUnary(operator, _) => fast_math::unary_failure(operator),
            Operation::FastBinary(operator, ..) => fast_math::binary_failure(operator),
            Operation::Division(..) => {
                return Some(format!(
                    "an undefined value {effect}; {thread} got it at {line} by dividing an integer by zero"
                ));
            }
            Operation::Lane(_) => return Some(shuffled("a lane above 31")),
            Operation::Shuffle(..) => {
                return Some(shuffled(
                    "a lane that was not taking part, or does not exist",
                ));
            }
            _ => return None,
        };
        Some(format!(
            "a value that differs under fast math {effect}; {thread} got it at {line} from `{name}`, \
             which there {failure}; use `precise::{name}`"
        ))
    }
}
