//! The words that pick a vector's components, such as `xy` and `rgb`.

use std::collections::HashSet;

use crate::tokens::Tokens;

fn places(word: &str) -> Option<Vec<usize>> {
    let among = |letters: &str| {
        word.chars()
            .map(|each| letters.find(each))
            .collect::<Option<_>>()
    };
    (1..=4)
        .contains(&word.len())
        .then(|| among("xyzw").or_else(|| among("rgba")))?
}

/// The components that `word` picks, unless it is not a swizzle or is a plain member.
pub fn components(word: &str) -> Option<Vec<usize>> {
    places(word).filter(|_| !matches!(word, "x" | "y" | "z" | "w"))
}

/// The words that look like swizzles, and that a struct may declare as members.
pub fn other_uses(tokens: &Tokens) -> HashSet<&str> {
    let others = (0..tokens.len()).filter(|&index| !tokens.is_member(index));
    let words = others.map(|index| tokens.at(index));
    words.filter(|word| components(word).is_some()).collect()
}

/// One swizzle for the last two of a chain like `.zw.x`. The part of a copy could not be assigned.
pub fn joined(tokens: &Tokens, index: usize) -> Option<String> {
    let (first, second) = (tokens.at(index), tokens.at(index + 2));
    if first.len() < 2 || tokens.at(index + 1) != "." || tokens.at(index + 3) == "." {
        return None;
    }
    let letters = places(second)?.into_iter();
    letters.map(|place| first.chars().nth(place)).collect()
}
