//! The two forms of a module's code.

use bedplate_base::error::{Result, bail};

/// What a module's code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Metal source.
    Metal,
    /// Apple's binary format.
    Metallib,
}

impl Format {
    /// What `code` is, going by its first bytes.
    pub(crate) fn of(code: &[u8]) -> Self {
        match code.starts_with(b"MTLB") {
            true => Self::Metallib,
            false => Self::Metal,
        }
    }

    /// TVM's name for it, which is also its file extension.
    pub fn name(self) -> &'static str {
        match self {
            Self::Metal => "metal",
            Self::Metallib => "metallib",
        }
    }

    /// The format that [`Format::name`] calls `name`.
    pub fn from_name(name: &str) -> Result<Self> {
        match name {
            "metal" => Ok(Self::Metal),
            "metallib" => Ok(Self::Metallib),
            _ => bail!(
                BadFormat,
                "the format is {name:?}, but a Metal module's is \"metal\" or \"metallib\""
            ),
        }
    }
}
