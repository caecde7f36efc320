//! From text to a [`Module`]. opt writes each instruction and definition on one line.

use std::collections::HashMap;
use std::rc::Rc;

use bedplate_base::error::{Result, error};
use bedplate_base::memory::excerpt;
use bedplate_metal_language::evaluate::from_float;
use bedplate_metal_language::ir::Scalar;

use super::lexer::Lexer;
use super::locations::Metadata;
use super::module::{Block, Global, Instruction, Module, Typed, Value};
use super::types::Type;

/// Types and constants inside one another.
const MAX_DEPTH: u32 = 200;

const CASTS: [&str; 13] = [
    "trunc",
    "zext",
    "sext",
    "fptrunc",
    "fpext",
    "fptoui",
    "fptosi",
    "uitofp",
    "sitofp",
    "ptrtoint",
    "inttoptr",
    "bitcast",
    "addrspacecast",
];

/// Reads the globals of `text`, and its function `entry`.
pub fn parse<'a>(text: &'a str, entry: &str) -> Result<Module<'a>> {
    let (metadata, mut parser) = (Metadata(definitions(text, '!')), Parser::new(text));
    let mut module = Module {
        globals: HashMap::new(),
        blocks: Vec::new(),
    };
    let (header, mut is_in_entry) = (format!(" @{entry}("), false);
    let mut locations = HashMap::new();
    for line in text.lines() {
        parser.tokens = Lexer(line);
        let unexpected = || {
            error!(
                Compile,
                "clang wrote LLVM IR that bedplate cannot read: {}",
                excerpt(line.trim())
            )
        };
        let first = parser.tokens.peek();
        if line.starts_with('@') {
            module
                .globals
                .insert(first, parser.global().ok_or_else(unexpected)?);
        } else if first == "define" || line == "}" {
            is_in_entry = line.contains(&header);
        } else if !is_in_entry || first.is_empty() {
        } else if !line.starts_with(' ') {
            module.blocks.push(Block {
                name: first,
                instructions: Vec::new(),
            });
        } else {
            let mut instruction = parser.instruction().ok_or_else(unexpected)?;
            if let Some((_, rest)) = line.rsplit_once(", !dbg ") {
                let node = Lexer(rest).next();
                instruction.location = *locations
                    .entry(node)
                    .or_insert_with(|| metadata.location(node));
            }
            module
                .blocks
                .last_mut()
                .ok_or_else(unexpected)?
                .instructions
                .push(instruction);
        }
    }
    Ok(module)
}

/// The text of each definition whose name starts with `sigil`.
fn definitions(text: &str, sigil: char) -> HashMap<&str, &str> {
    let lines = text.lines().filter(|line| line.starts_with(sigil));
    lines.filter_map(|line| line.split_once(" = ")).collect()
}

