//! Naming the formats that are not read, so that a refusal can say what to do with each.
//!
//! Nothing here decides whether a file opens. It is asked only after a file has been refused.

use std::fmt::{self, Display};
use std::path::Path;

use bedplate_base::error::{Error, error};

/// Enough of a file for every signature.
pub(crate) const START_BYTES: usize = 512;

const RECIPE: &str = "its rows can be read in place if their offset is stated, and docs/npy-formats.md has a recipe that finds it";
const CONVERT: &str = "its rows do not lie one after another; copy them to a .npy file with NpyArray.create and append, as docs/npy-formats.md shows";
const UNPICKLE: &str = "load it in Python, and save the array with np.save";
const UNPACK: &str = "unpack it first";
const TORCH: Foreign = Foreign("a PyTorch file from torch.save", RECIPE);
const HDF5: Foreign = Foreign("an HDF5 file", RECIPE);
const ZARR: Foreign = Foreign("a Zarr store", CONVERT);

/// What a format is called, and what to do with a file of it.
#[derive(Clone, Copy, Debug)]
pub struct Foreign(&'static str, &'static str);

/// Each with the offset of its signature. Plain numbers are unlikely to start like these.
const SIGNATURES: [(usize, &[u8], Foreign); 17] = [
    (0, b"\x89HDF\r\n\x1a\n", HDF5),
    (0, b"MATLAB 7.3", Foreign("a MATLAB file in HDF5", RECIPE)),
    (0, b"MATLAB 5.0", Foreign("a MATLAB file", UNPICKLE)),
    (0, b"ARROW1", Foreign("an Arrow (Feather) file", RECIPE)),
    (0, b"FEA1", Foreign("a Feather version 1 file", CONVERT)),
    (0, b"PAR1", Foreign("a Parquet file", CONVERT)),
    (0, b"GGUF", Foreign("a GGUF file", UNPICKLE)),
    (0, b"CDF\x01", Foreign("a NetCDF file", UNPICKLE)),
    (0, b"CDF\x02", Foreign("a NetCDF file", UNPICKLE)),
    (
        0,
        b"SQLite format 3\0",
        Foreign("an SQLite database", CONVERT),
    ),
    (
        0,
        b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
        Foreign("a PyTorch file in torch.save's old format", UNPICKLE),
    ),
    (
        0,
        b"version https://git-lfs",
        Foreign("a Git LFS pointer", "fetch the real file with git lfs pull"),
    ),
    (
        0,
        b"\x28\xb5\x2f\xfd",
        Foreign("compressed with zstd", UNPACK),
    ),
    (0, b"\xfd7zXZ\0", Foreign("compressed with xz", UNPACK)),
    (
        0,
        b"\x04\x22\x4d\x18",
        Foreign("compressed with LZ4", UNPACK),
    ),
    (4, b"1AY&SY", Foreign("compressed with bzip2", UNPACK)),
    (257, b"ustar", Foreign("a tar archive", UNPACK)),
];

impl Foreign {
    /// The format of a file that begins with `start`, by a signature that leaves little doubt.
    pub fn by_signature(start: &[u8]) -> Option<Self> {
        let has = |offset: usize, signature: &[u8]| {
            start.get(offset..offset + signature.len()) == Some(signature)
        };
        let found = SIGNATURES.iter().find(|(at, bytes, _)| has(*at, bytes));
        found.map(|&(.., format)| format)
    }

    /// The same, but also by signs that plain numbers can show by chance.
    pub fn guess(path: &Path, start: &[u8]) -> Option<Self> {
        let suffix = path.extension().unwrap_or_default().to_ascii_lowercase();
        Self::by_signature(start).or(match (start, suffix.as_encoded_bytes()) {
            ([0x1f, 0x8b, 8, ..], _) => Some(Self("compressed with gzip", UNPACK)),
            // A frame, a global or a dict follows the protocol.
            ([0x80, 2..=5, 0x95 | b'c' | b'}' | b']', ..], _)
            | (_, b"pkl" | b"pickle" | b"joblib") => Some(Self("a Python pickle", UNPICKLE)),
            ([0xff, 0xff, 0xff, 0xff, ..], b"arrow" | b"arrows") => {
                Some(Self("an Arrow stream", CONVERT))
            }
            ([b'O', b'R', b'C', ..], b"orc") => Some(Self("an ORC file", CONVERT)),
            // After a user block, the signature comes later.
            (_, b"h5" | b"hdf5") => Some(HDF5),
            (_, b"lance") => Some(Self("a Lance file", CONVERT)),
            (_, b"csv" | b"tsv" | b"jsonl") => Some(Self("a text file", CONVERT)),
            _ => None,
        })
    }

    /// The format of a zip archive that holds files with these `names`, none of them a `.npy`.
    pub(crate) fn of_archive<'a>(mut names: impl Iterator<Item = &'a str>) -> Self {
        let format = names.find_map(|name| match name.rsplit('/').next() {
            Some("data.pkl") => Some(TORCH),
            Some(".zarray" | ".zgroup" | "zarr.json") => Some(ZARR),
            _ => None,
        });
        format.unwrap_or(Self("a zip archive that holds no .npy file", UNPACK))
    }

    /// The format of the folder at `path`.
    pub(crate) fn of_folder(path: &Path) -> Option<Self> {
        let marks = [
            (".zarray", ZARR),
            (".zgroup", ZARR),
            ("zarr.json", ZARR),
            ("_versions", Self("a Lance data set", CONVERT)),
            ("data.mdb", Self("an LMDB database", CONVERT)),
            (
                "dataset_info.json",
                Self("a Hugging Face data set", CONVERT),
            ),
        ];
        let found = marks.iter().find(|(name, _)| path.join(name).exists());
        found.map(|&(_, format)| format)
    }

    /// The error for a file of this format.
    pub fn refusal(self) -> Error {
        error!(BadFormat, "{self}")
    }
}

impl Display for Foreign {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "it is {}; {}", self.0, self.1)
    }
}
