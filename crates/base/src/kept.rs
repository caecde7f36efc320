//! Descriptors that the library keeps between calls, with no handle of the user's behind them.
//!
//! The host cannot know of them. It may close them, as a daemon does with all that it has, and get
//! the same numbers for files of its own. `fstat` cannot tell: all inotify instances have one
//! inode, and so do all rings on old kernels. So ours carry a mark that goes when they are closed.

use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard};

use crate::fork::{PerProcess, lock};

// The libc crate lacks these. They are the same on every architecture that Rust supports.
const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;
/// The mark is the signal for asynchronous I/O. No program would choose this one, which cannot be
/// caught. It is never sent, since these descriptors have neither `O_ASYNC` nor an owner.
const MARK: libc::c_int = libc::SIGSTOP;

/// How many kept descriptors have had each number. A closed one's may pass to another of ours.
fn uses_of_numbers() -> MutexGuard<'static, BTreeMap<RawFd, u64>> {
    static USES: PerProcess<Mutex<BTreeMap<RawFd, u64>>> = PerProcess::new();
    lock(USES.get_or_init(Mutex::default))
}

/// The owner of a descriptor. If the host has closed that, dropping this leaks the owner.
pub(crate) struct Kept<T: AsRawFd> {
    owner: ManuallyDrop<T>,
    use_of_number: u64,
}

impl<T: AsRawFd> Kept<T> {
    /// Marks the descriptor that `owner` has just opened.
    pub fn new(owner: T) -> io::Result<Self> {
        let number = owner.as_raw_fd();
        // Counted first, so that whoever sees the new mark also sees the new count.
        let use_of_number = *uses_of_numbers()
            .entry(number)
            .and_modify(|uses| *uses += 1)
            .or_insert(1);
        // SAFETY: the descriptor is open, and the command takes an integer.
        if unsafe { libc::fcntl(number, F_SETSIG, MARK) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            owner: ManuallyDrop::new(owner),
            use_of_number,
        })
    }

    /// False once the host has closed the descriptor. One cheap system call.
    pub fn is_ours(&self) -> bool {
        let number = self.owner.as_raw_fd();
        // SAFETY: the command takes no argument and changes nothing, whoever has the number.
        let is_marked = unsafe { libc::fcntl(number, F_GETSIG) } == MARK;
        is_marked && uses_of_numbers().get(&number) == Some(&self.use_of_number)
    }

    /// The owner, or `EBADF` once the host has closed the descriptor.
    pub fn get(&mut self) -> io::Result<&mut T> {
        match self.is_ours() {
            true => Ok(&mut self.owner),
            false => Err(io::Error::from_raw_os_error(libc::EBADF)),
        }
    }

    /// [`Kept::get`] for an owner that threads share.
    pub fn shared(&self) -> io::Result<&T> {
        match self.is_ours() {
            true => Ok(&self.owner),
            false => Err(io::Error::from_raw_os_error(libc::EBADF)),
        }
    }
}

impl<T: AsRawFd> Drop for Kept<T> {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::FromRawFd;

    use super::*;

    /// Closes `number` and gives it to a new file, with no gap in which another test could take it.
    fn reuse(number: RawFd) -> File {
        let new = tempfile::tempfile().unwrap();
        // SAFETY: whatever had the number is a `Kept`, which gives it up.
        unsafe {
            assert_eq!(libc::dup2(new.as_raw_fd(), number), number);
            File::from_raw_fd(number)
        }
    }

    #[test]
    fn a_number_that_has_passed_to_the_host_or_to_another_of_ours_is_left_alone() {
        let mut first = Kept::new(tempfile::tempfile().unwrap()).unwrap();
        let number = first.get().unwrap().as_raw_fd();
        let reused = reuse(number);
        assert!(first.get().is_err());

        let second = Kept::new(reused).unwrap();
        assert!(!first.is_ours());
        drop(first);
        assert!(second.is_ours());

        let hosts = reuse(number);
        drop(second);
        hosts.metadata().unwrap();
    }
}
