//! A module's code and function table, whichever way they were stored.

use std::borrow::Cow;
use std::ops::Range;

use bedplate_base::error::{Result, bail};
use bedplate_base::memory::try_vec;

use super::format::Format;
use super::function::{Function, TABLE};
use super::layout::Layout;
use super::limits::{check_size, check_table};
use super::markers;

/// A module's code, in the form and order that it came in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum StoredCode {
    Whole(Vec<u8>),
    PerKernel(Vec<(String, Vec<u8>)>),
}

/// Where one kernel's code is within [`StoredCode`].
#[derive(Clone, Debug, PartialEq, Eq)]
enum CodeLocation {
    Within(Range<usize>),
    Entry(usize),
    Missing,
}

/// Kernels and their function table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    layout: Layout,
    format: Format,
    pub(super) functions: Vec<Function>,
    pub(super) code: StoredCode,
    /// The source of a metallib, for people to read. No file or layout keeps it.
    separate_source: Vec<u8>,
    /// The indices of the functions, in the order of their names.
    by_name: Vec<usize>,
    /// One for each function.
    locations: Vec<CodeLocation>,
}

impl Container {
    /// A module whose kernels are all in `code`. It is saved in layout A, as the original's was.
    pub fn new(
        code: &[u8],
        format: Format,
        functions: Vec<Function>,
        separate_source: &[u8],
    ) -> Result<Self> {
        let code = StoredCode::Whole(copy(code)?);
        Ok(Self {
            separate_source: copy(separate_source)?,
            ..Self::assemble(Layout::A, format, functions, code)?
        })
    }

    pub(super) fn assemble(
        layout: Layout,
        format: Format,
        functions: Vec<Function>,
        code: StoredCode,
    ) -> Result<Self> {
        check_table(&functions)?;
        let by_name = sort_by_name(functions.len(), |index| &functions[index].name)?;
        let mut locations = try_vec(functions.len(), TABLE)?;
        locations.resize(functions.len(), CodeLocation::Missing);
        // A repeated marker keeps its first code, as in the original.
        let mut place = |name: &str, location| {
            if let Some(index) = find(&functions, &by_name, name)
                && locations[index] == CodeLocation::Missing
            {
                locations[index] = location;
            }
        };
        match &code {
            StoredCode::Whole(whole) => {
                check_length_of_code(whole, &functions)?;
                if format == Format::Metal {
                    markers::split(whole, |name, code| place(name, CodeLocation::Within(code)));
                }
                for location in &mut locations {
                    if *location == CodeLocation::Missing {
                        *location = CodeLocation::Within(0..whole.len());
                    }
                }
            }
            StoredCode::PerKernel(kernels) => {
                for entry in sort_by_name(kernels.len(), |entry| &kernels[entry].0)? {
                    place(&kernels[entry].0, CodeLocation::Entry(entry));
                }
            }
        }
        Ok(Self {
            layout,
            format,
            functions,
            code,
            separate_source: Vec::new(),
            by_name,
            locations,
        })
    }

    /// The layout that it came in, and is written back in.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// What its code is.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The function table, in its stored order.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// Where `name` is in the function table.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        find(&self.functions, &self.by_name, name)
    }

    /// The code that function `index` is compiled from.
    pub fn code_of(&self, index: usize) -> Result<&[u8]> {
        match (&self.code, &self.locations[index]) {
            (StoredCode::Whole(whole), CodeLocation::Within(range)) => Ok(&whole[range.clone()]),
            (StoredCode::PerKernel(kernels), CodeLocation::Entry(entry)) => Ok(&kernels[*entry].1),
            _ => bail!(
                BadFormat,
                "the module lists the kernel {}, but holds no code for it",
                self.functions[index].name
            ),
        }
    }

    /// Whether function `index` is compiled from a part of the code that is for it alone.
    pub fn has_own_code(&self, index: usize) -> bool {
        !matches!(
            (&self.code, &self.locations[index]),
            (StoredCode::Whole(whole), CodeLocation::Within(range)) if range.len() == whole.len()
        )
    }

    /// The code of all the kernels as one text or binary.
    pub(super) fn whole_code(&self) -> Result<Cow<'_, [u8]>> {
        match (&self.code, self.format) {
            (StoredCode::Whole(whole), _) => Ok(Cow::Borrowed(whole)),
            (StoredCode::PerKernel(kernels), Format::Metal) => {
                markers::join(kernels).map(Cow::Owned)
            }
            (StoredCode::PerKernel(kernels), Format::Metallib) => {
                let first = kernels.first().map_or(&[][..], |(_, binary)| binary);
                if kernels.iter().any(|(_, binary)| binary != first) {
                    bail!(
                        Unsupported,
                        "the module has a separate metallib for each kernel, and they cannot be \
                         joined into one; save it as bytes in layout B, Bx or C"
                    );
                }
                Ok(Cow::Borrowed(first))
            }
        }
    }

    /// The original's source query: the code if `format` names the module's format, else the
    /// separate source, else the code if it is source, else nothing.
    pub fn source(&self, format: &str) -> Result<Cow<'_, [u8]>> {
        let code_is_the_only_source =
            self.format == Format::Metal && self.separate_source.is_empty();
        if format == self.format.name() || code_is_the_only_source {
            return self.whole_code();
        }
        Ok(Cow::Borrowed(&self.separate_source))
    }
}

pub(super) fn copy(bytes: &[u8]) -> Result<Vec<u8>> {
    check_size(bytes.len())?;
    let mut copied = try_vec(bytes.len(), "a module's code")?;
    copied.extend_from_slice(bytes);
    Ok(copied)
}

/// Besides refusing an empty file, this keeps a module that was cut short from passing for one in
/// an older layout: its count of extra tags or of kernels would be read as the length of its code.
pub(super) fn check_length_of_code(whole: &[u8], functions: &[Function]) -> Result<()> {
    let counts = functions
        .iter()
        .map(|each| each.arguments.len().max(functions.len()));
    if counts.max().is_some_and(|count| whole.len() <= count) {
        bail!(
            Truncated,
            "the code is {} bytes long, too short for the kernels in the function table",
            whole.len()
        );
    }
    Ok(())
}

/// The indices below `count` in the order of their names, which must differ.
fn sort_by_name<'a>(count: usize, name: impl Fn(usize) -> &'a str) -> Result<Vec<usize>> {
    let mut sorted = try_vec(count, TABLE)?;
    sorted.extend(0..count);
    sorted.sort_unstable_by_key(|&index| name(index));
    if let Some(pair) = sorted
        .windows(2)
        .find(|pair| name(pair[0]) == name(pair[1]))
    {
        bail!(BadFormat, "the kernel {} is listed twice", name(pair[0]));
    }
    Ok(sorted)
}

fn find(functions: &[Function], by_name: &[usize], name: &str) -> Option<usize> {
    let position = by_name.binary_search_by_key(&name, |&index| &functions[index].name);
    Some(by_name[position.ok()?])
}
