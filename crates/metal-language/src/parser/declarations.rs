//! Aliases, variables, records and functions.

use bedplate_base::memory::{try_insert, try_push};

use super::Parser;
use crate::diagnostic::{PURPOSE, Result, refuse};
use crate::lexer::TokenKind;
use crate::syntax::{
    Attribute, BaseType, Declaration, Expression, Function, Indirection, Item, Name, Parameter,
    Record, TypeName,
};

/// Function attributes that change nothing on a CPU.
const IGNORED_ATTRIBUTES: [&str; 2] = ["always_inline", "maybe_unused"];

impl<'a> Parser<'a> {
    /// One thing at the top level; `None` for those that leave nothing in the tree.
    pub(super) fn item(&mut self) -> Result<Option<Item<'a>>> {
        if self.accept(";")? {
            return Ok(None);
        }
        if self.next_is("typedef") || self.next_is("using") {
            return self.alias();
        }
        if self.next_is("struct") || self.next_is("union") {
            return Ok(Some(Item::Record(self.record()?)));
        }
        let (mut is_kernel, mut thread_limit) = (false, None);
        loop {
            if self.accept("kernel")? {
                is_kernel = true;
            } else if self.next_is("[") {
                is_kernel |= self.function_attributes(&mut thread_limit)?;
            } else if !(self.accept("static")? || self.accept("inline")?) {
                break;
            }
        }
        let specifiers = self.specifiers()?;
        let ty = self.indirection(specifiers)?;
        let name = self.name()?;
        if !is_kernel && !self.next_is("(") {
            let mut constants = Vec::new();
            self.declarators(specifiers, ty, name, &mut constants)?;
            return Ok(Some(Item::Constants(self.keep_all(constants)?)));
        }
        self.expect("(")?;
        if self.next_is("void") && self.peek(1)?.text == ")" {
            self.advance()?;
        }
        let parameters = self.nodes_until(")", Self::parameter)?;
        let header_end = self.previous;
        let body = if self.ends_at_header || self.accept(";")? {
            None
        } else {
            Some(self.block()?)
        };
        Ok(Some(Item::Function(self.keep(Function {
            name,
            is_kernel,
            thread_limit,
            result: ty,
            parameters,
            header_end,
            body,
        })?)))
    }

    /// A `typedef` or a `using`.
    fn alias(&mut self) -> Result<Option<Item<'a>>> {
        let (name, ty) = if self.advance()?.text == "typedef" {
            let ty = self.type_name()?;
            (self.name()?, ty)
        } else if self.accept("namespace")? {
            self.expect("metal")?;
            self.expect(";")?;
            return Ok(None);
        } else {
            let name = self.name()?;
            self.expect("=")?;
            (name, self.type_name()?)
        };
        if ty.indirection != Indirection::None {
            refuse!(
                ty.at,
                "an alias of a pointer or a reference type is not supported"
            );
        }
        self.expect(";")?;
        let ty = self.keep(ty)?;
        try_insert(&mut self.type_names, name.text, ty, PURPOSE)?;
        Ok(Some(Item::Alias(self.keep(name)?)))
    }

    fn record(&mut self) -> Result<&'a Record<'a>> {
        let is_union = self.advance()?.text == "union";
        let name = self.name()?;
        self.expect("{")?;
        let mut members = Vec::new();
        while !self.accept("}")? {
            self.declarations(&mut members)?;
        }
        self.expect(";")?;
        let ty = TypeName {
            at: name.at,
            space: None,
            is_const: false,
            base: BaseType::Record(name.text),
            indirection: Indirection::None,
        };
        let ty = self.keep(ty)?;
        try_insert(&mut self.type_names, name.text, ty, PURPOSE)?;
        self.keep(Record {
            name,
            is_union,
            members: self.keep_all(members)?,
        })
    }

    /// Says whether `kernel` was among them.
    fn function_attributes(
        &mut self,
        thread_limit: &mut Option<&'a Expression<'a>>,
    ) -> Result<bool> {
        let mut is_kernel = false;
        for Attribute { name, argument } in self.attributes()? {
            match name.text {
                "kernel" => is_kernel = true,
                "max_total_threads_per_threadgroup" => {
                    if argument.is_none() || thread_limit.is_some() {
                        refuse!(name.at, "`[[{}]]` takes one number, once", name.text);
                    }
                    *thread_limit = argument;
                }
                known if IGNORED_ATTRIBUTES.contains(&known) => {}
                other => refuse!(name.at, "the attribute `[[{other:.80}]]` is not supported"),
            }
        }
        Ok(is_kernel)
    }

    fn attributes(&mut self) -> Result<Vec<Attribute<'a>>> {
        self.expect("[")?;
        self.expect("[")?;
        let attributes = self.list_until("]", |parser| {
            if parser.token.kind != TokenKind::Word {
                return Err(parser.unexpected("an attribute"));
            }
            let word = parser.advance()?;
            let mut argument = None;
            if parser.accept("(")? {
                argument = Some(parser.operand(Self::expression)?);
                parser.expect(")")?;
            }
            let name = Name {
                text: word.text,
                at: word.at,
            };
            Ok(Attribute { name, argument })
        })?;
        self.expect("]")?;
        Ok(attributes)
    }

    fn parameter(&mut self) -> Result<Parameter<'a>> {
        let ty = self.type_name()?;
        let name = if self.token.kind == TokenKind::Word {
            self.name()?
        } else {
            Name {
                text: "",
                at: ty.at,
            }
        };
        let mut attributes = Vec::new();
        while self.next_is("[") {
            if self.peek(1)?.text != "[" {
                refuse!(
                    self.token.at,
                    "an array parameter is not supported; pass a pointer"
                );
            }
            let all = self.attributes()?.into_iter();
            let meaningful = all.filter(|attribute| attribute.name.text != "maybe_unused");
            attributes.extend(meaningful.take(2 - attributes.len()));
        }
        if let Some(Attribute { name, .. }) = attributes.get(1) {
            refuse!(
                name.at,
                "a second attribute, `[[{:.80}]]`, is not supported",
                name.text
            );
        }
        if self.next_is("=") {
            refuse!(self.token.at, "a default argument is not supported");
        }
        Ok(Parameter {
            ty: self.keep(ty)?,
            name,
            attribute: attributes.pop().map(|only| self.keep(only)).transpose()?,
        })
    }

    /// Adds a declaration of variables or members, with its `;`, to `list`.
    pub(super) fn declarations(&mut self, list: &mut Vec<Declaration<'a>>) -> Result<()> {
        let specifiers = self.specifiers()?;
        let ty = self.indirection(specifiers)?;
        let name = self.name()?;
        self.declarators(specifiers, ty, name, list)
    }

    /// The rest of a declaration whose first name has been read.
    fn declarators(
        &mut self,
        specifiers: TypeName<'a>,
        ty: TypeName<'a>,
        mut name: Name<'a>,
        list: &mut Vec<Declaration<'a>>,
    ) -> Result<()> {
        let mut ty = self.keep(ty)?;
        loop {
            try_push(list, self.declarator(ty, name)?, PURPOSE)?;
            if self.next_is(":") {
                refuse!(
                    self.token.at,
                    "a range-based `for` or a bit-field is not supported"
                );
            }
            if !self.accept(",")? {
                return self.expect(";");
            }
            let next = self.indirection(specifiers)?;
            if next.indirection != ty.indirection {
                ty = self.keep(next)?;
            }
            name = self.name()?;
        }
    }

    fn declarator(&mut self, ty: &'a TypeName<'a>, name: Name<'a>) -> Result<Declaration<'a>> {
        let mut extents = Vec::new();
        while self.accept("[")? {
            if self.next_is("[") {
                let attribute = self.peek(1)?;
                refuse!(
                    attribute.at,
                    "the attribute `[[{:.80}]]` is not supported here",
                    attribute.text
                );
            }
            try_push(
                &mut extents,
                if self.next_is("]") {
                    None
                } else {
                    Some(self.operand(Self::expression)?)
                },
                PURPOSE,
            )?;
            self.expect("]")?;
        }
        let initialiser = if self.accept("=")? || self.next_is("{") {
            Some(self.operand(Self::initialiser)?)
        } else if self.next_is("(") {
            if self.type_follows(1)? && self.peek(2)?.text != "(" || self.peek(1)?.text == ")" {
                refuse!(
                    name.at,
                    "a function inside a record or a function is not supported"
                );
            }
            Some(self.operand(|parser| parser.constructor(*ty))?)
        } else {
            None
        };
        Ok(Declaration {
            ty,
            name,
            extents: self.keep_all(extents)?,
            initialiser,
        })
    }
}
