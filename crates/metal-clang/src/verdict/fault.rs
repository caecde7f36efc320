//! A broken rule, and its form in the cache, which is one row of text.

use bedplate_metal_language::Rule;

use crate::files::Line;

#[derive(Clone, PartialEq, Eq)]
pub struct Fault {
    pub line: Line,
    pub rule: Rule,
    pub message: String,
}

pub fn stored(
    Fault {
        line,
        rule,
        message,
    }: &Fault,
) -> String {
    format!("{} {} {rule} {message}\n", line.file, line.number)
}

pub fn loaded(row: &str) -> Option<Fault> {
    let mut fields = row.splitn(4, ' ');
    let mut number = || fields.next()?.parse().ok();
    Some(Fault {
        line: Line {
            file: number()?,
            number: number()?,
        },
        rule: Rule::named(fields.next()?)?,
        message: fields.next()?.to_owned(),
    })
}
