//! The Python literals that `.npy` headers are written in, Python 2's among them.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::memory::{excerpt, try_push, try_to_string, try_vec};

/// A record inside a record takes two levels.
const MAX_DEPTH: usize = 128;
const PURPOSE: &str = "the header";

/// A parsed value, which refers to its source. Its `Display` is Python 3 source, in ASCII.
pub struct Literal<'a> {
    source: &'a str,
    /// Every value in source order, so that those inside one follow it.
    nodes: Vec<Node>,
}

struct Node {
    kind: Kind,
    /// Where an integer's digits are in the source, or what is between a string's quotes.
    start: u32,
    end: u32,
    /// This node and all those inside it.
    size: u32,
}

#[derive(Clone, Copy)]
enum Kind {
    None,
    Bool(bool),
    Integer,
    Text,
    /// Parentheses around one value, with no comma.
    Group,
    Tuple,
    List,
    Dict,
}

/// One value of a [`Literal`]. Its `Display` is Python 3 source, in which only a string's quotes
/// and backslashes are escaped. [`Ascii`] escapes the rest.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    None,
    Bool(bool),
    /// An `int`, or Python 2's `long`.
    Integer(i128),
    /// A `str` or `bytes`.
    Text(Text<'a>),
    Tuple(Items<'a>),
    List(Items<'a>),
    /// Keys and values in turn, in source order.
    Dict(Items<'a>),
}

/// What is between a string's quotes. Its `Display` resolves the escapes.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a>(&'a str);

/// The values directly inside a pair of brackets.
#[derive(Clone, Copy)]
pub(crate) struct Items<'a> {
    source: &'a str,
    nodes: &'a [Node],
}

/// Displays Python source with an escape for each character that is not printable ASCII.
pub(crate) struct Ascii<T>(pub T);

impl<'a> Literal<'a> {
    /// Parses one value, which whitespace and comments may surround.
    pub fn parse(source: &'a str) -> Result<Self> {
        if u32::try_from(source.len()).is_err() {
            bail!(LimitExceeded, "the header is longer than 4 GiB");
        }
        // Most of a header may be padding, and each append parses the header.
        let source = source.trim_ascii_end();
        // Each value but the first follows one of these, and takes at least two characters.
        let separators = source.bytes().filter(|byte| b",:([{".contains(byte));
        let max_values = 1 + separators.count().min(source.len() / 2);
        let mut parser = Parser {
            source,
            rest: source,
            nodes: try_vec(max_values, PURPOSE)?,
        };
        parser.value(0)?;
        parser.skip_whitespace();
        if !parser.rest.is_empty() {
            return Err(parser.expected("the end of the header"));
        }
        let nodes = parser.nodes;
        Ok(Self { source, nodes })
    }

    pub(crate) fn value(&self) -> Value<'_> {
        value_of(self.source, &self.nodes)
    }
}

/// The value of the first of `nodes`, which the rest are inside.
fn value_of<'a>(source: &'a str, nodes: &'a [Node]) -> Value<'a> {
    let (node, nodes) = (&nodes[0], &nodes[1..]);
    let text = &source[node.start as usize..node.end as usize];
    match node.kind {
        Kind::None => Value::None,
        Kind::Bool(flag) => Value::Bool(flag),
        Kind::Integer => Value::Integer(text.parse().expect("the parser checked the digits")),
        Kind::Text => Value::Text(Text(text)),
        Kind::Group => value_of(source, nodes),
        Kind::Tuple => Value::Tuple(Items { source, nodes }),
        Kind::List => Value::List(Items { source, nodes }),
        Kind::Dict => Value::Dict(Items { source, nodes }),
    }
}

impl<'a> Items<'a> {
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut rest = self.nodes;
        std::iter::from_fn(move || {
            let item = rest.split_off(..rest.first()?.size as usize)?;
            Some(value_of(self.source, item))
        })
    }

    /// The items, if there are exactly `COUNT`.
    pub fn exactly<const COUNT: usize>(self) -> Option<[Value<'a>; COUNT]> {
        let (mut items, mut found) = (self.iter(), [Value::None; COUNT]);
        for slot in &mut found {
            *slot = items.next()?;
        }
        items.next().is_none().then_some(found)
    }
}

