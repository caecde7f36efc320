//! Declaring registers where C would.
//!
//! Devices take a register to be local to the statements around its first write. In LLVM a value
//! that is written in a loop or on one side of a branch may be read after it.

use bedplate_metal_language::ir::{Action, Operand, Register, Statement};

/// A statement, by the number of its list and its index there. A loop's head and body are one list.
type Place = (usize, usize);

#[derive(Default)]
struct Scopes {
    /// For each list, the statement that holds it, and whether the walk is still inside it.
    lists: Vec<(Place, bool)>,
    /// For each register, its first statement in the innermost list that holds all its uses, and
    /// whether that statement fails to write it.
    firsts: Vec<Option<(Place, bool)>>,
}

pub fn declare(body: &mut Vec<Statement>, registers: usize) {
    let mut scopes = Scopes {
        lists: Vec::new(),
        firsts: vec![None; registers],
    };
    scopes.find(&mut [body], (0, 0));
    let mut wanted = vec![Vec::new(); scopes.lists.len()];
    for (register, first) in (0..).zip(scopes.firsts) {
        if let Some(((list, index), true)) = first {
            wanted[list].push((index, Register(register)));
        }
    }
    insert(&mut [body], &mut wanted.into_iter());
}

impl Scopes {
    fn find(&mut self, parts: &mut [&mut Vec<Statement>], holder: Place) {
        let list = self.lists.len();
        self.lists.push((holder, true));
        for (index, statement) in parts
            .iter_mut()
            .flat_map(|part| part.iter_mut())
            .enumerate()
        {
            let here = (list, index);
            for operand in statement.action.operands() {
                self.note(operand, here, false);
            }
            if let Action::Assign(register, _) | Action::UndefRegister(register) = statement.action
            {
                self.note(Operand::Register(register), here, true);
            }
            let inner = self.lists.len();
            for mut parts in lists_in(&mut statement.action) {
                self.find(&mut parts, here);
            }
            if let Action::Loop { condition, .. } = statement.action {
                self.lists[inner].1 = true;
                self.note(condition, (inner, 0), false);
                self.lists[inner].1 = false;
            }
        }
        self.lists[list].1 = false;
    }

    fn note(&mut self, operand: Operand, here: Place, is_written: bool) {
        if let Operand::Register(Register(number)) = operand {
            let (place, needs_declaring) =
                self.firsts[number as usize].get_or_insert((here, !is_written));
            while let (holder, false) = self.lists[place.0] {
                (*place, *needs_declaring) = (holder, true);
            }
        }
    }
}

fn lists_in(action: &mut Action) -> Vec<Vec<&mut Vec<Statement>>> {
    match action {
        Action::If {
            then, otherwise, ..
        } => vec![vec![then], vec![otherwise]],
        Action::Loop { head, body, .. } => vec![vec![head, body]],
        Action::Block { body, .. } => vec![vec![body]],
        _ => Vec::new(),
    }
}

/// `wanted` has each list's declarations, in the order in which `find` met the lists.
fn insert(
    parts: &mut [&mut Vec<Statement>],
    wanted: &mut impl Iterator<Item = Vec<(usize, Register)>>,
) {
    let mut own = wanted.next().unwrap_or_default();
    own.sort_by(|first, second| second.cmp(first));
    let mut index = 0;
    for part in parts {
        for mut statement in std::mem::take(*part) {
            while let Some((_, register)) = own.pop_if(|(before, _)| *before == index) {
                part.push(Statement {
                    position: statement.position,
                    action: Action::UndefRegister(register),
                });
            }
            lists_in(&mut statement.action)
                .iter_mut()
                .for_each(|parts| insert(parts, wanted));
            part.push(statement);
            index += 1;
        }
    }
}
