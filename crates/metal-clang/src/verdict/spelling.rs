//! The rules that the tokens alone decide. They hold even in a template that is never used.

use std::collections::HashSet;

use bedplate_metal_language::Rule;

use super::Fault;
use crate::methods::qualifies_method;
use crate::outline::{Function, Outline};
use crate::rewrite::declares_variable;
use crate::tokens::{Span, Tokens};
use crate::words::{is_builtin_type, is_qualifier, is_space};

/// Words of C++ that Metal refuses.
const UNSUPPORTED: [&str; 13] = [
    "asm",
    "catch",
    "delete",
    "dynamic_cast",
    "goto",
    "new",
    "noexcept",
    "register",
    "thread_local",
    "throw",
    "try",
    "typeid",
    "virtual",
];

/// The attributes whose parameters must have equally many components.
const POSITIONS: [&str; 7] = [
    "thread_position_in_grid",
    "threads_per_grid",
    "thread_position_in_threadgroup",
    "threads_per_threadgroup",
    "threadgroup_position_in_grid",
    "dispatch_threads_per_threadgroup",
    "threadgroups_per_grid",
];

struct Checker<'a> {
    tokens: &'a Tokens,
    faults: Vec<Fault>,
}

pub fn faults(tokens: &Tokens, outline: &Outline) -> Vec<Fault> {
    let mut checker = Checker {
        tokens,
        faults: Vec::new(),
    };
    let records = record_names(tokens);
    let mut kernels = outline
        .functions
        .iter()
        .map(|each| &each.declaration)
        .peekable();
    let (mut index, mut open) = (0, Vec::new());
    while index < tokens.len() {
        if tokens.opens_attributes(index) {
            index = tokens.after(index);
            continue;
        }
        while kernels.next_if(|span| span.end <= index).is_some() {}
        let is_in_kernel = kernels.peek().is_some_and(|span| span.contains(&index));
        match tokens.at(index) {
            "(" | "[" | "{" => open.push(index),
            ")" | "]" | "}" => drop(open.pop()),
            "threadgroup"
                if !is_in_kernel
                    && declares_variable(tokens, index)
                    && !qualifies_method(tokens, index) =>
            {
                // At program scope it breaks the rule for all variables there.
                if open
                    .last()
                    .is_some_and(|&at| tokens.at(at) == "{" && !tokens.opens_namespace(at))
                {
                    let message =
                        "only a kernel can declare a `threadgroup` variable; pass a pointer to it";
                    checker.report(Rule::VariableAddressSpace, index, message);
                }
            }
            word if is_builtin_type(word) || records.contains(word) => checker.pointer(index),
            _ => {}
        }
        checker.word(index);
        index += 1;
    }
    for function in outline.functions.iter().filter(|each| each.body.is_some()) {
        checker.kernel(function);
    }
    checker.faults
}

/// The names of structs that name nothing else.
fn record_names(tokens: &Tokens) -> HashSet<&str> {
    let (mut records, mut values) = (HashSet::new(), HashSet::new());
    for index in (0..tokens.len()).filter(|&index| tokens.is_word(index)) {
        let keyword = tokens.partner(index.wrapping_sub(1)).wrapping_sub(1);
        let is_typedef = [tokens.before(keyword), tokens.at(keyword)] == ["typedef", "struct"];
        if is_typedef || (tokens.before(index) == "struct" && tokens.at(index + 1) == "{") {
            records.insert(tokens.at(index));
        } else if tokens.declares_value(index) {
            values.insert(tokens.at(index));
        }
    }
    &records - &values
}

