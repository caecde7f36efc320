//! One kernel of a library, and the plan of one launch of it.

use std::sync::Arc;

use bedplate_base::error::{ErrorKind, Result, bail, error};
use bedplate_base::keyed_list::KeyedList;
use bedplate_metal_clang::{Constant, Dispatch, Grid, Parameter};
use bedplate_metal_language::limits::MAX_SLOTS;
use bedplate_metal_language::{Binding, Launch};
use smallvec::SmallVec;

use super::grid::{Extents, Part};
use super::slots::{Contents, Slot};
use crate::builder;
use crate::clang::ClangSource;
use crate::device::Device;
use crate::pipelines::Pipelines;

const SLOTS: usize = MAX_SLOTS as usize;

/// A kernel with its function constants, on one device. It outlives its library.
pub struct LibraryKernel {
    name: String,
    source: Arc<ClangSource>,
    constants: Vec<Constant>,
    device: &'static Device,
    parameters: Vec<Parameter>,
    written_slots: Vec<u32>,
    thread_limit: u32,
    /// They share one run of clang, whose result is in the compiler cache.
    programs: KeyedList<Dispatch, Arc<Pipelines>>,
}

impl LibraryKernel {
    pub(super) fn new(
        source: Arc<ClangSource>,
        name: &str,
        constants: Vec<Constant>,
        device: &'static Device,
    ) -> Result<Self> {
        source.judge(name, device)?;
        let dispatch = Dispatch::GENERAL;
        let loaded = source.load(name, &constants, &dispatch, device)?;
        let pipelines = Pipelines::new(name, loaded.program, &device.limits())?;
        let kernel = Self {
            name: name.to_owned(),
            source,
            constants,
            device,
            parameters: loaded.parameters,
            written_slots: loaded.written_slots,
            thread_limit: pipelines.thread_limit,
            programs: KeyedList::new(),
        };
        kernel.programs.insert(dispatch, Arc::new(pipelines));
        Ok(kernel)
    }

