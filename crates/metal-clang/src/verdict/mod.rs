//! What Apple's compiler would refuse: clang's errors, and the rules that Metal adds to C++.
//!
//! | Module | Job |
//! |---|---|
//! | `spelling` | rules that the tokens decide |
//! | `messages` | rules that clang reports |
//! | `tree`, `types` | clang's syntax tree, and the rules that need it |

mod messages;
mod spelling;
mod tree;
mod types;

use std::fs;

use bedplate_base::cache::{BuildFolder, Cache, Entry, Key, Section};
use bedplate_base::error::{Error, Result, error};
use bedplate_base::once::OnceCell;
use bedplate_metal_language::{Finding, Rule, SourceLine};

use crate::entry::Unit;
use crate::files::Line;
use crate::outline::{Form, Function, Outline};
use crate::toolchain::Toolchain;
use tree::Tree;

/// The tree of one large kernel prints as several megabytes.
const MAX_KERNELS_IN_A_RUN: usize = 16;

/// What is cached depends on these.
const RULES: [&str; 4] = [
    include_str!("messages.rs"),
    include_str!("tree.rs"),
    include_str!("types.rs"),
    include_str!("../diagnostics.rs"),
];

/// A broken rule.
#[derive(Clone, PartialEq, Eq)]
struct Fault {
    line: Line,
    rule: Rule,
    message: String,
}

/// The findings of one source.
#[derive(Default)]
pub struct Verdicts {
    spelling: OnceCell<Vec<Fault>>,
}

impl Verdicts {
    /// Those of one of the outline's functions, or of all kernels, in the order of the source.
    pub fn findings(
        &self,
        unit: &Unit,
        toolchain: &Toolchain,
        kernel: Option<usize>,
    ) -> Result<Vec<Finding>> {
        let Unit {
            tokens, outline, ..
        } = unit;
        let mut faults = self
            .spelling
            .get_or_init(|| spelling::faults(tokens, outline))
            .clone();
        for mut run in runs(outline, kernel) {
            // Compiling a kernel that is refused by name says so.
            run.retain(|&number| unit.call(&outline.functions[number]).is_ok());
            faults.extend(from_clang(unit, toolchain, &run)?);
        }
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
        faults.dedup();
        if let Some(number) = kernel {
            let kernel = &outline.functions[number];
            unit.call(kernel)?;
            faults.retain(|fault| !is_of_another(unit, kernel, fault.line));
        }
        let finding = |Fault {
                           line,
                           rule,
                           message,
                       }| {
            let line = SourceLine {
                file: Some(tokens.files.name(line.file).to_owned()),
                number: line.number,
                text: tokens.files.excerpt(line.file, line.number),
            };
            Finding::new(rule, line, message)
        };
        Ok(faults.into_iter().map(finding).collect())
    }
}

/// The kernels that clang checks together, in each run that `kernel`, or all, need.
fn runs(outline: &Outline, kernel: Option<usize>) -> Vec<Vec<usize>> {
    let all: Vec<_> = outline.entries.iter().map(|entry| entry.1).collect();
    let mut runs = all.chunks(MAX_KERNELS_IN_A_RUN).map(Vec::from);
    let is_instance = |number: usize| outline.functions[number].form == Form::Instantiation;
    match kernel {
        None if all.is_empty() => vec![all],
        None => runs.collect(),
        // The instances of a template share their lines, so their faults could not be told apart.
        Some(number) if is_instance(number) => vec![vec![number]],
        // Its neighbours will then find the same run in the cache.
        Some(number) => {
            let run = runs.find(|run| run.contains(&number)).unwrap_or_default();
            vec![run.into_iter().filter(|&each| !is_instance(each)).collect()]
        }
    }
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
        fs::write(&output, faults.iter().map(stored).collect::<String>())
            .map_err(|cause| Error::file("write", &output, cause))
    };
    let parts = [&*identity, &library, &code].into_iter().chain(RULES);
    let key = Key::new(&parts.map(str::as_bytes).collect::<Vec<_>>(), "txt");
    cache.get_or_build(&key, build, |entry: &Entry| {
        let faults: Option<_> = String::from_utf8_lossy(&entry.contents)
            .lines()
            .map(loaded)
            .collect();
        faults.ok_or_else(|| error!(Compile, "{} is malformed", entry.path.display()))
    })
}

fn stored(
    Fault {
        line,
        rule,
        message,
    }: &Fault,
) -> String {
    format!("{} {} {rule} {message}\n", line.file, line.number)
}

fn loaded(row: &str) -> Option<Fault> {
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
