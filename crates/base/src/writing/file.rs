//! Opening, filling and closing a file without hanging, raising a signal or missing an error.

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use super::staging::Staging;
use crate::interrupt::{self, PIECE_BYTES};

/// Up to this size, a reader sees all that [`fill`] writes or none of it: the bytes go in one call,
/// from one page of memory to one block of the file, and the file's length is set after the copy.
pub const ATOMIC_WRITE_SIZE: usize = 512;

#[repr(align(512))]
struct Sector([u8; ATOMIC_WRITE_SIZE]);

/// Options under which opening a FIFO does not wait for its other end. A regular file
/// ignores them, except that opening one under a lease fails with `WouldBlock` instead of waiting.
pub fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    options
}

/// An empty file at `path`, open for writing. An existing one keeps its inode.
///
/// A pipe is refused: writing to one raises SIGPIPE, which kills by default, if its reader leaves.
pub fn create_or_truncate(path: &Path) -> io::Result<File> {
    // A step's name is nearly always new, and saying so spares the kernel one look-up.
    match options().write(true).create_new(true).open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
        outcome => return outcome,
    }
    let file = match options().write(true).create(true).truncate(true).open(path) {
        // A file server holds a lease for a client, and the kernel limits how long it may keep it.
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => File::create(path),
        outcome => outcome,
    }?;
    if file.metadata()?.file_type().is_fifo() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "it is a pipe, which a save will not write to",
        ));
    }
    Ok(file)
}

/// Opens `folder` itself, and fails if it is anything else.
pub fn open_folder(folder: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_DIRECTORY)
        .open(folder)
}

/// Fails with `EFBIG` if this process may not have a file of `size` bytes.
///
/// Call it before writing: the kernel's own refusal comes with SIGXFSZ, which kills by default.
pub fn check_size_limit(size: usize) -> io::Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: `limit` is a valid place for the result, and stays unlimited on failure.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if usize::try_from(limit.rlim_cur).is_ok_and(|allowed| size > allowed) {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    Ok(())
}

/// Writes `header` and then `data` to an empty file, normally in one system call.
///
/// A long write fails if it is interrupted, which [`interrupt::check`] then tells.
pub fn fill(file: &File, header: &[u8], data: &[u8]) -> io::Result<()> {
    let size = header.len() + data.len();
    let write = |parts: [&[u8]; 2]| write_parts(file, parts, size);
    if size <= ATOMIC_WRITE_SIZE {
        let mut sector = Sector([0; ATOMIC_WRITE_SIZE]);
        sector.0[..header.len()].copy_from_slice(header);
        sector.0[header.len()..size].copy_from_slice(data);
        return write([&sector.0[..size], &[]]);
    }
    reserve(file, size)?;
    let write_more = |piece: &[u8]| {
        interrupt::check().map_err(io::Error::other)?;
        write([piece, &[]])
    };
    match Staging::if_faster(header.len(), data) {
        Some(staging) => staging.write_in_pieces(header, data, write_more),
        None => {
            let (first, rest) = data.split_at(data.len().min(PIECE_BYTES - header.len()));
            write([header, first])?;
            rest.chunks(PIECE_BYTES).try_for_each(write_more)
        }
    }
}

/// Appends both parts to a file that is going to be `final_size` bytes long.
fn write_parts(mut file: &File, parts: [&[u8]; 2], final_size: usize) -> io::Result<()> {
    let [mut first, mut second] = parts;
    loop {
        let outcome = if second.is_empty() {
            file.write(first)
        } else {
            file.write_vectored(&[IoSlice::new(first), IoSlice::new(second)])
        };
        match outcome {
            Ok(written) if written == first.len() + second.len() => return Ok(()),
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) if written < first.len() => first = &first[written..],
            Ok(written) => (first, second) = (&second[written - first.len()..], &[]),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
        // A limit lowered since the caller's check cuts one write short and signals on the next.
        check_size_limit(final_size)?;
    }
}

/// Allocates a large file's blocks in one go, which spares ext4 its bookkeeping for each page.
///
/// Other file systems are left alone: tmpfs would touch each page twice, and Btrfs would stop
/// compressing. The length is not changed, so that a reader never sees bytes not yet written.
#[cfg(target_os = "linux")]
fn reserve(file: &File, size: usize) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use crate::reading::file_system::magic_number;

    const MIN_RESERVED_BYTES: usize = 256 << 10;

    if size < MIN_RESERVED_BYTES || magic_number(file) != Some(libc::EXT4_SUPER_MAGIC as u32) {
        return Ok(());
    }
    // SAFETY: the call takes no pointers.
    if unsafe { libc::fallocate(file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, 0, size as _) } == 0 {
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    match cause.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT) => Err(cause),
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn reserve(_file: &File, _size: usize) -> io::Result<()> {
    Ok(())
}

/// Closes `file`. Network file systems report a failed write only here, and `drop` would hide it.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor was just given up by its only owner.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
