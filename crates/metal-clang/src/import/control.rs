//! Structured statements for a graph of blocks.
//!
//! The method is Norman Ramsey's, from "Beyond Relooper" (2022): a node that several others go to
//! follows a block, out of which they break.

use std::mem;

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{
    Action, Label, MAX_DEPTH, Operand, Operation, Scalar, Statement, Unary,
};

use super::context::malformed;
use super::flow::Flow;
use super::returns::{self, RETURN};
use super::state::Importer;
use crate::llvm::Instruction;

/// Each takes up to 3 KiB of the stack.
const MAX_BRANCHES_IN_A_ROW: usize = 2000;

/// Goes to the start of `node` from before it.
fn forward_to(node: usize) -> Label {
    Label(2 * node as u32 + 1)
}

/// Goes round the loop that `node` heads.
fn back_to(node: usize) -> Label {
    Label(2 * node as u32 + 2)
}

impl<'a> Importer<'a> {
    pub(super) fn body(&mut self, flow: &Flow) -> Result<Vec<Statement>> {
        let body = self.collect(|this| {
            this.block(RETURN, |this| {
                this.tree(flow, 0, RETURN)?;
                returns::restore(&mut this.out);
                Ok(())
            })
        })?;
        if depth(&body) > MAX_DEPTH {
            return self.refuse(format!(
                "branches and loops nest more than {MAX_DEPTH} deep"
            ));
        }
        Ok(body)
    }

    /// The statements that `write` emits.
    pub(super) fn collect(
        &mut self,
        write: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<Statement>> {
        let outer = mem::take(&mut self.out);
        write(self)?;
        Ok(mem::replace(&mut self.out, outer))
    }

    /// It is left out if nothing breaks from it.
    fn block(&mut self, label: Label, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let body = self.collect(write)?;
        if breaks_to(&body, label) {
            self.emit(Action::Block { label, body });
        } else {
            self.out.extend(body);
        }
        Ok(())
    }

    /// A node, and those that are placed after it. Running off the end leads where `next` does.
    fn tree(&mut self, flow: &Flow, node: usize, next: Label) -> Result<()> {
        let followers = flow.0[node].joins.len() + flow.0[node].exits.len();
        let cost = followers.max(1);
        self.open_nodes += cost;
        if self.open_nodes > MAX_BRANCHES_IN_A_ROW {
            return self.refuse(format!("with its loops unrolled, the kernel has more than the limit of {MAX_BRANCHES_IN_A_ROW} branches in a row"));
        }
        self.unchecked_tree(flow, node, next)?;
        self.open_nodes -= cost;
        Ok(())
    }

    fn unchecked_tree(&mut self, flow: &Flow, node: usize, next: Label) -> Result<()> {
        let with_joins = |this: &mut Self, next| {
            this.followed_by(flow, &flow.0[node].joins, next, &|this, next| {
                this.node(flow, node, next)
            })
        };
        if !flow.0[node].is_header {
            return with_joins(self, next);
        }
        self.followed_by(flow, &flow.0[node].exits, next, &|this, next| {
            let again = back_to(node);
            let head = this.collect(|this| this.block(again, |this| with_joins(this, again)))?;
            this.emit_loop(head, next);
            Ok(())
        })
    }

    fn followed_by(
        &mut self,
        flow: &Flow,
        followers: &[usize],
        next: Label,
        write: &dyn Fn(&mut Self, Label) -> Result<()>,
    ) -> Result<()> {
        let Some((&last, earlier)) = followers.split_last() else {
            return write(self, next);
        };
        let label = forward_to(last);
        self.block(label, |this| this.followed_by(flow, earlier, label, write))?;
        self.tree(flow, last, next)
    }

    /// The first test that only leaves for `next` becomes the condition, which devices do better.
    fn emit_loop(&mut self, mut head: Vec<Statement>, next: Label) {
        let test = head.iter().enumerate().find_map(|(index, statement)| match &statement.action {
            Action::If { condition, then, otherwise } if otherwise.is_empty() => {
                matches!(then[..], [Statement { action: Action::Break(label), .. }] if label == next)
                    .then_some((index, *condition))
            }
            _ => None,
        });
        let (mut condition, mut body) = (Operand::Constant(Scalar::Bool, 1), Vec::new());
        if let Some((index, leaves)) = test {
            body = head.split_off(index + 1);
            self.position = head.pop().map_or(self.position, |test| test.position);
            condition = match self.negations.get(&leaves) {
                // `native` unrolls a loop only if its head is the comparison alone.
                Some(&stays) => {
                    head.pop();
                    stays
                }
                None => {
                    mem::swap(&mut self.out, &mut head);
                    let stays = self.negated(leaves);
                    mem::swap(&mut self.out, &mut head);
                    stays
                }
            };
        }
        self.emit(Action::Loop {
            head,
            condition,
            body,
        });
    }

    /// For the one test that comes next.
    fn negated(&mut self, condition: Operand) -> Operand {
        let negation = self.compute(Scalar::Bool, Operation::Unary(Unary::Not, condition));
        self.negations.insert(negation, condition);
        negation
    }

    fn instructions_of(&self, flow: &Flow, node: usize) -> &'a [Instruction<'a>] {
        &self.module.blocks[flow.0[node].block].instructions
    }

