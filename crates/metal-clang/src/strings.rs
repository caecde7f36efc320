//! In Metal a string is in the `constant` address space. clang's is in none, so it needs a cast.

use crate::tokens::Tokens;

/// What takes a string as it is written, and not a pointer.
const TAKE_LITERALS: [&str; 6] = [
    "static_assert",
    "sizeof",
    "decltype",
    "asm",
    "__asm__",
    "__attribute__",
];

/// The tokens around the string that starts at `index`, if it is an argument or sets a pointer.
/// `open` has the brackets around it.
pub fn as_pointer(tokens: &Tokens, index: usize, open: &[usize]) -> Option<(usize, usize)> {
    let is_string = |at| tokens.at(at).starts_with('"') || tokens.at(at) == "__func__";
    let is_pointer = is_string(index)
        && match tokens.before(index) {
            "(" | "," => {
                let needs_literal = |&at: &usize| {
                    TAKE_LITERALS.contains(&tokens.before(at)) || tokens.opens_attributes(at)
                };
                open.last().is_some_and(|&at| tokens.at(at) == "(")
                    && !open.iter().rev().take(3).any(needs_literal)
            }
            "=" => index >= 3 && tokens.at(index - 3) == "*",
            _ => false,
        };
    let end = is_pointer.then(|| (index..tokens.len()).find(|&at| !is_string(at)))??;
    matches!(tokens.at(end), "," | ")" | ";").then(|| (index - 1, end))
}