impl Checker<'_> {
    fn report(&mut self, rule: Rule, index: usize, message: impl Into<String>) {
        let (line, message) = (self.tokens.line(index), message.into());
        self.faults.push(Fault {
            line,
            rule,
            message,
        });
    }

    fn word(&mut self, index: usize) {
        let tokens = self.tokens;
        let (before, word, after) = (tokens.before(index), tokens.at(index), tokens.at(index + 1));
        let is_keyword = is_space(word) || matches!(word, "kernel" | "vertex" | "fragment");
        let is_name = if is_keyword {
            matches!(after, "=" | ";" | "," | "." | "(" | "[")
                && !(after == "(" && is_space(word))
                && !tokens.opens_attributes(index + 1)
                && !qualifies_method(tokens, index)
        } else {
            (word == "half" || UNSUPPORTED.contains(&word)) && is_builtin_type(before)
        };
        let missing = match (word, after) {
            _ if is_name => {
                let message = format!("`{word}` is a reserved word, and cannot be a name");
                return self.report(Rule::ReservedWord, index, message);
            }
            ("delete", ";") if before == "=" => return,
            ("long", "long") => "`long long`".to_owned(),
            ("main", "(") if tokens.declares_value(index) => "function named `main`".to_owned(),
            ("struct" | "class", _) if before != "enum" && has_base(tokens, index) => {
                "derived classes".to_owned()
            }
            _ if UNSUPPORTED.contains(&word) => format!("`{word}`"),
            _ => return,
        };
        if !tokens.may_use_internals(index) {
            self.report(
                Rule::UnsupportedFeature,
                index,
                format!("Metal has no {missing}"),
            );
        }
    }

    /// `index` is the name of a type.
    fn pointer(&mut self, index: usize) {
        let tokens = self.tokens;
        let is_specifier = |&at: &usize| is_qualifier(tokens.at(at));
        let Some(sign) = (index + 1..tokens.len()).find(|at| !is_specifier(at)) else {
            return;
        };
        let what = match (tokens.at(sign), tokens.at(sign + 1)) {
            ("*", _) => "pointer",
            ("&", next) if next != "&" => "reference",
            _ => return,
        };
        // Namespaces and attributes may stand between the address space and the name.
        let earlier = std::iter::successors(index.checked_sub(1), |&at| {
            let is_attribute = tokens.at(at) == "]"
                || matches!(
                    tokens.before(tokens.partner(at)),
                    "__attribute__" | "alignas" | "coherent"
                );
            let start = if is_attribute {
                tokens.partner(at).min(at)
            } else {
                at
            };
            let is_part = is_attribute || tokens.is_word(at) || tokens.at(at) == ":";
            start.checked_sub(1).filter(|_| is_part)
        });
        let has_space = earlier.chain(index..sign).any(|at| is_space(tokens.at(at)));
        // Some types' names are free for variables.
        let is_value = matches!(tokens.before(index), "." | ">")
            || tokens
                .at(sign + 1)
                .starts_with(|first: char| first.is_ascii_digit());
        if !has_space && !is_value {
            let message = format!(
                "a {what} needs an address space: `device`, `constant`, `threadgroup` or `thread`"
            );
            self.report(Rule::MissingAddressSpace, index, message);
        }
    }

    fn kernel(&mut self, function: &Function) {
        let (tokens, Some(opener), Some(body)) = (self.tokens, function.parameters, function.body)
        else {
            return;
        };
        if let Some(late) = tokens
            .attributes(tokens.after(opener)..body)
            .find(|each| !tokens.is_cpp_attribute(each))
        {
            let message = format!(
                "`{}` must come before the kernel, not after its parameters",
                tokens.at(late.name)
            );
            self.report(Rule::Attribute, late.name, message);
        }
        let mut first_position = None;
        for parameter in tokens.split_at_commas(tokens.inside(opener)) {
            let mut names = tokens.attributes(parameter.clone()).map(|each| each.name);
            let position = names.find(|&name| POSITIONS.contains(&tokens.at(name)));
            let (Some(name), Some(ty)) = (position, written_type(tokens, parameter)) else {
                continue;
            };
            let (first_name, first_type) = *first_position.get_or_insert((name, ty));
            let size = |ty: &str| ty.chars().last().filter(|last| ('2'..='4').contains(last));
            if size(ty) != size(first_type) {
                let message = format!(
                    "`{}` is `{ty}` but `{}` is `{first_type}`; positions and sizes must be all scalars, or all vectors of one size",
                    tokens.at(name),
                    tokens.at(first_name)
                );
                self.report(Rule::AttributeAgreement, name, message);
            }
        }
    }
}

/// A parameter's type, if it is written as one of Metal's own.
fn written_type(tokens: &Tokens, parameter: Span) -> Option<&str> {
    let words = tokens
        .outside_angles(parameter)
        .map(|index| tokens.at(index));
    words.into_iter().find(|word| is_builtin_type(word))
}

/// Whether the `struct` or `class` at `index` starts a definition that names a base class.
fn has_base(tokens: &Tokens, index: usize) -> bool {
    const MAX_HEAD_TOKENS: usize = 64;
    let mut head = tokens.outside_angles(index..tokens.len().min(index + MAX_HEAD_TOKENS));
    let is_scope =
        |at: usize| tokens.at(at) == ":" && (tokens.at(at + 1) == ":" || tokens.before(at) == ":");
    let end = head.find(|&at| !tokens.is_word(at) && !is_scope(at));
    end.is_some_and(|at| tokens.at(at) == ":")
}
