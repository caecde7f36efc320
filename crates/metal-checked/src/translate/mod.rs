//! The IR to steps.
//!
//! TVM spells out every index in full, wherever it is used. So the translation eliminates common
//! subexpressions and hoists loop-invariant arithmetic. Both are safe because arithmetic never
//! faults; accesses to memory stay exactly as the source has them.

mod layout;

use std::collections::HashMap;
use std::mem;

use bedplate_base::error::{Result, bail};
use bedplate_base::memory::{ensure_room, try_append, try_insert, try_push, try_repeat};
use bedplate_metal_language::ir::{
    Action, Kernel, Label, MAX_DEPTH, Operand, Operation, Position, Register, Scalar, Statement,
};
use bedplate_metal_language::operands::operands_of;

use crate::origin;
use crate::steps::{Bytecode, Step};
use crate::strict::{Usage, is_endless};
use crate::writes::for_each_write;
use layout::PURPOSE;

/// Once this many results are remembered for reuse, they are forgotten.
const MAX_COMPUTATIONS: usize = 14_000;

/// Recurses as deep as the kernel nests.
pub fn translate(mut kernel: Kernel, is_strict: bool) -> Result<Bytecode> {
    if !is_strict {
        kernel.drop_checks();
    }
    let body = mem::take(&mut kernel.body);
    let mut values = try_repeat(Value::default(), kernel.registers.len(), PURPOSE)?;
    for_each_write(&body, &mut |register| {
        values[register.0 as usize].writes += 1
    });
    let mut translator = Translator {
        kernel: &kernel,
        is_strict,
        values,
        scopes: vec![Scope::new(Construct::Other)],
        computed: HashMap::new(),
        version: 0,
    };
    let outermost_is_exit =
        matches!(&body[..], [only] if matches!(only.action, Action::Block { .. }));
    translator.statements(&body)?;
    let Scope {
        mut steps,
        mut positions,
        ..
    } = translator.scopes.remove(0);
    drop((translator, body));
    steps.shrink_to_fit();
    positions.shrink_to_fit();
    if steps.len() > origin::MAX_STEPS {
        bail!(
            Compile,
            "the kernel has more than the limit of {} steps",
            origin::MAX_STEPS
        );
    }
    layout::link(&mut steps);
    let cell_bytes = layout::cell_bytes(&steps, &kernel)?;
    let stored_to = layout::stored_to(&steps, &kernel)?;
    let strict = is_strict
        .then(|| Usage::of(&mut steps, &kernel))
        .transpose()?;
    let row_count = layout::assign_rows(&mut steps, kernel.registers.len())?;
    Ok(Bytecode {
        kernel,
        steps,
        positions,
        row_count,
        cell_bytes,
        stored_to,
        outermost_is_exit,
        strict,
    })
}

const _: () = assert!(MAX_DEPTH <= u8::MAX as usize);

/// What is known of a register at the point reached.
#[derive(Clone, Copy, Default)]
struct Value {
    /// In the whole kernel. The front end writes a register first in the scope that holds its uses.
    writes: u32,
    is_declared: bool,
    /// What to read instead.
    same_as: Option<Operand>,
    /// The outermost scope in which it has its present value.
    depth: u8,
    /// Rises whenever a variable may have changed; 0 for a register with one write.
    version: u32,
}

/// An operation, its result type, and the latest version among its operands.
type Computation = (Operation, Scalar, u32);

#[derive(Clone, Copy, PartialEq)]
enum Construct {
    Loop,
    Block(Label),
    Other,
}

struct Scope {
    construct: Construct,
    /// An inner construct joins these only when it is closed, so a step added sooner precedes it.
    steps: Vec<Step>,
    positions: Vec<Position>,
    computed: Vec<Computation>,
}

impl Scope {
    fn new(construct: Construct) -> Self {
        Self {
            construct,
            steps: Vec::new(),
            positions: Vec::new(),
            computed: Vec::new(),
        }
    }

    fn push(&mut self, step: Step, position: Position) -> Result<()> {
        try_push(&mut self.steps, step, PURPOSE)?;
        try_push(&mut self.positions, position, PURPOSE)
    }

    fn append(&mut self, inner: Self) -> Result<()> {
        try_append(&mut self.steps, inner.steps, PURPOSE)?;
        try_append(&mut self.positions, inner.positions, PURPOSE)
    }
}

struct Translator<'a> {
    kernel: &'a Kernel,
    is_strict: bool,
    values: Vec<Value>,
    /// The kernel's own, then one for each open construct.
    scopes: Vec<Scope>,
    computed: HashMap<Computation, Register>,
    version: u32,
}

