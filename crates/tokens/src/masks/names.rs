//! What a file's name says that it holds.
//!
//! Two files of one folder belong together if their names differ only in such words, as
//! `token_ids_part_0.npy` and `labels_mask_part_0.npy` do.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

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

/// As `loss_mask` does.
pub(super) fn names_its_kind(mask: &Path) -> bool {
    let is_certain =
        |pair: &[String]| KIND_WORDS.contains(&&*pair[0]) && MASK_WORDS.contains(&&*pair[1]);
    words(mask).windows(2).any(is_certain)
}

pub(super) fn is_attention(mask: &Path) -> bool {
    words(mask).iter().any(|word| word == "attention")
}

/// Whether the name is that of labels, and not of their mask.
pub(super) fn says_labels(path: &Path) -> bool {
    has_word(path, LABEL_WORDS) && !has_mask_word(path)
}

pub(super) fn has_mask_word(path: &Path) -> bool {
    has_word(path, MASK_WORDS) || path.extension().is_some_and(|ending| ending == "mask")
}

/// `forms` is a word and its plural.
fn has_word(path: &Path, forms: [&str; 2]) -> bool {
    // Most names are ruled out before they are split.
    name_contains(path, forms[0]) && words(path).iter().any(|word| forms.contains(&&**word))
}

pub(super) fn name_contains(path: &Path, text: &str) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    (name.windows(text.len())).any(|part| part.eq_ignore_ascii_case(text.as_bytes()))
}

/// What is left of a name without the words that say what the file holds.
pub(super) fn key(path: &Path) -> Vec<String> {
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
