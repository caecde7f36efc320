//! Metal modules in each of their containers. Kernels are checked, and never run.

use std::time::{Duration, Instant};

use bedplate_base::error::{ErrorKind, Result, bail};
use bedplate_base::memory::{ensure_room, try_collect, try_to_string};
use bedplate_storage::Contents;
use serde::Serialize;

use super::input::{Input, PURPOSE, verdict};
use super::kind::{METALLIB_MAGIC, MetalKind};
use crate::metal::container::{ArgumentType, Container, Format, Function, modules_in_library};
use crate::metal::{self, Device, FrontEnd, language::Source};

/// Enough for thousands of TVM's kernels. Those after it are listed and not checked.
const MAX_CHECKING_TIME: Duration = Duration::from_secs(3);
const NO_SIDECAR: &str = "no .tvm_meta.json sidecar is beside it, so it has no function table";
const READ_WITHOUT_CLANG: &str =
    "try `bedplate check`, which uses clang; without clang it cannot be read as Metal source";

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Details {
    Module(Module),
    Library(Library),
}

#[derive(Serialize)]
pub(super) struct Library {
    modules: Vec<Module>,
}

#[derive(Serialize)]
pub(super) struct Module {
    /// `None` for a function table alone.
    code: Option<&'static str>,
    /// `None` unless it came as bytes.
    layout: Option<String>,
    kernels: Vec<Kernel>,
}

#[derive(Serialize)]
struct Kernel {
    name: String,
    /// `None` without a function table, as are the launch tags.
    arguments: Option<Vec<ArgumentType>>,
    launch_tags: Option<Vec<String>>,
    /// Whether it was put before the built-in front end.
    checked: bool,
    refused: Option<String>,
}

impl Kernel {
    fn listed(function: &Function) -> Result<Self> {
        let arguments = function.arguments.iter().copied().map(Ok);
        let copy = |text| try_to_string(text, PURPOSE);
        Ok(Self {
            name: copy(&function.name)?,
            arguments: Some(try_collect(arguments, PURPOSE)?),
            launch_tags: Some(try_collect(function.launch_tags.iter().map(copy), PURPOSE)?),
            checked: false,
            refused: None,
        })
    }
}

/// Checks kernels until [`MAX_CHECKING_TIME`] is up.
struct Checker<'a> {
    started: Instant,
    is_out_of_time: bool,
    notes: &'a mut Vec<String>,
}

impl<'a> Checker<'a> {
    fn new(notes: &'a mut Vec<String>) -> Self {
        Self {
            started: Instant::now(),
            is_out_of_time: false,
            notes,
        }
    }

    fn check_kernel(
        &mut self,
        mut kernel: Kernel,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<Kernel> {
        if self.started.elapsed() < MAX_CHECKING_TIME {
            kernel.checked = true;
            let refusal = verdict(check())?.err();
            kernel.refused = refusal.map(|why| try_to_string(why, PURPOSE)).transpose()?;
        } else if !self.is_out_of_time {
            self.is_out_of_time = true;
            self.notes.push(format!(
                "checking stopped after {MAX_CHECKING_TIME:?}, before the kernel {}",
                kernel.name
            ));
        }
        Ok(kernel)
    }

    fn module(&mut self, container: Container) -> Result<Module> {
        let device = Device::find("checked")?;
        // clang would read the files that the source includes, and take any time.
        let module = metal::Module::with_front_end(container, FrontEnd::Builtin);
        let container = module.container();
        let kernel = |function: &Function| match container.format() {
            Format::Metal => self.check_kernel(Kernel::listed(function)?, || {
                module.kernel(&function.name, device).map(drop)
            }),
            Format::Metallib => Kernel::listed(function),
        };
        Ok(Module {
            code: Some(container.format().name()),
            layout: Some(format!("{:?}", container.layout())),
            kernels: try_collect(container.functions().iter().map(kernel), PURPOSE)?,
        })
    }
}

pub(super) fn describe(input: &mut Input, kind: MetalKind) -> Result<Details> {
    match kind {
        MetalKind::Module => module(input).map(Details::Module),
        MetalKind::Source => source(input).map(Details::Module),
        MetalKind::Metallib => metallib(input).map(Details::Module),
        MetalKind::Sidecar => sidecar(input).map(Details::Module),
        MetalKind::TvmLibrary => library(input).map(Details::Library),
    }
}

/// Whether `bytes`, which start with their own length, are a TVM library's symbol.
pub(super) fn may_be_tvm_symbol(bytes: &[u8]) -> Result<bool> {
    Ok(verdict(modules_in_library(bytes))?.is_ok())
}

fn module(input: &mut Input) -> Result<Module> {
    Checker::new(&mut input.notes).module(Container::from_bytes(&Contents::of(&input.file)?)?)
}

/// It is mapped where that is safe, since most of it may be a model's weights.
fn library(input: &mut Input) -> Result<Library> {
    let mut checker = Checker::new(&mut input.notes);
    let containers = modules_in_library(&Contents::of(&input.file)?)?.into_iter();
    let modules = containers.map(|container| checker.module(container));
    Ok(Library {
        modules: try_collect(modules, PURPOSE)?,
    })
}

fn sidecar(input: &Input) -> Result<Module> {
    let functions = Function::table_from_json(&Contents::of(&input.file)?)?;
    Ok(Module {
        code: None,
        layout: None,
        kernels: try_collect(functions.iter().map(Kernel::listed), PURPOSE)?,
    })
}

fn metallib(input: &mut Input) -> Result<Module> {
    if !input.head.starts_with(METALLIB_MAGIC) {
        bail!(BadFormat, "not a metallib: it does not start with \"MTLB\"");
    }
    Ok(with_sidecar(input, Format::Metallib)?.unwrap_or(Module {
        code: Some(Format::Metallib.name()),
        layout: None,
        kernels: Vec::new(),
    }))
}

fn source(input: &mut Input) -> Result<Module> {
    if let Some(module) = with_sidecar(input, Format::Metal)? {
        return Ok(module);
    }
    let code = &*Contents::of(&input.file)?;
    let entry = |name: &str| {
        ensure_room(2 * name.len(), PURPOSE)?;
        Ok(Function::new(name, Vec::new(), Vec::new()))
    };
    let whole = Source::new(code)?;
    let names = whole
        .kernel_names()
        .map_err(|error| error.about(READ_WITHOUT_CLANG))?;
    let functions = try_collect(names.map(entry), PURPOSE)?;
    // A container finds each kernel's part of a text that TVM has joined.
    let parts = Container::new(code, Format::Metal, functions, b"")?;
    let mut checker = Checker::new(&mut input.notes);
    let kernel = |(index, function): (usize, &Function)| {
        let kernel = Kernel {
            arguments: None,
            launch_tags: None,
            ..Kernel::listed(function)?
        };
        checker.check_kernel(kernel, || {
            let source = match parts.has_own_code(index) {
                true => &Source::new(parts.code_of(index)?)?,
                false => &whole,
            };
            source.compile_then(&function.name, |_| Ok(()))
        })
    };
    Ok(Module {
        code: Some(Format::Metal.name()),
        layout: None,
        kernels: try_collect(parts.functions().iter().enumerate().map(kernel), PURPOSE)?,
    })
}

/// `None`, and a note, if there is no sidecar.
fn with_sidecar(input: &mut Input, format: Format) -> Result<Option<Module>> {
    match Container::load(input.file.path(), Some(format.name())) {
        Ok(container) => Ok(Some(Module {
            layout: None,
            ..Checker::new(&mut input.notes).module(container)?
        })),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            input.notes.push(NO_SIDECAR.to_owned());
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
