//! The values of a kernel, each computed for all the threads of a chunk at once.
//!
//! Equal expressions are one value. Most integer expressions *float*: they have no place in the
//! program, and are recomputed wherever they are needed, which keeps indices out of memory across
//! barriers. Everything else is *pinned* to the instruction that defines it.

mod division;
mod integers;

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bedplate_base::error::Result;
use bedplate_base::memory::{try_grow, try_grow_map};
use smallvec::SmallVec;

use crate::codegen::PURPOSE;
use crate::codegen::instructions::{Access, Instruction};
use crate::codegen::value::{Input, Level, Node, Operator, Range, Type, Value};

/// A taller expression is pinned, which bounds recursion over floating values.
const MAX_FLOATING_HEIGHT: u8 = 16;
/// So is one with more nodes, which bounds what each region recomputes for one use.
const MAX_FLOATING_SIZE: u16 = 4096;

/// How a value is computed, and what is known about it.
#[derive(Debug)]
pub struct ValueInfo {
    pub node: Node,
    pub ty: Type,
    pub range: Range,
    pub pinned: bool,
    /// Low bits known to be zero.
    zero_bits: u32,
    height: u8,
    size: u16,
    /// The innermost scope that the value needs.
    scope: Scope,
}

/// The body of a branch or of a loop. An inner one has a higher number than those around it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope(u32);

/// All values, and the instructions of the scopes that are being built.
pub struct Graph {
    values: Vec<ValueInfo>,
    /// By a hash of the type and the node, which is a tenth of their size.
    interned: HashMap<u64, Value>,
    open: Vec<(Scope, Vec<Instruction>)>,
    scopes_made: u32,
}

impl std::ops::Index<Value> for Graph {
    type Output = ValueInfo;

    fn index(&self, value: Value) -> &ValueInfo {
        &self.values[value.index()]
    }
}

