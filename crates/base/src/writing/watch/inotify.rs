//! The kernel's reports of changes in folders. Elsewhere than on Linux there are none.

/// How much the kernel reports about a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Coverage {
    /// A local file system: every file that is created, renamed into place or closed.
    Complete,
    /// Perhaps nothing: the writer may be on another machine.
    Unreliable,
}

/// The kernel's number for a watched folder, whatever path leads to it.
pub type FolderId = i32;

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Event<'a> {
    /// This name in the folder was created, renamed into place or closed after writing.
    Name(FolderId, &'a [u8]),
    /// The folder itself was moved, removed or unmounted, or is no longer watched.
    Folder(FolderId),
    /// The kernel's queue was full, and it has dropped events.
    Overflow,
}

pub use system::Inotify;

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::CString;
    use std::fs::File;
    use std::io::{self, Read};
    use std::mem::offset_of;
    use std::os::fd::{AsRawFd, FromRawFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::ptr;
    use std::time::Duration;

    use libc::inotify_event;

    use crate::kept::Kept;
    use crate::reading::file_system::file_system_type;
    use crate::writing::watch::inotify::{Coverage, Event, FolderId};

    const EVENTS: u32 = libc::IN_CREATE
        | libc::IN_MOVED_TO
        | libc::IN_CLOSE_WRITE
        | libc::IN_DELETE_SELF
        | libc::IN_MOVE_SELF
        | libc::IN_EXCL_UNLINK
        | libc::IN_ONLYDIR;

    /// File systems that only this kernel writes to. Any other may be shared between machines.
    const LOCAL_FILE_SYSTEMS: [u32; 8] = [
        libc::BTRFS_SUPER_MAGIC as u32,
        libc::EXT4_SUPER_MAGIC as u32,
        libc::F2FS_SUPER_MAGIC as u32,
        libc::OVERLAYFS_SUPER_MAGIC as u32,
        libc::TMPFS_MAGIC as u32,
        0x5846_5342, // XFS
        0x2fc1_2fc1, // ZFS
        0xca45_1a4e, // bcachefs
    ];

    /// Every call fails with `EBADF` once the host has closed the descriptor.
    pub struct Inotify(Kept<File>);

    impl Inotify {
        pub fn new() -> Option<Self> {
            // SAFETY: the call takes no pointers.
            let descriptor = unsafe { libc::inotify_init1(libc::IN_CLOEXEC | libc::IN_NONBLOCK) };
            // SAFETY: the descriptor is new, and nothing else owns it.
            let events = (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })?;
            Kept::new(events).ok().map(Self)
        }

        /// Starts watching `folder`, unless it is watched already.
        pub fn watch(&self, folder: &Path) -> io::Result<FolderId> {
            let folder = CString::new(folder.as_os_str().as_bytes())?;
            let descriptor = self.0.shared()?.as_raw_fd();
            // Without IN_MASK_ADD, the kernel clears an existing watch's mask for a moment.
            let mask = EVENTS | libc::IN_MASK_ADD;
            // SAFETY: `folder` ends with a NUL and outlives the call.
            match unsafe { libc::inotify_add_watch(descriptor, folder.as_ptr(), mask) } {
                ..0 => Err(io::Error::last_os_error()),
                id => Ok(id),
            }
        }

        pub fn unwatch(&self, id: FolderId) {
            if let Ok(events) = self.0.shared() {
                // SAFETY: the call takes no pointers.
                unsafe { libc::inotify_rm_watch(events.as_raw_fd(), id) };
            }
        }

        /// `None` if that cannot be found out now.
        pub fn coverage(folder: &Path) -> Option<Coverage> {
            let folder = CString::new(folder.as_os_str().as_bytes()).ok()?;
            // SAFETY: `folder` ends with a NUL, and `info` is a valid place for the result.
            let kind = file_system_type(|info| unsafe { libc::statfs(folder.as_ptr(), info) })?;
            Some(match LOCAL_FILE_SYSTEMS.contains(&kind) {
                true => Coverage::Complete,
                false => Coverage::Unreliable,
            })
        }

        /// Waits up to `timeout` for events, and hands over a batch of them.
        pub fn read(&self, timeout: Duration, handle: impl FnMut(Event<'_>)) -> io::Result<()> {
            let mut request = libc::pollfd {
                fd: self.0.shared()?.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            };
            let timeout = libc::timespec {
                tv_sec: timeout.as_secs() as _,
                tv_nsec: timeout.subsec_nanos() as _,
            };
            let mut records = [0; 4096];
            // SAFETY: both structs outlive the call, and a null mask leaves signals as they are.
            let length = match unsafe { libc::ppoll(&mut request, 1, &timeout, ptr::null()) } {
                0 => Ok(0),
                1 => self.0.shared()?.read(&mut records),
                _ => Err(io::Error::last_os_error()),
            };
            match length {
                Ok(length) => parse(&records[..length], handle),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
            Ok(())
        }
    }

    /// The kernel never splits a record between two reads.
    fn parse(mut records: &[u8], mut handle: impl FnMut(Event<'_>)) {
        const FIXED_PART: usize = size_of::<inotify_event>();
        while let Some((fixed, rest)) = records.split_first_chunk::<FIXED_PART>() {
            let field = |offset| bytemuck::pod_read_unaligned::<u32>(&fixed[offset..][..4]);
            let id = field(offset_of!(inotify_event, wd)).cast_signed();
            let (padded, rest) = rest.split_at(field(offset_of!(inotify_event, len)) as usize);
            handle(match padded.split(|&byte| byte == 0).next() {
                _ if field(offset_of!(inotify_event, mask)) & libc::IN_Q_OVERFLOW != 0 => {
                    Event::Overflow
                }
                None | Some([]) => Event::Folder(id),
                Some(name) => Event::Name(id, name),
            });
            records = rest;
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::path::Path;
    use std::time::Duration;

    use crate::writing::watch::inotify::{Coverage, Event, FolderId};

    /// There is never one, so every waiter is polled.
    pub enum Inotify {}

    impl Inotify {
        pub fn new() -> Option<Self> {
            None
        }

        pub fn watch(&self, _: &Path) -> io::Result<FolderId> {
            match *self {}
        }

        pub fn unwatch(&self, _: FolderId) {}

        pub fn coverage(_: &Path) -> Option<Coverage> {
            None
        }

        pub fn read(&self, _: Duration, _: impl FnMut(Event<'_>)) -> io::Result<()> {
            match *self {}
        }
    }
}
