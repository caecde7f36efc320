//! Finding the operands of `?:` that may be in memory. clang would not match the address space of
//! such a vector or struct with the other operand's.

use std::collections::HashSet;

use crate::tokens::{Span, Tokens};
use crate::words::is_space;

/// What one source declares.
#[derive(Default)]
pub struct Operands<'a> {
    /// Variables and references with an address space.
    shared: HashSet<&'a str>,
    /// No reference binds to these.
    bit_fields: HashSet<&'a str>,
}

impl<'a> Operands<'a> {
    pub fn of(tokens: &'a Tokens) -> Self {
        let (mut operands, mut has_space) = (Self::default(), false);
        for index in 0..tokens.len() {
            let word = tokens.at(index);
            let is_name = tokens.is_word(index) && tokens.declares_value(index);
            if is_name && tokens.at(index + 1) == ":" {
                operands.bit_fields.insert(word);
            } else if is_name && has_space {
                operands.shared.insert(word);
            }
            has_space = (is_space(word) && word != "thread")
                || (has_space && (tokens.is_word(index) || word == "&"));
        }
        operands
    }

    /// The tokens around each such operand of the `?` at `index`.
    pub fn in_memory(&self, tokens: &Tokens, index: usize) -> Vec<(usize, usize)> {
        if initialises_reference(tokens, index) {
            return Vec::new();
        }
        let end_after = |start: usize| {
            let mut rest = tokens.outermost(start + 1..tokens.len());
            rest.find(|&at| {
                matches!(
                    tokens.at(at),
                    ":" | ";" | "," | ")" | "]" | "}" | "?" | "=" | "<"
                )
            })
        };
        let is_colon = |&at: &usize| tokens.at(at) == ":" && tokens.at(at + 1) != ":";
        let colon = end_after(index).filter(is_colon);
        let end = colon
            .and_then(end_after)
            .filter(|&at| is_colon(&at) || !matches!(tokens.at(at), ":" | "?" | "=" | "<"));
        let operands = [Some(index).zip(colon), colon.zip(end)];
        let may_be_in_memory = |&(before, after): &(usize, usize)| {
            let (last, name) = (after - 1, tokens.before(after));
            let is_shared = last == before + 1 && self.shared.contains(name);
            (tokens.at(before + 1) == "*" || name == "]" || tokens.is_member(last) || is_shared)
                && !self.bit_fields.contains(name)
                && !has_closing_angle(tokens, before + 1..after)
        };
        operands
            .into_iter()
            .flatten()
            .filter(may_be_in_memory)
            .collect()
    }
}

/// A `>` makes a value that is not in memory, or else ends the operand, as in `f<a ? 1 : 2>(b).x`.
fn has_closing_angle(tokens: &Tokens, span: Span) -> bool {
    (tokens.outermost(span)).any(|at| tokens.at(at) == ">" && tokens.before(at) != "-")
}

/// Whether the `?` at `index` is in `T& name = ...`, which needs its operands' address space.
fn initialises_reference(tokens: &Tokens, index: usize) -> bool {
    const MAX_CONDITION_TOKENS: usize = 256;
    let earlier = (2..index).rev().take(MAX_CONDITION_TOKENS);
    let mut statement = earlier.take_while(|&at| !matches!(tokens.at(at), ";" | "{" | "}"));
    statement
        .any(|at| [tokens.at(at - 2), tokens.at(at)] == ["&", "="] && tokens.declares_value(at - 1))
}
