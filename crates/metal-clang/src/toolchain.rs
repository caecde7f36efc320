//! Finding clang and opt, and running them.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use bedplate_base::cache::{self, Cancellation, Limits, Outcome};
use bedplate_base::error::{Error, Result, error};

use crate::edits;
use crate::entry::ENTRY;

/// Earlier versions lack arithmetic on `__bf16`.
const MIN_VERSION: u32 = 19;
const MAX_VERSION_SEARCHED: u32 = 40;

const INSTALL: &str = "install clang and LLVM's opt with `apt install clang-19 llvm-19`, or without root \
    with `micromamba create -p ~/clang -c conda-forge clang llvm-tools` and BEDPLATE_CLANG=~/clang/bin/clang";

/// Far beyond any real kernel. They stop a template or a macro that expands without end.
const LIMITS: Limits = Limits {
    time: Duration::from_secs(600),
    memory_mib: 4096,
};

/// clang stays one process, so the limits apply to all of it even where /proc lists no children.
const COMMON_FLAGS: &str = "--no-default-config -x c++ -std=c++17 -nostdinc -w -fno-color-diagnostics \
    -fno-show-column -fno-crash-diagnostics -fintegrated-cc1";

/// The target defines no macro that would send portable code down a path for another language.
const PREPROCESS_FLAGS: &str = "-E --target=spir64";

/// - nvptx passes small structs as they are, where x86 packs them into integers.
/// - From clang 22, sm_90 needs its version of PTX to be stated.
/// - SYCL has address spaces that overloads can tell apart, and that a method's `this` accepts.
/// - No optimisation may assume that the kernel is free of the faults that `checked` looks for.
const COMPILE_FLAGS: &str = "--target=nvptx64-nvidia-cuda -march=sm_90 -Xclang -fsycl-is-device \
    -Xclang -target-feature -Xclang +ptx80 \
    -Xclang -aux-triple -Xclang x86_64-linux-gnu -fdeclspec -fsigned-char -fno-exceptions \
    -fno-rtti -fno-builtin -fno-threadsafe-statics -ffp-contract=off -Wno-c++11-narrowing \
    -Wno-invalid-constexpr -Xclang -ffloat16-excess-precision=none \
    -Xclang -fbfloat16-excess-precision=none -fwrapv -fno-strict-aliasing -fno-strict-return \
    -fno-strict-float-cast-overflow \
    -fno-finite-loops -fno-delete-null-pointer-checks -Xclang -no-enable-noundef-analysis \
    -fno-caret-diagnostics -ftemplate-backtrace-limit=0";

const PRECOMPILE_FLAGS: &str = "-S -Xclang -emit-pch -Xclang -fmodules-embed-all-files";

/// The warnings are those that `verdict` looks for.
const TREE_FLAGS: &str = "-fsyntax-only -Xclang -fno-validate-pch -Xclang -ast-dump -ferror-limit=500 \
    -Werror=c++11-narrowing -Wpre-c++17-compat -Wvla -Wzero-length-array";

/// `edits` replaces each zero that an unset variable is given.
const EMIT_FLAGS: &str = "-S -emit-llvm -O1 -funroll-loops -Xclang -disable-llvm-passes \
    -Xclang -disable-lifetime-markers -gline-tables-only -gno-column-info -fdebug-compilation-dir=. \
    -fno-discard-value-names -ftrivial-auto-var-init=zero";

/// Inlines everything, and turns what variables it can into values. It peels no loop, which would
/// give the loop's exit values that the devices must choose among.
const OPT_FLAGS: &str = "-S -force-remove-attribute=noinline -force-attribute=alwaysinline \
    -unroll-peel-max-count=0 -unroll-threshold=600 \
    -passes=internalize,globaldce,forceattrs,cgscc(devirt<8>(inline,function(sroa,instsimplify,simplifycfg))),\
    globaldce,function(sccp,early-cse,simplifycfg,loop(loop-unroll-full),sroa,sccp,\
    lower-constant-intrinsics,early-cse,instsimplify,simplifycfg,adce,scalarizer,lower-switch),globaldce";

/// A clang, and the opt of the same LLVM.
#[derive(Clone, Debug)]
pub struct Toolchain {
    clang: PathBuf,
    opt: PathBuf,
    /// For each run of either.
    pub limits: Limits,
}

impl Toolchain {
    /// The one that `BEDPLATE_CLANG` names, or else the newest on `PATH`. It runs nothing.
    pub fn find() -> Result<Self> {
        let missing = |what: String| error!(NotFound, "this Metal source needs {what}; {INSTALL}");
        let names: Vec<OsString> =
            match env::var_os("BEDPLATE_CLANG").filter(|name| !name.is_empty()) {
                Some(name) => vec![name],
                None => {
                    let versions = (MIN_VERSION..=MAX_VERSION_SEARCHED).rev();
                    versions
                        .map(|version| format!("clang-{version}").into())
                        .chain(["clang".into()])
                        .collect()
                }
            };
        let mut first_clang = None;
        for name in &names {
            let Some(clang) = cache::find_program(name).and_then(|path| path.canonicalize().ok())
            else {
                continue;
            };
            let versioned = clang
                .file_name()
                .and_then(OsStr::to_str)
                .map(|name| name.replace("clang", "opt"));
            let mut opts = versioned.iter().map(String::as_str).chain(["opt"]);
            if let Some(opt) = opts.find_map(|name| {
                cache::find_program(clang.with_file_name(name).as_ref()).filter(|opt| *opt != clang)
            }) {
                return Ok(Self {
                    clang,
                    opt,
                    limits: LIMITS,
                });
            }
            first_clang.get_or_insert(clang);
        }
        Err(missing(match (first_clang, &names[..]) {
            (Some(clang), _) => format!("LLVM's opt, which is not beside {}", clang.display()),
            (None, [name]) => format!(
                "clang, and BEDPLATE_CLANG={} is not a program",
                name.display()
            ),
            (None, _) => format!("clang {MIN_VERSION} or later, which is not on PATH"),
        }))
    }

