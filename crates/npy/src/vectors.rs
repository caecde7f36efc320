//! The files of nearest-neighbour benchmarks. They have no signature, so their names tell them apart.
//!
//! All are little-endian. A `.fbin` and its kin start with the numbers of rows and columns, 32 bits
//! each. In a `.fvecs` and its kin, each row starts with its length in 32 bits.

use std::path::Path;

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Error, Result, bail, error};
use bedplate_storage::DataFile;

use crate::counts;
use crate::layout::Layout;
use crate::members::{Member, MemberSearch};

const BIN_HEADER_BYTES: u64 = 8;
const COUNT_BYTES: u64 = counts::BYTES as u64;
/// Every row's count is checked this far into a file. After that, [`SAMPLED_ROWS`] of them are.
const SCANNED_BYTES: u64 = 1 << 20;
const SAMPLED_ROWS: u64 = 64;
/// What big-ann-benchmarks adds to the name of a download's first rows, before their number.
const CROP_MARK: &str = ".crop_nb_";

const SUFFIXES: [(&str, Dtype); 16] = [
    ("fbin", Dtype::Float32),
    ("f32bin", Dtype::Float32),
    ("f16bin", Dtype::Float16),
    ("hbin", Dtype::Float16),
    ("dbin", Dtype::Float64),
    ("ibin", Dtype::Int32),
    ("i32bin", Dtype::Int32),
    ("u64bin", Dtype::Uint64),
    ("i8bin", Dtype::Int8),
    ("u8bin", Dtype::Uint8),
    ("bbin", Dtype::Uint8),
    ("fvecs", Dtype::Float32),
    ("hvecs", Dtype::Float16),
    ("dvecs", Dtype::Float64),
    ("ivecs", Dtype::Int32),
    ("bvecs", Dtype::Uint8),
];

/// The kind of vector file that a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vectors {
    suffix: &'static str,
    dtype: Dtype,
    /// The number of rows that the name says it was cut to.
    cropped_to: Option<u64>,
}

impl Vectors {
    /// `None` if `path` has no suffix of a vector file.
    pub fn named(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let (name, cropped_to) = match name.rsplit_once(CROP_MARK) {
            Some((name, rows)) if rows.parse::<u64>().is_ok() => (name, rows.parse().ok()),
            _ => (&*name, None),
        };
        let (_, found) = name.rsplit_once('.')?;
        let (suffix, dtype) = SUFFIXES.into_iter().find(|(suffix, _)| *suffix == found)?;
        Some(Self {
            suffix,
            dtype,
            cropped_to,
        })
    }

