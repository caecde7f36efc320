//! Making a `.npy` file and adding rows to it, such that it is a whole array at every moment.
//!
//! Rows go after the data, where every reader ignores them, and then one write of the header counts
//! them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bedplate_base::error::{Error, Result, bail};
use bedplate_base::interrupt;
use bedplate_base::memory::try_repeat;
use bedplate_base::reading::Stamp;
use bedplate_storage::{NewFile, WritableFile, sync_name};

use crate::descr::{Descr, check_rank};
use crate::growable_header::{Template, difference};
use crate::header::{Header, check_fits, data_bytes};
use crate::layout::Layout;
use crate::locate::overwritten;
use crate::vectors::Vectors;

/// Neither a kill nor a power cut can split a write that lies within one of these.
const SECTOR: usize = 512;
const COPY_BYTES: usize = 1 << 20;
/// Formats that we read, besides those of vectors.
const OTHER_SUFFIXES: [&str; 2] = ["npz", "safetensors"];

/// Puts an array of zeros at the absolute `path`, in place of any file there.
pub(crate) fn create(path: &Path, descr: &Descr, shape: &[u64]) -> Result<()> {
    let about_file = |error: Error| error.about_file(path);
    check_suffix(path).map_err(about_file)?;
    let header = growable_header(descr, shape).map_err(about_file)?;
    let length = header.len() as u64 + data_bytes(descr, shape).map_err(about_file)?;
    let file = NewFile::create(path, length)?;
    file.write_at(&header, 0)?;
    file.publish()
}

/// Other programs go by a file's suffix, and would misread a `.npy` under another format's.
fn check_suffix(path: &Path) -> Result<()> {
    let extension = path.extension().unwrap_or_default();
    let mut others = OTHER_SUFFIXES.into_iter();
    let other = others.find(|suffix| extension.eq_ignore_ascii_case(suffix));
    if let Some(suffix) = other.or_else(|| Some(Vectors::named(path)?.suffix())) {
        bail!(
            InvalidArgument,
            "a new array is a .npy file, but this name says .{suffix}; end it in .npy"
        );
    }
    Ok(())
}

fn growable_header(descr: &Descr, shape: &[u64]) -> Result<Vec<u8>> {
    check_rank(shape.len())?;
    let Some((&rows, row_shape)) = shape.split_first() else {
        bail!(InvalidArgument, "a new array needs at least one axis");
    };
    let template = Template::spaced(descr, row_shape)?;
    let header = template.render(rows, template.growable_length()?)?;
    Ok(header.expect("it has room for any number of rows"))
}

/// The end of an array's file, as the one appender that holds its lock sees it.
pub(crate) struct Tail<'a> {
    file: &'a WritableFile,
    path: &'a Path,
    header: Header,
    header_bytes: Vec<u8>,
    data_end: u64,
    file_length: u64,
}

impl<'a> Tail<'a> {
    /// Reads the header of `file`, which must still hold `layout` with `min_rows` or more.
    pub fn read(
        file: &'a WritableFile,
        path: &'a Path,
        layout: &Layout,
        min_rows: u64,
    ) -> Result<Self> {
        let file_length = file.check_named()?;
        let mut header_bytes = try_repeat(0, layout.data_offset as usize, "the header")?;
        file.read_exact_at(&mut header_bytes, 0)?;
        let is_same = |header: &Header| {
            (&header.descr, header.data_offset) == (&layout.element.descr, layout.data_offset)
                && !header.fortran_order
                && header.shape.first().is_some_and(|&rows| rows >= min_rows)
                && header.shape[1..] == layout.shape[1..]
        };
        let header = match Header::parse(&header_bytes) {
            Ok(header) if is_same(&header) => header,
            Err(error) if error.is_transient() => return Err(error),
            _ => return Err(overwritten(path)),
        };
        let about_file = |error: Error| error.about_file(path);
        let bytes = data_bytes(&header.descr, &header.shape).map_err(about_file)?;
        check_fits(&header.shape, header.data_offset, bytes, file_length).map_err(about_file)?;
        Ok(Self {
            data_end: header.data_offset + bytes,
            file,
            path,
            header,
            header_bytes,
            file_length,
        })
    }

    /// The rows that the file has.
    pub fn rows(&self) -> u64 {
        self.header.shape[0]
    }

