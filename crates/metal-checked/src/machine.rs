//! Runs the steps of one threadgroup after another.

use std::mem;

use bedplate_base::error::Result;
use bedplate_base::memory::{try_collect, try_vec};
use bedplate_metal_language::Launch;
use bedplate_metal_language::ir::{BarrierScope, Builtin, Operand, Operation, Register};

use crate::arithmetic::Arithmetic;
use crate::fault::{Cause, Outcome, Use, fault, require_initialised};
use crate::grid::position_in;
use crate::matrices::Matrices;
use crate::memory::{Cell, Memory};
use crate::origin::{Origin, Site};
use crate::races::Clock;
use crate::row::{Bits, Input, Row};
use crate::simd;
use crate::steps::{Bytecode, Step};
use crate::threads::{Active, ThreadSet};

/// All the state of one threadgroup.
pub struct Machine<'a> {
    pub(super) code: &'a Bytecode,
    pub(super) rows: Vec<Row>,
    /// Where each operation computes, before its target takes the values.
    pub(super) result: Row,
    pub(super) memories: Vec<Memory<'a>>,
    pub(super) matrices: Matrices,
    pub(super) clock: Clock,
    pub(super) all: ThreadSet,
    pub(super) active: Active,
    /// The open constructs, outermost first.
    constructs: Vec<Construct>,
    /// The step that runs next.
    next: usize,
    group: [u32; 3],
    group_count: [u32; 3],
    group_size: [u32; 3],
    thread_positions: Vec<[u32; 3]>,
}

struct Construct {
    waiting: ThreadSet,
    resume: usize,
}

impl<'a> Machine<'a> {
    pub fn new(code: &'a Bytecode, launch: &Launch<'a>) -> Result<Self> {
        let threads = launch.threads.iter().product::<u32>() as usize;
        let mut rows = try_vec(code.row_count, "the variables of a threadgroup")?;
        for _ in 0..code.row_count {
            rows.push(Row::new(threads)?);
        }
        let memories = code.kernel.memories.iter().enumerate();
        let memories = memories.map(|(index, memory)| {
            let (cell_bytes, is_stored_to) = (code.cell_bytes[index], code.stored_to[index]);
            Memory::new(memory, cell_bytes, is_stored_to, launch, threads)
        });
        Ok(Self {
            code,
            rows,
            result: Row::new(threads)?,
            memories: try_collect(memories, "the arrays of a threadgroup")?,
            matrices: Matrices::new(&code.kernel, threads)?,
            clock: Clock::new(),
            all: ThreadSet::first(threads),
            active: Active::default(),
            constructs: Vec::new(),
            next: 0,
            group: [0; 3],
            group_count: launch.groups,
            group_size: launch.threads,
            thread_positions: (0..threads)
                .map(|thread| position_in(launch.threads, thread))
                .collect(),
        })
    }

    /// Goes to the first step of the group at this position in the grid.
    pub fn start(&mut self, group: [u32; 3]) {
        self.next = 0;
        self.group = group;
        self.constructs.clear();
        self.active.replace(self.all);
        self.clock.threadgroup_barrier();
        self.matrices.undef();
        for memory in &mut self.memories {
            match memory {
                Memory::Threadgroup(cells, _) => cells.cells.fill(Cell::UNWRITTEN),
                Memory::Buffer(_, Some(history)) => history.clear(),
                _ => {}
            }
        }
    }

    /// Runs up to `steps` more steps, and says whether the group has ended. It cannot go on after
    /// a fault.
    pub fn advance(&mut self, steps: usize) -> Outcome<bool> {
        let mut next = self.next;
        for _ in 0..steps {
            if next >= self.code.steps.len() {
                return Ok(true);
            }
            next = self.step(next)?;
            if self.active.list().is_empty() {
                next = self.innermost().resume;
            }
        }
        self.next = next;
        Ok(false)
    }

    fn innermost(&mut self) -> &mut Construct {
        self.constructs
            .last_mut()
            .expect("threads wait only inside a construct")
    }

    /// Gives the step that follows, if any thread is still active.
    fn step(&mut self, step: usize) -> Outcome<usize> {
        let code = self.code;
        match code.steps[step] {
            Step::Assign {
                target,
                scalar,
                ref operation,
                declares,
            } => {
                self.result.begin(scalar);
                self.compute(step, operation)?;
                self.commit(target, declares);
            }
            Step::UndefRegister { target, variable } => {
                self.result
                    .begin(code.kernel.registers[variable.0 as usize].scalar);
                self.result.origins.fill(Origin::INITIALISED);
                for &thread in self.active.list() {
                    self.result
                        .set(thread, (0, Origin::at(Site::new(step, thread))));
                }
                self.commit(target, true);
            }
            Step::UndefMemory(memory) => self.undef_memory(memory),
            Step::Store(address, value) => self.store(step, address, value)?,
            Step::Barrier(BarrierScope::Threadgroup) => self.threadgroup_barrier(step)?,
            Step::Barrier(BarrierScope::SimdGroup) => {
                self.clock.simdgroup_barrier(self.active.set(), &self.all)
            }
            Step::Matrix(ref action) => self.matrix_action(step, action)?,
            Step::Atomic(ref atomic) => self.atomic(step, atomic)?,
            Step::Open { resume } => self.constructs.push(Construct {
                waiting: ThreadSet::default(),
                resume,
            }),
            Step::Test(condition) => self.test(step, condition)?,
            Step::Else { resume } => {
                let waiting = *self.active.set();
                let earlier = mem::replace(self.innermost(), Construct { waiting, resume });
                self.active.replace(earlier.waiting);
            }
            Step::Repeat { start } => return Ok(start),
            Step::Break { depth } => self.suspend(depth, *self.active.set()),
            Step::Close => {
                if let Some(closed) = self.constructs.pop() {
                    self.active
                        .replace(self.active.set().union(&closed.waiting));
                }
            }
        }
        Ok(step + 1)
    }

