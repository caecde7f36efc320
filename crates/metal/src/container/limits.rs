//! The sizes that a module may not exceed.

use bedplate_base::error::{Result, bail};
use bedplate_base::memory::excerpt;

use super::function::Function;

/// The maximum size of a module.
pub(super) const MAX_MODULE_BYTES: usize = 1 << 30;
/// The maximum size of a sidecar.
pub(super) const MAX_SIDECAR_BYTES: usize = 64 << 20;
/// The maximum number of kernels in a module.
pub(super) const MAX_FUNCTIONS: usize = 1 << 16;
/// The maximum number of arguments, or launch tags, in a function table's entry.
pub const MAX_ARGUMENTS: usize = 1024;
/// The maximum number of arguments and launch tags in a whole function table.
const MAX_TABLE_ITEMS: usize = 1 << 21;
/// The maximum length of the name of a kernel or a launch tag.
pub(super) const MAX_NAME_BYTES: usize = 4096;

pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_MODULE_BYTES {
        bail!(
            LimitExceeded,
            "the module is larger than the limit of {MAX_MODULE_BYTES} bytes"
        );
    }
    Ok(())
}

/// A running count of a table's arguments and tags. Each is a string of its own in C's view of it.
#[derive(Default)]
pub struct TableSize(usize);

impl TableSize {
    /// Counts one more entry, and fails once the table is over its limit.
    pub fn add(&mut self, arguments: usize, launch_tags: usize) -> Result<()> {
        self.0 = self.0.saturating_add(arguments).saturating_add(launch_tags);
        if self.0 > MAX_TABLE_ITEMS {
            bail!(
                LimitExceeded,
                "the function table has more than {MAX_TABLE_ITEMS} arguments and tags in all"
            );
        }
        Ok(())
    }

    /// An extra tag counts with its argument, so a change of layout does not change the count.
    pub(super) fn add_function(&mut self, function: &Function) -> Result<()> {
        let extra_tags = function.extra_tags.as_ref().map_or(0, Vec::len);
        let arguments = function.arguments.len().max(extra_tags);
        self.add(arguments, function.launch_tags.len())
    }
}

pub(super) fn check_function_count(count: usize) -> Result<()> {
    if count > MAX_FUNCTIONS {
        bail!(
            LimitExceeded,
            "the function table has too many entries; the limit is {MAX_FUNCTIONS}"
        );
    }
    Ok(())
}

pub(super) fn check_list_length(kernel: &str, length: usize) -> Result<()> {
    if length > MAX_ARGUMENTS {
        bail!(
            LimitExceeded,
            "the kernel {} has {length} arguments or tags; the limit is {MAX_ARGUMENTS}",
            excerpt(kernel)
        );
    }
    Ok(())
}

/// The same limits as reading applies, so that whatever can be made can be read back.
pub(super) fn check_table(functions: &[Function]) -> Result<()> {
    check_function_count(functions.len())?;
    let mut size = TableSize::default();
    for function in functions {
        size.add_function(function)?;
        let names = [&function.name, &function.inner_name];
        for name in names.into_iter().chain(&function.launch_tags) {
            if name.len() > MAX_NAME_BYTES {
                bail!(
                    LimitExceeded,
                    "a name in the function table is {} bytes long; the limit is {MAX_NAME_BYTES}",
                    name.len()
                );
            }
            if name.contains(['\0', '\n']) {
                bail!(
                    BadFormat,
                    "the name {name:?} has a NUL or a line break in it"
                );
            }
        }
        let extra_tags = function.extra_tags.as_ref().map_or(0, Vec::len);
        let max_list_length =
            extra_tags.max(function.arguments.len().max(function.launch_tags.len()));
        check_list_length(&function.name, max_list_length)?;
    }
    Ok(())
}
