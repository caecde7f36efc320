//! The entry point: a preprocessed source, whose kernels are compiled one at a time.

use std::fs;
use std::time::Duration;

use bedplate_base::cache::{BuildFolder, Cache, Entry, Key, Section};
use bedplate_base::error::{Error, Result, error};
use bedplate_base::interrupt;
use bedplate_base::memory::ensure_room;
use bedplate_metal_language::ir::Kernel;
use bedplate_metal_language::{Finding, Listing};

use crate::batch::Batch;
use crate::constants::{self, Constant};
use crate::diagnostics;
use crate::edits;
use crate::entry::Unit;
use crate::files::Line;
use crate::import::{Context, import, malformed};
use crate::outline::Form;
use crate::preprocess::{Options, check_size, preprocess};
use crate::signature::{Dispatch, Parameter};
use crate::tokens::PURPOSE;
use crate::toolchain::{Failure, Toolchain};
use crate::verdict::Verdicts;

/// More than importing takes for each byte of LLVM's text.
const IMPORT_BYTES_PER_BYTE: usize = 16;

const CONFINED_TIME_LIMIT: Duration = Duration::from_secs(60);

/// What comes before the C++ to choose the form of `simdgroup_matrix`. The devices' own whole
/// matrices are tried first, since they are much faster. Parts that lanes hold serve any kernel.
const WHOLE_MATRICES: &str = "#define __WHOLE_MATRICES\n";
const MATRICES_IN_LANES: &str = "";

/// A kernel, ready for a device.
pub struct Compiled {
    /// What it does.
    pub kernel: Kernel,
    /// What a launch binds, in the order of the source.
    pub parameters: Vec<Parameter>,
}

/// Metal source with any number of kernels. The files that it includes are read once, here.
pub struct Source {
    unit: Unit,
    toolchain: Toolchain,
    verdicts: Verdicts,
}

impl Source {
    /// Preprocesses `text`, and finds its kernels.
    pub fn new(text: &[u8], options: &Options) -> Result<Self> {
        check_size(text.len() as u64, "the source")?;
        let mut toolchain = Toolchain::find()?;
        if options.is_confined {
            toolchain.limits.time = CONFINED_TIME_LIMIT;
        }
        let tokens =
            cache()?.in_scratch_folder(|folder| preprocess(&toolchain, folder, text, options))?;
        Ok(Self {
            unit: Unit::new(tokens)?,
            toolchain,
            verdicts: Verdicts::default(),
        })
    }

