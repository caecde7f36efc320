//! The index of a sharded safetensors checkpoint: JSON that names the file of each tensor.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use bedplate_base::error::{Result, bail};
use bedplate_base::json::{self, Entries, Text};
use bedplate_base::memory::{excerpt, try_insert, try_to_string};
use bedplate_storage::DataFile;

use crate::directory::Directory;
use crate::members::MemberSearch;

/// The same as for the header of a `.safetensors` file.
const MAX_INDEX_BYTES: u64 = 100_000_000;
/// No system opens a longer path.
const MAX_NAME_BYTES: usize = 4096;

/// Whether `path` is named as an index is. JSON has no magic to go by.
pub(crate) fn is_index(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // Hugging Face puts a variant, such as `fp16`, before the extension.
    name.ends_with(".json") && name.contains(".index.")
}

/// The file that holds `member`, or the only tensor, and that tensor's name.
pub(crate) fn find(index: &DataFile, member: Option<&str>) -> Result<(PathBuf, String)> {
    static LAST: Directory<(String, String)> = Directory::new();
    let owned = |text: &str| try_to_string(text, "the index");
    let search = || {
        let mut search = MemberSearch::new(member);
        for_each_tensor(&read(index)?, |name, file| {
            search.offer(name, name, (owned(name)?, owned(file)?));
            Ok(())
        })?;
        search.finish()
    };
    let list = || {
        let mut tensors = HashMap::new();
        for_each_tensor(&read(index)?, |name, file| {
            let entry = (owned(name)?, owned(file)?);
            try_insert(&mut tensors, owned(name)?, entry, "the index").map(drop)
        })?;
        Ok(tensors)
    };
    let (name, file) = match member {
        Some(member) => LAST.get(index, member, search, list)?,
        None => search()?,
    };
    Ok((index.path().with_file_name("").join(file), name))
}

fn read(index: &DataFile) -> Result<Vec<u8>> {
    if index.length() > MAX_INDEX_BYTES {
        bail!(
            LimitExceeded,
            "it is {} bytes long, and a checkpoint's index may have {MAX_INDEX_BYTES}",
            index.length()
        );
    }
    index.read_vec(0, index.length() as usize)
}

/// Visits the name of each tensor in an index, and of its file, which is in or below its folder.
pub fn for_each_tensor(json: &[u8], mut visit: impl FnMut(&str, &str) -> Result<()>) -> Result<()> {
    let malformed = "it is not the index of a safetensors checkpoint";
    let entries = Entries::Under("weight_map");
    let json = json::in_file(json);
    json::for_each_entry(json, entries, malformed, |name, Text(file)| {
        let mut parts = Path::new(&*file).components();
        let is_below = parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !is_below || file.is_empty() || file.len() > MAX_NAME_BYTES {
            bail!(
                BadFormat,
                "it puts {:?} in {:?}, which is not a file in the index's folder",
                excerpt(name),
                excerpt(&file)
            );
        }
        visit(name, &file)
    })
}
