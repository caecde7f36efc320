//! One thread that looks for the files of every waiter that inotify cannot be trusted to fire.
//!
//! It is apart from the watcher, so that a slow network file system delays no local reader.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::waiter::{Waiter, refresh};
use crate::blocking;
use crate::error::Result;
use crate::fork::{PerProcess, lock};

const MIN_INTERVAL: Duration = Duration::from_millis(1);
const MAX_INTERVAL: Duration = Duration::from_millis(10);
/// Polling slows down as a wait goes on, adding at most this fraction to it.
const POLLS_PER_WAIT: u32 = 20;
/// It also slows down with the number of waiters, to 20,000 looks a second in all.
const INTERVAL_PER_WAITER: Duration = Duration::from_micros(50);
/// A waiter fires after this long, and so asks again for the watch that it may have been refused.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Poller {
    state: Mutex<State>,
    /// Notified when a look becomes the earliest.
    rescheduled: Condvar,
}

#[derive(Default)]
struct State {
    entries: HashMap<u64, Entry>,
    /// When each waiter's next look is due. One whose look is under way is missing.
    schedule: BTreeSet<(Instant, u64)>,
    has_thread: bool,
}

struct Entry {
    waiter: Arc<Waiter>,
    /// `None` leaves the choice to the poller.
    interval: Option<Duration>,
    started: Instant,
    added: Instant,
    due: Instant,
}

impl Poller {
    pub fn get() -> &'static Self {
        static POLLER: PerProcess<Poller> = PerProcess::new();
        POLLER.get_or_init(Self::default)
    }

    pub fn add(&self, waiter: &Arc<Waiter>, interval: Option<Duration>, started: Instant) {
        let now = Instant::now();
        let entry = Entry {
            waiter: Arc::clone(waiter),
            interval,
            started,
            added: now,
            due: now,
        };
        let mut state = lock(&self.state);
        state.entries.insert(waiter.id, entry);
        state.schedule(waiter.id, now);
        if state
            .schedule
            .first()
            .is_some_and(|first| first.1 == waiter.id)
        {
            self.rescheduled.notify_one();
        }
    }

    pub fn remove(&self, id: u64) {
        let mut state = lock(&self.state);
        if let Some(entry) = state.entries.remove(&id) {
            state.schedule.remove(&(entry.due, id));
        }
    }

    /// Makes sure that a thread polls. If none can be had, every waiter fires.
    pub fn start_thread(&'static self) -> Result<()> {
        if mem::replace(&mut lock(&self.state).has_thread, true) {
            return Ok(());
        }
        blocking::spawn(|| self.poll_until_idle()).inspect_err(|_| {
            let state = mem::take(&mut *lock(&self.state));
            state.entries.values().for_each(|entry| entry.waiter.fire());
        })
    }

    fn poll_until_idle(&self) {
        let mut state = lock(&self.state);
        while let Some(&(due, _)) = state.schedule.first() {
            let now = Instant::now();
            state = if now < due {
                let woken = self.rescheduled.wait_timeout(state, due - now);
                woken.unwrap_or_else(PoisonError::into_inner).0
            } else {
                self.look(state, now)
            };
        }
        state.has_thread = false;
    }

    /// Makes the looks that are due, without the lock.
    fn look<'a>(&'a self, mut state: MutexGuard<'a, State>, now: Instant) -> MutexGuard<'a, State> {
        // Those that are nearly due come along, or a crowd would keep the thread waking.
        let later = state.schedule.split_off(&(now + MIN_INTERVAL / 2, 0));
        let in_turn: Vec<_> = (mem::replace(&mut state.schedule, later).iter())
            .map(|(_, id)| &state.entries[id])
            .map(|entry| (Arc::clone(&entry.waiter), entry.added))
            .collect();
        drop(state);
        let mut refreshed = HashSet::new();
        for (waiter, added) in &in_turn {
            if refreshed.insert(&waiter.folder) {
                refresh(&waiter.folder);
            }
            if now.duration_since(*added) >= RETRY_INTERVAL || waiter.is_due() {
                waiter.fire();
            }
        }
        let (mut state, now) = (lock(&self.state), Instant::now());
        for (waiter, _) in &in_turn {
            if waiter.has_fired() {
                state.entries.remove(&waiter.id);
            }
            state.schedule(waiter.id, now);
        }
        state
    }
}

impl State {
    /// Plans the next look for `id`, if that still waits.
    fn schedule(&mut self, id: u64, now: Instant) {
        let for_crowd = INTERVAL_PER_WAITER * self.entries.len() as u32;
        if let Some(entry) = self.entries.get_mut(&id) {
            let for_age = now.duration_since(entry.started) / POLLS_PER_WAIT;
            let chosen = for_age.clamp(MIN_INTERVAL, MAX_INTERVAL).max(for_crowd);
            entry.due = now + entry.interval.unwrap_or(chosen);
            self.schedule.insert((entry.due, id));
        }
    }
}