    /// The names that a host can ask for, in order. Compiling one of a render stage refuses it.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.unit.outline.entries.iter().map(|(name, _)| &**name)
    }

    /// The text that a kernel's positions refer to.
    pub fn listing(&self) -> &dyn Listing {
        &self.unit.tokens.files
    }

    /// Has clang check every kernel at once, and reports all that it finds.
    pub fn check(&self) -> Result<()> {
        let kernels = self
            .kernel_names()
            .filter_map(|name| self.unit.outline.entry(name));
        self.check_types(&kernels.collect::<Vec<_>>(), "")
    }

    /// What Apple's compiler would refuse in one kernel, or in the declarations that kernels share.
    pub fn findings(&self, name: &str) -> Result<Vec<Finding>> {
        let number = self.number_of(name)?;
        self.verdicts.findings(&self.unit, &self.toolchain, number)
    }

    /// The optimised LLVM IR of one of the outline's functions.
    fn llvm(&self, number: usize, constants: &[Constant], matrices: &str) -> Result<String> {
        let Unit {
            tokens, outline, ..
        } = &self.unit;
        let cpp = self
            .unit
            .cpp(&[number], &constants::table(tokens, outline, constants)?)?;
        let cpp = matrices.to_owned() + &cpp;
        let identity = self.toolchain.identity();
        let parts = [&*identity, edits::SOURCES, &cpp];
        let key = Key::new(&parts.map(str::as_bytes), "ll");
        let build = |folder: &BuildFolder<'_>| {
            let input = folder.write_source(&cpp)?;
            self.explain(self.toolchain.compile(&input, &folder.output())?, &[])
        };
        cache()?.get_or_build(&key, build, |entry: &Entry| {
            Ok(String::from_utf8_lossy(&entry.contents).into_owned())
        })
    }

    /// One kernel in our IR. It recurses as deep as the kernel is long, so it needs a large stack.
    pub fn compile(
        &self,
        name: &str,
        constants: &[Constant],
        dispatch: &Dispatch,
    ) -> Result<Compiled> {
        let compile = || {
            let number = self.number_of(name)?;
            let with =
                |matrices| self.import(&self.llvm(number, constants, matrices)?, name, dispatch);
            match with(WHOLE_MATRICES)? {
                Some(compiled) => Ok(compiled),
                None => with(MATRICES_IN_LANES)?.ok_or_else(malformed),
            }
        };
        compile().map_err(|error| error.about(format_args!("kernel `{name}`")))
    }

    /// [`Source::compile`] and `then` for each of `names`. They share one run of clang, whose
    /// failure fails all. A function constant that is not given is 1. Nothing is cached.
    pub fn compile_together<T>(
        &self,
        names: &[String],
        constants: &[Constant],
        dispatch: &Dispatch,
        then: impl Fn(Compiled) -> Result<T>,
    ) -> Result<Vec<Result<T>>> {
        let with = |names, matrices| self.try_together(names, constants, matrices, dispatch, &then);
        let first = with(names, WHOLE_MATRICES)?;
        let left = names.iter().zip(&first).filter(|each| each.1.is_none());
        let left: Vec<_> = left.map(|each| each.0.clone()).collect();
        let mut second = match left[..] {
            [] => Vec::new(),
            _ => with(&left, MATRICES_IN_LANES)?,
        }
        .into_iter();
        let outcomes = first
            .into_iter()
            .map(|each| each.or_else(|| second.next()?));
        Ok(outcomes
            .map(|each| each.unwrap_or_else(|| Err(malformed())))
            .collect())
    }

    /// `None` for each kernel that `matrices` do not serve.
    fn try_together<T>(
        &self,
        names: &[String],
        constants: &[Constant],
        matrices: &str,
        dispatch: &Dispatch,
        then: impl Fn(Compiled) -> Result<T>,
    ) -> Result<Vec<Option<Result<T>>>> {
        // One that is refused by name need not fail the others.
        let accepted = |name: &String| {
            let number = self.number_of(name)?;
            self.unit.call(&self.unit.outline.functions[number])?;
            Ok(number)
        };
        let numbers: Vec<Result<usize>> = names.iter().map(accepted).collect();
        let mut wanted: Vec<usize> = numbers.iter().flatten().copied().collect();
        wanted.sort_unstable();
        wanted.dedup();
        let cpp = matrices.to_owned() + &self.unit.cpp(&wanted, &self.trial_table(constants)?)?;
        // The caller names each kernel that fails. Without these lines, the instances of one
        // template have the same error, and can share one copy of it.
        let Unit {
            tokens, outline, ..
        } = &self.unit;
        let kernels = wanted.iter().map(|&number| &outline.functions[number]);
        let instances = kernels.filter(|each| each.form == Form::Instantiation);
        let own_lines: Vec<_> = instances.map(|each| tokens.line(each.name)).collect();
        let llvm = cache()?.in_scratch_folder(|folder| {
            let (input, output) = (folder.write_source(&cpp)?, folder.output());
            self.explain(self.toolchain.compile(&input, &output)?, &own_lines)?;
            fs::read_to_string(&output).map_err(|cause| Error::file("read", &output, cause))
        })?;
        ensure_room(llvm.len(), PURPOSE)?;
        let batch = Batch::new(&llvm);
        let finish = |(name, number): (&String, Result<usize>)| {
            let number = number?;
            let place = wanted.partition_point(|&each| each < number);
            interrupt::check()?;
            let compiled = self.import(&batch.kernel(place), name, dispatch)?;
            compiled.map(&then).transpose()
        };
        let outcomes = names.iter().zip(numbers).map(finish);
        Ok(outcomes.map(Result::transpose).collect())
    }

    /// Has clang check what all the kernels share, with the constants of
    /// [`Source::compile_together`].
    pub fn check_declarations(&self, constants: &[Constant]) -> Result<()> {
        self.check_types(&[], &self.trial_table(constants)?)
    }

    fn trial_table(&self, constants: &[Constant]) -> Result<String> {
        let given = constants::table(&self.unit.tokens, &self.unit.outline, constants)?;
        Ok(given + constants::TRIAL_ROW)
    }

    fn check_types(&self, wanted: &[usize], constants: &str) -> Result<()> {
        let cpp = self.unit.cpp(wanted, constants)?;
        cache()?.in_scratch_folder(|folder| {
            self.explain(self.toolchain.check(&folder.write_source(&cpp)?)?, &[])
        })
    }

    /// The kernel's place among the outline's functions.
    fn number_of(&self, name: &str) -> Result<usize> {
        self.unit.outline.entry(name).ok_or_else(|| {
            let found: Vec<_> = self.kernel_names().take(20).collect();
            error!(
                Compile,
                "the source defines no such kernel; it defines [{}]",
                found.join(", ")
            )
        })
    }

    fn import(&self, llvm: &str, name: &str, dispatch: &Dispatch) -> Result<Option<Compiled>> {
        let Unit {
            tokens, outline, ..
        } = &self.unit;
        let function = &outline.functions[self.number_of(name)?];
        let names = self.unit.parameter_names(function)?.into_iter();
        let parameters: Vec<_> = names
            .map(|index| (tokens.at(index), tokens.line(index)))
            .collect();
        ensure_room(IMPORT_BYTES_PER_BYTE * llvm.len(), PURPOSE)?;
        let context = Context {
            name,
            parameters: &parameters,
            dispatch,
            files: &tokens.files,
        };
        let imported = import(llvm, &context)?;
        Ok(imported.map(|(kernel, parameters)| Compiled { kernel, parameters }))
    }

    /// `omitted` is as for [`diagnostics::errors`].
    fn explain(&self, failure: Option<Failure>, omitted: &[Line]) -> Result<()> {
        let explain =
            |printed: &str| diagnostics::errors(printed, &self.unit.tokens.files, omitted);
        failure.map_or(Ok(()), |failure| Err(failure.into_error(explain)))
    }
}

fn cache() -> Result<Cache> {
    Cache::open(Section::Metal)
}
