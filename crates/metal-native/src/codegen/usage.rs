//! How a kernel uses its registers and memories, whatever the layout.

use bedplate_base::error::Result;
use bedplate_base::memory::{try_collect, try_repeat};
use bedplate_metal_language::ir::{
    Action, Address, Kernel, Operand, Operation, Register, Scalar, Statement,
};
use bedplate_metal_language::walk::written_slots;

use super::PURPOSE;

/// The types that a memory is accessed as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessTypes {
    Never,
    Single(Scalar),
    /// Several types, all of this many bytes.
    SameSize(u32),
    Mixed,
}

pub struct Usage {
    /// For each register, the depth of a list of statements that writes it before anything reads it
    /// and outside which it never appears, or 0. Branches and loops around that list ignore it.
    pub scope_depths: Vec<usize>,
    /// For each memory.
    pub uses: Vec<AccessTypes>,
    pub written_slots: Vec<u32>,
}

impl Usage {
    pub fn of(kernel: &Kernel) -> Result<Self> {
        let mut analyser = Analyser {
            kernel,
            scopes: try_repeat(None, kernel.registers.len(), PURPOSE)?,
            uses: try_repeat(AccessTypes::Never, kernel.memories.len(), PURPOSE)?,
            open: vec![0],
            lists_seen: 1,
        };
        analyser.statements(&kernel.body);
        let depth = |scope: &Option<LocalScope>| Ok(scope.map_or(0, |scope| scope.depth));
        Ok(Self {
            scope_depths: try_collect(analyser.scopes.iter().map(depth), PURPOSE)?,
            uses: analyser.uses,
            written_slots: written_slots(kernel),
        })
    }
}

/// The list of statements that a register is local to. The default is the whole kernel.
#[derive(Clone, Copy, Default)]
struct LocalScope {
    depth: usize,
    list: usize,
}

struct Analyser<'a> {
    kernel: &'a Kernel,
    scopes: Vec<Option<LocalScope>>,
    uses: Vec<AccessTypes>,
    /// The number of the list that is open at each depth.
    open: Vec<usize>,
    lists_seen: usize,
}

impl Analyser<'_> {
    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            for operand in statement.action.operands() {
                self.read(operand);
            }
            match &statement.action {
                Action::Assign(register, operation) => {
                    if let Operation::Load(address) = operation {
                        self.access(address, self.kernel.type_of(Operand::Register(*register)));
                    }
                    let depth = self.open.len() - 1;
                    self.record_use(
                        *register,
                        LocalScope {
                            depth,
                            list: self.open[depth],
                        },
                    );
                }
                Action::Store(address, value) => self.access(address, self.kernel.type_of(*value)),
                // So that they stay in memory, laid out as they are.
                Action::Atomic(atomic) => {
                    for address in [atomic.address, atomic.old] {
                        self.uses[address.memory.0 as usize] = AccessTypes::Mixed;
                    }
                }
                Action::If {
                    then, otherwise, ..
                } => {
                    self.nested(|analyser| analyser.statements(then));
                    self.nested(|analyser| analyser.statements(otherwise));
                }
                Action::Loop {
                    head,
                    condition,
                    body,
                } => self.nested(|analyser| {
                    analyser.statements(head);
                    analyser.read(*condition);
                    analyser.statements(body);
                }),
                _ => {}
            }
        }
    }

    fn nested(&mut self, analyse: impl FnOnce(&mut Self)) {
        self.open.push(self.lists_seen);
        self.lists_seen += 1;
        analyse(self);
        self.open.pop();
    }

    fn read(&mut self, operand: Operand) {
        if let Operand::Register(register) = operand {
            self.record_use(register, LocalScope::default());
        }
    }

    fn record_use(&mut self, register: Register, if_first: LocalScope) {
        let scope = self.scopes[register.0 as usize].get_or_insert(if_first);
        if self.open.get(scope.depth) != Some(&scope.list) {
            *scope = LocalScope::default();
        }
    }

    fn access(&mut self, address: &Address, scalar: Scalar) {
        let known = &mut self.uses[address.memory.0 as usize];
        *known = match *known {
            AccessTypes::Never => AccessTypes::Single(scalar),
            AccessTypes::Single(first) if first == scalar => *known,
            AccessTypes::Single(first) if first.bytes() == scalar.bytes() => {
                AccessTypes::SameSize(scalar.bytes())
            }
            AccessTypes::SameSize(bytes) if bytes == scalar.bytes() => *known,
            _ => AccessTypes::Mixed,
        };
    }
}