    /// The suffix, without its dot.
    pub fn suffix(&self) -> &'static str {
        self.suffix
    }

    /// The arrays of `file`: one with no name, or the `ids` and `distances` of a ground truth.
    ///
    /// A file that is cut short is refused, unless `stated_rows` of it are there.
    pub fn list(&self, file: &DataFile, stated_rows: Option<u64>) -> Result<Vec<Member>> {
        let layouts = match self.suffix.ends_with("vecs") {
            true => vec![("", self.counted_rows(file, stated_rows)?)],
            false => self.matrices(file, stated_rows)?,
        };
        let member = |(name, layout): (&str, _)| Member {
            name: name.to_owned(),
            layout: Ok(layout),
        };
        Ok(layouts.into_iter().map(member).collect())
    }

    /// The array called `member`, or the only one.
    pub(crate) fn find(
        &self,
        file: &DataFile,
        member: Option<&str>,
        stated_rows: Option<u64>,
    ) -> Result<Layout> {
        let members = self.list(file, stated_rows)?;
        if let (Some(member), [_]) = (member, &members[..]) {
            bail!(
                InvalidArgument,
                "the member {member:?} was asked for, but this .{} file holds one array",
                self.suffix
            );
        }
        let mut search = MemberSearch::new(member);
        for Member { name, layout } in members {
            search.offer(&name, &name, layout);
        }
        search.finish()?
    }

    fn matrices(
        &self,
        file: &DataFile,
        stated_rows: Option<u64>,
    ) -> Result<Vec<(&'static str, Layout)>> {
        let (rows, columns) = (self.number_at(file, 0)?, self.number_at(file, COUNT_BYTES)?);
        let row_bytes = self.row_bytes(columns)?;
        let available = file.length() - BIN_HEADER_BYTES;
        let needed = u128::from(rows) * u128::from(row_bytes);
        let matrix = |dtype, rows, offset| layout(dtype, [rows, columns], offset, 0);
        if needed == available.into() {
            return Ok(vec![("", matrix(self.dtype, rows, BIN_HEADER_BYTES))]);
        }
        if self.dtype == Dtype::Int32 && needed * 2 == available.into() {
            let distances = matrix(Dtype::Float32, rows, BIN_HEADER_BYTES + available / 2);
            let ids = matrix(self.dtype, rows, BIN_HEADER_BYTES);
            return Ok(vec![("ids", ids), ("distances", distances)]);
        }
        let sizes = format!(
            "its header gives {rows} rows of {columns} {}, which take {needed} bytes, but {available} follow it",
            self.dtype
        );
        if needed < available.into() {
            return Err(self.not_as_named(&sizes));
        }
        let present = available / row_bytes;
        let is_cropped = self.cropped_to == Some(present) && available.is_multiple_of(row_bytes);
        match stated_rows.or(is_cropped.then_some(present)) {
            Some(rows) if rows <= present => {
                Ok(vec![("", matrix(self.dtype, rows, BIN_HEADER_BYTES))])
            }
            _ => Err(cut_short(&sizes, present, columns)),
        }
    }

    fn counted_rows(&self, file: &DataFile, stated_rows: Option<u64>) -> Result<Layout> {
        let columns = self.number_at(file, 0)?;
        let stride = COUNT_BYTES + self.row_bytes(columns)?;
        let (present, rest) = (file.length() / stride, file.length() % stride);
        self.check_counts(file, columns, stride, present)?;
        let rows = match stated_rows {
            _ if rest == 0 => present,
            Some(rows) if rows <= present => rows,
            _ => {
                let sizes = format!(
                    "rows of {columns} {} take {stride} bytes each with their count, and its last has {rest}",
                    self.dtype
                );
                return Err(match present {
                    0 => self.not_as_named(&sizes),
                    _ => cut_short(&sizes, present, columns),
                });
            }
        };
        Ok(layout(
            self.dtype,
            [rows, columns],
            COUNT_BYTES,
            COUNT_BYTES,
        ))
    }

    /// The format lets each row have its own length. One that differs moves all those after it, so
    /// a sample finds it unless another soon makes up the difference. A gather checks the rest.
    fn check_counts(&self, file: &DataFile, columns: u64, stride: u64, rows: u64) -> Result<()> {
        let check = |row: u64, count: u64| match count == columns {
            true => Ok(()),
            false => Err(self.not_as_named(&counts::mismatch(columns, row, count))),
        };
        let scanned = rows.min(SCANNED_BYTES / stride);
        let start = file.read_vec(0, (scanned * stride) as usize)?;
        for (row, bytes) in (0..).zip(start.chunks(stride as usize)) {
            let count = bytes.first_chunk().expect("a row starts with its count");
            check(row, u32::from_le_bytes(*count).into())?;
        }
        let step = (rows - scanned).div_ceil(SAMPLED_ROWS).max(1);
        let mut sample = (scanned..rows).rev().step_by(step as usize);
        sample.try_for_each(|row| check(row, self.number_at(file, row * stride)?))
    }

    fn number_at(&self, file: &DataFile, offset: u64) -> Result<u64> {
        if file.length() < offset + COUNT_BYTES {
            bail!(
                Truncated,
                "it is cut short: {} bytes are too few for the header of a .{} file; copy or save it again",
                file.length(),
                self.suffix
            );
        }
        Ok(u32::from_le_bytes(file.read_array(offset)?).into())
    }

    fn row_bytes(&self, columns: u64) -> Result<u64> {
        match i32::try_from(columns) {
            Ok(1..) => Ok(columns * self.dtype.size() as u64),
            _ => Err(self.not_as_named(&format!("its rows would have {} values", columns as i32))),
        }
    }

    fn not_as_named(&self, reason: &str) -> Error {
        error!(
            BadFormat,
            "it is not the .{} file that its name says: {reason}; correct the suffix, or state its dtype, shape and offset",
            self.suffix
        )
    }
}

fn cut_short(sizes: &str, present: u64, columns: u64) -> Error {
    error!(
        Truncated,
        "it is cut short: {sizes}; copy it again, or if it is meant to be the start of a larger file, state the shape ({present}, {columns})"
    )
}

fn layout(dtype: Dtype, shape: [u64; 2], data_offset: u64, row_gap: u64) -> Layout {
    Layout {
        element: dtype.into(),
        shape: shape.into(),
        fortran_order: false,
        data_offset,
        row_gap,
    }
}
