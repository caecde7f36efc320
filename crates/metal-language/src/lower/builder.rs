//! The kernel under construction: emits statements, folds constants and enforces the limits.

use std::mem;

use bedplate_base::error::Error;
use bedplate_base::memory::{ensure_room, try_append, try_grow, try_push};

use crate::diagnostic::{PURPOSE, Position, Result, refuse};
use crate::ir::{
    Action, Address, Binary, Check, Comparison, Kernel, Label, MatrixArray, Memory, MemoryId,
    Operand, Operation, Register, RegisterInfo, Scalar, Space, Statement, Unary,
};
use crate::{evaluate, limits};

/// More registers, and labels, than are made between two calls of [`Builder::make_room`].
const SPARE_REGISTERS: usize = 256;

pub struct Builder {
    /// Its `body` is the innermost open list of statements.
    pub kernel: Kernel,
    /// Where the source of the next statement is.
    pub at: Position,
    /// The `constant` table being initialised. A store of a constant to it is done, not emitted.
    pub open_table: Option<MemoryId>,
    /// Set when memory ran short and a statement was lost, until [`Self::make_room`] reports it.
    failure: Option<Error>,
    /// For each label, how many statements break to it.
    break_counts: Vec<u32>,
    thread_bytes: u32,
    matrices: u32,
}

pub fn constant(scalar: Scalar, value: i64) -> Operand {
    Operand::Constant(scalar, evaluate::convert(Scalar::I64, scalar, value as u64))
}

/// The value of an integer constant.
pub fn known_integer(operand: Operand) -> Option<i64> {
    match operand {
        Operand::Constant(scalar, bits) if !scalar.is_float() => {
            Some(evaluate::to_integer(scalar, bits))
        }
        _ => None,
    }
}

pub fn start_of(memory: MemoryId) -> Address {
    Address {
        memory,
        index: constant(Scalar::I32, 0),
        scale: 1,
        offset: 0,
    }
}

pub fn offset_by(address: Address, bytes: impl Into<i64>) -> Address {
    Address {
        offset: address.offset.wrapping_add(bytes.into()),
        ..address
    }
}

impl Builder {
    pub fn new(name: &str, at: Position) -> Self {
        Self {
            kernel: Kernel {
                name: name.to_owned(),
                ..Kernel::default()
            },
            at,
            open_table: None,
            failure: None,
            break_counts: Vec::new(),
            thread_bytes: 0,
            matrices: 0,
        }
    }

    pub fn finish(mut self) -> Result<Kernel> {
        self.failure.map_or(Ok(()), Err)?;
        self.kernel.registers.shrink_to_fit();
        self.kernel.body.shrink_to_fit();
        Ok(self.kernel)
    }

    /// Counts one unit of work. Inlining could otherwise make a short source take for ever.
    pub fn count_operation(&mut self) -> Result<()> {
        self.kernel.operations += 1;
        self.make_room()
    }

    /// Fails if the kernel has grown too large for the limit, or for the memory that is left.
    ///
    /// The methods that emit cannot fail, so this has to come between every few of them.
    pub fn make_room(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        if self.kernel.operations > limits::MAX_OPERATIONS {
            refuse!(
                self.at,
                "the kernel has more than the limit of {} operations, with its helpers inlined",
                limits::MAX_OPERATIONS
            );
        }
        try_grow(&mut self.kernel.registers, SPARE_REGISTERS, PURPOSE)?;
        Ok(try_grow(&mut self.break_counts, SPARE_REGISTERS, PURPOSE)?)
    }

    pub fn emit(&mut self, action: Action) {
        self.kernel.operations += 1;
        if let Action::Store(address, Operand::Constant(scalar, bits)) = action
            && self.open_table == Some(address.memory)
            && let Space::Table(contents) =
                &mut self.kernel.memories[address.memory.0 as usize].space
        {
            let size = scalar.bytes() as usize;
            contents[address.offset as usize..][..size]
                .copy_from_slice(&bits.to_le_bytes()[..size]);
            return;
        }
        if let Action::Matrix(boxed) = &action {
            self.note(ensure_room(size_of_val(&**boxed), PURPOSE));
        }
        let position = self.at;
        let pushed = try_push(
            &mut self.kernel.body,
            Statement { position, action },
            PURPOSE,
        );
        self.note(pushed);
    }

