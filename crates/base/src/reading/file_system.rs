//! What kind of file system a file is on.

use std::fs::File;

/// The kinds that differ in how a file can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    /// Every write goes through this kernel: ext4, XFS, Btrfs, F2FS, ZFS and tmpfs.
    Local,
    /// overlayfs. The first write to a file of a lower layer copies it, and an older mapping goes
    /// on showing the original.
    Overlay,
    /// Any other. Another machine or a FUSE server may change it.
    Other,
}

const TMPFS: u32 = 0x0102_1994;

impl FileSystem {
    /// The one that `file` is on.
    pub fn of(file: &File) -> Self {
        const EXT4: u32 = 0xEF53;
        const XFS: u32 = 0x5846_5342;
        const BTRFS: u32 = 0x9123_683E;
        const F2FS: u32 = 0xF2F5_2010;
        const ZFS: u32 = 0x2FC1_2FC1;
        const OVERLAYFS: u32 = 0x794C_7630;
        match magic_number(file) {
            Some(EXT4 | XFS | BTRFS | F2FS | ZFS | TMPFS) => Self::Local,
            Some(OVERLAYFS) => Self::Overlay,
            _ => Self::Other,
        }
    }
}

/// Whether the file lives on tmpfs, and so has no disk behind it.
pub fn is_in_memory(file: &File) -> bool {
    magic_number(file) == Some(TMPFS)
}

/// The `f_type` that `query` fills in. The field's width and sign differ between targets.
#[cfg(target_os = "linux")]
pub(crate) fn file_system_type(
    query: impl FnOnce(*mut libc::statfs) -> libc::c_int,
) -> Option<u32> {
    let mut info = std::mem::MaybeUninit::zeroed();
    // SAFETY: all zeros is a valid `statfs`, and so is what the kernel writes over them.
    (query(info.as_mut_ptr()) == 0).then(|| unsafe { info.assume_init() }.f_type as u32)
}

#[cfg(target_os = "linux")]
pub(crate) fn magic_number(file: &File) -> Option<u32> {
    use std::os::fd::AsRawFd;

    // SAFETY: the descriptor is open, and `info` is a valid place for the result.
    file_system_type(|info| unsafe { libc::fstatfs(file.as_raw_fd(), info) })
}

#[cfg(not(target_os = "linux"))]
fn magic_number(_file: &File) -> Option<u32> {
    None
}