impl Translator<'_> {
    fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    fn resolve(&self, operand: &mut Operand) {
        if let Operand::Register(register) = *operand {
            *operand = self.values[register.0 as usize].same_as.unwrap_or(*operand);
        }
    }

    fn push(&mut self, mut step: Step, position: Position) -> Result<()> {
        step.operands()
            .into_iter()
            .for_each(|operand| self.resolve(operand));
        let depth = self.depth();
        self.scopes[depth].push(step, position)
    }

    fn statements(&mut self, statements: &[Statement]) -> Result<()> {
        statements
            .iter()
            .try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        let position = statement.position;
        let step = match &statement.action {
            Action::Assign(target, operation) => return self.assign(*target, *operation, position),
            Action::UndefRegister(variable) => {
                self.values[variable.0 as usize].is_declared = true;
                self.changed(*variable);
                Step::UndefRegister {
                    target: *variable,
                    variable: *variable,
                }
            }
            Action::UndefMemory(memory) => Step::UndefMemory(*memory),
            Action::Store(address, value) => Step::Store(*address, *value),
            Action::Barrier(barrier) => Step::Barrier(*barrier),
            Action::Check(check) => Step::Check(*check),
            Action::Matrix(action) => {
                ensure_room(size_of_val(&**action), PURPOSE)?;
                Step::Matrix(action.clone())
            }
            Action::Atomic(atomic) => {
                ensure_room(size_of_val(&**atomic), PURPOSE)?;
                Step::Atomic(atomic.clone())
            }
            Action::Break(label) => {
                let mut constructs = self.scopes[1..].iter().map(|scope| scope.construct);
                let depth = constructs.position(|construct| construct == Construct::Block(*label));
                Step::Break {
                    depth: depth.expect("a label is left only from inside its block"),
                }
            }
            Action::If { .. } | Action::Loop { .. } | Action::Block { .. } => {
                return self.construct(statement);
            }
        };
        self.push(step, position)
    }

    /// The places to jump to are filled in later.
    fn construct(&mut self, statement: &Statement) -> Result<()> {
        let position = statement.position;
        let whole = std::slice::from_ref(statement);
        self.scopes.push(Scope::new(match statement.action {
            Action::Loop { .. } => Construct::Loop,
            Action::Block { label, .. } => Construct::Block(label),
            _ => Construct::Other,
        }));
        self.push(Step::Open { resume: 0 }, position)?;
        match &statement.action {
            Action::If {
                condition,
                then,
                otherwise,
            } => {
                self.push(Step::Test(*condition), position)?;
                self.statements(then)?;
                if !otherwise.is_empty() {
                    self.drop_computations();
                    self.push(Step::Else { resume: 0 }, position)?;
                    self.statements(otherwise)?;
                }
            }
            Action::Loop {
                head,
                condition,
                body,
            } => {
                for_each_write(whole, &mut |register| self.changed(register));
                self.statements(head)?;
                self.push(Step::Test(*condition), position)?;
                self.statements(body)?;
                if self.is_strict && is_endless(self.kernel, statement) {
                    self.push(Step::Endless, position)?;
                }
                self.push(Step::Repeat { start: 0 }, position)?;
            }
            Action::Block { body, .. } => self.statements(body)?,
            _ => {}
        }
        self.push(Step::Close, position)?;
        self.drop_computations();
        let depth = self.depth();
        let closed = self.scopes.remove(depth);
        for_each_write(whole, &mut |register| self.changed(register));
        self.scopes[depth - 1].append(closed)
    }

    fn drop_computations(&mut self) {
        let depth = self.depth();
        for computation in self.scopes[depth].computed.drain(..) {
            self.computed.remove(&computation);
        }
    }

    /// Notes that a variable may have a new value in the innermost scope.
    fn changed(&mut self, register: Register) {
        let depth = self.depth();
        let value = &mut self.values[register.0 as usize];
        if value.writes > 1 {
            self.version += 1;
            (value.depth, value.version) = (depth as u8, self.version);
        }
    }

    fn assign(
        &mut self,
        target: Register,
        mut operation: Operation,
        position: Position,
    ) -> Result<()> {
        let scalar = self.kernel.registers[target.0 as usize].scalar;
        let (mut operand_depth, mut version) = (0, 0);
        for operand in operands_of(&mut operation) {
            self.resolve(operand);
            if let Operand::Register(register) = operand {
                let value = self.values[register.0 as usize];
                operand_depth = operand_depth.max(value.depth.into());
                version = version.max(value.version);
            }
        }
        if self.is_strict {
            operation = operation.with_divisor_check(scalar);
        }
        let is_arithmetic = !matches!(
            operation,
            Operation::Load(_) | Operation::Shuffle(..) | Operation::Reduce(..)
        );
        let mut depth = self.depth();
        let value = &mut self.values[target.0 as usize];
        if value.writes == 1 && is_arithmetic {
            let computation = (operation, scalar, version);
            value.same_as = match operation {
                Operation::Copy(source) if version == 0 => Some(source),
                _ => self
                    .computed
                    .get(&computation)
                    .copied()
                    .map(Operand::Register),
            };
            if value.same_as.is_some() {
                return Ok(());
            }
            let is_around_a_loop =
                |outer: &usize| self.scopes[outer + 1].construct == Construct::Loop;
            depth = (operand_depth..depth)
                .find(is_around_a_loop)
                .unwrap_or(depth);
            if self.computed.len() == MAX_COMPUTATIONS {
                self.computed.clear();
                self.scopes
                    .iter_mut()
                    .for_each(|scope| scope.computed = Vec::new());
            }
            try_insert(&mut self.computed, computation, target, PURPOSE)?;
            try_push(&mut self.scopes[depth].computed, computation, PURPOSE)?;
        }
        value.depth = depth as u8;
        let step = Step::Assign {
            target,
            scalar,
            operation,
            declares: !mem::replace(&mut value.is_declared, true),
        };
        self.changed(target);
        self.scopes[depth].push(step, position)
    }
}
