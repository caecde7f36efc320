//! Waiting until one of a few names in a folder may have changed.
//!
//! A process has one inotify instance, however many wait, and an event wakes only the waiters for
//! its name. A [`Watch`] fires once, and may fire for nothing. So its user sets it, looks at the
//! files, waits, and then starts again.
//!
//! | Module | Job |
//! |---|---|
//! | `waiter` | What one wait is for |
//! | `inotify` | The kernel's interface |
//! | `watcher` | Who waits for which event, and which thread reads the events |
//! | `poller` | Looking at the files that inotify is blind to |
//! | `ready` | Telling an event loop which watches have fired |

mod inotify;
mod poller;
mod ready;
mod waiter;
mod watcher;

use std::sync::Arc;
use std::time::Duration;

use self::inotify::Coverage;
use self::poller::Poller;
pub use self::ready::{ReadySet, Ticket};
use self::waiter::Waiter;
pub use self::waiter::{Interest, refresh};
use self::watcher::Watcher;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::fork::Generation;

/// How often a sleeper looks for itself while the system refuses it a thread.
const UNAIDED_INTERVAL: Duration = Duration::from_millis(5);

/// One wait. Dropping it ends the wait.
pub struct Watch {
    waiter: Arc<Waiter>,
    /// `None` if the kernel reports nothing for it.
    watcher: Option<&'static Watcher>,
    /// `None` if the kernel reports everything.
    poller: Option<&'static Poller>,
    /// A forked child leaves its parent's watcher and poller alone.
    process: Generation,
}

impl Watch {
    /// Notices changes from now on. When it fires, `ticket` becomes ready in its set.
    pub fn new(interest: Interest<'_>, ticket: Option<Ticket>) -> Self {
        let waiter = Waiter::new(interest, ticket);
        let watcher = interest.poll_interval.is_none().then(Watcher::get);
        let coverage = watcher.and_then(|watcher| watcher.add(&waiter));
        let poller = (coverage != Some(Coverage::Complete)).then(Poller::get);
        if let Some(poller) = poller {
            refresh(interest.folder);
            poller.add(&waiter, interest.poll_interval, interest.started);
        }
        Self {
            waiter,
            watcher: coverage.and(watcher),
            poller,
            process: Generation::current(),
        }
    }

    /// Has background threads fire it, for a user that does not [`Watch::sleep`].
    pub fn run_in_background(&self) -> Result<()> {
        self.watcher.map_or(Ok(()), Watcher::start_thread)?;
        self.poller.map_or(Ok(()), Poller::start_thread)
    }

    /// Sleeps until it fires or `deadline` passes, and says whether it has fired.
    pub fn sleep(&self, mut deadline: Deadline) -> bool {
        if let (Some(watcher), None) = (self.watcher, self.poller) {
            watcher.serve_while_alone(&self.waiter, deadline);
        }
        if self.has_fired() || deadline.has_passed() {
            return self.has_fired();
        }
        let is_unaided = self.run_in_background().is_err();
        if is_unaided {
            deadline = Deadline::after(deadline.remaining_up_to(UNAIDED_INTERVAL));
        }
        self.waiter.sleep(deadline) || is_unaided
    }

    /// Fires it now, since its user has something else to look at.
    pub fn fire(&self) {
        self.waiter.fire();
    }

    /// Whether it has fired.
    pub fn has_fired(&self) -> bool {
        self.waiter.has_fired()
    }

    /// The ticket that it was made with.
    pub fn ticket(&self) -> Option<&Ticket> {
        self.waiter.ticket.as_ref()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.process.is_current() {
            return;
        }
        if let Some(watcher) = self.watcher {
            watcher.remove(self.waiter.id);
        }
        if let Some(poller) = self.poller {
            poller.remove(self.waiter.id);
        }
    }
}
