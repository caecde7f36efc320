//! The files of one generation as a whole: naming them, ending them and clearing them away.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, str};

use bedplate_base::error::{Error, Result};
use bedplate_base::interrupt;

use crate::marker::Ending;
use crate::name::{self, Indices};
use crate::read::is_gone;
use crate::write::{self, Protocol, SaveOptions};

const STEP_LABEL: &str = "_step_";

/// The steps that share a prefix, a rank and a batch, and their marker.
#[derive(Clone, Debug)]
pub struct Generation {
    /// A step's path, less its number.
    stem: OsString,
    marker: PathBuf,
}

impl Generation {
    /// A negative `rank` or `batch` is left out of the names.
    pub fn new(prefix: &Path, rank: i64, batch: i32) -> Self {
        let step = -1;
        let mut stem = name::output_path(prefix, Indices { rank, batch, step }).into_os_string();
        let path = stem.as_bytes();
        let slash = path.iter().rposition(|&byte| byte == b'/');
        let (folder, base) = path.split_at(slash.map_or(0, |slash| slash + 1));
        // Like a temporary name, it is missed by `*` and by `prefix*`, even for a hidden prefix. It
        // is shorter than any step's name, so it fits wherever those do.
        let start: &[u8] = match base.starts_with(b".e") {
            true => b"._end-",
            false => b".end-",
        };
        let marker = OsStr::from_bytes(&[folder, start, base].concat()).into();
        stem.push(STEP_LABEL);
        Self { stem, marker }
    }

    /// Tells readers how the generation ended. The marker appears whole, whatever the protocol.
    pub fn finish(&self, ending: &Ending, options: SaveOptions) -> Result<()> {
        let protocol = Protocol::Atomic;
        let options = SaveOptions {
            protocol,
            ..options
        };
        write::save_bytes(&self.marker, &ending.to_bytes(), options)
    }

    /// Removes every step and the marker, and no other file. It lists the whole folder.
    pub fn clear(&self) -> Result<()> {
        let remove = |path: &Path| match fs::remove_file(path) {
            Err(cause) if !is_gone(&cause) => Err(Error::file("remove", path, cause)),
            _ => Ok(()),
        };
        let folder = self.folder();
        let unlisted = |cause| Error::file("list", folder, cause);
        let entries = match fs::read_dir(folder) {
            Err(cause) if is_gone(&cause) => return Ok(()),
            outcome => outcome.map_err(unlisted)?,
        };
        let stem = file_name(Path::new(&self.stem));
        for entry in entries {
            interrupt::check()?;
            let entry = entry.map_err(unlisted)?;
            if number_after(stem, &entry.file_name()).is_some() {
                remove(&entry.path())?;
            }
        }
        remove(&self.marker)
    }

    /// The same files, whatever the working folder becomes.
    pub(super) fn absolute(&self) -> Result<Self> {
        Ok(Self {
            stem: name::absolute(Path::new(&self.stem))?.into(),
            marker: name::absolute(&self.marker)?,
        })
    }

    pub(super) fn folder(&self) -> &Path {
        name::split(&self.marker).expect("it ends with a name").0
    }

    pub(super) fn marker(&self) -> &Path {
        &self.marker
    }

    pub(super) fn path_of(&self, step: i64) -> PathBuf {
        let mut path = self.stem.clone();
        path.push(step.to_string());
        path.into()
    }

    /// The step that [`Generation::path_of`] gives `path` for.
    pub(super) fn step_of(&self, path: &Path) -> Option<i64> {
        number_after(&self.stem, path.as_os_str())
    }
}

/// The last part of a path that a [`Generation`] has made.
pub(super) fn file_name(path: &Path) -> &OsStr {
    name::split(path).expect("it ends with a name").1
}

/// The step, if `name` is `stem` and then a number as a save would write it.
fn number_after(stem: &OsStr, name: &OsStr) -> Option<i64> {
    let digits = str::from_utf8(name.as_bytes().strip_prefix(stem.as_bytes())?).ok()?;
    let step: i64 = digits.parse().ok()?;
    (step >= 0 && step.to_string() == digits).then_some(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_hidden_beside_the_steps_and_never_starts_with_the_prefix() {
        for prefix in [
            "ids", "a/ids", "a/", "/", "", ".e", "a/.end-", "._", "._end",
        ] {
            for (rank, batch) in [(-1, -1), (0, -1), (3, 2)] {
                let generation = Generation::new(prefix.as_ref(), rank, batch);
                let (step, marker) = (generation.path_of(7), generation.marker());
                let indices = Indices {
                    rank,
                    batch,
                    step: 7,
                };
                assert_eq!(step, name::output_path(prefix.as_ref(), indices));
                assert_eq!(generation.step_of(&step), Some(7));
                assert_eq!(marker.parent(), step.parent());
                assert!(marker.as_os_str().len() < step.as_os_str().len());
                let name = file_name(marker).to_str().unwrap();
                let base = prefix.rsplit('/').next().unwrap();
                assert!(name.starts_with('.') && (base.is_empty() || !name.starts_with(base)));
            }
        }
    }
}
