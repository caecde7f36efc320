//! The position, shape and type of an array in a file.

use std::ops::Range;

use bedplate_base::error::Result;
use bedplate_storage::DataFile;

use crate::element::Element;
use crate::header::{Header, data_bytes, is_transposed};

/// Where an array lies in its file, and in what form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The type as it is stored.
    pub element: Element,
    /// Empty for a 0-d array.
    pub shape: Vec<u64>,
    /// Whether the first index varies fastest in the file.
    pub fortran_order: bool,
    /// Bytes from the start of the file.
    pub data_offset: u64,
    /// Bytes between the end of one row and the start of the next, which hold that row's length.
    pub row_gap: u64,
}

impl Layout {
    /// The size of the data.
    pub fn data_bytes(&self) -> Result<u64> {
        data_bytes(&self.element.descr, &self.shape)
    }

    pub(crate) fn is_transposed(&self) -> bool {
        is_transposed(self.fortran_order, &self.shape)
    }

    /// The array of the `.npy` that fills `extent` of `file`.
    pub(crate) fn of_npy(file: &DataFile, extent: Range<u64>) -> Result<Self> {
        let start = extent.start;
        Ok(Self::of_header(Header::read(file, extent)?, start))
    }

    /// The array of the `.npy` that begins at `start`.
    pub(crate) fn of_header(header: Header, start: u64) -> Self {
        Self {
            element: header.descr.into(),
            shape: header.shape,
            fortran_order: header.fortran_order,
            data_offset: start + header.data_offset,
            row_gap: 0,
        }
    }
}
