//! A child process that starts with no signal blocked.
//!
//! Our threads block the host's signals, and a child of `std::process` would inherit that and
//! outlive a Ctrl-C. Its `pre_exec` hook is no cure: it makes the spawn a `fork` of the whole host.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char, c_int};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::{env, io, iter, ptr};

use super::process_tree::process_tree;

pub(super) struct Child(libc::pid_t);

impl Child {
    /// Starts the program of `command`, a path, with its arguments and variables. It has no input,
    /// and prints to `output`. It stays in our process group, so the group's signals reach it.
    pub fn start(command: &Command, output: &File) -> io::Result<Self> {
        let words = iter::once(command.get_program()).chain(command.get_args());
        let words = c_strings(words)?;
        let mut variables: BTreeMap<_, _> = env::vars_os().collect();
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => variables.insert(name.into(), value.into()),
                None => variables.remove(name),
            };
        }
        let variables = variables.into_iter();
        let variables = c_strings(variables.map(|(name, value)| [name, value].join("=".as_ref())))?;
        spawn(&words, &variables, output.as_raw_fd()).map(Self)
    }

    /// How it ended, if it has. An error means that the host ignores SIGCHLD or has reaped it.
    pub fn try_wait(&self) -> Option<io::Result<ExitStatus>> {
        self.reap(libc::WNOHANG)
    }

    /// The memory that it and its descendants have in use. 0 where /proc does not say.
    pub fn resident_mib(&self) -> u64 {
        let tree = process_tree(self.0);
        tree.iter().map(|each| each.resident_kib).sum::<u64>() >> 10
    }

    /// Ends and reaps a child that [`Child::try_wait`] has not seen end, and ends its descendants.
    pub fn kill(&self) {
        // Listed first, since they get another parent when theirs ends. One that starts in between
        // is missed, and runs to its end.
        let descendants = process_tree(self.0).into_iter().skip(1);
        for id in iter::once(self.0).chain(descendants.map(|each| each.id)) {
            // SAFETY: the call touches no memory.
            unsafe { libc::kill(id, libc::SIGKILL) };
        }
        while self.reap(0).is_none() {}
    }

    fn reap(&self, flags: c_int) -> Option<io::Result<ExitStatus>> {
        let mut status = 0;
        // SAFETY: `status` is a valid place for the result.
        match unsafe { libc::waitpid(self.0, &mut status, flags) } {
            0 => None,
            -1 => Some(io::Error::last_os_error())
                .filter(|cause| cause.kind() != io::ErrorKind::Interrupted)
                .map(Err),
            _ => Some(Ok(ExitStatus::from_raw(status))),
        }
    }
}

fn spawn(words: &[CString], variables: &[CString], output: c_int) -> io::Result<libc::pid_t> {
    const FLAGS: c_int = libc::POSIX_SPAWN_SETSIGMASK | libc::POSIX_SPAWN_SETSIGDEF;
    let check = |errno| match errno {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(errno)),
    };
    let (words, variables) = (pointers(words), pointers(variables));
    let (mut actions, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
    let mut signals = MaybeUninit::uninit();
    let signals = signals.as_mut_ptr();
    let mut id = 0;
    // SAFETY: each object is initialised before it is used, and destroyed only if it was. Both
    // lists end in a null, and their strings outlive the call.
    unsafe {
        check(libc::posix_spawnattr_init(attributes))?;
        let started = check(libc::posix_spawn_file_actions_init(actions)).and_then(|()| {
            let started = (|| {
                libc::sigemptyset(signals);
                check(libc::posix_spawnattr_setsigmask(attributes, signals))?;
                // Python and Rust hosts ignore it for their own sake.
                libc::sigaddset(signals, libc::SIGPIPE);
                // While it is ignored, clang cannot wait for its own children.
                libc::sigaddset(signals, libc::SIGCHLD);
                check(libc::posix_spawnattr_setsigdefault(attributes, signals))?;
                check(libc::posix_spawnattr_setflags(attributes, FLAGS as _))?;
                // In a host that has closed its own, `output` is 0, 1 or 2. So the input comes
                // last, and no descriptor is copied onto itself, which before glibc 2.29 leaves it
                // to be closed on exec.
                let (one, other) = if output == 1 { (2, 1) } else { (1, 2) };
                check(libc::posix_spawn_file_actions_adddup2(actions, output, one))?;
                check(libc::posix_spawn_file_actions_adddup2(actions, one, other))?;
                let (null, mode) = (c"/dev/null".as_ptr(), libc::O_RDONLY);
                check(libc::posix_spawn_file_actions_addopen(
                    actions, 0, null, mode, 0,
                ))?;
                let (program, argv, envp) = (words[0], words.as_ptr(), variables.as_ptr());
                check(libc::posix_spawn(
                    &mut id, program, actions, attributes, argv, envp,
                ))
            })();
            libc::posix_spawn_file_actions_destroy(actions);
            started
        });
        libc::posix_spawnattr_destroy(attributes);
        started.map(|()| id)
    }
}

fn c_strings(texts: impl Iterator<Item: AsRef<OsStr>>) -> io::Result<Vec<CString>> {
    texts
        .map(|text| Ok(CString::new(text.as_ref().as_encoded_bytes())?))
        .collect()
}

fn pointers(strings: &[CString]) -> Vec<*mut c_char> {
    let starts = strings.iter().map(|string| string.as_ptr().cast_mut());
    starts.chain([ptr::null_mut()]).collect()
}
