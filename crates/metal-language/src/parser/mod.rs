//! Tokens to a syntax tree, by recursive descent.

mod declarations;
mod expressions;
mod statements;
mod types;

use std::collections::HashMap;

use bedplate_base::memory::try_push;

use crate::arena::Arena;
use crate::diagnostic::{Diagnostic, PURPOSE, Position, Result, diagnostic, refuse};
use crate::lexer::{Lexer, START, Token, TokenKind};
use crate::limits;
use crate::syntax::{Item, Name, TypeName};

/// Words that start a construct outside the subset, with what to call it.
const UNSUPPORTED_WORDS: [(&str, &str); 22] = [
    ("__attribute__", "`__attribute__`"),
    ("alignas", "`alignas`"),
    ("alignof", "`alignof`"),
    ("asm", "inline assembly"),
    ("case", "`switch`"),
    ("class", "`class`"),
    ("const_cast", "`const_cast`"),
    ("decltype", "`decltype`"),
    ("double", "`double`, which Metal lacks too,"),
    ("enum", "`enum`"),
    ("extern", "`extern`"),
    ("fragment", "a `fragment` function"),
    ("goto", "`goto`"),
    ("namespace", "`namespace`"),
    ("new", "`new`"),
    ("nullptr", "`nullptr`"),
    ("operator", "operator overloading"),
    ("sampler", "`sampler`"),
    ("static_assert", "`static_assert`"),
    ("switch", "`switch`"),
    ("template", "`template`"),
    ("vertex", "a `vertex` function"),
];

/// Words of the subset that cannot name anything.
const KEYWORDS: [&str; 25] = [
    "break",
    "const",
    "constant",
    "constexpr",
    "continue",
    "device",
    "do",
    "else",
    "false",
    "for",
    "if",
    "inline",
    "kernel",
    "return",
    "sizeof",
    "static",
    "struct",
    "thread",
    "threadgroup",
    "true",
    "typedef",
    "union",
    "using",
    "volatile",
    "while",
];

/// An item, and its part of the source.
pub struct Parsed<'a> {
    pub item: Item<'a>,
    /// The first and the last token.
    pub tokens: [&'a str; 2],
    pub at: Position,
}

pub struct Parser<'a> {
    arena: &'a Arena,
    /// The next token to be consumed.
    token: Token<'a>,
    /// The token before it.
    previous: &'a str,
    lexer: Lexer<'a>,
    /// Whether the text was cut off before a function's body.
    ends_at_header: bool,
    /// Records and aliases so far. C cannot be parsed without knowing which words are types.
    type_names: HashMap<&'a str, &'a TypeName<'a>>,
    expression_depth: u32,
    statement_depth: u32,
}

impl<'a> Parser<'a> {
    /// A parser with nothing to read yet.
    pub fn new(arena: &'a Arena) -> Self {
        Self {
            arena,
            token: Token {
                kind: TokenKind::End,
                text: "",
                at: START,
            },
            previous: "",
            lexer: Lexer::new("", START),
            ends_at_header: false,
            type_names: HashMap::new(),
            expression_depth: 0,
            statement_depth: 0,
        }
    }

    /// Goes on with `text`, which starts at `at`. The types defined so far stay known.
    pub fn read(&mut self, text: &'a str, at: Position, ends_at_header: bool) -> Result<()> {
        self.lexer = Lexer::new(text, at);
        self.ends_at_header = ends_at_header;
        self.advance().map(drop)
    }

    /// `None` at the end of the text.
    pub fn next_item(&mut self) -> Result<Option<Parsed<'a>>> {
        while self.token.kind != TokenKind::End {
            let Token { text, at, .. } = self.token;
            if let Some(item) = self.item()? {
                let tokens = [text, self.previous];
                return Ok(Some(Parsed { item, tokens, at }));
            }
        }
        Ok(None)
    }

    fn advance(&mut self) -> Result<Token<'a>> {
        let next = self.lexer.next_token()?;
        self.previous = self.token.text;
        Ok(std::mem::replace(&mut self.token, next))
    }

    /// The token `distance` after the next one.
    fn peek(&self, distance: usize) -> Result<Token<'a>> {
        let mut lexer = self.lexer.clone();
        (0..distance).try_fold(self.token, |_, _| lexer.next_token())
    }

    fn next_is(&self, text: &str) -> bool {
        self.token.text == text
    }

    /// Consumes the next token if it is `text`.
    fn accept(&mut self, text: &str) -> Result<bool> {
        let found = self.next_is(text);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.accept(text)? {
            return Ok(());
        }
        Err(self.unexpected(&format!("`{text}`")))
    }

    fn name(&mut self) -> Result<Name<'a>> {
        if self.token.kind != TokenKind::Word
            || KEYWORDS.contains(&self.token.text)
            || matches!(self.token.text, "__attribute__" | "alignas")
        {
            return Err(self.unexpected("a name"));
        }
        let Token { text, at, .. } = self.advance()?;
        if text.len() > limits::MAX_NAME_BYTES {
            let limit = limits::MAX_NAME_BYTES;
            refuse!(
                at,
                "the name `{text:.40}...` is longer than the limit of {limit} characters"
            );
        }
        Ok(Name { text, at })
    }

    /// The error for the next token, which is not the `expected` one.
    fn unexpected(&self, expected: &str) -> Box<Diagnostic> {
        let Token { kind, text, at } = self.token;
        match unsupported_construct(text) {
            Some(construct) => diagnostic!(at, "{construct} is not supported"),
            None if kind == TokenKind::End => {
                diagnostic!(at, "expected {expected}, found the end of the source")
            }
            None => diagnostic!(at, "expected {expected}, found `{text:.80}`"),
        }
    }

    /// Moves `node` into the tree.
    fn keep<T: Copy>(&self, node: T) -> Result<&'a T> {
        Ok(self.arena.keep(node)?)
    }

    fn keep_all<T: Copy>(&self, nodes: Vec<T>) -> Result<&'a [T]> {
        Ok(self.arena.keep_all(&nodes)?)
    }

    /// [`Self::list_until`], kept in the tree.
    fn nodes_until<T: Copy>(
        &mut self,
        close: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<&'a [T]> {
        let nodes = self.list_until(close, item)?;
        self.keep_all(nodes)
    }

    /// Items that commas separate, up to and including `close`.
    fn list_until<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(close)? {
            try_push(&mut items, item(self)?, PURPOSE)?;
            if self.accept(",")? {
                if self.next_is(close) && close != "}" {
                    return Err(self.unexpected("another item after the comma"));
                }
            } else if !self.next_is(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }
}

fn unsupported_construct(word: &str) -> Option<String> {
    if let Some((_, construct)) = UNSUPPORTED_WORDS.iter().find(|(known, _)| *known == word) {
        return Some((*construct).to_owned());
    }
    let is_matrix = ["float", "half"].iter().any(|element| {
        word.strip_prefix(element)
            .is_some_and(|shape| matches!(shape.as_bytes(), [b'2'..=b'4', b'x', b'2'..=b'4']))
    });
    let family = if word == "atomic" || word.starts_with("atomic_") {
        "the atomic"
    } else if [
        "texture1d",
        "texture2d",
        "texture3d",
        "texturecube",
        "depth2d",
    ]
    .iter()
    .any(|prefix| word.starts_with(prefix))
    {
        "the texture type"
    } else if is_matrix {
        "the matrix type"
    } else {
        return None;
    };
    Some(format!("{family} `{word:.80}`"))
}

fn too_deep(at: Position, what: &str, limit: u32) -> Box<Diagnostic> {
    diagnostic!(at, "{what} are nested more than the limit of {limit} deep")
}
