//! What can be told of a word from its spelling and its neighbours.

use crate::tokens::Tokens;

const SCALARS: [&str; 12] = [
    "bool", "char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "half", "bfloat",
    "float",
];

pub fn is_space(word: &str) -> bool {
    matches!(word, "thread" | "device" | "constant" | "threadgroup")
}

/// Whether it can stand on either side of a type's name.
pub fn is_qualifier(word: &str) -> bool {
    is_space(word)
        || matches!(
            word,
            "const" | "volatile" | "constexpr" | "static" | "inline"
        )
}

/// Whether it names one of Metal's scalar, vector or matrix types.
pub fn is_builtin_type(word: &str) -> bool {
    let word = word.strip_prefix("packed_").unwrap_or(word);
    let is_size = |size: &str| matches!(size, "2" | "3" | "4");
    let sizes = SCALARS.iter().filter_map(|name| word.strip_prefix(name));
    sizes.into_iter().any(|size| {
        matches!(size, "" | "8_t" | "16_t" | "32_t" | "64_t")
            && (size.is_empty() || word.contains("int"))
            || size.split('x').all(is_size)
    }) || matches!(word, "void" | "unsigned" | "size_t")
}

impl Tokens {
    /// Whether the word at `index` is declared or assigned there, as a variable or a function.
    pub fn declares_value(&self, index: usize) -> bool {
        const BEFORE_A_TYPE: [&str; 12] = [
            "typename", "class", "struct", "union", "using", "typedef", "return", "operator",
            "explicit", "kernel", "else", "case",
        ];
        let mut earlier = (0..index).rev();
        let Some(previous) = earlier.find(|&at| !matches!(self.at(at), "*" | "&" | "const")) else {
            return false;
        };
        let word = self.at(previous);
        if BEFORE_A_TYPE.contains(&word) {
            return false;
        }
        let is_assigned = self.at(index + 1) == "=" && self.at(index + 2) != "=";
        let follows_name = previous + 1 == index && self.is_word(previous) && !is_qualifier(word);
        is_assigned || follows_name || is_builtin_type(word)
    }

    /// Whether the word at `index` follows `.` or `->`.
    pub fn is_member(&self, index: usize) -> bool {
        let previous = index.wrapping_sub(1);
        let operator = [self.before(previous), self.at(previous)];
        self.is_word(index) && matches!(operator, [_, "."] | ["-", ">"])
    }

    /// Whether the bracket at `index` opens a namespace, or a block like `extern "C" {`.
    pub fn opens_namespace(&self, index: usize) -> bool {
        let earlier = (0..index).rev().map(|at| (at, self.at(at)));
        let mut head = earlier.take_while(|&(at, text)| self.is_word(at) || text == ":");
        self.at(index) == "{"
            && (head.any(|(_, word)| word == "namespace") || self.before(index).starts_with('"'))
    }
}
