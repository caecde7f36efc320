//! The process's inotify instance, and who waits for which of its events.
//!
//! One thread at a time serves: it reads the events and fires their waiters. A lone sleeper does so
//! itself, which spares it a second wake-up. Otherwise a background thread does, while anyone waits.
//!
//! A waiter is entered before its user looks at the files, so a file is either seen by that look or
//! has an event that finds the waiter. No path is resolved under the lock, since that can hang.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem};

use xxhash_rust::xxh3::xxh3_64;

use super::inotify::{Coverage, Event, FolderId, Inotify};
use super::waiter::Waiter;
use crate::blocking;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::fork::{PerProcess, lock};

/// How often to look even though the kernel reports changes. It misses a few: a flag set without
/// closing the file, a write through a link in another folder, a folder renamed further up.
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);
/// Waiters take turns beyond this many, so that the cost of waiting does not grow with them.
const WAITERS_PER_RECHECK: usize = 16;
/// Watching a folder anew visits all its cached entries, so a few stay watched between waits.
const MAX_IDLE_FOLDERS: usize = 8;

#[derive(Default)]
pub(super) struct Watcher(Mutex<State>);

#[derive(Default)]
struct State {
    /// Kept between waits, since closing one blocks for milliseconds.
    inotify: Option<Arc<Inotify>>,
    folders: HashMap<FolderId, Folder>,
    entries: BTreeMap<u64, Entry>,
    /// The folder, a name's hash and a waiter's id. A collision only fires a waiter for nothing.
    awaited: BTreeSet<(FolderId, u64, u64)>,
    /// Counts events about folders themselves, since one can pass while a waiter is being entered.
    folder_events: u64,
    is_served: bool,
    last_recheck: Option<Instant>,
    /// The next recheck goes on below this id. Going up, it would never get past busy readers,
    /// whose every wait has a higher one.
    last_rechecked: u64,
}

struct Folder {
    coverage: Option<Coverage>,
    last_used: Instant,
}

#[derive(Clone)]
struct Entry {
    waiter: Arc<Waiter>,
    folder: FolderId,
    /// How many levels that is above the waiter's own, which may not exist yet.
    levels_up: usize,
    coverage: Coverage,
}