    /// Changes whenever the result of a build could.
    pub fn identity(&self) -> String {
        let stamp = |path| {
            fs::metadata(path)
                .map(|file| (file.size(), file.mtime()))
                .ok()
        };
        let (clang, stamps) = (&self.clang, [stamp(&self.clang), stamp(&self.opt)]);
        let version = env!("CARGO_PKG_VERSION");
        format!(
            "{version} {clang:?} {stamps:?} {COMMON_FLAGS} {COMPILE_FLAGS} {TREE_FLAGS} {EMIT_FLAGS} {OPT_FLAGS}"
        )
    }

    /// `arguments` name the input, and the folders and macros that it needs.
    pub fn preprocess(&self, arguments: &[OsString], output: &Path) -> Result<Option<Failure>> {
        let failure = self.produce(self.command(&[PREPROCESS_FLAGS]).args(arguments), output)?;
        match failure {
            Some(Failure(outcome))
                if outcome.text.contains("clang is too old")
                    || outcome.text.contains("'--no-default-config'") =>
            {
                Err(error!(
                    NotFound,
                    "this Metal source needs clang {MIN_VERSION} or later, and {} is older; {INSTALL}",
                    self.clang.display()
                ))
            }
            failure => Ok(failure),
        }
    }

    /// Only looks for errors.
    pub fn check(&self, input: &Path) -> Result<Option<Failure>> {
        let mut command = self.command(&[COMPILE_FLAGS, "-fsyntax-only"]);
        let outcome = self.run(command.arg(input))?;
        let has_failed = outcome.text.contains("error: ");
        Ok(Failure::unless(!has_failed, outcome))
    }

    /// Makes a precompiled header that needs no other file.
    pub fn precompile(&self, input: &Path, output: &Path) -> Result<()> {
        let mut clang = self.command(&[COMPILE_FLAGS, PRECOMPILE_FLAGS]);
        let failure = self.produce(clang.arg(input), output)?;
        failure.map_or(Ok(()), |failure| Err(failure.into_error(|_| None)))
    }

    /// The errors and warnings about `input`, and then its syntax tree, which starts with `root`.
    pub fn print_tree(&self, header: &Path, input: &Path, root: &str) -> Result<String> {
        let flags = [COMMON_FLAGS, COMPILE_FLAGS, TREE_FLAGS].join(" ");
        let mut clang = self.clang_with(flags.split_whitespace().filter(|&flag| flag != "-w"));
        clang
            .args(["-Xclang", "-include-pch", "-Xclang"])
            .arg(header);
        let outcome = self.run(clang.arg(input))?;
        // Errors in the source give the status 1, and a crash gives another.
        let has_ended = outcome
            .status
            .is_none_or(|status| matches!(status.code(), Some(0 | 1)));
        if has_ended && outcome.text.contains(root) && !outcome.text.contains("PLEASE submit a bug")
        {
            return Ok(outcome.text);
        }
        Err(Failure(outcome).into_error(|_| None))
    }

    /// From C++ to optimised LLVM IR.
    pub fn compile(&self, input: &Path, output: &Path) -> Result<Option<Failure>> {
        let unoptimised = output.with_extension("clang.ll");
        let mut clang = self.command(&[COMPILE_FLAGS, EMIT_FLAGS]);
        if let Some(failure) = self.produce(clang.arg(input), &unoptimised)? {
            return Ok(Some(failure));
        }
        let edit = |llvm: String| fs::write(&unoptimised, edits::edit(&llvm));
        let edited = fs::read_to_string(&unoptimised).and_then(edit);
        edited.map_err(|cause| Error::file("edit", &unoptimised, cause))?;
        let mut opt = Command::new(&self.opt);
        opt.args(OPT_FLAGS.split_whitespace())
            .arg(format!("-internalize-public-api-list={ENTRY}*"));
        self.produce(opt.arg(unoptimised), output)
    }

    /// Without an exit status the output must tell: these programs remove it when they fail.
    fn produce(&self, command: &mut Command, output: &Path) -> Result<Option<Failure>> {
        let outcome = self.run(command.arg("-o").arg(output))?;
        Ok(Failure::unless(output.exists(), outcome))
    }

    fn run(&self, command: &mut Command) -> Result<Outcome> {
        cache::run(command, Cancellation::NEVER, Some(self.limits))
    }

    fn command(&self, flags: &[&str]) -> Command {
        let flags = [COMMON_FLAGS].iter().chain(flags);
        self.clang_with(flags.flat_map(|flags| flags.split_whitespace()))
    }

    fn clang_with<'a>(&self, flags: impl Iterator<Item = &'a str>) -> Command {
        let mut command = Command::new(&self.clang);
        command.args(flags);
        for variable in ["CPATH", "CPLUS_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS"] {
            command.env_remove(variable);
        }
        command
    }
}

/// How a program failed.
pub struct Failure(Outcome);

impl Failure {
    fn unless(seems_done: bool, outcome: Outcome) -> Option<Self> {
        let is_done = seems_done && outcome.status.is_none_or(|status| status.success());
        (!is_done).then_some(Self(outcome))
    }

    /// What `explain` makes of the program's text. If nothing, the source is not to blame.
    pub fn into_error(self, explain: impl FnOnce(&str) -> Option<Error>) -> Error {
        let unexplained = || {
            self.0.classify(error!(
                Compile,
                "clang or opt failed:\n{}",
                self.0.excerpt(2000)
            ))
        };
        explain(&self.0.text).unwrap_or_else(unexplained)
    }
}
