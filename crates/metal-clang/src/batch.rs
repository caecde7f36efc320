//! Picking one kernel out of the LLVM IR of many, so that importing all takes linear time.

use std::collections::{HashMap, HashSet};

use crate::entry::{ENTRY, entry_name};

/// The lines of a module with several generated functions.
pub struct Batch<'a> {
    /// Types, globals and declarations.
    shared: String,
    /// Each function's lines, by its name.
    functions: HashMap<&'a str, Vec<&'a str>>,
    /// The line of each metadata node, by its number.
    metadata: HashMap<&'a str, &'a str>,
}

impl<'a> Batch<'a> {
    pub fn new(llvm: &'a str) -> Self {
        let (mut shared, mut functions, mut metadata) =
            <(String, HashMap<_, _>, HashMap<_, _>)>::default();
        let mut lines = llvm.lines();
        while let Some(line) = lines.next() {
            if line.starts_with("define ") {
                let name = line.split(['@', '(']).find(|part| part.starts_with(ENTRY));
                let body = lines.by_ref().take_while(|&line| line != "}");
                let whole = [line].into_iter().chain(body).chain(["}"]);
                functions.insert(name.unwrap_or_default(), whole.collect());
            } else if line.starts_with('!') {
                metadata.extend(node_numbers(line).next().map(|number| (number, line)));
            } else {
                shared.extend([line, "\n"]);
            }
        }
        Self {
            shared,
            functions,
            metadata,
        }
    }

    /// The module as if the kernel at `place` had been compiled alone.
    pub fn kernel(&self, place: usize) -> String {
        let name = entry_name(place);
        let mut lines = self.functions.get(&*name).cloned().unwrap_or_default();
        let (mut seen, mut next) = (HashSet::new(), 0);
        while let Some(&line) = lines.get(next) {
            let unseen = node_numbers(line).filter(|&number| seen.insert(number));
            lines.extend(unseen.filter_map(|number| self.metadata.get(number)));
            next += 1;
        }
        let own = lines.join("\n");
        self.shared.clone() + &own.replacen(&format!("@{name}("), &format!("@{ENTRY}("), 1)
    }
}

/// The digits of each `!123`.
fn node_numbers(line: &str) -> impl Iterator<Item = &str> {
    let starts = line.split('!').skip(1);
    starts.filter_map(|rest| rest.split(|each: char| !each.is_ascii_digit()).next())
}
