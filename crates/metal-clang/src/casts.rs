//! Finding the casts that may be between `half` and `bfloat`, which clang does not convert.

use std::collections::HashSet;

use crate::tokens::Tokens;
use crate::words::{is_builtin_type, is_qualifier};

/// The words that always name a type in one source. It is empty unless both types occur.
pub struct Casts<'a>(HashSet<&'a str>);

impl<'a> Casts<'a> {
    pub fn of(tokens: &'a Tokens) -> Self {
        let has = |name| (0..tokens.len()).any(|index| tokens.at(index).contains(name));
        if !(has("bfloat") && has("half")) {
            return Self(HashSet::new());
        }
        let mut types = HashSet::from(["half", "bfloat"]);
        let (mut others, mut is_in_typedef) = (HashSet::new(), false);
        for index in 0..tokens.len() {
            let (before, word, after) =
                (tokens.before(index), tokens.at(index), tokens.at(index + 1));
            is_in_typedef = word == "typedef" || (is_in_typedef && !matches!(word, ";" | "{"));
            if !tokens.is_word(index) {
                continue;
            }
            let is_introduced = matches!(before, "typename" | "class" | "using");
            if (is_introduced && matches!(after, "," | ">" | "="))
                || (is_in_typedef && after == ";")
            {
                types.insert(word);
            } else if tokens.declares_value(index)
                || (matches!(before, "*" | "&") && matches!(after, "," | ")" | ";" | "["))
                || matches!(before, "struct" | "class" | "union")
            {
                // A struct's name is here because its constructors look like casts.
                others.insert(word);
            }
        }
        Self(&types - &others)
    }

    /// The type, if the bracket at `index` opens a cast like `(T) x`.
    pub fn before_operand(&self, tokens: &Tokens, index: usize) -> Option<&'a str> {
        let next = tokens.at(index + 3);
        let has_operand = matches!(next, "(" | "*" | "-" | "+")
            || (tokens.is_word(index + 3) && !is_qualifier(next) && next != "noexcept");
        let is_cast =
            tokens.at(index + 2) == ")" && has_operand && may_start_operand(tokens, index);
        self.0
            .get(tokens.at(index + 1))
            .copied()
            .filter(|_| is_cast)
    }

    /// The type, if the bracket at `index` holds the operand of `T(x)` or `static_cast<T>(x)`.
    pub fn around_operand(&self, tokens: &'a Tokens, index: usize) -> Option<&'a str> {
        let back = |count| tokens.at(index.wrapping_sub(count));
        if back(4) == "static_cast" && back(1) == ">" && !self.0.is_empty() {
            return Some(back(2));
        }
        let name = self.0.get(back(1))?;
        let first = tokens.at(index + 1);
        let is_type = is_qualifier(first) || is_builtin_type(first) || self.0.contains(first);
        let is_declarator = (is_type && !matches!(tokens.at(index + 2), "(" | ":"))
            || matches!(tokens.at(tokens.after(index)), "[" | "(");
        let mut inside = tokens.outermost(tokens.inside(index));
        let is_one_value = !matches!(first, ")" | "{")
            && !inside
                .any(|at| tokens.at(at) == "," || [tokens.before(at), tokens.at(at)] == ["."; 2]);
        (is_one_value && !is_declarator && may_start_operand(tokens, index - 1)).then_some(name)
    }
}

fn may_start_operand(tokens: &Tokens, index: usize) -> bool {
    let previous = index.wrapping_sub(1);
    match [tokens.before(previous), tokens.at(previous)] {
        [":", ":"] | ["-", ">"] | [_, ";" | "}" | "]" | "." | "~"] => false,
        [_, word] => word == "return" || !tokens.is_word(previous),
    }
}
