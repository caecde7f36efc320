//! A compiled kernel, and running its threadgroups on the pool.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bedplate_base::deadline::Deadline;
use bedplate_base::error::{Error, ErrorKind, Result};
use bedplate_base::float_state::with_default_modes;
use bedplate_base::fork::lock;
use bedplate_base::interrupt;
use bedplate_metal_language::{Finding, Launch, Listing, Source, SourceLine, ir};
use bedplate_pool as pool;

use crate::grid::position_in;
use crate::machine::Machine;
use crate::policy::{KernelPolicy, Policy};
use crate::steps::Bytecode;
use crate::strict::{Group, LaunchRaces, Usage};
use crate::translate::translate;

/// How long the workers run between two interrupt checks.
const ROUND: Duration = Duration::from_millis(20);
const STEPS_PER_CLOCK_READING: usize = 128;

/// A kernel that is ready to interpret, with any group size.
pub struct Program {
    code: Bytecode,
    policy: KernelPolicy,
    /// Whether its groups have touched the same bytes on the strict device, and so are likely to
    /// again. Relaxed: no report depends on it.
    has_overlapped: AtomicBool,
}

impl Program {
    /// Compiles the kernel `name` in `source`, under the checked device's policy. Source outside
    /// the subset is a `Compile` error.
    pub fn compile(source: &Source, name: &str) -> Result<Self> {
        Self::compile_under(Arc::default(), source, name)
    }

    /// [`Self::compile`] under any policy.
    pub fn compile_under(policy: Arc<Policy>, source: &Source, name: &str) -> Result<Self> {
        let finish: fn(_) -> _ = match policy.is_strict() {
            true => |kernel| translate(kernel, true),
            false => |kernel| translate(kernel, false),
        };
        Ok(Self {
            code: source.compile_then(name, finish)?,
            has_overlapped: AtomicBool::new(false),
            policy: KernelPolicy::new(policy, name, Arc::new(source.clone())),
        })
    }

    /// Takes a kernel from any front end. It recurses as deep as the kernel nests.
    pub fn new(policy: Arc<Policy>, kernel: ir::Kernel, listing: Arc<dyn Listing>) -> Result<Self> {
        let code = translate(kernel, policy.is_strict())?;
        Ok(Self {
            policy: KernelPolicy::new(policy, &code.kernel.name, listing),
            code,
            has_overlapped: AtomicBool::new(false),
        })
    }

    /// The kernel's declarations: its name, its memories and its limit on threads.
    pub fn kernel(&self) -> &ir::Kernel {
        &self.code.kernel
    }

    /// Runs every threadgroup, and returns when all have finished.
    ///
    /// A fault is a `KernelFault` error. If several groups have it, the lowest is reported.
    /// An [`interrupt`] stops the groups where they are.
    ///
    /// # Panics
    /// It may if a group has no threads or more than [`ir::MAX_GROUP_THREADS`].
    pub fn run(&self, launch: &Launch<'_>) -> Result<()> {
        self.run_parts(&[(*launch, [0; 3])])
    }

