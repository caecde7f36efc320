//! Metal source as people write it, with kernels that are launched as Metal launches them.
//!
//! | Module | Job |
//! |---|---|
//! | `kernel` | one kernel with its constants, and a program for each kind of dispatch |
//! | `slots` | what a launch binds, checked against the kernel's parameters |
//! | `grid` | splits a grid whose last groups are short into launches of whole groups |
//! | `compile_all` | many kernels at once, to find those that fail |
//! | `constants` | function constants as text |

mod compile_all;
mod constants;
mod grid;
mod kernel;
mod slots;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use bedplate_base::blocking;
use bedplate_base::error::{Result, bail};
use bedplate_base::memory::{excerpt, try_collect, try_to_string};
use bedplate_metal_clang::{Constant, Options};

use crate::clang::{ClangSource, ir_backend};
use crate::container::read_source;
use crate::device::Device;

pub use constants::parse_constant;
pub use grid::Extents;
pub use kernel::LibraryKernel;
pub(crate) use kernel::Plan;
pub use slots::{Contents, Slot};

/// Metal source with any number of kernels. It needs clang, and no function table.
pub struct Library(Arc<ClangSource>);

impl Library {
    /// Preprocesses `text`, and finds its kernels. The files that it includes are read now.
    pub fn new(text: &[u8], options: Options) -> Result<Self> {
        ClangSource::new(text, options).map(Self)
    }

    /// [`Library::new`] for the text in `path`, which takes the place of `options.path`.
    pub fn load(path: &Path, options: Options) -> Result<Self> {
        let text = read_source(path)?;
        let path = Some(path.to_owned());
        Self::new(&text, Options { path, ..options })
    }

    /// The names that [`Library::kernel`] takes.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.0.0.kernel_names()
    }

    /// Type-checks every kernel in one run of clang, and reports all the errors that it finds.
    pub fn check(&self) -> Result<()> {
        self.0.check()
    }

    /// Compiles every kernel for `device`, or `only` those, and keeps none. The error names each
    /// that fails. A function constant that is not given is 1.
    pub fn compile_all(
        &self,
        only: Option<&[&str]>,
        constants: Vec<Constant>,
        device: &'static Device,
    ) -> Result<()> {
        const PURPOSE: &str = "compiling Metal source";
        ir_backend(device)?;
        let mut unseen: HashSet<&str> = only.into_iter().flatten().copied().collect();
        let names = self
            .kernel_names()
            .filter(|name| only.is_none() || unseen.remove(name));
        let names = try_collect(names.map(|name| try_to_string(name, PURPOSE)), PURPOSE)?;
        if let Some(name) = unseen.into_iter().min() {
            bail!(NotFound, "the library has no kernel `{}`", excerpt(name));
        }
        let job = compile_all::Job {
            source: Arc::clone(&self.0),
            names,
            constants,
            device,
        };
        blocking::run(move || job.run())
    }

    /// Compiles the kernel `name` for `device`, with these values of its function constants.
    pub fn kernel(
        &self,
        name: &str,
        constants: Vec<Constant>,
        device: &'static Device,
    ) -> Result<LibraryKernel> {
        LibraryKernel::new(Arc::clone(&self.0), name, constants, device)
    }
}
