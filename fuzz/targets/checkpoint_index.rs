//! The `model.safetensors.index.json` of a sharded checkpoint.

#![no_main]

use std::path::{Component, Path};

use bedplate::npy::checkpoint::for_each_tensor;
use bedplate_fuzz::memory::Budget;
use bedplate_fuzz::{accepted, respaced_json};

/// Entries are visited, not kept.
const BUDGET: Budget = Budget {
    fixed_bytes: 32 << 10,
    per_input_byte: 8,
};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let visit = || for_each_tensor(json, |_, _| Ok(()));
    accepted(BUDGET.for_json(json).check(json.len(), visit));

    let found = tensors(json);
    assert_eq!(tensors(&respaced_json(json)), found);
    for (_, file) in found.iter().flatten() {
        let path = Path::new("folder").join(file);
        assert!(path.starts_with("folder"), "{file:?}");
        assert!(path.components().all(|part| part != Component::ParentDir));
    }
});

/// Each tensor's name and file.
fn tensors(json: &[u8]) -> Option<Vec<(String, String)>> {
    let mut found = Vec::new();
    accepted(for_each_tensor(json, |name, file| {
        found.push((name.to_owned(), file.to_owned()));
        Ok(())
    }))?;
    Some(found)
}
