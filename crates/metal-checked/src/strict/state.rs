//! What a machine keeps for the strict device.

use bedplate_base::error::Result;
use bedplate_metal_language::Rule;
use bedplate_metal_language::ir::Space;

use super::detector::Detector;
use super::launch::LaunchRaces;
use super::order::Kind;
use super::reports::Violation;
use crate::access::Accesses;
use crate::fault::{Cause, Outcome, fault};
use crate::fault_log::FaultLog;
use crate::policy::KernelPolicy;
use crate::row::Input;
use crate::steps::Bytecode;

/// One machine's share of the strict rules.
pub struct Strict<'a> {
    code: &'a Bytecode,
    pub races: Detector<'a>,
    // A mark would hide that a value is also uninitialised, so a rule that is off makes none.
    pub marks_fast_math: bool,
    pub marks_divisions: bool,
    pub marks_invalid_lanes: bool,
    pub marks_missing_lanes: bool,
}

impl<'a> Strict<'a> {
    pub fn new(
        code: &'a Bytecode,
        launch: &'a LaunchRaces<'a>,
        policy: &KernelPolicy,
    ) -> Result<Self> {
        let mut races = Detector::new(launch, code.kernel.memories.len())?;
        for (index, memory) in code.kernel.memories.iter().enumerate() {
            if let Space::Threadgroup { bytes } = memory.space {
                races.add_array(index, bytes, code.cell_bytes[index])?;
            }
        }
        Ok(Self {
            code,
            races,
            marks_fast_math: !policy.skips(Rule::FastMath),
            marks_divisions: !policy.skips(Rule::DivisionByZero),
            marks_invalid_lanes: !policy.skips(Rule::InvalidLane),
            marks_missing_lanes: !policy.skips(Rule::InactiveLane),
        })
    }

    /// Reports the races of `accesses`, which have yet to be made. A plain write has `values`.
    #[inline(always)]
    pub fn watch(
        &mut self,
        kind: Kind,
        accesses: &Accesses,
        values: Option<Input>,
        faults: &FaultLog,
    ) -> Outcome {
        if !self.races.watches(accesses.memory) && !kind.is_atomic() {
            return Ok(());
        }
        self.races
            .check_step(kind, accesses, values)
            .map_err(|error| fault(accesses.first_site(), Cause::OutOfMemory(error)))?;
        let mut races = self
            .races
            .found
            .drain(..)
            .filter(|race| race.is_fault(self.code));
        races.try_for_each(|race| {
            faults.report(fault(race.site, Cause::Strict(Violation::Race(race))))
        })
    }
}
