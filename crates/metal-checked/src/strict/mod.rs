//! The rules of a run that only the strict device has.
//!
//! | Module | Job |
//! |---|---|
//! | `steps` | what a machine does for these rules, beyond running a step |
//! | `usage` | what a kernel does with its buffers |
//! | `detector` | takes each step's accesses, and names their races |
//! | `order`, `history`, `reads` | what orders a threadgroup's accesses, and what each cell remembers |
//! | `regions`, `pages` | the buffers that can race, and the parts of them that a group touches |
//! | `launch`, `footprints`, `group_races` | races between threadgroups |
//! | `fast_math` | where Apple's fast functions fail |
//! | `endless` | loops that cannot end |
//! | `reports` | the faults, their rules and their words |

mod detector;
mod endless;
mod fast_math;
mod footprints;
mod group_races;
mod history;
mod launch;
#[cfg(test)]
mod oracle;
mod order;
mod pages;
mod reads;
mod regions;
mod reports;
mod steps;
mod usage;

use detector::{Detector, Hazard, Race};
pub use endless::is_endless;
pub use group_races::Group;
pub use launch::LaunchRaces;
pub use order::Kind;
pub use reports::{Breach, rule_of_mark};
pub use steps::Strict;
pub use usage::{Usage, access_of};

/// What memory is wanted for, in the error that says there is none.
const PURPOSE: &str = "finding races";
