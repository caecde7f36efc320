//! The program of one chunk of threads: what is done with the graph's values, and in which order.

use bedplate_base::error::Result;
use bedplate_metal_language::limits::MAX_SLOTS;
use smallvec::SmallVec;

use super::value::Value;

/// The memory that an address is an offset into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// A slot of the launch. `no_alias` says that no store through another slot can change it.
    Buffer { slot: u32, no_alias: bool },
    /// An index into the kernel's memories.
    Table(u32),
    /// An offset into the group's scratch memory.
    Shared(u64),
    /// An offset into the chunk's scratch memory.
    Frame(u64),
    /// The matrices of all SIMD groups.
    Matrices,
}

impl Place {
    /// Every place that may overlap this one.
    pub fn overlapping(self) -> impl Iterator<Item = Self> {
        let aliased = |slot| Self::Buffer {
            slot,
            no_alias: false,
        };
        let slots = if self.may_overlap(aliased(0)) {
            // The last is for a launch's place in a larger grid.
            MAX_SLOTS + 1
        } else {
            0
        };
        (0..slots).map(aliased).chain([self])
    }

    /// Only buffers overlap anything but themselves.
    pub fn may_overlap(self, other: Self) -> bool {
        let is_shared = |place| {
            matches!(
                place,
                Self::Buffer {
                    no_alias: false,
                    ..
                }
            )
        };
        self == other || (is_shared(self) && is_shared(other))
    }
}

/// A load or store of one value per lane, or of several that are neighbours in memory.
#[derive(Clone, Debug)]
pub struct Access {
    pub place: Place,
    /// Of the first value: an `I64`, in bytes.
    pub address: Value,
    pub values: SmallVec<[Value; 4]>,
}

/// A read or a write of a buffer.
#[derive(Clone, Copy)]
pub struct BufferUse<'a> {
    pub place: Place,
    pub writes: bool,
    /// `None` for a [`PreludeCall`], whose accesses are not analysed.
    pub access: Option<&'a Access>,
}

/// A call of one of the prelude's matrix functions, or of its `atomic`.
#[derive(Clone, Debug)]
pub struct PreludeCall {
    pub function: &'static str,
    /// An argument with a place is an address in it.
    pub arguments: Vec<(Option<Place>, Value)>,
    /// Made for each active lane, or once with the first lane's arguments.
    pub for_each_lane: bool,
}

impl PreludeCall {
    pub fn is_atomic(&self) -> bool {
        self.function.starts_with("atomic")
    }
}

/// Sets every thread's element of an array in the group's scratch memory.
#[derive(Clone, Copy, Debug)]
pub struct Fill {
    pub offset: u64,
    /// A constant.
    pub value: Value,
}

#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub variable: Value,
    pub value: Value,
}

#[derive(Debug)]
pub enum Instruction {
    /// Computes a pinned operation.
    Define(Value),
    Load(Access),
    Store(Access),
    Call(PreludeCall),
    /// Comes before a variable's first move.
    Declare(Value),
    /// Reads every value, then sets every variable. Inactive lanes may be set too.
    Assign(Vec<Move>),
    /// The same in the head of a loop with this condition. Lanes that have left keep their values.
    AssignActive(Vec<Move>, Value),
    /// Runs the body, if there is any lane where the condition holds, with only those active.
    If(Value, Vec<Instruction>),
    Loop(Loop),
    /// Every chunk finishes what comes before it, then the fill is done, and only then does any
    /// chunk continue.
    Barrier(Option<Fill>),
    /// Votes for another iteration of the loop that the whole group is in.
    Vote,
}

#[derive(Debug)]
pub struct Loop {
    /// The variables that change from iteration to iteration, oldest first.
    pub carried: Vec<Value>,
    pub head: Vec<Instruction>,
    pub condition: Value,
    pub body: Vec<Instruction>,
}

impl Instruction {
    /// The values that the instruction itself reads, those of nested instructions apart.
    pub fn reads(&self) -> SmallVec<[Value; 5]> {
        match self {
            Self::Load(access) => [access.address].into_iter().collect(),
            Self::Store(access) => access
                .values
                .iter()
                .copied()
                .chain([access.address])
                .collect(),
            Self::Call(call) => call.arguments.iter().map(|argument| argument.1).collect(),
            Self::Assign(moves) | Self::AssignActive(moves, _) => {
                moves.iter().map(|each| each.value).collect()
            }
            Self::If(condition, _) | Self::Loop(Loop { condition, .. }) => {
                [*condition].into_iter().collect()
            }
            Self::Define(_) | Self::Declare(_) | Self::Barrier(_) | Self::Vote => SmallVec::new(),
        }
    }

    /// What the instruction itself does to a buffer.
    pub fn buffer_use(&self) -> Option<BufferUse<'_>> {
        let (place, writes, access) = match self {
            Self::Load(access) => (access.place, false, Some(access)),
            Self::Store(access) => (access.place, true, Some(access)),
            Self::Call(call) => {
                let place = call.arguments.get(1)?.0?;
                (
                    place,
                    call.function.starts_with("matrix_store") || call.is_atomic(),
                    None,
                )
            }
            _ => return None,
        };
        matches!(place, Place::Buffer { .. }).then_some(BufferUse {
            place,
            writes,
            access,
        })
    }

    /// The lists of instructions directly inside this one.
    pub fn nested_mut(&mut self) -> SmallVec<[&mut Vec<Instruction>; 2]> {
        match self {
            Self::If(_, body) => [body].into_iter().collect(),
            Self::Loop(Loop { head, body, .. }) => [head, body].into(),
            _ => SmallVec::new(),
        }
    }
}

/// Calls `visit` for every instruction, outer ones first.
pub fn walk<'a>(instructions: &'a [Instruction], visit: &mut impl FnMut(&'a Instruction)) {
    for instruction in instructions {
        visit(instruction);
        match instruction {
            Instruction::If(_, body) => walk(body, visit),
            Instruction::Loop(Loop { head, body, .. }) => {
                walk(head, visit);
                walk(body, visit);
            }
            _ => {}
        }
    }
}

/// [`walk`], which calls `visit` no more once it has failed.
pub fn try_walk<'a>(
    instructions: &'a [Instruction],
    visit: &mut impl FnMut(&'a Instruction) -> Result<()>,
) -> Result<()> {
    let mut outcome = Ok(());
    walk(instructions, &mut |instruction| {
        if outcome.is_ok() {
            outcome = visit(instruction);
        }
    });
    outcome
}
