//! The `index.json` that lists the shards of a litdata or MDS dataset.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use bedplate_base::error::{Error, Result, bail};
use bedplate_base::fork::lock;
use bedplate_base::interrupt;
use bedplate_base::json::{self, Capped};
use bedplate_base::memory::{ensure_room, try_push, try_vec};
use bedplate_storage::{Contents, DataFile, IoMode};
use serde::Deserialize;

use super::columns::Schema;
use super::{litdata, mds};

/// The name that both libraries give it.
pub const MANIFEST_NAME: &str = "index.json";

const MAX_BYTES: u64 = 256 << 20;
const MAX_SHARDS: usize = 1 << 20;
/// The most that the lists take while they are parsed, for each byte of JSON.
const MEMORY_PER_BYTE: usize = 32;
const PURPOSE: &str = "the list of shards";
/// One key that each library's index has, and that an unrelated `index.json` is unlikely to.
const SIGNATURES: [&str; 2] = ["\"chunk_size\"", "\"raw_data\""];

#[derive(Deserialize)]
struct Json<'a> {
    #[serde(borrow)]
    chunks: Option<Capped<litdata::Chunk<'a>, MAX_SHARDS>>,
    #[serde(borrow)]
    config: Option<litdata::Config<'a>>,
    #[serde(borrow)]
    shards: Option<Capped<mds::Description<'a>, MAX_SHARDS>>,
    version: Option<u64>,
}

pub(super) struct Manifest {
    shards: Vec<Listed>,
    /// Places in `shards`, sorted by name.
    by_name: Vec<usize>,
    /// For the shards that do not describe themselves.
    pub schema: Result<Schema>,
}

/// One shard of a manifest.
pub(super) struct Listed {
    /// Relative to the manifest's folder.
    name: String,
    compressed_name: Option<String>,
    pub items: u64,
    pub tokens: Option<u64>,
}

/// The manifests read so far, by folder, so that thousands of shards read theirs once.
#[derive(Default)]
pub struct Manifests(Mutex<HashMap<PathBuf, Found>>);

type Found = Result<Option<Arc<Manifest>>>;

impl Manifests {
    /// The shards in the order of the manifest at `path`. `None` if there is no manifest there.
    pub fn shards(&self, path: &Path) -> Result<Option<Vec<PathBuf>>> {
        if path.file_name() != Some(MANIFEST_NAME.as_ref()) {
            return Ok(None);
        }
        let Some(manifest) = self.beside(path)? else {
            return Ok(None);
        };
        if manifest.shards.is_empty() {
            bail!(InvalidArgument, "{} lists no shards", path.display());
        }
        let mut shards = try_vec(manifest.shards.len(), PURPOSE)?;
        for listed in &manifest.shards {
            interrupt::check()?;
            ensure_room(2 * (path.as_os_str().len() + listed.name.len()), PURPOSE)?;
            let shard = path.with_file_name(&listed.name);
            let checked = listed.check_uncompressed(&shard);
            checked.map_err(|error| error.about_file(&shard))?;
            shards.push(shard);
        }
        Ok(Some(shards))
    }

    /// The manifest in the folder of `file`.
    pub(super) fn beside(&self, file: &Path) -> Found {
        let path = file.with_file_name(MANIFEST_NAME);
        let mut known = lock(&self.0);
        ensure_room(256 * known.len() + path.as_os_str().len(), PURPOSE)?;
        let found = known.entry(path).or_insert_with_key(|path| read(path));
        found.clone()
    }
}

fn read(path: &Path) -> Found {
    if !path.is_file() {
        return Ok(None);
    }
    let file = DataFile::open(path, IoMode::Auto)?;
    let about = |error: Error| error.about_file(path);
    Ok(Manifest::read(&file).map_err(about)?.map(Arc::new))
}

impl Manifest {
    fn read(file: &DataFile) -> Result<Option<Self>> {
        if file.length() > MAX_BYTES {
            bail!(
                LimitExceeded,
                "an index of shards may have {MAX_BYTES} bytes; pass the indexes of its parts"
            );
        }
        let contents = Contents::of(file)?;
        let text = json::in_file(&contents);
        let has = |key: &&str| memchr::memmem::find(text, key.as_bytes()).is_some();
        if !SIGNATURES.iter().any(has) {
            return Ok(None);
        }
        ensure_room(MEMORY_PER_BYTE * text.len(), PURPOSE)?;
        let json: Json<'_> = json::parse(text, "this index of shards is malformed")?;
        let mut shards = Vec::new();
        let (count, schema) = match (json.chunks, json.config, json.shards) {
            (Some(chunks), Some(config), None) => {
                for chunk in &chunks.items {
                    let listed = Listed::new(&chunk.filename.0, None, chunk.chunk_size, chunk.dim)?;
                    try_push(&mut shards, listed, PURPOSE)?;
                }
                let has_dim = chunks.items.iter().any(|chunk| chunk.dim.is_some());
                (chunks.length, config.schema(has_dim))
            }
            (None, _, Some(described)) => {
                if json.version != Some(2) {
                    bail!(Unsupported, "only version 2 of an MDS index is known");
                }
                for each in &described.items {
                    let (Some(raw), Some(samples)) = (&each.raw_data, each.samples) else {
                        bail!(BadFormat, "a shard has no raw_data or no samples");
                    };
                    let compressed = each.zip_data.as_ref().map(|zip| &*zip.basename.0);
                    let listed = Listed::new(&raw.basename.0, compressed, samples, None)?;
                    try_push(&mut shards, listed, PURPOSE)?;
                }
                (described.length, shared_schema(&described.items))
            }
            _ => return Ok(None),
        };
        if count > MAX_SHARDS {
            bail!(
                LimitExceeded,
                "it lists {count} shards, and the limit is {MAX_SHARDS}"
            );
        }
        let mut by_name = try_vec(shards.len(), PURPOSE)?;
        by_name.extend(0..shards.len());
        by_name.sort_unstable_by_key(|&at| &shards[at].name);
        Ok(Some(Self {
            shards,
            by_name,
            schema,
        }))
    }

    pub fn find(&self, name: &str) -> Option<&Listed> {
        let name_of = |&at: &usize| self.shards[at].name.as_str();
        let place = self.by_name.binary_search_by_key(&name, name_of).ok()?;
        Some(&self.shards[self.by_name[place]])
    }
}

fn shared_schema(shards: &[mds::Description<'_>]) -> Result<Schema> {
    match shards {
        [first, rest @ ..] if rest.iter().all(|each| each.has_columns_of(first)) => first.schema(),
        _ => bail!(BadFormat, "it does not describe its columns; copy it again"),
    }
}

impl Listed {
    fn new(name: &str, compressed: Option<&str>, items: u64, tokens: Option<u64>) -> Result<Self> {
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if name.is_empty() || name.contains("://") || !Path::new(name).components().all(is_inside) {
            bail!(
                Unsupported,
                "it lists \"{name:.80}\", which is a URL or lies outside its folder; copy the shards beside it"
            );
        }
        ensure_room(name.len() + compressed.map_or(0, str::len), PURPOSE)?;
        Ok(Self {
            name: name.to_owned(),
            compressed_name: compressed.map(str::to_owned),
            items,
            tokens,
        })
    }

    /// Mosaic's own reader leaves the decompressed shard at `path`, and that one can be read.
    pub fn check_uncompressed(&self, path: &Path) -> Result<()> {
        match &self.compressed_name {
            Some(name) if !path.exists() => {
                Err(mds::compressed(name.rsplit('.').next().unwrap_or(name)))
            }
            _ => Ok(()),
        }
    }
}
