//! The preprocessor's output as tokens, with their brackets paired.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bedplate_base::error::Result;
use bedplate_base::memory::try_push;

use crate::files::{Files, Line};

pub const PURPOSE: &str = "compiling Metal source";

/// Indices of tokens.
pub type Span = Range<usize>;

/// A word, a number, a literal, a `#pragma pack` line, or one character of punctuation.
struct Token {
    bytes: Range<u32>,
    line: Line,
    /// The other bracket of its pair, or else itself.
    partner: u32,
}

pub struct Tokens {
    text: String,
    list: Vec<Token>,
    pub files: Files,
    /// The tokens at which `#pragma METAL internals` turns on, and then off, in turn.
    internals: Vec<usize>,
}

impl Tokens {
    /// `text` is under 4 GiB. Its line markers call the first of `files` by the name `main`.
    pub fn new(text: String, main: &Path, mut files: Files) -> Result<Self> {
        let mut numbers = HashMap::from([(main.as_os_str().as_bytes().to_owned(), 0)]);
        let (mut list, mut line, mut start) = (Vec::new(), Line::default(), 0);
        let mut internals = Vec::new();
        for row in text.split_inclusive('\n') {
            if let Some(switch) = row.trim_start().strip_prefix("#pragma METAL internals")
                && switch.contains("enable") == (internals.len() % 2 == 0)
            {
                try_push(&mut internals, list.len(), PURPOSE)?;
            }
            let mut push = |bytes: Range<usize>| {
                let bytes = (start + bytes.start) as u32..(start + bytes.end) as u32;
                let partner = list.len() as u32;
                try_push(
                    &mut list,
                    Token {
                        bytes,
                        line,
                        partner,
                    },
                    PURPOSE,
                )
            };
            if let Some((number, name)) = line_marker(row) {
                let file = numbers.entry(name);
                let file =
                    file.or_insert_with_key(|name| files.add(OsStr::from_bytes(name).as_ref()));
                line = Line {
                    file: *file,
                    number,
                };
            } else {
                // Other pragmas are advice on unrolling and precision, which changes no result here.
                match row.trim_start() {
                    pragma if pragma.starts_with("#pragma pack") => push(0..row.len())?,
                    directive if directive.starts_with('#') => {}
                    _ => split(row.as_bytes()).try_for_each(push)?,
                }
                files.note_token_at(line);
                line.number = line.number.saturating_add(1);
            }
            start += row.len();
        }
        let mut tokens = Self {
            text,
            list,
            files,
            internals,
        };
        tokens.pair_brackets()?;
        Ok(tokens)
    }

    fn pair_brackets(&mut self) -> Result<()> {
        let mut open = Vec::new();
        for index in 0..self.len() {
            let opener = match self.at(index) {
                "(" | "[" | "{" => {
                    try_push(&mut open, index, PURPOSE)?;
                    continue;
                }
                // At the start of a rewritten line, it would be a directive.
                "#" => return self.refuse(index, "a `#` must begin its line"),
                "%" if self.at(index + 1) == ":" => {
                    return self.refuse(index, "a `%:` must begin its line");
                }
                ")" => "(",
                "]" => "[",
                "}" => "{",
                _ => continue,
            };
            match open.pop() {
                Some(partner) if self.at(partner) == opener => {
                    self.list[index].partner = partner as u32;
                    self.list[partner].partner = index as u32;
                }
                Some(other) => return self.refuse_unclosed(other),
                None => {
                    return self.refuse(index, format!("this `{}` closes nothing", self.at(index)));
                }
            }
        }
        open.pop()
            .map_or(Ok(()), |index| self.refuse_unclosed(index))
    }

    fn refuse_unclosed(&self, index: usize) -> Result<()> {
        self.refuse(index, format!("this `{}` is not closed", self.at(index)))
    }

