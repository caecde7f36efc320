//! The stored members of a `.npz` archive.

use std::borrow::Cow;
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::memory::{excerpt, try_grow, try_push, try_repeat, try_vec};
use bedplate_storage::DataFile;
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};

use crate::foreign::Foreign;
use crate::header::Header;
use crate::layout::Layout;
use crate::members::{Member, MemberSearch};

/// Holds the largest directory entry: three fields of up to 64 KiB each.
const BUFFER_BYTES: usize = 200 << 10;
/// The fixed part of the header before each member's data.
const LOCAL_HEADER_BYTES: u64 = 30;
const PURPOSE: &str = "the archive's directory";

/// Whether a file that begins with `start` is a zip archive, by the test that NumPy uses.
pub(crate) fn is_archive(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

/// Whether the first entry of `file` has a name that ends in `.npy`, as plain numbers would not.
pub(crate) fn starts_with_a_member(file: &DataFile) -> bool {
    const NAME_LENGTH_AT: u64 = 26;
    let suffix = file.read_array(NAME_LENGTH_AT).and_then(|length| {
        let name_end = LOCAL_HEADER_BYTES + u64::from(u16::from_le_bytes(length));
        file.read_array(name_end - 4)
    });
    suffix == Ok(*b".npy")
}

/// The bytes of `file` that hold the `.npy` called `member`, or its only one.
pub(crate) fn find(file: &DataFile, member: Option<&str>) -> Result<Range<u64>> {
    let mut archive = Archive::open(file)?;
    let directory = archive.directory()?;
    archive.check_holds_arrays(&directory)?;
    let mut search = MemberSearch::new(member);
    for entry in &directory.entries {
        let name = directory.name(entry);
        search.offer(name.strip_suffix(".npy").unwrap_or(name), name, entry);
    }
    let entry = search.finish()?;
    let name = directory.name(entry);
    let entries = directory.entries.iter();
    check_unique(entries.filter(|each| directory.name(each) == name).count())?;
    archive.extent(entry, name)
}

/// Every member, in the order of the directory.
pub(crate) fn list(file: &DataFile) -> Result<Vec<Member>> {
    let mut archive = Archive::open(file)?;
    let directory = archive.directory()?;
    archive.check_holds_arrays(&directory)?;
    let mut names = try_vec(directory.entries.len(), PURPOSE)?;
    names.extend(directory.entries.iter().map(|entry| directory.name(entry)));
    names.sort_unstable();
    let count = |name: &str| {
        names.partition_point(|&each| each <= name) - names.partition_point(|&each| each < name)
    };
    let mut members = Vec::new();
    for entry in &directory.entries {
        let name = directory.name(entry);
        let layout = check_unique(count(name))
            .and_then(|()| archive.extent(entry, name))
            .and_then(|extent| Layout::of_npy(file, extent));
        // The `.npy` is dropped, unless the short name would find another member.
        let short = name.strip_suffix(".npy").filter(|short| count(short) == 0);
        Member::add(&mut members, short.unwrap_or(name), layout)?;
    }
    Ok(members)
}

/// Some readers take the first of two members with one name, and some the last.
fn check_unique(count: usize) -> Result<()> {
    if count > 1 {
        bail!(
            BadFormat,
            "{count} members have the same name, so it is ambiguous; save the archive again with one of them"
        );
    }
    Ok(())
}

/// The entries that are not folders. No two of them overlap.
struct Directory {
    entries: Vec<Entry>,
    names: Vec<u8>,
}

struct Entry {
    /// Within [`Directory::names`].
    name: Range<usize>,
    location: ZipArchiveEntryWayfinder,
    /// False if it is compressed or encrypted.
    is_stored: bool,
    /// From its local header to the next one, or to the directory.
    room: Range<u64>,
}

impl Directory {
    fn name(&self, entry: &Entry) -> &str {
        str::from_utf8(&self.names[entry.name.clone()]).expect("names are decoded when added")
    }

    /// Gives each entry the room up to the next, and checks that it fits.
    fn assign_room(&mut self, mut end: u64) -> Result<()> {
        self.entries.sort_unstable_by_key(|entry| entry.room.start);
        for entry in self.entries.iter_mut().rev() {
            let size = entry.location.compressed_size_hint();
            if end.saturating_sub(entry.room.start) < size.saturating_add(LOCAL_HEADER_BYTES) {
                return Err(overlap(entry));
            }
            entry.room.end = std::mem::replace(&mut end, entry.room.start);
        }
        self.entries.sort_unstable_by_key(|entry| entry.name.start);
        Ok(())
    }
}

fn overlap(entry: &Entry) -> Error {
    inconsistent(format_args!(
        "the member at byte {} overlaps another, or the directory",
        entry.room.start
    ))
}

/// As `zipfile` reads a name, it ends at a NUL.
fn decode(name: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or(name))
}

struct Archive<'a> {
    zip: ZipArchive<Reader<'a>>,
    buffer: Vec<u8>,
}

impl<'a> Archive<'a> {
    fn open(file: &'a DataFile) -> Result<Self> {
        let mut buffer = try_repeat(0, BUFFER_BYTES, PURPOSE)?;
        let zip = ZipLocator::new()
            .locate_in_reader(Reader(file), &mut buffer, file.length())
            .map_err(|(_, cause)| damaged(cause))?;
        Ok(Self { zip, buffer })
    }

