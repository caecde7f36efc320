//! Calls of the source's own functions, which are inlined.

use std::mem;

use bedplate_base::memory::try_push;

use super::values::{Term, Value};
use super::{Frame, Lowering};
use crate::diagnostic::{PURPOSE, Result, refuse};
use crate::syntax::{BaseType, Expression, Function, Indirection};

impl<'a> Lowering<'a> {
    pub(super) fn call(
        &mut self,
        name: &'a str,
        arguments: &'a [Expression<'a>],
        is_precise: bool,
    ) -> Result<Value> {
        match self.functions.get(name) {
            Some(&helper) if !helper.is_kernel => self.inline(helper, arguments),
            // TVM names kernels after operators, so one called `exp` may well call the library's.
            _ => self.library_call(name, arguments, is_precise),
        }
    }

    fn inline(
        &mut self,
        helper: &'a Function<'a>,
        arguments: &'a [Expression<'a>],
    ) -> Result<Value> {
        let name = helper.name.text;
        if self
            .callers
            .iter()
            .chain([&self.frame])
            .any(|frame| frame.name == name)
        {
            refuse!(
                self.at(),
                "recursion is not supported: `{name}` calls itself"
            );
        }
        self.expect_arguments(name, arguments.len(), helper.parameters.len())?;
        let mut terms = Vec::new();
        for argument in arguments {
            try_push(&mut terms, self.term(argument)?, PURPOSE)?;
        }

        let exit = self.builder.label();
        let mut frame = Frame::new(name, exit);
        frame.usage = self.usage_of(helper)?;
        self.callers.push(mem::replace(&mut self.frame, frame));
        self.enter(helper, terms)?;
        let statements = helper.body.unwrap_or_default();
        let body = self.nested(1, |lowering| lowering.statements(statements))?;
        self.builder.block(exit, body);
        let result = self.frame.result.take();
        if let Some(caller) = self.callers.pop() {
            self.frame = caller;
        }
        result.map_or(Ok(Value::Void), |result| self.load(result))
    }

    /// Makes the parameters and the result of the new frame.
    fn enter(&mut self, helper: &'a Function<'a>, arguments: Vec<Term>) -> Result<()> {
        for (parameter, argument) in helper.parameters.iter().zip(arguments) {
            if let Some(attribute) = &parameter.attribute {
                refuse!(
                    attribute.name.at,
                    "only a kernel's parameters can have attributes"
                );
            }
            let variable = self.variable_from(parameter.ty, parameter.name.text, argument)?;
            self.bind(parameter.name, variable)?;
        }
        let call = mem::replace(&mut self.builder.at, helper.name.at);
        self.frame.result = match (helper.result.base, helper.result.indirection) {
            (_, Indirection::Reference) => refuse!(
                helper.result.at,
                "a function that returns a reference is not supported"
            ),
            (BaseType::Void, Indirection::None) => None,
            _ => Some(self.unset_variable(&helper.result, &format!("{}()", helper.name.text))?),
        };
        self.builder.at = call;
        Ok(())
    }

    pub(super) fn expect_arguments(&self, name: &str, found: usize, expected: usize) -> Result<()> {
        if found != expected {
            let noun = if expected == 1 {
                "argument"
            } else {
                "arguments"
            };
            refuse!(self.at(), "`{name}` takes {expected} {noun}, found {found}");
        }
        Ok(())
    }
}
