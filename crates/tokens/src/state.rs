//! A stream's saved state: a small JSON object. This is a stored format (`docs/tokens.md`).

mod additions;

use bedplate_base::error::{Result, bail};
use bedplate_base::json::{self, Capped, Text};
use bedplate_base::memory::{forget_allowance, try_to_string};
use serde::{Deserialize, Serialize};

use crate::order::MAX_SOURCES;
pub(crate) use crate::order::POSITION_LIMIT;
use crate::split::Split;
pub use additions::Change;
pub(crate) use additions::MAX_CHANGES;
use additions::{Additions, check_source_count};

const FORMAT: &str = "bedplate.token_stream";
/// A state with no split and no changes is written as version 1, which every release reads.
const VERSION: u64 = 2;
/// Several times the state of a stream with the most sources.
const MAX_STATE_BYTES: usize = 16 << 20;

const WITH_CHANGES: &str = "load it with allow_changes=True (load_state_with_changes in C and C++)";

/// Everything but the position that decides which tokens a global batch holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Identity {
    /// Rows in one step of all ranks together.
    pub global_batch: u64,
    /// Tokens in a row.
    pub length: u64,
    /// False for the sequential order.
    pub shuffle: bool,
    /// 0 in the sequential order.
    pub seed: u64,
    /// The sources' weights as whole numbers.
    pub shares: Vec<u64>,
    /// The fingerprint of the shards, in hexadecimal.
    pub data: String,
    /// The part of each shard that the stream uses.
    #[serde(skip_serializing_if = "Split::is_whole")]
    pub split: Split,
}

/// A stream's position, with the order and the data that it refers to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct State {
    /// Samples that all ranks together have consumed.
    pub position: u64,
    /// The order and the data that `position` refers to.
    #[serde(flatten)]
    pub identity: Identity,
    /// How the run came to that identity, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

#[derive(Serialize)]
struct Versioned<'a> {
    format: &'a str,
    version: u64,
    #[serde(flatten)]
    state: &'a State,
}

// A state is read in two passes. Reading it through `flatten` would first copy all of the JSON into
// a tree, which can be a hundred times its size.
#[derive(Deserialize)]
struct Header<'a> {
    #[serde(borrow)]
    format: Text<'a>,
    version: u64,
}

#[derive(Deserialize)]
struct Body<'a> {
    position: u64,
    global_batch: u64,
    length: u64,
    shuffle: bool,
    seed: u64,
    shares: Capped<u64, MAX_SOURCES>,
    #[serde(borrow)]
    data: Text<'a>,
}

impl State {
    /// The state as JSON.
    pub fn to_json(&self) -> Result<Vec<u8>> {
        let is_plain = self.identity.split.is_whole() && self.changes.is_empty();
        let versioned = Versioned {
            format: FORMAT,
            version: if is_plain { 1 } else { VERSION },
            state: self,
        };
        let json = json::to_vec(&versioned, false)?;
        check_size(&json)?;
        Ok(json)
    }

    /// Reads what [`State::to_json`] wrote, in any spacing and key order.
    pub fn parse(json: &[u8]) -> Result<Self> {
        check_size(json)?;
        forget_allowance();
        let json = json::in_file(json);
        let malformed = "this is not a token stream's state";
        // The version comes first: a later one may have other fields.
        let Header {
            format: Text(format),
            version,
        } = json::parse(json, malformed)?;
        if format != FORMAT {
            bail!(
                BadFormat,
                "{malformed}: its format is \"{format:.80}\", not {FORMAT:?}"
            );
        }
        if !(1..=VERSION).contains(&version) {
            bail!(
                Unsupported,
                "the state has version {version}, and this library reads versions 1 to {VERSION}; upgrade it"
            );
        }
        let body: Body<'_> = json::parse(json, malformed)?;
        let position = body.position;
        if position >= POSITION_LIMIT {
            bail!(
                BadFormat,
                "the state's position, {position}, is not below 2^63"
            );
        }
        check_source_count(body.shares.length)?;
        let additions = match version {
            1 => Additions::default(),
            _ => Additions::parse(json, malformed)?,
        };
        let identity = Identity {
            global_batch: body.global_batch,
            length: body.length,
            shuffle: body.shuffle,
            seed: body.seed,
            shares: body.shares.items,
            data: try_to_string(body.data.0, "the state")?,
            split: additions.split()?,
        };
        Ok(Self {
            position,
            identity,
            changes: additions.changes()?,
        })
    }

    /// Refuses the differences that not even a load with changes can bridge.
    pub(crate) fn check_changeable_to(&self, ours: &Identity) -> Result<()> {
        let saved = &self.identity;
        same("split", &saved.split, &ours.split)?;
        same("shuffle setting", &saved.shuffle, &ours.shuffle)?;
        same("seed", &saved.seed, &ours.seed)
    }

    /// Refuses unless a stream of identity `ours` would go on exactly as the saved one.
    pub(crate) fn check_resumable_by(&self, ours: &Identity) -> Result<()> {
        let saved = &self.identity;
        self.check_changeable_to(ours)?;
        if saved.data != ours.data {
            bail!(
                InvalidArgument,
                "the state is from other data: its fingerprint is {:.80}, and this stream's is {}; \
                 open the same shards in the same order (they may be in another folder), with \
                 the same packing and length. If shards were added, {WITH_CHANGES}",
                saved.data,
                ours.data
            );
        }
        if saved.length != ours.length {
            bail!(
                InvalidArgument,
                "the state's length is {}, and this stream's is {}; open it with the same length, \
                 or {WITH_CHANGES}",
                saved.length,
                ours.length
            );
        }
        if saved.shares != ours.shares {
            bail!(
                InvalidArgument,
                "the state was saved with other source weights; open the stream with the same ones, \
                 or {WITH_CHANGES}"
            );
        }
        if saved.global_batch != ours.global_batch {
            bail!(
                InvalidArgument,
                "the state was saved at a global batch (batch x world size) of {}, and this \
                 stream's is {}; keep it the same, or to go on from position {} {WITH_CHANGES}",
                saved.global_batch,
                ours.global_batch,
                self.position
            );
        }
        Ok(())
    }
}

fn check_size(json: &[u8]) -> Result<()> {
    if json.len() > MAX_STATE_BYTES {
        bail!(
            LimitExceeded,
            "a token stream's state is at most {MAX_STATE_BYTES} bytes, but this is {}",
            json.len()
        );
    }
    Ok(())
}

fn same<T: PartialEq + std::fmt::Display>(setting: &str, saved: &T, ours: &T) -> Result<()> {
    if saved != ours {
        bail!(
            InvalidArgument,
            "the state's {setting} is {saved}, and this stream's is {ours}; open it with the same {setting}"
        );
    }
    Ok(())
}
