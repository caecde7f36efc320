//! The C++ compiler that builds kernels: which one it is, and its flags.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use bedplate_base::cache::{self, BuildFolder, Cancellation, Limits, find_program};
use bedplate_base::error::{Error, ErrorKind, Result, error};

use crate::library::FINDS_C_FUNCTIONS;

const CHOICE_VARIABLE: &str = "BEDPLATE_CXX";
const REMEDY: &str =
    "install g++ 12 or clang 15 (or later), name one in BEDPLATE_CXX, or use the checked device";
/// How much of the compiler's output an error quotes.
const MAX_QUOTED_CHARACTERS: usize = 2000;

/// Well above the longest kernel that the generator accepts, which can take g++ about 6 minutes and
/// 3.5 GiB.
const LIMITS: Limits = Limits {
    time: Duration::from_secs(3600),
    memory_mib: 16 << 10,
};

/// Every float operation is rounded on its own, as the IR says.
const FLAGS: &[&str] = &[
    "-std=c++17",
    "-O2",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-stack-protector",
    "-fPIC",
    "-shared",
    "-pipe",
    "-s",
    "-w",
];

const CLANG_FLAGS: &[&str] = &["-fbracket-depth=4096"];
const GCC_FLAGS: &[&str] = &[
    "-funswitch-loops",
    // It moves each value down to its one use, and so spills the loads of a long sum.
    "-fno-tree-ter",
    // The rest only shorten the build, mostly by skipping work that the generator has done. `-O1`
    // would slow some kernels, and `-fno-expensive-optimizations` would drop `vzeroupper`.
    "--param=sccvn-max-alias-queries-per-access=20",
    "-fira-region=one",
    "-fno-code-hoisting",
    "-fno-crossjumping",
    "-fno-cse-follow-jumps",
    "-fno-dse",
    "-fno-forward-propagate",
    "-fno-ipa-icf",
    "-fno-ipa-modref",
    "-fno-optimize-strlen",
    "-fno-partial-inlining",
    "-fno-rerun-cse-after-loop",
    "-fno-store-merging",
    "-fno-thread-jumps",
    "-fno-tree-bit-ccp",
    "-fno-tree-dominator-opts",
    "-fno-tree-dse",
    "-fno-tree-loop-distribute-patterns",
    "-fno-tree-pre",
    "-fno-tree-reassoc",
    "-fno-tree-sink",
    "-fno-tree-slsr",
    "-fno-tree-tail-merge",
    "-fno-tree-vectorize",
    "-fno-tree-vrp",
    "-fno-use-linker-plugin",
];

/// Refuses an old compiler, and tells which one this is.
pub const PROBE: &str = r#"
#define TEXT(token) #token
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)
#if defined(__clang__) && __clang_major__ >= 15
#define NAME "clang " VERSION(__clang_major__, __clang_minor__, __clang_patchlevel__)
#elif !defined(__clang__) && __GNUC__ >= 12
#define NAME "g++ " VERSION(__GNUC__, __GNUC_MINOR__, __GNUC_PATCHLEVEL__)
#else
#error this compiler is too old
#endif
extern "C" const char *bedplate_compiler() { return NAME; }
"#;

/// The instructions that built code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cpu {
    /// What the compiler assumes of every CPU of the architecture.
    Baseline,
    /// AVX2, FMA, F16C and what came with them.
    X86V3,
}

impl Cpu {
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("movbe")
        {
            return Self::X86V3;
        }
        Self::Baseline
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => env::consts::ARCH,
            Self::X86V3 => "x86-64-v3",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Compiler {
    program: PathBuf,
    pub cpu: Cpu,
    /// For each build.
    pub limits: Limits,
    /// None until `PROBE` has told which compiler this is.
    family_flags: &'static [&'static str],
    /// The file that `program` leads to, with its size and age: an upgrade changes them.
    file: (PathBuf, u64, i64),
}

