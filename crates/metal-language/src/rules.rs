//! The rules that a kernel can break, by the names that reports show and users turn off.

use std::fmt;

/// Lists each rule once, with its name. Names are public: add to them, and never change one.
macro_rules! rules {
    ($($(#[$doc:meta])+ $rule:ident = $name:literal,)+) => {
        /// One kind of fault.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Rule {
            $($(#[$doc])+ $rule,)+
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &[Self] = &[$(Self::$rule),+];

            /// What users call it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$rule => $name,)+
                }
            }
        }
    };
}

rules! {
    // Rules of the language.
    /// clang refuses the source, against Metal's standard library.
    Compile = "compile",

    // Rules of a run that the checked device has too.
    /// An access leaves its buffer, table or array.
    OutOfBounds = "out-of-bounds",
    /// An access's offset is not a multiple of its scalar's size.
    Misaligned = "misaligned",
    /// A value that nothing wrote is stored in a buffer, decides a branch or forms an index.
    Uninitialised = "uninitialised",
    /// Two threads of a group touch the same bytes in no fixed order, and one of them writes.
    Race = "race",
    /// A running thread misses a barrier that others reach.
    DivergentBarrier = "divergent-barrier",
    /// Lanes of a SIMD group miss a matrix operation, or pass it different arguments.
    DivergentMatrix = "divergent-matrix",

    // Rules of a run that only the strict device has.
}

impl Rule {
    /// The rule called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|rule| rule.name() == name)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