impl Watcher {
    pub fn get() -> &'static Self {
        static WATCHER: PerProcess<Watcher> = PerProcess::new();
        WATCHER.get_or_init(Self::default)
    }

    /// Enters `waiter` under the deepest folder that exists on the way to its files. `None` if the
    /// kernel refuses.
    pub fn add(&self, waiter: &Arc<Waiter>) -> Option<Coverage> {
        let folder_events = lock(&self.0).folder_events;
        let (inotify, folder, levels_up) = self.watch_nearest(waiter)?;
        let known = lock(&self.0).folders.get(&folder).and_then(|f| f.coverage);
        let found = known.or_else(|| Inotify::coverage(ancestor(waiter, levels_up)?));
        let coverage = found.unwrap_or(Coverage::Unreliable);

        let mut state = lock(&self.0);
        if !state.uses(&inotify) {
            return None;
        }
        state.note_folder(folder).coverage = found;
        let entry = Entry {
            waiter: Arc::clone(waiter),
            folder,
            levels_up,
            coverage,
        };
        state.awaited.extend(entry.keys());
        state.entries.insert(waiter.id, entry);
        let may_be_gone = state.folder_events != folder_events;
        drop(state);
        // No event will tell of a folder that has appeared since it was found missing.
        let missing = levels_up.checked_sub(1).and_then(|up| ancestor(waiter, up));
        if may_be_gone || missing.is_some_and(Path::exists) {
            waiter.fire();
        }
        Some(coverage)
    }

    pub fn remove(&self, id: u64) {
        lock(&self.0).remove(id);
    }

    /// Serves on this thread until `waiter` fires, `deadline` passes or another waiter comes.
    pub fn serve_while_alone(&'static self, waiter: &Waiter, deadline: Deadline) {
        let has_company = |state: &State| state.entries.keys().any(|&id| id != waiter.id);
        let mut state = lock(&self.0);
        if mem::replace(&mut state.is_served, true) {
            return;
        }
        while !has_company(&state) && !waiter.has_fired() && !deadline.has_passed() {
            drop(state);
            self.serve(deadline);
            state = lock(&self.0);
        }
        state.is_served = false;
        let needs_thread = has_company(&state);
        drop(state);
        if needs_thread {
            // After a failure the others have fired, and meet it themselves.
            let _ = self.start_thread();
        }
    }

    /// Makes sure that a thread serves. If none can be had, every waiter fires.
    pub fn start_thread(&'static self) -> Result<()> {
        if mem::replace(&mut lock(&self.0).is_served, true) {
            return Ok(());
        }
        blocking::spawn(|| self.serve_until_idle()).inspect_err(|_| {
            self.fire(|state| {
                state.is_served = false;
                state.take_all()
            });
        })
    }

    fn serve_until_idle(&self) {
        loop {
            // It stays between a reader's steps, and leaves only at a recheck.
            if self.serve(Deadline::NEVER) {
                let mut state = lock(&self.0);
                if state.entries.is_empty() {
                    state.is_served = false;
                    return;
                }
            }
        }
    }

    /// Handles one batch of events, or makes the recheck that is due and returns true.
    fn serve(&self, deadline: Deadline) -> bool {
        let mut state = lock(&self.0);
        let Some(inotify) = state.inotify.clone() else {
            return true;
        };
        let since_recheck = state
            .last_recheck
            .get_or_insert_with(Instant::now)
            .elapsed();
        drop(state);
        let Some(pause) = RECHECK_INTERVAL.checked_sub(since_recheck) else {
            self.recheck(&inotify);
            return true;
        };
        let dispatch = |event: Event<'_>| {
            self.fire(|state| match event {
                _ if !state.uses(&inotify) => Vec::new(),
                Event::Name(folder, name) => state.take_awaiting(folder, Some(xxh3_64(name))),
                Event::Folder(folder) => {
                    state.folder_events += 1;
                    state.take_awaiting(folder, None)
                }
                Event::Overflow => state.take_all(),
            });
        };
        if inotify
            .read(deadline.remaining_up_to(pause), dispatch)
            .is_err()
        {
            self.abandon(&inotify);
        }
        false
    }

    /// Looks for what the kernel does not report, on behalf of the next few waiters.
    fn recheck(&self, inotify: &Arc<Inotify>) {
        let mut state = lock(&self.0);
        state.last_recheck = Some(Instant::now());
        state.unwatch_idle_folders();
        let (entries, last) = (&state.entries, state.last_rechecked);
        let in_turn: Vec<Entry> = (entries.range(last..).chain(entries.range(..last)))
            .rev()
            .map(|(_, entry)| entry)
            .filter(|entry| entry.coverage == Coverage::Complete)
            .take(WAITERS_PER_RECHECK)
            .cloned()
            .collect();
        state.last_rechecked = in_turn.last().map_or(0, |entry| entry.waiter.id);
        drop(state);

        let mut unmoved = None;
        for entry in &in_turn {
            let path = ancestor(&entry.waiter, entry.levels_up);
            if unmoved != Some((path, entry.folder)) {
                let now = path.and_then(|path| inotify.watch(path).ok());
                if now != Some(entry.folder) {
                    self.fire(|state| {
                        if let Some(other) = now.filter(|_| state.uses(inotify)) {
                            state.note_folder(other);
                        }
                        state.take_awaiting(entry.folder, None)
                    });
                    continue;
                }
                unmoved = Some((path, entry.folder));
            }
            if entry.waiter.is_due() {
                self.fire(|state| Vec::from_iter(state.remove(entry.waiter.id)));
            }
        }
    }

    /// The instance, the folder that it now watches, and how far that is above the waiter's.
    fn watch_nearest(&self, waiter: &Waiter) -> Option<(Arc<Inotify>, FolderId, usize)> {
        let (mut inotify, mut levels_up, mut is_renewed) = (self.inotify()?, 0, false);
        loop {
            match inotify.watch(ancestor(waiter, levels_up)?) {
                Ok(folder) => return Some((inotify, folder, levels_up)),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => levels_up += 1,
                Err(cause) if cause.raw_os_error() == Some(libc::EBADF) && !is_renewed => {
                    self.abandon(&inotify);
                    (inotify, is_renewed) = (self.inotify()?, true);
                }
                Err(_) => return None,
            }
        }
    }

    fn inotify(&self) -> Option<Arc<Inotify>> {
        let mut state = lock(&self.0);
        if state.inotify.is_none() {
            state.inotify = Inotify::new().map(Arc::new);
        }
        state.inotify.clone()
    }

    /// Gives up an instance that the host has closed. Its waiters come back and make another.
    fn abandon(&self, inotify: &Arc<Inotify>) {
        self.fire(|state| {
            if !state.uses(inotify) {
                return Vec::new();
            }
            state.inotify = None;
            state.folders.clear();
            state.take_all()
        });
    }

    /// Fires the waiters that `take` removes, after unlocking: each one's next step is to lock.
    fn fire(&self, take: impl FnOnce(&mut State) -> Vec<Arc<Waiter>>) {
        let waiters = take(&mut lock(&self.0));
        waiters.iter().for_each(|waiter| waiter.fire());
    }
}

