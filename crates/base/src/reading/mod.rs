//! System calls for reading files: rings, mappings, leases and page-cache queries.

mod atomic_memory;
mod file;
pub(crate) mod file_system;
mod lease;
mod mapping;
mod memory;
mod page_cache;
mod ring;
mod scratch;
mod stamp;
mod vectored;

pub use atomic_memory::AtomicMemory;
pub use file::{DirectFile, descriptor_limit, may_write, open, open_direct, reopen};
pub use file_system::{FileSystem, is_in_memory};
pub use lease::{Lease, LeaseHolder, LeaseListener, LeaseRefusal, lease_break_time};
pub use mapping::{BLOCK_BYTES, Mapping, fetch_block};
pub use memory::memory_limit;
pub use page_cache::{
    Probe, advise_random, can_trust_mapping, evict, fetched_bytes, probe, probe_by_timing,
    will_need,
};
pub use ring::{Reads, Ring};
pub use scratch::Scratch;
pub use stamp::Stamp;
pub use vectored::{MAX_SEGMENTS, Segment, read_cached, read_fully};