impl Compiler {
    /// The compiler that the user chose, or else those on `PATH` in order of preference.
    pub fn candidates() -> Result<Vec<Self>> {
        if let Some(chosen) = chosen_compiler() {
            let Some(compiler) = Self::find(&chosen) else {
                let error = error!(
                    NotFound,
                    "{CHOICE_VARIABLE} is {chosen:?}, which is not a program; give one name or path, without options"
                );
                return Err(error.with_path(chosen.as_ref()));
            };
            return Ok(vec![compiler]);
        }
        let versions = |name, oldest| {
            (oldest..oldest + 16)
                .rev()
                .map(move |version| format!("{name}-{version}"))
        };
        let names = ["g++", "clang++", "c++"].map(String::from).into_iter();
        let names = names
            .chain(versions("g++", 12))
            .chain(versions("clang++", 15));
        Ok(names.filter_map(|name| Self::find(name.as_ref())).collect())
    }

    /// The compiler at this path, or of this name on `PATH`.
    pub fn find(name: &OsStr) -> Option<Self> {
        let program = find_program(name)?;
        let metadata = fs::metadata(&program).ok()?;
        let target = fs::canonicalize(&program).ok()?;
        Some(Self {
            program,
            cpu: Cpu::detect(),
            limits: LIMITS,
            family_flags: &[],
            file: (target, metadata.len(), metadata.mtime()),
        })
    }

    /// Takes note of the name that `PROBE` gave.
    pub fn recognise(&mut self, name: &str) {
        self.family_flags = if name.starts_with("clang") {
            CLANG_FLAGS
        } else {
            GCC_FLAGS
        };
    }

    /// Everything but the source that decides what a build gives.
    pub fn identity(&self) -> String {
        format!(
            "{:?} {:?} {} {:?}",
            self.program.file_name(),
            self.file,
            self.cpu.name(),
            self.flags()
        )
    }

    fn flags(&self) -> Vec<&'static str> {
        let mut flags = FLAGS.to_vec();
        if self.cpu == Cpu::X86V3 {
            flags.push("-march=x86-64-v3");
        }
        if cfg!(target_os = "linux") {
            flags.push("-nostdlib");
            // Otherwise each atomic is a call into libgcc, which is not linked.
            flags.extend(cfg!(target_arch = "aarch64").then_some("-mno-outline-atomics"));
        }
        flags.extend(self.family_flags);
        flags
    }

    /// Builds the file `source` into a shared library, the output of `folder`.
    pub fn build(&self, source: &Path, folder: &BuildFolder<'_>) -> Result<()> {
        let output = folder.output();
        let mut command = Command::new(&self.program);
        command
            .args(self.flags())
            .args([source.as_os_str(), "-o".as_ref(), output.as_os_str()])
            .env("TMPDIR", folder.path());
        // Reading their symbols takes longer than the rest of the link.
        if !FINDS_C_FUNCTIONS {
            command.args(["-lm", "-lc"]);
        }
        let outcome = cache::run(&mut command, Cancellation::NEVER, Some(self.limits));
        let outcome = outcome.map_err(|error| match error.kind() {
            ErrorKind::Timeout | ErrorKind::LimitExceeded => error.advise("use the checked device"),
            _ => error,
        })?;
        // Without a status the output must tell: a linker that fails removes it.
        if outcome.status.is_none_or(|status| status.success()) && output.exists() {
            return Ok(());
        }
        let status = (outcome.status).map_or(String::new(), |status| format!(" ({status})"));
        let said = outcome.excerpt(MAX_QUOTED_CHARACTERS);
        let failure = |remedy| {
            let (program, said) = (self.program.display(), said.trim_end());
            outcome.classify(error!(
                Compile,
                "{program} failed{status}; {remedy}\n{said}"
            ))
        };
        let transient = failure("it was stopped or short of a resource, so try again");
        Err(if transient.is_transient() {
            transient
        } else {
            failure(REMEDY)
        })
    }
}

/// The compiler that the user has named, if any.
pub fn chosen_compiler() -> Option<OsString> {
    env::var_os(CHOICE_VARIABLE).filter(|chosen| !chosen.is_empty())
}

pub fn none_found() -> Error {
    error!(
        NotFound,
        "the native device found no C++ compiler on PATH; {REMEDY}"
    )
}