    /// Runs the kernel on this thread and the pool, with `slots[n]` bound to `[[buffer(n)]]`.
    ///
    /// # Safety
    /// As for [`Kernel::launch`](crate::Kernel::launch).
    pub unsafe fn launch(&self, slots: &[Slot<'_>], extents: &Extents<'_>) -> Result<()> {
        let plan = self.plan(slots, extents)?;
        let bindings = slots.iter().map(Slot::binding);
        // SAFETY: `plan` checked the slots, and the caller promises the rest.
        unsafe { plan.run(&bindings.collect::<Result<SmallVec<[_; SLOTS]>>>()?) }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn device(&self) -> &'static Device {
        self.device
    }

    /// Checks a launch, and finds the program for it.
    pub(crate) fn plan(&self, slots: &[Slot<'_>], extents: &Extents<'_>) -> Result<Plan> {
        let check = || {
            self.check_slots(slots)?;
            extents.check(self.thread_limit)?;
            self.threadgroup_bytes(extents.threadgroup_bytes)
        };
        let threadgroup_bytes =
            check().map_err(|error| error.about(format_args!("kernel {}", self.name)))?;
        let parts: SmallVec<_> = extents.parts().collect();
        let is_short = |part: &Part| part.threads != extents.group_size;
        let is_null = |parameter: &Parameter| {
            let slot = slots.get(parameter.slot as usize);
            slot.is_none_or(|slot| matches!(slot.contents, Contents::Nothing))
        };
        let dispatch = Dispatch {
            threadgroup_bytes,
            // Native code is faster without one, since it then knows the range of each position.
            has_grid: parts.iter().any(is_short) || self.buffers().any(is_null),
        };
        Ok(Plan {
            pipelines: Arc::clone(self.program(dispatch)?),
            grid: Grid {
                threads: extents.threads,
                groups: extents.groups(),
                group_size: extents.group_size,
                ..Grid::default()
            },
            parts,
        })
    }

    fn buffers(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|each| !each.is_threadgroup)
    }

    fn check_slots(&self, slots: &[Slot<'_>]) -> Result<()> {
        if slots.len() > SLOTS {
            bail!(
                LimitExceeded,
                "the launch has {} arguments; the device has {SLOTS} slots",
                slots.len()
            );
        }
        for (index, slot) in slots.iter().enumerate() {
            let is_written = self.written_slots.contains(&(index as u32));
            match self.buffers().find(|each| each.slot as usize == index) {
                Some(parameter) => slot.check(parameter, is_written),
                None => slot.binding().map(drop),
            }
            .map_err(|error| error.about(format_args!("argument {index}")))?;
        }
        let is_missing = |each: &&Parameter| each.is_required && each.slot as usize >= slots.len();
        match self.buffers().find(is_missing) {
            Some(Parameter { name, slot, .. }) => bail!(
                TypeMismatch,
                "`{name}` is buffer({slot}), but the launch has only {} arguments",
                slots.len()
            ),
            None => Ok(()),
        }
    }

    /// The lengths that this kernel has parameters for. Any others would only cause more builds.
    fn threadgroup_bytes(&self, given: &[usize]) -> Result<Vec<u32>> {
        let limit = self.device.limits().threadgroup_bytes;
        let mut lengths = Vec::new();
        for parameter in self.parameters.iter().filter(|each| each.is_threadgroup) {
            let (name, slot) = (&parameter.name, parameter.slot as usize);
            match given.get(slot) {
                Some(&bytes) if bytes > limit => bail!(
                    LimitExceeded,
                    "`{name}` is given {bytes} bytes of threadgroup memory; the device has {limit}"
                ),
                Some(&bytes) => {
                    lengths.resize(lengths.len().max(slot + 1), 0);
                    lengths[slot] = bytes as u32;
                }
                None if parameter.is_required => {
                    return Err(error!(
                        InvalidArgument,
                        "`{name}` is threadgroup({slot}), but the launch gives only {} lengths of \
                         threadgroup memory",
                        given.len()
                    ));
                }
                None => {}
            }
        }
        Ok(lengths)
    }

    fn program(&self, dispatch: Dispatch) -> Result<&Arc<Pipelines>> {
        if let Some(known) = self.programs.get(&dispatch) {
            return Ok(known);
        }
        let Self { name, device, .. } = self;
        let pipelines = match self.source.load(name, &self.constants, &dispatch, device) {
            // It needs the addresses of its buffers, which only a grid has.
            Err(error) if error.kind() == ErrorKind::Compile && !dispatch.has_grid => {
                Arc::clone(self.program(Dispatch {
                    has_grid: true,
                    ..dispatch.clone()
                })?)
            }
            loaded => Arc::new(Pipelines::new(name, loaded?.program, &device.limits())?),
        };
        Ok(self.programs.insert(dispatch, pipelines))
    }
}

/// All of a checked launch but its buffers.
pub(crate) struct Plan {
    pipelines: Arc<Pipelines>,
    grid: Grid,
    parts: SmallVec<[Part; 2]>,
}

impl Plan {
    /// Starts on the pipelines that it needs, in the background.
    pub fn request_builds(&self) {
        for part in &self.parts {
            builder::request(&self.pipelines, part.threads);
        }
    }

    /// # Safety
    /// `bindings` hold the slots that were checked for this plan, and the launch meets the contract
    /// of [`Kernel::launch`](crate::Kernel::launch).
    pub unsafe fn run(&self, bindings: &[Option<Binding<'_>>]) -> Result<()> {
        // With every slot bound, the grid's is the one after them, where a launch puts its scalars.
        let (mut buffers, mut grid) = ([Binding::default(); Grid::SLOT as usize], self.grid);
        for (slot, binding) in bindings.iter().enumerate() {
            if let Some(binding) = *binding {
                (buffers[slot], grid.addresses[slot]) = (binding, binding.start().addr() as u64);
            }
        }
        let grid_of = |part: &Part| {
            grid.first_group = part.first_group;
            grid.to_bytes()
        };
        let grids: SmallVec<[_; 2]> = self.parts.iter().map(grid_of).collect();
        // All are built first, so that a failed build leaves the buffers untouched.
        let mut parts = SmallVec::<[_; 2]>::new();
        for (part, grid) in self.parts.iter().zip(&grids) {
            let launch = Launch {
                buffers: &buffers,
                scalars: grid,
                groups: part.groups,
                threads: part.threads,
            };
            parts.push((self.pipelines.get(part.threads)?, launch, part.first_group));
        }
        match parts.first() {
            // SAFETY: the caller's promises are passed on, and no source can name the grid's slot.
            Some((pipeline, ..)) => unsafe { pipeline.run_parts(&parts) },
            None => Ok(()),
        }
    }
}
