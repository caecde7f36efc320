//! The table of offsets that begins a file of items, and the pass over it when the file is opened.

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Result, bail};
use bedplate_base::interrupt;
use bedplate_storage::DataFile;

use super::item::{Item, ItemFormat, ReadAt, little_endian};

const BLOCK_BYTES: u64 = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub items: u64,
    /// The offset of the first item.
    pub first: u64,
}

impl Table {
    /// The table of a file that begins with `head`, if those bytes can be one.
    pub fn of(head: &[u8]) -> Option<Self> {
        let table = Self {
            items: little_endian(head.get(..4)?),
            first: little_endian(head.get(4..8)?),
        };
        (table.items > 0 && table.first >= table.end()).then_some(table)
    }

    pub fn end(self) -> u64 {
        4 * (self.items + 2)
    }

    pub fn is_followed_by_items(self) -> bool {
        self.first == self.end()
    }

    /// Whether the last item ends where the file does.
    pub fn fits(self, file: &DataFile) -> Result<bool> {
        Ok(self.described_size(file)? == file.length())
    }

    pub fn check_fits(self, file: &DataFile) -> Result<()> {
        let (described, found) = (self.described_size(file)?, file.length());
        if described > found {
            bail!(
                Truncated,
                "its table of items needs {described} bytes, but there are {found}; copy it again"
            );
        }
        if described < found {
            bail!(
                BadFormat,
                "its table of items describes {described} bytes, but there are {found}; write it again with one array in each item"
            );
        }
        Ok(())
    }

    fn described_size(self, file: &DataFile) -> Result<u64> {
        if self.first > file.length() {
            return Ok(self.first);
        }
        Ok(u32::from_le_bytes(file.read_array(self.end() - 4)?).into())
    }

    /// The type that the first item records.
    pub fn first_dtype(self, file: &DataFile, format: ItemFormat) -> Result<Option<Dtype>> {
        Ok(format.parse(self.first, &mut Blocks::of(file))?.1)
    }

    /// Visits the items in order. Where an item's size says where its tokens are, only the first
    /// and the last are read, and the others are checked when a row reaches them.
    pub fn for_each_item(
        self,
        file: &DataFile,
        format: ItemFormat,
        dtype: Dtype,
        mut visit: impl FnMut(Item) -> Result<()>,
    ) -> Result<()> {
        let (mut offsets, mut contents) = (Blocks::of(file), Blocks::of(file));
        let (mut start, width) = (self.first, dtype.size() as u64);
        let mut can_infer = true;
        for number in 0..self.items {
            let end = offsets.integer(4 * (number + 2), 4)?;
            if !(start..=file.length()).contains(&end) {
                bail!(
                    BadFormat,
                    "its table says that item {number} runs from byte {start} to {end}"
                );
            }
            let is_outermost = number == 0 || number + 1 == self.items;
            let item = match format.infer(start, end, width) {
                Some(item) if format == ItemFormat::BARE || (can_infer && !is_outermost) => item,
                inferred => {
                    let (item, recorded) = format.parse(start, &mut contents)?;
                    if let Some(other) = recorded.filter(|&other| other != dtype) {
                        bail!(
                            BadFormat,
                            "item {number} holds {other}, but the first holds {dtype}; write them all as one type"
                        );
                    }
                    can_infer &= inferred == Some(item);
                    item
                }
            };
            if item.end != end {
                bail!(
                    BadFormat,
                    "item {number} ends at byte {end}, but its columns end at {}",
                    item.end
                );
            }
            if item.token_bytes & (width - 1) != 0 {
                bail!(
                    BadFormat,
                    "item {number} has {} bytes of tokens, which are not a whole number of {dtype}; check token_dtype",
                    item.token_bytes
                );
            }
            visit(item)?;
            start = end;
        }
        Ok(())
    }
}

/// Reads a file a block at a time.
struct Blocks<'a> {
    file: &'a DataFile,
    start: u64,
    block: Vec<u8>,
}

impl<'a> Blocks<'a> {
    fn of(file: &'a DataFile) -> Self {
        Self {
            file,
            start: 0,
            block: Vec::new(),
        }
    }

    #[cold]
    fn load(&mut self, offset: u64, width: u64) -> Result<()> {
        interrupt::check()?;
        let left = self.file.length().saturating_sub(offset);
        if left < width {
            bail!(BadFormat, "an item reaches byte {offset}, past the end");
        }
        self.start = offset;
        self.block.resize(left.min(BLOCK_BYTES) as usize, 0);
        self.file.read_exact_at(&mut self.block, offset)
    }
}

impl ReadAt for Blocks<'_> {
    #[inline]
    fn integer(&mut self, offset: u64, width: u64) -> Result<u64> {
        if offset < self.start || offset + width > self.start + self.block.len() as u64 {
            self.load(offset, width)?;
        }
        let at = (offset - self.start) as usize;
        Ok(little_endian(&self.block[at..][..width as usize]))
    }
}
