//! What can go wrong in a kernel, and the report that says so.

use bedplate_base::error::Error;
use bedplate_metal_language::ir::{MatrixAction, MemoryId, Operation, Space, UNDEFINED_CONSTANT};
use bedplate_metal_language::{Finding, Listing, Rule, Witness};

use crate::access::{Access, Bounds};
use crate::grid::position_in;
use crate::origin::Site;
use crate::races::Conflict;
use crate::reporter::Reporter;
use crate::steps::{Bytecode, Step};
use crate::strict::{Violation, access_of, rule_of_mark};
use crate::threads::ThreadSet;

pub type Outcome<T = ()> = Result<T, Box<Fault>>;

pub struct Fault {
    site: Site,
    cause: Cause,
}

pub enum Cause {
    /// With the byte offset.
    OutOfBounds(Bounds, i64),
    Misaligned(Bounds, i64),
    NoSuchMatrix {
        array: usize,
        index: i64,
    },
    /// With the site where the value came from.
    Uninitialised(Site, Use),
    Race {
        access: Access,
        writes: bool,
        conflict: Conflict,
    },
    DivergentBarrier {
        present: usize,
        absent: ThreadSet,
    },
    DivergentMatrix {
        absent: usize,
    },
    UnequalOperand {
        other: usize,
    },
    Strict(Violation),
    /// No fault of the kernel's, but it ends the run in the same way.
    OutOfMemory(Error),
}

/// What an uninitialised value must not be used for.
#[derive(Clone, Copy)]
pub enum Use {
    Stored(MemoryId),
    Address(MemoryId),
    Branch,
    MatrixOperand,
}

#[cold]
pub fn fault(site: Site, cause: Cause) -> Box<Fault> {
    Box::new(Fault { site, cause })
}

#[cold]
pub fn race(access: Access, writes: bool, conflict: Conflict) -> Box<Fault> {
    fault(
        access.site,
        Cause::Race {
            access,
            writes,
            conflict,
        },
    )
}

impl Bounds {
    /// The access at byte `offset`, or the fault if it is out of bounds or misaligned.
    #[inline(always)]
    pub fn check(self, offset: i64, site: Site) -> Outcome<Access> {
        let is_inside = offset >= 0 && offset as u64 + self.size as u64 <= self.length as u64;
        if !is_inside {
            return Err(fault(site, Cause::OutOfBounds(self, offset)));
        }
        if offset as usize & (self.size - 1) != 0 {
            return Err(fault(site, Cause::Misaligned(self, offset)));
        }
        Ok(Access {
            memory: self.memory,
            offset: offset as usize,
            size: self.size,
            site,
        })
    }
}

/// What makes two faults the same: the rule, the step and the related step.
pub type Signature = (Rule, usize, Option<usize>);

impl Cause {
    /// The rule that is broken, and the site that the report quotes beside its own.
    fn rule(&self, code: &Bytecode) -> Option<(Rule, Option<Site>)> {
        Some(match *self {
            Self::OutOfBounds(..) | Self::NoSuchMatrix { .. } => (Rule::OutOfBounds, None),
            Self::Misaligned(..) => (Rule::Misaligned, None),
            Self::Uninitialised(source, _) => (rule_of_mark(code, source), Some(source)),
            Self::Race { conflict, .. } => (Rule::Race, Some(conflict.site)),
            Self::DivergentBarrier { .. } => (Rule::DivergentBarrier, None),
            Self::DivergentMatrix { .. } | Self::UnequalOperand { .. } => {
                (Rule::DivergentMatrix, None)
            }
            Self::Strict(ref violation) => violation.rule(code),
            Self::OutOfMemory(_) => return None,
        })
    }
}

impl Fault {
    /// `None` if the kernel is not at fault.
    pub fn signature(&self, code: &Bytecode) -> Option<Signature> {
        let (rule, related) = self.cause.rule(code)?;
        Some((rule, self.site.step(), related.map(Site::step)))
    }

    /// The error, if the kernel is not at fault.
    pub fn into_failure(self) -> Option<Error> {
        match self.cause {
            Cause::OutOfMemory(error) => Some(error),
            _ => None,
        }
    }

    /// The report of a fault that has a [`Self::signature`].
    pub fn finding(
        &self,
        code: &Bytecode,
        listing: &dyn Listing,
        group: [u32; 3],
        group_size: [u32; 3],
    ) -> Finding {
        let (rule, related) = self.cause.rule(code).expect("the kernel is at fault");
        let reporter = Reporter {
            code,
            listing,
            group_size,
        };
        let thread = position_in(group_size, self.site.thread());
        Finding {
            rule,
            message: reporter.describe(&self.cause),
            line: reporter.quote(self.site),
            column: reporter.position(self.site).column,
            related: related.map(|site| reporter.quote(site)),
            witness: Some(Witness { group, thread }),
        }
    }
}

