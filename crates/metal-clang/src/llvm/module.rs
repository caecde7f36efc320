//! A module as the parser leaves it.

use std::collections::HashMap;

use super::types::Type;
use crate::files::Line;

/// A module, of whose functions only one is read.
pub struct Module<'a> {
    pub globals: HashMap<&'a str, Global<'a>>,
    /// The first is where the function starts.
    pub blocks: Vec<Block<'a>>,
}

pub struct Global<'a> {
    pub ty: Type,
    pub address_space: u32,
    pub is_constant: bool,
    /// `None` if it is only declared.
    pub initialiser: Option<Value<'a>>,
}

pub struct Block<'a> {
    pub name: &'a str,
    /// Phis come first, and the last leaves the block.
    pub instructions: Vec<Instruction<'a>>,
}

/// Also a constant expression, which has no name.
#[derive(Clone, Debug, Default)]
pub struct Instruction<'a> {
    /// Empty if it has no result.
    pub name: &'a str,
    pub opcode: &'a str,
    /// A comparison's predicate, an atomic's operation, or the function that is called.
    pub detail: &'a str,
    /// The type that it states apart from its operands': of the result, or of what is indexed.
    pub ty: Type,
    pub operands: Vec<Typed<'a>>,
    /// The blocks that it goes to, or for a phi that its operands come from.
    pub labels: Vec<&'a str>,
    /// Of `extractvalue` and `insertvalue`.
    pub indices: Vec<u64>,
    pub alignment: u64,
    /// Line 0 if it is in none of the user's files.
    pub location: Line,
}

#[derive(Clone, Debug)]
pub struct Typed<'a> {
    pub ty: Type,
    pub value: Value<'a>,
    /// What a call states of a pointer, or else 1.
    pub alignment: u64,
}

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Local(&'a str),
    Global(&'a str),
    /// An integer or a float, as its bits. An integer's sign is extended.
    Bits(u64),
    /// All zeros, or a null pointer.
    Zero,
    Undefined,
    Elements(Vec<Typed<'a>>),
    Expression(Box<Instruction<'a>>),
}
