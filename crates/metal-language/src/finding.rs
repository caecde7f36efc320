//! One report of a broken rule, in the terms of the user's source.

use crate::listing::SourceLine;
use crate::rules::Rule;

/// A fault in a kernel's source, or in one run of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The rule that is broken.
    pub rule: Rule,
    /// What is wrong.
    pub message: String,
    /// Where.
    pub line: SourceLine,
    /// From 1, or 0 if it is not known.
    pub column: u32,
    /// The other access of a race, where a bad value came from, or what instantiated a template.
    pub related: Option<SourceLine>,
    /// Who met the fault, if it was found in a run.
    pub witness: Option<Witness>,
}

/// A thread of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Witness {
    /// Its group's position in the grid.
    pub group: [u32; 3],
    /// Its position in that group.
    pub thread: [u32; 3],
}

impl Finding {
    /// A fault in the source itself.
    pub fn new(rule: Rule, line: SourceLine, message: impl Into<String>) -> Self {
        Self {
            rule,
            message: message.into(),
            line,
            column: 0,
            related: None,
            witness: None,
        }
    }

    /// The report, with its lines quoted below it.
    pub fn to_text(&self, names_rule: bool) -> String {
        let mut text = self.line.location();
        if self.column != 0 {
            text += &format!(", column {}", self.column);
        }
        if let Some(Witness { group, thread }) = self.witness {
            let ([a, b, c], [x, y, z]) = (group, thread);
            text += &format!(", group ({a}, {b}, {c}), thread ({x}, {y}, {z})");
        }
        text += &format!(": {}", self.message);
        if names_rule {
            text += &format!(" [{}]", self.rule);
        }
        let mut quoted: Vec<_> = self.lines().collect();
        quoted.sort();
        quoted.dedup_by_key(|line| (line.file.as_deref(), line.number));
        let has_two_files = quoted.iter().any(|line| line.file != self.line.file);
        for line in quoted {
            text += &if has_two_files {
                format!("\n  {} | {}", line.location(), line.text)
            } else {
                format!("\n  {} | {}", line.number, line.text)
            };
        }
        text
    }

    /// Its own line, and the related one.
    pub fn lines(&self) -> impl Iterator<Item = &SourceLine> {
        [&self.line].into_iter().chain(&self.related)
    }
}
