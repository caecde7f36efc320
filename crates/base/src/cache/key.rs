//! The name of an entry, and the checksum that ties its contents to that name.

use xxhash_rust::xxh3::Xxh3;

const HASH_DIGITS: usize = 32;
/// Of every file that is named after a key: an entry, the source of a failed build, and a lock.
/// Eviction removes no others.
const EXTENSIONS: [&str; 6] = ["so", "ll", "pch", "txt", "cpp", "lock"];

/// Identifies an entry by a hash of everything that decides what its build gives.
#[derive(Debug)]
pub struct Key {
    hash: String,
    extension: &'static str,
}

impl Key {
    /// The key of the file that is made from `inputs`, whose name ends in `extension`.
    pub fn new(inputs: &[&[u8]], extension: &'static str) -> Self {
        let hash = format!("{:0HASH_DIGITS$x}", hash(inputs));
        Self { hash, extension }
    }

    pub(super) fn entry_name(&self) -> String {
        self.file_name(self.extension)
    }

    pub(super) fn file_name(&self, extension: &str) -> String {
        debug_assert!(EXTENSIONS.contains(&extension), "it would never be evicted");
        format!("{}.{extension}", self.hash)
    }

    /// It covers the key too, so that an entry that was given another's name fails it.
    pub(super) fn checksum(&self, contents: &[u8]) -> [u8; 16] {
        hash(&[self.hash.as_bytes(), contents]).to_le_bytes()
    }
}

/// Whether some key has a file of this name.
pub(super) fn is_file_name(name: &str) -> bool {
    name.split_once('.').is_some_and(|(hash, extension)| {
        hash.len() == HASH_DIGITS
            && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
            && EXTENSIONS.contains(&extension)
    })
}

fn hash(parts: &[&[u8]]) -> u128 {
    let mut hasher = Xxh3::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part);
    }
    hasher.digest128()
}
