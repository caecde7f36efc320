//! Runs the steps of one threadgroup after another.

use bedplate_base::error::Result;
use bedplate_base::memory::{try_collect, try_vec};
use bedplate_metal_language::Launch;
use bedplate_metal_language::ir::{Barrier, BarrierScope, Builtin, Operand, Operation, Register};

use crate::arithmetic::{Arithmetic, uniform_result};
use crate::fault::{Cause, Outcome, Use, fault};
use crate::fault_log::FaultLog;
use crate::grid::position_in;
use crate::matrices::{ELEMENTS, Matrices};
use crate::memory::Memory;
use crate::origin::{Origin, Site};
use crate::policy::KernelPolicy;
use crate::races::Clock;
use crate::row::{Input, Row};
use crate::simd;
use crate::steps::{Bytecode, Step};
use crate::strict::{LaunchRaces, Strict};
use crate::threads::{Active, ThreadSet};

/// All the state of one threadgroup.
pub struct Machine<'a> {
    pub(super) code: &'a Bytecode,
    pub(super) rows: Vec<Row>,
    /// Where each operation computes, before its target takes the values.
    pub(super) result: Row,
    /// Room for operands that are not in the form that a loop wants.
    pub(super) spares: [Row; 3],
    /// A matrix's elements, on their way from or to memory.
    pub(super) tile: Row,
    /// Room for the addresses of one step.
    pub(super) offsets: Vec<u32>,
    pub(super) faults: FaultLog<'a>,
    pub(super) memories: Vec<Memory<'a>>,
    pub(super) matrices: Matrices,
    pub(super) clock: Clock,
    pub(super) strict: Option<Strict<'a>>,
    pub(super) all: ThreadSet,
    pub(super) active: Active,
    /// The open constructs, outermost first.
    constructs: Vec<Construct>,
    /// The step that runs next.
    next: usize,
    group: [u32; 3],
    group_count: [u32; 3],
    group_size: [u32; 3],
    /// For each axis, each thread's position along it.
    thread_positions: [Vec<u32>; 3],
}

struct Construct {
    /// `None` while no thread has had to wait, which is all that most constructs see.
    waiting: Option<ThreadSet>,
    resume: usize,
}

impl<'a> Machine<'a> {
    pub fn new(
        code: &'a Bytecode,
        launch: &Launch<'a>,
        policy: &'a KernelPolicy,
        races: Option<&'a LaunchRaces<'a>>,
    ) -> Result<Self> {
        let threads = launch.threads.iter().product::<u32>() as usize;
        let mut rows = try_vec(code.row_count, "the variables of a threadgroup")?;
        for _ in 0..code.row_count {
            rows.push(Row::new(threads)?);
        }
        let memories = code.kernel.memories.iter().enumerate();
        let memories = memories.map(|(index, memory)| {
            // The strict device keeps histories of its own.
            let has_history = code.stored_to[index] && races.is_none();
            Memory::new(memory, code.cell_bytes[index], has_history, launch, threads)
        });
        Ok(Self {
            code,
            rows,
            result: Row::new(threads)?,
            spares: [Row::new(threads)?, Row::new(threads)?, Row::new(threads)?],
            tile: Row::new(ELEMENTS)?,
            offsets: vec![0; threads.max(ELEMENTS)],
            faults: FaultLog::new(code, policy),
            memories: try_collect(memories, "the arrays of a threadgroup")?,
            matrices: Matrices::new(&code.kernel, threads)?,
            clock: Clock::new(),
            strict: races
                .map(|races| Strict::new(code, races, policy))
                .transpose()?,
            all: ThreadSet::first(threads),
            active: Active::default(),
            constructs: Vec::new(),
            next: 0,
            group: [0; 3],
            group_count: launch.groups,
            group_size: launch.threads,
            thread_positions: [0, 1, 2].map(|axis| {
                let position = |thread| position_in(launch.threads, thread)[axis];
                (0..threads).map(position).collect()
            }),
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
                Memory::Threadgroup(cells, _) => cells.undef(),
                Memory::Buffer(_, Some(history)) => history.clear(),
                _ => {}
            }
        }
    }

    /// Runs up to `steps` more steps, and says whether the group has ended. It cannot go on after
    /// it has failed.
    pub fn advance(&mut self, steps: usize) -> Outcome<bool> {
        let mut next = self.next;
        for _ in 0..steps {
            if next >= self.code.steps.len() {
                return Ok(true);
            }
            next = self.step(next)?;
            if self.active.is_empty() {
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
    #[inline(always)]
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
                match uniform_result(operation, scalar, &self.rows) {
                    Some(bits) => self.result.uniform = Some(bits),
                    None => self.compute(step, operation)?,
                }
                self.commit(target, declares);
            }
            Step::UndefRegister { target, variable } => {
                self.result
                    .begin(code.kernel.registers[variable.0 as usize].scalar);
                self.result.fill(self.active.span(), 0);
                self.result.origins.fill(Origin::INITIALISED);
                for &thread in self.active.list() {
                    self.result.origins[thread] = Origin::at(Site::new(step, thread));
                }
                self.result.may_be_uninitialised = true;
                self.commit(target, true);
            }
            Step::UndefMemory(memory) => self.undef_memory(memory),
            Step::Store(address, value) => self.store(step, address, value)?,
            Step::Barrier(barrier) => self.barrier(step, barrier)?,
            Step::Check(check) => self.check(step, check)?,
            Step::Endless => self.stop_endless_loop(step)?,
            Step::Matrix(ref action) => self.matrix_action(step, action)?,
            Step::Atomic(ref atomic) => self.atomic(step, atomic)?,
            Step::Open { resume } => self.constructs.push(Construct {
                waiting: None,
                resume,
            }),
            Step::Test(condition) => return self.test(step, condition),
            Step::Else { resume } => {
                let active = *self.active.set();
                let construct = self.innermost();
                construct.resume = resume;
                let Some(waiting) = construct.waiting else {
                    return Ok(resume);
                };
                construct.waiting = Some(active);
                self.active.replace(waiting);
            }
            Step::Repeat { start } => return Ok(start),
            Step::Break { depth } => return Ok(self.leave(depth, step)),
            Step::Close => {
                if let Some(waiting) = &self.constructs[self.constructs.len() - 1].waiting {
                    self.active.replace(self.active.set().union(waiting));
                }
                self.constructs.truncate(self.constructs.len() - 1);
            }
        }
        Ok(step + 1)
    }

