//! The files that a source is made of, for messages.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use bedplate_base::error::{Error, error};
use bedplate_metal_language::ir::Position;
use bedplate_metal_language::{Listing, SourceLine, source_lines};

/// An included file is quoted only up to here.
const MAX_QUOTED_FILE_BYTES: u64 = 8 << 20;
const MAX_QUOTED_CHARACTERS: usize = 160;

/// A line of a file. Files count from 0, which is the source itself, and lines from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line {
    pub file: u32,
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
    pub fn new(name: &str, text: &[u8], may_read: bool) -> Self {
        let list = vec![SourceFile {
            name: name.to_owned(),
            text: text.to_owned(),
            last_line: 0,
        }];
        Self { list, may_read }
    }

    /// Returns the new file's number. A name from `#line` may be anything, and then has no text.
    pub fn add(&mut self, path: &Path) -> u32 {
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

    pub fn note_token_at(&mut self, line: Line) {
        let last = &mut self.list[line.file as usize].last_line;
        *last = line.number.max(*last);
    }

    /// The IR numbers the lines of all files in one run.
    pub fn position_of(&self, line: Line) -> Position {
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

    /// The start of a line's text.
    pub fn excerpt(&self, Line { file, number }: Line) -> String {
        let file = self.list.get(file as usize);
        let mut lines = source_lines(file.map_or(&[], |file| &file.text));
        let line = number
            .checked_sub(1)
            .and_then(|skip| lines.nth(skip as usize));
        let line = String::from_utf8_lossy(line.unwrap_or_default());
        let mut characters = line.trim().chars();
        let shown = characters.by_ref().take(MAX_QUOTED_CHARACTERS);
        let printable = |each: char| if each.is_control() { ' ' } else { each };
        let shown: String = shown.map(printable).collect();
        shown + characters.next().map_or("", |_| "...")
    }

    pub fn source_line(&self, line: Line) -> SourceLine {
        let file = self.list.get(line.file as usize);
        SourceLine {
            file: Some(file.map_or("", |file| &file.name).to_owned()),
            number: line.number,
            text: self.excerpt(line),
        }
    }

    /// A compile error at `line`.
    pub fn refuse(&self, line: Line, message: impl Display) -> Error {
        let line = self.source_line(line);
        let (location, number, text) = (line.location(), line.number, line.text);
        error!(Compile, "{location}: {message}\n  {number} | {text}")
    }
}

impl Listing for Files {
    fn quote(&self, position: Position) -> SourceLine {
        self.source_line(self.line_at(position))
    }

    fn files(&self) -> Vec<(Option<&str>, &[u8])> {
        let files = self.list.iter();
        files.map(|file| (Some(&*file.name), &*file.text)).collect()
    }
}
