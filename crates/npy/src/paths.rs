//! From the paths and patterns that a user gives to the files of a table.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bedplate_base::error::{Result, error};
use bedplate_base::interrupt;
use bedplate_storage::pattern::{self, Listings};

/// The files that `given` names, in the order given. A file that exists is never a pattern.
pub(crate) fn expand(given: &[&Path]) -> Result<Vec<PathBuf>> {
    let (mut files, mut listings) = (Vec::new(), Listings::default());
    for path in given {
        interrupt::check()?;
        if pattern::has_wildcard(path.as_os_str()) && path.symlink_metadata().is_err() {
            files.extend(matches(path, &mut listings)?);
        } else {
            files.push(path.to_path_buf());
        }
    }
    Ok(files)
}

/// One path for each file that `pattern` reaches, in natural order.
fn matches(pattern: &Path, listings: &mut Listings) -> Result<Vec<PathBuf>> {
    let mut found = pattern::files(pattern, listings)?;
    if found.is_empty() {
        let missing = error!(NotFound, "no file matches {}", pattern.display());
        let errno = pattern.metadata().err().and_then(|it| it.raw_os_error());
        return Err(missing.with_path(pattern).with_errno(errno.unwrap_or(0)));
    }
    // The path with the fewest links is kept, so that adding a link to a shard does not move it.
    found.sort_unstable_by(|a, b| (a.links, &a.path).cmp(&(b.links, &b.path)));
    let mut seen = HashSet::new();
    let mut paths: Vec<_> = interrupt::until_stopped(found)
        .map(|matched| matched.path)
        .filter(|path| seen.insert(pattern::real_path(path)))
        .collect();
    paths.sort_by(|a, b| natural_key(a).cmp(natural_key(b)).then_with(|| a.cmp(b)));
    for series in paths.chunk_by_mut(|a, b| differ_in_hex_digits(a, b)) {
        series.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    }
    interrupt::check().map(|()| paths)
}

/// As `part-0a` and `part-10` do. Numbers of one width are in order if their bytes are.
fn differ_in_hex_digits(a: &Path, b: &Path) -> bool {
    let (a, b) = (a.as_os_str().as_bytes(), b.as_os_str().as_bytes());
    let fit = |(a, b): (&u8, &u8)| a == b || (a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
    a.len() == b.len() && a.iter().zip(b).all(fit)
}

/// Compares as the bytes do, except that a run of digits compares as a number.
fn natural_key(path: &Path) -> impl Iterator<Item = (u8, usize, &[u8])> {
    let bytes = path.as_os_str().as_bytes();
    let runs = bytes.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| match run[0] {
        b'0'..=b'9' => {
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            (b'0', digits.len(), digits)
        }
        other => (other, 0, &run[..0]),
    })
}
