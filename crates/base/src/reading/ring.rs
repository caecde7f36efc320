//! Many reads in flight from one thread, through io_uring.

pub use implementation::{Reads, Ring};

#[cfg(target_os = "linux")]
mod implementation {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::time::Duration;

    use io_uring::{IoUring, opcode, types};

    use crate::fork::Generation;
    use crate::kept::Kept;
    use crate::reading::Segment;

    /// A queue of reads, for one thread at a time. A forked child must neither use nor drop it.
    ///
    /// Nothing is registered with the kernel, so a ring needs no locked memory.
    pub struct Ring(Kept<IoUring>);

    impl Ring {
        /// A ring for up to `depth` reads. Fails where io_uring is missing or denied.
        pub fn new(depth: usize) -> io::Result<Self> {
            let mut builder = IoUring::builder();
            builder.dontfork();
            // Linux 5.19 can leave the thread alone until it asks for its completions.
            let cooperative = builder.clone().setup_coop_taskrun().build(depth as u32);
            let queues = cooperative.or_else(|_| builder.build(depth as u32))?;
            Kept::new(queues).map(Self)
        }

        /// Starts a series of reads. Fails once the host has closed the descriptor, or if the last
        /// series left reads unsubmitted, since their memory is no longer promised.
        pub fn begin(&mut self) -> io::Result<Reads<'_>> {
            let ring = self.0.get()?;
            if !ring.submission().is_empty() {
                return Err(io::ErrorKind::ResourceBusy.into());
            }
            Ok(Reads {
                ring,
                unfinished: 0,
                began_in: Generation::current(),
            })
        }

        /// False once the host has closed the descriptor. Dropping the ring then leaks it.
        pub fn owns_descriptor(&self) -> bool {
            self.0.is_ours()
        }

        /// Whether a read that failed with `cause` was only put off or interrupted.
        pub fn says_nothing_of_the_file(cause: &io::Error) -> bool {
            use libc::{EAGAIN, ECANCELED, EINTR};
            matches!(cause.raw_os_error(), Some(EAGAIN | ECANCELED | EINTR))
        }
    }

    /// Reads under way. Dropping this waits until the kernel has finished with all of them.
    pub struct Reads<'a> {
        ring: &'a mut IoUring,
        /// Queued or in flight.
        unfinished: usize,
        /// The host's interrupt check may fork, and the child has none of the ring's memory.
        began_in: Generation,
    }

    impl Reads<'_> {
        /// Queues a read, which [`Reads::advance`] will report under `tag`.
        ///
        /// # Safety
        /// `file`, `segments` and the memory they name stay valid and untouched until the read is
        /// reported or `self` is dropped.
        #[inline]
        pub unsafe fn push(&mut self, file: &File, offset: u64, segments: &[Segment], tag: usize) {
            let descriptor = types::Fd(file.as_raw_fd());
            let read =
                opcode::Readv::new(descriptor, segments.as_ptr().cast(), segments.len() as u32);
            let entry = read.offset(offset).build().user_data(tag as u64);
            // SAFETY: the caller's promise is passed on.
            unsafe { self.ring.submission().push(&entry) }.expect("no more reads than the depth");
            self.unfinished += 1;
        }

        /// How many reads have not been reported. A forked child has none, and must only drop this.
        #[inline]
        pub fn unfinished(&self) -> usize {
            match self.began_in.is_current() {
                true => self.unfinished,
                false => 0,
            }
        }

        /// Submits what is queued, waits for up to `wanted` reads, and reports each finished one
        /// with the number of bytes it read, or its error.
        ///
        /// After an error the ring must be dropped.
        pub fn advance(
            &mut self,
            wanted: usize,
            mut report: impl FnMut(usize, io::Result<usize>),
        ) -> io::Result<()> {
            if let Err(cause) = self.ring.submit_and_wait(wanted.min(self.unfinished)) {
                match cause.raw_os_error() {
                    Some(libc::EINTR) => {}
                    Some(libc::EAGAIN | libc::EBUSY) if self.in_flight() > 0 => pause(),
                    _ => return Err(cause),
                }
            }
            for completion in self.ring.completion() {
                self.unfinished -= 1;
                let result = completion.result();
                let count =
                    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
                report(completion.user_data() as usize, count);
            }
            Ok(())
        }

        fn in_flight(&mut self) -> usize {
            self.unfinished - self.ring.submission().len()
        }
    }

    impl Drop for Reads<'_> {
        fn drop(&mut self) {
            // The kernel posts completions whenever this thread leaves it, so this works even if a
            // seccomp filter has begun to deny `io_uring_enter`.
            while self.began_in.is_current() && self.in_flight() > 0 {
                pause();
                self.unfinished -= self.ring.completion().count();
            }
        }
    }

    fn pause() {
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[cfg(not(target_os = "linux"))]
mod implementation {
    use std::fs::File;
    use std::io;

    use crate::reading::Segment;

    /// Never made: only Linux has io_uring.
    pub struct Ring(std::convert::Infallible);

    /// Never made, since there is no ring.
    pub struct Reads<'a>(&'a Ring);

    impl Ring {
        /// Always fails.
        pub fn new(_depth: usize) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        /// Unreachable.
        pub fn owns_descriptor(&self) -> bool {
            match self.0 {}
        }

        /// Always false.
        pub fn says_nothing_of_the_file(_cause: &io::Error) -> bool {
            false
        }

        /// Unreachable.
        pub fn begin(&mut self) -> io::Result<Reads<'_>> {
            Ok(Reads(self))
        }
    }

    impl Reads<'_> {
        /// Unreachable.
        ///
        /// # Safety
        /// As on Linux.
        pub unsafe fn push(&mut self, _: &File, _: u64, _: &[Segment], _: usize) {
            match self.0.0 {}
        }

        /// Unreachable.
        pub fn unfinished(&self) -> usize {
            match self.0.0 {}
        }

        /// Unreachable.
        pub fn advance(
            &mut self,
            _: usize,
            _: impl FnMut(usize, io::Result<usize>),
        ) -> io::Result<()> {
            match self.0.0 {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reading::Segment;

    #[test]
    fn a_read_that_was_never_submitted_does_not_start_with_the_next_series() {
        let Ok(mut ring) = Ring::new(2) else {
            return crate::report_skip!("io_uring is refused");
        };
        let (file, mut byte) = (tempfile::tempfile().unwrap(), 0);
        let segments = [Segment::new(&raw mut byte, 1)];
        // SAFETY: the file, the segment and its byte outlive this statement, which ends the series.
        unsafe { ring.begin().unwrap().push(&file, 0, &segments, 0) };
        assert!(ring.begin().is_err());
    }
}
