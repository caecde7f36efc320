//! Detecting a file's format, and finding the array in it.

use std::borrow::Cow;
use std::path::Path;

use bedplate_base::error::{Error, ErrorKind, Result, bail, error};
use bedplate_storage::DataFile;

use crate::descr::{check_rank, shape_literal};
use crate::foreign::{Foreign, START_BYTES};
use crate::format::format_of;
use crate::header::{Header, check_fits, data_bytes};
use crate::layout::Layout;
use crate::options::Options;
use crate::vectors::Vectors;
use crate::{npz, safetensors};

/// Tries at reading a header that its writer may be changing.
const HEADER_READS: usize = 3;
const CONCURRENT_ADVICE: &str = "to read a file that is appended to, set concurrent_writes";

/// Runs `find` on a file that is about to be read. Errors name the file.
pub(crate) fn find_and_fit(
    file: &mut DataFile,
    options: &Options,
    find: fn(&DataFile, &Options) -> Result<Layout>,
) -> Result<Layout> {
    let layout = find(file, options).map_err(|error| {
        let is_growing = error.kind() == ErrorKind::Truncated && file.has_grown() == Ok(true);
        match is_growing && !options.concurrent_writes {
            true => error!(Truncated, "it is still being written; {CONCURRENT_ADVICE}"),
            false => error,
        }
        .about_file(file.path())
    })?;
    // An append may have finished since it was opened, or be under way and yet be taken back.
    if options.concurrent_writes
        && options.headerless_at.is_none()
        && first_bytes(file)?.starts_with(Header::MAGIC)
    {
        file.set_length(layout.data_offset + layout.data_bytes()?);
    }
    Ok(layout)
}

/// Fails unless `file` still holds `layout`, or with concurrent writes starts with it.
pub(crate) fn verify(file: &DataFile, options: &Options, layout: &Layout) -> Result<()> {
    let mut options = Cow::Borrowed(options);
    if options.concurrent_writes {
        options.to_mut().shape = Some(layout.shape.iter().map(|&it| it as i64).collect());
    }
    match find(file, &options) {
        Ok(found) if found == *layout => Ok(()),
        Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::OutOfMemory) => Err(error),
        _ if !options.concurrent_writes && file.has_grown()? => {
            Err(overwritten(file.path()).advise(CONCURRENT_ADVICE))
        }
        _ => Err(overwritten(file.path())),
    }
}

pub(crate) fn overwritten(path: &Path) -> Error {
    error!(
        BadFormat,
        "{} was overwritten with a different array after it was opened; open it again",
        path.display()
    )
}

/// Enough of a file to detect its format.
pub(crate) fn first_bytes(file: &DataFile) -> Result<Vec<u8>> {
    file.read_head(START_BYTES)
}

/// Finds the array that `options` asks for, and checks that it has rows and is all there.
pub(crate) fn find(file: &DataFile, options: &Options) -> Result<Layout> {
    let layout = match options.headerless_at {
        Some(offset) => headerless(file, options, offset)?,
        None => by_format_or_name(file, options)?,
    };
    let length = match options.concurrent_writes {
        true => file.current_length()?,
        false => file.length(),
    };
    check_fits(
        &layout.shape,
        layout.data_offset,
        layout.data_bytes()?,
        length,
    )?;
    if layout.shape.is_empty() {
        bail!(
            Unsupported,
            "it holds a 0-d array, which has no rows; read it with np.load, or save it with shape (1,)"
        );
    }
    if let Some(stated) = &options.shape {
        check_stated_shape(&layout.shape, stated)?;
    }
    Ok(layout)
}

/// A signature, or a description that fits the whole file, comes before what its name says.
fn by_format_or_name(file: &DataFile, options: &Options) -> Result<Layout> {
    let start = first_bytes(file)?;
    let mut refusal = match by_format(file, &start, options) {
        Err(error) if !error.is_transient() && error.kind() != ErrorKind::Io => error,
        outcome => return outcome,
    };
    let has_header = format_of(&start).is_some();
    let vectors = Vectors::named(file.path());
    let member = options.member.as_deref();
    match vectors.map(|vectors| vectors.find(file, member, stated_rows(options))) {
        Some(Ok(layout)) => return Ok(layout),
        Some(Err(error)) if !has_header => refusal = error,
        _ => {}
    }
    let may_be_numbers = vectors.is_some() || options.has_type_and_shape();
    let foreign = match (has_header, may_be_numbers) {
        (true, _) => None,
        (false, true) => Foreign::by_signature(&start),
        (false, false) => Foreign::guess(file.path(), &start),
    };
    Err(foreign.map_or(refusal, Foreign::refusal))
}