    fn node(&mut self, flow: &Flow, node: usize, next: Label) -> Result<()> {
        let instructions = self.instructions_of(flow, node);
        for instruction in instructions {
            self.instruction(instruction)?;
        }
        let test = instructions.last().and_then(|last| last.operands.first());
        match (&flow.0[node].successors[..], test) {
            (&[], _) => self.leave(RETURN, next),
            (&[only], _) => self.branch(flow, node, only, next)?,
            (&[first, second], Some(test)) => {
                let (mut condition, position) = (self.scalar(test, Scalar::Bool)?, self.position);
                let mut then = self.collect(|this| this.branch(flow, node, first, next))?;
                let mut otherwise = self.collect(|this| this.branch(flow, node, second, next))?;
                self.position = position;
                // What follows a side that ends in a break need not nest, so early exits stay flat.
                let leaves = |side: &[Statement]| {
                    matches!(
                        side.last(),
                        Some(Statement {
                            action: Action::Break(_),
                            ..
                        })
                    )
                };
                if leaves(&otherwise) && (!leaves(&then) || otherwise.len() < then.len()) {
                    condition = self.negated(condition);
                    mem::swap(&mut then, &mut otherwise);
                }
                let rest = if leaves(&then) {
                    mem::take(&mut otherwise)
                } else {
                    Vec::new()
                };
                self.emit(Action::If {
                    condition,
                    then,
                    otherwise,
                });
                self.out.extend(rest);
            }
            _ => return Err(malformed()),
        }
        Ok(())
    }

    fn branch(&mut self, flow: &Flow, from: usize, to: usize, next: Label) -> Result<()> {
        let name = self.module.blocks[flow.0[from].block].name;
        self.set_phis(self.instructions_of(flow, to), name)?;
        if to > from && flow.0[to].is_inline {
            return self.tree(flow, to, next);
        }
        self.leave(
            if to > from {
                forward_to(to)
            } else {
                back_to(to)
            },
            next,
        );
        Ok(())
    }

    fn leave(&mut self, label: Label, next: Label) {
        if label != next {
            self.emit(Action::Break(label));
        }
    }
}

fn breaks_to(body: &[Statement], label: Label) -> bool {
    body.iter().rev().any(|statement| {
        statement.action == Action::Break(label)
            || statement.action.bodies().any(|body| breaks_to(body, label))
    })
}

fn depth(body: &[Statement]) -> usize {
    let nested = body.iter().flat_map(|each| each.action.bodies());
    let nested = nested.filter(|body| !body.is_empty());
    nested.map(|body| 1 + depth(body)).max().unwrap_or(0)
}
