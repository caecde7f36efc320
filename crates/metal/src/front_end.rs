//! Which front end compiles a module's source: the built-in one if it can, and else clang.

use std::env;
use std::sync::Arc;

use bedplate_base::error::{Error, ErrorKind, Result, bail, error};
use bedplate_base::once::OnceCell;
use bedplate_metal_clang::{Dispatch, Options};
use bedplate_metal_language::{Parameter, Source};

use crate::clang::ClangSource;
use crate::device::{Code, Device, Program};
use crate::signature::Signature;

const FRONT_END_VARIABLE: &str = "BEDPLATE_METAL_FRONT_END";

/// What compiles a module's source for the CPU devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrontEnd {
    /// The one that `BEDPLATE_METAL_FRONT_END` names; else the built-in one, and clang for what
    /// that refuses.
    Auto,
    /// It takes a subset of Metal, runs no program and reads no file.
    Builtin,
    /// It takes all of compute Metal.
    Clang,
}

impl FrontEnd {
    fn or_from_environment(self) -> Result<Self> {
        if self != Self::Auto {
            return Ok(self);
        }
        let chosen = env::var_os(FRONT_END_VARIABLE).unwrap_or_default();
        match &*chosen.to_string_lossy() {
            "" | "auto" => Ok(Self::Auto),
            "builtin" => Ok(Self::Builtin),
            "clang" => Ok(Self::Clang),
            other => bail!(
                InvalidArgument,
                "{FRONT_END_VARIABLE} is {other:?}; use \"auto\", \"builtin\" or \"clang\""
            ),
        }
    }
}

/// One text, as each front end has read it.
pub(super) struct ModuleSource {
    builtin: Source,
    clang: OnceCell<Arc<ClangSource>>,
}

impl ModuleSource {
    pub fn new(text: &[u8]) -> Result<Self> {
        Ok(Self {
            builtin: Source::new(text)?,
            clang: OnceCell::new(),
        })
    }

    fn clang(&self) -> Result<&Arc<ClangSource>> {
        // A module is safe to run on the interpreter wherever it came from.
        let options = Options {
            is_confined: true,
            ..Options::default()
        };
        let preprocess = || ClangSource::new(self.builtin.text().as_bytes(), options);
        self.clang.get_or_try_init(preprocess)
    }

    /// Gives the kernel `name` to `device`, and fits `signature` to its parameters.
    pub fn load(
        &self,
        name: &str,
        front_end: FrontEnd,
        device: &'static Device,
        signature: &mut Signature,
    ) -> Result<Box<dyn Program>> {
        let backend = device.backend();
        let front_end = match backend.as_ir_backend() {
            Some(_) => front_end.or_from_environment()?,
            None => FrontEnd::Builtin,
        };
        if backend.strict_policy().is_some() {
            self.clang()?.judge(name, device)?;
        }
        let with_builtin = || backend.load(name, Code::Source(&self.builtin));
        let with_clang = || {
            let loaded = (self.clang()?).load(name, &[], &Dispatch::default(), device)?;
            Ok((loaded.program, Some(loaded.parameters)))
        };
        let (program, from_clang) = match front_end {
            FrontEnd::Builtin => (with_builtin()?, None),
            FrontEnd::Clang => with_clang()?,
            FrontEnd::Auto => match with_builtin() {
                Err(refusal) if may_be_outside_subset(&refusal) => {
                    with_clang().map_err(|error| after_refusal(&refusal, error))?
                }
                loaded => (loaded?, None),
            },
        };
        // Only the built-in front end knows the members of an argument struct.
        match (if_in_subset(self.builtin.signature(name))?, from_clang) {
            (Some(parameters), _) => signature.fit_to_source(&parameters),
            (None, Some(parameters)) => signature.fit_to_sizes(&parameters),
            (None, None) => Ok(()),
        }
        .map_err(|error| error.about(format_args!("kernel {name}")))?;
        Ok(program)
    }
}

/// A source that is over a limit on size or nesting would cost clang as much.
fn may_be_outside_subset(refusal: &Error) -> bool {
    let reason = refusal.message().lines().next().unwrap_or_default();
    refusal.kind() == ErrorKind::Compile && !reason.contains("the limit of")
}

/// What to report when clang, too, has failed.
fn after_refusal(refusal: &Error, error: Error) -> Error {
    let (first, second) = (refusal.message(), error.message());
    match error.kind() {
        ErrorKind::NotFound => error!(Compile, "{first}\nIf that is valid Metal, then {second}"),
        ErrorKind::Compile => error!(Compile, "{second}\nWithout clang, the error is: {first}"),
        ErrorKind::Cancelled | ErrorKind::OutOfMemory => error,
        _ if error.is_transient() => error,
        _ => error!(Compile, "{first}\nclang could not try it: {second}"),
    }
}

/// Apple's compiler and clang take more of Metal than the built-in front end. Any other failure,
/// such as a refused thread, says nothing about the source.
fn if_in_subset(parameters: Result<Vec<Parameter>>) -> Result<Option<Vec<Parameter>>> {
    match parameters {
        Err(error) if error.kind() == ErrorKind::Compile => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_source_outside_the_subset_goes_unchecked() {
        let parameters =
            |source| if_in_subset(Source::new(source).unwrap().signature("k")).unwrap();
        assert_eq!(parameters("kernel void k() {}"), Some(Vec::new()));
        assert_eq!(parameters("template <typename T> kernel void k() {}"), None);
        let refused = if_in_subset(Err(error!(OutOfMemory, "cannot start a thread")));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}
