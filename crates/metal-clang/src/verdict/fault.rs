//! A broken rule, and its form in the cache, which is one row of text.

use bedplate_metal_language::{Finding, Rule};

use crate::files::{Files, Line};

#[derive(Clone)]
pub struct Fault {
    pub line: Line,
    pub rule: Rule,
    pub message: String,
    /// The line that instantiated the template that it is in, if that is known.
    pub instantiation: Option<Line>,
}

impl Fault {
    pub fn new(line: Line, rule: Rule, message: String) -> Self {
        Self {
            line,
            rule,
            message,
            instantiation: None,
        }
    }

    /// Line 0 stands for no instantiation.
    pub fn to_row(&self) -> String {
        let [line, instantiation] = [self.line, self.instantiation.unwrap_or_default()]
            .map(|line| format!("{} {}", line.file, line.number));
        format!("{line} {instantiation} {} {}\n", self.rule, self.message)
    }

    pub fn from_row(row: &str) -> Option<Self> {
        let mut fields = row.splitn(6, ' ');
        let mut number = || fields.next()?.parse().ok();
        let mut line = || {
            Some(Line {
                file: number()?,
                number: number()?,
            })
        };
        Some(Self {
            line: line()?,
            instantiation: Some(line()?).filter(|line| line.number > 0),
            rule: Rule::named(fields.next()?)?,
            message: fields.next()?.to_owned(),
        })
    }

    pub fn into_finding(self, files: &Files) -> Finding {
        let mut finding = Finding::new(self.rule, files.source_line(self.line), self.message);
        if let Some(line) = self.instantiation.map(|line| files.source_line(line)) {
            finding.message += &format!(" (instantiated at {})", line.location());
            finding.related = Some(line);
        }
        finding
    }
}
