//! The faults that one worker has met in a launch, and whether the launch goes on after each.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bedplate_metal_language::Finding;

use crate::fault::{Cause, Fault, Outcome, Signature, Use, fault};
use crate::origin::Site;
use crate::policy::KernelPolicy;
use crate::row::Input;
use crate::steps::Bytecode;

/// A group is given up after this many faults that count. A loop whose end depends on a bad value
/// might have none.
const MAX_FAULTS_IN_GROUP: u64 = 1 << 24;

pub struct FaultLog<'a> {
    code: &'a Bytecode,
    policy: &'a KernelPolicy,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    group: [u32; 3],
    group_size: [u32; 3],
    faults_in_group: u64,
    /// Whether each kind of fault met so far counts.
    known: HashMap<Signature, bool>,
    /// The first of each kind that counts, until [`FaultLog::take`].
    findings: Vec<Finding>,
}

impl<'a> FaultLog<'a> {
    pub fn new(code: &'a Bytecode, policy: &'a KernelPolicy) -> Self {
        Self {
            code,
            policy,
            state: RefCell::default(),
        }
    }

    /// Faults from now on are in the group at this position in the grid.
    pub fn start(&mut self, group: [u32; 3], group_size: [u32; 3]) {
        let state = self.state.get_mut();
        (state.group, state.group_size) = (group, group_size);
        state.faults_in_group = 0;
    }

    /// Notes `fault`, and gives it back if the group must stop. A repeat costs one lookup.
    #[cold]
    pub fn report(&self, fault: Box<Fault>) -> Outcome {
        let Some(signature) = fault.signature(self.code) else {
            return Err(fault);
        };
        let state = &mut *self.state.borrow_mut();
        let counts = match state.known.entry(signature) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let listing = self.policy.listing();
                let finding = fault.finding(self.code, listing, state.group, state.group_size);
                let counts = !self.policy.allows(&finding);
                state.findings.extend(counts.then_some(finding));
                *new.insert(counts)
            }
        };
        state.faults_in_group += u64::from(counts);
        if counts && (self.policy.stops_at_first() || state.faults_in_group > MAX_FAULTS_IN_GROUP) {
            return Err(fault);
        }
        Ok(())
    }

    /// Reports each of `threads` in which `input` is uninitialised.
    #[inline]
    pub fn require_initialised(
        &self,
        input: Input,
        threads: &[usize],
        step: usize,
        purpose: Use,
    ) -> Outcome {
        let Some(origins) = input.origins else {
            return Ok(());
        };
        for &thread in threads {
            if let Some(source) = origins[thread].site() {
                let cause = Cause::Uninitialised(source, purpose);
                self.report(fault(Site::new(step, thread), cause))?;
            }
        }
        Ok(())
    }

    /// The findings since the last call.
    pub fn take(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.state.get_mut().findings)
    }
}
