//! The syntax tree: what the source says, before any name is looked up.
//!
//! It lives in an [`Arena`](crate::arena::Arena). Dense source has about one node for each byte, so
//! whatever is large or rare is behind a reference.

use crate::diagnostic::Position;
use crate::types::{AddressSpace, Builtin};

/// A word of the source and where it stands.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a> {
    pub text: &'a str,
    pub at: Position,
}

#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// A `typedef` or a `using`, which the parser has already applied.
    Alias(&'a Name<'a>),
    Record(&'a Record<'a>),
    Function(&'a Function<'a>),
    Constants(&'a [Declaration<'a>]),
}

/// A `struct` or a `union`.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub name: Name<'a>,
    pub is_union: bool,
    pub members: &'a [Declaration<'a>],
}

#[derive(Clone, Copy, Debug)]
pub struct Function<'a> {
    pub name: Name<'a>,
    pub is_kernel: bool,
    /// The `n` of `[[max_total_threads_per_threadgroup(n)]]`.
    pub thread_limit: Option<&'a Expression<'a>>,
    pub result: TypeName<'a>,
    pub parameters: &'a [Parameter<'a>],
    /// The `)` after the parameters, as a slice of the source.
    pub header_end: &'a str,
    /// `None` for a prototype.
    pub body: Option<&'a [Statement<'a>]>,
}

#[derive(Clone, Copy, Debug)]
pub struct Parameter<'a> {
    pub ty: &'a TypeName<'a>,
    /// Empty when the parameter has none.
    pub name: Name<'a>,
    pub attribute: Option<&'a Attribute<'a>>,
}

/// `[[name]]` or `[[name(argument)]]`.
#[derive(Clone, Copy, Debug)]
pub struct Attribute<'a> {
    pub name: Name<'a>,
    pub argument: Option<&'a Expression<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct TypeName<'a> {
    pub at: Position,
    pub space: Option<AddressSpace>,
    /// Of the base type: for a pointer, of what it points to.
    pub is_const: bool,
    pub base: BaseType<'a>,
    pub indirection: Indirection,
}

#[derive(Clone, Copy, Debug)]
pub enum BaseType<'a> {
    Void,
    Auto,
    Builtin(Builtin),
    Record(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Indirection {
    None,
    Pointer,
    Reference,
}

/// One declared name: `float a[2], b;` gives two.
#[derive(Clone, Copy, Debug)]
pub struct Declaration<'a> {
    pub ty: &'a TypeName<'a>,
    pub name: Name<'a>,
    /// Outermost first. `None` is a `[]`, whose length the initialiser gives.
    pub extents: &'a [Option<&'a Expression<'a>>],
    pub initialiser: Option<&'a Expression<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Statement<'a> {
    pub at: Position,
    pub kind: StatementKind<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum StatementKind<'a> {
    Declare(&'a [Declaration<'a>]),
    /// Expressions evaluated for their effects, left to right.
    Evaluate(&'a [Expression<'a>]),
    Block(&'a [Statement<'a>]),
    If(&'a Branch<'a>),
    Loop(&'a Loop<'a>),
    Break,
    Continue,
    Return(Option<&'a Expression<'a>>),
}

/// An `if`.
#[derive(Clone, Copy, Debug)]
pub struct Branch<'a> {
    pub condition: Expression<'a>,
    pub then: Statement<'a>,
    pub otherwise: Option<Statement<'a>>,
}

/// A `for`, a `while` or a `do`.
#[derive(Clone, Copy, Debug)]
pub struct Loop<'a> {
    pub start: Option<Statement<'a>>,
    pub condition: Option<Expression<'a>>,
    pub step: &'a [Expression<'a>],
    pub body: Statement<'a>,
    pub tests_after_body: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Expression<'a> {
    /// Of the operator, where there is one.
    pub at: Position,
    /// The longest path down to a leaf, which bounds every recursion over the tree.
    pub height: u32,
    pub kind: ExpressionKind<'a>,
}

