//! The typed IR: what the front end produces and the CPU devices run.
//!
//! A kernel is the program of one thread: three-address statements over mutable scalar registers,
//! inside structured control flow. The front end removes everything else.
//!
//! - A vector is one register per component, and a vector access is one access per component, in
//!   rising order. Compute all components of a store before storing the first.
//! - Helper calls are inlined, so there is no recursion. `return`, `break` and `continue` are each
//!   an [`Action::Break`] of an enclosing [`Action::Block`].
//! - `&&`, `||` and `?:` on scalars are an [`Action::If`], so the side not taken touches no memory.
//!   Where neither side can fault or has an effect, they are an [`Operation::Select`].
//! - A pointer is a [`Memory`] known at compile time and a byte offset. A pointer cast changes only
//!   the type of later accesses. A variable whose address is taken is a [`Space::Thread`] memory.
//! - Every implicit conversion, C's integer promotions among them, is an explicit
//!   [`Operation::Convert`]. Operands have exactly the types that each item below states.
//!
//! A register is first written, or made unwritten, in the list of statements that holds all its uses.
//!
//! Every operation is total, and the devices agree bit for bit except where an item says otherwise.
//! The sign and payload of a NaN that an operation produces are unspecified.
//!
//! Threads are numbered `x + size.x * (y + size.y * z)`, and each run of [`SIMD_WIDTH`] numbers is
//! a SIMD group, of which the last may be short. Those that take different sides of a branch, or
//! leave a loop at different times, meet again after it. Threads are ordered by barriers. Besides,
//! the lanes of a SIMD group access buffers in lockstep: all finish one access before any starts
//! the next.
//!
//! These are faults, which `checked` reports and `native` does not look for: an access that is out
//! of bounds or not aligned to its scalar's size, a race, and a threadgroup barrier or a matrix
//! operation that only some of the threads concerned reach. Reading what was never written gives an
//! unspecified value and never traps.
//!
//! Metal promises less than this. A [`Check`], a barrier's flags, and the operations that have a
//! [plain](Operation::plain) form say where. Only `strict` looks at them.

/// Threads in a SIMD group.
pub const SIMD_WIDTH: u32 = 32;
/// The maximum number of threads in a threadgroup.
pub const MAX_GROUP_THREADS: u32 = 1024;
/// Rows, and columns, of a SIMD group's matrix.
pub const MATRIX_SIDE: u32 = 8;
/// How deep `If`, `Loop` and `Block` may nest, which is what lets devices recurse over a kernel.
pub const MAX_DEPTH: usize = 200;
/// The name of a register that is never set because it stands for a constant such as `1 / 0`.
pub const UNDEFINED_CONSTANT: &str = "undefined constant";

/// One entry point, with all that it calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kernel {
    /// Its name in the source. Names are for messages and never reach generated code.
    pub name: String,
    /// Its `[[max_total_threads_per_threadgroup]]`, if it declares one.
    pub thread_limit: Option<u32>,
    /// The work of lowering it, which bounds the memory that it takes: one for each statement
    /// here, and for each statement and expression of the source with helpers inlined.
    pub operations: u32,
    /// Indexed by [`Register`].
    pub registers: Vec<RegisterInfo>,
    /// Indexed by [`MemoryId`].
    pub memories: Vec<Memory>,
    /// Indexed by [`Matrix::array`].
    pub matrices: Vec<MatrixArray>,
    /// What each thread runs.
    pub body: Vec<Statement>,
}

impl Kernel {
    /// The type of `operand`.
    #[inline]
    pub fn type_of(&self, operand: Operand) -> Scalar {
        match operand {
            Operand::Register(register) => self.registers[register.0 as usize].scalar,
            Operand::Constant(scalar, _) => scalar,
        }
    }

    /// The memory that `id` names.
    #[inline]
    pub fn memory(&self, id: MemoryId) -> &Memory {
        &self.memories[id.0 as usize]
    }

    /// The bytes of threadgroup memory that the kernel declares, without padding.
    pub fn threadgroup_bytes(&self) -> u64 {
        let bytes = |memory: &Memory| match memory.space {
            Space::Threadgroup { bytes } => u64::from(bytes),
            _ => 0,
        };
        self.memories.iter().map(bytes).sum()
    }
}