    /// A compile error at a token.
    pub fn refuse<T>(&self, index: usize, message: impl std::fmt::Display) -> Result<T> {
        Err(self.files.refuse(self.line(index), message))
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Empty for an index out of range, such as one that wrapped below 0.
    pub fn at(&self, index: usize) -> &str {
        let text = |token: &Token| &self.text[token.bytes.start as usize..token.bytes.end as usize];
        self.list.get(index).map_or("", text)
    }

    pub fn before(&self, index: usize) -> &str {
        self.at(index.wrapping_sub(1))
    }

    pub fn line(&self, index: usize) -> Line {
        self.list
            .get(index)
            .map(|token| token.line)
            .unwrap_or_default()
    }

    /// Whether a pragma lets this token use what Metal keeps for its own headers.
    pub fn may_use_internals(&self, index: usize) -> bool {
        self.internals.partition_point(|&at| at <= index) % 2 == 1
    }

    pub fn is_word(&self, index: usize) -> bool {
        let text = self.at(index).as_bytes();
        text.first()
            .is_some_and(|&first| is_in_word(first) && !first.is_ascii_digit())
    }

    /// Whether no space parts it from the token before, with which it may then form one operator.
    pub fn is_joined(&self, index: usize) -> bool {
        index > 0 && self.list[index - 1].bytes.end == self.list[index].bytes.start
    }

    pub fn partner(&self, index: usize) -> usize {
        self.list
            .get(index)
            .map_or(index, |token| token.partner as usize)
    }

    /// The token that follows this one, or its closing bracket if it opens one.
    pub fn after(&self, index: usize) -> usize {
        self.partner(index).max(index) + 1
    }

    /// What lies between an opening bracket and its partner.
    pub fn inside(&self, opener: usize) -> Span {
        opener + 1..self.partner(opener)
    }

    /// The tokens of `span` that are outside its brackets, and those that open them.
    pub fn outermost(&self, span: Span) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(span.start), |&index| Some(self.after(index)))
            .take_while(move |&index| index < span.end)
    }

    /// `outermost`, and also outside angle brackets. It is for declarations, which compare nothing.
    pub fn outside_angles(&self, span: Span) -> impl Iterator<Item = usize> {
        let mut depth = 0u32;
        self.outermost(span).filter(move |&index| {
            match self.at(index) {
                "<" => depth += 1,
                ">" if depth > 0 => depth -= 1,
                _ => return depth == 0,
            }
            false
        })
    }

    /// The parts of a list of declarations or attributes.
    pub fn split_at_commas(&self, span: Span) -> Vec<Span> {
        let commas = self
            .outside_angles(span.clone())
            .filter(|&index| self.at(index) == ",");
        let mut start = span.start;
        let part = |end: usize| std::mem::replace(&mut start, end + 1)..end;
        commas
            .chain([span.end])
            .map(part)
            .filter(|part| !part.is_empty())
            .collect()
    }
}

/// Reads `# 12 "name"`, in which clang escapes bytes as C does.
fn line_marker(row: &str) -> Option<(u32, Vec<u8>)> {
    let (number, rest) = row.strip_prefix("# ")?.split_once(" \"")?;
    let (mut bytes, mut name) = (rest.bytes(), Vec::new());
    loop {
        name.push(match bytes.next()? {
            b'"' => return Some((number.parse().ok()?, name)),
            b'\\' => match bytes.next()? {
                b'n' => b'\n',
                b't' => b'\t',
                high @ b'0'..=b'3' => {
                    (high & 3) << 6 | (bytes.next()? & 7) << 3 | bytes.next()? & 7
                }
                other => other,
            },
            other => other,
        });
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// The tokens of one line.
fn split(row: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end
            + row[end..]
                .iter()
                .position(|byte| !byte.is_ascii_whitespace())?;
        let byte = |index: usize| row.get(index).copied().unwrap_or(b'\n');
        let first = byte(start);
        end = start + 1;
        if first.is_ascii_digit() || (first == b'.' && byte(end).is_ascii_digit()) {
            let is_sign = |at: usize| b"+-".contains(&byte(at)) && b"eEpP".contains(&byte(at - 1));
            while is_in_word(byte(end)) || b".'".contains(&byte(end)) || is_sign(end) {
                end += 1;
            }
        } else if is_in_word(first) {
            while is_in_word(byte(end)) {
                end += 1;
            }
        } else if first == b'"' || first == b'\'' {
            while end < row.len() && ![first, b'\n'].contains(&row[end]) {
                end += if row[end] == b'\\' { 2 } else { 1 };
            }
            end = row.len().min(end + 1);
        }
        Some(start..end)
    })
}
