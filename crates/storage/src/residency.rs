//! Sampling the page cache.

use std::sync::atomic::Ordering;

use bedplate_base::reading::{self, Mapping, Probe};

use crate::file::DataFile;
use crate::row_cache::spread;

/// One item in this many is probed, so that probing costs a few percent of copying.
const ITEMS_PER_PROBE: usize = 128;
const MIN_PROBES: usize = 8;
/// Enough to notice the few percent of misses at which faulting becomes slower than reading.
const MAX_PROBES: usize = 64;

impl DataFile {
    /// Whether a few of `count` items are all cached, where `offset_of(i)` is a byte of item `i`.
    pub(crate) fn seems_cached(&self, count: usize, offset_of: impl Fn(usize) -> u64) -> bool {
        let probes = (count / ITEMS_PER_PROBE).clamp(MIN_PROBES, MAX_PROBES);
        let offsets = self.sample_indices(count, probes).map(&offset_of);
        let file = self.descriptor();
        let by_reading = all_hit(offsets.clone().map(|offset| reading::probe(file, offset)));
        by_reading.unwrap_or_else(|| self.seems_cached_without_reading(offsets))
    }

    /// Whether the page at `offset` is cached.
    pub(crate) fn is_cached_at(&self, offset: u64) -> bool {
        self.seems_cached(1, |_| offset)
    }

    /// Up to `probes` numbers below `count`. Any first few of them are spread over the whole range.
    ///
    /// Each call gives new ones: a probe caches its page, so asking again would prove nothing.
    fn sample_indices(&self, count: usize, probes: usize) -> impl Iterator<Item = usize> + Clone {
        let first = self
            .samples_taken
            .fetch_add(probes as u64, Ordering::Relaxed);
        (0..probes.min(count)).map(move |step| {
            if count <= probes {
                return step;
            }
            spread(first + step as u64, count)
        })
    }

    fn seems_cached_without_reading(&self, offsets: impl Iterator<Item = u64>) -> bool {
        if reading::is_in_memory(self.descriptor()) {
            return true;
        }
        // Only asked about, never touched, so it needs no lease.
        let trusted = self.mode().may_map() && reading::can_trust_mapping(self.descriptor());
        let mapping = trusted.then(|| Mapping::new(self.descriptor(), self.length()));
        let probe = |offset| match &mapping {
            Some(Ok(mapping)) if mapping.is_resident(offset as usize) => Probe::Hit,
            Some(Ok(_)) => Probe::Miss,
            _ => reading::probe_by_timing(self.descriptor(), offset),
        };
        all_hit(offsets.map(probe)).unwrap_or(false)
    }
}

/// Whether the page cache could hold `bytes`, within any cgroup's limit.
pub(crate) fn fits_in_memory(bytes: u64) -> bool {
    bytes <= reading::memory_limit()
}

/// Stops at the first miss. `None` if the probes are refused.
fn all_hit(mut probes: impl Iterator<Item = Probe>) -> Option<bool> {
    let fetched_before = reading::fetched_bytes();
    match probes.find(|&probe| probe != Probe::Hit) {
        Some(Probe::Refused) => None,
        Some(_) => Some(false),
        // A page that arrived before its probe returned was a miss all the same.
        None => Some(reading::fetched_bytes() <= fetched_before),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::{fs, iter};

    use bedplate_base::cpu::PAGE;

    use super::*;

    #[test]
    fn a_hit_for_which_the_disk_was_read_is_a_miss() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(file.path(), [1; PAGE]).unwrap();
        let mut buffer = vec![0; 2 * PAGE];
        let start = buffer.as_ptr().align_offset(PAGE);
        let direct = reading::open_direct(file.as_file(), file.path()).unwrap();
        let mut read_the_disk = || {
            let page = &mut buffer[start..][..PAGE];
            direct.as_ref()?.file.read_exact_at(page, 0).ok()?;
            Some(Probe::Hit)
        };
        let counted = || {
            let counts = fs::read_to_string("/proc/thread-self/io").unwrap_or_default();
            let line = counts.lines().find(|line| line.starts_with("read_bytes"));
            line.map(str::to_owned)
        };
        let before = counted();
        if read_the_disk().is_none() || counted() == before {
            return bedplate_base::report_skip!("no reads of a disk are counted");
        }
        for fetched in 0..=8 {
            let probes = iter::from_fn(&mut read_the_disk).take(fetched);
            let probes = probes.chain([Probe::Hit; 8]).take(8);
            assert_eq!(all_hit(probes), Some(fetched == 0), "{fetched}");
        }
    }
}
