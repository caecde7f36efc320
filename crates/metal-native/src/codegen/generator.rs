//! Runs the passes in order.

use bedplate_base::error::{Result, bail};
use bedplate_metal_language::ir::{Action, Builtin, Kernel, Operation};
use bedplate_metal_language::walk::for_each_action;

use super::cost::Cost;
use super::interleave::Interleaving;
use super::launch_class::LaunchClass;
use super::layout::Layout;
use super::lower::{self, Lowered};
use super::room::make_room;
use super::scratch::Scratch;
use super::uniformity::Levels;
use super::usage::Usage;
use super::vector_kernel::VectorKernel;
use super::{coalesce, conflicts, dead_code, emit, fission, instructions, lockstep, structurise};

/// The limit for one kernel. A compiler takes some minutes over this many.
const MAX_INSTRUCTIONS: usize = 200_000;

/// What a caller of the generated code must know to launch it.
#[derive(Clone, Copy)]
pub struct LaunchInfo {
    pub layout: Layout,
    pub scratch: Scratch,
    pub cost: Cost,
}

/// A kernel after the passes that do not depend on the layout.
pub struct Generator {
    kernel: Kernel,
    usage: Usage,
}

impl Generator {
    pub fn new(mut kernel: Kernel) -> Result<Self> {
        structurise::remove_jumps(&mut kernel)?;
        let usage = Usage::of(&kernel)?;
        Ok(Self { kernel, usage })
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// A group size that probably has the layout of the kernel's real launches.
    pub fn likely_threads(&self) -> [u32; 3] {
        let mut threads = [32, 1, 1];
        for_each_action(&self.kernel.body, &mut |action| {
            if let Action::Assign(_, Operation::Builtin(Builtin::ThreadPosition(axis @ 1..))) =
                action
            {
                threads[usize::from(*axis)] = 8;
            }
        });
        threads
    }

    /// The slots that the kernel may store through.
    pub fn written_slots(&self) -> &[u32] {
        &self.usage.written_slots
    }

    /// The kernel in the cheapest layout for groups of `threads`.
    pub fn vectorise(&self, threads: [u32; 3], launch_class: LaunchClass) -> Result<VectorKernel> {
        let mut cheapest = None;
        for layout in Layout::candidates(threads) {
            let mut lowered = lower::lower(&self.kernel, &self.usage, layout, launch_class)?;
            let Lowered {
                graph,
                instructions,
                ..
            } = &mut lowered;
            dead_code::eliminate(graph, instructions)?;
            let levels = Levels::of(graph, instructions)?;
            make_room(graph, instructions)?;
            coalesce::coalesce(graph, &levels, instructions);
            let cost = Cost::of(graph, &levels, instructions);
            let total = cost
                .per_chunk
                .saturating_mul(layout.chunk_count(threads).into());
            if cheapest.as_ref().is_none_or(|(least, _)| total < *least) {
                cheapest = Some((total, (layout, cost, lowered, levels)));
            }
        }
        let (_, (layout, cost, lowered, mut levels)) =
            cheapest.expect("every group size has a layout");

        let Lowered {
            mut graph,
            mut instructions,
            scratch,
        } = lowered;
        let mut length = 0;
        instructions::walk(&instructions, &mut |_| length += 1);
        if length > MAX_INSTRUCTIONS {
            bail!(
                LimitExceeded,
                "it has {length} operations, and the native device builds at most {MAX_INSTRUCTIONS}; use the checked device"
            );
        }
        let uniformity = Levels::uniformity(&graph, &instructions)?;
        let conflicting = conflicts::find(&graph, &uniformity, &instructions, layout, threads)?;
        make_room(&graph, &instructions)?;
        lockstep::insert_barriers(&graph, &conflicting, &mut instructions);
        let outline_regions = length > fission::MAX_INSTRUCTIONS_IN_ONE_FUNCTION;
        if outline_regions {
            fission::shorten_regions(&mut instructions, &mut 0);
        }
        let segments = fission::split(&mut graph, &mut levels, instructions)?;
        let layout = layout.bundled(
            threads,
            Interleaving::new(&graph, &uniformity).bundle_size(&segments),
        );
        Ok(VectorKernel {
            layout,
            launch_class,
            conflicting,
            graph,
            levels,
            uniformity,
            segments,
            outline_regions,
            scratch,
            cost,
        })
    }

    /// The translation unit, which is right for any group size with the same variant.
    pub fn emit(&self, vectorised: &VectorKernel) -> Result<(String, LaunchInfo)> {
        let (source, scratch) = emit::emit(&self.kernel, vectorised)?;
        Ok((
            source,
            LaunchInfo {
                layout: vectorised.layout,
                scratch,
                cost: vectorised.cost,
            },
        ))
    }
}

impl Drop for Generator {
    /// Takes the statements apart without recursion, since any thread may free a kernel.
    fn drop(&mut self) {
        let mut lists = vec![std::mem::take(&mut self.kernel.body)];
        while let Some(list) = lists.last_mut() {
            match list.pop() {
                Some(mut statement) => {
                    lists.extend(statement.action.bodies_mut().map(std::mem::take))
                }
                None => drop(lists.pop()),
            }
        }
    }
}

/// The C++ for `kernel` at its likeliest group size. Nothing is compiled, so it suits a fuzzer.
///
/// It recurses as deep as the kernel nests.
pub fn generate_cpp(kernel: Kernel, launch_class: LaunchClass) -> Result<String> {
    let generator = Generator::new(kernel)?;
    let vectorised = generator.vectorise(generator.likely_threads(), launch_class)?;
    Ok(generator.emit(&vectorised)?.0)
}
