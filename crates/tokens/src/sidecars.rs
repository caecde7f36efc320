//! The files that accompany a data file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bedplate_base::error::{ErrorKind, Result};
use bedplate_storage::{DataFile, IoMode};

/// The ending of each file that accompanies a data file, and that data file's ending.
const SIDECARS: [(&str, &str); 5] = [
    (".bos.idx", ".bin"),
    (".idx", ".bin"),
    (".ds.index", ".ds"),
    (".ds.loss", ".ds"),
    (".ds.metadata", ".ds"),
];

/// A folder that has a Megatron prefix's name counts as a sidecar, since it is listed beside the
/// pair.
pub(super) fn is_sidecar(path: &Path) -> bool {
    SIDECARS
        .iter()
        .any(|(sidecar, _)| bytes(path).ends_with(sidecar.as_bytes()))
        || (path.is_dir() && data_file(path) != path)
}

/// The file that holds the tokens for a sidecar or a shard's prefix; any other path as it is.
pub fn data_file(path: &Path) -> PathBuf {
    // `a.bos.idx` is NeMo Automodel's sidecar of `a.bin`, unless it is Megatron's of `a.bos.bin`.
    if let Some(data) = with_ending(path, ".idx", ".bin").filter(|data| data.exists()) {
        return data;
    }
    if let Some(data) = SIDECARS
        .iter()
        .find_map(|(sidecar, data)| with_ending(path, sidecar, data))
    {
        return data;
    }
    // What a shard's writer was given, if it wrote datatrove's format.
    if let Some(data) = with_ending(path, "", ".ds").filter(|data| !path.exists() && data.is_file())
        && with_ending(path, "", ".idx").is_none_or(|index| !index.exists())
    {
        return data;
    }
    match (with_ending(path, "", ".bin"), with_ending(path, "", ".idx")) {
        (Some(data), Some(index)) if !path.is_file() && index.exists() => data,
        _ => path.to_path_buf(),
    }
}

/// The file beside `data` that has the ending `sidecar` in place of `ending`, if there is one.
pub(super) fn open_sidecar(data: &Path, ending: &str, sidecar: &str) -> Result<Option<DataFile>> {
    let Some(path) = with_ending(data, ending, sidecar) else {
        return Ok(None);
    };
    match DataFile::open(&path, IoMode::Auto) {
        Ok(file) => Ok(Some(file)),
        // A link to nowhere is a sidecar that went missing, and not the absence of one.
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => Err(error),
    }
}

/// `path` with the ending `old` replaced by `new`, if it ends that way.
pub(super) fn with_ending(path: &Path, old: &str, new: &str) -> Option<PathBuf> {
    let stem = bytes(path).strip_suffix(old.as_bytes())?;
    Some(OsStr::from_bytes(&[stem, new.as_bytes()].concat()).into())
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}
