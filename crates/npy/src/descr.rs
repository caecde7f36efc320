//! NumPy's element types, as the `descr` of a header spells them.

use std::fmt::{self, Display};
use std::sync::Arc;

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::memory::{ensure_room, excerpt, try_push, try_to_string, try_vec};

use crate::literal::{Ascii, Items, Literal, Value, write_items};

/// NumPy's own limit.
pub(crate) const MAX_DIMENSIONS: usize = 64;
/// NumPy keeps an element's size in an `int`.
const MAX_ELEMENT_BYTES: usize = i32::MAX as usize;
const PURPOSE: &str = "the element type";

const TIME_UNITS: [&str; 15] = [
    "Y", "M", "W", "D", "h", "m", "s", "ms", "us", "μs", "ns", "ps", "fs", "as", "generic",
];

/// The type of an array's elements. Its `Display` is the Python literal that NumPy would write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Descr {
    /// A number, date, string or run of opaque bytes.
    Scalar(Scalar),
    /// Fields one after another. They are shared, so that a clone costs no memory.
    Record(Arc<Record>),
    /// A fixed-size array, as the type of a field.
    Subarray(Box<Descr>, Vec<u64>),
}

/// The fields of a structured type. Padding is a field with no name.
#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    fields: Vec<Field>,
    size: usize,
    is_foreign_order: bool,
    /// The index and offset of each field that has bytes to swap. The others may be many and empty,
    /// so a swap does not visit them.
    swapped: Vec<(u32, u32)>,
}

#[derive(Debug, PartialEq, Eq)]
struct Field {
    /// As [`Value`] displays it, so in quotes.
    name: Box<str>,
    /// Any value, in the same form.
    title: Option<Box<str>>,
    descr: Descr,
}

/// A type that one string describes, such as `<f4`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scalar {
    /// NumPy's letter: one of `biufcSUVMm`.
    kind: char,
    size: usize,
    /// Whether the bytes are in the other order than this machine's. False if they have no order.
    foreign: bool,
    /// For dates and durations, such as `[10ms]`.
    unit: Option<Arc<str>>,
}

impl Descr {
    /// Parses a type string (`<f4`), or the Python literal of one or of a list of fields.
    pub fn parse(text: &str) -> Result<Self> {
        if text.trim_start().starts_with(['[', '\'', '"']) {
            Self::from_value(Literal::parse(text)?.value())
        } else {
            Scalar::parse(text).map(Self::Scalar)
        }
    }

