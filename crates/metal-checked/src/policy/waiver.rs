//! Turning a rule off: `RULE`, `RULE@KERNEL`, `RULE@LINE` or `RULE@FILE:LINE`.

use std::path::Path;

use bedplate_base::error::{Result, bail};
use bedplate_metal_language::{Listing, Rule, SourceLine, source_lines};

/// In a comment, it comes before a list of waivers and `)`.
const MARKER: &str = "bedplate: allow(";

pub struct Waiver {
    rule: Rule,
    scope: Scope,
}

enum Scope {
    Everywhere,
    /// With `*` at its end, the start of a name.
    Kernel(String),
    /// The last parts of a file's path, and a line. With no path, that line of any file.
    Line(Option<String>, u32),
}

impl Waiver {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, place) = match text.split_once('@') {
            Some((name, place)) => (name, Some(place)),
            None => (text, None),
        };
        let Some(rule) = Rule::named(name) else {
            let names: Vec<_> = Rule::ALL.iter().map(|rule| rule.name()).collect();
            bail!(
                InvalidArgument,
                "there is no rule called {name:?}; the rules are {}",
                names.join(", ")
            );
        };
        let scope = match place {
            None => Scope::Everywhere,
            Some("") => bail!(
                InvalidArgument,
                "{text:?} names no place; put a kernel, a line or FILE:LINE after the @"
            ),
            Some(place) => {
                let (file, number) = match place.rsplit_once(':') {
                    Some((file, number)) => (Some(file.to_owned()), number),
                    None => (None, place),
                };
                match number.parse() {
                    Ok(number) => Scope::Line(file, number),
                    Err(_) if place.ends_with(".metal") || place.ends_with(".h") => bail!(
                        InvalidArgument,
                        "{text:?} names a file and no line; write {place}:LINE"
                    ),
                    Err(_) => Scope::Kernel(place.to_owned()),
                }
            }
        };
        Ok(Self { rule, scope })
    }

    /// Those in the source's `//` comments. One with no place is for its own line, or for the next
    /// if it stands alone. One that is misspelt turns nothing off, so its fault is still reported.
    pub fn in_comments(listing: &dyn Listing) -> Vec<Self> {
        let mut found = Vec::new();
        for (file, text) in listing.files() {
            for (line, number) in source_lines(text).zip(1..) {
                let line = String::from_utf8_lossy(line);
                let Some((code, comment)) = line.split_once("//") else {
                    continue;
                };
                let list = comment.split_once(MARKER);
                let Some((list, _)) = list.and_then(|(_, rest)| rest.split_once(')')) else {
                    continue;
                };
                let number = number + u32::from(code.trim().is_empty());
                for mut waiver in list.split(',').flat_map(|each| Self::parse(each.trim())) {
                    if let Scope::Everywhere = waiver.scope {
                        waiver.scope = Scope::Line(file.map(str::to_owned), number);
                    }
                    found.push(waiver);
                }
            }
        }
        found
    }

    /// With no `line`, whether it covers the whole kernel.
    pub fn covers(&self, rule: Rule, kernel: &str, line: Option<&SourceLine>) -> bool {
        rule == self.rule
            && match &self.scope {
                Scope::Everywhere => true,
                Scope::Kernel(name) => match name.strip_suffix('*') {
                    Some(start) => kernel.starts_with(start),
                    None => kernel == name,
                },
                Scope::Line(file, number) => line.is_some_and(|line| {
                    // A module's text has no name in the built-in front end, and this one in clang.
                    let path = Path::new(line.file.as_deref().unwrap_or("source"));
                    line.number == *number && file.as_ref().is_none_or(|end| path.ends_with(end))
                }),
            }
    }
}