/// A place in the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The line, from 1. LF, CRLF and CR each end one. The lines of any included files are numbered
    /// on from the source's last.
    pub line: u32,
    /// The column, in characters from 1, or 0 if it is not known.
    pub column: u32,
}

/// The type of a value. In memory all are little-endian, and a `Bool` is a byte that is stored as
/// 0 or 1 and loads as true unless it is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// `bool`.
    Bool,
    /// `char`.
    I8,
    /// `uchar`.
    U8,
    /// `short`.
    I16,
    /// `ushort`.
    U16,
    /// `int`.
    I32,
    /// `uint`.
    U32,
    /// `long`.
    I64,
    /// `ulong`.
    U64,
    /// `half`.
    F16,
    /// `bfloat`.
    BF16,
    /// `float`.
    F32,
}

impl Scalar {
    /// Its size in memory.
    #[inline]
    pub fn bytes(self) -> u32 {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 => 8,
        }
    }

    /// True for `half`, `bfloat` and `float`.
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32)
    }

    /// True for the eight integer types, and not for `Bool`.
    #[inline]
    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    /// True for the four signed integer types.
    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }
}

/// A thread's own scalar variable, which may be written any number of times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Register(pub u32);

/// The type and name of a register.
#[derive(Clone, Debug, PartialEq)]
pub struct RegisterInfo {
    /// Its type, which never changes.
    pub scalar: Scalar,
    /// The source variable that it holds, or `None` for an intermediate value.
    pub name: Option<Box<str>>,
}

/// An input of a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// The register's current value.
    Register(Register),
    /// A value as its bits in memory, extended with zeros: `I8` -1 is 0xff and `F16` 1 is 0x3c00.
    Constant(Scalar, u64),
}

/// An index into [`Kernel::memories`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryId(pub u32);

/// Untyped bytes that a kernel can address.
#[derive(Clone, Debug, PartialEq)]
pub struct Memory {
    /// The parameter or variable in the source.
    pub name: Box<str>,
    /// Where it is declared.
    pub position: Position,
    /// Which threads share it.
    pub space: Space,
}

/// Where a memory lives.
#[derive(Clone, Debug, PartialEq)]
pub enum Space {
    /// What the launch binds to `[[buffer(slot)]]`: a buffer, or the block of packed scalars in the
    /// slot after the buffers. Buffers may overlap. One that is not `writable` is never stored to.
    Buffer {
        /// The `n` of `[[buffer(n)]]`.
        slot: u32,
        /// False for `constant` and `const device` parameters.
        writable: bool,
    },
    /// A `constant` table at program scope, with its contents. It is never stored to.
    Table(Vec<u8>),
    /// One per threadgroup, wherever it is declared.
    Threadgroup {
        /// The size of each copy.
        bytes: u32,
    },
    /// One per thread.
    Thread {
        /// The size of each copy.
        bytes: u32,
    },
}

/// The byte `index * scale + offset` of a memory, computed in 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// What is addressed.
    pub memory: MemoryId,
    /// Of any integer type, extended as that type is. Fold literals into a constant.
    pub index: Operand,
    /// Bytes per step of `index`.
    pub scale: u32,
    /// Bytes added, such as a vector component's.
    pub offset: i64,
}

/// `length` matrices that each SIMD group has for itself. A lone matrix is an array of one.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixArray {
    /// The variable in the source.
    pub name: Box<str>,
    /// A float type.
    pub element: Scalar,
    /// The number of matrices.
    pub length: u32,
}

/// One matrix of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrix {
    /// An index into [`Kernel::matrices`].
    pub array: u32,
    /// Of any integer type.
    pub index: Operand,
}

/// Names an [`Action::Block`]. No two blocks of a kernel share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label(pub u32);

/// An action and the source that it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// Where it is in the source, for reports.
    pub position: Position,
    /// What it does.
    pub action: Action,
}

