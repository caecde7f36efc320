//! Reading the syntax tree that clang prints, which has one indented line for each node.

use bedplate_base::error::Result;
use bedplate_base::memory::try_push;

use crate::files::Line;
use crate::tokens::PURPOSE;

/// How the first line starts.
pub const ROOT: &str = "TranslationUnitDecl 0x";

pub struct Tree<'a>(Vec<Row<'a>>);

/// A node comes before those below it.
struct Row<'a> {
    text: &'a str,
    line: Line,
    parent: usize,
    /// The first row that is not below it.
    end: usize,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: &'a Tree<'a>,
    index: usize,
}

impl<'a> Tree<'a> {
    pub fn new(printed: &'a str) -> Result<Self> {
        let (mut rows, mut open) = (Vec::<Row<'a>>::new(), Vec::<usize>::new());
        let mut cursor = Cursor::default();
        for row in printed.lines() {
            let text = row.trim_start_matches(['|', '`', '-', ' ']);
            let depth = ((row.len() - text.len()) / 2).min(open.len());
            let index = rows.len();
            for closed in open.drain(depth..) {
                rows[closed].end = index;
            }
            let parent = open.last().copied().unwrap_or(0);
            // A declaration's last place is that of its name.
            let mut lines = cursor.lines(text).into_iter();
            let is_declaration = kind(text).ends_with("Decl");
            let own = if is_declaration {
                lines.next_back()
            } else {
                lines.next()
            };
            let line = own
                .or(rows.get(parent).map(|parent| parent.line))
                .unwrap_or_default();
            try_push(
                &mut rows,
                Row {
                    text,
                    line,
                    parent,
                    end: usize::MAX,
                },
                PURPOSE,
            )?;
            try_push(&mut open, index, PURPOSE)?;
        }
        Ok(Self(rows))
    }

    pub fn nodes(&'a self) -> impl Iterator<Item = Node<'a>> {
        (0..self.0.len()).map(|index| Node { tree: self, index })
    }
}

/// The last place that was printed. The next leaves out what is the same.
#[derive(Default)]
struct Cursor {
    /// `None` in the library.
    file: Option<u32>,
    number: u32,
}

impl Cursor {
    /// The places in a row that are in the user's files.
    fn lines(&mut self, text: &str) -> Vec<Line> {
        let before_types = text.split(['\'', '"']).next().unwrap_or_default();
        let mut found = Vec::new();
        for place in before_types.split(['<', '>', ',', ' ']) {
            let mut fields = place.split(':');
            let (Some(file), Some(Ok(number))) = (fields.next(), fields.next().map(str::parse))
            else {
                continue;
            };
            match file {
                "col" => {}
                "line" => self.number = number,
                _ => {
                    *self = Self {
                        file: file.parse().ok(),
                        number,
                    }
                }
            }
            let number = self.number;
            found.extend(self.file.map(|file| Line { file, number }));
        }
        found
    }
}

fn kind(text: &str) -> &str {
    text.split(' ').next().unwrap_or_default()
}

impl<'a> Node<'a> {
    fn row(self) -> &'a Row<'a> {
        &self.tree.0[self.index]
    }

    /// The name of clang's class for it.
    pub fn kind(self) -> &'a str {
        kind(self.row().text)
    }

    pub fn line(self) -> Line {
        self.row().line
    }

    /// The root is its own parent.
    pub fn parent(self) -> Self {
        Self {
            index: self.row().parent,
            ..self
        }
    }

    pub fn child(self, place: usize) -> Option<Self> {
        let rows = &self.tree.0;
        let end = self.row().end.min(rows.len());
        let children = std::iter::successors(Some(self.index + 1), |&at| Some(rows.get(at)?.end));
        let index = children.take_while(|&at| at < end).nth(place)?;
        Some(Self { index, ..self })
    }

    /// A declaration's name, its type without an outer typedef, and what follows that.
    fn fields(self) -> (&'a str, &'a str, &'a str) {
        let split = |text: &'a str| text.split_once('\'').unwrap_or((text, ""));
        let (head, rest) = split(self.row().text);
        let (written, rest) = split(rest);
        let (ty, rest) = rest.strip_prefix(":'").map_or((written, rest), split);
        (
            head.trim_end().rsplit(' ').next().unwrap_or_default(),
            ty,
            rest,
        )
    }

    pub fn name(self) -> &'a str {
        self.fields().0
    }

    pub fn ty(self) -> &'a str {
        self.fields().1
    }

    /// Whether `word` is among those after its type, such as `lvalue`, `<NoOp>` or `'&'`.
    pub fn has(self, word: &str) -> bool {
        self.fields().2.split(' ').any(|each| each == word)
    }
}