impl State {
    /// A folder's number means something only in the instance that gave it.
    fn uses(&self, inotify: &Arc<Inotify>) -> bool {
        (self.inotify.as_ref()).is_some_and(|current| Arc::ptr_eq(current, inotify))
    }

    fn note_folder(&mut self, id: FolderId) -> &mut Folder {
        let (coverage, last_used) = (None, Instant::now());
        let folder = self.folders.entry(id).or_insert(Folder {
            coverage,
            last_used,
        });
        folder.last_used = last_used;
        folder
    }

    fn remove(&mut self, id: u64) -> Option<Arc<Waiter>> {
        let entry = self.entries.remove(&id)?;
        for key in entry.keys() {
            self.awaited.remove(&key);
        }
        Some(entry.waiter)
    }

    /// The ids that wait for the name with this hash in `folder`, or for any name there.
    fn awaiting(&self, folder: FolderId, hash: Option<u64>) -> impl Iterator<Item = u64> {
        let (first, last) = hash.map_or((0, u64::MAX), |hash| (hash, hash));
        let keys = (folder, first, 0)..=(folder, last, u64::MAX);
        self.awaited.range(keys).map(|&(.., id)| id)
    }

    fn take_awaiting(&mut self, folder: FolderId, hash: Option<u64>) -> Vec<Arc<Waiter>> {
        let ids: Vec<u64> = self.awaiting(folder, hash).collect();
        ids.into_iter().filter_map(|id| self.remove(id)).collect()
    }

    fn take_all(&mut self) -> Vec<Arc<Waiter>> {
        self.awaited.clear();
        let entries = mem::take(&mut self.entries);
        entries.into_values().map(|entry| entry.waiter).collect()
    }

    /// The kernel answers each with an event, which fires a waiter that was being entered meanwhile.
    fn unwatch_idle_folders(&mut self) {
        let mut idle: Vec<(Instant, FolderId)> = (self.folders.iter())
            .filter(|&(&id, _)| self.awaiting(id, None).next().is_none())
            .map(|(&id, folder)| (folder.last_used, id))
            .collect();
        idle.sort_unstable();
        for (_, id) in idle.into_iter().rev().skip(MAX_IDLE_FOLDERS) {
            self.folders.remove(&id);
            if let Some(inotify) = &self.inotify {
                inotify.unwatch(id);
            }
        }
    }
}

impl Entry {
    /// Its keys in `State::awaited`: for its files, or for the next folder on the way to them.
    fn keys(&self) -> impl Iterator<Item = (FolderId, u64, u64)> {
        let next_folder = self.levels_up.checked_sub(1).map(|levels_up| {
            let missing = ancestor(&self.waiter, levels_up);
            missing.and_then(Path::file_name).unwrap_or_default()
        });
        let files = self.waiter.names.iter().filter(|_| self.levels_up == 0);
        (files.map(OsStr::new).chain(next_folder))
            .map(|name| (self.folder, xxh3_64(name.as_bytes()), self.waiter.id))
    }
}

