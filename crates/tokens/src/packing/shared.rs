//! One plan for all the streams of a process that cut one file in one way. PyTorch's adapter opens
//! a copy of its stream for each epoch, which would otherwise plan every shard again.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::sync::{Arc, Weak};

use bedplate_base::error::{Error, Result};
use bedplate_base::fork::ForkSafeMutex;
use bedplate_base::reading::Stamp;
use xxhash_rust::xxh3::xxh3_128;

use super::plan::Plan;
use crate::shard::Shard;

/// Plans by a hash of all that they depend on, and the number at which the unused are next dropped.
static PLANS: ForkSafeMutex<(BTreeMap<u128, Weak<Plan>>, usize)> =
    ForkSafeMutex::new((BTreeMap::new(), 0));

/// The plan that an open stream has for these files and `settings`, or else that of `make`.
pub(super) fn plan(
    shard: &Shard,
    settings: impl Debug,
    make: impl FnOnce() -> Result<Plan>,
) -> Result<Arc<Plan>> {
    let mut described = format!("{:?}", (settings, shard.tokens(), shard.encoding()));
    let index = shard.index.as_ref().map(|(index, _)| index);
    for file in [&shard.data].into_iter().chain(index) {
        let path = file.record.path();
        let now = fs::metadata(path).map_err(|cause| Error::file("examine", path, cause))?;
        described += &format!("{:?}", (Stamp::from(now), file.digest));
    }
    let key = xxh3_128(described.as_bytes());
    if let Some(plan) = PLANS.with(|(plans, _)| plans.get(&key).and_then(Weak::upgrade)) {
        return Ok(plan);
    }
    let plan = Arc::new(make()?);
    PLANS.with(|(plans, sweep_at)| {
        if plans.len() >= *sweep_at {
            plans.retain(|_, plan| plan.strong_count() > 0);
            *sweep_at = 2 * plans.len();
        }
        plans.insert(key, Arc::downgrade(&plan));
    });
    Ok(plan)
}
