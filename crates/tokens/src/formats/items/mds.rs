//! How Mosaic's streaming library describes a shard, in the shard itself and in `index.json`.

use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::json::{self, Capped, Text};
use bedplate_storage::DataFile;
use serde::Deserialize;

use super::columns::{Column, Content, MAX_COLUMNS, Schema};
use super::item::ArrayHeader;
use super::table::Table;
use super::type_codes::MDS_DTYPES;
use crate::formats::Format;

/// How the name of a compressed shard ends.
pub(super) const CODECS: [&str; 5] = ["br", "bz2", "gz", "snappy", "zstd"];
const MAX_DESCRIPTION_BYTES: u64 = 1 << 20;
/// The writer sorts the keys, so this one comes first.
const DESCRIPTION_START: &[u8; 11] = b"{\"column_en";

#[derive(Deserialize)]
pub(super) struct Description<'a> {
    #[serde(borrow)]
    format: Text<'a>,
    #[serde(borrow)]
    column_names: Option<Capped<Text<'a>, MAX_COLUMNS>>,
    #[serde(borrow)]
    column_encodings: Option<Capped<Text<'a>, MAX_COLUMNS>>,
    column_sizes: Option<Capped<Option<u32>, MAX_COLUMNS>>,
    // The rest are only in `index.json`.
    #[serde(borrow)]
    pub raw_data: Option<FileName<'a>>,
    #[serde(borrow)]
    pub zip_data: Option<FileName<'a>>,
    pub samples: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct FileName<'a> {
    #[serde(borrow)]
    pub basename: Text<'a>,
}

impl Description<'_> {
    pub fn schema(&self) -> Result<Schema> {
        if self.format.0 != "mds" {
            bail!(
                Unsupported,
                "this Mosaic dataset is text in the format {:.20}; write it with MDSWriter, or make shards with `bedplate tokenize`",
                self.format.0
            );
        }
        let lists = (
            &self.column_names,
            &self.column_encodings,
            &self.column_sizes,
        );
        let (Some(names), Some(encodings), Some(sizes)) = lists else {
            bail!(BadFormat, "the MDS columns are not described");
        };
        if names.length != encodings.length || names.length != sizes.length {
            bail!(BadFormat, "the lists of MDS columns differ in length");
        }
        let columns = names.items.iter().zip(&encodings.items).zip(&sizes.items);
        let columns = columns.map(|((name, encoding), &size)| Column {
            name: &name.0,
            encoding: &encoding.0,
            content: content(&encoding.0),
            size,
        });
        Schema::new(Format::Mds, &columns.collect::<Vec<_>>(), names.length)
    }

    pub fn has_columns_of(&self, other: &Self) -> bool {
        self.column_names == other.column_names
            && self.column_encodings == other.column_encodings
            && self.column_sizes == other.column_sizes
    }
}

/// An array's encoding is `ndarray`, `ndarray:type` or `ndarray:type:shape`.
fn content(encoding: &str) -> Content {
    let mut parts = encoding.split(':');
    match (parts.next(), parts.next(), parts.next()) {
        (Some("bytes"), ..) => Content::Bytes,
        (Some("str"), ..) => Content::Text,
        (Some("ndarray"), None | Some(""), _) => Content::Array(ArrayHeader::MdsTypeAndShape, None),
        (Some("ndarray"), Some(name), shape) => {
            let header = shape.map_or(ArrayHeader::MdsShape, |_| ArrayHeader::None);
            let known = MDS_DTYPES.iter().find(|(_, dtype)| dtype.name() == name);
            known.map_or(Content::Other, |each| Content::Array(header, Some(each.1)))
        }
        _ => Content::Other,
    }
}

/// The schema from the description after the table, if there is one.
pub(super) fn embedded_schema(file: &DataFile, table: Table) -> Result<Option<Schema>> {
    let length = table.first - table.end();
    if !(DESCRIPTION_START.len() as u64..=MAX_DESCRIPTION_BYTES).contains(&length)
        || table.first > file.length()
        || file.read_array(table.end())? != *DESCRIPTION_START
    {
        return Ok(None);
    }
    let text = file.read_vec(table.end(), length as usize)?;
    let description: Description<'_> = json::parse(&text, "the MDS columns are malformed")?;
    description.schema().map(Some)
}

pub(super) fn compressed(codec: &str) -> Error {
    error!(
        Unsupported,
        "this MDS shard is compressed with {codec:.20}; decompress each shard to the name that \
         ends in .mds, or write the dataset with compression=None"
    )
}
