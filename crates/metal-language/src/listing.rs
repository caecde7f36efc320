//! What the positions in a kernel's IR refer to, whichever front end made it.

use crate::ir::Position;

/// The user's text, for quoting in reports.
pub trait Listing: Send + Sync {
    /// The line at `position`.
    fn quote(&self, position: Position) -> SourceLine;

    /// The text of each file, with the name that its quoted lines have.
    fn files(&self) -> Vec<(Option<&str>, &[u8])>;
}

/// One line of the user's text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    /// The file's name, if the source can have several.
    pub file: Option<String>,
    /// Its number in that file, from 1.
    pub number: u32,
    /// Its text, shortened for a message.
    pub text: String,
}

impl SourceLine {
    /// "FILE:7", or "line 7" in a source without files.
    pub fn location(&self) -> String {
        match &self.file {
            Some(file) => format!("{file}:{}", self.number),
            None => format!("line {}", self.number),
        }
    }
}

/// The lines of a file. LF, CRLF and CR each end one.
pub fn source_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
        .flat_map(|line| line.split(|&byte| byte == b'\r'))
}