impl Reporter<'_> {
    fn describe(&self, cause: &Cause) -> String {
        let noun = |writes| if writes { "write" } else { "read" };
        match *cause {
            Cause::OutOfBounds(
                Bounds {
                    memory,
                    length,
                    size,
                    writes,
                },
                offset,
            ) => format!(
                "out-of-bounds {} of {}: element {} of {} ({size} bytes at offset {offset}, in {length} bytes)",
                noun(writes),
                self.memory(memory),
                offset.div_euclid(size as i64),
                length / size
            ),
            Cause::Misaligned(
                Bounds {
                    memory,
                    size,
                    writes,
                    ..
                },
                offset,
            ) => {
                format!(
                    "misaligned {} of {}: {size} bytes at offset {offset}",
                    noun(writes),
                    self.memory(memory)
                )
            }
            Cause::NoSuchMatrix { array, index } => {
                let array = &self.code.kernel.matrices[array];
                format!(
                    "out-of-bounds use of the matrices `{}`: element {index} of {}",
                    array.name, array.length
                )
            }
            Cause::Uninitialised(source, purpose) => {
                let effect = match purpose {
                    Use::Stored(memory) => format!("is stored in {}", self.memory(memory)),
                    Use::Address(memory) => format!("is an index into {}", self.memory(memory)),
                    Use::Branch => "decides a branch".to_owned(),
                    Use::MatrixOperand => "is an argument of a matrix operation".to_owned(),
                };
                self.describe_mark(source, &effect).unwrap_or_else(|| {
                    format!(
                        "an uninitialised value {effect}; {}",
                        self.provenance(source)
                    )
                })
            }
            Cause::Race {
                access,
                writes,
                conflict,
            } => format!(
                "race on {}: this {} of element {} and a {} by {} at {} have no barrier between them",
                self.memory(access.memory),
                noun(writes),
                access.offset / access.size,
                noun(conflict.wrote),
                self.thread(conflict.site.thread()),
                self.line(conflict.site)
            ),
            Cause::DivergentBarrier {
                present,
                ref absent,
            } => format!(
                "divergent barrier: {present} of the group's {} running threads reach it here, and {} does not",
                present + absent.threads().count(),
                self.thread(absent.threads().next().unwrap_or_default())
            ),
            Cause::DivergentMatrix { absent } => {
                format!(
                    "divergent matrix operation: {}, of the same SIMD group, does not reach it",
                    self.thread(absent)
                )
            }
            Cause::Strict(ref violation) => self.describe_violation(violation),
            Cause::OutOfMemory(ref error) => error.to_string(),
            Cause::UnequalOperand { other } => {
                format!(
                    "divergent matrix operation: {}, of the same SIMD group, passes other arguments",
                    self.thread(other)
                )
            }
        }
    }

    fn provenance(&self, source: Site) -> String {
        let (thread, line) = (self.thread(source.thread()), self.line(source));
        if let Some((memory, _)) = access_of(&self.code.steps[source.step()])
            && let Space::Buffer { .. } | Space::Table(_) = self.code.kernel.memory(memory).space
        {
            let memory = self.memory(memory);
            return format!("{thread} read it at {line}, outside {memory} or misaligned in it");
        }
        let unwritten = match &self.code.steps[source.step()] {
            Step::UndefRegister { variable, .. } => {
                let name = self.code.kernel.registers[variable.0 as usize]
                    .name
                    .as_deref()
                    .unwrap_or_default();
                if name == UNDEFINED_CONSTANT {
                    return format!(
                        "it comes from a constant at {line} that has no defined value, as `1 / 0` and `1 << 40` have none"
                    );
                }
                return format!("it comes from `{name}` ({line}), which {thread} never set");
            }
            Step::Assign {
                operation: Operation::Load(address),
                ..
            } => self.memory(address.memory),
            Step::Atomic(atomic) => self.memory(atomic.address.memory),
            Step::Matrix(action) => match **action {
                MatrixAction::Load { tile, .. } => self.memory(tile.start.memory),
                _ => "a matrix".to_owned(),
            },
            _ => {
                return format!(
                    "{thread} shuffled it at {line} from a lane that was not taking part"
                );
            }
        };
        format!("{thread} read it at {line} from {unwritten}, where nothing had been written")
    }
}
