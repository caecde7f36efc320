//! The shards that a folder stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::interrupt;

use crate::formats::{MANIFEST_NAME, Manifests};
use crate::masks::without_masks;

/// How the names of data files end.
const DATA_ENDINGS: [&str; 3] = [".bin", ".ds", ".npy"];
/// Sidecars that show a data file to be missing, and that file's ending.
const INDEX_ENDINGS: [(&str, &str); 2] = [(".idx", ".bin"), (".ds.index", ".ds")];
/// What `bedplate tokenize` writes before its first shard.
pub const TOKENIZE_RECORD: &str = "tokenize.json";
const HELD_OUT_WORDS: [&str; 5] = ["val", "valid", "validation", "eval", "test"];
const INPUT_WORDS: [&str; 4] = ["input", "inputs", "tokens", "ids"];
const LABEL_WORDS: [&str; 2] = ["label", "labels"];
/// Beside a name with an input word, these name another column, as in `token_type_ids`.
const COLUMN_WORDS: [&str; 7] = [
    "target",
    "targets",
    "position",
    "positions",
    "type",
    "length",
    "lengths",
];

/// The shards that the folder's `index.json` lists, or else the data files directly in it, sorted
/// by their bytes. A part of a set is refused.
pub(super) fn shards(folder: &Path, manifests: &Manifests) -> Result<Vec<PathBuf>> {
    let listed = manifests.shards(&folder.join(MANIFEST_NAME));
    if let Ok(Some(shards)) = listed {
        return Ok(shards);
    }
    let files = data_files(folder)?;
    // Otherwise that file may be unrelated. If it is not, each shard reports it.
    if files.is_empty() {
        listed?;
    }
    let checked = check_complete(folder, &files)
        .and_then(|()| check_one_split(&files))
        .and_then(|()| check_one_column(&files));
    checked.map_err(|error| error.about_file(folder))?;
    Ok(files)
}

/// Refuses a folder that `bedplate tokenize` has begun and not finished.
pub(super) fn check_finished(folder: &Path) -> Result<()> {
    if !folder.join(TOKENIZE_RECORD).exists() {
        return Ok(());
    }
    // The parent of a bare name is the empty path, which cannot be listed.
    let is_bare = folder.as_os_str().is_empty();
    let folder = if is_bare { Path::new(".") } else { folder };
    check_complete(folder, &data_files(folder)?).map_err(|error| error.about_file(folder))
}

fn data_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let failed = |cause| Error::file("list", folder, cause);
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(folder).map_err(failed)? {
        interrupt::check()?;
        let entry = entry.map_err(failed)?;
        let name = entry.file_name();
        let bytes = name.as_bytes();
        if bytes.starts_with(b".") {
            continue;
        }
        // NeMo Automodel's, or else Megatron's for a file that is listed itself.
        if bytes.ends_with(b".bos.idx") {
            continue;
        }
        let own = DATA_ENDINGS.iter().map(|ending| (*ending, *ending));
        let data = own.chain(INDEX_ENDINGS).find_map(|(ending, data)| {
            Some([bytes.strip_suffix(ending.as_bytes())?, data.as_bytes()].concat())
        });
        names.extend(data.filter(|_| !entry.path().is_dir()));
    }
    let path = |name: &Vec<u8>| folder.join(std::ffi::OsStr::from_bytes(name));
    Ok(names.iter().map(path).collect())
}

/// Shards named as in `shard-00002-of-00010.bin` say how many there should be.
fn check_complete(folder: &Path, files: &[PathBuf]) -> Result<()> {
    let mut sets = BTreeMap::<_, u64>::new();
    for file in files {
        interrupt::check()?;
        if let Some(set) = numbered_set(&name_of(file)) {
            *sets.entry(set).or_default() += u64::from(file.exists());
        }
    }
    let short = sets.iter().find(|&((_, total), found)| found < total);
    let is_from_tokenize = folder.join(TOKENIZE_RECORD).exists();
    match short {
        Some(((_, total), found)) if is_from_tokenize => Err(unfinished(format!(
            "only {found} of its {total} shards are there"
        ))),
        None if is_from_tokenize && files.is_empty() => Err(unfinished("it has no shard".into())),
        Some(((name, total), found)) => bail!(
            Truncated,
            "only {found} of the {total} shards named {name} are there; to read just those, pass a pattern"
        ),
        None if files.is_empty() => bail!(
            InvalidArgument,
            "this is a directory with no token files ({}) directly in it, and no {MANIFEST_NAME} of \
             litdata or MDS; pass a file or a pattern such as */{MANIFEST_NAME} or *.mds, or make shards from text with `bedplate tokenize`",
            DATA_ENDINGS.join(", ")
        ),
        None => Ok(()),
    }
}

fn unfinished(sign: String) -> Error {
    error!(
        Truncated,
        "`bedplate tokenize` has not finished this folder: {sign}; wait for it, or run the same command again"
    )
}

/// For `a-02-of-10.bin`, the name that its set shares, `a-*-of-10.bin`, and the set's size.
fn numbered_set(name: &str) -> Option<(String, u64)> {
    let (before, after) = name.rsplit_once("-of-")?;
    let stem = before.trim_end_matches(|each: char| each.is_ascii_digit());
    let total = after.split(|each: char| !each.is_ascii_digit()).next()?;
    let total = total.parse().ok().filter(|_| stem.len() < before.len())?;
    Some((format!("{stem}*-of-{after}"), total))
}

/// nanoGPT and llm.c keep training and validation tokens in one folder.
fn check_one_split(files: &[PathBuf]) -> Result<()> {
    let names = || files.iter().map(|file| name_of(file));
    let is_training = |name: &String| has_word(name, &["train"]);
    let held_out = names().find(|name| has_word(name, &HELD_OUT_WORDS) && !is_training(name));
    if let (Some(training), Some(held_out)) = (names().find(is_training), held_out) {
        bail!(
            InvalidArgument,
            "it holds both {training} and {held_out}, which would be mixed; pass a pattern such as *train*"
        );
    }
    Ok(())
}

/// A dataset's columns are often saved side by side. Any that is no mask would pass for more tokens.
fn check_one_column(files: &[PathBuf]) -> Result<()> {
    let first_pair = |files: &[PathBuf]| {
        let names = || files.iter().map(|file| name_of(file));
        let is_other = |name: &str| has_word(name, &LABEL_WORDS) || has_word(name, &COLUMN_WORDS);
        let mut shards = names().filter(|name| !is_other(name));
        match names().find(|name| has_word(name, &LABEL_WORDS)) {
            Some(labels) => Some((shards.next()?, labels)),
            None => {
                let other = names().find(|name| is_other(name))?;
                Some((shards.find(|name| has_word(name, &INPUT_WORDS))?, other))
            }
        }
    };
    if first_pair(files).is_some()
        && let Some((inputs, other)) = first_pair(&without_masks(files.to_vec())?)
    {
        bail!(
            InvalidArgument,
            "it holds both {inputs} and {other}, which would be read as more tokens; pass a \
             pattern that names only the inputs, and any labels as mask_paths"
        );
    }
    Ok(())
}

fn has_word(name: &str, words: &[&str]) -> bool {
    name.split(|each: char| !each.is_ascii_alphabetic())
        .any(|word| words.contains(&word))
}

fn name_of(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