    fn compute(&mut self, step: usize, operation: &Operation) -> Outcome {
        let input = |operand| Input::of(operand, &self.rows);
        let arithmetic = Arithmetic {
            result: &mut self.result,
            spares: &mut self.spares,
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
                let marks_missing_lanes = self
                    .strict
                    .as_ref()
                    .is_some_and(|strict| strict.marks_missing_lanes);
                simd::shuffle(
                    &mut self.result,
                    step,
                    (
                        &self.active,
                        self.thread_positions[0].len(),
                        marks_missing_lanes,
                    ),
                    kind,
                    input(value),
                    input(amount),
                );
                self.check_exchange(step, operation)?;
            }
            Operation::Reduce(operator, value) => {
                simd::reduce(&mut self.result, &self.active, operator, input(value));
                self.check_exchange(step, operation)?;
            }
            Operation::FastUnary(..)
            | Operation::FastBinary(..)
            | Operation::Division(..)
            | Operation::Lane(_) => {
                match uniform_result(&operation.plain(), self.result.scalar, &self.rows) {
                    Some(bits) => self.result.uniform = Some(bits),
                    None => self.compute(step, &operation.plain())?,
                }
                self.mark_undefined(step, operation);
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
                let positions = &self.thread_positions[axis as usize];
                self.result.low.copy_from_slice(positions);
                return;
            }
            Builtin::ThreadIndex => {
                for (bits, thread) in self.result.low.iter_mut().zip(0..) {
                    *bits = thread;
                }
                return;
            }
        };
        self.result.uniform = Some(uniform.into());
    }

    #[inline(always)]
    fn commit(&mut self, target: Register, declares: bool) {
        let row = &mut self.rows[target.0 as usize];
        let writers = self.active.list().len();
        if declares || writers == row.declaring_threads {
            row.take(&mut self.result);
            row.declaring_threads = writers;
        } else {
            row.merge(&mut self.result, &self.active);
        }
    }

    /// Gives the step that follows.
    #[inline(always)]
    fn test(&mut self, step: usize, condition: Operand) -> Outcome<usize> {
        let condition = Input::of(condition, &self.rows);
        self.faults
            .require_initialised(condition, self.active.list(), step, Use::Branch)?;
        let depth = self.constructs.len() - 1;
        let passes = match condition.uniform {
            Some(bits) => bits != 0,
            None => {
                let failing = self.active.with_zero(condition.low);
                if failing.is_empty() || failing == *self.active.set() {
                    failing.is_empty()
                } else {
                    self.suspend(depth, failing);
                    true
                }
            }
        };
        if passes {
            return Ok(step + 1);
        }
        // All go the same way, so they can jump instead of waiting.
        let construct = &mut self.constructs[depth];
        let mut next = construct.resume;
        if let Step::Else { resume } = self.code.steps[next] {
            (construct.resume, next) = (resume, next + 1);
        }
        Ok(next)
    }

    /// Takes the active threads out of the block at `depth`, and gives the step that follows.
    #[inline(always)]
    fn leave(&mut self, depth: usize, step: usize) -> usize {
        let inner = &self.constructs[depth + 1..];
        if inner.iter().any(|construct| construct.waiting.is_some()) {
            self.suspend(depth, *self.active.set());
            return step + 1;
        }
        self.constructs.truncate(depth + 1);
        self.constructs[depth].resume
    }

    /// Makes `threads` wait in the construct at `depth`.
    fn suspend(&mut self, depth: usize, threads: ThreadSet) {
        let waiting = &mut self.constructs[depth].waiting;
        *waiting = Some(waiting.map_or(threads, |earlier| earlier.union(&threads)));
        self.active.replace(self.active.set().without(&threads));
    }

    fn barrier(&mut self, step: usize, barrier: Barrier) -> Outcome {
        if let Some(strict) = &mut self.strict {
            strict.races.barrier(barrier, self.active.set(), &self.all);
        }
        match barrier.scope {
            BarrierScope::Threadgroup => self.threadgroup_barrier(step)?,
            BarrierScope::SimdGroup if self.strict.is_none() => self.simdgroup_barrier(),
            BarrierScope::SimdGroup => {}
        }
        Ok(())
    }

    fn simdgroup_barrier(&mut self) {
        if *self.active.set() != self.all {
            for memory in &mut self.memories {
                if let Memory::Threadgroup(_, Some(history)) = memory {
                    history.empty_log(&self.clock);
                }
            }
        }
        self.clock.simdgroup_barrier(self.active.set(), &self.all);
    }

    fn threadgroup_barrier(&mut self, step: usize) -> Outcome {
        let mut absent = self.all.without(self.active.set());
        if self.code.outermost_is_exit
            && let Some(returned) = &self.constructs[0].waiting
        {
            absent = absent.without(returned);
        }
        if !absent.is_empty() {
            let site = Site::new(step, self.active.list()[0]);
            let present = self.active.list().len();
            self.faults
                .report(fault(site, Cause::DivergentBarrier { present, absent }))?;
        }
        self.clock.threadgroup_barrier();
        Ok(())
    }
}
