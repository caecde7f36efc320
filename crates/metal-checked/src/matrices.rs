//! The 8x8 matrices of each SIMD group, and arithmetic on them.

use std::hint::black_box;

use bedplate_base::error::Result;
use bedplate_base::memory::{try_collect, try_repeat};
use bedplate_metal_language::evaluate::{from_float, to_float};
use bedplate_metal_language::ir::{Kernel, MATRIX_SIDE, Scalar};
use multiversion::multiversion;

use crate::grid::SIMD_WIDTH;
use crate::origin::{Origin, Site};

pub const SIDE: usize = MATRIX_SIDE as usize;
pub const ELEMENTS: usize = SIDE * SIDE;

/// Row by row.
pub type Values = [f32; ELEMENTS];
/// `None` when all are initialised.
pub type Origins = Option<[Origin; ELEMENTS]>;

#[derive(Clone, Copy)]
pub struct Elements {
    pub values: Values,
    pub origins: Origins,
}

impl Elements {
    pub const UNWRITTEN: Self = Self {
        values: [0.0; ELEMENTS],
        origins: Some([Origin::UNWRITTEN; ELEMENTS]),
    };

    /// The origins that `site` gets by reading them.
    #[inline]
    pub fn origins_at(&self, site: Site) -> Origins {
        let origins = self.origins.as_ref()?;
        Some(origins.map(|origin| origin.read_at(site)))
    }
}

/// For each array of the kernel, the matrices of one SIMD group after another's.
pub struct Matrices(pub Vec<Vec<Elements>>);

impl Matrices {
    pub fn new(kernel: &Kernel, threads: usize) -> Result<Self> {
        let simd_groups = threads.div_ceil(SIMD_WIDTH);
        let arrays = kernel.matrices.iter().map(|array| {
            try_repeat(
                Elements::UNWRITTEN,
                array.length as usize * simd_groups,
                "simdgroup matrices",
            )
        });
        try_collect(arrays, "simdgroup matrices").map(Self)
    }

    pub fn undef(&mut self) {
        for matrix in self.0.iter_mut().flatten() {
            matrix.origins = Elements::UNWRITTEN.origins;
        }
    }
}

/// Runs `$body` with the float type `$scalar` as a constant, so that its loops vectorise.
macro_rules! with_constant {
    ($scalar:ident, $body:expr) => {
        with_constant!($scalar, $body, F16, BF16, F32)
    };
    ($scalar:ident, $body:expr, $($type:ident),+) => {
        match $scalar {
            $(Scalar::$type => {
                let $scalar = Scalar::$type;
                $body
            })+
            _ => unreachable!("a matrix holds floats"),
        }
    };
}

#[multiversion(targets("x86_64+avx2"))]
pub fn decode(values: &mut Values, words: &[u32], scalar: Scalar) {
    with_constant!(scalar, {
        for (value, &word) in values.iter_mut().zip(&words[..ELEMENTS]) {
            *value = to_float(scalar, word.into());
        }
    });
}

#[multiversion(targets("x86_64+avx2"))]
pub fn encode(words: &mut [u32], values: &Values, scalar: Scalar) {
    with_constant!(scalar, {
        for (word, &value) in words[..ELEMENTS].iter_mut().zip(values) {
            *word = from_float(scalar, value) as u32;
        }
    });
}

/// Adds `left * right` to `sum`, and rounds that to `scalar`.
#[multiversion(targets("x86_64+avx2"))]
pub fn add_product(sum: &mut Values, left: &Values, right: &Values, scalar: Scalar) {
    let (lefts, rights) = (left.as_chunks::<SIDE>().0, right.as_chunks::<SIDE>().0);
    for (sums, lefts) in sum.as_chunks_mut::<SIDE>().0.iter_mut().zip(lefts) {
        let mut row = *sums;
        for inner in 0..SIDE {
            for (sum, right) in row.iter_mut().zip(&rights[inner]) {
                *sum += lefts[inner] * right;
            }
        }
        *sums = row;
        // Keeps each row in one vector. The compiler would otherwise transpose all three matrices.
        black_box(());
    }
    with_constant!(scalar, {
        for value in sum {
            *value = to_float(scalar, from_float(scalar, *value));
        }
    });
}

/// The origins of `addend + left * right`.
#[cold]
pub fn origins_of_product(addend: Origins, left: Origins, right: Origins) -> Origins {
    let [mut sum, left, right] =
        [addend, left, right].map(|origins| origins.unwrap_or([Origin::INITIALISED; ELEMENTS]));
    for row in 0..SIDE {
        for inner in 0..SIDE {
            for column in 0..SIDE {
                let (a, b) = (left[row * SIDE + inner], right[inner * SIDE + column]);
                sum[row * SIDE + column] = sum[row * SIDE + column].or(a).or(b);
            }
        }
    }
    Some(sum)
}
