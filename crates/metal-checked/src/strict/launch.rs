//! What the workers of one launch share, to find races between its threadgroups.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use bedplate_base::error::Result;
use bedplate_base::memory::try_collect;

use super::footprints::Footprints;
use super::group_races::GroupRaces;
use super::regions::Region;
use crate::access::FINDING_RACES;

pub struct LaunchRaces<'a> {
    pub(super) regions: Vec<Region<'a>>,
    pub(super) schedule: Schedule,
    /// Relaxed: workers read it only to stop early, and the launch after they have joined.
    pub(super) has_overlap: AtomicBool,
}

pub(super) enum Schedule {
    /// There is one group.
    Alone,
    /// By region.
    Parallel(Vec<Footprints>),
    Serial(Mutex<GroupRaces>),
}

impl<'a> LaunchRaces<'a> {
    pub fn new(regions: Vec<Region<'a>>, has_one_group: bool, is_serial: bool) -> Result<Self> {
        let schedule = if has_one_group {
            Schedule::Alone
        } else if is_serial {
            Schedule::Serial(Mutex::new(GroupRaces::new(regions.len())))
        } else {
            Schedule::Parallel(try_collect(
                regions.iter().map(Footprints::new),
                FINDING_RACES,
            )?)
        };
        Ok(Self {
            regions,
            schedule,
            has_overlap: AtomicBool::new(false),
        })
    }

    /// Whether the groups must run one after another, lowest first.
    pub fn is_serial(&self) -> bool {
        matches!(self.schedule, Schedule::Serial(_))
    }

    /// Whether groups that ran in parallel have touched the same cells, so that the run is void.
    pub fn has_overlap(&self) -> bool {
        self.has_overlap.load(Ordering::Relaxed)
    }

    /// Undoes each write that the kernel could read, for a serial run. No group may be running.
    pub fn restart(self) -> Result<Self> {
        if let Schedule::Parallel(footprints) = &self.schedule {
            (footprints.iter().zip(&self.regions)).for_each(|(each, region)| each.restore(region));
        }
        Self::new(self.regions, false, true)
    }
}