    /// [`Self::run`] for a grid whose groups differ in size. Each part comes with the position of
    /// its first group.
    pub fn run_parts(&self, parts: &[(Launch<'_>, [u32; 3])]) -> Result<()> {
        let findings = with_default_modes(|| match (&self.code.strict, parts) {
            (Some(usage), [(first, _), ..]) => self.run_strictly(parts, usage, first),
            _ => self.find_faults(parts, None),
        })?;
        self.policy
            .conclude(ErrorKind::KernelFault, &distinct(findings))
    }

    /// Runs the groups in parallel if that gives what running them in order would.
    fn run_strictly(
        &self,
        parts: &[(Launch<'_>, [u32; 3])],
        usage: &Usage,
        first: &Launch<'_>,
    ) -> Result<Vec<Finding>> {
        let has_one_group = parts.len() == 1 && first.groups == [1; 3];
        let is_serial = usage.depends_on_order || self.has_overlapped.load(Ordering::Relaxed);
        let races = LaunchRaces::new(
            usage.regions(&self.code.kernel, &self.code.cell_bytes, first),
            has_one_group,
            is_serial,
        )?;
        let findings = self.find_faults(parts, Some(&races))?;
        if !races.has_overlap() {
            return Ok(findings);
        }
        self.has_overlapped.store(true, Ordering::Relaxed);
        self.find_faults(parts, Some(&races.restart()?))
    }

    fn find_faults(
        &self,
        parts: &[(Launch<'_>, [u32; 3])],
        races: Option<&LaunchRaces<'_>>,
    ) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for (launch, first_group) in parts {
            findings.extend(self.run_part(launch, *first_group, races)?);
            if self.policy.stops_at_first() && !findings.is_empty() {
                findings.truncate(1);
                break;
            }
        }
        Ok(findings)
    }

    /// The findings, lowest group first.
    fn run_part(
        &self,
        launch: &Launch<'_>,
        first_group: [u32; 3],
        races: Option<&LaunchRaces<'_>>,
    ) -> Result<Vec<Finding>> {
        let groups: usize = launch.groups.iter().map(|&count| count as usize).product();
        let run = Run {
            program: self,
            launch,
            first_group,
            races,
            next_group: AtomicUsize::new(0),
            end: AtomicUsize::new(groups),
        };
        let count = match races.is_some_and(LaunchRaces::is_serial) {
            true => 1,
            false => pool::thread_limit().min(groups),
        };
        let workers: Vec<Mutex<Worker>> = (0..count).map(|_| Mutex::default()).collect();
        // A thread that waits for the pool cannot be interrupted, so the work goes in rounds.
        loop {
            let round = Deadline::after(ROUND);
            pool::for_each_range(count, count, |_, numbers| {
                numbers.for_each(|number| run.work(&mut lock(&workers[number]), round));
            });
            if workers.iter().all(|worker| lock(worker).is_done) {
                break;
            }
            interrupt::check()?;
        }
        let mut findings = Vec::new();
        for worker in &workers {
            let worker = &mut *lock(worker);
            if let Some(error) = worker.failure.take() {
                return Err(error.about(format_args!("kernel `{}`", self.code.kernel.name)));
            }
            // A group that was given up may still have disturbed a lower one.
            worker.end_group()?;
            findings.append(&mut worker.findings);
        }
        // Every group below a faulty one has run, so the order does not depend on timing.
        findings.sort_by_key(|&(group, _)| group);
        Ok(findings.into_iter().map(|(_, finding)| finding).collect())
    }
}

/// The first finding of each rule at each pair of lines, in the order of the source.
fn distinct(findings: Vec<Finding>) -> Vec<Finding> {
    let mut first = BTreeMap::new();
    for finding in findings {
        let place = |line: &SourceLine| (line.file.clone(), line.number);
        let related = finding.related.as_ref().map(place);
        let key = (place(&finding.line), related, finding.rule);
        first.entry(key).or_insert(finding);
    }
    first.into_values().collect()
}

/// One launch, or one part of it.
struct Run<'a> {
    program: &'a Program,
    launch: &'a Launch<'a>,
    first_group: [u32; 3],
    races: Option<&'a LaunchRaces<'a>>,
    /// The lowest group that no worker has claimed. Relaxed: no other data depends on it.
    next_group: AtomicUsize,
    /// Groups from this one on need not run. A worker lowers it when its group ends the launch.
    /// Relaxed: no other data depends on it.
    end: AtomicUsize,
}

/// What one thread's share of a launch keeps from round to round.
#[derive(Default)]
struct Worker<'a> {
    machine: Option<Machine<'a>>,
    /// The group that the machine has started and not finished.
    group: Option<usize>,
    /// Each with its group.
    findings: Vec<(usize, Finding)>,
    /// What stopped it, if that was no fault of the kernel's.
    failure: Option<Error>,
    is_done: bool,
}

impl Worker<'_> {
    fn end_group(&mut self) -> Result<()> {
        let strict = self
            .machine
            .as_mut()
            .and_then(|machine| machine.strict.as_mut());
        strict.map_or(Ok(()), |strict| strict.races.end_group())
    }
}

impl<'a> Run<'a> {
    /// Runs groups until none is left or the round is over.
    fn work(&self, worker: &mut Worker<'a>, round: Deadline) {
        while !worker.is_done {
            let claim = || self.next_group.fetch_add(1, Ordering::Relaxed);
            let group = worker.group.unwrap_or_else(claim);
            if group >= self.end.load(Ordering::Relaxed)
                || self.races.is_some_and(LaunchRaces::has_overlap)
            {
                worker.is_done = true;
            } else if let Err(error) = self.advance(worker, group) {
                self.end.store(0, Ordering::Relaxed);
                worker.failure = Some(error);
            } else if round.has_passed() {
                return;
            }
        }
    }

    fn advance(&self, worker: &mut Worker<'a>, group: usize) -> Result<()> {
        let (Program { code, policy, .. }, launch) = (self.program, self.launch);
        let machine = match &mut worker.machine {
            Some(machine) => machine,
            empty => empty.insert(Machine::new(code, launch, policy, self.races)?),
        };
        if worker.group.is_none() {
            let position = position_in(launch.groups, group);
            let in_grid = [0, 1, 2].map(|axis| self.first_group[axis] + position[axis]);
            machine.start(position);
            machine.faults.start(in_grid, launch.threads);
            if let Some(strict) = &mut machine.strict {
                strict.races.start_group(Group {
                    position: in_grid,
                    size: launch.threads,
                })?;
            }
        }
        let outcome = machine.advance(STEPS_PER_CLOCK_READING);
        let findings = machine.faults.take().into_iter();
        worker.findings.extend(findings.map(|each| (group, each)));
        worker.group = matches!(outcome, Ok(false)).then_some(group);
        if worker.group.is_none() {
            worker.end_group()?;
        }
        if let Err(fault) = outcome {
            if let Some(error) = fault.into_failure() {
                return Err(error);
            }
            // An endless loop stops its group even if its rule is off.
            if policy.stops_at_first() && !worker.findings.is_empty() {
                self.end.fetch_min(group, Ordering::Relaxed);
            }
        }
        Ok(())
    }
}
