//! One descriptor that tells an event loop which of its watches have fired.

use std::collections::{HashSet, VecDeque};
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex, Weak};

use self::system::Flag;
use crate::error::{Error, Result};
use crate::fork::{PerProcess, lock};

/// The keys of the watches that have fired. A forked child starts with none, and with a descriptor
/// of its own.
#[derive(Default)]
pub struct ReadySet(PerProcess<Arc<Mutex<Ready>>>);

#[derive(Default)]
struct Ready {
    /// Oldest first, each once.
    keys: VecDeque<u64>,
    members: HashSet<u64>,
    /// Raised while there are keys.
    flag: Option<Flag>,
}

/// A key in a set.
#[derive(Clone)]
pub struct Ticket {
    set: Weak<Mutex<Ready>>,
    key: u64,
}

impl ReadySet {
    /// What a watch needs to make `key` ready here.
    pub fn ticket(&self, key: u64) -> Ticket {
        let set = Arc::downgrade(self.ready());
        Ticket { set, key }
    }

    /// A descriptor that is readable while keys are ready. If the host has closed the last one,
    /// this is a new one.
    pub fn descriptor(&self) -> Result<RawFd> {
        let mut ready = lock(self.ready());
        if let Some(Ok(number)) = ready.flag.as_ref().map(Flag::number) {
            return Ok(number);
        }
        let failed = |cause| Error::os("cannot make a descriptor for an event loop", cause);
        let flag = Flag::new().map_err(failed)?;
        if !ready.keys.is_empty() {
            flag.raise();
        }
        ready.flag.insert(flag).number().map_err(failed)
    }

    /// Removes up to `limit` keys, oldest first. Fails if the host has closed the descriptor.
    pub fn take(&self, limit: usize) -> Result<Vec<u64>> {
        let mut ready = lock(self.ready());
        let count = limit.min(ready.keys.len());
        if let Some(flag) = &ready.flag {
            match count > 0 && count == ready.keys.len() {
                true => flag.lower(),
                false => flag.number().map(drop),
            }
            .map_err(|cause| {
                Error::os("the set's descriptor has been closed", cause).advise("ask for a new one")
            })?;
        }
        let keys: Vec<u64> = ready.keys.drain(..count).collect();
        for key in &keys {
            ready.members.remove(key);
        }
        Ok(keys)
    }

    fn ready(&self) -> &Arc<Mutex<Ready>> {
        self.0.get_or_init(Arc::default)
    }
}

impl Ticket {
    pub(super) fn make_ready(&self) {
        let Some(set) = self.set.upgrade() else {
            return;
        };
        let mut ready = lock(&set);
        if ready.members.insert(self.key) {
            ready.keys.push_back(self.key);
            if let (Some(flag), 1) = (&ready.flag, ready.keys.len()) {
                flag.raise();
            }
        }
    }

    /// Whether its set is gone.
    pub(super) fn is_void(&self) -> bool {
        self.set.strong_count() == 0
    }
}

impl PartialEq for Ticket {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.set.ptr_eq(&other.set)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io::{self, Read, Write};
    use std::os::fd::{AsRawFd, FromRawFd, RawFd};

    use crate::kept::Kept;

    /// A descriptor that is readable while it is raised.
    pub struct Flag(Kept<File>);

    impl Flag {
        pub fn new() -> io::Result<Self> {
            // SAFETY: the call takes no pointers.
            match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
                ..0 => Err(io::Error::last_os_error()),
                // SAFETY: the descriptor is new, and nothing else owns it.
                number => Kept::new(unsafe { File::from_raw_fd(number) }).map(Self),
            }
        }

        pub fn number(&self) -> io::Result<RawFd> {
            self.0.shared().map(File::as_raw_fd)
        }

        /// It can fail only if the host has closed the descriptor, which the next call reports.
        pub fn raise(&self) {
            let _ = (self.0.shared()).and_then(|mut file| file.write(&1_u64.to_ne_bytes()));
        }

        pub fn lower(&self) -> io::Result<()> {
            // It is empty already if the host has read it.
            let _ = self.0.shared()?.read(&mut [0; 8]);
            Ok(())
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io::{self, Read, Write};
    use std::os::fd::{AsRawFd, RawFd};
    use std::os::unix::net::UnixStream;

    /// A descriptor that is readable while it is raised, and the end that raises it.
    pub struct Flag(UnixStream, UnixStream);

    impl Flag {
        pub fn new() -> io::Result<Self> {
            let (polled, other) = UnixStream::pair()?;
            polled.set_nonblocking(true)?;
            Ok(Self(polled, other))
        }

        pub fn number(&self) -> io::Result<RawFd> {
            Ok(self.0.as_raw_fd())
        }

        pub fn raise(&self) {
            let _ = (&self.1).write(&[0]);
        }

        pub fn lower(&self) -> io::Result<()> {
            let _ = (&self.0).read(&mut [0]);
            Ok(())
        }
    }
}
