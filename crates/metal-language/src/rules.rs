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
    /// A word that Metal or C++ reserves is used as a name.
    ReservedWord = "reserved-word",
    /// The source uses a part of C++ that Metal leaves out.
    UnsupportedFeature = "unsupported-feature",
    /// The source uses a part of C++17 that is an error before Metal 4.
    Cpp17 = "cpp17",
    /// A pointer or a reference has no address space.
    MissingAddressSpace = "missing-address-space",
    /// A pointer or a reference is converted to another address space.
    AddressSpaceConversion = "address-space-conversion",
    /// A variable's address space or storage is not allowed where it is declared.
    VariableAddressSpace = "variable-address-space",
    /// An attribute is misplaced, or does not suit its parameter.
    Attribute = "attribute",
    /// A kernel's positions and sizes differ in their number of components.
    AttributeAgreement = "attribute-agreement",
    /// A list in braces narrows a value.
    Narrowing = "narrowing",
    /// A value converts to `bfloat`, or from it to `half`, without a cast.
    BfloatConversion = "bfloat-conversion",
    /// A pointer or a mutable reference is made to a vector's component.
    ComponentAddress = "component-address",
    /// A function returns a pointer or a reference to its own variable or temporary.
    DanglingReturn = "dangling-return",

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
    /// Two threadgroups touch the same bytes, and one of them writes.
    RaceBetweenGroups = "race-between-groups",
    /// The barrier between two accesses does not name their memory.
    BarrierFlags = "barrier-flags",
    /// Two accesses are ordered only if the lanes of a SIMD group run in lockstep.
    Lockstep = "lockstep",
    /// A race goes through two parameters whose memory overlaps.
    AliasedRace = "aliased-race",
    /// A plain access races with an atomic one.
    AtomicRace = "atomic-race",
    /// A vector that is not packed is not aligned to its size.
    VectorAlignment = "vector-alignment",
    /// An index leaves its row or member.
    InnerBounds = "inner-bounds",
    /// A value is used that was shuffled from a lane that is inactive or does not exist.
    InactiveLane = "inactive-lane",
    /// A value is used that was shuffled from a lane above 31.
    InvalidLane = "invalid-lane",
    /// Lanes of a SIMD group shuffle by different distances.
    DivergentShuffle = "divergent-shuffle",
    /// A short SIMD group does a matrix operation.
    PartialSimdgroup = "partial-simdgroup",
    /// A value is used that Apple's fast math gets wrong.
    FastMath = "fast-math",
    /// The result of dividing an integer by zero is used.
    DivisionByZero = "division-by-zero",
    /// A loop repeats, and nothing that could end it changes in it.
    EndlessLoop = "endless-loop",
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