    pub(crate) fn from_value(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Text(text) => Self::Scalar(Scalar::parse(&text.resolved()?)?).within_limit(),
            Value::List(items) => Self::record(Field::list(items)?),
            _ => bail!(
                BadFormat,
                "descr is {}; expected a type string or a list of fields",
                value.excerpt()
            ),
        }
    }

    /// The type of a field, which may be a pair of a type and a shape.
    fn of_field(value: Value<'_>) -> Result<Self> {
        if let Value::Tuple(items) = value
            && let Some([element, shape]) = items.exactly()
        {
            return Self::subarray(element, shape);
        }
        Self::from_value(value)
    }

    fn subarray(element: Value<'_>, shape: Value<'_>) -> Result<Self> {
        ensure_room(0, PURPOSE)?;
        let shape = match parse_length(shape) {
            Some(length) => vec![length],
            None => parse_shape(shape)?,
        };
        Self::Subarray(Box::new(Self::of_field(element)?), shape).within_limit()
    }

    fn record(fields: Vec<Field>) -> Result<Self> {
        let (mut size, mut swapped) = (0usize, Vec::new());
        for (index, Field { descr, .. }) in fields.iter().enumerate() {
            if descr.has_bytes_to_swap() {
                // An offset that does not fit is refused below.
                try_push(&mut swapped, (index as u32, size as u32), PURPOSE)?;
            }
            size = size.saturating_add(descr.size());
        }
        let record = Record {
            is_foreign_order: fields.iter().any(|field| field.descr.is_foreign_order()),
            fields,
            size,
            swapped,
        };
        Self::Record(Arc::new(record)).within_limit()
    }

    fn within_limit(self) -> Result<Self> {
        if self.size() > MAX_ELEMENT_BYTES {
            bail!(
                LimitExceeded,
                "one element is larger than NumPy's limit of 2 GiB"
            );
        }
        Ok(self)
    }

    /// Bytes per element.
    pub fn size(&self) -> usize {
        match self {
            Self::Scalar(scalar) => scalar.size,
            Self::Record(record) => record.size,
            Self::Subarray(element, shape) => shape.iter().fold(element.size(), |size, &length| {
                size.saturating_mul(length as usize)
            }),
        }
    }

    /// The plain numeric type, whatever its byte order.
    pub fn dtype(&self) -> Option<Dtype> {
        let Self::Scalar(scalar) = self else {
            return None;
        };
        let matches = |&dtype: &Dtype| (kind_of(dtype), dtype.size()) == (scalar.kind, scalar.size);
        Dtype::ALL
            .into_iter()
            .find(matches)
            .filter(|_| scalar.kind != 'V')
    }

    /// Whether this is bytes with no stated meaning, which is how NumPy saves bfloat16.
    pub(crate) fn is_opaque(&self) -> bool {
        matches!(self, Self::Scalar(Scalar { kind: 'V', .. }))
    }

    /// Whether any part is in the other byte order than this machine's.
    pub fn is_foreign_order(&self) -> bool {
        match self {
            Self::Scalar(scalar) => scalar.foreign,
            Self::Record(record) => record.is_foreign_order,
            Self::Subarray(element, _) => element.is_foreign_order(),
        }
    }

    /// Whether a scalar's most significant byte comes first. It says nothing about a single byte.
    pub fn is_big_endian(&self) -> bool {
        self.is_foreign_order() == cfg!(target_endian = "little")
    }

    fn has_bytes_to_swap(&self) -> bool {
        self.size() > 0
            && match self {
                Self::Scalar(scalar) => scalar.foreign,
                Self::Record(record) => !record.swapped.is_empty(),
                Self::Subarray(element, _) => element.has_bytes_to_swap(),
            }
    }

    /// The same type in this machine's byte order. It fails only for lack of memory.
    pub(crate) fn in_native_order(&self) -> Result<Self> {
        Ok(match self {
            Self::Scalar(scalar) => Self::Scalar(Scalar {
                foreign: false,
                ..scalar.clone()
            }),
            Self::Record(record) if !record.is_foreign_order => self.clone(),
            Self::Record(record) => {
                let mut fields = try_vec(record.fields.len(), PURPOSE)?;
                for Field { name, title, descr } in &record.fields {
                    ensure_room(name.len() + title.as_deref().map_or(0, str::len), PURPOSE)?;
                    fields.push(Field {
                        name: name.clone(),
                        title: title.clone(),
                        descr: descr.in_native_order()?,
                    });
                }
                Self::record(fields)?
            }
            Self::Subarray(element, shape) => {
                ensure_room(0, PURPOSE)?;
                Self::Subarray(Box::new(element.in_native_order()?), shape.clone())
            }
        })
    }

    /// Puts whole `elements` of this type in this machine's byte order.
    pub fn swap_to_native(&self, elements: &mut [u8]) {
        if elements.is_empty() {
            return;
        }
        match self {
            Self::Scalar(scalar) if scalar.foreign => reverse_words(elements, scalar.word_size()),
            Self::Scalar(_) => {}
            Self::Subarray(element, _) => element.swap_to_native(elements),
            Self::Record(record) => {
                for element in elements.chunks_exact_mut(record.size) {
                    for &(index, offset) in &record.swapped {
                        let descr = &record.fields[index as usize].descr;
                        descr.swap_to_native(&mut element[offset as usize..][..descr.size()]);
                    }
                }
            }
        }
    }
}

impl From<Dtype> for Descr {
    fn from(dtype: Dtype) -> Self {
        Self::Scalar(Scalar {
            kind: kind_of(dtype),
            size: dtype.size(),
            foreign: false,
            unit: None,
        })
    }
}

impl Display for Descr {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => write!(formatter, "'{}'", Ascii(scalar)),
            Self::Record(record) => write_items(formatter, ['[', ']'], record.fields.iter()),
            Self::Subarray(element, shape) => {
                write!(formatter, "({element}, {})", shape_literal(shape))
            }
        }
    }
}

