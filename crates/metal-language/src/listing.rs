//! What the positions in a kernel's IR refer to, whichever front end made it.

use crate::ir::Position;

/// The user's text, for quoting in reports.
pub trait Listing: Send + Sync {
    /// The line at `position`.
    fn quote(&self, position: Position) -> Quotation<'_>;

    /// The text of each file, with the name that its quotations have.
    fn files(&self) -> Vec<(Option<&str>, &[u8])>;
}

/// One line of the user's text.
pub struct Quotation<'a> {
    /// The file's name, if the source can have several.
    pub file: Option<&'a str>,
    /// Its number in that file, from 1.
    pub line: u32,
    /// Its text, shortened for a message.
    pub text: String,
}