/// Reads single lines of a module.
pub struct Parser<'a> {
    tokens: Lexer<'a>,
    /// The text of each named type.
    definitions: HashMap<&'a str, &'a str>,
    named: HashMap<&'a str, Type>,
    unions: Vec<Type>,
    depth: u32,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            tokens: Lexer(""),
            definitions: definitions(text, '%'),
            named: HashMap::new(),
            unions: Vec::new(),
            depth: 0,
        }
    }

    pub fn instruction_in(&mut self, line: &'a str) -> Option<Instruction<'a>> {
        self.tokens = Lexer(line);
        self.instruction()
    }

    /// All the named types, in no order.
    pub fn structs(&mut self) -> Vec<Type> {
        let names: Vec<_> = self.definitions.keys().copied().collect();
        let types = names.into_iter().filter_map(|name| self.named_type(name));
        types.collect()
    }

    /// LLVM has a struct of one member in its place, and only the name tells.
    pub fn is_union(&self, ty: &Type) -> bool {
        self.unions.iter().any(|each| match (each, ty) {
            (Type::Aggregate(each), Type::Aggregate(ty)) => Rc::ptr_eq(each, ty),
            _ => false,
        })
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.tokens.eat(token).then_some(())
    }

    fn number(&mut self) -> Option<u64> {
        self.tokens.next().parse().ok()
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let parsed = (self.depth <= MAX_DEPTH).then(|| parse(self));
        self.depth -= 1;
        parsed?
    }

    /// Items with commas between them, and then `end`.
    fn list<T>(&mut self, end: &str, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.tokens.eat(end) {
            items.push(self.nested(item)?);
            self.tokens.eat(",");
        }
        Some(items)
    }

    /// Any flags and attributes before it are skipped.
    fn ty(&mut self) -> Option<Type> {
        loop {
            let mut after = self.tokens;
            let ty = match after.next() {
                "" => return None,
                "void" | "opaque" => Type::Void,
                "half" => Type::Half,
                "bfloat" => Type::BFloat,
                "float" => Type::Float,
                "double" => Type::Double,
                "ptr" => {
                    if after.peek() == "addrspace" {
                        after.skip_word();
                    }
                    Type::Pointer
                }
                "[" | "<" | "{" => return self.nested(Self::aggregate_type),
                name if name.starts_with('%') => self.named_type(name)?,
                word => match word.strip_prefix('i').and_then(|bits| bits.parse().ok()) {
                    Some(bits) => Type::Integer(bits),
                    None => {
                        self.tokens.skip_word();
                        continue;
                    }
                },
            };
            self.tokens = after;
            return Some(ty);
        }
    }

    fn aggregate_type(&mut self) -> Option<Type> {
        let opener = self.tokens.next();
        let ty = if opener == "{" || self.tokens.eat("{") {
            Type::record(self.list("}", Self::ty)?, opener == "<")
        } else {
            let length = self.number()?;
            Type::array(self.ty()?, length)
        };
        if opener != "{" {
            self.tokens.next();
        }
        Some(ty)
    }

    fn named_type(&mut self, name: &'a str) -> Option<Type> {
        if !self.named.contains_key(name) {
            self.tokens = Lexer(self.definitions.get(name)?);
            let ty = self.nested(Self::ty)?;
            if name.trim_start_matches(['%', '"']).starts_with("union.") {
                self.unions.push(ty.clone());
            }
            self.named.insert(name, ty);
        }
        self.named.get(name).cloned()
    }

    fn typed(&mut self) -> Option<Typed<'a>> {
        let ty = self.ty()?;
        self.value_of(ty)
    }

    /// Any attributes before it are skipped.
    fn value_of(&mut self, ty: Type) -> Option<Typed<'a>> {
        let mut alignment = 1;
        let value = loop {
            let mut before = self.tokens;
            match self.tokens.next() {
                "" => return None,
                "align" => alignment = self.number()?,
                "true" => break Value::Bits(1),
                "false" | "null" | "zeroinitializer" => break Value::Zero,
                "undef" | "poison" => break Value::Undefined,
                "[" => break Value::Elements(self.list("]", Self::typed)?),
                "{" => break Value::Elements(self.list("}", Self::typed)?),
                "<" if self.tokens.eat("{") => {
                    break Value::Elements(
                        self.list("}", Self::typed)
                            .filter(|_| self.tokens.eat(">"))?,
                    );
                }
                "<" => break Value::Elements(self.list(">", Self::typed)?),
                "splat" => {
                    let element = self
                        .expect("(")
                        .and_then(|()| self.list(")", Self::typed)?.pop())?;
                    break Value::Elements(vec![element; u16::try_from(ty.scalars()).ok()?.into()]);
                }
                name if name.starts_with('%') => break Value::Local(name),
                name if name.starts_with('@') => break Value::Global(name),
                text if text.starts_with("c\"") => break Value::Elements(characters(text)?),
                opcode
                    if CASTS.contains(&opcode)
                        || matches!(opcode, "getelementptr" | "add" | "sub" | "xor") =>
                {
                    break Value::Expression(Box::new(
                        self.nested(|parser| parser.expression(opcode))?,
                    ));
                }
                word if word.starts_with(|first: char| !first.is_ascii_alphabetic())
                    || word.starts_with("f0x") =>
                {
                    break Value::Bits(bits(word, &ty)?);
                }
                _ => {
                    before.skip_word();
                    self.tokens = before;
                }
            }
        };
        Some(Typed {
            ty,
            value,
            alignment,
        })
    }

    fn expression(&mut self, opcode: &'a str) -> Option<Instruction<'a>> {
        let mut expression = Instruction {
            opcode,
            ..Instruction::default()
        };
        while !self.tokens.eat("(") {
            (!self.tokens.peek().is_empty()).then(|| self.tokens.skip_word())?;
        }
        if opcode == "getelementptr" {
            expression.ty = self.ty()?;
        }
        if CASTS.contains(&opcode) {
            expression.operands.push(self.typed()?);
            expression.ty = self.ty()?;
        }
        expression.operands.extend(self.list(")", Self::typed)?);
        Some(expression)
    }

    fn global(&mut self) -> Option<Global<'a>> {
        let (mut address_space, mut is_declaration) = (0, false);
        let is_constant = loop {
            match self.tokens.next() {
                "" => return None,
                "external" => is_declaration = true,
                "addrspace" => {
                    address_space = self.expect("(").and_then(|()| self.number())? as u32
                }
                "global" | "alias" => break false,
                "constant" => break true,
                _ => {}
            }
        };
        let ty = self.ty()?;
        let initialiser = if is_declaration {
            None
        } else {
            Some(self.value_of(ty.clone())?.value)
        };
        Some(Global {
            ty,
            address_space,
            is_constant,
            initialiser,
        })
    }

    fn instruction(&mut self) -> Option<Instruction<'a>> {
        let mut found = Instruction::default();
        if self.tokens.peek().starts_with('%') {
            found.name = self.tokens.next();
            self.expect("=")?;
        }
        let _ = self.tokens.eat("tail") || self.tokens.eat("notail");
        found.opcode = self.tokens.next();
        match found.opcode {
            "ret" | "unreachable" | "fence" => return Some(found),
            "br" if self.tokens.eat("label") => found.labels.push(self.label()?),
            "alloca" | "load" | "getelementptr" => found.ty = self.ty()?,
            "phi" => {
                found.ty = self.ty()?;
                while self.tokens.eat("[") {
                    found.operands.push(self.value_of(found.ty.clone())?);
                    self.expect(",")?;
                    found.labels.push(self.label()?);
                    self.expect("]")?;
                    self.tokens.eat(",");
                }
                return Some(found);
            }
            "call" => {
                found.ty = self.ty()?;
                found.detail = self.tokens.next();
                // Anything else here is a call through a pointer, or with variable arguments.
                if found.detail.starts_with('@') && self.tokens.eat("(") {
                    found.operands = self
                        .list(")", Self::argument)?
                        .into_iter()
                        .flatten()
                        .collect();
                }
                return Some(found);
            }
            opcode => {
                if matches!(opcode, "icmp" | "fcmp" | "atomicrmw") {
                    let _ = self.tokens.eat("samesign") || self.tokens.eat("volatile");
                    found.detail = self.tokens.next();
                }
                found.operands.push(self.typed()?);
                if CASTS.contains(&opcode) {
                    found.ty = self.ty()?;
                }
            }
        }
        self.rest(&mut found).map(|()| found)
    }

    /// What follows an instruction's first type or operand.
    fn rest(&mut self, found: &mut Instruction<'a>) -> Option<()> {
        let states_each_type = matches!(
            found.opcode,
            "alloca"
                | "load"
                | "store"
                | "getelementptr"
                | "select"
                | "atomicrmw"
                | "cmpxchg"
                | "insertvalue"
                | "extractelement"
                | "insertelement"
                | "shufflevector"
        );
        loop {
            match self.tokens.next() {
                "" => return Some(()),
                "," => {}
                // Of the words here, only an atomic's ordering matters.
                "monotonic" if found.detail.is_empty() => {
                    found.detail = "atomic";
                    continue;
                }
                _ => continue,
            }
            match self.tokens.peek() {
                "align" => found.alignment = self.expect("align").and_then(|()| self.number())?,
                "label" => found
                    .labels
                    .push(self.expect("label").and_then(|()| self.label())?),
                word if word.starts_with('!') || word == "addrspace" => return Some(()),
                word if found.opcode.ends_with("value") && word.parse::<u64>().is_ok() => {
                    found.indices.push(self.number()?)
                }
                _ if states_each_type => found.operands.push(self.typed()?),
                _ => found
                    .operands
                    .push(self.value_of(found.operands.first()?.ty.clone())?),
            }
        }
    }

    /// `None` inside for metadata.
    fn argument(&mut self) -> Option<Option<Typed<'a>>> {
        if self.tokens.eat("metadata") {
            self.tokens.next();
            return Some(None);
        }
        self.typed().map(Some)
    }

    fn label(&mut self) -> Option<&'a str> {
        self.tokens.next().strip_prefix('%')
    }
}

