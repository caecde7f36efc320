//! Describing any file that the parts read. Each part's own parser does the reading.
//!
//! `identify` detects a file's kind. `arrays`, `tokens`, `saved` and `metal` each describe one
//! part's files. The fields are those of `bedplate inspect --json` (`docs/command.md`).

mod arrays;
mod identify;
mod input;
mod kind;
#[cfg(feature = "metal")]
mod metal;
#[cfg(not(feature = "metal"))]
#[path = "without_metal.rs"]
mod metal;
mod saved;
mod tokens;

use std::path::Path;

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Error, Result, bail};
use bedplate_base::{json, memory};
use bedplate_storage::{DataFile, IoMode};
use bedplate_tokens::{MANIFEST_NAME, TOKENIZE_RECORD, data_file, refuse_url};
use serde::Serialize;

use input::Input;

pub use kind::{Kind, MetalKind};

/// What the caller says about a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Take it as this kind, and try no other.
    pub kind: Option<Kind>,
    /// It holds tokens of this type. A file that records another is refused.
    pub token_dtype: Option<Dtype>,
}

/// What a file is and holds.
#[derive(Serialize)]
pub struct Description {
    format: &'static str,
    file_bytes: u64,
    #[serde(flatten)]
    details: Details,
    notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Details {
    Array(arrays::Npy),
    Archive(arrays::Archive),
    Vectors(arrays::Vectors),
    Tokens(tokens::Tokens),
    State(bedplate_tokens::State),
    Saved(saved::Saved),
    Metal(metal::Details),
}

impl Description {
    /// Describes `path`. A token file's sidecar, or a Megatron prefix, stands for its data file,
    /// and a folder for its `index.json` or `tokenize.json`.
    pub fn of(path: &Path, options: Options) -> Result<Self> {
        let may_be_tokens = match (options.kind, options.token_dtype) {
            (None | Some(Kind::Tokens), _) => true,
            (Some(Kind::Raw), _) | (_, None) => false,
            (Some(kind), Some(_)) => bail!(
                InvalidArgument,
                "token_dtype is for token files, but the format is {}",
                kind.name()
            ),
        };
        memory::forget_allowance();
        refuse_url(path)?;
        let data = if may_be_tokens {
            let manifests = [MANIFEST_NAME, TOKENIZE_RECORD].map(|name| path.join(name));
            let manifest = manifests.into_iter().find(|file| file.is_file());
            manifest.unwrap_or_else(|| data_file(path))
        } else {
            path.to_owned()
        };
        let mut notes = Vec::new();
        let file = if data == path {
            DataFile::open(path, IoMode::Auto)?
        } else {
            notes.push(format!(
                "this describes {}, and gives that file's size",
                data.display()
            ));
            DataFile::open(&data, IoMode::Auto)
                .map_err(|error| error.about(format_args!("the data file of {}", path.display())))?
        };
        describe(Input::new(file, notes)?, options).map_err(|error| about_file(&data, error))
    }

    /// The description as one JSON object.
    pub fn to_json(&self) -> Result<Vec<u8>> {
        json::to_vec(self, false)
    }
}

fn describe(mut input: Input, options: Options) -> Result<Description> {
    let dataset = match options.kind {
        None | Some(Kind::Tokens) => tokens::dataset(&mut input, options.token_dtype)?,
        Some(_) => None,
    };
    let kind = match (options.kind, options.token_dtype) {
        _ if dataset.is_some() => Kind::Tokens,
        (Some(kind), _) => kind,
        (None, Some(_)) => Kind::Tokens,
        (None, None) => identify::kind_of(&mut input)?,
    };
    let details = match kind {
        Kind::Npy => Details::Array(arrays::npy(&input)?),
        Kind::Npz => Details::Archive(arrays::npz(&input)?),
        Kind::Safetensors => Details::Archive(arrays::safetensors(&input)?),
        Kind::Vectors => Details::Vectors(arrays::vectors(&input)?),
        Kind::Tokens | Kind::Raw => {
            let force_raw = kind == Kind::Raw;
            let shard = || tokens::shard(&mut input, options.token_dtype, force_raw);
            Details::Tokens(dataset.map_or_else(shard, Ok)?)
        }
        Kind::StreamState => Details::State(tokens::state(&input)?),
        Kind::SavedOutput => Details::Saved(saved::output(&mut input)?),
        Kind::Metal(kind) => Details::Metal(metal::describe(&mut input, kind)?),
    };
    input.file.check_unwritten()?;
    Ok(Description {
        format: match kind {
            Kind::Raw => Kind::Tokens.name(),
            other => other.name(),
        },
        file_bytes: input.file.length(),
        details,
        notes: input.notes,
    })
}

/// Some parts name the file in their messages, and some leave that to their caller.
fn about_file(path: &Path, error: Error) -> Error {
    match error
        .message()
        .starts_with(&format!("{}: ", path.display()))
    {
        true => error.with_path(path),
        false => error.about_file(path),
    }
}
