//! Compiling many of a library's kernels, to find those that fail.

use std::fmt::Write;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bedplate_base::error::{Error, ErrorKind, Result, bail};
use bedplate_base::fork::lock;
use bedplate_base::{blocking, thread};
use bedplate_metal_clang::{Compiled, Constant, Dispatch};

use crate::clang::ClangSource;
use crate::device::Device;
use crate::pipelines::Pipelines;

/// Kernels in one run of clang. They share its parse and its instantiations, and its memory.
const MAX_BATCH: usize = 32;

/// A batch that clang refuses is halved until the kernels to blame are alone. Without a limit, an
/// error in a template with thousands of instantiations would cost two runs for each.
const MAX_HALVINGS: usize = 64;

/// The kernels `names` of a source, which have no repeats.
pub(super) struct Job {
    pub source: Arc<ClangSource>,
    pub names: Vec<String>,
    pub constants: Vec<Constant>,
    pub device: &'static Device,
}

/// Places in [`Job::names`], of which at least one kernel has this error.
type Failure = (Range<usize>, Error);

impl Job {
    pub fn run(&self) -> Result<()> {
        // An error outside the kernels would fail every batch.
        self.source.0.check_declarations(&self.constants)?;
        let (count, threads) = (self.names.len(), thread::usable_cpus());
        let size = count.div_ceil(threads).clamp(1, MAX_BATCH);
        let starts = (0..count).step_by(size);
        let mut batches: Vec<_> = starts.map(|at| at..count.min(at + size)).collect();
        let (mut failures, mut halvings) = (Vec::new(), 0);
        while !batches.is_empty() {
            let found = Mutex::new(Vec::new());
            blocking::for_each(threads, batches.len(), |index| {
                let failures = self.compile(batches[index].clone())?;
                lock(&found).extend(failures);
                Ok(())
            })?;
            batches.clear();
            for (batch, error) in in_order(std::mem::take(&mut lock(&found))) {
                if batch.len() > 1 && halvings < MAX_HALVINGS {
                    let middle = batch.start.midpoint(batch.end);
                    batches.extend([batch.start..middle, middle..batch.end]);
                    halvings += 1;
                } else {
                    failures.push((batch, error));
                }
            }
        }
        self.report(&in_order(failures))
    }

    fn compile(&self, batch: Range<usize>) -> Result<Vec<Failure>> {
        let names = &self.names[batch.clone()];
        let dispatch = Dispatch::GENERAL;
        let source = &self.source.0;
        let mut failures = Vec::new();
        match source.compile_together(names, &self.constants, &dispatch, |each| self.load(each)) {
            Ok(outcomes) => {
                for (at, outcome) in batch.zip(outcomes) {
                    if let Err(error) = outcome {
                        failures.push((at..at + 1, blamed_on_source(error)?));
                    }
                }
            }
            Err(error) => failures.push((batch, blamed_on_source(error)?)),
        }
        Ok(failures)
    }

    fn load(&self, compiled: Compiled) -> Result<()> {
        let name = compiled.kernel.name.clone();
        self.source.judge(&name, self.device)?;
        let loaded = self.source.load_compiled(compiled, self.device)?;
        Pipelines::new(&name, loaded.program, &self.device.limits()).map(drop)
    }

    /// Neighbours that have the same error share one copy of it.
    fn report(&self, failures: &[Failure]) -> Result<()> {
        if failures.is_empty() {
            return Ok(());
        }
        let mut text = String::new();
        for same in failures.chunk_by(|a, b| a.1.message() == b.1.message()) {
            for (batch, _) in same {
                let _ = match &self.names[batch.clone()] {
                    [name] => writeln!(text, "kernel `{name}` failed"),
                    names => writeln!(text, "one or more failed of `{}`", names.join("`, `")),
                };
            }
            let _ = writeln!(text, "{}", same[0].1.message());
        }
        let is_exact = failures.iter().all(|(batch, _)| batch.len() == 1);
        let (bound, total) = (if is_exact { "" } else { "at least " }, self.names.len());
        bail!(
            Compile,
            "{text}{bound}{} of {total} kernels failed",
            failures.len()
        )
    }
}

fn in_order(mut failures: Vec<Failure>) -> Vec<Failure> {
    failures.sort_by_key(|(batch, _)| batch.start);
    failures
}

/// `Err` for what says nothing of the source, such as a full disk or an interrupt.
fn blamed_on_source(error: Error) -> Result<Error> {
    use ErrorKind::{Compile, LimitExceeded, Timeout, Unsupported};
    match error.kind() {
        Compile | LimitExceeded | Timeout | Unsupported if !error.is_transient() => Ok(error),
        _ => Err(error),
    }
}
