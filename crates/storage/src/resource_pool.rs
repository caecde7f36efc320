//! A bounded pool of resources that are costly to create. One thread uses each at a time.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use bedplate_base::deadline::Deadline;
use bedplate_base::error::Result;
use bedplate_base::fork::{Generation, lock};
use bedplate_base::interrupt;

/// Nothing wakes a waiting thread when another enters the host's interrupt check.
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct ResourcePool<T> {
    limit: usize,
    /// A call that forks in the host's interrupt check leaves the pool and its item alone in the child.
    made_in: Generation,
    state: Mutex<State<T>>,
    returned: Condvar,
}

struct State<T> {
    idle: Vec<T>,
    in_use: usize,
    waiting: usize,
}

impl<T> ResourcePool<T> {
    /// An empty pool that grows to `limit` items.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            made_in: Generation::current(),
            state: Mutex::new(State {
                idle: Vec::new(),
                in_use: 0,
                waiting: 0,
            }),
            returned: Condvar::new(),
        }
    }

    /// An idle item or a new one, waiting while all are in use. `None` if `make` fails.
    ///
    /// The item of a thread that is in the host's interrupt check does not count against the limit.
    pub fn acquire(&self, make: impl FnOnce() -> Option<T>) -> Result<Option<Pooled<'_, T>>> {
        let all_in_use =
            |state: &mut State<T>| state.in_use >= self.limit + interrupt::threads_in_host();
        let mut state = lock(&self.state);
        while all_in_use(&mut state) {
            state.waiting += 1;
            let pause = Deadline::after(RECHECK_INTERVAL);
            let waited = pause.wait_or_interrupt(&self.returned, &self.state, state, all_in_use);
            state = waited.inspect_err(|_| {
                if self.made_in.is_current() {
                    lock(&self.state).waiting -= 1;
                }
            })?;
            state.waiting -= 1;
        }
        state.in_use += 1;
        let item = state.idle.pop();
        drop(state);
        let mut pooled = Pooled { pool: self, item };
        if pooled.item.is_none() {
            pooled.item = make();
        }
        Ok(pooled.item.is_some().then_some(pooled))
    }
}

/// An item that goes back to its pool when this is dropped.
pub(crate) struct Pooled<'a, T> {
    pool: &'a ResourcePool<T>,
    item: Option<T>,
}

impl<T> Pooled<'_, T> {
    pub fn item(&mut self) -> &mut T {
        self.item
            .as_mut()
            .expect("the item stays until this is dropped")
    }

    /// Removes a broken item from the pool.
    pub fn take(mut self) -> T {
        self.item
            .take()
            .expect("the item stays until this is dropped")
    }
}

impl<T> Drop for Pooled<'_, T> {
    fn drop(&mut self) {
        if !self.pool.made_in.is_current() {
            return std::mem::forget(self.item.take());
        }
        // A panic may have left the item in any state.
        let item = self.item.take().filter(|_| !std::thread::panicking());
        let mut state = lock(&self.pool.state);
        state.in_use -= 1;
        if state.in_use + state.idle.len() < self.pool.limit {
            state.idle.extend(item);
        }
        if state.waiting > 0 {
            self.pool.returned.notify_one();
        }
    }
}
