//! The names of types, with their qualifiers and address spaces.

use super::{Parser, unsupported_construct};
use crate::diagnostic::{Result, refuse};
use crate::lexer::{Token, TokenKind};
use crate::syntax::{BaseType, Indirection, TypeName};
use crate::types::{AddressSpace, Builtin};

/// Words that combine into the name of an integer type, as in `unsigned short int`.
const INTEGER_WORDS: [&str; 6] = ["unsigned", "signed", "char", "short", "int", "long"];

fn address_space(word: &str) -> Option<AddressSpace> {
    match word {
        "device" => Some(AddressSpace::Device),
        "constant" => Some(AddressSpace::Constant),
        "threadgroup" => Some(AddressSpace::Threadgroup),
        "thread" => Some(AddressSpace::Thread),
        _ => None,
    }
}

impl<'a> Parser<'a> {
    /// Whether a type starts `distance` tokens on.
    pub(super) fn type_follows(&self, mut distance: usize) -> Result<bool> {
        let mut word = self.peek(distance)?.text;
        if word == "metal" && self.peek(distance + 1)?.text == "::" {
            distance += 2;
            word = self.peek(distance)?.text;
        }
        Ok(match word {
            "const" | "constexpr" | "volatile" | "void" | "auto" | "unsigned" | "signed" => true,
            // TVM has variables called `vec`.
            "vec" | "simdgroup_matrix" => {
                self.peek(distance + 1)?.text == "<"
                    && Builtin::named(self.peek(distance + 2)?.text).is_some()
                    && matches!(self.peek(distance + 3)?.text, "," | ">")
            }
            _ => {
                address_space(word).is_some()
                    || Builtin::named(word).is_some()
                    || self.type_names.contains_key(word)
            }
        })
    }

    pub(super) fn type_name(&mut self) -> Result<TypeName<'a>> {
        let specifiers = self.specifiers()?;
        self.indirection(specifiers)
    }

    /// The part of a type that all the names of one declaration share.
    pub(super) fn specifiers(&mut self) -> Result<TypeName<'a>> {
        let mut ty = TypeName {
            at: self.token.at,
            space: None,
            is_const: false,
            base: BaseType::Void,
            indirection: Indirection::None,
        };
        self.qualifiers(&mut ty)?;
        if self.next_is("metal") {
            self.advance()?;
            self.expect("::")?;
        }
        ty.base = if let Some(&alias) = self.type_names.get(self.token.text) {
            self.advance()?;
            ty.is_const |= alias.is_const;
            ty.space = ty.space.or(alias.space);
            alias.base
        } else if self.accept("void")? {
            BaseType::Void
        } else if self.accept("auto")? {
            BaseType::Auto
        } else {
            BaseType::Builtin(self.builtin_type()?)
        };
        self.qualifiers(&mut ty)?;
        Ok(ty)
    }

    fn qualifiers(&mut self, ty: &mut TypeName<'a>) -> Result<()> {
        loop {
            match (self.token.text, address_space(self.token.text)) {
                (word, Some(space)) => {
                    if ty.space.replace(space).is_some() {
                        refuse!(
                            self.token.at,
                            "`{word}` is a second address space for one type"
                        );
                    }
                }
                ("const" | "constexpr", _) => ty.is_const = true,
                // Neither device keeps memory in registers across a barrier.
                ("volatile", _) => {}
                _ => return Ok(()),
            }
            self.advance()?;
        }
    }

    fn builtin_type(&mut self) -> Result<Builtin> {
        let at = self.token.at;
        if INTEGER_WORDS.contains(&self.token.text) {
            let mut words = Vec::new();
            while INTEGER_WORDS.contains(&self.token.text) && words.len() < INTEGER_WORDS.len() {
                words.push(self.advance()?.text);
            }
            return match Builtin::from_keywords(&words) {
                Some(ty) => Ok(ty),
                None => refuse!(at, "the type `{}` is not supported", words.join(" ")),
            };
        }
        if self.accept("vec")? {
            return self.template_type("vec");
        }
        if self.accept("simdgroup_matrix")? {
            return self.template_type("simdgroup_matrix");
        }
        let Some(ty) = Builtin::named(self.token.text) else {
            self.refuse_template_type()?;
            return Err(self.unexpected("a supported type"));
        };
        self.advance()?;
        Ok(ty)
    }

    /// Refuses the likes of `array<float, 2>`, which would otherwise be read as a comparison.
    pub(super) fn refuse_template_type(&self) -> Result<()> {
        let Token { kind, text, at } = self.token;
        if kind == TokenKind::Word
            && unsupported_construct(text).is_none()
            && self.peek(1)?.text == "<"
            && self.type_follows(2)?
            && !matches!(self.peek(3)?.text, "(" | "{" | "<" | "::")
        {
            refuse!(at, "the template `{text:.80}<...>` is not supported");
        }
        Ok(())
    }

    /// The `<element, extents>` of a `vec` or a `simdgroup_matrix`.
    pub(super) fn template_type(&mut self, template: &str) -> Result<Builtin> {
        let at = self.token.at;
        self.expect("<")?;
        let mut arguments = self.list_until(">", |parser| match parser.token.kind {
            // Cut short, like the list: no supported type is longer, and the message is cut too.
            TokenKind::Word | TokenKind::Number => parser
                .advance()
                .map(|Token { text, .. }| &text[..text.len().min(80)]),
            _ => Err(parser.unexpected("a type or a number")),
        })?;
        arguments.truncate(40);
        let name = match (template, arguments.as_slice()) {
            ("vec", [element, lanes @ ("2" | "3" | "4")]) => format!("{element}{lanes}"),
            ("simdgroup_matrix", [element] | [element, "8", "8"]) => {
                format!("simdgroup_{element}8x8")
            }
            _ => String::new(),
        };
        match Builtin::named(&name) {
            Some(ty) => Ok(ty),
            None => refuse!(
                at,
                "the type `{template}<{:.80}>` is not supported",
                arguments.join(", ")
            ),
        }
    }

    pub(super) fn indirection(&mut self, mut ty: TypeName<'a>) -> Result<TypeName<'a>> {
        if self.accept("&")? {
            ty.indirection = Indirection::Reference;
        } else if self.accept("*")? {
            ty.indirection = Indirection::Pointer;
            while matches!(
                self.token.text,
                "const" | "volatile" | "__restrict" | "__restrict__"
            ) {
                self.advance()?;
            }
        }
        if self.next_is("(") && matches!(self.peek(1)?.text, "&" | "*") {
            refuse!(
                self.token.at,
                "a reference or a pointer to an array or a function is not supported; use a pointer to the first element"
            );
        }
        if self.next_is("*") || self.next_is("&") {
            refuse!(
                self.token.at,
                "a pointer to a pointer, or a reference to one, is not supported"
            );
        }
        Ok(ty)
    }
}