    /// Adds all `count` rows of `data`, or none. False if the header has no room to count them.
    pub fn append(&self, count: u64, data: &[u8]) -> Result<bool> {
        let (descr, mut shape) = (&self.header.descr, self.header.shape.clone());
        shape[0] = shape[0].saturating_add(count);
        data_bytes(descr, &shape).map_err(|error| error.about_file(self.path))?;
        let length = self.header_bytes.len();
        let (mut is_ours, mut headers) = (false, None);
        for make in [Template::spaced, Template::compact] {
            let template = make(descr, &shape[1..])?;
            let before = template.render(self.rows(), length)?;
            is_ours |= before.as_ref() == Some(&self.header_bytes);
            let is_safe = |(before, after): &(Vec<u8>, Vec<u8>)| {
                is_one_sector(&self.header_bytes, before) && is_one_sector(before, after)
            };
            headers = before
                .zip(template.render(shape[0], length)?)
                .filter(is_safe);
            if headers.is_some() {
                break;
            }
        }
        self.check_leftovers(is_ours)?;
        let Some((before, after)) = headers else {
            return Ok(false);
        };
        // First, so that the rows which a kill may leave behind are known for leftovers.
        self.write_header(&self.header_bytes, &before)?;
        let new_end = self.data_end + data.len() as u64;
        if self.file_length > new_end {
            self.file.truncate(new_end)?;
        }
        if let Err(error) = self.file.write_at(data, self.data_end) {
            // On a full disk this gives the space back. If it fails, the next append tries again.
            let _ = self.file.truncate(self.data_end);
            return Err(error);
        }
        self.write_header(&before, &after).map(|()| true)
    }

    /// Replaces the file with a copy whose header has room.
    pub fn copy_with_room(&self) -> Result<()> {
        let examine = || {
            let found = self.file.descriptor()?.metadata();
            found.map_err(|cause| Error::file("read", self.path, cause))
        };
        let (alone, before) = (self.file.try_lock_alone()?, examine()?);
        if alone.is_none() || before.nlink() > 1 {
            return Err(self.cannot_copy(match alone {
                None => "another writer has it open; close the others",
                Some(_) => "it has other hard links; remove them",
            }));
        }
        let header = growable_header(&self.header.descr, &self.header.shape)?;
        let (old_start, new_start) = (self.header.data_offset, header.len() as u64);
        let bytes = self.data_end - old_start;
        let copy = NewFile::create(self.path, new_start + bytes)?;
        copy.write_at(&header, 0)?;
        let mut buffer = try_repeat(0, COPY_BYTES, "copying the file")?;
        for offset in (0..bytes).step_by(COPY_BYTES) {
            interrupt::check()?;
            let piece = &mut buffer[..(bytes - offset).min(COPY_BYTES as u64) as usize];
            self.file.read_exact_at(piece, old_start + offset)?;
            // Skipping zeros keeps a sparse file sparse.
            if piece.iter().any(|&byte| byte != 0) {
                copy.write_at(piece, new_start + offset)?;
            }
        }
        // The old file's rows may have been flushed, and must not become less safe.
        copy.sync()?;
        self.file.check_named()?;
        if !Stamp::from(examine()?).same_contents_as(&before.into()) {
            return Err(self.cannot_copy("another program is writing to it; let that finish"));
        }
        copy.publish()?;
        sync_name(self.path)
    }

    /// What follows the data may be overwritten only if an append that was killed left it there.
    fn check_leftovers(&self, is_our_header: bool) -> Result<()> {
        let extra = self.file_length - self.data_end;
        let mut start = [0; Header::MAGIC.len()];
        if extra >= start.len() as u64 {
            self.file.read_exact_at(&mut start, self.data_end)?;
        }
        if extra > 0 && (!is_our_header || start == Header::MAGIC) {
            bail!(
                BadFormat,
                "{}: {extra} bytes follow its array, perhaps another array, and an append would overwrite them; if they are not needed, cut the file to {} bytes",
                self.path.display(),
                self.data_end
            );
        }
        Ok(())
    }

    fn write_header(&self, old: &[u8], new: &[u8]) -> Result<()> {
        match difference(old, new) {
            words if words.is_empty() => Ok(()),
            words => self.file.write_at(&new[words.clone()], words.start as u64),
        }
    }

    fn cannot_copy(&self, obstacle: &str) -> Error {
        bedplate_base::error::error!(
            Unsupported,
            "{}: its header has no room for more rows, so the file must be replaced by a copy, but {obstacle}, and append again",
            self.path.display()
        )
    }
}

fn is_one_sector(old: &[u8], new: &[u8]) -> bool {
    let words = difference(old, new);
    words.start / SECTOR == words.end.saturating_sub(1) / SECTOR
}
