//! Mapping a file for a call: under a lease, or without one where that is safe or was asked for.

use std::sync::Arc;

use bedplate_base::error::Result;
use bedplate_base::reading::{FileSystem, Lease, LeaseHolder, LeaseRefusal, Stamp};

use super::{Access, Checked};
use crate::backend::{Backend, IoMode};
use crate::descriptors;
use crate::file::DataFile;
use crate::leases::{Burst, Leased};
use crate::member::{Mapped, Refusal};
use crate::slow_path::SlowPath;

impl Access<'_> {
    pub(super) fn map_for_first_time(&mut self, file: usize) -> Result<bool> {
        match self.set.mode {
            IoMode::Auto => {}
            IoMode::Forced(Backend::Mapped) => {
                return self.map_without_lease(file)?.map(|()| true);
            }
            IoMode::Forced(_) => return Ok(false),
        }
        if self.burst.is_none() && self.may_lease {
            self.burst = self.set.bursts.join();
        }
        let is_leased = |burst: &Arc<Burst>| burst.get(file).is_some();
        let refusal = match self.burst.as_ref().is_some_and(is_leased) {
            true => None,
            false => self.lease(file)?,
        };
        if self.burst.as_ref().is_some_and(is_leased) && self.leased.last() != Some(&file) {
            self.leased.push(file);
            self.has_had_leases = true;
        }
        let refusal = match (refusal, self.protected(file)) {
            (Some(reason), _) => Some(reason),
            (None, Some(leased)) if self.checked.contains_key(&file) => {
                self.note(file, leased.stamp).map(|()| None)?
            }
            (None, Some(_)) => None,
            (None, None) => self
                .map_without_lease(file)?
                .err()
                .map(|_| SlowPath::Shortage),
        };
        self.slow_path = refusal.or(self.slow_path);
        Ok(refusal.is_none())
    }

    /// Checks `file`, and maps it for this call. The inner error is a refusal to map it.
    fn map_without_lease(&mut self, file: usize) -> Result<Result<()>> {
        if self
            .checked
            .get(&file)
            .is_some_and(|it| it.mapped.is_some())
        {
            return Ok(Ok(()));
        }
        let stamp = self.first_stamp(file)?;
        let mapped = match self.mapping_at(file, &stamp)? {
            Ok(mapped) => Some(mapped),
            Err(refusal) => return Ok(Err(refusal)),
        };
        // A lease on the file that had this name before protects nothing.
        let leased = self.burst.as_ref().and_then(|burst| burst.get(file));
        if leased.is_some_and(|leased| leased.stamp.identity != stamp.identity) {
            return Err(self.changed(file));
        }
        self.checked.insert(file, Checked { stamp, mapped });
        Ok(Ok(()))
    }

    /// A mapping of the file that has `stamp`. The inner error is a refusal to map it.
    fn mapping_at(&mut self, file: usize, stamp: &Stamp) -> Result<Result<Arc<Mapped>>> {
        let member = &self.set.members[file];
        if let Some(mapped) = member.mapped().filter(|mapped| mapped.shows(stamp)) {
            return Ok(Ok(mapped));
        }
        match member.map(&|open| (self.verify)(file, open))? {
            Ok(mapped) if !(mapped.shows(stamp) || self.allows_write(stamp, &mapped.stamp)) => {
                Err(self.changed(file))
            }
            outcome => Ok(outcome),
        }
    }

    /// Tries to add a lease on `file` to the burst. Returns the reason if it must not be mapped.
    #[cold]
    fn lease(&mut self, file: usize) -> Result<Option<SlowPath>> {
        let member = &self.set.members[file];
        let verify = self.verify;
        let verify = &|open: &DataFile| verify(file, open);
        if let Some(refusal) = member.recent_refusal()
            && refusal.stamp == self.first_stamp(file)?
        {
            return Ok(refusal.reason);
        }
        let file_system = match member.mapped() {
            Some(mapped) => mapped.file_system,
            None => match member.map(verify)? {
                Ok(mapped) => mapped.file_system,
                Err(_) => return Ok(Some(SlowPath::Shortage)),
            },
        };
        let refusal = match self.take_lease(file, file_system) {
            Ok((lease, stamp, descriptor)) => {
                if !member.verify_at(stamp, verify)?.same_contents_as(&stamp) {
                    return Err(self.changed(file));
                }
                let Ok(mapped) = self.mapping_at(file, &stamp)? else {
                    return Ok(Some(SlowPath::Shortage));
                };
                let leased = Leased {
                    mapped,
                    stamp,
                    stops_every_writer: file_system != FileSystem::Other,
                    _lease: lease,
                    _descriptor: descriptor,
                };
                self.burst.as_ref().map(|burst| burst.insert(file, leased));
                return self.check_leases().map(|()| None);
            }
            Err(refusal) => refusal,
        };
        let reason = match refusal {
            LeaseRefusal::Busy if file_system != FileSystem::Other => {
                return Ok(Some(SlowPath::OpenForWriting));
            }
            LeaseRefusal::Unavailable => SlowPath::Shortage,
            LeaseRefusal::NotOwner => SlowPath::NotOwner,
            LeaseRefusal::Busy | LeaseRefusal::Unsupported => SlowPath::NoLease,
        };
        // Taken first, so that a later chmod makes the answer out of date.
        let stamp = member.stamp(verify)?;
        let reason = member.may_be_written().then_some(reason);
        if reason != Some(SlowPath::Shortage) {
            member.remember(Refusal { stamp, reason });
        }
        Ok(reason)
    }

    pub(crate) fn take_lease(
        &mut self,
        file: usize,
        file_system: FileSystem,
    ) -> Result<(Lease, Stamp, Option<descriptors::Permit>), LeaseRefusal> {
        let unavailable = LeaseRefusal::Unavailable;
        let (holder, descriptor) = match file_system {
            FileSystem::Local => (LeaseHolder::Page, None),
            _ => {
                let permit = descriptors::leases().take(1).ok_or(unavailable)?;
                (LeaseHolder::Descriptor, Some(permit))
            }
        };
        if self.burst.is_none() && self.may_lease {
            self.burst = self.set.bursts.join_or_start(self.set.members.len()).ok();
        }
        let listener = self.burst.as_ref().ok_or(unavailable)?.listener;
        let member = &self.set.members[file];
        let open = member.if_open();
        let describe = || member.describe_again(open.as_deref());
        let (lease, stamp) = Lease::take(describe, holder, listener)?;
        Ok((lease, stamp, descriptor))
    }
}
