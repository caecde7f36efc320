//! Expressions, with C's precedence.

use super::{Parser, too_deep, unsupported_construct};
use crate::diagnostic::{Position, Result, refuse};
use crate::lexer::TokenKind;
use crate::limits;
use crate::syntax::{BaseType, Expression, ExpressionKind, Indirection, Infix, Prefix, TypeName};

/// The namespaces of Metal's library, whose names do not clash.
const NAMESPACES: [&str; 4] = ["metal", "fast", "precise", "mem_flags"];

fn node(at: Position, kind: ExpressionKind<'_>) -> Result<Expression<'_>> {
    let height = 1 + kind
        .operands()
        .map(|operand| operand.height)
        .max()
        .unwrap_or(0);
    if height > limits::MAX_EXPRESSION_DEPTH {
        return Err(too_deep(at, "expressions", limits::MAX_EXPRESSION_DEPTH));
    }
    Ok(Expression { at, height, kind })
}

fn infix(spelling: &str) -> Option<(Infix, u8)> {
    let (operator, _, precedence) = Infix::TABLE.iter().find(|entry| entry.1 == spelling)?;
    Some((*operator, *precedence))
}

fn increment(spelling: &str) -> Option<Infix> {
    match spelling {
        "++" => Some(Infix::Add),
        "--" => Some(Infix::Subtract),
        _ => None,
    }
}

impl<'a> Parser<'a> {
    /// Anything up to an assignment. The comma is never an operator.
    pub(super) fn expression(&mut self) -> Result<Expression<'a>> {
        self.nested_expression(|parser| {
            let left = parser.binary(1)?;
            match parser.token.text {
                "?" => parser.conditional(left),
                text if text.ends_with('=') => parser.assignment(left),
                _ => Ok(left),
            }
        })
    }

    /// An expression or a list in braces.
    pub(super) fn initialiser(&mut self) -> Result<Expression<'a>> {
        let at = self.token.at;
        if !self.accept("{")? {
            return self.expression();
        }
        self.nested_expression(|parser| {
            let items = parser.nodes_until("}", Self::initialiser)?;
            node(at, ExpressionKind::List(items))
        })
    }

    /// The expression that `parse` reads, kept in the tree.
    pub(super) fn operand(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Result<Expression<'a>>,
    ) -> Result<&'a Expression<'a>> {
        let operand = parse(self)?;
        self.keep(operand)
    }

    fn construct(
        &self,
        ty: TypeName<'a>,
        operands: &[Expression<'a>],
    ) -> Result<ExpressionKind<'a>> {
        let operands = self.arena.keep_all(operands)?;
        self.keep((ty, operands)).map(ExpressionKind::Construct)
    }

    /// Like `expect`, after an expression.
    pub(super) fn close(&mut self, text: &str) -> Result<()> {
        if self.next_is(",") {
            refuse!(self.token.at, "the comma operator is not supported");
        }
        self.expect(text)
    }

    /// Every cycle of calls in this file passes through here.
    fn nested_expression(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Result<Expression<'a>>,
    ) -> Result<Expression<'a>> {
        if self.expression_depth == limits::MAX_EXPRESSION_DEPTH {
            return Err(too_deep(
                self.token.at,
                "expressions",
                limits::MAX_EXPRESSION_DEPTH,
            ));
        }
        self.expression_depth += 1;
        let parsed = parse(self);
        self.expression_depth -= 1;
        parsed
    }

    fn conditional(&mut self, condition: Expression<'a>) -> Result<Expression<'a>> {
        let at = self.advance()?.at;
        let then = self.expression()?;
        self.close(":")?;
        let otherwise = self.expression()?;
        node(
            at,
            ExpressionKind::Conditional(self.keep([condition, then, otherwise])?),
        )
    }

    fn assignment(&mut self, target: Expression<'a>) -> Result<Expression<'a>> {
        let token = self.advance()?;
        let operator = infix(token.text.trim_end_matches('=')).map(|(operator, _)| operator);
        let value = self.operand(Self::initialiser)?;
        node(
            token.at,
            ExpressionKind::Assign(operator, self.keep(target)?, value),
        )
    }

    /// A run of operators whose precedence is at least `min_precedence`.
    fn binary(&mut self, min_precedence: u8) -> Result<Expression<'a>> {
        let mut left = self.prefixed()?;
        while let Some((operator, precedence)) = infix(self.token.text)
            && precedence >= min_precedence
        {
            let at = self.advance()?.at;
            let right = self.nested_expression(|parser| parser.binary(precedence + 1))?;
            left = node(
                at,
                ExpressionKind::Binary(operator, self.keep(left)?, self.keep(right)?),
            )?;
        }
        Ok(left)
    }

    fn prefixed(&mut self) -> Result<Expression<'a>> {
        let operator = match self.token.text {
            "+" => Prefix::Plus,
            "-" => Prefix::Minus,
            "!" => Prefix::Not,
            "~" => Prefix::Complement,
            "*" => Prefix::Dereference,
            "&" => Prefix::AddressOf,
            "++" | "--" => return self.prefix_increment(),
            "(" if self.cast_follows()? => return self.cast(),
            _ => {
                let operand = self.primary()?;
                return self.postfix(operand);
            }
        };
        let at = self.advance()?.at;
        let operand = self.nested_expression(Self::prefixed)?;
        node(at, ExpressionKind::Prefix(operator, self.keep(operand)?))
    }

    fn prefix_increment(&mut self) -> Result<Expression<'a>> {
        let token = self.advance()?;
        let target = self.nested_expression(Self::prefixed)?;
        let kind = ExpressionKind::Increment {
            operator: increment(token.text).unwrap_or(Infix::Add),
            target: self.keep(target)?,
            yields_old_value: false,
        };
        node(token.at, kind)
    }

    /// Tells `(float)x` from `(float(x) + 1)`.
    fn cast_follows(&self) -> Result<bool> {
        if !self.type_follows(1)? {
            return Ok(false);
        }
        let mut lexer = self.lexer.clone();
        loop {
            match lexer.next_token()?.text {
                ")" => return Ok(true),
                "(" | "{" | "" => return Ok(false),
                _ => {}
            }
        }
    }

    fn cast(&mut self) -> Result<Expression<'a>> {
        let at = self.advance()?.at;
        let ty = self.type_name()?;
        self.expect(")")?;
        let is_vector = matches!(ty.base, BaseType::Builtin(builtin) if builtin.is_vector());
        if !(is_vector && ty.indirection == Indirection::None && self.next_is("("))
            || self.cast_follows()?
        {
            let operand = self.nested_expression(Self::prefixed)?;
            return node(at, self.construct(ty, &[operand])?);
        }
        // Old TVM writes index vectors as OpenCL does, `(int4)(a, b, c, d)`. C++ would take that
        // for a comma expression and repeat `d`; it is read as the vector that TVM meant.
        self.advance()?;
        let mut operands = self.list_until(")", Self::expression)?;
        if let [only] = &mut operands[..] {
            *only = self.postfix(*only)?;
        }
        node(at, self.construct(ty, &operands)?)
    }

    fn postfix(&mut self, mut operand: Expression<'a>) -> Result<Expression<'a>> {
        loop {
            let at = self.token.at;
            let kind = if self.accept("[")? {
                let index = self.operand(Self::expression)?;
                self.close("]")?;
                ExpressionKind::Index(self.keep(operand)?, index)
            } else if self.accept(".")? {
                ExpressionKind::Member(self.keep(operand)?, self.member_name()?)
            } else if self.accept("->")? {
                let record = node(
                    at,
                    ExpressionKind::Prefix(Prefix::Dereference, self.keep(operand)?),
                )?;
                ExpressionKind::Member(self.keep(record)?, self.member_name()?)
            } else if let Some(operator) = increment(self.token.text) {
                self.advance()?;
                ExpressionKind::Increment {
                    operator,
                    target: self.keep(operand)?,
                    yields_old_value: true,
                }
            } else {
                return Ok(operand);
            };
            operand = node(at, kind)?;
        }
    }

    fn member_name(&mut self) -> Result<&'a &'a str> {
        let name = self.name()?;
        if self.next_is("(") {
            refuse!(
                name.at,
                "the member function `{}` is not supported",
                name.text
            );
        }
        self.keep(name.text)
    }

    fn primary(&mut self) -> Result<Expression<'a>> {
        match (self.token.kind, self.token.text) {
            (TokenKind::Number, _) => {
                let token = self.advance()?;
                node(token.at, ExpressionKind::Number(token.text))
            }
            (TokenKind::Word, _) => self.word(),
            (_, "(") => self.parenthesised(),
            (_, "[") => refuse!(
                self.token.at,
                "a lambda or an attribute is not supported here"
            ),
            _ => Err(self.unexpected("an expression")),
        }
    }

    fn parenthesised(&mut self) -> Result<Expression<'a>> {
        self.expect("(")?;
        let inner = self.expression()?;
        self.close(")")?;
        Ok(inner)
    }

    /// An expression that starts with a word.
    fn word(&mut self) -> Result<Expression<'a>> {
        let at = self.token.at;
        if self.type_follows(0)? {
            let ty = self.specifiers()?;
            return self.constructor(ty);
        }
        let mut is_precise = false;
        while NAMESPACES.contains(&self.token.text) && self.peek(1)?.text == "::" {
            is_precise = self.advance()?.text == "precise";
            self.advance()?;
        }
        let kind = match self.token.text {
            "true" | "false" => ExpressionKind::Name(self.advance()?.text),
            "as_type" | "static_cast" | "reinterpret_cast" => self.named_cast()?,
            "make_filled_simdgroup_matrix" => return self.filled_matrix(),
            "sizeof" => {
                self.advance()?;
                self.expect("(")?;
                if !self.type_follows(0)? {
                    refuse!(
                        at,
                        "`sizeof` of an expression is not supported; name the type"
                    );
                }
                let ty = self.type_name()?;
                self.expect(")")?;
                ExpressionKind::SizeOf(self.keep(ty)?)
            }
            _ => self.name_or_call(is_precise)?,
        };
        node(at, kind)
    }

    fn name_or_call(&mut self, is_precise: bool) -> Result<ExpressionKind<'a>> {
        // A variable may well be called `atomic_sum` or `vertex`; it is the use that tells.
        let may_be_construct = matches!(self.peek(1)?.text, "(" | "<");
        if may_be_construct && unsupported_construct(self.token.text).is_some() {
            return Err(self.unexpected("an expression"));
        }
        if !self.next_is("numeric_limits") {
            self.refuse_template_type()?;
        }
        let name = self.name()?;
        if self.next_is("::") || name.text == "numeric_limits" {
            refuse!(name.at, "`{}::` is not supported", name.text);
        }
        if !self.accept("(")? {
            return Ok(ExpressionKind::Name(name.text));
        }
        let arguments = self.nodes_until(")", Self::expression)?;
        self.keep((name.text, arguments, is_precise))
            .map(ExpressionKind::Call)
    }

    fn named_cast(&mut self) -> Result<ExpressionKind<'a>> {
        let keyword = self.advance()?;
        self.expect("<")?;
        let ty = self.type_name()?;
        self.expect(">")?;
        let operand = self.parenthesised()?;
        match keyword.text {
            "as_type" => Ok(ExpressionKind::Reinterpret(
                self.keep(ty)?,
                self.keep(operand)?,
            )),
            "reinterpret_cast" if ty.indirection != Indirection::Pointer => {
                refuse!(
                    keyword.at,
                    "`reinterpret_cast` is supported for pointers only; try `as_type`"
                )
            }
            _ => self.construct(ty, &[operand]),
        }
    }

    fn filled_matrix(&mut self) -> Result<Expression<'a>> {
        let at = self.advance()?.at;
        let ty = TypeName {
            at,
            space: None,
            is_const: false,
            base: BaseType::Builtin(self.template_type("simdgroup_matrix")?),
            indirection: Indirection::None,
        };
        let value = self.parenthesised()?;
        node(
            at,
            ExpressionKind::FilledMatrix(self.keep(ty)?, self.keep(value)?),
        )
    }

    /// The arguments, in parentheses or braces, that follow a type.
    pub(super) fn constructor(&mut self, ty: TypeName<'a>) -> Result<Expression<'a>> {
        if self.next_is("{") {
            let list = self.initialiser()?;
            return node(ty.at, self.construct(ty, &[list])?);
        }
        self.expect("(")?;
        let arguments = self.list_until(")", Self::expression)?;
        node(ty.at, self.construct(ty, &arguments)?)
    }
}
