//! A race, as the detector finds it.

use std::mem;

use super::access_info::AccessInfo;
use super::group_races::Group;
use super::order::Kind;
use crate::origin::Site;

#[derive(Clone, Copy, Debug)]
pub struct Race {
    pub info: AccessInfo,
    pub site: Site,
    pub offset: usize,
    pub earlier: Site,
    pub earlier_kind: Kind,
    pub hazard: Hazard,
}

/// Why two accesses are in no fixed order.
#[derive(Clone, Copy, Debug)]
pub enum Hazard {
    /// No barrier lies between them.
    NoBarrier,
    /// The barrier between them does not name the memory.
    Flags,
    /// They would be ordered if the lanes of a SIMD group ran in lockstep.
    Lockstep,
    /// The earlier is by this other threadgroup.
    Groups(Group),
}

impl Race {
    /// Adds it to `races`, unless there is one like it with the same step.
    pub fn add_to(self, races: &mut Vec<Self>) {
        let key = |race: &Self| (race.earlier.step(), mem::discriminant(&race.hazard));
        if races.iter().all(|known| key(known) != key(&self)) {
            races.push(self);
        }
    }
}
