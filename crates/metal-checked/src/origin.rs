//! Where an uninitialised value came from.
//!
//! Reading one is no fault in itself: TVM's reductions shuffle lanes that they then discard. It
//! becomes one when the value decides a branch or an address, or is stored in a buffer.

use bedplate_metal_language::ir::MAX_GROUP_THREADS;
use multiversion::multiversion;

const THREAD_BITS: u32 = MAX_GROUP_THREADS.ilog2();

/// The most steps that a [`Site`] can tell apart, leaving room for the two special origins.
pub const MAX_STEPS: usize = (1 << (u32::BITS - THREAD_BITS)) - 2;

/// One step as one thread ran it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site(u32);

impl Site {
    #[inline]
    pub const fn new(step: usize, thread: usize) -> Self {
        Self(((step as u32) << THREAD_BITS) | thread as u32)
    }

    #[inline]
    pub fn step(self) -> usize {
        (self.0 >> THREAD_BITS) as usize
    }

    #[inline]
    pub fn thread(self) -> usize {
        (self.0 % MAX_GROUP_THREADS) as usize
    }
}

/// For an uninitialised value, the site that first read the unwritten memory that it depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(u32);

impl Origin {
    pub const INITIALISED: Self = Self(0);
    /// Kept only in memory. Reading it gives the origin of that read.
    pub const UNWRITTEN: Self = Self(u32::MAX);

    #[inline]
    pub fn at(site: Site) -> Self {
        Self(site.0 + 1)
    }

    /// What `site` gets by reading a cell with this origin.
    #[inline]
    pub fn read_at(self, site: Site) -> Self {
        if self == Self::UNWRITTEN {
            Self::at(site)
        } else {
            self
        }
    }

    /// The origin of a value that depends on both.
    #[inline]
    pub fn or(self, other: Self) -> Self {
        if self == Self::INITIALISED {
            other
        } else {
            self
        }
    }

    /// Initialised only if both are, and otherwise meaningless. It costs less than [`Self::or`].
    #[inline(always)]
    pub fn blend(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// `None` for an initialised value.
    #[inline]
    pub fn site(self) -> Option<Site> {
        self.0.checked_sub(1).map(Site)
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub fn any_uninitialised(origins: &[Origin]) -> bool {
    let origins = origins.iter().copied();
    origins.fold(Origin::INITIALISED, Origin::blend) != Origin::INITIALISED
}
