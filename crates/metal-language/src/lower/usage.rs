//! How a function uses its names, which decides where its variables are kept.
//!
//! Scopes are ignored, so a name stands for every variable that has it. That is conservative.

use std::collections::HashMap;

use bedplate_base::error::Result;
use bedplate_base::memory::try_insert;

use crate::diagnostic::PURPOSE;
use crate::syntax::{
    Expression, ExpressionKind, Function, Indirection, Prefix, Statement, StatementKind,
};

#[derive(Default)]
pub struct Usage<'a> {
    /// Names that need an address: after `&`, bound to a reference, or indexed by a variable.
    pub addressed: HashMap<&'a str, ()>,
    /// Names that are assigned as a whole.
    pub assigned: HashMap<&'a str, ()>,
}

type Functions<'a> = HashMap<&'a str, &'a Function<'a>>;

impl<'a> Usage<'a> {
    pub fn of(function: &Function<'a>, functions: &Functions<'a>) -> Result<Self> {
        let mut usage = Self::default();
        usage.statements(function.body.unwrap_or_default(), functions)?;
        Ok(usage)
    }

    fn statements(
        &mut self,
        statements: impl IntoIterator<Item = &'a Statement<'a>>,
        functions: &Functions<'a>,
    ) -> Result<()> {
        let mut statements = statements.into_iter();
        statements.try_for_each(|statement| self.statement(statement, functions))
    }

    fn statement(&mut self, statement: &Statement<'a>, functions: &Functions<'a>) -> Result<()> {
        match statement.kind {
            StatementKind::Declare(declarations) => declarations.iter().try_for_each(|each| {
                if let (Indirection::Reference, Some(place)) =
                    (each.ty.indirection, each.initialiser)
                {
                    self.address(place)?;
                }
                self.expressions(each.initialiser, functions)
            }),
            StatementKind::Evaluate(list) => self.expressions(list, functions),
            StatementKind::Block(body) => self.statements(body, functions),
            StatementKind::If(branch) => {
                self.expression(&branch.condition, functions)?;
                self.statements(branch.otherwise.iter().chain([&branch.then]), functions)
            }
            StatementKind::Loop(repetition) => {
                self.expressions(
                    repetition.condition.iter().chain(repetition.step),
                    functions,
                )?;
                self.statements(repetition.start.iter().chain([&repetition.body]), functions)
            }
            StatementKind::Return(value) => self.expressions(value, functions),
            StatementKind::Break | StatementKind::Continue => Ok(()),
        }
    }

    fn expressions(
        &mut self,
        expressions: impl IntoIterator<Item = &'a Expression<'a>>,
        functions: &Functions<'a>,
    ) -> Result<()> {
        let mut expressions = expressions.into_iter();
        expressions.try_for_each(|expression| self.expression(expression, functions))
    }

    fn expression(&mut self, expression: &Expression<'a>, functions: &Functions<'a>) -> Result<()> {
        match expression.kind {
            ExpressionKind::Prefix(Prefix::AddressOf, operand) => self.address(operand)?,
            ExpressionKind::Index(base, index)
                if !matches!(index.kind, ExpressionKind::Number(_)) =>
            {
                self.address(base)?;
            }
            ExpressionKind::Assign(_, target, _) | ExpressionKind::Increment { target, .. } => {
                if let ExpressionKind::Name(name) = target.kind {
                    try_insert(&mut self.assigned, name, (), PURPOSE)?;
                }
            }
            ExpressionKind::Call(&(name, arguments, _)) => {
                let parameters = functions.get(name).map(|callee| callee.parameters);
                for (parameter, argument) in parameters.into_iter().flatten().zip(arguments) {
                    if parameter.ty.indirection == Indirection::Reference {
                        self.address(argument)?;
                    }
                }
            }
            _ => {}
        }
        self.expressions(expression.kind.operands(), functions)
    }

    fn address(&mut self, place: &Expression<'a>) -> Result<()> {
        if let Some(name) = root(place) {
            try_insert(&mut self.addressed, name, (), PURPOSE)?;
        }
        Ok(())
    }
}

/// The variable that `expression` is, or is a part of.
fn root<'a>(expression: &Expression<'a>) -> Option<&'a str> {
    match &expression.kind {
        ExpressionKind::Name(name) => Some(name),
        ExpressionKind::Index(base, _) | ExpressionKind::Member(base, _) => root(base),
        _ => None,
    }
}
