//! From the paths and patterns that a user gives to the data files of one source.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use bedplate_base::error::{Result, bail, error};
use bedplate_base::interrupt;
use bedplate_storage::pattern::{self, Listings};

use crate::folder;
use crate::formats::{MANIFEST_NAME, Manifests};
use crate::sidecars::{bytes, data_file, is_sidecar};

/// The data files that `given` names, in the order given, with each pattern's matches and each
/// folder's shards sorted.
///
/// What is given twice counts twice. A sidecar stands for its data file, unless that file or
/// another of its sidecars is there already, as in the listing of a folder. Likewise an
/// `index.json` stands for those of its shards that are not there already. The record that
/// `bedplate tokenize` leaves beside its shards adds nothing.
pub(super) fn expand(
    given: &[&Path],
    listings: &mut Listings,
    manifests: &Manifests,
) -> Result<Vec<PathBuf>> {
    let mut named = Vec::new();
    for path in given {
        interrupt::check()?;
        refuse_url(path)?;
        if pattern::has_wildcard(path.as_os_str()) && !data_file(path).exists() {
            named.extend(with_listed_shards(
                matches(path, listings)?,
                manifests,
                true,
            )?);
        } else if data_file(path).is_dir() {
            named.extend(folder::shards(path, manifests)?);
        } else {
            named.push(path.to_path_buf());
        }
    }
    let is_record = |path: &PathBuf| path.ends_with(folder::TOKENIZE_RECORD);
    if !named.iter().all(is_record) {
        // A shell may have expanded the pattern, so `matches` has not checked.
        for record in named.extract_if(.., |path| is_record(path)) {
            record.parent().map_or(Ok(()), folder::check_finished)?;
        }
    }
    let named = with_listed_shards(named, manifests, false)?;
    let explicit: HashSet<PathBuf> = interrupt::until_stopped(&named)
        .filter(|path| !is_sidecar(path))
        .map(|path| data_file(path))
        .collect();
    let mut first_sidecars = HashMap::new();
    let resolve = |path: &PathBuf| {
        let data = data_file(path);
        let counts = !is_sidecar(path)
            || (!explicit.contains(&data)
                && *first_sidecars
                    .entry(data.clone())
                    .or_insert_with(|| path.clone())
                    == *path);
        counts.then_some(data)
    };
    let files = interrupt::until_stopped(&named)
        .filter_map(resolve)
        .collect();
    interrupt::check().map(|()| files)
}

/// `paths`, with each `index.json` replaced by those of its shards that are not among them. With
/// `only_once`, a shard that two indexes list counts for the first.
fn with_listed_shards(
    paths: Vec<PathBuf>,
    manifests: &Manifests,
    only_once: bool,
) -> Result<Vec<PathBuf>> {
    if !paths.iter().any(|path| path.ends_with(MANIFEST_NAME)) {
        return Ok(paths);
    }
    let mut present: HashSet<_> = interrupt::until_stopped(&paths)
        .map(|path| pattern::real_path(path))
        .collect();
    let mut files = Vec::new();
    for path in paths {
        interrupt::check()?;
        let Some(shards) = manifests.shards(&path)? else {
            files.push(path);
            continue;
        };
        for shard in shards {
            interrupt::check()?;
            let real = pattern::real_path(&shard);
            let is_new = match only_once {
                true => present.insert(real),
                false => !present.contains(&real),
            };
            files.extend(is_new.then_some(shard));
        }
    }
    Ok(files)
}

/// Refuses `s3://bucket/name` and the like, also as `s3:/bucket/name`, which Python's `Path` makes
/// of it. A folder that really has such a name is let through.
pub fn refuse_url(path: &Path) -> Result<()> {
    let text = path.to_string_lossy();
    let Some((scheme, _)) = text.split_once(":/") else {
        return Ok(());
    };
    let is_scheme = scheme.len() > 1
        && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && (scheme.chars()).all(|each| each.is_ascii_alphanumeric() || "+-.:".contains(each));
    if is_scheme && !Path::new(&format!("{scheme}:")).exists() {
        // The rest may hold a password or a signature.
        bail!(
            InvalidArgument,
            "{scheme}://... is a URL, and only local files are read; download or mount the data, and pass its path"
        );
    }
    Ok(())
}

/// One path for each shard that `pattern` reaches.
fn matches(pattern: &Path, listings: &mut Listings) -> Result<Vec<PathBuf>> {
    let mut candidates = pattern::files(pattern, listings)?;
    // The path with the fewest links is kept, so that adding a link to a shard does not move it in
    // the order.
    candidates.sort_by_cached_key(|candidate| {
        (
            interrupt::check().is_ok() && is_sidecar(&candidate.path),
            candidate.links,
            bytes(&candidate.path).to_vec(),
        )
    });
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    for path in candidates.into_iter().map(|candidate| candidate.path) {
        interrupt::check()?;
        let data = data_file(&path);
        // datatrove's merger leaves a summary that belongs to no one file.
        let is_summary = bytes(&path).ends_with(b".ds.metadata") && !data.exists();
        if !is_summary && seen.insert(pattern::real_path(&data)) {
            found.push(path);
        }
    }
    if found.is_empty() {
        return Err(error!(NotFound, "no file matches {}", pattern.display()).with_path(pattern));
    }
    let folders: BTreeSet<&Path> = found.iter().filter_map(|path| path.parent()).collect();
    folders.into_iter().try_for_each(folder::check_finished)?;
    // By bytes, not by locale or component: the order of the shards is part of a stream's order.
    found.sort_unstable_by(|a, b| bytes(a).cmp(bytes(b)));
    Ok(found)
}