/// What a statement does.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Sets a register. The result has the register's type, and it may be one of the operands.
    Assign(Register, Operation),
    /// Writes a value, of its own type, to memory.
    Store(Address, Operand),
    /// Makes a register unwritten again: a declaration with no initialiser was reached.
    UndefRegister(Register),
    /// The same for a [`Space::Thread`] memory.
    UndefMemory(MemoryId),
    /// Runs one side, by a `Bool`.
    If {
        /// A `Bool`.
        condition: Operand,
        /// What runs if it is true.
        then: Vec<Statement>,
        /// What runs if it is false.
        otherwise: Vec<Statement>,
    },
    /// Runs `head`, ends if the `Bool` `condition` is false, runs `body`, and starts again.
    ///
    /// A `for` has its step last in `body`; a `do` has its body in `head`. For `continue`, wrap the
    /// source's body in a block; for `break`, wrap the loop in one.
    Loop {
        /// What runs before each test.
        head: Vec<Statement>,
        /// A `Bool`, read after `head`.
        condition: Operand,
        /// What runs after each test that passes.
        body: Vec<Statement>,
    },
    /// Runs `body` once.
    Block {
        /// The target of the [`Action::Break`]s inside.
        label: Label,
        /// The statements inside.
        body: Vec<Statement>,
    },
    /// Goes to the end of the enclosing block with this label, through any loops on the way.
    Break(Label),
    /// Orders all memory accesses of the threads in the scope, whatever flags the source gave.
    /// Threads that have returned from the kernel are not waited for.
    Barrier(Barrier),
    /// Done once for a SIMD group. All its threads reach it together, with equal operands.
    Matrix(Box<MatrixAction>),
    /// Reads and changes memory in one step, which no other thread's atomic comes between.
    Atomic(Box<Atomic>),
    /// Changes no value.
    Check(Check),
}

/// What a kernel must meet, or may rely on, by Metal's own rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// The access that follows needs this address to be a multiple of so many bytes, a power of two.
    Aligned(Address, u32),
    /// The access that follows indexes an array of this length, which is a part of its memory.
    Within(Operand, u32),
    /// `atomic_thread_fence` with an order other than relaxed.
    Fence(FenceScope, MemoryFlags),
}

/// The threads with which a fence may synchronise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FenceScope {
    /// `thread_scope_simdgroup`.
    SimdGroup,
    /// `thread_scope_threadgroup`.
    Threadgroup,
    /// `thread_scope_device`.
    Device,
}

/// A call of `threadgroup_barrier` or `simdgroup_barrier`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier {
    /// The threads that wait for one another.
    pub scope: BarrierScope,
    /// `None` if the source has no barrier here, and the front end added one to keep lanes in step.
    pub flags: Option<MemoryFlags>,
}

/// The memory that a `mem_flags` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryFlags {
    /// `mem_device`.
    pub device: bool,
    /// `mem_threadgroup`.
    pub threadgroup: bool,
}

impl MemoryFlags {
    /// Flags that are not a constant are taken to name all memory.
    pub fn of(flags: Operand) -> Self {
        let bits = match flags {
            Operand::Constant(_, bits) => bits,
            Operand::Register(_) => u64::MAX,
        };
        Self {
            device: bits & 1 != 0,
            threadgroup: bits & 2 != 0,
        }
    }
}

/// An atomic access to a buffer or to threadgroup memory. It orders no other access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// The type of the value and of each operand: `F32`, or an integer of 8, 32 or 64 bits.
    pub scalar: Scalar,
    /// Where the value from before is left, in a [`Space::Thread`] memory. Its index is a constant.
    pub old: Address,
    /// Where the value is.
    pub address: Address,
    /// What becomes of the value.
    pub operation: AtomicOperation,
}

/// What an [`Atomic`] does. The lanes of a SIMD group take turns, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOperation {
    /// Leaves it as it is.
    Load,
    /// Replaces it.
    Exchange(Operand),
    /// Replaces it by `old operator operand`: `Add`, `Subtract`, `And`, `Or`, `Xor`, `Min` or `Max`.
    Update(Binary, Operand),
    /// Replaces it if it equals `expected`. The type is an integer.
    CompareExchange {
        /// What it must be.
        expected: Operand,
        /// What it then becomes.
        desired: Operand,
    },
}

/// Which threads a barrier synchronises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierScope {
    /// The threads of one SIMD group that reach it together, which need not be all of them.
    SimdGroup,
    /// The whole threadgroup.
    Threadgroup,
}