impl Field {
    fn list(items: Items<'_>) -> Result<Vec<Self>> {
        let mut fields = try_vec(items.iter().count(), PURPOSE)?;
        for item in items.iter() {
            fields.push(Self::from_value(item)?);
        }
        // As in NumPy, a title that is a string is a second name.
        let names = || {
            let named = fields.iter().filter(|field| !field.is_padding());
            let names = named.flat_map(|field| field.title.iter().chain([&field.name]));
            names.filter(|name| name.starts_with('\''))
        };
        let mut sorted = try_vec(names().count(), PURPOSE)?;
        sorted.extend(names());
        sorted.sort_unstable();
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            let name = excerpt(Ascii(pair[0]));
            bail!(BadFormat, "the field name {name} is used twice");
        }
        Ok(fields)
    }

    fn from_value(field: Value<'_>) -> Result<Self> {
        let malformed = || {
            error!(
                BadFormat,
                "a field is {}; expected (name, type) or (name, type, shape)",
                field.excerpt()
            )
        };
        let (Value::Tuple(parts) | Value::List(parts)) = field else {
            return Err(malformed());
        };
        let (title, name) = match parts.iter().next() {
            Some(name @ Value::Text(_)) => (None, name),
            Some(Value::Tuple(pair)) => match pair.exactly() {
                Some([title, name @ Value::Text(_)]) => (Some(title), name),
                _ => return Err(malformed()),
            },
            _ => return Err(malformed()),
        };
        let descr = match (parts.exactly(), parts.exactly()) {
            (Some([_, descr]), _) => Descr::of_field(descr)?,
            (_, Some([_, descr, shape])) => Descr::subarray(descr, shape)?,
            _ => return Err(malformed()),
        };
        let source = |value| try_to_string(value, PURPOSE).map(Box::from);
        Ok(Self {
            name: source(name)?,
            title: title.map(source).transpose()?,
            descr,
        })
    }

    /// NumPy takes an unnamed subarray for padding too.
    fn is_padding(&self) -> bool {
        let is_void = self.descr.is_opaque() || matches!(self.descr, Descr::Subarray(..));
        &*self.name == "''" && self.title.is_none() && is_void
    }
}

impl Display for Field {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = Ascii(&self.name);
        match &self.title {
            Some(title) => write!(formatter, "(({}, {name}), ", Ascii(title))?,
            None => write!(formatter, "({name}, ")?,
        }
        match &self.descr {
            Descr::Subarray(element, shape) => {
                write!(formatter, "{element}, {})", shape_literal(shape))
            }
            descr => write!(formatter, "{descr})"),
        }
    }
}

impl Scalar {
    fn parse(text: &str) -> Result<Self> {
        let unknown = || unknown_type(text);
        let foreign = text.starts_with(if cfg!(target_endian = "little") {
            '>'
        } else {
            '<'
        });
        let body = text.strip_prefix(['<', '>', '=', '|']).unwrap_or(text);
        let (name, unit) = body.split_at(body.find('[').unwrap_or(body.len()));
        if name == "object" || name.starts_with('O') {
            bail!(
                Unsupported,
                "it is an object array, whose elements are pickled and have no fixed size; convert it with astype() to a numeric or string dtype and save it again"
            );
        }
        let (kind, count) = match Dtype::from_name(name) {
            Some(dtype) => (kind_of(dtype), dtype.size()),
            None => {
                let code = canonical_code(name);
                let (kind, count) = code.split_at_checked(1).ok_or_else(unknown)?;
                let kind = kind.chars().next().ok_or_else(unknown)?;
                (kind, count.parse().map_err(|_| unknown())?)
            }
        };
        let (kind, size) = match (kind, count) {
            ('b', 1)
            | ('i' | 'u', 1 | 2 | 4 | 8)
            | ('f', 1 | 2 | 4 | 8 | 12 | 16)
            | ('c', 8 | 16 | 24 | 32)
            | ('M' | 'm', 8)
            | ('S' | 'V', _) => (kind, count),
            ('a', _) => ('S', count),
            ('U', _) => (kind, count.saturating_mul(4)),
            _ => return Err(unknown()),
        };
        if !(unit.is_empty() || matches!(kind, 'M' | 'm') && is_time_unit(unit)) {
            return Err(unknown());
        }
        if !unit.is_empty() {
            ensure_room(unit.len(), PURPOSE)?;
        }
        let mut scalar = Self {
            kind,
            size,
            foreign: false,
            unit: (!unit.is_empty()).then(|| unit.into()),
        };
        scalar.foreign = foreign && scalar.word_size() > 1;
        Ok(scalar)
    }

