//! Finding a program, and waiting for it. No shell is involved.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::child::Child;
use crate::deadline::Deadline;
use crate::error::{Error, Result, bail, error};
use crate::interrupt;
use crate::writing::unnamed;

/// How compilers, linkers, shells and the dynamic loader report a shortage, in the C locale.
const SHORTAGES: [(&str, i32); 14] = [
    ("no space left on device", libc::ENOSPC),
    ("quota exceeded", libc::EDQUOT),
    ("too many open files", libc::EMFILE),
    ("error 24", libc::EMFILE),
    ("resource temporarily unavailable", libc::EAGAIN),
    ("cannot fork", libc::EAGAIN),
    ("cannot allocate memory", libc::ENOMEM),
    ("out of memory", libc::ENOMEM),
    ("memory exhausted", libc::ENOMEM),
    ("bad_alloc", libc::ENOMEM),
    ("failed to map segment", libc::ENOMEM),
    ("killed signal terminated", libc::ENOMEM),
    // GCC's back end reports its own crashes, so this is one that had no room to start.
    ("segmentation fault signal terminated", libc::ENOMEM),
    ("unable to execute command: killed", libc::ENOMEM),
];

/// What a terminal or a job scheduler sends to all of a job's processes. The host may handle them.
const GROUP_SIGNALS: [i32; 6] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
];
const MAX_RESTARTS: usize = 2;
/// Gives the host time to act on such a signal, by ending or by interrupting the call.
const RESTART_DELAY: Duration = Duration::from_millis(250);

/// How often a wait that can be cancelled looks again.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How often a command is compared with its limits, which reads several files.
const LIMITS_INTERVAL: Duration = Duration::from_millis(100);

/// Lets another thread stop a build, by setting a flag to anything but 0.
#[derive(Clone, Copy, Debug)]
pub struct Cancellation<'a>(pub Option<&'a AtomicI32>);

impl Cancellation<'_> {
    /// For a build that only an [`interrupt`] stops.
    pub const NEVER: Self = Self(None);

    /// Calls `attempt` until it gives something, or the flag is set, or the call is interrupted.
    pub(super) fn poll<T>(self, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
        loop {
            if let Some(result) = attempt() {
                return Ok(result);
            }
            // Relaxed: no other data depends on it.
            if self.0.is_some_and(|flag| flag.load(Ordering::Relaxed) != 0) {
                bail!(Cancelled, "the build was cancelled");
            }
            interrupt::check()?;
            thread::sleep(POLL_INTERVAL);
        }
    }
}

/// What one run of a command may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// From its start, less any time that the host was suspended. Passing it is a `Timeout` error.
    pub time: Duration,
    /// Resident in it and its descendants, on Linux. Passing it is a `LimitExceeded` error.
    pub memory_mib: u64,
}

impl Limits {
    fn excess(self, child: &Child, time: Duration, program: impl Display) -> Option<Error> {
        let (limit, memory_mib) = (self.time, self.memory_mib);
        if time > limit {
            return Some(error!(
                Timeout,
                "{program} took too long; the limit is {limit:?}"
            ));
        }
        (child.resident_mib() > memory_mib).then(|| {
            error!(
                LimitExceeded,
                "{program} took too much memory; the limit is {memory_mib} MiB"
            )
        })
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if the host ignores SIGCHLD or reaps every child itself, which leaves no status.
    pub status: Option<ExitStatus>,
    /// What it printed.
    pub text: String,
}

impl Outcome {
    /// `error`, which reports this failure, marked as transient if the program lacked a resource
    /// or was stopped from outside.
    pub fn classify(&self, error: Error) -> Error {
        if self.was_ended_by(&GROUP_SIGNALS) {
            return error.with_errno(libc::EINTR);
        }
        // It is how Linux ends a process when memory has run out.
        if self.was_ended_by(&[libc::SIGKILL]) {
            return error.with_errno(libc::ENOMEM);
        }
        let text = self.text.to_lowercase();
        match SHORTAGES.iter().find(|(words, _)| text.contains(words)) {
            Some(&(_, errno)) => error.with_errno(errno),
            None => error,
        }
    }