/// The bytes of `c"..."`.
fn characters<'a>(text: &str) -> Option<Vec<Typed<'a>>> {
    let (mut bytes, mut found) = (
        text.strip_prefix("c\"")?.strip_suffix('"')?.bytes(),
        Vec::new(),
    );
    while let Some(mut byte) = bytes.next() {
        if byte == b'\\' {
            byte = match bytes.next()? {
                b'\\' => b'\\',
                high => {
                    u8::from_str_radix(str::from_utf8(&[high, bytes.next()?]).ok()?, 16).ok()?
                }
            };
        }
        found.push(Typed {
            ty: Type::Integer(8),
            value: Value::Bits(byte.into()),
            alignment: 1,
        });
    }
    Some(found)
}

fn bits(word: &str, ty: &Type) -> Option<u64> {
    let hexadecimal = |digits| u64::from_str_radix(digits, 16).ok();
    let scalar = match ty {
        Type::Half => Scalar::F16,
        Type::BFloat => Scalar::BF16,
        Type::Float | Type::Double => Scalar::F32,
        _ => return word.parse::<i128>().ok().map(|number| number as u64),
    };
    if let Some(digits) = ["0xH", "0xR", "f0x"]
        .iter()
        .find_map(|prefix| word.strip_prefix(prefix))
    {
        return hexadecimal(digits);
    }
    // Other hexadecimal floats are written as doubles.
    let value = match word.strip_prefix("0x") {
        Some(digits) => f64::from_bits(hexadecimal(digits)?) as f32,
        None => word.replace("qnan", "nan").parse().ok()?,
    };
    Some(from_float(scalar, value))
}