fn ancestor(waiter: &Waiter, levels_up: usize) -> Option<&Path> {
    let folder = waiter.folder.ancestors().nth(levels_up)?;
    Some(match folder.as_os_str().is_empty() {
        true => Path::new("."),
        false => folder,
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::super::waiter::Interest;
    use super::*;

    fn wait_for(watcher: &Watcher, folder: &Path, name: &str) -> Arc<Waiter> {
        let interest = Interest {
            folder,
            names: &[name.as_ref()],
            poll_interval: None,
            started: Instant::now(),
        };
        let waiter = Waiter::new(interest, None);
        watcher.add(&waiter).expect("the kernel gives a watch");
        waiter
    }

    /// Handles all that the kernel has queued. No recheck comes, which could hide a missed event.
    fn handle_events(watcher: &Watcher) {
        for _ in 0..max_queued_events() / 100 + 2 {
            lock(&watcher.0).last_recheck = Some(Instant::now() + Duration::from_secs(3600));
            watcher.serve(Deadline::after(Duration::ZERO));
        }
    }

    fn max_queued_events() -> usize {
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        limit.trim().parse().unwrap()
    }

    fn recheck(watcher: &Watcher) {
        watcher.recheck(&watcher.inotify().unwrap());
    }

    #[test]
    fn each_way_for_a_name_to_arrive_fires_its_waiters_and_no_other() {
        let changes: [fn(&Path) -> io::Result<()>; 4] = [
            |folder| fs::write(folder.join("x"), ""),
            |folder| fs::hard_link(folder.join("old"), folder.join("x")),
            |folder| fs::rename(folder.join("old"), folder.join("x")),
            |folder| fs::create_dir(folder.join("x")),
        ];
        let watcher = Watcher::default();
        for change in changes {
            let root = tempfile::tempdir().unwrap();
            let folder = root.path();
            fs::write(folder.join("old"), "").unwrap();
            fs::create_dir(folder.join("other")).unwrap();
            let waiters = [
                ("", "x"),
                ("other/..", "x"),
                ("x/a", "b"),
                ("", "xx"),
                ("other", "x"),
            ]
            .map(|(below, name)| wait_for(&watcher, &folder.join(below), name));
            change(folder).unwrap();
            handle_events(&watcher);
            let fired = waiters.map(|waiter| waiter.has_fired());
            assert_eq!(fired, [true, true, true, false, false]);
        }
    }

    #[test]
    fn removing_a_folder_fires_its_waiters() {
        let (watcher, folder) = (Watcher::default(), tempfile::tempdir().unwrap());
        let waiter = wait_for(&watcher, folder.path(), "x");
        folder.close().unwrap();
        handle_events(&watcher);
        assert!(waiter.has_fired());
    }

    #[test]
    fn an_overflow_of_the_kernels_queue_fires_everyone() {
        let (watcher, folder) = (Watcher::default(), tempfile::tempdir().unwrap());
        let waiter = wait_for(&watcher, folder.path(), "never");
        // The kernel merges an event with an equal one just before it.
        for name in ["a", "b"].iter().cycle().take(max_queued_events()) {
            let mut options = fs::File::options();
            options.append(true).create(true);
            options.open(folder.path().join(name)).unwrap();
        }
        handle_events(&watcher);
        assert!(waiter.has_fired());
    }

    #[test]
    fn one_recheck_finds_a_replaced_folder_and_several_reach_every_waiter() {
        let (watcher, root) = (Watcher::default(), tempfile::tempdir().unwrap());
        let folder = root.path().join("a/b");
        fs::create_dir_all(&folder).unwrap();
        let crowd = || -> Vec<_> {
            let numbers = 0..3 * WAITERS_PER_RECHECK;
            Vec::from_iter(numbers.map(|n| wait_for(&watcher, &folder, &n.to_string())))
        };
        let waiters = crowd();
        fs::rename(root.path().join("a"), root.path().join("moved")).unwrap();
        fs::create_dir_all(&folder).unwrap();
        recheck(&watcher);
        assert!(waiters.iter().all(|waiter| waiter.has_fired()));

        let waiters = crowd();
        fs::write(folder.join("0"), "").unwrap();
        for expected in [0, 0, 1] {
            recheck(&watcher);
            assert_eq!(waiters.iter().filter(|w| w.has_fired()).count(), expected);
        }
    }

    #[test]
    fn busy_readers_do_not_keep_rechecks_from_one_that_has_waited_long() {
        let (watcher, folder) = (Watcher::default(), tempfile::tempdir().unwrap());
        let patient = wait_for(&watcher, folder.path(), "x");
        for round in 0..4 {
            let busy = (0..2 * WAITERS_PER_RECHECK).map(|_| wait_for(&watcher, folder.path(), "y"));
            let busy = Vec::from_iter(busy);
            recheck(&watcher);
            busy.iter().for_each(|waiter| watcher.remove(waiter.id));
            if round == 0 {
                fs::write(folder.path().join("x"), "").unwrap();
            }
        }
        assert!(patient.has_fired());
    }

    #[test]
    fn only_a_few_folders_stay_watched_with_nobody_waiting() {
        let (watcher, root) = (Watcher::default(), tempfile::tempdir().unwrap());
        let oldest = wait_for(&watcher, root.path(), "x");
        for number in 0..30 {
            let folder = root.path().join(number.to_string());
            fs::create_dir(&folder).unwrap();
            watcher.remove(wait_for(&watcher, &folder, "x").id);
        }
        recheck(&watcher);
        assert_eq!(lock(&watcher.0).folders.len(), MAX_IDLE_FOLDERS + 1);
        handle_events(&watcher);
        assert!(!oldest.has_fired());
    }
}
