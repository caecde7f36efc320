//! One call's use of a set. It sees one version of each file, or fails, unless the set allows
//! [concurrent writes](Changes::Concurrent).
//!
//! | A file that is | Is safe to copy from because | And consistent because |
//! |---|---|---|
//! | Leased | Writers wait | Writers wait |
//! | Read | A read cannot fault | Its stamp is the same before and after |
//! | Mapped with no lease | This user cannot write it, or asked for `Mapped` | (Checked only beforehand) |

mod mapping;
mod reading;

use std::collections::BTreeMap;
use std::sync::Arc;

use bedplate_base::error::{Error, Result, bail};
use bedplate_base::reading::Stamp;

use crate::cancellation::Cancellation;
use crate::file::{DataFile, changed_error};
use crate::leases::{Burst, Leased};
use crate::member::Mapped;
use crate::set::{Changes, FileSet};
use crate::slow_path::SlowPath;

/// Tries of a call whose files keep changing, under [`Changes::Tolerant`].
const MAX_ATTEMPTS: u32 = 8;

/// Fails unless the file with this number, which has a new stamp, still holds what is expected.
pub type Verify<'a> = &'a (dyn Fn(usize, &DataFile) -> Result<()> + Sync);

/// The files of a set, for the length of one call.
pub struct Access<'a> {
    pub(crate) set: &'a FileSet,
    verify: Verify<'a>,
    attempt: u32,
    /// False once an attempt has outlasted its leases.
    may_lease: bool,
    /// Joined at the first use of a mapping, so that a call that only reads keeps no writer waiting.
    burst: Option<Arc<Burst>>,
    /// The files that this call has mapped under the leases of `burst`, possibly repeated.
    leased: Vec<usize>,
    /// The files in use that a lease does not protect from every writer.
    checked: BTreeMap<usize, Checked>,
    has_had_leases: bool,
    saw_change: bool,
    pub(crate) slow_path: Option<SlowPath>,
}

struct Checked {
    stamp: Stamp,
    mapped: Option<Arc<Mapped>>,
}

impl FileSet {
    /// Runs `call`, which reads the files. It may be run again, and must then start afresh.
    #[inline]
    pub fn access<T>(
        &self,
        verify: Verify<'_>,
        mut call: impl FnMut(&mut Access<'_>) -> Result<T>,
    ) -> Result<T> {
        let (mut attempt, mut may_lease) = (1, true);
        loop {
            let mut access = Access {
                set: self,
                verify,
                attempt,
                may_lease,
                burst: None,
                leased: Vec::new(),
                checked: BTreeMap::new(),
                has_had_leases: false,
                saw_change: false,
                slow_path: None,
            };
            let outcome = call(&mut access);
            if access.check_leases().is_err() {
                may_lease = false;
            } else if access.saw_change && access.has_attempts_left() {
                attempt += 1;
            } else {
                if let Some(reason) = access.slow_path {
                    self.slow_calls.record(reason);
                }
                return outcome;
            }
        }
    }
}

impl Access<'_> {
    /// Makes [`Access::view`] give the bytes of `file`. False if they are to be read instead.
    #[inline]
    pub fn map(&mut self, file: usize) -> Result<bool> {
        if self.checked.is_empty() && self.protected(file).is_some() {
            if self.leased.last() != Some(&file) {
                self.leased.push(file);
            }
            return Ok(true);
        }
        self.map_for_first_time(file)
    }

    /// The bytes that `file` was recorded with, from [`Access::map`] until the next pause or read.
    /// At other times it may give none. A long copy calls [`Access::pause`] every so often.
    ///
    /// Without a lease, another process can change them, and a part that it cuts off raises SIGBUS.
    #[inline]
    pub fn view(&self, file: usize) -> &[u8] {
        self.mapped(file)
            .map_or(&[], |mapped| mapped.mapping.bytes())
    }

