//! Structurises control flow, so that a kernel has no `Block` and no `Break`: a flag per block says
//! whether a thread is still inside it.

use std::collections::{BTreeSet, HashMap};

use bedplate_base::error::Result;
use bedplate_base::memory::{try_append, try_grow, try_insert, try_push};
use bedplate_metal_language::ir::{
    Action, Binary, Kernel, Label, Operand, Operation, Position, Register, RegisterInfo, Scalar,
    Statement,
};

use super::PURPOSE;

/// The blocks that some statements may leave, apart from those among them.
type Exits = BTreeSet<Label>;

pub fn remove_jumps(kernel: &mut Kernel) -> Result<()> {
    kernel.drop_checks();
    let body = std::mem::take(&mut kernel.body);
    let mut rewriter = Rewriter {
        registers: &mut kernel.registers,
        flags: HashMap::new(),
    };
    kernel.body = rewriter.list(body)?.0;
    Ok(())
}

struct Rewriter<'a> {
    registers: &'a mut Vec<RegisterInfo>,
    flags: HashMap<Label, Register>,
}

impl Rewriter<'_> {
    /// What follows a possible exit is guarded. The guards follow one another rather than nest, so
    /// that many exits do not make the kernel deep.
    fn list(&mut self, statements: Vec<Statement>) -> Result<(Vec<Statement>, Exits)> {
        let is_plain = |statement: &Statement| {
            !matches!(
                statement.action,
                Action::Break(_) | Action::Block { .. } | Action::If { .. } | Action::Loop { .. }
            )
        };
        if statements.iter().all(is_plain) {
            return Ok((statements, Exits::new()));
        }
        let (mut done, mut run) = (Vec::new(), Vec::new());
        let mut exits = Exits::new();
        for statement in statements {
            let more = self.statement(statement, &mut run)?;
            if !more.is_empty() {
                self.guard(&exits, std::mem::take(&mut run), &mut done)?;
                exits.extend(more);
            }
        }
        self.guard(&exits, run, &mut done)?;
        Ok((done, exits))
    }

    fn statement(&mut self, statement: Statement, out: &mut Vec<Statement>) -> Result<Exits> {
        let Statement { position, action } = statement;
        let (action, exits) = match action {
            Action::Break(label) => (set(self.flag(label)?, false), Exits::from([label])),
            Action::Block { label, body } => {
                let (body, mut exits) = self.list(body)?;
                if exits.remove(&label) {
                    try_push(out, generated(set(self.flag(label)?, true)), PURPOSE)?;
                }
                try_append(out, body, PURPOSE)?;
                return Ok(exits);
            }
            Action::If {
                condition,
                then,
                otherwise,
            } => {
                let (then, mut exits) = self.list(then)?;
                let (otherwise, more) = self.list(otherwise)?;
                exits.extend(more);
                (
                    Action::If {
                        condition,
                        then,
                        otherwise,
                    },
                    exits,
                )
            }
            Action::Loop {
                head,
                condition,
                body,
            } => {
                let (plain_head, mut exits) = self.list(head)?;
                let (body, body_exits) = self.list(body)?;
                let mut head = Vec::new();
                self.guard(&body_exits, plain_head, &mut head)?;
                exits.extend(body_exits);
                let condition = self.and_still_inside(condition, &exits, &mut head)?;
                (
                    Action::Loop {
                        head,
                        condition,
                        body,
                    },
                    exits,
                )
            }
            other => (other, Exits::new()),
        };
        try_push(out, Statement { position, action }, PURPOSE)?;
        Ok(exits)
    }

    fn guard(
        &mut self,
        exits: &Exits,
        then: Vec<Statement>,
        out: &mut Vec<Statement>,
    ) -> Result<()> {
        if exits.is_empty() || then.is_empty() {
            return try_append(out, then, PURPOSE);
        }
        let condition = self.and_still_inside(Operand::Constant(Scalar::Bool, 1), exits, out)?;
        try_grow(out, 1, PURPOSE)?;
        out.push(generated(Action::If {
            condition,
            then,
            otherwise: Vec::new(),
        }));
        Ok(())
    }

    fn and_still_inside(
        &mut self,
        condition: Operand,
        exits: &Exits,
        out: &mut Vec<Statement>,
    ) -> Result<Operand> {
        exits.iter().try_fold(condition, |condition, &label| {
            let (flag, both) = (Operand::Register(self.flag(label)?), self.register()?);
            let and = Operation::Binary(Binary::And, condition, flag);
            try_push(out, generated(Action::Assign(both, and)), PURPOSE)?;
            Ok(Operand::Register(both))
        })
    }

    fn flag(&mut self, label: Label) -> Result<Register> {
        if let Some(&flag) = self.flags.get(&label) {
            return Ok(flag);
        }
        let flag = self.register()?;
        try_insert(&mut self.flags, label, flag, PURPOSE)?;
        Ok(flag)
    }

    fn register(&mut self) -> Result<Register> {
        let flag = RegisterInfo {
            scalar: Scalar::Bool,
            name: None,
        };
        try_push(self.registers, flag, PURPOSE)?;
        Ok(Register(self.registers.len() as u32 - 1))
    }
}

fn set(flag: Register, value: bool) -> Action {
    Action::Assign(
        flag,
        Operation::Copy(Operand::Constant(Scalar::Bool, value.into())),
    )
}

fn generated(action: Action) -> Statement {
    Statement {
        position: Position::default(),
        action,
    }
}
