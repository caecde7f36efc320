//! The tensors of a `.safetensors` file: a length, that much JSON, then the data.

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Result, bail};
use bedplate_base::json::{self, Capped, Entries, Text};
use bedplate_base::memory::{excerpt, try_push};
use bedplate_storage::DataFile;
use serde::Deserialize;

use crate::descr::{MAX_DIMENSIONS, check_rank};
use crate::element::Element;
use crate::layout::Layout;
use crate::members::{Member, MemberSearch};

/// The limit of the format's own reader.
const MAX_JSON_BYTES: u64 = 100_000_000;
const JSON_START: u64 = 8;

/// The length of the JSON, if a file that begins with `start` looks like a `.safetensors`.
pub(crate) fn json_length(start: &[u8]) -> Option<u64> {
    let (length, json) = start.split_first_chunk()?;
    let length = u64::from_le_bytes(*length);
    let opens_object = matches!(json, [b'{', b'"' | b'}' | b' ' | b'\t' | b'\r' | b'\n', ..]);
    (opens_object && (2..=MAX_JSON_BYTES).contains(&length)).then_some(length)
}

/// Reads the JSON of `file`, and finds the tensor called `member`, or its only one.
pub(crate) fn find(file: &DataFile, json_length: u64, member: Option<&str>) -> Result<Layout> {
    let data_bytes = file.length().saturating_sub(JSON_START + json_length);
    parse(&read_json(file, json_length)?, data_bytes, member)
}

/// Finds the tensor called `member`, or the only one, in the whole of a file's `json`, which
/// `data_bytes` follow.
pub fn parse(json: &[u8], data_bytes: u64, member: Option<&str>) -> Result<Layout> {
    let mut search = MemberSearch::new(member);
    let ranges = for_each_tensor(json, |name, tensor| {
        search.offer(name, name, tensor);
        Ok(())
    })?;
    let layout = search.finish()?.layout(json.len())?;
    check_ranges(ranges, data_bytes)?;
    Ok(layout)
}

/// Every tensor, in the order of the header.
pub(crate) fn list(file: &DataFile, json_length: u64) -> Result<Vec<Member>> {
    let json = read_json(file, json_length)?;
    let mut members = Vec::new();
    let ranges = for_each_tensor(&json, |name, tensor| {
        Member::add(&mut members, name, tensor.layout(json.len()))
    })?;
    check_ranges(ranges, file.length() - JSON_START - json_length)?;
    Ok(members)
}

fn read_json(file: &DataFile, json_length: u64) -> Result<Vec<u8>> {
    if JSON_START + json_length > file.length() {
        bail!(
            Truncated,
            "it is cut short: the .safetensors header needs {} bytes, but there are {}; copy or save it again",
            JSON_START + json_length,
            file.length()
        );
    }
    file.read_vec(JSON_START, json_length as usize)
}

/// Holds one tensor's entry at a time, and returns the `data_offsets` of them all.
fn for_each_tensor<'a>(
    json: &'a [u8],
    mut visit: impl FnMut(&str, Tensor<'a>) -> Result<()>,
) -> Result<Vec<(u64, u64)>> {
    let mut ranges = Vec::new();
    let tensors = Entries::AllBut("__metadata__");
    let malformed = "the .safetensors header is malformed";
    json::for_each_entry(json, tensors, malformed, |name, tensor: Tensor<'a>| {
        try_push(&mut ranges, tensor.data_offsets, "the header")?;
        visit(name, tensor)
    })?;
    Ok(ranges)
}

/// The format gives each byte of data to exactly one tensor. A file that is only cut short passes,
/// since the tensors before the cut are whole.
fn check_ranges(mut ranges: Vec<(u64, u64)>, data_bytes: u64) -> Result<()> {
    ranges.sort_unstable();
    let mut covered = 0;
    for (start, end) in ranges {
        if start != covered || end < start {
            bail!(
                BadFormat,
                "the tensors overlap or leave a gap: one has data_offsets [{start}, {end}], and those before it end at {covered}"
            );
        }
        covered = end;
    }
    if covered < data_bytes {
        bail!(
            BadFormat,
            "{} bytes follow the last tensor, which the .safetensors format forbids",
            data_bytes - covered
        );
    }
    Ok(())
}

#[derive(Deserialize)]
struct Tensor<'a> {
    #[serde(borrow)]
    dtype: Text<'a>,
    shape: Capped<u64, MAX_DIMENSIONS>,
    data_offsets: (u64, u64),
}

impl Tensor<'_> {
    fn layout(self, json_length: usize) -> Result<Layout> {
        check_rank(self.shape.length)?;
        let (start, end) = self.data_offsets;
        let layout = Layout {
            element: element(&self.dtype.0)?,
            shape: self.shape.items,
            fortran_order: false,
            data_offset: start.saturating_add(JSON_START + json_length as u64),
            row_gap: 0,
        };
        let needed = layout.data_bytes()?;
        if end.checked_sub(start) != Some(needed) {
            bail!(
                BadFormat,
                "the tensor's shape needs {needed} bytes, but its data_offsets are [{start}, {end}]"
            );
        }
        Ok(layout)
    }
}

fn element(name: &str) -> Result<Element> {
    let little_endian = match name {
        "BF16" => return Ok(Dtype::Bfloat16.into()),
        "F8_E4M3" => return Ok(Dtype::Float8E4m3fn.into()),
        "F8_E5M2" => return Ok(Dtype::Float8E5m2.into()),
        "F8_E4M3FNUZ" => "float8_e4m3fnuz",
        "F8_E5M2FNUZ" => "float8_e5m2fnuz",
        "F8_E8M0" => "float8_e8m0fnu",
        "BOOL" => "|b1",
        "I8" => "|i1",
        "U8" => "|u1",
        "I16" => "<i2",
        "U16" => "<u2",
        "I32" => "<i4",
        "U32" => "<u4",
        "I64" => "<i8",
        "U64" => "<u8",
        "F16" => "<f2",
        "F32" => "<f4",
        "F64" => "<f8",
        "C64" => "<c8",
        _ => bail!(
            Unsupported,
            "the tensor's dtype is {:?}, which is unknown or narrower than a byte; save it as U8",
            excerpt(name)
        ),
    };
    Element::parse(little_endian)
}