impl Graph {
    pub fn new() -> Self {
        Self {
            values: Vec::new(),
            interned: HashMap::new(),
            open: vec![(Scope(0), Vec::new())],
            scopes_made: 1,
        }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Makes room for `count` more values, since adding one cannot fail.
    pub fn make_room(&mut self, count: usize) -> Result<()> {
        try_grow(&mut self.values, count, PURPOSE)?;
        try_grow_map(&mut self.interned, count, PURPOSE)
    }

    /// The values that `value` is computed from, all of them older.
    pub fn operands(&self, value: Value) -> SmallVec<[Value; 4]> {
        operands(&self[value].node)
    }

    /// The bytes that each lane of `access` covers.
    pub fn access_bytes(&self, access: &Access) -> u32 {
        self[access.values[0]].ty.bytes() * access.values.len() as u32
    }

    pub fn open_scope(&mut self) {
        self.open.push((Scope(self.scopes_made), Vec::new()));
        self.scopes_made += 1;
    }

    pub fn close_scope(&mut self) -> Vec<Instruction> {
        self.open.pop().expect("a scope is open").1
    }

    pub fn scope(&self) -> Scope {
        self.open.last().expect("a scope is open").0
    }

    pub fn is_open(&self, scope: Scope) -> bool {
        self.open
            .binary_search_by_key(&scope, |open| open.0)
            .is_ok()
    }

    /// False once a scope that `value` needs has closed.
    pub fn is_visible(&self, value: Value) -> bool {
        self.is_open(self[value].scope)
    }

    /// The instructions of the innermost scope.
    pub fn instructions(&mut self) -> &mut Vec<Instruction> {
        &mut self.open.last_mut().expect("a scope is open").1
    }

    pub fn float(&mut self, number: f32) -> Value {
        let whole = number.fract() == 0.0 && number.abs() < 1e9;
        let range = whole.then(|| Range::new(number as i64, number as i64));
        self.intern(Type::F32, Node::Float(number.to_bits()), range, 0)
    }

    pub fn input(&mut self, input: Input, range: Range) -> Value {
        self.intern(Type::I32, Node::Input(input), Some(range), 0)
    }

    /// An operation as it stands, with no simplification.
    pub fn apply(&mut self, ty: Type, operator: Operator, operands: &[Value]) -> Value {
        self.apply_within(ty, operator, operands, None)
    }

    /// The same, with what is known of the result.
    pub fn apply_within(
        &mut self,
        ty: Type,
        operator: Operator,
        operands: &[Value],
        range: Option<Range>,
    ) -> Value {
        self.intern(ty, Node::Apply(operator, operands.into()), range, 0)
    }

    /// The operand of `value`, if it is `operator` applied to one.
    pub fn operand_of(&self, value: Value, operator: Operator) -> Option<Value> {
        match &self[value].node {
            Node::Apply(applied, operands) if *applied == operator => Some(operands[0]),
            _ => None,
        }
    }

    /// The `I32` that `value` extends, and whether it is taken as signed.
    pub fn extended_i32(&self, value: Value) -> Option<(Value, bool)> {
        [true, false].into_iter().find_map(|signed| {
            let word = self.operand_of(value, Operator::Extend { signed })?;
            (self[word].ty == Type::I32).then_some((word, signed))
        })
    }

    /// A value that is never merged with an equal one, and that belongs to the innermost scope.
    pub fn fresh(&mut self, ty: Type, node: Node) -> Value {
        self.push(ValueInfo {
            node,
            ty,
            range: ty.full_range(),
            pinned: true,
            zero_bits: 0,
            height: 0,
            size: 1,
            scope: self.scope(),
        })
    }

    /// A variable that holds `value` after its scope has closed.
    pub fn live_out_variable(&mut self, value: Value) -> Value {
        self.fresh(self[value].ty, Node::Variable(Level::Chunk))
    }

    /// Lets a variable be one for the whole group, if all that it is set to is.
    pub fn allow_group_level(&mut self, variable: Value) {
        self.values[variable.index()].node = Node::Variable(Level::Group);
    }

    fn intern(&mut self, ty: Type, node: Node, range: Option<Range>, zero_bits: u32) -> Value {
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((ty, &node));
        if let Some(&value) = self.interned.get(&key)
            && (self[value].ty, &self[value].node) == (ty, &node)
            && self.is_visible(value)
        {
            return value;
        }
        let operands = operands(&node);
        let height = operands.iter().map(|&operand| self[operand].height).max();
        let height = height.map_or(0, |height| height + 1);
        let size = operands
            .iter()
            .map(|&operand| self[operand].size)
            .fold(1, u16::saturating_add);
        let is_large = height > MAX_FLOATING_HEIGHT || size > MAX_FLOATING_SIZE;
        let uses_floats = ty == Type::F32
            || operands
                .iter()
                .any(|&operand| self[operand].ty == Type::F32);
        let pinned = matches!(node, Node::Apply(..)) && (uses_floats || is_large);
        let needed = operands.iter().map(|&operand| self[operand].scope).max();
        let full = ty.full_range();
        let value = self.push(ValueInfo {
            node,
            ty,
            range: range.filter(|range| range.within(full)).unwrap_or(full),
            pinned,
            zero_bits: zero_bits.min(ty.bits()),
            height: if pinned { 0 } else { height },
            size: if pinned { 1 } else { size },
            scope: if pinned {
                self.scope()
            } else {
                needed.unwrap_or_default()
            },
        });
        if pinned {
            self.instructions().push(Instruction::Define(value));
        }
        self.interned.insert(key, value);
        value
    }

    fn push(&mut self, info: ValueInfo) -> Value {
        self.values.push(info);
        Value(self.values.len() as u32 - 1)
    }
}

fn operands(node: &Node) -> SmallVec<[Value; 4]> {
    match node {
        Node::Linear(terms, _) => terms.iter().map(|term| term.0).collect(),
        Node::Apply(_, operands) => operands.iter().copied().collect(),
        Node::Loaded(address) => [*address].into_iter().collect(),
        Node::Float(_) | Node::Input(_) | Node::Variable(_) => SmallVec::new(),
    }
}
