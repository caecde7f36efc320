//! Following debug metadata to a line of the user's.

use std::collections::HashMap;

use super::lexer::Lexer;
use crate::files::Line;

/// Longer than any chain of scopes or inlined calls. It ends a search through damaged metadata.
const MAX_LINKS: usize = 1024;

/// The text of each metadata node, by its name.
#[derive(Default)]
pub struct Metadata<'a>(pub HashMap<&'a str, &'a str>);

impl<'a> Metadata<'a> {
    /// The innermost line, at or around the location `node`, in a file that is named by a number.
    pub fn location(&self, node: &'a str) -> Line {
        let calls = std::iter::successors(Some(node), |node| self.field(node, " inlinedAt: "));
        let in_users_file = |node| {
            let number = self.field(node, "(line: ")?.parse().ok()?;
            let file = self.field(self.field(node, " scope: ")?, " file: ")?;
            let name = self.field(file, "(filename: ")?;
            let file = name.trim_matches('"').parse().ok()?;
            (number > 0).then_some(Line { file, number })
        };
        calls
            .take(MAX_LINKS)
            .find_map(in_users_file)
            .unwrap_or_default()
    }

    fn field(&self, node: &str, label: &str) -> Option<&'a str> {
        Some(Lexer(self.0.get(node)?.split_once(label)?.1).next())
    }
}
