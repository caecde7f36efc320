//! The values that a user gives to function constants.

use bedplate_base::error::{Result, bail};

use crate::outline::Outline;
use crate::tokens::Tokens;

/// The value of one function constant.
#[derive(Clone, Debug)]
pub struct Constant {
    /// Which constant it is for.
    pub key: ConstantKey,
    /// One number, or one for each component of a vector. They must fit the declared type.
    pub components: Vec<Number>,
}

/// Names a function constant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConstantKey {
    /// Its name in the source, which must declare it.
    Name(String),
    /// The `n` of `[[function_constant(n)]]`. As in Metal, one that no constant has is ignored.
    Index(u16),
}

/// A component of a [`Constant`].
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// For a constant of any type. `bool` takes 0 and 1.
    Whole(i128),
    /// For a constant of a float type.
    Real(f64),
}

/// A last row for the [`table`], which makes every other constant 1 in each component.
pub(crate) const TRIAL_ROW: &str = "{-1, -1, 1, {1, 1, 1, 1}, {}, true, true}, ";

/// The initialisers of the table of constants in `library/entry.hpp`.
pub(crate) fn table(tokens: &Tokens, outline: &Outline, constants: &[Constant]) -> Result<String> {
    let names = || {
        outline
            .constants
            .iter()
            .map(|constant| tokens.at(constant.name))
    };
    let mut rows = Vec::new();
    for Constant { key, components } in constants {
        let (ordinal, index) = match key {
            ConstantKey::Index(index) => (-1, i32::from(*index)),
            ConstantKey::Name(name) => match names().position(|each| each == name) {
                Some(ordinal) => (ordinal as i64, -1),
                None => bail!(
                    InvalidArgument,
                    "the source has no function constant `{name}`; it has [{}]",
                    names().take(50).collect::<Vec<_>>().join(", ")
                ),
            },
        };
        let count = components.len();
        if !(1..=4).contains(&count) {
            bail!(
                InvalidArgument,
                "a function constant has 1 to 4 components, not {count}"
            );
        }
        let (mut wholes, mut reals, mut is_whole) = (String::new(), String::new(), true);
        for &component in components {
            let (whole, real) = match component {
                Number::Whole(whole) => (whole, whole as f64),
                Number::Real(real) => (0, real),
            };
            is_whole &= matches!(component, Number::Whole(_));
            wholes += &format!(
                "__int128({}l) * 0x100000000l + {}l, ",
                whole >> 32,
                whole as u32
            );
            reals += &format!("__builtin_bit_cast(double, {}ul), ", real.to_bits());
        }
        rows.push(format!(
            "{{{ordinal}, {index}, {count}, {{{wholes}}}, {{{reals}}}, {is_whole}}}, "
        ));
    }
    // The order in which they were given is then no part of the cache's key.
    rows.sort();
    Ok(rows.concat())
}
