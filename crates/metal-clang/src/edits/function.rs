//! The text that is being written, and what is known of the function at hand.

use std::collections::{BTreeSet, HashMap};
use std::fmt::{Display, Write};
use std::rc::Rc;

use crate::llvm::{Instruction, Parser, Type, Value};

/// A longer chain of pointers is taken to lead anywhere.
const MAX_LINKS: usize = 64;

/// The attributes of a function that only gives a value.
pub const PURE: &str = "memory(none) nounwind willreturn";
/// The optimiser keeps a call that may not return, and works across one that touches no memory.
pub const KEPT: &str = "memory(none) nounwind";

pub struct Editor<'a> {
    pub text: &'a str,
    pub parser: Parser<'a>,
    /// The line at hand.
    pub line: &'a str,
    /// The variables of this function, and the instructions that make a pointer from another.
    pointers: HashMap<&'a str, Rc<Instruction<'a>>>,
    /// The members of structs that any function names, once they are needed.
    pub named_members: Option<Vec<(Type, u64)>>,
    out: String,
    /// What the new instructions call.
    functions: BTreeSet<String>,
    names: usize,
}

/// What can be told of a pointer without leaving its function.
#[derive(Default)]
pub struct Origin<'a> {
    /// What it was last said to point to.
    pub ty: Option<Type>,
    /// Whether it is into a buffer or threadgroup memory.
    pub is_shared: bool,
    /// The variable that it is into, with its size.
    pub variable: Option<(&'a str, u64)>,
    /// Its offset is this and the sum of `indices`, each by its stride.
    pub offset: i64,
    pub indices: Vec<(&'a str, u64)>,
}

impl<'a> Editor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            parser: Parser::new(text),
            line: "",
            pointers: HashMap::new(),
            named_members: None,
            out: String::with_capacity(2 * text.len()),
            functions: BTreeSet::new(),
            names: 0,
        }
    }

    /// Goes on to `line`, and gives its instruction if it has one.
    pub fn read(&mut self, line: &'a str) -> Option<Rc<Instruction<'a>>> {
        self.line = line;
        if line == "}" {
            self.pointers.clear();
        }
        let is_other_call = line.contains(" call ") && !line.contains(" @llvm.mem");
        if !line.starts_with("  ") || is_other_call {
            return None;
        }
        let instruction = Rc::new(self.parser.instruction_in(line)?);
        if matches!(
            instruction.opcode,
            "alloca" | "getelementptr" | "addrspacecast"
        ) {
            self.pointers
                .insert(instruction.name, Rc::clone(&instruction));
        }
        Some(instruction)
    }

    pub fn keep_line(&mut self) {
        self.out.extend([self.line, "\n"]);
    }

    /// Writes an instruction that has the position of the line at hand.
    pub fn write(&mut self, instruction: impl Display) {
        let _ = writeln!(self.out, "  {instruction}{}", position_of(self.line));
    }

    /// Writes one that has a result, and gives its name, which starts with `prefix`.
    pub fn value(&mut self, prefix: &str, instruction: impl Display) -> String {
        self.names += 1;
        let name = format!("{prefix}.{}", self.names);
        self.write(format_args!("{name} = {instruction}"));
        name
    }

    /// Adds a declaration or a definition to the module, once.
    pub fn require(&mut self, function: String) {
        self.functions.insert(function);
    }

    pub fn finish(mut self) -> String {
        for function in &self.functions {
            self.out.extend([function, "\n"]);
        }
        self.out
    }

    pub fn origin(&self, pointer: &Value<'a>) -> Origin<'a> {
        let (mut origin, mut pointer) = (Origin::default(), pointer);
        for _ in 0..MAX_LINKS {
            let maker = match pointer {
                Value::Local(name) => self.pointers.get(name).map(|maker| &**maker),
                Value::Expression(maker) => Some(&**maker),
                _ => None,
            };
            let Some(maker) = maker else { break };
            match maker.opcode {
                "alloca" => {
                    origin.ty.get_or_insert_with(|| maker.ty.clone());
                    origin.variable = Some((maker.name, maker.ty.bytes()));
                    break;
                }
                "getelementptr" if origin.add_indices(maker).is_some() => {}
                "addrspacecast" => origin.is_shared = true,
                _ => break,
            }
            let Some(base) = maker.operands.first() else {
                break;
            };
            pointer = &base.value;
        }
        origin
    }
}

impl<'a> Origin<'a> {
    fn add_indices(&mut self, instruction: &Instruction<'a>) -> Option<()> {
        let mut ty = Type::array(instruction.ty.clone(), 1);
        for index in instruction.operands.get(1..)? {
            ty = match index.value {
                Value::Bits(index) => {
                    let (offset, _, member) = ty.member(index)?;
                    self.offset = self.offset.wrapping_add(offset as i64);
                    member.clone()
                }
                Value::Local(name) if index.ty == Type::Integer(64) => {
                    let element = ty.element()?;
                    self.indices.push((name, element.bytes()));
                    element.clone()
                }
                _ => return None,
            };
        }
        self.ty.get_or_insert(ty);
        Some(())
    }
}

/// The part of an instruction's line that says where it is in the source, with its comma.
pub fn position_of(line: &str) -> &str {
    line.find(", !dbg ").map_or("", |start| {
        let length = line[start + 1..].find(',');
        &line[start..length.map_or(line.len(), |length| start + 1 + length)]
    })
}

/// LLVM's name for an integer or float type.
pub fn type_name(ty: &Type) -> Option<String> {
    Some(match ty {
        Type::Integer(bits) => format!("i{bits}"),
        Type::Half => "half".into(),
        Type::BFloat => "bfloat".into(),
        Type::Float => "float".into(),
        _ => return None,
    })
}
