//! Waiting for a file without spinning.

use std::sync::Arc;
use std::thread;

use bedplate_base::deadline::Deadline;
use bedplate_base::error::Result;
use bedplate_base::interrupt;
use bedplate_base::writing::watch::{self, Interest, Watch};

/// Calls `check` whenever a file of `interest` may have changed, until it finds something or
/// `deadline` has passed. `on_watch` is shown each watch before the check that it covers.
pub(super) fn until_found<T>(
    interest: Interest<'_>,
    deadline: Deadline,
    on_watch: impl Fn(&Arc<Watch>),
    mut check: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    loop {
        if let Some(found) = check()? {
            return Ok(Some(found));
        }
        interrupt::check()?;
        if deadline.has_passed() {
            watch::refresh(interest.folder);
            return check();
        }
        if let Some(interval) = interest.poll_interval {
            let end = Deadline::after(deadline.remaining_up_to(interval));
            while !end.has_passed() {
                thread::sleep(end.or_next_check().remaining_up_to(interval));
                interrupt::check()?;
            }
            watch::refresh(interest.folder);
            continue;
        }
        // The watch is set before a check, so a file that arrives in between is not missed.
        let watch = Arc::new(Watch::new(interest, None));
        on_watch(&watch);
        if let Some(found) = check()? {
            return Ok(Some(found));
        }
        while !watch.sleep(deadline.or_next_check()) && !deadline.has_passed() {
            interrupt::check()?;
        }
        interrupt::check()?;
    }
}
