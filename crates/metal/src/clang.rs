//! The front end that uses clang, joined to the devices.

use std::sync::Arc;

use bedplate_base::blocking;
use bedplate_base::error::{Result, error};
use bedplate_base::memory::try_vec;
use bedplate_metal_checked::KernelPolicy;
use bedplate_metal_clang::{Compiled, Constant, Dispatch, Options, Parameter, Source};
use bedplate_metal_language::ir::Position;
use bedplate_metal_language::walk::written_slots;
use bedplate_metal_language::{Listing, SourceLine};

use crate::device::{Device, IrBackend, Program};

/// A preprocessed source. Its work runs on a thread of ours, since a caller's stack may be tiny.
pub(super) struct ClangSource(pub Source);

/// A kernel that a device has accepted.
pub(super) struct Loaded {
    pub program: Box<dyn Program>,
    pub parameters: Vec<Parameter>,
    /// The slots that it may store through, whatever their declared types.
    pub written_slots: Vec<u32>,
}

impl ClangSource {
    pub fn new(text: &[u8], options: Options) -> Result<Arc<Self>> {
        let mut copy = try_vec(text.len(), "compiling Metal source")?;
        copy.extend_from_slice(text);
        blocking::run(move || Ok(Arc::new(Self(Source::new(&copy, &options)?))))
    }

    pub fn check(self: &Arc<Self>) -> Result<()> {
        let source = Arc::clone(self);
        blocking::run(move || source.0.check())
    }

    /// On the strict device, fails if a Mac would refuse the kernel `name`.
    pub fn judge(self: &Arc<Self>, name: &str, device: &'static Device) -> Result<()> {
        let Some(policy) = device.backend().strict_policy() else {
            return Ok(());
        };
        let (source, kernel) = (Arc::clone(self), name.to_owned());
        let findings = blocking::run(move || source.0.findings(&kernel))
            .map_err(|error| error.about(format_args!("kernel `{name}`")))?;
        KernelPolicy::new(Arc::clone(policy), name, self.clone()).judge_source(findings)
    }

    pub fn load(
        self: &Arc<Self>,
        name: &str,
        constants: &[Constant],
        dispatch: &Dispatch,
        device: &'static Device,
    ) -> Result<Loaded> {
        ir_backend(device)?;
        let (source, name) = (Arc::clone(self), name.to_owned());
        let (constants, dispatch) = (constants.to_vec(), dispatch.clone());
        blocking::run(move || {
            source.load_compiled(source.0.compile(&name, &constants, &dispatch)?, device)
        })
    }

    /// It needs a large stack.
    pub fn load_compiled(
        self: &Arc<Self>,
        compiled: Compiled,
        device: &'static Device,
    ) -> Result<Loaded> {
        let Compiled { kernel, parameters } = compiled;
        Ok(Loaded {
            parameters,
            written_slots: written_slots(&kernel),
            program: ir_backend(device)?.load_ir(kernel, self.clone())?,
        })
    }
}

pub(super) fn ir_backend(device: &'static Device) -> Result<&'static dyn IrBackend> {
    device.backend().as_ir_backend().ok_or_else(|| {
        error!(
            Unsupported,
            "the {} device cannot run a Library; use \"native\" or \"checked\", or put the \
             kernel in a Module",
            device.name().to_string_lossy()
        )
    })
}

impl Listing for ClangSource {
    fn quote(&self, position: Position) -> SourceLine {
        self.0.listing().quote(position)
    }

    fn files(&self) -> Vec<(Option<&str>, &[u8])> {
        self.0.listing().files()
    }
}
