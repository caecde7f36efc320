//! Remembering the members of the file that was opened last, so that opening each of them in turn
//! does not parse all of them each time.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bedplate_base::error::Result;
use bedplate_base::fork::ForkSafeMutex;
use bedplate_base::reading::Stamp;
use bedplate_storage::DataFile;

/// More than a tick of the kernel's clock, and of a file system that keeps no nanoseconds.
const FINE_TICK: Duration = Duration::from_millis(50);
const COARSE_TICK: Duration = Duration::from_secs(3);

type Members<T> = Arc<HashMap<String, T>>;

/// What is known about one file.
pub(crate) struct Directory<T>(ForkSafeMutex<Option<(Stamp, Option<Members<T>>)>>);

impl<T: Clone> Directory<T> {
    pub const fn new() -> Self {
        Self(ForkSafeMutex::new(None))
    }

    /// What `find` gives for `member`. From the second success on a file, that is looked up among
    /// what `list` gave. A listing may leave members out, and `find` then has the last word.
    pub fn get(
        &self,
        file: &DataFile,
        member: &str,
        find: impl FnOnce() -> Result<T>,
        list: impl FnOnce() -> Result<HashMap<String, T>>,
    ) -> Result<T> {
        let Some(version) = settled_version(file) else {
            return find();
        };
        let known = self.0.with(|known| known.clone());
        let members = match known.filter(|(seen, _)| *seen == version) {
            None => return find().inspect(|_| self.remember(version, None)),
            Some((_, Some(members))) => members,
            Some((_, None)) => {
                let members = Arc::new(list().unwrap_or_default());
                self.remember(version, Some(Arc::clone(&members)));
                members
            }
        };
        members.get(member).cloned().map_or_else(find, Ok)
    }

    fn remember(&self, version: Stamp, members: Option<Members<T>>) {
        let _freed_outside_the_lock = self.0.with(|known| known.replace((version, members)));
    }
}

/// `None` if the file changed so recently that another write could leave it the same times.
fn settled_version(file: &DataFile) -> Option<Stamp> {
    let now = file.descriptor().metadata().ok()?;
    let changed = Duration::new(now.ctime().try_into().ok()?, now.ctime_nsec() as u32);
    let tick = if now.ctime_nsec() == 0 {
        COARSE_TICK
    } else {
        FINE_TICK
    };
    let age = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .ok()?
        .checked_sub(changed)?;
    (age > tick && now.len() == file.length()).then(|| now.into())
}
