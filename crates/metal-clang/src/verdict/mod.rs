//! What Apple's compiler would refuse: clang's errors, and the rules that Metal adds to C++.
//!
//! | Module | Job |
//! |---|---|
//! | `fault` | a broken rule, and its form in the cache |
//! | `spelling` | rules that the tokens decide |
//! | `messages` | rules that clang reports |
//! | `tree`, `types` | clang's syntax tree, and the rules that need it |

mod fault;
mod messages;
mod spelling;
mod tree;
mod types;

use std::fs;

use bedplate_base::cache::{BuildFolder, Cache, Entry, Key, Section};
use bedplate_base::error::{Error, Result, error};
use bedplate_base::once::OnceCell;
use bedplate_metal_language::{Finding, Rule};

use crate::entry::Unit;
use crate::files::Line;
use crate::outline::{Form, Function, Outline};
use crate::toolchain::Toolchain;
use fault::Fault;
use tree::Tree;

/// The tree of one large kernel prints as several megabytes.
const MAX_KERNELS_IN_A_RUN: usize = 16;

/// What is cached depends on these.
const RULES: [&str; 5] = [
    include_str!("fault.rs"),
    include_str!("messages.rs"),
    include_str!("tree.rs"),
    include_str!("types.rs"),
    include_str!("../diagnostics.rs"),
];

/// The findings of one source.
#[derive(Default)]
pub struct Verdicts {
    spelling: OnceCell<Vec<Fault>>,
}

impl Verdicts {
    /// Those of one of the outline's functions, in the order of the source.
    pub fn findings(
        &self,
        unit: &Unit,
        toolchain: &Toolchain,
        number: usize,
    ) -> Result<Vec<Finding>> {
        let Unit {
            tokens, outline, ..
        } = unit;
        let mut faults = self
            .spelling
            .get_or_init(|| spelling::faults(tokens, outline))
            .clone();
        let kernel = &outline.functions[number];
        unit.call(kernel)?;
        faults.extend(from_clang(unit, toolchain, &checked_with(unit, number))?);
        let order = |fault: &Fault| {
            (
                fault.line.file,
                fault.line.number,
                fault.rule == Rule::Compile,
                fault.rule,
            )
        };
        faults.sort_by(|a, b| {
            order(a)
                .cmp(&order(b))
                .then_with(|| a.message.cmp(&b.message))
        });
        faults.dedup_by(|a, b| order(a) == order(b) && a.message == b.message);
        faults.retain(|fault| !is_of_another(unit, kernel, fault.line));
        let findings = faults.into_iter();
        Ok(findings
            .map(|each| each.into_finding(&tokens.files))
            .collect())
    }
}

/// The kernels that clang checks in one run with `number`, so that they find it in the cache.
fn checked_with(unit: &Unit, number: usize) -> Vec<usize> {
    let Outline {
        entries, functions, ..
    } = &unit.outline;
    // The instances of a template share their lines, so their faults could not be told apart.
    let is_instance = |number: usize| functions[number].form == Form::Instantiation;
    if is_instance(number) {
        return vec![number];
    }
    let place = entries.partition_point(|entry| entry.1 < number);
    let neighbours = entries[place - place % MAX_KERNELS_IN_A_RUN..]
        .iter()
        .take(MAX_KERNELS_IN_A_RUN);
    neighbours
        .map(|entry| entry.1)
        .filter(|&each| !is_instance(each) && unit.call(&functions[each]).is_ok())
        .collect()
}

/// Whether `line` is in some other kernel, and not in `kernel` or its template.
fn is_of_another(unit: &Unit, kernel: &Function, line: Line) -> bool {
    let tokens = &unit.tokens;
    let mut owners = unit
        .outline
        .functions
        .iter()
        .filter(|each| {
            let [first, last] =
                [each.declaration.start, each.declaration.end - 1].map(|at| tokens.line(at));
            first.file == line.file && (first.number..=last.number).contains(&line.number)
        })
        .peekable();
    owners.peek().is_some() && owners.all(|each| tokens.at(each.name) != tokens.at(kernel.name))
}

/// `wanted` has rising places among the outline's functions. As on a Mac, function constants have
/// no values yet.
fn from_clang(unit: &Unit, toolchain: &Toolchain, wanted: &[usize]) -> Result<Vec<Fault>> {
    let cache = Cache::open(Section::Metal)?;
    let (identity, library, code) = (
        toolchain.identity(),
        unit.whole_library(),
        unit.code(wanted)?,
    );
    // Precompiled, the library is left out of the tree, and is read in a tenth of the time.
    let precompiled = || {
        let key = Key::new(&[identity.as_bytes(), library.as_bytes()], "pch");
        let build = |folder: &BuildFolder<'_>| {
            toolchain.precompile(&folder.write_source(&library)?, &folder.output())
        };
        cache.get_or_build(&key, build, |entry: &Entry| Ok(entry.contents.clone()))
    };
    let build = |folder: &BuildFolder<'_>| {
        let header = folder.write("library.pch", &precompiled()?)?;
        let printed = toolchain.print_tree(&header, &folder.write_source(&code)?, tree::ROOT)?;
        let (messages, tree) = printed.split_at(
            printed
                .find(&format!("\n{}", tree::ROOT))
                .map_or(0, |at| at + 1),
        );
        let mut faults = messages::faults(messages)?;
        faults.extend(types::faults(&Tree::new(tree)?));
        let output = folder.output();
        fs::write(
            &output,
            faults.iter().map(Fault::to_row).collect::<String>(),
        )
        .map_err(|cause| Error::file("write", &output, cause))
    };
    let parts = [&*identity, &library, &code].into_iter().chain(RULES);
    let key = Key::new(&parts.map(str::as_bytes).collect::<Vec<_>>(), "txt");
    cache.get_or_build(&key, build, |entry: &Entry| {
        let faults: Option<_> = String::from_utf8_lossy(&entry.contents)
            .lines()
            .map(Fault::from_row)
            .collect();
        faults.ok_or_else(|| error!(Compile, "{} is malformed", entry.path.display()))
    })
}
