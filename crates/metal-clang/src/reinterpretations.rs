//! Finding the casts that give a buffer or a threadgroup array another type.
//!
//! clang looks through a cast, and gives `*(threadgroup float4*)&tile[i]` the alignment of a `float`.
//! The result of a unary `+` has its own type's, which the devices can then check.

use crate::tokens::Tokens;
use crate::words::{is_builtin_type, is_qualifier, is_space};

/// More than any real type has.
const MAX_TYPE_TOKENS: usize = 64;

/// The operators to put before the cast that starts at `index`, if it is `(device T*)` or the like.
pub fn before_bracket(tokens: &Tokens, index: usize) -> Option<&'static str> {
    let (previous, end) = (index.wrapping_sub(1), tokens.partner(index));
    let opens_parameters = match tokens.at(previous) {
        "return" | "else" => false,
        "]" | ">" => true,
        _ => tokens.is_word(previous),
    } || (2..5)
        .any(|back| tokens.at(index.wrapping_sub(back)) == "operator");
    let has_operand = match tokens.at(end + 1) {
        "(" | "&" | "*" => true,
        next => tokens.is_word(end + 1) && !is_qualifier(next) && next != "noexcept",
    };
    operators(tokens, index, end).filter(|_| has_operand && !opens_parameters)
}

/// The same for the `reinterpret_cast` at `index`, and the bracket that closes its operand.
pub fn before_keyword(tokens: &Tokens, index: usize) -> Option<(&'static str, usize)> {
    let following = index + 1..tokens.len().min(index + MAX_TYPE_TOKENS);
    let operand = (tokens.outside_angles(following)).find(|&at| tokens.at(at) == "(")?;
    let operators = operators(tokens, index + 1, operand - 1)?;
    Some((operators, tokens.partner(operand)))
}

/// For the type between two tokens. A thread's own memory is not checked for alignment.
fn operators(tokens: &Tokens, before: usize, after: usize) -> Option<&'static str> {
    let last = after.checked_sub(1 + usize::from(tokens.before(after) == "const"))?;
    let mut words = (before + 1..last)
        .take(MAX_TYPE_TOKENS)
        .map(|at| tokens.at(at));
    let is_shared = words.clone().find(|word| is_space(word))? != "thread";
    let is_vector = (words.find(|word| is_builtin_type(word)))
        .map(|name| name.ends_with(['2', '3', '4']) || tokens.before(last) == ">");
    match ([tokens.before(last), tokens.at(last)], is_vector) {
        // ggml reads a `uint32_t` from two bytes into a struct, and a Mac runs that.
        ([_, "*"], None | Some(true)) => Some("+"),
        // Any other type may have an `operator&`.
        ([previous, "&"], Some(true)) if !matches!(previous, "&" | ">") => Some("*+&"),
        _ => None,
    }
    .filter(|_| is_shared)
}
