//! Building a small C++ adapter between a host framework and our library, once per user.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use super::build_folder::BuildFolder;
use super::key::Key;
use super::location::Section;
use super::process::{self, Cancellation, Outcome, find_program};
use super::store::Cache;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::library;

const FLAGS: [&str; 6] = ["-std=c++17", "-O2", "-shared", "-fPIC", "-Wall", "-Wextra"];
const DEFAULT_COMPILERS: [&str; 3] = ["c++", "g++", "clang++"];
/// How much of the compiler's output an error quotes.
const MAX_QUOTED_CHARACTERS: usize = 8000;

/// What goes into the build of an adapter. Each flag is one argument of the compiler.
#[derive(Debug)]
pub struct Adapter<'a> {
    /// The C++ file.
    pub source: &'a Path,
    /// Stands for the host's headers and libraries, which are not read for the key.
    pub host_version: &'a str,
    /// The folder of our own headers, unless the compiler finds them by itself.
    pub include_folder: Option<&'a Path>,
    /// They come before the source.
    pub compile_flags: &'a [&'a OsStr],
    /// They come after it.
    pub link_flags: &'a [&'a OsStr],
}

impl Adapter<'_> {
    /// The path of the shared library, which is compiled now unless the cache holds it.
    ///
    /// It names our library by SONAME alone, so it binds to the copy that the process has already
    /// loaded, wherever that was at the time of the build. A compiler that is missing or fails
    /// gives [`ErrorKind::Compile`].
    pub fn build(&self, cancellation: Cancellation<'_>) -> Result<PathBuf> {
        let compiler = Compiler::find(&self.name())?;
        let key = self.key(&compiler, &compiler.version(cancellation)?)?;
        let compile = |folder: &BuildFolder<'_>| self.compile(&compiler, folder, cancellation);
        Cache::open(Section::Adapters)?.get_or_build_file(&key, compile, cancellation)
    }

    fn name(&self) -> String {
        let name = self.source.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    /// Our own files count by content and not by path, so a moved package keeps its entries.
    fn key(&self, compiler: &Compiler, compiler_version: &str) -> Result<Key> {
        let settings = format!(
            "{:?}",
            (
                [env!("CARGO_PKG_VERSION"), env::consts::ARCH, libc_version()],
                fs::canonicalize(&compiler.program).ok(),
                (&compiler.arguments, compiler_version),
                (FLAGS, self.compile_flags, self.link_flags),
                self.host_version,
            )
        );
        let mut inputs = vec![settings.into_bytes()];
        for file in iter::once(self.source.to_owned()).chain(self.headers()) {
            inputs.push(file.file_name().unwrap_or_default().as_bytes().to_vec());
            inputs.push(fs::read(&file).map_err(|cause| unreadable(&file, cause))?);
        }
        let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
        Ok(Key::new(&inputs, "so"))
    }

    fn headers(&self) -> Vec<PathBuf> {
        let folders = (self.include_folder.into_iter())
            .flat_map(|include| [include.to_owned(), include.join("bedplate")]);
        let files = folders.flat_map(fs::read_dir).flatten().flatten();
        let mut headers: Vec<_> = files.map(|file| file.path()).collect();
        headers.retain(|file| {
            file.extension()
                .is_some_and(|end| end == "h" || end == "hpp")
        });
        headers.sort_unstable();
        headers
    }

    fn compile(
        &self,
        compiler: &Compiler,
        folder: &BuildFolder<'_>,
        cancellation: Cancellation<'_>,
    ) -> Result<()> {
        let mut command = compiler.command();
        command.args(FLAGS).args(self.compile_flags);
        if let Some(include) = self.include_folder {
            command.arg("-I").arg(include);
        }
        command
            .arg(path::absolute(self.source).map_err(|cause| unreadable(self.source, cause))?)
            .args(library::own_path().map(|path| OsStr::from_bytes(path.to_bytes())))
            .args(self.link_flags)
            .arg("-o")
            .arg(folder.output())
            .env("TMPDIR", folder.path());
        let failure = format!("cannot build {} for {}", self.name(), self.host_version);
        let outcome = process::run(&mut command, cancellation, None);
        let outcome = check(outcome, &command, &failure)?;
        if !folder.output().exists() {
            return Err(failed(&failure, "wrote no library", &command, &outcome));
        }
        Ok(())
    }
}

