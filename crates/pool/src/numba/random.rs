//! Random generators that belong to thread ids instead of threads.
//!
//! Numba keeps a generator in each thread. Here any worker may run any id, so seeding "each thread"
//! would not repeat. Numba is given `random_state` in place of its own helpers. As under OpenMP,
//! id 0 has the caller's generator, and each calling thread has its own set for the other ids.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_uint, c_void};
use std::hash::{BuildHasher, RandomState};
use std::time::Instant;
use std::{array, process, ptr};

use bedplate_base::fork::Generation;
use bedplate_base::once::OnceCell;

/// The words of a Mersenne Twister.
const STATE_WORDS: usize = 624;

thread_local! {
    static ROOT: IdGenerators = const { IdGenerators::new() };
}

/// Which of Numba's generators.
#[derive(Clone, Copy)]
pub enum Generator {
    /// That of `np.random`.
    NumPy,
    /// That of the `random` module.
    Python,
}

/// Numba's `rnd_state_t`. The Python package checks the layout.
#[repr(C)]
struct State {
    index: c_int,
    words: [c_uint; STATE_WORDS],
    has_gauss: c_int,
    gauss: f64,
    is_initialized: c_int,
}

struct Seeded {
    state: State,
    /// A forked child must not repeat its parent's numbers.
    process: Generation,
}

impl Seeded {
    #[cold]
    fn from_entropy() -> Self {
        // The keys come from the system, but a forked child inherits them.
        let (keys, salt) = (RandomState::new(), (process::id(), Instant::now()));
        let state = State {
            index: STATE_WORDS as c_int,
            words: array::from_fn(|index| keys.hash_one((salt, index)) as c_uint),
            has_gauss: 0,
            gauss: 0.0,
            is_initialized: 1,
        };
        let process = Generation::current();
        Self { state, process }
    }
}

/// The generators of one thread id, and those of the ids of the loops that it starts.
pub(super) struct IdGenerators {
    generators: [OnceCell<UnsafeCell<Seeded>>; 2],
    /// Id 0 of the loops that this id starts.
    first_child: OnceCell<IdGenerators>,
    /// The next id of the same loop.
    next: OnceCell<IdGenerators>,
}

// SAFETY: only the one thread that is running an id touches its generators, and the start and
// the end of a job order those threads.
unsafe impl Sync for IdGenerators {}

impl IdGenerators {
    const fn new() -> Self {
        Self {
            generators: [OnceCell::new(), OnceCell::new()],
            first_child: OnceCell::new(),
            next: OnceCell::new(),
        }
    }

    /// The parent of the ids of this thread's loops. `None` while the thread exits.
    ///
    /// # Safety
    /// This thread outlives `'a`.
    #[inline]
    pub(super) unsafe fn root<'a>() -> Option<&'a Self> {
        // SAFETY: it is dropped only when the thread ends.
        (ROOT.try_with(ptr::from_ref).ok()).map(|root| unsafe { &*root })
    }

    #[inline]
    pub(super) fn has_children(&self) -> bool {
        self.first_child.get().is_some()
    }

    pub(super) fn child(&self, id: usize) -> &Self {
        let first = self.first_child.get_or_init(Self::new);
        (0..id).fold(first, |before, _| before.next.get_or_init(Self::new))
    }

    #[inline]
    pub(super) fn state(&self, generator: Generator) -> *mut c_void {
        let cell = &self.generators[generator as usize];
        let seeded = cell.get_or_init(|| Seeded::from_entropy().into()).get();
        // SAFETY: this thread is running this id.
        unsafe {
            if !(*seeded).process.is_current() {
                seeded.write(Seeded::from_entropy());
            }
            (&raw mut (*seeded).state).cast()
        }
    }
}
