//! Telling masks from token files, and finding each token file's mask.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bedplate_base::error::{Result, bail};
use bedplate_base::interrupt;

use super::file::{holds_mask, pads_on_the_left};
use super::labels;
use super::names::{has_mask_word, is_attention, key, name_contains, names_its_kind, says_labels};
use crate::sidecars::{data_file, with_ending};

/// A source's token files, each with the masks that apply to it.
pub(crate) struct Paired {
    pub files: Vec<(PathBuf, Vec<PathBuf>)>,
    /// The masks among the paths that belong to none of those, and the files that have no loss mask
    /// although labels of their size lie beside them.
    pub strays: usize,
}

/// The files of one folder that may be masks.
#[derive(Default)]
struct Folder {
    by_key: BTreeMap<Vec<String>, Vec<PathBuf>>,
    /// Arrays with `label` or `target` anywhere in their names.
    maybe_labels: Vec<PathBuf>,
    /// How many values those have that are labels. Only a file with no mask needs them.
    label_counts: Option<HashSet<u64>>,
}

/// Remembers the masks of each folder that it has listed.
#[derive(Default)]
pub(crate) struct Finder {
    folders: HashMap<PathBuf, Folder>,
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
            let files = tokens
                .into_iter()
                .zip(given.iter().map(|mask| vec![mask.clone()]));
            return Ok(Paired {
                files: files.collect(),
                strays: 0,
            });
        }
        let (mut files, mut owners, mut unmatched) = (Vec::new(), HashMap::new(), 0);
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
            if applied && files.is_empty() {
                check_padding(&candidates)?;
            }
            let chosen = choose(&path, candidates, applied)?;
            // A mask that is not applied is counted as such already.
            if chosen.iter().all(|mask| applied && is_attention(mask)) {
                unmatched += usize::from(self.has_labels_of_its_size(&path)?);
            }
            files.push((path, chosen));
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
            strays: masks.len() + unmatched,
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
        let named = self.folder_of(tokens)?.by_key.get(&key(tokens));
        let fits = |path: &&PathBuf| match says_labels(path) {
            _ if *path == tokens || path.is_dir() => false,
            true => !says_labels(tokens) && labels::is_for_each_token(path, tokens),
            false => is_mask(path),
        };
        Ok(named.into_iter().flatten().filter(fits).cloned().collect())
    }

    fn has_labels_of_its_size(&mut self, tokens: &Path) -> Result<bool> {
        let folder = self.folder_of(tokens)?;
        let counts = folder.label_counts.get_or_insert_with(|| {
            let paths = interrupt::until_stopped(&folder.maybe_labels);
            (paths.filter(|path| labels::begins_as_labels(path)))
                .filter_map(|path| labels::values_in(path))
                .collect()
        });
        if counts.is_empty() {
            return Ok(false);
        }
        let bytes = tokens.metadata().map_or(0, |it| it.len());
        Ok(match labels::values_in(tokens) {
            Some(count) => counts.contains(&count),
            None => [2, 4, 8]
                .iter()
                .any(|width| counts.contains(&(bytes / width))),
        })
    }

    fn folder_of(&mut self, tokens: &Path) -> Result<&mut Folder> {
        let folder = tokens.parent().unwrap_or(tokens);
        Ok(match self.folders.entry(folder.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(list(folder)?),
        })
    }
}

/// The token files among `paths`.
pub(crate) fn without_masks(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let paired = Finder::default().pair(paths, &[], false)?;
    Ok(paired.files.into_iter().map(|(tokens, _)| tokens).collect())
}

/// One that cannot be listed is taken to be empty.
fn list(folder: &Path) -> Result<Folder> {
    let mut found = Folder::default();
    let entries = fs::read_dir(folder.join(".")).into_iter().flatten();
    for entry in entries.flatten() {
        interrupt::check()?;
        let path = folder.join(entry.file_name());
        let ending = path.extension().unwrap_or_default();
        let is_other = ["json", "txt", "md", "csv", "py", "png"]
            .iter()
            .any(|it| ending == *it);
        if is_other || entry.file_name().as_bytes().starts_with(b".") {
            continue;
        }
        let is_array = ending == "npy";
        if (has_mask_word(&path) && data_file(&path) == path) || (is_array && says_labels(&path)) {
            let named = found.by_key.entry(key(&path)).or_default();
            named.push(path.clone());
        }
        if is_array && (name_contains(&path, "label") || name_contains(&path, "target")) {
            found.maybe_labels.push(path);
        }
    }
    Ok(found)
}

/// A batch has no attention mask, so padding is harmless only after the tokens.
fn check_padding(masks: &[PathBuf]) -> Result<()> {
    let is_left = |mask: &&PathBuf| is_attention(mask) && pads_on_the_left(mask);
    if let Some(mask) = masks.iter().find(is_left) {
        bail!(
            Unsupported,
            "{} pads on the left, so the model would attend to the padding; pad on the right, or \
             if you mask attention yourself, name the loss masks with mask_paths",
            mask.display()
        );
    }
    Ok(())
}

/// A loss mask serves alone. Any other may mark only padding, which labels may or may not leave
/// out, so then both apply.
fn choose(tokens: &Path, masks: Vec<PathBuf>, applied: bool) -> Result<Vec<PathBuf>> {
    let (mut labels, mut masks): (Vec<_>, Vec<_>) =
        masks.into_iter().partition(|it| says_labels(it));
    let rank = |mask: &PathBuf| (is_attention(mask), !names_its_kind(mask));
    let best = masks.iter().map(rank).min();
    masks.retain(|mask| Some(rank(mask)) == best);
    if best == Some((false, false)) {
        labels.clear();
    }
    for rivals in [&mut labels, &mut masks] {
        rivals.sort();
        if let ([first, second, ..], true) = (&rivals[..], applied) {
            bail!(
                InvalidArgument,
                "both {} and {} could be the loss mask of {}; choose one with mask_paths",
                first.display(),
                second.display(),
                tokens.display()
            );
        }
    }
    Ok([labels, masks].concat())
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
    has_mask_word(path) && (names_its_kind(path) || holds_mask(path))
}