    /// The bytes that change places when the byte order does.
    fn word_size(&self) -> usize {
        match self.kind {
            'S' | 'V' => 1,
            'U' => 4,
            'c' => self.size / 2,
            _ => self.size,
        }
    }
}

impl Display for Scalar {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.word_size() == 1 {
            '|'
        } else if self.foreign == cfg!(target_endian = "big") {
            '<'
        } else {
            '>'
        };
        let count = if self.kind == 'U' {
            self.size / 4
        } else {
            self.size
        };
        let unit = self.unit.as_deref().unwrap_or_default();
        write!(formatter, "{order}{}{count}{unit}", self.kind)
    }
}

/// The kind and size for NumPy's other spellings, as on 64-bit Linux.
fn canonical_code(name: &str) -> &str {
    match name {
        "?" => "b1",
        "b" | "byte" => "i1",
        "B" | "ubyte" => "u1",
        "h" | "short" => "i2",
        "H" | "ushort" => "u2",
        "i" | "intc" => "i4",
        "I" | "uintc" => "u4",
        "l" | "q" | "int" | "long" | "longlong" => "i8",
        "L" | "Q" | "uint" | "ulong" | "ulonglong" => "u8",
        "e" | "half" => "f2",
        "f" | "single" => "f4",
        "d" | "float" | "double" => "f8",
        "g" | "longdouble" | "float128" => "f16",
        "F" | "csingle" => "c8",
        "D" | "complex" | "cdouble" => "c16",
        "G" | "clongdouble" | "complex256" => "c32",
        "datetime64" => "M8",
        "timedelta64" => "m8",
        _ => name,
    }
}

/// The letter that NumPy saves `dtype` with, given ml_dtypes for those it lacks.
fn kind_of(dtype: Dtype) -> char {
    use Dtype::*;
    match dtype {
        Bool => 'b',
        Int8 | Int16 | Int32 | Int64 => 'i',
        Uint8 | Uint16 | Uint32 | Uint64 => 'u',
        Float8E5m2 | Float16 | Float32 | Float64 => 'f',
        Complex64 | Complex128 => 'c',
        Bfloat16 | Float8E4m3fn => 'V',
    }
}

fn is_time_unit(bracketed: &str) -> bool {
    let inside = bracketed
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let unit = inside.map(|inside| inside.trim_start_matches(|next: char| next.is_ascii_digit()));
    unit.is_some_and(|unit| TIME_UNITS.contains(&unit))
}

fn unknown_type(text: &str) -> Error {
    error!(
        BadFormat,
        "the element type '{}' is not one that NumPy saves; expected a string such as '<f4'",
        excerpt(Ascii(text))
    )
}

fn reverse_words(bytes: &mut [u8], word_size: usize) {
    fn reverse<const SIZE: usize>(bytes: &mut [u8]) {
        for word in bytes.as_chunks_mut::<SIZE>().0 {
            word.reverse();
        }
    }
    // With its size known, each loop becomes vector shuffles.
    match word_size {
        2 => reverse::<2>(bytes),
        4 => reverse::<4>(bytes),
        8 => reverse::<8>(bytes),
        _ => bytes.chunks_exact_mut(word_size).for_each(<[u8]>::reverse),
    }
}

fn parse_length(value: Value<'_>) -> Option<u64> {
    match value {
        Value::Integer(length @ 0..) => i64::try_from(length).ok().map(|length| length as u64),
        _ => None,
    }
}

pub(crate) fn parse_shape(value: Value<'_>) -> Result<Vec<u64>> {
    let malformed = || {
        error!(
            BadFormat,
            "shape is {}; expected a tuple of lengths",
            value.excerpt()
        )
    };
    let (Value::Tuple(items) | Value::List(items)) = value else {
        return Err(malformed());
    };
    let rank = items.iter().count();
    check_rank(rank)?;
    let mut shape = Vec::with_capacity(rank);
    for item in items.iter() {
        shape.push(parse_length(item).ok_or_else(malformed)?);
    }
    Ok(shape)
}

pub(crate) fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_DIMENSIONS {
        bail!(
            LimitExceeded,
            "the shape has {rank} dimensions; the limit is {MAX_DIMENSIONS}"
        );
    }
    Ok(())
}

/// `shape` as a Python tuple.
pub(crate) fn shape_literal(shape: &[impl Display]) -> String {
    let mut text = String::new();
    let _ = write_items(&mut text, ['(', ')'], shape.iter());
    text
}
