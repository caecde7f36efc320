//! Values as C++ expressions, and the blocks in which floating values are computed.

use bedplate_base::memory::try_push;

use super::emitter::{Emitter, Kind, MEMBER};
use crate::codegen::PURPOSE;
use crate::codegen::value::{Input, LANES, Lanes, Level, Node, Operator, Type, Value, is_uniform};

pub(super) fn type_name(ty: Type, level: Level) -> &'static str {
    let [scalar, vector] = match ty {
        Type::I8 => ["u8", "v8"],
        Type::I16 => ["u16", "v16"],
        Type::I32 => ["u32", "v32"],
        Type::I64 => ["u64", "v64"],
        Type::F32 => ["float", "vf"],
    };
    if level == Level::Lane { vector } else { scalar }
}

pub(super) fn integer_literal(ty: Type, lanes: &Lanes) -> String {
    let numbers = lanes.map(|lane| format!("{}u", ty.unsigned(lane)));
    if is_uniform(lanes) {
        format!("{}({})", type_name(ty, Level::Group), numbers[0])
    } else {
        format!("{}{{{}}}", type_name(ty, Level::Lane), numbers.join(", "))
    }
}

impl Emitter<'_> {
    /// An expression for `value` in the current block, after computing it if need be.
    pub(super) fn name(&mut self, value: Value) -> String {
        match &self.graph[value].node {
            Node::Linear(terms, _) if terms.is_empty() => return self.constant(value),
            Node::Float(_) => return self.constant(value),
            Node::Input(input) => return input_name(*input),
            _ if self.depths[value.index()].is_some() => return self.own_name(value),
            _ => {}
        }
        let (expression, depth) = match self.spill_slot(value) {
            Some(spill_slot) if matches!(self.graph[value].node, Node::Variable(_)) => {
                (spill_slot, self.blocks.len() - 1)
            }
            Some(spill_slot) => (spill_slot, self.place_outside_loops(0)),
            None => {
                assert!(
                    !self.graph[value].pinned,
                    "{value:?} is used where it is not defined"
                );
                (self.expression(value), self.place_of_floating(value))
            }
        };
        self.define_at(depth, value, &expression);
        self.own_name(value)
    }

    /// The same, as a vector if `level` asks for one.
    pub(super) fn at_level(&mut self, value: Value, level: Level) -> String {
        let name = self.name(value);
        if level == Level::Lane && self.levels[value] != Level::Lane {
            format!("splat({name})")
        } else {
            name
        }
    }

    pub(super) fn constant(&self, value: Value) -> String {
        match &self.graph[value].node {
            Node::Float(bits) => format!("FLOAT({bits:#x}u)"),
            _ => integer_literal(self.graph[value].ty, &self.graph.as_linear(value).1),
        }
    }

    /// Names a pinned value in the current block, and saves it if another region needs it.
    pub(super) fn define(&mut self, value: Value, expression: &str) {
        self.define_at(self.blocks.len() - 1, value, expression);
        if let Some(spill_slot) = self.spill_slot(value) {
            self.line(format!("{spill_slot} = {};", self.own_name(value)));
        }
    }

    pub(super) fn spill_slot(&self, value: Value) -> Option<String> {
        let offset = self.spill_slots.get(&value)?;
        Some(format!("*({} *)(frame@ + {offset})", self.type_of(value)))
    }

    pub(super) fn own_name(&self, value: Value) -> String {
        let per_chunk = if self.levels[value] == Level::Group {
            ""
        } else {
            MEMBER
        };
        format!("x{}{per_chunk}", value.0)
    }

    fn define_at(&mut self, depth: usize, value: Value, expression: &str) {
        self.line_at(
            depth,
            &format!(
                "{} {} = {expression};",
                self.type_of(value),
                self.own_name(value)
            ),
        );
        self.attempt(|emitter| try_push(&mut emitter.blocks[depth].named, value, PURPOSE));
        self.depths[value.index()] = Some(depth);
    }

    fn type_of(&self, value: Value) -> &'static str {
        type_name(self.graph[value].ty, self.levels[value])
    }

    /// What its expression mentions has names already.
    fn place_of_floating(&self, value: Value) -> usize {
        if self.levels[value] == Level::Group {
            return self.innermost_group_block();
        }
        let mut mentioned = self.graph.operands(value);
        if self.comparison_in_halves(value).is_some() {
            let terms = (mentioned.iter()).flat_map(|&each| self.graph.as_linear(each).0);
            mentioned = terms.map(|(term, _)| term).collect();
        }
        let needed = mentioned
            .iter()
            .filter_map(|operand| self.depths[operand.index()])
            .max();
        self.place_outside_loops(needed.unwrap_or(0))
    }

    /// The deepest block of the region that is in no more loops than the block at `needed`.
    fn place_outside_loops(&self, needed: usize) -> usize {
        let outermost = needed.max(self.innermost_group_block() + 1);
        let inner = self.blocks[outermost + 1..].iter();
        outermost + inner.take_while(|block| block.kind != Kind::Loop).count()
    }

    fn innermost_group_block(&self) -> usize {
        self.blocks
            .iter()
            .take_while(|block| block.kind == Kind::Group)
            .count()
            - 1
    }

    pub(super) fn expression(&mut self, value: Value) -> String {
        let (graph, level) = (self.graph, self.levels[value]);
        let (operator, operands) = match &graph[value].node {
            Node::Linear(terms, lanes) => return self.sum(graph[value].ty, terms, lanes),
            Node::Apply(operator, operands) => (*operator, &operands[..]),
            other => unreachable!("{other:?} is not computed"),
        };
        if let Some(function) = self.comparison_in_halves(value) {
            let [left, right] = [0, 1].map(|index| self.halves(operands[index]));
            return format!("IN_HALVES({function}, {left}, {right})");
        }
        let has_vector = (operands.iter()).any(|&each| self.levels[each] == Level::Lane);
        let is_first_vector = self.levels[operands[0]] == Level::Lane;
        let mut all_at = |level| {
            let names: Vec<String> = operands
                .iter()
                .map(|&operand| self.at_level(operand, level))
                .collect();
            names
        };
        match operator {
            Operator::Call(function) => format!("{function}({})", all_at(level).join(", ")),
            Operator::VectorCall(function) => {
                let lane = if level == Level::Lane { "" } else { "[0]" };
                format!("{function}({}){lane}", all_at(Level::Lane).join(", "))
            }
            Operator::Infix("<<") => self.with_scalar_right(value, "<<", false),
            // The compiler spreads a scalar operand by itself.
            Operator::Infix(symbol) if has_vector => {
                all_at(Level::Group).join(&format!(" {symbol} "))
            }
            Operator::Infix(symbol) => all_at(level).join(&format!(" {symbol} ")),
            Operator::ShiftRight { signed } => self.with_scalar_right(value, ">>", signed),
            Operator::DivideByConstant { signed } => self.with_scalar_right(value, "/", signed),
            Operator::Select if is_first_vector => {
                format!("select({})", all_at(level).join(", "))
            }
            Operator::Select => {
                let [if_true, if_false] = [1, 2].map(|index| self.at_level(operands[index], level));
                format!("{} ? {if_true} : {if_false}", self.name(operands[0]))
            }
            Operator::Extend { .. } | Operator::Truncate => {
                let mut operand = self.name(operands[0]);
                if operator == (Operator::Extend { signed: true }) {
                    operand = format!("as_signed({operand})");
                }
                match level {
                    Level::Lane => format!("convert<{}>({operand})", self.type_of(value)),
                    _ => format!("{}({operand})", self.type_of(value)),
                }
            }
        }
    }

    /// Its function, if it is a comparison that mentions its operands' terms and not the operands.
    fn comparison_in_halves(&self, value: Value) -> Option<&'static str> {
        let Node::Apply(Operator::Call(function), operands) = &self.graph[value].node else {
            return None;
        };
        (matches!(*function, "equal" | "less_signed" | "less_unsigned")
            && self.levels[value] == Level::Lane
            && operands.iter().all(|&each| self.has_halves(each)))
        .then_some(*function)
    }

    /// Whether it is 64 bits wide, and a scalar plus a constant for each lane.
    fn has_halves(&self, value: Value) -> bool {
        let (terms, _) = self.graph.as_linear(value);
        self.graph[value].ty == Type::I64
            && terms.iter().all(|term| self.levels[term.0] != Level::Lane)
    }

    /// Such a value as two arguments of the prelude's `IN_HALVES`.
    fn halves(&mut self, value: Value) -> String {
        let (terms, lanes) = self.graph.as_linear(value);
        let scalar = self.sum(Type::I64, &terms, &[0; LANES]);
        let half = |numbers: [usize; 4]| {
            let constants = numbers.map(|lane| format!("{}u", Type::I64.unsigned(lanes[lane])));
            format!("(half64{{{}}} + ({scalar}))", constants.join(", "))
        };
        format!("{}, {}", half([0, 1, 4, 5]), half([2, 3, 6, 7]))
    }

    /// For operators that are faster when their right operand is left a scalar.
    fn with_scalar_right(&mut self, value: Value, symbol: &str, signed: bool) -> String {
        let operands = self.graph.operands(value);
        let (left, right) = (
            self.at_level(operands[0], self.levels[value]),
            self.name(operands[1]),
        );
        match signed {
            true => format!(
                "{}(as_signed({left}) {symbol} as_signed({right}))",
                self.type_of(value)
            ),
            false => format!("{left} {symbol} {right}"),
        }
    }

    /// Scalars are added to one another before they are added to vectors.
    pub(super) fn sum(&mut self, ty: Type, terms: &[(Value, i64)], lanes: &Lanes) -> String {
        let (mut scalars, mut vectors) = (Vec::new(), Vec::new());
        for &(term, factor) in terms {
            let mut product = self.name(term);
            if factor != 1 {
                product = format!("{product} * {}", integer_literal(ty, &[factor; LANES]));
            }
            let is_vector = self.levels[term] == Level::Lane;
            if is_vector {
                &mut vectors
            } else {
                &mut scalars
            }
            .push(product);
        }
        if *lanes != [0; LANES] || terms.is_empty() {
            if is_uniform(lanes) {
                &mut scalars
            } else {
                &mut vectors
            }
            .push(integer_literal(ty, lanes));
        }
        if vectors.is_empty() {
            return scalars.join(" + ");
        }
        if !scalars.is_empty() {
            vectors.push(format!("({})", scalars.join(" + ")));
        }
        vectors.join(" + ")
    }
}

fn input_name(input: Input) -> String {
    let axis_name = |axis: u8| ["x", "y", "z"][usize::from(axis)];
    match input {
        Input::GroupPosition(axis) => format!("group.{}", axis_name(axis)),
        Input::GroupCount(axis) => format!("groups.{}", axis_name(axis)),
        Input::GroupSize(axis) => format!("threads.{}", axis_name(axis)),
        Input::ChunkPosition(axis) => format!("chunk_{}@", axis_name(axis)),
        Input::ChunkIndex => "chunk@".to_owned(),
    }
}
