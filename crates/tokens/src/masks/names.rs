//! Telling masks from token files, and finding each token file's mask.
//!
//! Two files of one folder belong together if their names differ only in words that say what they
//! hold, as `token_ids_part_0.npy` and `labels_mask_part_0.npy` do.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bedplate_base::error::{Result, bail};
use bedplate_base::interrupt;

use super::file::holds_mask;
use super::labels::has_label_for_each_token;
use crate::sidecars::{data_file, with_ending};

const MASK_WORDS: [&str; 2] = ["mask", "masks"];
const LABEL_WORDS: [&str; 2] = ["label", "labels"];
/// Before a mask word, these leave no doubt.
const KIND_WORDS: [&str; 8] = [
    "label",
    "labels",
    "loss",
    "target",
    "assistant",
    "completion",
    "response",
    "attention",
];
const TOKEN_WORDS: [&str; 6] = ["input", "inputs", "token", "tokens", "ids", "text"];

/// A source's token files, each with its mask.
pub(crate) struct Paired {
    pub files: Vec<(PathBuf, Option<PathBuf>)>,
    /// The masks among the paths that belong to none of those.
    pub strays: Vec<PathBuf>,
}

/// Remembers the masks of each folder that it has listed.
#[derive(Default)]
pub(crate) struct Finder {
    folders: HashMap<PathBuf, BTreeMap<Vec<String>, Vec<PathBuf>>>,
}

impl Finder {
    /// Sorts `paths` into tokens and masks. `given` has a mask for each token file in order, or is
    /// empty. Doubt about a file's mask is an error only if masks are `applied`.
    pub fn pair(
        &mut self,
        paths: Vec<PathBuf>,
        given: &[PathBuf],
        applied: bool,
    ) -> Result<Paired> {
        let real = |path: &PathBuf| fs::canonicalize(path).ok();
        let known: HashSet<_> = interrupt::until_stopped(given).filter_map(real).collect();
        let is_given = |path: &PathBuf| real(path).is_some_and(|path| known.contains(&path));
        let (mut masks, tokens): (Vec<_>, Vec<_>) = interrupt::until_stopped(paths)
            .partition(|path| (!known.is_empty() && is_given(path)) || is_mask(path));
        let tokens = self.without_labels(tokens)?;
        interrupt::check()?;
        if let (Some(mask), true) = (masks.first(), tokens.is_empty()) {
            bail!(
                InvalidArgument,
                "{} is a loss mask, and the paths have no token file",
                mask.display()
            );
        }
        if !given.is_empty() {
            if given.len() != tokens.len() {
                bail!(
                    InvalidArgument,
                    "mask_paths has {} files for {} token files; give one for each, in the same order",
                    given.len(),
                    tokens.len()
                );
            }
            check_order(&tokens, given)?;
            let files = tokens.into_iter().zip(given.iter().cloned().map(Some));
            return Ok(Paired {
                files: files.collect(),
                strays: Vec::new(),
            });
        }
        let (mut files, mut owners) = (Vec::new(), HashMap::new());
        for path in tokens {
            interrupt::check()?;
            let candidates = self.candidates(&path)?;
            for mask in &candidates {
                let owner = owners.entry(mask.clone()).or_insert_with(|| path.clone());
                if *owner != path && applied {
                    bail!(
                        InvalidArgument,
                        "{} could be the loss mask of {} or of {}; pass only the tokens, or mask_paths",
                        mask.display(),
                        owner.display(),
                        path.display()
                    );
                }
            }
            let mask = choose(&path, candidates, applied)?;
            files.push((path, mask));
        }
        masks.retain(|mask| !owners.contains_key(mask));
        if let (Some(mask), true) = (masks.first(), applied) {
            bail!(
                InvalidArgument,
                "{} is a loss mask, but its name matches no token file's; pass mask_paths",
                mask.display()
            );
        }
        Ok(Paired {
            files,
            strays: masks,
        })
    }

    /// Only the tokens that they belong to show labels for what they are.
    fn without_labels(&mut self, mut paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        if paths.iter().any(|path| says_labels(path)) {
            let mut owned = HashSet::new();
            for path in &paths {
                interrupt::check()?;
                owned.extend(self.candidates(path)?);
            }
            paths.retain(|path| !owned.contains(path));
        }
        Ok(paths)
    }

    /// The masks beside `tokens` that may be its own.
    pub fn candidates(&mut self, tokens: &Path) -> Result<Vec<PathBuf>> {
        // A link to nowhere counts, since it is a mask that went missing.
        let sidecar = with_ending(tokens, ".ds", ".ds.loss");
        if let Some(sidecar) = sidecar.filter(|path| path.symlink_metadata().is_ok()) {
            return Ok(vec![sidecar]);
        }
        let folder = tokens.parent().unwrap_or(tokens);
        if !self.folders.contains_key(folder) {
            self.folders.insert(folder.to_owned(), list(folder)?);
        }
        let named = self.folders[folder].get(&key(tokens)).into_iter().flatten();
        let fits = |path: &&PathBuf| match says_labels(path) {
            true => !says_labels(tokens) && has_label_for_each_token(path, tokens),
            false => *path != tokens && is_mask(path),
        };
        Ok(named.filter(fits).cloned().collect())
    }
}