    /// Checks are not counted, so that they make no kernel too large. Each has an access that is.
    pub fn check(&mut self, check: Option<Check>) {
        if let Some(check) = check {
            self.emit(Action::Check(check));
            self.kernel.operations -= 1;
        }
    }

    /// Adds statements that were emitted into another list.
    pub fn append(&mut self, statements: Vec<Statement>) {
        let appended = try_append(&mut self.kernel.body, statements, PURPOSE);
        self.note(appended);
    }

    fn note(&mut self, outcome: std::result::Result<(), Error>) {
        if let Err(error) = outcome {
            self.failure.get_or_insert(error);
        }
    }

    /// Swaps the open list of statements for another.
    pub fn swap_body(&mut self, body: Vec<Statement>) -> Vec<Statement> {
        mem::replace(&mut self.kernel.body, body)
    }

    pub fn register(&mut self, scalar: Scalar, name: Option<&str>) -> Register {
        if let Some(name) = name {
            self.note(ensure_room(name.len(), PURPOSE));
        }
        // Cut short, because every inlined copy of a variable repeats it.
        let name = name.map(|name| format!("{name:.80}").into());
        self.kernel.registers.push(RegisterInfo { scalar, name });
        Register(self.kernel.registers.len() as u32 - 1)
    }

    pub fn memory(&mut self, name: &str, space: Space) -> Result<MemoryId> {
        if let Space::Thread { bytes } = space {
            self.thread_bytes += bytes;
            if self.thread_bytes > limits::MAX_THREAD_BYTES {
                refuse!(
                    self.at,
                    "`{name}` brings a thread's own memory to {} bytes, more than the limit of {}",
                    self.thread_bytes,
                    limits::MAX_THREAD_BYTES
                );
            }
        }
        ensure_room(name.len(), PURPOSE)?;
        try_push(
            &mut self.kernel.memories,
            Memory {
                name: format!("{name:.80}").into(),
                position: self.at,
                space,
            },
            PURPOSE,
        )?;
        Ok(MemoryId(self.kernel.memories.len() as u32 - 1))
    }

    pub fn matrix_array(&mut self, name: &str, element: Scalar, length: u32) -> Result<u32> {
        self.matrices = self.matrices.saturating_add(length);
        if self.matrices > limits::MAX_MATRICES {
            refuse!(
                self.at,
                "`{name}` brings the kernel over the limit of {} matrices",
                limits::MAX_MATRICES
            );
        }
        ensure_room(name.len(), PURPOSE)?;
        try_push(
            &mut self.kernel.matrices,
            MatrixArray {
                name: name.into(),
                element,
                length,
            },
            PURPOSE,
        )?;
        Ok(self.kernel.matrices.len() as u32 - 1)
    }

    pub fn label(&mut self) -> Label {
        self.break_counts.push(0);
        Label(self.break_counts.len() as u32 - 1)
    }

    pub fn break_to(&mut self, label: Label) {
        self.break_counts[label.0 as usize] += 1;
        self.emit(Action::Break(label));
    }

    /// Emits `body`, inside a block only if something breaks to `label` before its end.
    pub fn block(&mut self, label: Label, mut body: Vec<Statement>) {
        if body
            .pop_if(|last| last.action == Action::Break(label))
            .is_some()
        {
            self.break_counts[label.0 as usize] -= 1;
        }
        if self.break_counts[label.0 as usize] == 0 {
            self.append(body);
        } else {
            self.emit(Action::Block { label, body });
        }
    }

    pub fn type_of(&self, operand: Operand) -> Scalar {
        self.kernel.type_of(operand)
    }