    /// Lets a waiting writer through, and then checks `cancellation`. That check may run the host's
    /// code, which could itself be waiting to write, so it is never made under a lease.
    pub fn pause(&mut self, cancellation: &Cancellation) -> Result<()> {
        self.check_leases()?;
        if let Some(burst) = self.burst.take() {
            for file in self.leased.drain(..) {
                let stamp = burst.get(file).expect("it was leased").stamp;
                let first = Checked {
                    stamp,
                    mapped: None,
                };
                self.checked.entry(file).or_insert(first).mapped = None;
            }
        }
        cancellation.check()
    }

    /// Fails if the call has lasted so long that its leases may be gone. It is then run again, and
    /// reads instead.
    #[inline]
    fn check_leases(&self) -> Result<()> {
        match &self.burst {
            Some(burst) if !burst.is_trusted() => bail!(Timeout, "the files' leases have run out"),
            _ => Ok(()),
        }
    }

    /// Fails if `file` is cut short, is not what was expected, or has changed during this call.
    pub fn check(&mut self, file: usize) -> Result<()> {
        if self.protected(file).is_some() && !self.checked.contains_key(&file) {
            return Ok(());
        }
        self.check_stamp(file)
    }

    /// The open file, for hints and probes. It has not been checked for this call.
    #[inline]
    pub fn descriptor(&self, file: usize) -> Result<Arc<DataFile>> {
        self.set.members[file].descriptor(&|open| (self.verify)(file, open))
    }

    /// What keeps the bytes of a mapped `file` in place after this call.
    pub(crate) fn hold(&self, file: usize) -> Option<(Arc<Mapped>, Option<Arc<Burst>>)> {
        Some((Arc::clone(self.mapped(file)?), self.burst.clone()))
    }

    #[inline]
    fn mapped(&self, file: usize) -> Option<&Arc<Mapped>> {
        let without_lease = self.checked.get(&file).and_then(|it| it.mapped.as_ref());
        without_lease.or_else(|| Some(&self.protected(file)?.mapped))
    }

    /// The lease on `file`, if nothing can change the file while that is held.
    #[inline]
    fn protected(&self, file: usize) -> Option<&Leased> {
        let leased = self.burst.as_ref()?.get(file)?;
        leased.stops_every_writer.then_some(leased)
    }

    fn has_attempts_left(&self) -> bool {
        match self.set.changes {
            Changes::Tolerant => self.attempt < MAX_ATTEMPTS,
            // A lease may be older than the call, and a touch in between is no fault.
            Changes::Strict | Changes::Concurrent => self.attempt == 1 && self.has_had_leases,
        }
    }

    fn check_stamp(&mut self, file: usize) -> Result<()> {
        let stamp = self.set.members[file].stamp(&|open| (self.verify)(file, open))?;
        self.note(file, stamp)
    }

    /// The stamp at which this call first saw `file`.
    pub(crate) fn first_stamp(&mut self, file: usize) -> Result<Stamp> {
        if !self.checked.contains_key(&file) {
            self.check_stamp(file)?;
        }
        Ok(self.checked[&file].stamp)
    }

    /// Records the stamp at which this call sees `file`. Fails if it has seen another version.
    fn note(&mut self, file: usize, stamp: Stamp) -> Result<()> {
        let leased = self.protected(file).map(|leased| leased.stamp);
        let first = Checked {
            stamp: leased.unwrap_or(stamp),
            mapped: None,
        };
        let first = self.checked.entry(file).or_insert(first).stamp;
        // A file that is appended to all the time would otherwise never be read.
        let is_growing = self.set.changes == Changes::Tolerant
            && !self.has_attempts_left()
            && stamp.identity == first.identity
            && stamp.length > first.length;
        match stamp.same_contents_as(&first) || is_growing || self.allows_write(&first, &stamp) {
            true => Ok(()),
            false => Err(self.changed(file)),
        }
    }

    /// Whether a call may go on with a file that has been written between two stamps.
    fn allows_write(&self, before: &Stamp, after: &Stamp) -> bool {
        self.set.changes == Changes::Concurrent && before.identity == after.identity
    }

    #[cold]
    fn changed(&mut self, file: usize) -> Error {
        self.saw_change = true;
        // A lease stops no rename or touch, so its stamp may be the one that is out of date.
        self.set.bursts.end();
        changed_error(self.set.members[file].record.path())
    }
}
