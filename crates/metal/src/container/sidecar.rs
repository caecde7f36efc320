//! A function table as the JSON of a `.tvm_meta.json` file.

use bedplate_base::error::{Result, bail};
use bedplate_base::json::{self, Capped, Entries, Text};
use bedplate_base::memory::{excerpt, try_collect, try_push, try_to_string, try_vec};
use serde::{Deserialize, Serialize, Serializer};

use super::function::{ArgumentType, Function, TABLE};
use super::limits::{
    MAX_ARGUMENTS, MAX_SIDECAR_BYTES, TableSize, check_function_count, check_list_length,
};

const MALFORMED: &str = "not a function table as TVM writes it";

type List<T> = Capped<T, MAX_ARGUMENTS>;

#[derive(Deserialize)]
struct EntryRead<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    arg_types: List<Text<'a>>,
    launch_param_tags: Option<List<Text<'a>>>,
    /// The older name of `launch_param_tags`.
    thread_axis_tags: Option<List<Text<'a>>>,
    arg_extra_tags: Option<List<i32>>,
}

/// TVM's older readers refuse any other key, here and in an entry.
#[derive(Serialize)]
struct SidecarWritten<'a> {
    tvm_version: &'a str,
    #[serde(serialize_with = "entries")]
    func_info: Vec<&'a Function>,
}

#[derive(Serialize)]
struct EntryWritten<'a> {
    name: &'a str,
    arg_types: &'a [ArgumentType],
    launch_param_tags: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    arg_extra_tags: Option<&'a [i32]>,
}

impl Function {
    /// The function table in a sidecar, ordered by name.
    pub fn table_from_json(json: &[u8]) -> Result<Vec<Self>> {
        if json.is_empty() {
            bail!(
                BadFormat,
                "{MALFORMED}: it is empty, as after a save that was killed; save the module again"
            );
        }
        if json.len() > MAX_SIDECAR_BYTES {
            bail!(
                LimitExceeded,
                "the sidecar is {} bytes long; the limit is {MAX_SIDECAR_BYTES}",
                json.len()
            );
        }
        let json = json::in_file(json);
        let (mut functions, mut size) = (Vec::new(), TableSize::default());
        let table = Entries::Under("func_info");
        json::for_each_entry(json, table, MALFORMED, |name, entry: EntryRead<'_>| {
            let function = entry.into_function(name)?;
            size.add_function(&function)?;
            try_push(&mut functions, function, TABLE)?;
            check_function_count(functions.len())
        })?;
        functions.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(functions)
    }
}

impl EntryRead<'_> {
    fn into_function(self, name: &str) -> Result<Function> {
        let tags = match (self.launch_param_tags, self.thread_axis_tags) {
            (Some(newer), Some(older)) if newer != older => bail!(
                BadFormat,
                "the kernel {} has different launch_param_tags and thread_axis_tags; keep one",
                excerpt(name)
            ),
            (newer, older) => newer.or(older),
        };
        Ok(Function {
            name: try_to_string(name, TABLE)?,
            inner_name: try_to_string(&self.name.0, TABLE)?,
            arguments: convert(name, &self.arg_types, |each| each.0.parse())?,
            launch_tags: match tags {
                Some(tags) => convert(name, &tags, |tag| try_to_string(&tag.0, TABLE))?,
                None => Vec::new(),
            },
            extra_tags: (self.arg_extra_tags)
                .map(|tags| convert(name, &tags, |&tag| Ok(tag)))
                .transpose()?,
        })
    }
}

fn convert<T, U>(kernel: &str, list: &List<T>, item: impl Fn(&T) -> Result<U>) -> Result<Vec<U>> {
    check_list_length(kernel, list.length)?;
    try_collect(list.items.iter().map(item), TABLE)
}

pub(super) fn table_to_json(functions: &[Function]) -> Result<Vec<u8>> {
    let mut func_info = try_vec(functions.len(), TABLE)?;
    func_info.extend(functions);
    func_info.sort_unstable_by_key(|function| &function.name);
    let sidecar = SidecarWritten {
        tvm_version: "0.1.0",
        func_info,
    };
    json::to_vec(&sidecar, true)
}

fn entries<S: Serializer>(functions: &[&Function], json: S) -> Result<S::Ok, S::Error> {
    json.collect_map(functions.iter().map(|function| {
        let entry = EntryWritten {
            name: &function.inner_name,
            arg_types: &function.arguments,
            launch_param_tags: &function.launch_tags,
            arg_extra_tags: function.extra_tags.as_deref(),
        };
        (&function.name, entry)
    }))
}
