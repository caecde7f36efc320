//! The ways to read, and the record of what they did.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

/// A way to get bytes out of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Copies from a long-lived mapping.
    Mapped,
    /// io_uring through the page cache. Becomes `Pread` where rings are refused.
    Ring,
    /// `O_DIRECT`, through io_uring or else on threads. Becomes `Ring` where that flag is refused.
    Direct,
    /// Ordinary reads, on several threads when they have to wait.
    Pread,
}

impl Backend {
    const ALL: [Self; 4] = [Self::Mapped, Self::Ring, Self::Direct, Self::Pread];
}

/// The user's choice of back end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IoMode {
    /// Chosen for each batch, from what is cached.
    #[default]
    Auto,
    /// Always this one, or its fallback.
    Forced(Backend),
}

impl IoMode {
    /// False for the modes that promise never to map the file.
    pub(crate) const fn may_map(self) -> bool {
        matches!(self, Self::Auto | Self::Forced(Backend::Mapped))
    }
}

/// What a batch, or a series of them, asked of the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IoStats {
    /// The back end that really ran, after any fallback. `None` if there was nothing to read.
    pub backend: Option<Backend>,
    /// Reads issued. Copying from a mapping issues none.
    pub requests: u64,
    /// Bytes that the reads covered, gaps and alignment included, or bytes copied from a mapping.
    pub bytes: u64,
}

impl IoStats {
    /// `bytes` copied from a mapping.
    pub const fn mapped(bytes: usize) -> Self {
        Self {
            backend: Some(Backend::Mapped),
            requests: 0,
            bytes: bytes as u64,
        }
    }

    #[inline]
    pub(crate) fn add_read(&mut self, bytes: usize) {
        self.requests += 1;
        self.bytes += bytes as u64;
    }
}

/// Running totals of [`IoStats`]. Any thread writes them. Relaxed: no other data depends on them.
#[derive(Debug, Default)]
pub struct Counters {
    /// One more than the latest back end's index in `Backend::ALL`; zero before the first batch.
    latest: AtomicU8,
    requests: AtomicU64,
    bytes: AtomicU64,
}

impl Counters {
    /// Adds one batch.
    #[inline]
    pub fn record(&self, stats: IoStats) {
        if let Some(backend) = stats.backend {
            self.latest.store(backend as u8 + 1, Ordering::Relaxed);
        }
        if stats.requests > 0 {
            self.requests.fetch_add(stats.requests, Ordering::Relaxed);
        }
        self.bytes.fetch_add(stats.bytes, Ordering::Relaxed);
    }

    /// The totals so far, with the latest back end.
    pub fn totals(&self) -> IoStats {
        let index = self.latest.load(Ordering::Relaxed).checked_sub(1);
        IoStats {
            backend: index.map(|index| Backend::ALL[usize::from(index)]),
            requests: self.requests.load(Ordering::Relaxed),
            bytes: self.bytes.load(Ordering::Relaxed),
        }
    }
}