/// The words that start the compiler.
struct Compiler {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl Compiler {
    /// The one in `CXX`, or else the first of the defaults on `PATH`.
    fn find(source_name: &str) -> Result<Self> {
        let chosen = env::var_os("CXX").unwrap_or_default();
        let chosen = OsStr::from_bytes(chosen.as_bytes().trim_ascii());
        let (found, problem) = if chosen.is_empty() {
            let mut names = DEFAULT_COMPILERS.iter();
            let found = names.find_map(|name| Self::named(name.as_ref()));
            let names = DEFAULT_COMPILERS.join(", ");
            (found, format!("none of {names} is on PATH"))
        } else {
            // A path that has a space in it needs no quotes.
            let found = Self::named(chosen).or_else(|| Self::from_words(chosen));
            let chosen = chosen.display();
            (found, format!("CXX is '{chosen}', which names no program"))
        };
        let Some(compiler) = found else {
            bail!(
                Compile,
                "building {source_name} needs a C++17 compiler, but {problem}; install one (on \
                 Debian and Ubuntu, the package g++) or set CXX to it"
            );
        };
        Ok(compiler)
    }

    fn named(name: &OsStr) -> Option<Self> {
        Some(Self {
            program: find_program(name)?,
            arguments: Vec::new(),
        })
    }

    /// From several words with a shell's quoting, such as `ccache g++`.
    fn from_words(text: &OsStr) -> Option<Self> {
        let words = shlex::bytes::split(text.as_bytes())?;
        let mut words = words.into_iter().map(OsString::from_vec);
        Some(Self {
            program: find_program(&words.next()?)?,
            arguments: words.collect(),
        })
    }

    /// The program may be a wrapper, which stays the same when the compiler is upgraded.
    fn version(&self, cancellation: Cancellation<'_>) -> Result<String> {
        let mut command = self.command();
        let outcome = process::run(command.arg("--version"), cancellation, None);
        Ok(check(outcome, &command, "cannot run the C++ compiler")?.text)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        command
    }
}

/// Refuses a command that did not start, or whose status says that it failed.
fn check(outcome: Result<Outcome>, command: &Command, failure: &str) -> Result<Outcome> {
    let outcome = outcome.map_err(|error| match error.kind() {
        ErrorKind::Cancelled => error,
        _ => error!(Compile, "{failure}: {error}").with_errno(error.errno()),
    })?;
    let Some(status) = outcome.status.filter(|status| !status.success()) else {
        return Ok(outcome);
    };
    let ending = match status.code() {
        Some(code) => format!("ended with status {code}"),
        None => format!("was ended by signal {}", status.signal().unwrap_or(0)),
    };
    Err(failed(failure, &ending, command, &outcome))
}

fn failed(failure: &str, ending: &str, command: &Command, outcome: &Outcome) -> Error {
    let words = iter::once(command.get_program()).chain(command.get_args());
    let line = shlex::bytes::try_join(words.map(OsStr::as_bytes)).unwrap_or_default();
    outcome.classify(error!(
        Compile,
        "{failure}: this command {ending}\n{}\n{}",
        String::from_utf8_lossy(&line),
        outcome.excerpt(MAX_QUOTED_CHARACTERS)
    ))
}

fn unreadable(file: &Path, cause: std::io::Error) -> Error {
    Error::file("read", file, cause)
}

/// Machines that share a home folder may differ in it.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn libc_version() -> &'static str {
    // SAFETY: glibc returns a constant string that ends in a NUL.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    version.to_str().unwrap_or_default()
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn libc_version() -> &'static str {
    ""
}
