//! What one wait is for, and whether it has fired.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::ready::Ticket;
use crate::deadline::Deadline;
use crate::fork::lock;
use crate::writing::file;

/// What a watch waits for.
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

/// An NFS client remembers that a name was missing until its folder is opened again. This does so.
pub fn refresh(folder: &Path) {
    let _ = file::open_folder(folder);
}

/// The part of a watch that the watcher and the poller share.
pub(super) struct Waiter {
    /// Later waiters have higher ones.
    pub id: u64,
    pub folder: PathBuf,
    pub names: Vec<OsString>,
    pub ticket: Option<Ticket>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    has_fired: bool,
    /// Notifying is a system call, which a thread that fires its own waiter can do without.
    has_sleeper: bool,
}

impl Waiter {
    pub fn new(interest: Interest<'_>, ticket: Option<Ticket>) -> Arc<Self> {
        /// Any thread increments it. Relaxed: no other data depends on it.
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            folder: interest.folder.to_owned(),
            names: interest.names.iter().map(OsString::from).collect(),
            ticket,
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    pub fn fire(&self) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.has_fired, true) {
            return;
        }
        let has_sleeper = state.has_sleeper;
        drop(state);
        if has_sleeper {
            self.changed.notify_one();
        }
        if let Some(ticket) = &self.ticket {
            ticket.make_ready();
        }
    }

    /// Sleeps until it fires or `deadline` passes, and says whether it has fired.
    pub fn sleep(&self, deadline: Deadline) -> bool {
        let mut state = lock(&self.state);
        state.has_sleeper = true;
        let state = deadline.wait_while(&self.changed, state, |state| !state.has_fired);
        state.has_fired
    }

    pub fn has_fired(&self) -> bool {
        lock(&self.state).has_fired
    }

    /// Whether one of its files is there, or nobody is left to tell.
    pub fn is_due(&self) -> bool {
        let is_there = |name| match fs::metadata(self.folder.join(name)) {
            Err(cause) => cause.kind() != std::io::ErrorKind::NotFound,
            Ok(_) => true,
        };
        self.ticket.as_ref().is_some_and(Ticket::is_void) || self.names.iter().any(is_there)
    }
}