fn by_format(file: &DataFile, start: &[u8], options: &Options) -> Result<Layout> {
    let member = options.member.as_deref();
    if npz::is_archive(start) {
        return match npz::find(file, member) {
            Ok(extent) => Layout::of_npy(file, extent),
            // An archive that was cut short could happen to fit a description of its member.
            Err(error) if npz::starts_with_a_member(file) => Err(error),
            Err(error) => headerless_fallback(file, options, error),
        };
    }
    if let Some(json_length) = safetensors::json_length(start) {
        return safetensors::find(file, json_length, member)
            .or_else(|error| headerless_fallback(file, options, error));
    }
    if let Some(member) = member {
        bail!(
            InvalidArgument,
            "the member {member:?} was asked for, but it is not a .npz or .safetensors file"
        );
    }
    if options.has_type_and_shape() && !start.starts_with(Header::MAGIC) {
        return presumed_headerless(file, options);
    }
    if !Header::MAGIC.starts_with(&start[..start.len().min(Header::MAGIC.len())]) {
        bail!(
            BadFormat,
            "not a .npy, .npz or .safetensors file: it starts with \"{}\"; if it has no header, state its dtype and shape",
            start[..start.len().min(16)].escape_ascii()
        );
    }
    if !options.concurrent_writes {
        return Layout::of_npy(file, 0..file.length());
    }
    let read = || growing_npy(file, stated_rows(options));
    (1..HEADER_READS).fold(read(), |outcome, _| outcome.or_else(|_| read()))
}

/// The array of a `.npy` that is being appended to, or only its first `rows`.
fn growing_npy(file: &DataFile, rows: Option<u64>) -> Result<Layout> {
    let mut layout = Layout::of_header(Header::read_alone(file, 0..file.length())?, 0);
    if let (Some(found), Some(stated)) = (layout.shape.first_mut(), rows)
        && !layout.fortran_order
    {
        *found = stated.min(*found);
    }
    Ok(layout)
}

fn stated_rows(options: &Options) -> Option<u64> {
    u64::try_from(*options.shape.as_ref()?.first()?).ok()
}

/// Plain numbers can start like an archive or a `.safetensors`. A file that failed to be one,
/// with `error`, is headerless if it is exactly as described.
fn headerless_fallback(file: &DataFile, options: &Options, error: Error) -> Result<Layout> {
    use ErrorKind::{BadFormat, NotFound, Truncated};
    if matches!(error.kind(), BadFormat | NotFound | Truncated)
        && let Ok(layout) = presumed_headerless(file, options)
        && layout.data_bytes() == Ok(file.length())
    {
        return Ok(layout);
    }
    Err(error)
}

/// Only an exact fit shows that the file has no header, as opposed to one we do not know.
fn presumed_headerless(file: &DataFile, options: &Options) -> Result<Layout> {
    if let Some([-1, ..]) = options.shape.as_deref() {
        bail!(
            BadFormat,
            "it has no known header, and a shape that starts with -1 cannot tell plain rows from a damaged header; state the number of rows, or an offset of 0 if it has no header"
        );
    }
    let layout = headerless(file, options, 0)?;
    let needed = layout.data_bytes()?;
    if needed < file.length() {
        bail!(
            BadFormat,
            "it has no known header and is {} bytes long, but the shape {} of {} takes {needed}; correct them, or state the data's offset to read part of the file",
            file.length(),
            shape_literal(&layout.shape),
            layout.element
        );
    }
    Ok(layout)
}

fn headerless(file: &DataFile, options: &Options, data_offset: u64) -> Result<Layout> {
    let (Some(element), Some(stated), None) = (&options.element, &options.shape, &options.member)
    else {
        bail!(
            InvalidArgument,
            "headerless data needs a dtype and a shape, and has no members"
        );
    };
    check_rank(stated.len())?;
    let length = |(axis, &length): (usize, &i64)| match (axis, length) {
        (0, -1) => Ok(1),
        (_, 0..) => Ok(length as u64),
        _ => bail!(
            InvalidArgument,
            "the stated shape has {length} on axis {axis}; only the first may be negative, as -1"
        ),
    };
    let mut shape = stated
        .iter()
        .enumerate()
        .map(length)
        .collect::<Result<Vec<_>>>()?;
    if stated.first() == Some(&-1) {
        let row_bytes = data_bytes(&element.descr, &shape)?;
        let available = file.length().saturating_sub(data_offset);
        if available.checked_rem(row_bytes) != Some(0) {
            bail!(
                BadFormat,
                "its {available} bytes of data are not a whole number of {row_bytes}-byte rows; check the dtype, shape and offset"
            );
        }
        shape[0] = available / row_bytes;
    }
    Ok(Layout {
        element: element.clone(),
        shape,
        fortran_order: false,
        data_offset,
        row_gap: 0,
    })
}

fn check_stated_shape(shape: &[u64], stated: &[i64]) -> Result<()> {
    check_rank(stated.len())?;
    let agrees = |(axis, (&stated, &found)): (usize, (&i64, &u64))| {
        (axis, stated) == (0, -1) || u64::try_from(stated) == Ok(found)
    };
    if stated.len() != shape.len() || !stated.iter().zip(shape).enumerate().all(agrees) {
        bail!(
            InvalidArgument,
            "its shape is {}, but {} was stated; leave the shape out to use the file's",
            shape_literal(shape),
            shape_literal(stated)
        );
    }
    Ok(())
}
