//! A thread's floating-point modes and exception flags.

use std::ffi::c_int;
use std::hint::black_box;

unsafe extern "C" {
    safe fn feclearexcept(flags: c_int) -> c_int;
    safe fn fegetenv(saved: &mut Environment) -> c_int;
    fn fesetenv(saved: &Environment) -> c_int;
    safe fn feraiseexcept(flags: c_int) -> c_int;
    safe fn fetestexcept(flags: c_int) -> c_int;
}

/// Rounding, flush-to-zero and trap settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Modes(arch::Modes);

impl Modes {
    /// This thread's settings.
    #[inline]
    pub fn current() -> Self {
        Self(arch::modes())
    }

    /// Runs `work`, which must not unwind, under these settings. Returns the flags that it raised.
    pub fn run(self, work: impl FnOnce()) -> c_int {
        let own = Self::current();
        if own != self {
            arch::set_modes(self.0);
        }
        // Testing is a few cycles and clearing a few hundred.
        if fetestexcept(arch::REPORTED_FLAGS) != 0 {
            feclearexcept(arch::REPORTED_FLAGS);
        }
        work();
        let raised = fetestexcept(arch::REPORTED_FLAGS);
        if Self::current() != own {
            arch::set_modes(own.0);
        }
        raised
    }

    /// [`Modes::run`] for a thread that may be the host's, whose flags must not be cleared.
    #[inline]
    pub fn run_keeping_flags(self, work: impl FnOnce()) {
        #[cold]
        fn switching(modes: Modes, work: impl FnOnce()) {
            let earlier = fetestexcept(arch::REPORTED_FLAGS);
            raise_flags(earlier | modes.run(work));
        }
        if self == Self::current() {
            work();
        } else {
            switching(self, work);
        }
    }
}

/// Runs `work` as IEEE 754 has it by default: rounding to nearest, with subnormals and no traps.
///
/// A thread that has other modes gets them back afterwards, with the flags that it had.
#[inline]
pub fn with_default_modes<T>(work: impl FnOnce() -> T) -> T {
    #[cold]
    #[inline(never)]
    fn switching<T>(work: impl FnOnce() -> T) -> T {
        let _restored = Environment::current();
        set_default_modes();
        // The optimiser knows nothing of modes, and could move arithmetic across the switches.
        black_box(black_box(work)())
    }
    if arch::modes() == arch::DEFAULT_MODES {
        work()
    } else {
        switching(work)
    }
}

/// For a new thread of ours, which inherits the modes of whichever thread started it.
pub(crate) fn set_default_modes() {
    arch::set_modes(arch::DEFAULT_MODES);
}

/// Room for any system's `fenv_t`. Dropping it puts the modes and flags back, and raises no trap.
#[repr(C)]
struct Environment([u64; 8]);

impl Environment {
    fn current() -> Self {
        let mut saved = Self([0; 8]);
        fegetenv(&mut saved);
        saved
    }
}

impl Drop for Environment {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` filled it.
        unsafe { fesetenv(self) };
    }
}

/// Raises on this thread the flags that [`Modes::run`] returned on another.
#[inline]
pub fn raise_flags(flags: c_int) {
    if flags != 0 {
        feraiseexcept(flags);
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::asm;

    /// Invalid, divide-by-zero, overflow and underflow. Nearly all arithmetic is inexact.
    pub const REPORTED_FLAGS: i32 = 0x1d;
    const MXCSR_FLAGS: u32 = 0x3f;

    /// MXCSR without its flags, and the x87 control word, which controls `long double`.
    pub type Modes = (u32, u16);
    pub const DEFAULT_MODES: Modes = (0x1f80, 0x037f);

    #[inline]
    pub fn modes() -> Modes {
        let (mut mxcsr, mut x87) = (0u32, 0u16);
        // SAFETY: stores each register into a local of its size.
        unsafe {
            asm!(
                "stmxcsr [{}]",
                "fnstcw [{}]",
                in(reg) &raw mut mxcsr,
                in(reg) &raw mut x87,
                options(nostack, preserves_flags),
            )
        };
        (mxcsr & !MXCSR_FLAGS, x87)
    }

    /// Also clears the flags, since the x87 would trap on an old one that the new modes unmask.
    #[inline]
    pub fn set_modes((mxcsr, x87): Modes) {
        // SAFETY: the values are the defaults or were read from the registers, so no reserved bit
        // is set. Other modes than the defaults are those of the thread that asked for the work.
        unsafe {
            asm!(
                "ldmxcsr [{}]",
                "fnclex",
                "fldcw [{}]",
                in(reg) &raw const mxcsr,
                in(reg) &raw const x87,
                options(nostack, readonly),
            )
        };
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::asm;

    /// Invalid, divide-by-zero, overflow and underflow. Nearly all arithmetic is inexact.
    pub const REPORTED_FLAGS: i32 = 0x0f;

    /// FPCR.
    pub type Modes = u64;
    pub const DEFAULT_MODES: Modes = 0;

    #[inline]
    pub fn modes() -> Modes {
        let register;
        // SAFETY: reads a register that user code may read.
        unsafe {
            asm!("mrs {}, fpcr", out(reg) register, options(nomem, nostack, preserves_flags))
        };
        register
    }

    #[inline]
    pub fn set_modes(modes: Modes) {
        // SAFETY: the value is the default or was read from the register, so no reserved bit is
        // set. Other modes than the default are those of the thread that asked for the work.
        unsafe { asm!("msr fpcr, {}", in(reg) modes, options(nomem, nostack)) };
    }
}

/// Elsewhere a worker keeps its own modes, and every flag is carried back.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod arch {
    pub const REPORTED_FLAGS: i32 = -1;

    pub type Modes = ();
    pub const DEFAULT_MODES: Modes = ();

    #[inline]
    pub fn modes() -> Modes {}

    #[inline]
    pub fn set_modes(_: Modes) {}
}