impl<'a> Text<'a> {
    pub fn resolved(self) -> Result<Cow<'a, str>> {
        match self.0.contains('\\') {
            true => try_to_string(self, PURPOSE).map(Cow::Owned),
            false => Ok(Cow::Borrowed(self.0)),
        }
    }

    fn chars(self) -> impl Iterator<Item = char> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            while let Some(joined) = rest.strip_prefix("\\\n") {
                rest = joined;
            }
            let (character, later) = match split_first(rest)? {
                ('\\', escape) => split_escape(escape)?,
                plain => plain,
            };
            rest = later;
            Some(character)
        })
    }
}

fn split_first(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    Some((chars.next()?, chars.as_str()))
}

/// The character that a backslash before `text` stands for, and what follows the escape.
fn split_escape(text: &str) -> Option<(char, &str)> {
    fn code_point(text: &str, digit_count: usize, radix: u32) -> Option<(char, &str)> {
        let (digits, rest) = text.split_at_checked(digit_count)?;
        let code = u32::from_str_radix(digits, radix).ok()?;
        Some((char::from_u32(code)?, rest))
    }
    let octal_digits = text.chars().take(3).take_while(|next| next.is_digit(8));
    if let count @ 1.. = octal_digits.count() {
        return code_point(text, count, 8);
    }
    let (letter, rest) = split_first(text)?;
    let character = match letter {
        'x' => return code_point(rest, 2, 16),
        'u' => return code_point(rest, 4, 16),
        'U' => return code_point(rest, 8, 16),
        // Python would look a character up by its name. No writer uses that.
        'N' => return None,
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        '\\' | '\'' | '"' | '\n' => letter,
        _ => return Some(('\\', text)),
    };
    Some((character, rest))
}

struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
    nodes: Vec<Node>,
}

impl<'a> Parser<'a> {
    fn value(&mut self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            bail!(
                LimitExceeded,
                "the header nests more than {MAX_DEPTH} levels deep"
            );
        }
        self.skip_whitespace();
        let (kind, closing) = match self.rest.chars().next() {
            Some('[') => (Kind::List, ']'),
            Some('(') => (Kind::Tuple, ')'),
            Some('{') => (Kind::Dict, '}'),
            _ => return self.atom(),
        };
        self.next();
        let index = self.nodes.len();
        self.push(kind, 0, 0)?;
        let mut had_comma = false;
        while !self.take(closing) {
            self.value(depth + 1)?;
            if let Kind::Dict = kind {
                if !self.take(':') {
                    return Err(self.expected("':'"));
                }
                self.value(depth + 1)?;
            }
            if self.take(closing) {
                if let (Kind::Tuple, false) = (kind, had_comma) {
                    self.nodes[index].kind = Kind::Group;
                }
                break;
            }
            if !self.take(',') {
                return Err(self.expected(&format!("',' or '{closing}'")));
            }
            had_comma = true;
        }
        self.nodes[index].size = (self.nodes.len() - index) as u32;
        Ok(())
    }

    fn atom(&mut self) -> Result<()> {
        let (start, rest) = (self.position(), self.rest);
        let word = self.take_while(|next| next.is_ascii_alphanumeric() || "+-".contains(next));
        let digits = word.strip_suffix(['L', 'l']).unwrap_or(word);
        let kind = match (word, self.rest.chars().next()) {
            ("" | "u" | "U" | "b" | "B", Some(quote @ ('\'' | '"'))) => return self.text(quote),
            ("None", _) => Kind::None,
            ("True", _) => Kind::Bool(true),
            ("False", _) => Kind::Bool(false),
            _ if is_decimal(digits) => Kind::Integer,
            _ => {
                self.rest = rest;
                return Err(self.expected("a string, integer, tuple, list or dict"));
            }
        };
        self.push(kind, start, start + digits.len())
    }

    fn text(&mut self, quote: char) -> Result<()> {
        self.next();
        let start = self.position();
        loop {
            self.take_while(|next| ![quote, '\\', '\n'].contains(&next));
            match self.next() {
                Some('\\') if !self.rest.is_empty() => match split_escape(self.rest) {
                    Some((_, rest)) => self.rest = rest,
                    None => return Err(self.expected("the digits of a character")),
                },
                Some(next) if next == quote => break,
                _ => return Err(self.expected("a closing quote")),
            }
        }
        self.push(Kind::Text, start, self.position() - 1)
    }

    fn push(&mut self, kind: Kind, start: usize, end: usize) -> Result<()> {
        let node = Node {
            kind,
            start: start as u32,
            end: end as u32,
            size: 1,
        };
        try_push(&mut self.nodes, node, PURPOSE)
    }

    fn position(&self) -> usize {
        self.source.len() - self.rest.len()
    }

    fn next(&mut self) -> Option<char> {
        let (next, rest) = split_first(self.rest)?;
        self.rest = rest;
        Some(next)
    }

    /// Skips whitespace, then `wanted` if it comes next.
    fn take(&mut self, wanted: char) -> bool {
        self.skip_whitespace();
        self.rest.starts_with(wanted) && self.next().is_some()
    }

    fn take_while(&mut self, predicate: impl Fn(char) -> bool) -> &'a str {
        let end = self
            .rest
            .find(|next| !predicate(next))
            .unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    fn skip_whitespace(&mut self) {
        loop {
            self.take_while(|next| next.is_ascii_whitespace());
            if !self.rest.starts_with('#') {
                return;
            }
            self.take_while(|next| next != '\n');
        }
    }

    fn expected(&self, what: &str) -> Error {
        let found: String = self.rest.chars().take(20).collect();
        error!(
            BadFormat,
            "the header is malformed: expected {what} at character {}, found {:?}",
            self.position(),
            found.trim_end()
        )
    }
}

