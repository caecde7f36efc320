//! How long a wait may last.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::fork::lock;
use crate::interrupt;

/// The moment at which a wait gives up, or never.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// No limit.
    pub const NEVER: Self = Self(None);

    /// `timeout` from now.
    #[inline]
    pub fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    /// The C convention: below zero is no limit.
    #[inline]
    pub fn from_timeout_ms(timeout_ms: i64) -> Self {
        u64::try_from(timeout_ms).map_or(Self::NEVER, |ms| Self::after(Duration::from_millis(ms)))
    }

    /// The time left: zero once passed, `None` without a limit.
    #[inline]
    pub fn remaining(self) -> Option<Duration> {
        self.0
            .map(|moment| moment.saturating_duration_since(Instant::now()))
    }

    /// The time left, or `limit` if that is less.
    pub fn remaining_up_to(self, limit: Duration) -> Duration {
        self.remaining().map_or(limit, |left| left.min(limit))
    }

    /// Whether the time is up.
    #[inline]
    pub fn has_passed(self) -> bool {
        self.remaining().is_some_and(|left| left.is_zero())
    }

    /// This deadline, or this thread's next [`interrupt::check`] if that is due first.
    pub fn or_next_check(self) -> Self {
        match interrupt::time_to_next_check() {
            Some(pause) if self.remaining().is_none_or(|left| pause < left) => Self::after(pause),
            _ => self,
        }
    }

    /// [`Deadline::wait_while`] that fails if the call is interrupted. `guard` is of `mutex`, which
    /// is unlocked during each check.
    pub fn wait_or_interrupt<'a, T>(
        self,
        changed: &Condvar,
        mutex: &'a Mutex<T>,
        mut guard: MutexGuard<'a, T>,
        mut blocked: impl FnMut(&mut T) -> bool,
    ) -> Result<MutexGuard<'a, T>> {
        while blocked(&mut guard) && !self.has_passed() {
            guard = self
                .or_next_check()
                .wait_while(changed, guard, &mut blocked);
            if blocked(&mut guard) {
                drop(guard);
                interrupt::check()?;
                guard = lock(mutex);
            }
        }
        Ok(guard)
    }

    /// Sleeps on `changed` while `blocked` holds and time remains. The caller looks at the state
    /// again to learn which ended the wait.
    pub fn wait_while<'a, T>(
        self,
        changed: &Condvar,
        guard: MutexGuard<'a, T>,
        blocked: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        match self.remaining() {
            None => changed
                .wait_while(guard, blocked)
                .unwrap_or_else(PoisonError::into_inner),
            Some(left) => {
                let woken = changed.wait_timeout_while(guard, left, blocked);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
        }
    }
}
