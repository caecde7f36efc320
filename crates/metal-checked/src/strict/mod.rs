//! The rules of a run that only the strict device has.
//!
//! | Module | Job |
//! |---|---|
//! | `state`, `steps` | what a machine keeps and does for these rules, beyond running a step |
//! | `usage`, `scan` | what a kernel does with its buffers |
//! | `sweep`, `detector` | takes each step's accesses, and names their races |
//! | `order`, `history` | what orders a threadgroup's accesses, and what each cell remembers |
//! | `deferred`, `reads`, `private` | accesses that cannot race yet, and so wait outside the histories |
//! | `regions`, `pages` | the buffers that can race, and the parts of them that a group touches |
//! | `launch`, `footprints`, `group_races` | races between threadgroups |
//! | `fast_math` | where Apple's fast functions fail |
//! | `endless` | loops that cannot end |
//! | `reports` | the faults, their rules and their words |

mod deferred;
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
mod private;
mod reads;
mod regions;
mod reports;
mod scan;
mod state;
mod steps;
mod sweep;
mod usage;

use detector::{Detector, Hazard, Race};
pub use endless::is_endless;
pub use group_races::Group;
pub use launch::LaunchRaces;
pub use order::Kind;
pub use reports::{Breach, rule_of_mark};
pub use scan::access_of;
pub use state::Strict;
pub use usage::Usage;