/// A leading zero is octal in Python 2, and an error in Python 3.
fn is_decimal(digits: &str) -> bool {
    let starts_with_zero = digits.trim_start_matches(['+', '-']).starts_with('0');
    digits
        .parse()
        .is_ok_and(|number: i128| number == 0 || !starts_with_zero)
}

impl Display for Literal<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ascii(self.value()).fmt(out)
    }
}

impl Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::None => out.write_str("None"),
            Self::Bool(true) => out.write_str("True"),
            Self::Bool(false) => out.write_str("False"),
            Self::Integer(number) => write!(out, "{number}"),
            Self::Text(text) => {
                out.write_char('\'')?;
                for character in text.chars() {
                    if let '\'' | '\\' = character {
                        out.write_char('\\')?;
                    }
                    out.write_char(character)?;
                }
                out.write_char('\'')
            }
            Self::Tuple(items) => write_items(out, ['(', ')'], items.iter()),
            Self::List(items) => write_items(out, ['[', ']'], items.iter()),
            Self::Dict(items) => write_items(out, ['{', '}'], items.iter()),
        }
    }
}

/// Writes a tuple, a list, or a dict's keys and values, according to the brackets.
pub(crate) fn write_items(
    out: &mut impl Write,
    [opening, closing]: [char; 2],
    items: impl Iterator<Item = impl Display>,
) -> fmt::Result {
    out.write_char(opening)?;
    let mut count = 0;
    for item in items {
        let separator = match count {
            0 => "",
            _ if opening == '{' && count % 2 == 1 => ": ",
            _ => ", ",
        };
        write!(out, "{separator}{item}")?;
        count += 1;
    }
    if (opening, count) == ('(', 1) {
        out.write_char(',')?;
    }
    out.write_char(closing)
}

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chars().try_for_each(|next| out.write_char(next))
    }
}

impl<T: Display> Display for Ascii<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Escaping<Out>(Out);

        impl<Out: Write> Write for Escaping<Out> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.chars().try_for_each(|character| match character {
                    ' '..='~' => self.0.write_char(character),
                    _ => write!(self.0, "\\U{:08x}", u32::from(character)),
                })
            }
        }

        write!(Escaping(out), "{}", self.0)
    }
}

impl Value<'_> {
    /// The start of the value's source, for a message.
    pub fn excerpt(self) -> String {
        excerpt(Ascii(self))
    }
}