/// How a register gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// An operand of the result's type.
    Copy(Operand),
    /// `Copy`, whose result counts as written even if the operand never was. It is for padding.
    Freeze(Operand),
    /// A `U32` that describes the thread or the launch.
    Builtin(Builtin),
    /// Reads the result's type from memory.
    Load(Address),
    /// Changes type, keeping the value where possible.
    ///
    /// Integer to integer wraps. Float to integer drops the fraction and saturates, and NaN gives 0
    /// (Rust's `as`). To a float type, the value is rounded to `F32` and then to that type. To
    /// `Bool` is `!= 0`, and from `Bool` is 0 or 1.
    Convert(Operand),
    /// The same bits as another type of the same size. Neither is `Bool`.
    Bitcast(Operand),
    /// The operand has the result's type.
    Unary(Unary, Operand),
    /// Both operands have the result's type.
    Binary(Binary, Operand, Operand),
    /// A `Bool` from two operands of one type. With a NaN, only `NotEqual` is true.
    Compare(Comparison, Operand, Operand),
    /// `Select(condition, if_true, if_false)`, where the condition is a `Bool`.
    Select(Operand, Operand, Operand),
    /// `a * b + c` on a float type: one fused `F32` operation, then rounded to that type.
    ///
    /// It is `fma`. Metal also contracts expressions, so the front end uses it for an `F16` sum with
    /// a product as one side (the left, if both are). It contracts nothing else.
    MultiplyAdd(Operand, Operand, Operand),
    /// `Shuffle(kind, value, amount)`: `value` as another lane of the SIMD group has it.
    ///
    /// The amount is a `U32`. A lane outside the SIMD group, or beyond the threadgroup's last
    /// thread, gives the caller's own value. A lane that exists but does not reach the shuffle with
    /// the caller gives an unspecified one. A shuffle is not a barrier.
    Shuffle(Shuffle, Operand, Operand),
    /// Folds the operand over the lanes of the SIMD group that reach this together, lowest first.
    ///
    /// The operator is `Add`, `Multiply`, `Min`, `Max`, `And`, `Or` or `Xor`. Floats are folded in
    /// `F32` and rounded to the result's type once.
    Reduce(Binary, Operand),
    /// `Unary` on `F32`, for which Apple's fast math has a formula that fails on some operands.
    FastUnary(Unary, Operand),
    /// The same for `Binary`.
    FastBinary(Binary, Operand, Operand),
    /// `Divide` or `Remainder` on integers, whose divisor may be 0. Metal defines no result for that.
    Division(Binary, Operand, Operand),
    /// A `U32` modulo [`SIMD_WIDTH`]: the lane of a shuffle. Metal defines no larger one.
    Lane(Operand),
}

/// A value that the launch supplies. The number is the axis: 0, 1 or 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// `threadgroup_position_in_grid`. The front end derives `thread_position_in_grid`.
    GroupPosition(u8),
    /// `threadgroups_per_grid`.
    GroupCount(u8),
    /// `thread_position_in_threadgroup`.
    ThreadPosition(u8),
    /// `threads_per_threadgroup`.
    GroupSize(u8),
    /// `thread_index_in_threadgroup`. The front end derives the lane and the SIMD group from it.
    ThreadIndex,
}

/// An operator with one operand.
///
/// `F16` and `BF16` are computed in `F32` and rounded after every operation. All rounding is to
/// nearest, ties to even; overflow gives infinity; subnormal numbers are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// Integers, wrapping, and floats.
    Negate,
    /// Integers, wrapping, and floats.
    Abs,
    /// Integers, bit by bit, and `Bool`.
    Not,
    // Integers, within their own width. Zero has as many leading and trailing zeros as bits.
    /// `popcount`.
    CountOnes,
    /// `clz`.
    LeadingZeros,
    /// `ctz`.
    TrailingZeros,
    // Floats, exact.
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds towards zero.
    Trunc,
    /// To the nearest whole number, ties to even.
    Rint,
    /// To the nearest whole number, ties away from zero.
    Round,
    /// The square root.
    Sqrt,
    /// 1 divided by the rounded square root.
    Rsqrt,
    // Floats, as in C, and within 4 units in the last place of `F32`: the devices may differ.
    /// C's `exp`.
    Exp,
    /// C's `exp2`.
    Exp2,
    /// C's `exp10`.
    Exp10,
    /// C's `log`.
    Log,
    /// C's `log2`.
    Log2,
    /// C's `log10`.
    Log10,
    /// C's `sin`.
    Sin,
    /// C's `cos`.
    Cos,
    /// C's `tan`.
    Tan,
    /// C's `asin`.
    Asin,
    /// C's `acos`.
    Acos,
    /// C's `atan`.
    Atan,
    /// C's `sinh`.
    Sinh,
    /// C's `cosh`.
    Cosh,
    /// C's `tanh`.
    Tanh,
    /// C's `asinh`.
    Asinh,
    /// C's `acosh`.
    Acosh,
    /// C's `atanh`.
    Atanh,
}

