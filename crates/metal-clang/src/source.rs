//! The entry point: a preprocessed source, whose kernels are compiled one at a time.

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use bedplate_base::cache::{BuildFolder, Cache, Entry, Key, Section};
use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::interrupt;
use bedplate_base::memory::ensure_room;
use bedplate_metal_language::Finding;
use bedplate_metal_language::ir::Kernel;

use crate::batch::Batch;
use crate::constants::{self, Constant};
use crate::diagnostics;
use crate::entry::Unit;
use crate::files::Files;
use crate::import::{Context, import, malformed};
use crate::signature::{Dispatch, Parameter};
use crate::tokens::{PURPOSE, Tokens};
use crate::toolchain::{Failure, Toolchain};
use crate::verdict::Verdicts;

/// Bytes of source, and of what the preprocessor makes of it.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// More than importing takes for each byte of LLVM's text.
const IMPORT_BYTES_PER_BYTE: usize = 16;

const CONFINED_TIME_LIMIT: Duration = Duration::from_secs(60);

/// What comes before the C++ to choose the form of `simdgroup_matrix`. The devices' own whole
/// matrices are tried first, since they are much faster. Parts that lanes hold serve any kernel.
const WHOLE_MATRICES: &str = "#define __WHOLE_MATRICES\n";
const MATRICES_IN_LANES: &str = "";

/// Shows clang the folder that this is written to, and nothing else.
const ONLY_THIS_FOLDER: &str = r#"{"version": 0, "fallthrough": false, "root-relative": "overlay-dir",
    "overlay-relative": true, "roots": [{"type": "directory-remap", "name": ".", "external-contents": "."}]}"#;

/// The library is always there whole, so each of these is an empty file.
const HEADERS: [&str; 22] = [
    "metal_stdlib",
    "metal_array",
    "metal_atomic",
    "metal_common",
    "metal_compute",
    "metal_geometric",
    "metal_graphics",
    "metal_integer",
    "metal_limits",
    "metal_logging",
    "metal_math",
    "metal_matrix",
    "metal_numeric",
    "metal_pack",
    "metal_quadgroup",
    "metal_raytracing",
    "metal_relational",
    "metal_simdgroup",
    "metal_simdgroup_matrix",
    "metal_texture",
    "metal_type_traits",
    "metal_types",
];

/// How a source is preprocessed.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The file that the text came from. Messages name it, and `#include "..."` looks beside it.
    pub path: Option<PathBuf>,
    /// Macros, by name and replacement.
    pub defines: Vec<(String, String)>,
    /// Where else `#include` looks.
    pub include_dirs: Vec<PathBuf>,
    /// For source that is not trusted: it can read no file, and clang has less time.
    pub is_confined: bool,
}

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

    /// The files that positions refer to.
    pub fn files(&self) -> &Files {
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
        let key = Key::new(
            &[self.toolchain.identity().as_bytes(), cpp.as_bytes()],
            "ll",
        );
        let build = |folder: &BuildFolder<'_>| {
            self.explain(
                self.toolchain
                    .compile(&folder.write_source(&cpp)?, &folder.output())?,
            )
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
        let llvm = cache()?.in_scratch_folder(|folder| {
            let output = folder.output();
            self.explain(
                self.toolchain
                    .compile(&folder.write_source(&cpp)?, &output)?,
            )?;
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
            self.explain(self.toolchain.check(&folder.write_source(&cpp)?)?)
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
            files: self.files(),
        };
        let imported = import(llvm, &context)?;
        Ok(imported.map(|(kernel, parameters)| Compiled { kernel, parameters }))
    }

    fn explain(&self, failure: Option<Failure>) -> Result<()> {
        let explain = |printed: &str| diagnostics::errors(printed, self.files());
        failure.map_or(Ok(()), |failure| Err(failure.into_error(explain)))
    }
}

fn cache() -> Result<Cache> {
    Cache::open(Section::Metal)
}

fn check_size(bytes: u64, what: &str) -> Result<()> {
    if bytes > MAX_SOURCE_BYTES {
        bail!(
            Compile,
            "{what} has {bytes} bytes, more than the limit of {MAX_SOURCE_BYTES}"
        );
    }
    Ok(())
}

fn preprocess(
    toolchain: &Toolchain,
    folder: &BuildFolder<'_>,
    text: &[u8],
    options: &Options,
) -> Result<Tokens> {
    let name = options
        .path
        .as_ref()
        .map_or("source".to_owned(), |path| path.display().to_string());
    for header in HEADERS {
        folder.write(header, b"")?;
    }
    // No file that a user would include has these names.
    let macros = folder.write("bedplate macros", include_bytes!("library/macros.h"))?;
    let (main, output) = (folder.write("bedplate source", text)?, folder.output());
    let own_folder = main.with_file_name("");
    let absolute = |folder: &Path| {
        path::absolute(Path::new(".").join(folder))
            .map_err(|cause| Error::file("search", folder, cause))
    };

    let mut arguments: Vec<OsString> = vec![
        "-include".into(),
        macros.into(),
        "-I".into(),
        own_folder.clone().into(),
    ];
    // Or else `__FILE__` would differ each time, and nothing would be found in the cache.
    arguments.push(format!("-fmacro-prefix-map={}=", own_folder.display()).into());
    if let Some(beside) = options.path.as_deref().and_then(Path::parent) {
        arguments.extend(["-iquote".into(), absolute(beside)?.into()]);
    }
    for folder in &options.include_dirs {
        arguments.extend(["-I".into(), absolute(folder)?.into()]);
    }
    for (name, value) in &options.defines {
        let is_name = !name.is_empty()
            && name
                .chars()
                .all(|each| each.is_alphanumeric() || "_(), ".contains(each));
        if !is_name || value.contains(['\n', '\r', '\0']) {
            bail!(
                InvalidArgument,
                "cannot define {name:?} as {value:?}; a macro needs a name, and one line of text"
            );
        }
        arguments.push(format!("-D{name}={value}").into());
    }
    if options.is_confined {
        let overlay = folder.write("bedplate overlay", ONLY_THIS_FOLDER.as_bytes())?;
        arguments.extend(["-ivfsoverlay".into(), overlay.into()]);
    }
    arguments.push(main.clone().into());

    if let Some(failure) = toolchain.preprocess(&arguments, &output)? {
        // These quote the user's own text already.
        return Err(failure.into_error(|printed| {
            let printed: String = printed
                .replace(&*main.to_string_lossy(), &name)
                .chars()
                .take(4000)
                .collect();
            (!printed.starts_with("clang") && printed.contains("error: "))
                .then(|| error!(Compile, "{}", printed.trim_end()))
        }));
    }
    let unreadable = |cause| Error::file("read", &output, cause);
    let bytes = fs::metadata(&output).map_err(unreadable)?.len();
    check_size(bytes, "with its macros expanded, the source")?;
    ensure_room(4 * bytes as usize, PURPOSE)?;
    let expanded = String::from_utf8_lossy(&fs::read(&output).map_err(unreadable)?).into_owned();
    Tokens::new(
        expanded,
        &main,
        Files::new(&name, text, !options.is_confined),
    )
}