/// The token files among `paths`.
pub(crate) fn without_masks(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let paired = Finder::default().pair(paths, &[], false)?;
    Ok(paired.files.into_iter().map(|(tokens, _)| tokens).collect())
}

/// The files of `folder` that are named as masks or labels, by their keys. None if it cannot be listed.
fn list(folder: &Path) -> Result<BTreeMap<Vec<String>, Vec<PathBuf>>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for entry in fs::read_dir(folder.join("."))
        .into_iter()
        .flatten()
        .flatten()
    {
        interrupt::check()?;
        let path = folder.join(entry.file_name());
        let is_hidden = entry.file_name().as_bytes().starts_with(b".");
        let ending = path.extension().unwrap_or_default();
        let is_other = ["json", "txt", "md", "csv", "py", "png"]
            .iter()
            .any(|it| ending == *it);
        if (has_mask_word(&path) || says_labels(&path))
            && !is_hidden
            && !is_other
            && data_file(&path) == path
            && !path.is_dir()
        {
            found.entry(key(&path)).or_default().push(path);
        }
    }
    Ok(found)
}

/// A loss mask comes before labels. An attention mask marks only padding, so it comes last.
fn choose(tokens: &Path, mut masks: Vec<PathBuf>, applied: bool) -> Result<Option<PathBuf>> {
    let is_attention = |mask: &PathBuf| words(mask).iter().any(|word| word == "attention");
    let rank = |mask: &PathBuf| (is_attention(mask), says_labels(mask));
    let best = masks.iter().map(rank).min();
    masks.retain(|mask| Some(rank(mask)) == best);
    masks.sort();
    if let ([first, second, ..], true) = (&masks[..], applied) {
        bail!(
            InvalidArgument,
            "both {} and {} could be the loss mask of {}; choose one with mask_paths",
            first.display(),
            second.display(),
            tokens.display()
        );
    }
    Ok(masks.pop())
}

/// Refuses masks that are named after the token files, but come in another order.
fn check_order(tokens: &[PathBuf], masks: &[PathBuf]) -> Result<()> {
    let keys = |paths: &[PathBuf]| paths.iter().map(|path| key(path)).collect::<Vec<_>>();
    let (mut ours, mut theirs) = (keys(tokens), keys(masks));
    let Some(first) = ours.iter().zip(&theirs).position(|(a, b)| a != b) else {
        return Ok(());
    };
    ours.sort_unstable();
    theirs.sort_unstable();
    if ours == theirs {
        bail!(
            InvalidArgument,
            "mask_paths is in another order than the token files: {} would get {}",
            tokens[first].display(),
            masks[first].display()
        );
    }
    Ok(())
}

/// `mask` alone could be part of any name, so the contents must then agree.
fn is_mask(path: &Path) -> bool {
    let is_certain =
        |pair: &[String]| KIND_WORDS.contains(&&*pair[0]) && MASK_WORDS.contains(&&*pair[1]);
    has_mask_word(path) && (words(path).windows(2).any(is_certain) || holds_mask(path))
}

/// Whether the name is that of labels, and not of their mask.
pub(super) fn says_labels(path: &Path) -> bool {
    has_word(path, LABEL_WORDS) && !has_mask_word(path)
}

fn has_mask_word(path: &Path) -> bool {
    has_word(path, MASK_WORDS) || path.extension().is_some_and(|ending| ending == "mask")
}

/// `forms` is a word and its plural.
fn has_word(path: &Path, forms: [&str; 2]) -> bool {
    // Most names are ruled out before they are split.
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.windows(forms[0].len())
        .any(|part| part.eq_ignore_ascii_case(forms[0].as_bytes()))
        && words(path).iter().any(|word| forms.contains(&&**word))
}

/// What is left of a name without the words that say what the file holds.
fn key(path: &Path) -> Vec<String> {
    // As in `train.bin.mask` and `train.bin.mask.npy`.
    let endings = ["bin", "npy"];
    let roles = [&MASK_WORDS[..], &KIND_WORDS, &TOKEN_WORDS, &endings];
    let mut words = words(path);
    words.retain(|word| !roles.iter().any(|role| role.contains(&&**word)));
    words
}

/// The words of a file's name, without its ending.
fn words(path: &Path) -> Vec<String> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let words = stem
        .split(['_', '-', '.', ' '])
        .filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}
