//! The rules that the tokens alone decide. They hold even in a template that is never used.

use std::collections::{BTreeMap, HashSet};

use bedplate_metal_language::Rule;

use super::fault::Fault;
use crate::attributes::BUILTINS;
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

/// Each is a set of attributes whose parameters must have the same type.
const SAME_TYPES: [&[&str]; 3] = [
    &["thread_position_in_grid", "threads_per_grid"],
    &[
        "thread_position_in_threadgroup",
        "threads_per_threadgroup",
        "dispatch_threads_per_threadgroup",
    ],
    &[
        "thread_index_in_simdgroup",
        "threads_per_simdgroup",
        "simdgroup_index_in_threadgroup",
        "simdgroups_per_threadgroup",
        "dispatch_simdgroups_per_threadgroup",
        "quadgroup_index_in_threadgroup",
        "quadgroups_per_threadgroup",
        "dispatch_quadgroups_per_threadgroup",
    ],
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
    let types = type_names(tokens);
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
            "threadgroup" if !is_in_kernel => checker.shared_variable(index, open.last().copied()),
            word if types.contains(word) => checker.pointer(index),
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

/// The names of structs and of Metal's types, but for those that also name a variable.
fn type_names(tokens: &Tokens) -> HashSet<&str> {
    let (mut types, mut values) = (HashSet::new(), HashSet::new());
    for index in (0..tokens.len()).filter(|&index| tokens.is_word(index)) {
        let (word, keyword) = (
            tokens.at(index),
            tokens.partner(index.wrapping_sub(1)).wrapping_sub(1),
        );
        let is_record = [tokens.before(keyword), tokens.at(keyword)] == ["typedef", "struct"]
            || (tokens.before(index) == "struct" && tokens.at(index + 1) == "{");
        if is_record || is_builtin_type(word) {
            types.insert(word);
        }
        // The last word of `unsigned int` is not a variable.
        let is_keyword = matches!(word, "char" | "short" | "int" | "long" | "unsigned");
        if !is_record && !is_keyword && tokens.declares_value(index) {
            values.insert(word);
        }
    }
    &types - &values
}

impl Checker<'_> {
    fn report(&mut self, rule: Rule, index: usize, message: impl Into<String>) {
        let (line, message) = (self.tokens.line(index), message.into());
        self.faults.push(Fault::new(line, rule, message));
    }

    fn word(&mut self, index: usize) {
        let tokens = self.tokens;
        let (before, word, after) = (tokens.before(index), tokens.at(index), tokens.at(index + 1));
        let is_keyword = is_space(word) || matches!(word, "kernel" | "vertex" | "fragment");
        let is_name = if is_keyword {
            let ends_name = match after {
                "=" | ";" | "," | "." => true,
                "(" => !is_space(word),
                "[" => !tokens.opens_attributes(index + 1),
                _ => false,
            };
            ends_name && !qualifies_method(tokens, index)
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

    /// `index` is a `threadgroup` outside any kernel, and `opener` the bracket around it.
    fn shared_variable(&mut self, index: usize, opener: Option<usize>) {
        let tokens = self.tokens;
        // At program scope it breaks the rule for all variables there.
        let is_in_block =
            opener.is_some_and(|at| tokens.at(at) == "{" && !tokens.opens_namespace(at));
        if is_in_block && declares_variable(tokens, index) && !qualifies_method(tokens, index) {
            let message =
                "only a kernel can declare a `threadgroup` variable; pass a pointer to it";
            self.report(Rule::VariableAddressSpace, index, message);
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
        if !has_space && !tokens.is_member(index) {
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
        // One of each attribute is enough to compare with.
        let mut earlier = BTreeMap::new();
        for parameter in tokens.split_at_commas(tokens.inside(opener)) {
            let mut names = tokens.attributes(parameter.clone()).map(|each| each.name);
            let name = names.find(|&name| BUILTINS.iter().any(|each| each.0 == tokens.at(name)));
            let (Some(name), Some(ty)) = (name, written_type(tokens, parameter)) else {
                continue;
            };
            let attribute = tokens.at(name);
            let conflict = earlier.iter().find_map(|(&other, &other_type)| {
                let need = disagreement((attribute, ty), (other, other_type))?;
                Some(format!(
                    "`{attribute}` is `{ty}` but `{other}` is `{other_type}`; {need}"
                ))
            });
            match conflict {
                Some(message) => self.report(Rule::AttributeAgreement, name, message),
                None => drop(earlier.insert(attribute, ty)),
            }
        }
    }
}

/// What two parameters, each an attribute and a type, fail to have in common.
fn disagreement(a: (&str, &str), b: (&str, &str)) -> Option<&'static str> {
    let are_both_in = |names: &[&str]| names.contains(&a.0) && names.contains(&b.0);
    let size = |ty: &str| ty.chars().last().filter(|last| ('2'..='4').contains(last));
    let is_short = |ty: &str| ty.contains("short") || ty.contains("16");
    let is_narrower = |index: (&str, &str), position: (&str, &str)| {
        (index.0, position.0)
            == (
                "thread_index_in_threadgroup",
                "thread_position_in_threadgroup",
            )
            && is_short(index.1)
            && !is_short(position.1)
    };
    if are_both_in(&POSITIONS) && size(a.1) != size(b.1) {
        Some("positions and sizes must be all scalars, or all vectors of one size")
    } else if SAME_TYPES.into_iter().any(are_both_in) && is_short(a.1) != is_short(b.1) {
        Some("they must have the same type")
    } else {
        (is_narrower(a, b) || is_narrower(b, a))
            .then_some("the index must be as wide as the position")
    }
}

/// A parameter's type, if it is written as one of Metal's own.
fn written_type(tokens: &Tokens, parameter: Span) -> Option<&str> {
    let mut words = tokens
        .outside_angles(parameter)
        .map(|index| tokens.at(index));
    words.find(|word| is_builtin_type(word))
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
