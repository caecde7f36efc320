//! The files that a source is made of, for messages.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use bedplate_base::error::{Error, error};
use bedplate_metal_language::ir::Position;

/// An included file is quoted only up to here.
const MAX_QUOTED_FILE_BYTES: u64 = 8 << 20;
const MAX_QUOTED_CHARACTERS: usize = 160;

/// A line of a file. Files count from 0, which is the source itself, and lines from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// The file's number.
    pub file: u32,
    /// The line's number.
    pub number: u32,
}

/// A source and what it includes, as they were when it was loaded.
#[derive(Debug)]
pub struct Files {
    list: Vec<SourceFile>,
    /// Whether a file that a line marker names is read, to be quoted.
    may_read: bool,
}

#[derive(Debug)]
struct SourceFile {
    name: String,
    text: Vec<u8>,
    /// The highest line that has a token.
    last_line: u32,
}

impl Files {
    pub(crate) fn new(name: &str, text: &[u8], may_read: bool) -> Self {
        let list = vec![SourceFile {
            name: name.to_owned(),
            text: text.to_owned(),
            last_line: 0,
        }];
        Self { list, may_read }
    }

    /// Returns the new file's number. A name from `#line` may be anything, and then has no text.
    pub(crate) fn add(&mut self, path: &Path) -> u32 {
        let mut text = Vec::new();
        if self.may_read
            && path.is_file()
            && let Ok(file) = File::open(path)
        {
            let _ = file.take(MAX_QUOTED_FILE_BYTES).read_to_end(&mut text);
        }
        self.list.push(SourceFile {
            name: path.display().to_string(),
            text,
            last_line: 0,
        });
        self.list.len() as u32 - 1
    }

    pub(crate) fn note_token_at(&mut self, line: Line) {
        let last = &mut self.list[line.file as usize].last_line;
        *last = line.number.max(*last);
    }

    /// The IR numbers the lines of all files in one run.
    pub(crate) fn position_of(&self, line: Line) -> Position {
        let earlier = self
            .list
            .iter()
            .take(line.file as usize)
            .map(|file| file.last_line);
        Position {
            line: earlier.fold(line.number, u32::saturating_add),
            column: 0,
        }
    }

    /// The file and line of a position in the IR.
    pub fn line_at(&self, position: Position) -> Line {
        let mut line = Line {
            file: 0,
            number: position.line,
        };
        for file in self.list.iter().take(self.list.len() - 1) {
            if line.number <= file.last_line {
                break;
            }
            line = Line {
                file: line.file + 1,
                number: line.number - file.last_line,
            };
        }
        line
    }

    /// The name and the text of each file.
    pub fn all(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.list.iter().map(|file| (&*file.name, &*file.text))
    }

    /// The name of a file.
    pub fn name(&self, file: u32) -> &str {
        self.list.get(file as usize).map_or("", |file| &file.name)
    }

    /// The start of a line's text.
    pub fn excerpt(&self, file: u32, line: u32) -> String {
        let text = self
            .list
            .get(file as usize)
            .map_or(&[][..], |file| &file.text);
        let mut lines = text
            .split(|&byte| byte == b'\n')
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .flat_map(|line| line.split(|&byte| byte == b'\r'));
        let line = line
            .checked_sub(1)
            .and_then(|skip| lines.nth(skip as usize));
        let line = String::from_utf8_lossy(line.unwrap_or_default());
        let mut characters = line.trim().chars();
        let shown = characters.by_ref().take(MAX_QUOTED_CHARACTERS);
        let printable = |each: char| if each.is_control() { ' ' } else { each };
        let shown: String = shown.map(printable).collect();
        shown + characters.next().map_or("", |_| "...")
    }

    /// A compile error at `line`.
    pub(crate) fn refuse(&self, line: Line, message: impl Display) -> Error {
        let Line { file, number } = line;
        let (name, text) = (self.name(file), self.excerpt(file, number));
        error!(Compile, "{name}:{number}: {message}\n  {number} | {text}")
    }
}
