//! Waiting until one of a few names in a folder may have changed.
//!
//! A process has one inotify instance, however many wait, and an event wakes only the waiters for
//! its name. A [`Watch`] fires once, and may fire for nothing. So its user sets it, looks at the
//! files, waits, and then starts again.
//!
//! | Module | Job |
//! |---|---|
//! | `inotify` | The kernel's interface |
//! | `watcher` | Who waits for which event, and which thread reads the events |
//! | `poller` | Looking at the files that inotify is blind to |
//! | `ready` | Telling an event loop which watches have fired |

mod inotify;
mod poller;
mod ready;
mod watcher;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use self::inotify::Coverage;
use self::poller::Poller;
pub use self::ready::{ReadySet, Ticket};
use self::watcher::Watcher;
use super::file;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::fork::{Generation, lock};

/// How often a sleeper looks for itself while the system refuses it a thread.
const UNAIDED_INTERVAL: Duration = Duration::from_millis(5);

/// What a [`Watch`] waits for.
#[derive(Clone, Copy, Debug)]
pub struct Interest<'a> {
    /// It need not exist yet.
    pub folder: &'a Path,
    /// The names in it.
    pub names: &'a [&'a OsStr],
    /// Look this often, and do not ask the kernel to report changes.
    pub poll_interval: Option<Duration>,
    /// When the wait began. Polling slows down as it goes on.
    pub started: Instant,
}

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
        let fired = lock(&self.waiter.fired);
        *deadline.wait_while(&self.waiter.changed, fired, |fired| !*fired) || is_unaided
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

/// An NFS client remembers that a name was missing until its folder is opened again. This does so.
pub fn refresh(folder: &Path) {
    let _ = file::open_folder(folder);
}

/// The part of a [`Watch`] that the watcher and the poller share.
struct Waiter {
    /// Later waiters have higher ones.
    id: u64,
    folder: PathBuf,
    names: Vec<OsString>,
    ticket: Option<Ticket>,
    fired: Mutex<bool>,
    changed: Condvar,
}

impl Waiter {
    fn new(interest: Interest<'_>, ticket: Option<Ticket>) -> Arc<Self> {
        /// Any thread increments it. Relaxed: no other data depends on it.
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            folder: interest.folder.to_owned(),
            names: interest.names.iter().map(OsString::from).collect(),
            ticket,
            fired: Mutex::new(false),
            changed: Condvar::new(),
        })
    }

    fn fire(&self) {
        if std::mem::replace(&mut *lock(&self.fired), true) {
            return;
        }
        match &self.ticket {
            Some(ticket) => ticket.make_ready(),
            None => self.changed.notify_one(),
        }
    }

    fn has_fired(&self) -> bool {
        *lock(&self.fired)
    }

    /// Whether one of its files is there, or nobody is left to tell.
    fn is_due(&self) -> bool {
        let is_there = |name| match fs::metadata(self.folder.join(name)) {
            Err(cause) => cause.kind() != std::io::ErrorKind::NotFound,
            Ok(_) => true,
        };
        self.ticket.as_ref().is_some_and(Ticket::is_void) || self.names.iter().any(is_there)
    }
}