    /// The start of the text, for an error to quote.
    pub fn excerpt(&self, max_characters: usize) -> String {
        self.text.chars().take(max_characters).collect()
    }

    fn was_ended_by(&self, signals: &[i32]) -> bool {
        let signal = self.status.and_then(|status| status.signal());
        signal.is_some_and(|signal| signals.contains(&signal))
    }
}

/// The absolute path of a program. A name is looked up as a shell would, except that relative
/// folders in `PATH` are skipped.
pub fn find_program(name: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    if name.as_encoded_bytes().contains(&b'/') {
        return path::absolute(name).ok().filter(is_program);
    }
    let search = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let folders = env::split_paths(&search).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(name)).find(is_program)
}

/// Runs `command` with no input, collects what it prints, and kills it on cancellation or when it
/// passes its `limits`.
///
/// A signal to the host's process group also ends the command. If the host lives on, so must its
/// work, so the command is then started again.
pub fn run(
    command: &mut Command,
    cancellation: Cancellation<'_>,
    limits: Option<Limits>,
) -> Result<Outcome> {
    // The text is searched and hashed, so it must not follow the user's language.
    command.env("LC_ALL", "C");
    for _ in 0..MAX_RESTARTS {
        let outcome = run_once(command, cancellation, limits)?;
        if !outcome.was_ended_by(&GROUP_SIGNALS) {
            return Ok(outcome);
        }
        let restart = Deadline::after(RESTART_DELAY);
        cancellation.poll(|| restart.has_passed().then_some(()))?;
    }
    run_once(command, cancellation, limits)
}

fn run_once(
    command: &Command,
    cancellation: Cancellation<'_>,
    limits: Option<Limits>,
) -> Result<Outcome> {
    let cannot_run = |cause| Error::file("run", Path::new(command.get_program()), cause);
    // Not a pipe, which a child that the host forks meanwhile could keep open, and not on a disk,
    // which would lose the message that it is full.
    let mut log = unnamed::in_memory().map_err(cannot_run)?;
    let child = Child::start(command, &log).map_err(cannot_run)?;
    let (mut last_look, mut time) = (Instant::now(), Duration::ZERO);
    let mut excess = || {
        let (limits, waited) = (limits?, last_look.elapsed());
        if waited < LIMITS_INTERVAL {
            return None;
        }
        // A much longer wait means that the whole job was suspended, as by Ctrl-Z.
        (last_look, time) = (last_look + waited, time + waited.min(10 * LIMITS_INTERVAL));
        limits.excess(&child, time, command.get_program().display())
    };
    let status = cancellation
        .poll(|| child.try_wait().map(Ok).or_else(|| excess().map(Err)))
        .and_then(|ended| ended)
        .inspect_err(|_| child.kill())?;
    let mut printed = Vec::new();
    let read = log.rewind().and_then(|()| log.read_to_end(&mut printed));
    read.map_err(cannot_run)?;
    Ok(Outcome {
        status: status.ok(),
        text: String::from_utf8_lossy(&printed).into_owned(),
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_command_is_ended_at_either_limit() {
        let outcome = |script: &str, time, memory_mib| {
            let mut command = Command::new("/bin/sh");
            let limits = Some(Limits { time, memory_mib });
            let ran = run(command.args(["-c", script]), Cancellation::NEVER, limits);
            ran.map(|ran| ran.text).map_err(|error| error.kind())
        };
        let doubling = "x=1; while [ ${#x} -lt 30000000 ]; do x=$x$x; done; while :; do :; done";
        for script in [doubling, &format!("( ({doubling}); true); true")] {
            assert_eq!(
                outcome(script, Duration::from_secs(60), 16),
                Err(ErrorKind::LimitExceeded)
            );
        }
        assert_eq!(
            outcome("exec sleep 600", Duration::ZERO, u64::MAX),
            Err(ErrorKind::Timeout)
        );
        assert_eq!(
            outcome("echo done", Duration::MAX, 1024),
            Ok("done\n".to_owned())
        );
    }
}