    fn compute(&mut self, step: usize, operation: &Operation) -> Outcome {
        let input = |operand| Input::of(operand, &self.rows);
        let arithmetic = Arithmetic {
            result: &mut self.result,
            span: self.active.span(),
        };
        match *operation {
            Operation::Copy(a) | Operation::Bitcast(a) => arithmetic.copy(input(a)),
            Operation::Freeze(a) => arithmetic.copy(Input {
                origins: None,
                ..input(a)
            }),
            Operation::Convert(a) => arithmetic.convert(input(a)),
            Operation::Unary(operator, a) => arithmetic.unary(operator, input(a)),
            Operation::Binary(operator, a, b) => arithmetic.binary(operator, input(a), input(b)),
            Operation::Compare(comparison, a, b) => {
                arithmetic.compare(comparison, input(a), input(b))
            }
            Operation::Select(condition, a, b) => arithmetic.select([condition, a, b].map(input)),
            Operation::MultiplyAdd(a, b, c) => arithmetic.multiply_add([a, b, c].map(input)),
            Operation::Shuffle(kind, value, amount) => {
                simd::shuffle(
                    &mut self.result,
                    step,
                    &self.active,
                    kind,
                    input(value),
                    input(amount),
                );
            }
            Operation::Reduce(operator, value) => {
                simd::reduce(&mut self.result, &self.active, operator, input(value))
            }
            Operation::FastUnary(..) | Operation::FastBinary(..) | Operation::Lane(_) => {
                self.compute(step, &operation.plain())?
            }
            Operation::Builtin(builtin) => self.builtin(builtin),
            Operation::Load(address) => self.load(step, address)?,
        }
        Ok(())
    }

    fn builtin(&mut self, builtin: Builtin) {
        let uniform = match builtin {
            Builtin::GroupPosition(axis) => self.group[axis as usize],
            Builtin::GroupCount(axis) => self.group_count[axis as usize],
            Builtin::GroupSize(axis) => self.group_size[axis as usize],
            Builtin::ThreadPosition(axis) if self.group_size[axis as usize] == 1 => 0,
            Builtin::ThreadPosition(axis) => {
                for (bits, position) in self.result.bits.iter_mut().zip(&self.thread_positions) {
                    *bits = position[axis as usize].into();
                }
                return;
            }
            Builtin::ThreadIndex => {
                for (bits, thread) in self.result.bits.iter_mut().zip(0..) {
                    *bits = thread;
                }
                return;
            }
        };
        self.result.uniform = Some(uniform.into());
    }

    fn commit(&mut self, target: Register, declares: bool) {
        let row = &mut self.rows[target.0 as usize];
        let writers = self.active.list().len();
        if declares || writers == row.declaring_threads {
            mem::swap(row, &mut self.result);
            row.declaring_threads = writers;
        } else {
            row.merge(&self.result, &self.active);
        }
    }

    fn test(&mut self, step: usize, condition: Operand) -> Outcome {
        let condition = Input::of(condition, &self.rows);
        require_initialised(condition, self.active.list(), step, Use::Branch)?;
        let mut failing = ThreadSet::default();
        match condition.bits {
            Bits::Uniform(0) => failing = *self.active.set(),
            Bits::Uniform(_) => return Ok(()),
            Bits::PerThread(bits) => {
                let threads = self
                    .active
                    .list()
                    .iter()
                    .filter(|&&thread| bits[thread] == 0);
                threads.for_each(|&thread| failing.insert(thread));
            }
        }
        self.suspend(self.constructs.len() - 1, failing);
        Ok(())
    }

    /// Makes `threads` wait in the construct at `depth`.
    fn suspend(&mut self, depth: usize, threads: ThreadSet) {
        let waiting = &mut self.constructs[depth].waiting;
        *waiting = waiting.union(&threads);
        self.active.replace(self.active.set().without(&threads));
    }

    fn threadgroup_barrier(&mut self, step: usize) -> Outcome {
        let mut absent = self.all.without(self.active.set());
        if self.code.outermost_is_exit {
            absent = absent.without(&self.constructs[0].waiting);
        }
        if !absent.is_empty() {
            let site = Site::new(step, self.active.list()[0]);
            let present = self.active.list().len();
            return Err(fault(site, Cause::DivergentBarrier { present, absent }));
        }
        self.clock.threadgroup_barrier();
        Ok(())
    }
}
