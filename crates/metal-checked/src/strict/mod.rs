//! The rules of a run that only the strict device has.
//!
//! | Module | Job |
//! |---|---|
//! | `state`, `steps` | what a machine keeps and does for these rules, beyond running a step |
//! | `usage`, `scan` | what a kernel does with its buffers |
//! | `access_info`, `detector` | takes each step's accesses, and each barrier |
//! | `shadow`, `recorder`, `race` | what is kept for each memory, entering accesses there, and what that finds |
//! | `order`, `history` | what orders a threadgroup's accesses, and what each cell remembers |
//! | `deferred`, `reads`, `private` | accesses that cannot race yet, and so wait outside the histories |
//! | `regions`, `pages` | the buffers that can race, and the parts of them that a group touches |
//! | `launch`, `footprints`, `group_races` | races between threadgroups |
//! | `fast_math` | where Apple's fast functions fail |
//! | `endless` | loops that cannot end |
//! | `reports` | the faults, their rules and their words |

mod access_info;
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
mod race;
mod reads;
mod recorder;
mod regions;
mod reports;
mod scan;
mod shadow;
mod state;
mod steps;
mod usage;

pub use endless::is_endless;
pub use group_races::Group;
pub use launch::LaunchRaces;
pub use order::Kind;
pub use reports::{Violation, rule_of_mark};
pub use scan::access_of;
pub use state::Strict;
pub use usage::Usage;