    fn directory(&mut self) -> Result<Directory> {
        let (mut entries, mut names, mut count) = (Vec::new(), Vec::new(), 0u64);
        let mut records = self.zip.entries(&mut self.buffer);
        while let Some(record) = records.next_entry().map_err(damaged)? {
            count += 1;
            if record.is_dir() {
                continue;
            }
            let path = record.file_path();
            let name = decode(path.as_bytes());
            let entry = Entry {
                name: names.len()..names.len() + name.len(),
                location: record.wayfinder(),
                is_stored: record.compression_method() == CompressionMethod::STORE
                    && !record.flags().is_encrypted(),
                room: record.local_header_offset()..0,
            };
            try_grow(&mut names, name.len(), PURPOSE)?;
            names.extend_from_slice(name.as_bytes());
            try_push(&mut entries, entry, PURPOSE)?;
        }
        self.check_end_record(count)?;
        let mut directory = Directory { entries, names };
        directory.assign_room(self.zip.directory_offset())?;
        Ok(directory)
    }

    /// Fails for an archive of other things. As in NumPy, an array's name need not end in `.npy`.
    fn check_holds_arrays(&mut self, directory: &Directory) -> Result<()> {
        let names = || directory.entries.iter().map(|entry| directory.name(entry));
        if directory.entries.is_empty() || names().any(|name| name.ends_with(".npy")) {
            return Ok(());
        }
        for (entry, name) in directory.entries.iter().zip(names()) {
            let mut start = [0; Header::MAGIC.len()];
            if let Ok(extent) = self.extent(entry, name) {
                // The directory follows, so these bytes exist.
                (self.zip.get_ref().0).read_exact_at(&mut start, extent.start)?;
            }
            if start == Header::MAGIC {
                return Ok(());
            }
        }
        Err(Foreign::of_archive(names()).refusal())
    }

    /// The end record gives the directory's offset, size and count. Readers differ in which they
    /// go by: `zipfile` takes the size.
    fn check_end_record(&self, count: u64) -> Result<()> {
        const SIZE_AT: u64 = 12;
        /// ZIP64's own end record and its locator, which come just before.
        const ZIP64_BYTES: u64 = 76;
        const ZIP64_SIZE_AT: u64 = 40;
        let (file, end) = (self.zip.get_ref().0, self.zip.eocd_offset());
        let mut size = [0; 8];
        file.read_exact_at(&mut size[..4], end + SIZE_AT)?;
        if size[..4] == [0xff; 4] && end >= ZIP64_BYTES {
            file.read_exact_at(&mut size, end - ZIP64_BYTES + ZIP64_SIZE_AT)?;
        }
        let gap = (end - self.zip.directory_offset()).checked_sub(u64::from_le_bytes(size));
        // Without ZIP64, the count has 16 bits, and some writers let it wrap or stop.
        let stated = self.zip.entries_hint();
        let is_counted = [count, count & 0xffff, count.min(0xffff)].contains(&stated);
        if !(is_counted && matches!(gap, Some(0 | ZIP64_BYTES))) {
            return Err(inconsistent("its end record disagrees with its directory"));
        }
        Ok(())
    }

    /// Where the data of `entry` is, once its local header is seen to say the same.
    fn extent(&mut self, entry: &Entry, name: &str) -> Result<Range<u64>> {
        if !entry.is_stored {
            bail!(
                Unsupported,
                "the member is compressed (deflated) or encrypted, so its rows cannot be read in place; unzip it, or save it with np.savez instead of np.savez_compressed"
            );
        }
        let member = self.zip.get_entry(entry.location).map_err(damaged)?;
        let (start, end) = member.compressed_data_range();
        if end > entry.room.end {
            return Err(overlap(entry));
        }
        let size = end - start;
        let local = member.local_header(&mut self.buffer).map_err(damaged)?;
        // A writer that cannot seek gives the sizes only after the data.
        let has_same_sizes = local.flags().has_data_descriptor()
            || [local.compressed_size_hint(), local.uncompressed_size_hint()] == [size; 2];
        let agreements = [
            ("name", decode(local.file_path().as_bytes()) == name),
            ("size", has_same_sizes),
            ("size", entry.location.uncompressed_size_hint() == size),
            (
                "compression",
                local.compression_method() == CompressionMethod::STORE,
            ),
            ("encryption", !local.flags().is_encrypted()),
        ];
        match agreements.into_iter().find(|(_, agrees)| !agrees) {
            Some((what, _)) => Err(inconsistent(format_args!(
                "its headers disagree on the {what} of the member {:?}",
                excerpt(name)
            ))),
            None => Ok(start..end),
        }
    }
}

struct Reader<'a>(&'a DataFile);

impl ReaderAt for Reader<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if offset >= self.0.length() {
            return Ok(0);
        }
        loop {
            match self.0.descriptor().read_at(buffer, offset) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }
}

fn damaged(cause: rawzip::Error) -> Error {
    match cause.into_kind() {
        rawzip::ErrorKind::MissingEndOfCentralDirectory => error!(
            Truncated,
            "it is cut short: it starts like a zip archive (.npz, or .pt from torch.save) but has no directory at its end; copy or save it again"
        ),
        rawzip::ErrorKind::IO(cause) => Error::os("cannot read the archive", cause),
        other => inconsistent(other),
    }
}

fn inconsistent(cause: impl Display) -> Error {
    error!(BadFormat, "the .npz archive is damaged: {cause}")
}