/// An operator with two operands. Integers wrap, and floats round as for [`Unary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    // Integers and floats.
    /// `a + b`.
    Add,
    /// `a - b`.
    Subtract,
    /// `a * b`.
    Multiply,
    /// For integers, towards zero. `x / 0` is 0, and `MIN / -1` is `MIN`.
    Divide,
    /// For integers `x - (x / y) * y`, so `x % 0` is `x`. For floats, C's `fmod`.
    Remainder,
    /// `if b < a || a is NaN { b } else { a }`.
    Min,
    /// `if b > a || a is NaN { b } else { a }`.
    Max,
    // Integers and `Bool`.
    /// `a & b`.
    And,
    /// `a | b`.
    Or,
    /// `a ^ b`.
    Xor,
    /// Integers. The count is taken modulo the type's width in bits.
    ShiftLeft,
    /// As `ShiftLeft`, copying the sign of a signed type.
    ShiftRight,
    /// Floats, exact.
    CopySign,
    // Floats, as in C, and within 4 units in the last place of `F32`: the devices may differ.
    /// C's `pow`.
    Pow,
    /// C's `atan2`.
    Atan2,
}

/// How two values are compared. For `Bool`, false is less than true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `==`.
    Equal,
    /// `!=`.
    NotEqual,
    /// `<`.
    Less,
    /// `<=`.
    LessEqual,
    /// `>`.
    Greater,
    /// `>=`.
    GreaterEqual,
}

/// Which lane a shuffle reads, given the caller's lane and the amount. Nothing wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shuffle {
    /// `amount`; also `simd_broadcast`.
    Lane,
    /// `lane + amount`.
    Down,
    /// `lane - amount`.
    Up,
    /// `lane ^ amount`.
    Xor,
}

/// Where a matrix lies in a memory that is not a thread's own.
///
/// Element (row, column) is `row * stride + column` elements after `start`, or
/// `column * stride + row` if `transposed`. The front end adds the source's origin to `start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The first element, which has the matrix's element type.
    pub start: Address,
    /// An `I64`.
    pub stride: Operand,
    /// A `Bool`.
    pub transposed: Operand,
}

/// An operation on 8x8 matrices. The target may be one of the inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixAction {
    /// Sets every element, or with `diagonal` the diagonal and the rest to zero. The value has the
    /// element type.
    Fill {
        /// The matrix that is written.
        target: Matrix,
        /// The value of the elements.
        value: Operand,
        /// Whether only the diagonal takes the value.
        diagonal: bool,
    },
    /// Copies between matrices of one element type.
    Copy {
        /// The matrix that is written.
        target: Matrix,
        /// The matrix that is read.
        source: Matrix,
    },
    /// Reads a matrix from memory.
    Load {
        /// The matrix that is written.
        target: Matrix,
        /// Where its elements are in memory.
        tile: Tile,
    },
    /// Writes a matrix to memory.
    Store {
        /// The matrix that is read.
        source: Matrix,
        /// Where its elements are in memory.
        tile: Tile,
    },
    /// `left * right + addend`, of any element types. Each element starts from the addend's (or
    /// zero), takes its eight products in order in `F32`, and is rounded to the target's type once.
    /// A device may fuse each step, which changes nothing when both factors are `F16`.
    Multiply {
        /// The matrix that is written.
        target: Matrix,
        /// The left factor.
        left: Matrix,
        /// The right factor.
        right: Matrix,
        /// What is added to the product, if anything.
        addend: Option<Matrix>,
    },
}
