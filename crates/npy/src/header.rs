//! The header of a `.npy` file, versions 1 to 3.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};
use std::ops::Range;

use bedplate_base::error::{Result, bail, error};
use bedplate_base::memory::try_to_string;
use bedplate_storage::DataFile;

use crate::descr::{Descr, parse_shape, shape_literal};
use crate::literal::{Literal, Value};

/// Room for about 200,000 fields. NumPy by default stops at 10,000 bytes.
pub(crate) const MAX_TEXT_BYTES: usize = 4 << 20;
/// The magic, the version, and the text's length in up to four bytes.
const MAX_PREAMBLE_BYTES: usize = 12;

/// What a `.npy` file says about its array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The element type.
    pub descr: Descr,
    /// Whether the first index varies fastest in the file.
    pub fortran_order: bool,
    /// Empty for a 0-d array.
    pub shape: Vec<u64>,
    /// Bytes from the magic to the data. Nothing may be assumed about its alignment.
    pub data_offset: u64,
}

impl Header {
    /// How every `.npy` file starts.
    pub const MAGIC: &[u8] = b"\x93NUMPY";

    /// Parses the header at the start of `bytes`. The data need not follow.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let preamble = Preamble::parse(bytes, bytes.len() as u64)?;
        let text = &bytes[preamble.text.clone()];
        let text = if preamble.is_utf8 || text.is_ascii() {
            let text = str::from_utf8(text);
            Cow::Borrowed(text.map_err(|_| error!(BadFormat, "the version 3 header is not UTF-8"))?)
        } else {
            Cow::Owned(try_to_string(Latin1(text), "the header")?)
        };
        let literal = Literal::parse(&text)?;
        let Value::Dict(entries) = literal.value() else {
            bail!(BadFormat, "the header is not a Python dict");
        };
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        let mut entries = entries.iter();
        while let (Some(key), Some(value)) = (entries.next(), entries.next()) {
            let name = match key {
                Value::Text(name) => name.resolved()?,
                _ => Cow::Borrowed(""),
            };
            let is_repeated = match (&*name, value) {
                ("descr", _) => descr.replace(Descr::from_value(value)?).is_some(),
                ("shape", _) => shape.replace(parse_shape(value)?).is_some(),
                ("fortran_order", Value::Bool(flag)) => fortran_order.replace(flag).is_some(),
                _ => bail!(
                    BadFormat,
                    "the header has {}: {}; expected only descr, shape and a boolean fortran_order",
                    key.excerpt(),
                    value.excerpt()
                ),
            };
            if is_repeated {
                bail!(BadFormat, "the header has '{name}' twice");
            }
        }
        let missing = |key| error!(BadFormat, "the header has no '{key}'");
        Ok(Self {
            descr: descr.ok_or_else(|| missing("descr"))?,
            fortran_order: fortran_order.ok_or_else(|| missing("fortran_order"))?,
            shape: shape.ok_or_else(|| missing("shape"))?,
            data_offset: preamble.text.end as u64,
        })
    }

    /// Reads the header of the `.npy` that fills `extent` of `file`, and checks that its data is
    /// all there. Messages about the contents do not name the file: add it with `Error::about`.
    pub fn read(file: &DataFile, extent: Range<u64>) -> Result<Self> {
        let header = Self::read_alone(file, extent.clone())?;
        let data_bytes = data_bytes(&header.descr, &header.shape)?;
        let available = extent.end - extent.start;
        check_fits(&header.shape, header.data_offset, data_bytes, available)?;
        Ok(header)
    }

    /// Whether its elements lie in another order than C's.
    pub fn is_transposed(&self) -> bool {
        is_transposed(self.fortran_order, &self.shape)
    }

    /// [`Header::read`] without the check of the data.
    pub(crate) fn read_alone(file: &DataFile, extent: Range<u64>) -> Result<Self> {
        let available = extent.end - extent.start;
        let mut start = [0; MAX_PREAMBLE_BYTES];
        let start = &mut start[..available.min(MAX_PREAMBLE_BYTES as u64) as usize];
        file.read_exact_at(start, extent.start)?;
        let length = Preamble::parse(start, available)?.text.end;
        Self::parse(&file.read_vec(extent.start, length)?)
    }
}

/// The encoding of headers before version 3.
struct Latin1<'a>(&'a [u8]);

impl Display for Latin1<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = self.0.iter();
        bytes.try_for_each(|&byte| out.write_char(byte.into()))
    }
}

/// With at most one axis longer than 1, Fortran order and C order are the same.
pub(crate) fn is_transposed(fortran_order: bool, shape: &[u64]) -> bool {
    fortran_order && shape.iter().filter(|&&length| length > 1).count() > 1
}

/// The size of an array's data.
pub(crate) fn data_bytes(descr: &Descr, shape: &[u64]) -> Result<u64> {
    // Zeros are left out, as NumPy leaves them, so that no part of the shape can overflow.
    let mut lengths = shape.iter().copied().filter(|&length| length > 0);
    let product = lengths.try_fold(descr.size().max(1) as u64, u64::checked_mul);
    match product.filter(|&bytes| bytes <= isize::MAX as u64) {
        Some(_) if shape.contains(&0) || descr.size() == 0 => Ok(0),
        Some(bytes) => Ok(bytes),
        None => bail!(
            LimitExceeded,
            "the shape {} is more than any file can hold",
            shape_literal(shape)
        ),
    }
}

/// Fails unless `data_bytes` at `data_offset` fit in `available` bytes.
pub(crate) fn check_fits(
    shape: &[u64],
    data_offset: u64,
    data_bytes: u64,
    available: u64,
) -> Result<()> {
    let needed = data_offset.saturating_add(data_bytes);
    if available < needed {
        bail!(
            Truncated,
            "it is cut short: the shape {} needs {needed} bytes, but there are {available}; copy or save it again",
            shape_literal(shape)
        );
    }
    Ok(())
}

struct Preamble {
    text: Range<usize>,
    is_utf8: bool,
}

impl Preamble {
    /// `start` is the first bytes of a file that has `available` in all.
    fn parse(start: &[u8], available: u64) -> Result<Self> {
        let truncated = |needed: usize| {
            error!(
                Truncated,
                "it is cut short: the .npy header needs {needed} bytes, but there are {available}; copy or save it again"
            )
        };
        let magic = &start[..start.len().min(Header::MAGIC.len())];
        if !Header::MAGIC.starts_with(magic) {
            bail!(
                BadFormat,
                "not a .npy file: expected it to start with \"\\x93NUMPY\", found \"{}\"",
                magic.escape_ascii()
            );
        }
        let (text_start, text_length, is_utf8) = match start[magic.len()..] {
            [1, 0, low, high, ..] => (10, usize::from(u16::from_le_bytes([low, high])), false),
            [major @ (2 | 3), 0, a, b, c, d, ..] => {
                (12, u32::from_le_bytes([a, b, c, d]) as usize, major == 3)
            }
            [] | [_] | [1, 0, ..] => return Err(truncated(10)),
            [2 | 3, 0, ..] => return Err(truncated(12)),
            [major, minor, ..] => bail!(
                Unsupported,
                "it is in .npy format version {major}.{minor}; expected 1.0, 2.0 or 3.0"
            ),
        };
        if text_length > MAX_TEXT_BYTES {
            bail!(
                LimitExceeded,
                "the header claims {text_length} bytes; the limit is {MAX_TEXT_BYTES}"
            );
        }
        let text = text_start..text_start + text_length;
        if available < text.end as u64 {
            return Err(truncated(text.end));
        }
        Ok(Self { text, is_utf8 })
    }
}