const _: () = assert!(size_of::<Expression>() <= 40 && size_of::<Statement>() <= 32);

#[derive(Clone, Copy, Debug)]
pub enum ExpressionKind<'a> {
    Number(&'a str),
    /// Without the namespaces that qualified it.
    Name(&'a str),
    Prefix(Prefix, &'a Expression<'a>),
    Binary(Infix, &'a Expression<'a>, &'a Expression<'a>),
    /// `=`, or a compound assignment with its operator.
    Assign(Option<Infix>, &'a Expression<'a>, &'a Expression<'a>),
    /// `++` (`Add`) or `--` (`Subtract`).
    Increment {
        operator: Infix,
        target: &'a Expression<'a>,
        yields_old_value: bool,
    },
    Conditional(&'a [Expression<'a>; 3]),
    Index(&'a Expression<'a>, &'a Expression<'a>),
    Member(&'a Expression<'a>, &'a &'a str),
    /// The name, the arguments, and whether the name has `precise::`.
    Call(&'a (&'a str, &'a [Expression<'a>], bool)),
    /// A cast in any spelling, or a constructor.
    Construct(&'a (TypeName<'a>, &'a [Expression<'a>])),
    /// `as_type<T>(value)`.
    Reinterpret(&'a TypeName<'a>, &'a Expression<'a>),
    /// `make_filled_simdgroup_matrix<T, 8, 8>(value)`.
    FilledMatrix(&'a TypeName<'a>, &'a Expression<'a>),
    SizeOf(&'a TypeName<'a>),
    /// `{a, b}`.
    List(&'a [Expression<'a>]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    Plus,
    Minus,
    Not,
    Complement,
    Dereference,
    AddressOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Infix {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
}

impl Infix {
    /// Each operator with its spelling and its precedence; a higher one binds tighter.
    pub const TABLE: [(Self, &'static str, u8); 18] = [
        (Self::Multiply, "*", 10),
        (Self::Divide, "/", 10),
        (Self::Remainder, "%", 10),
        (Self::Add, "+", 9),
        (Self::Subtract, "-", 9),
        (Self::ShiftLeft, "<<", 8),
        (Self::ShiftRight, ">>", 8),
        (Self::Less, "<", 7),
        (Self::LessEqual, "<=", 7),
        (Self::Greater, ">", 7),
        (Self::GreaterEqual, ">=", 7),
        (Self::Equal, "==", 6),
        (Self::NotEqual, "!=", 6),
        (Self::BitAnd, "&", 5),
        (Self::BitXor, "^", 4),
        (Self::BitOr, "|", 3),
        (Self::And, "&&", 2),
        (Self::Or, "||", 1),
    ];

    pub fn spelling(self) -> &'static str {
        Self::TABLE[self as usize].1
    }

    pub fn is_comparison(self) -> bool {
        matches!(Self::TABLE[self as usize].2, 6 | 7)
    }
}

impl<'a> ExpressionKind<'a> {
    /// The direct operands, left to right.
    pub fn operands(self) -> impl Iterator<Item = &'a Expression<'a>> {
        let (fixed, list): (_, &[Expression<'a>]) = match self {
            Self::Number(_) | Self::Name(_) | Self::SizeOf(_) => ([None; 2], &[]),
            Self::Prefix(_, only)
            | Self::Increment { target: only, .. }
            | Self::Member(only, _)
            | Self::FilledMatrix(_, only)
            | Self::Reinterpret(_, only) => ([Some(only), None], &[]),
            Self::Binary(_, left, right)
            | Self::Assign(_, left, right)
            | Self::Index(left, right) => ([Some(left), Some(right)], &[]),
            Self::Conditional(operands) => ([None; 2], operands),
            Self::Call(&(_, list, _)) | Self::Construct(&(_, list)) | Self::List(list) => {
                ([None; 2], list)
            }
        };
        fixed.into_iter().flatten().chain(list)
    }
}
