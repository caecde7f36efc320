//! An entry of a module's function table.

use std::fmt::{self, Display};
use std::str::FromStr;

use bedplate_base::error::{Error, Result, error};
use bedplate_base::memory::excerpt;
use serde::{Serialize, Serializer};

/// What memory is for, in errors.
pub(super) const TABLE: &str = "the function table";

/// How a kernel is called. It is stored as TVM wrote it, and validated when the kernel is looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// The name that the kernel is looked up by.
    pub name: String,
    /// The name inside the entry, which TVM stores a second time and never reads.
    pub inner_name: String,
    /// Buffers, then scalars.
    pub arguments: Vec<ArgumentType>,
    /// What each launch value means, such as "blockIdx.x".
    pub launch_tags: Vec<String>,
    /// CUDA's marks on arguments, in the layouts that have them.
    pub extra_tags: Option<Vec<i32>>,
}

impl Function {
    /// An entry with no extra tags.
    pub fn new(name: &str, arguments: Vec<ArgumentType>, launch_tags: Vec<String>) -> Self {
        Self {
            name: name.to_owned(),
            inner_name: name.to_owned(),
            arguments,
            launch_tags,
            extra_tags: None,
        }
    }
}

/// An argument's type as DLPack spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArgumentType {
    /// The family, such as integer, float or handle.
    pub code: u8,
    /// The width of one lane.
    pub bits: u8,
    /// 1 unless it is a vector.
    pub lanes: u16,
}

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const HANDLE: u8 = 3;
const BFLOAT: u8 = 4;
const BOOL: u8 = 6;

const FAMILIES: [(u8, &str); 6] = [
    (INT, "int"),
    (UINT, "uint"),
    (FLOAT, "float"),
    (HANDLE, "handle"),
    (BFLOAT, "bfloat"),
    (BOOL, "bool"),
];

impl ArgumentType {
    /// TVM's "handle".
    pub const BUFFER: Self = Self::single(HANDLE, 64);
    /// TVM's "int32".
    pub const INT32: Self = Self::single(INT, 32);
    /// TVM's "uint32".
    pub const UINT32: Self = Self::single(UINT, 32);
    /// TVM's "int64".
    pub const INT64: Self = Self::single(INT, 64);
    /// TVM's "float32".
    pub const FLOAT32: Self = Self::single(FLOAT, 32);
    /// TVM's "float64".
    pub const FLOAT64: Self = Self::single(FLOAT, 64);

    const fn single(code: u8, bits: u8) -> Self {
        let lanes = 1;
        Self { code, bits, lanes }
    }

    /// Whether the argument is a buffer. TVM goes by the code alone.
    pub(crate) fn is_buffer(self) -> bool {
        self.code == HANDLE
    }

    pub(super) fn from_bytes([code, bits, low, high]: [u8; 4]) -> Self {
        let lanes = u16::from_le_bytes([low, high]);
        Self { code, bits, lanes }
    }

    pub(super) fn to_bytes(self) -> [u8; 4] {
        let [low, high] = self.lanes.to_le_bytes();
        [self.code, self.bits, low, high]
    }
}

/// The width that TVM leaves out of a type's name.
fn implied_bits(code: u8) -> Option<u8> {
    match code {
        HANDLE => Some(64),
        BOOL => Some(8),
        _ => None,
    }
}

impl Display for ArgumentType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match FAMILIES.iter().find(|(code, _)| *code == self.code) {
            Some((_, family)) => formatter.write_str(family)?,
            None => write!(formatter, "custom[{}]", self.code)?,
        }
        if implied_bits(self.code) != Some(self.bits) {
            write!(formatter, "{}", self.bits)?;
        }
        if self.lanes != 1 {
            write!(formatter, "x{}", self.lanes)?;
        }
        Ok(())
    }
}

impl Serialize for ArgumentType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for ArgumentType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_type(name).ok_or_else(|| {
            error!(
                BadFormat,
                "{:?} is not an argument type; expected one such as \"handle\" (a buffer), \
                 \"int32\" or \"float32\"",
                excerpt(name)
            )
        })
    }
}

fn parse_type(name: &str) -> Option<ArgumentType> {
    let (code, size) = match name.strip_prefix("custom[") {
        Some(rest) => {
            let (code, size) = rest.split_once(']')?;
            (code.parse().ok()?, size)
        }
        None => FAMILIES
            .iter()
            .find_map(|(code, family)| Some((*code, name.strip_prefix(family)?)))?,
    };
    let (bits, lanes) = size.split_once('x').unwrap_or((size, "1"));
    let bits = match bits {
        // As in TVM, "int" and "float" are 32 bits wide.
        "" => implied_bits(code).unwrap_or(32),
        stated => stated.parse().ok()?,
    };
    let lanes = lanes.parse().ok()?;
    Some(ArgumentType { code, bits, lanes })
}