    /// The result of `operation`: a constant where it can be, or else a fresh register.
    pub fn compute(&mut self, scalar: Scalar, operation: Operation) -> Operand {
        use Operand::Constant;
        let bits = match operation {
            Operation::Copy(Constant(_, bits)) | Operation::Bitcast(Constant(_, bits)) => bits,
            Operation::Convert(Constant(from, bits)) => evaluate::convert(from, scalar, bits),
            Operation::Unary(operator, Constant(_, bits)) => {
                evaluate::unary(operator, scalar, bits)
            }
            Operation::Lane(Constant(_, lane @ 0..32)) => lane,
            Operation::Binary(operator, Constant(_, left), Constant(_, right)) => {
                evaluate::binary(operator, scalar, left, right)
            }
            Operation::Compare(comparison, Constant(compared, left), Constant(_, right)) => {
                evaluate::compare(comparison, compared, left, right).into()
            }
            Operation::MultiplyAdd(Constant(_, a), Constant(_, b), Constant(_, c)) => {
                evaluate::multiply_add(scalar, a, b, c)
            }
            Operation::Select(Constant(_, condition), if_true, if_false) => {
                return if condition != 0 { if_true } else { if_false };
            }
            _ => {
                let register = self.register(scalar, None);
                self.emit(Action::Assign(register, operation));
                return Operand::Register(register);
            }
        };
        Constant(scalar, bits)
    }

    pub fn copy_to(&mut self, register: Register, value: Operand) {
        self.emit(Action::Assign(register, Operation::Copy(value)));
    }

    /// The operand's present value, safe from later assignments to the variable that holds it.
    pub fn snapshot(&mut self, operand: Operand) -> Operand {
        match operand {
            Operand::Register(Register(id))
                if self.kernel.registers[id as usize].name.is_some() =>
            {
                self.compute(self.type_of(operand), Operation::Copy(operand))
            }
            _ => operand,
        }
    }

    pub fn convert(&mut self, operand: Operand, to: Scalar) -> Operand {
        if self.type_of(operand) == to {
            return operand;
        }
        self.compute(to, Operation::Convert(operand))
    }

    pub fn bitcast(&mut self, operand: Operand, to: Scalar) -> Operand {
        if self.type_of(operand) == to {
            return operand;
        }
        self.compute(to, Operation::Bitcast(operand))
    }

    pub fn unary(&mut self, operator: Unary, operand: Operand) -> Operand {
        self.compute(self.type_of(operand), Operation::Unary(operator, operand))
    }

    pub fn binary(&mut self, operator: Binary, left: Operand, right: Operand) -> Operand {
        self.compute(self.type_of(left), Operation::Binary(operator, left, right))
    }

    pub fn compare(&mut self, comparison: Comparison, left: Operand, right: Operand) -> Operand {
        self.compute(Scalar::Bool, Operation::Compare(comparison, left, right))
    }

    pub fn select(&mut self, condition: Operand, if_true: Operand, if_false: Operand) -> Operand {
        self.compute(
            self.type_of(if_true),
            Operation::Select(condition, if_true, if_false),
        )
    }

    /// The address `count` steps of `stride` bytes after `address`.
    pub fn advanced(&mut self, address: Address, count: Operand, stride: u32) -> Address {
        if let Some(count) = known_integer(count) {
            // Saturating, so that a huge index stays out of bounds.
            return offset_by(address, count.saturating_mul(stride.into()));
        }
        let count = match self.type_of(count) {
            Scalar::Bool => self.convert(count, Scalar::I32),
            _ => count,
        };
        if known_integer(address.index) == Some(0) {
            return Address {
                index: count,
                scale: stride,
                ..address
            };
        }
        let (before, added, scale) = if address.scale == stride {
            (self.scaled(address.index, 1), self.scaled(count, 1), stride)
        } else {
            (
                self.scaled(address.index, address.scale),
                self.scaled(count, stride),
                1,
            )
        };
        let index = self.binary(Binary::Add, before, added);
        Address {
            index,
            scale,
            ..address
        }
    }

    /// The `I64` distance of `address` from the start of its memory.
    pub fn byte_offset(&mut self, address: Address) -> Operand {
        let scaled = self.scaled(address.index, address.scale);
        match address.offset {
            0 => scaled,
            offset => self.binary(Binary::Add, scaled, constant(Scalar::I64, offset)),
        }
    }

    fn scaled(&mut self, index: Operand, scale: u32) -> Operand {
        let index = self.convert(index, Scalar::I64);
        match scale {
            1 => index,
            _ => self.binary(Binary::Multiply, index, constant(Scalar::I64, scale.into())),
        }
    }
}
