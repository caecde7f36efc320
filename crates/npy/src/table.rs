//! A table that may be written and may grow.
//!
//! An [`Array`] never changes its shape. So a table holds the latest one, and opens another when a
//! read needs rows that have been appended since. Gathers under way keep theirs.

use std::borrow::Cow;
use std::mem;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{Error, Result, bail, error};
use bedplate_base::fork::ForkSafeMutex;
use bedplate_storage::{Counters, DataFile, IoMode, IoStats, SlowCalls};

use crate::append::{self, Tail};
use crate::array::Array;
use crate::listing::{self, Format};
use crate::locate::overwritten;
use crate::options::Options;
use crate::writer::{self, Writer};
use crate::{checkpoint, paths};

/// What may be done with a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Only reading.
    #[default]
    Read,
    /// Reading and writing a file that exists.
    Write,
    /// The same, after putting a `.npy` of zeros with the stated type and shape at the path.
    Create,
}

/// An array on disk, with the writes and the growth that its mode and options allow.
pub struct Table(State);

enum State {
    Fixed(Arc<Array>),
    /// From [`Table::astype`].
    View(Arc<Array>),
    Live(Box<Live>),
}

/// A table of one file that is written, by us or by others.
struct Live {
    /// Absolute.
    path: PathBuf,
    options: Options,
    is_npy: bool,
    /// The first length only grows, and is stored once the file has those rows. Relaxed: the file
    /// orders the rest.
    shape: Box<[AtomicU64]>,
    latest: ForkSafeMutex<Latest>,
    /// The totals of the arrays before the latest.
    earlier: Counters,
    writer: Option<Writer>,
}

struct Latest {
    array: Arc<Array>,
    /// Whether the writer has moved to a copy of the file that `array` reads.
    is_replaced: bool,
    earlier_slow_calls: SlowCalls,
}

impl Table {
    /// Opens `paths` as [`Array::open_all`] does. A table that is written has one file.
    pub fn open(paths: &[&Path], mut options: Options, mode: Mode) -> Result<Self> {
        if options.cache_bytes > 0 && (options.concurrent_writes || mode != Mode::Read) {
            bail!(
                InvalidArgument,
                "cache_bytes cannot be combined with writing or concurrent_writes, since a cached row could be out of date; leave it out"
            );
        }
        let writer = match mode {
            Mode::Read => None,
            _ => Some(open_writer(paths, &options, mode)?),
        };
        options.concurrent_writes |= writer.is_some();
        let array = Arc::new(Array::open_all(paths, options)?);
        let path = match array.files().collect::<Vec<_>>()[..] {
            [path] if array.options().concurrent_writes => path.to_owned(),
            _ => return Ok(Self(State::Fixed(array))),
        };
        let format = match array.options().headerless_at {
            None => listing::detect(&DataFile::open(&path, IoMode::Auto)?)?,
            Some(_) => None,
        };
        if let Some(writer) = &writer {
            writer.file().check_named()?;
            check_writable(&array, format).map_err(|error| error.about_file(&path))?;
        }
        Ok(Self(State::Live(Box::new(Live {
            path,
            options: array.options().clone(),
            is_npy: format == Some(Format::Npy),
            shape: array.shape().iter().map(|&it| it.into()).collect(),
            latest: ForkSafeMutex::new(Latest {
                array,
                is_replaced: false,
                earlier_slow_calls: SlowCalls::default(),
            }),
            earlier: Counters::default(),
            writer,
        }))))
    }

    /// The array to gather from. It has all of the table's rows.
    #[inline]
    pub fn array(&self) -> Result<Cow<'_, Arc<Array>>> {
        match &self.0 {
            State::Fixed(array) | State::View(array) => Ok(Cow::Borrowed(array)),
            State::Live(live) => live.array().map(Cow::Owned),
        }
    }

    /// An array with the table's type and files, which may lack its newest rows.
    pub fn description(&self) -> Arc<Array> {
        match &self.0 {
            State::Fixed(array) | State::View(array) => Arc::clone(array),
            State::Live(live) => live.latest(),
        }
    }

    /// [`Array::astype`] of the rows that it has now. The view is read-only.
    pub fn astype(&self, dtype: Dtype, scales: &[f32]) -> Result<Self> {
        let view = self.array()?.astype(dtype, scales)?;
        Ok(Self(State::View(Arc::new(view))))
    }

    /// The length of the first axis.
    pub fn rows(&self) -> u64 {
        match &self.0 {
            State::Fixed(array) | State::View(array) => array.rows(),
            State::Live(live) => live.rows(),
        }
    }

    /// The lengths of the axes, for as long as the table lives. The first follows its growth.
    pub fn shape_pointer(&self) -> *const u64 {
        match &self.0 {
            State::Fixed(array) | State::View(array) => array.shape().as_ptr(),
            State::Live(live) => live.shape.as_ptr().cast(),
        }
    }

    /// What all gathers so far have asked of the kernel, and those that took a slower path.
    pub fn stats(&self) -> (IoStats, SlowCalls) {
        match &self.0 {
            State::Fixed(array) | State::View(array) => (array.stats(), array.slow_calls()),
            State::Live(live) => live.latest.with(|latest| {
                let total = Counters::default();
                total.record(live.earlier.totals());
                total.record(latest.array.stats());
                (total.totals(), latest.slow_calls())
            }),
        }
    }

    /// Writes each of `rows` to its place among `ids`. Of a repeated id's rows, the last is written.
    ///
    /// `rows` has the type that a gather delivers. All is checked before anything is written.
    pub fn scatter(&self, ids: &[i64], rows: &[u8]) -> Result<()> {
        let (live, writer) = self.writer()?;
        let turn = writer.take_turn()?;
        writer::scatter(&turn.file, &*live.array()?, ids, rows)
    }

    /// [`Self::scatter`] of only those bytes of `rows` whose byte in `mask` is not 0.
    ///
    /// The rows are read and written back, so such writers take turns.
    pub fn scatter_masked(&self, ids: &[i64], rows: &[u8], mask: &[u8]) -> Result<()> {
        let (live, writer) = self.writer()?;
        let turn = writer.take_turn()?;
        writer::scatter_masked(&turn.file, &*live.array()?, ids, rows, mask)
    }

    /// Adds all `count` of `rows` to the end of the file, or none. Returns the id of the first.
    pub fn append(&self, count: usize, rows: &[u8]) -> Result<u64> {
        let (live, writer) = self.writer()?;
        live.check_growable()?;
        let mut turn = writer.take_turn()?;
        let described = live.latest();
        writer::check_length(&described, count, rows)?;
        let rows = writer::as_stored(&described, rows)?;
        loop {
            let array = match live.latest.with(|latest| latest.is_replaced) {
                true => live.array()?,
                false => live.latest(),
            };
            let file = Arc::clone(&turn.file);
            let _lock = file.lock_for_update()?;
            let tail = Tail::read(&file, &live.path, array.layout(), live.rows())?;
            if count == 0 || tail.append(count as u64, &rows)? {
                live.shape[0].fetch_max(tail.rows() + count as u64, Ordering::Relaxed);
                return Ok(tail.rows());
            }
            tail.copy_with_room()?;
            live.latest.with(|latest| latest.is_replaced = true);
            writer.reopen(&mut turn)?;
        }
    }

    /// Waits until the disk has everything that was written.
    pub fn flush(&self) -> Result<()> {
        self.writer()?.1.flush()
    }

    /// Takes in the rows that others have appended.
    pub fn refresh(&self) -> Result<()> {
        match &self.0 {
            State::Live(live) if live.is_npy => live.reopen(false).map(drop),
            State::Live(live) => live.check_growable(),
            State::View(_) => Err(self.refusal(
"a view from astype does not grow; refresh the array that it was made from, and call astype again",
)),
            State::Fixed(array) if array.files().len() > 1 => Err(self.refusal(
                "a table of several files cannot be refreshed, since rows added to one would renumber the rest; open it again",
            )),
            State::Fixed(_) => Err(self.refusal(
                "only an array that was opened with concurrent_writes, or for writing, can be refreshed",
            )),
        }
    }

    fn writer(&self) -> Result<(&Live, &Writer)> {
        if let State::Live(live) = &self.0
            && let Some(writer) = &live.writer
        {
            return Ok((live, writer));
        }
        Err(self.refusal(match self.0 {
            State::View(_) => "a view from astype is read-only; write to the array that it was made from",
            _ => "the array is read-only; open it with mode=\"r+\" (in C, BEDPLATE_NPY_WRITABLE) to write",
        }))
    }

    fn refusal(&self, reason: &str) -> Error {
        let array = self.description();
        let path = array.files().next().expect("a table has a file");
        error!(InvalidArgument, "{reason}").about_file(path)
    }
}

impl Live {
    fn rows(&self) -> u64 {
        self.shape[0].load(Ordering::Relaxed)
    }

    fn latest(&self) -> Arc<Array> {
        self.latest.with(|latest| Arc::clone(&latest.array))
    }

    fn array(&self) -> Result<Arc<Array>> {
        let is_current = |it: &Latest| !it.is_replaced && it.array.rows() >= self.rows();
        match (self.latest).with(|it| is_current(it).then(|| Arc::clone(&it.array))) {
            Some(array) => Ok(array),
            None => self.reopen(true),
        }
    }

    /// Opens the file again: with the table's rows if it `keeps_length`, or else with all it has.
    fn reopen(&self, keeps_length: bool) -> Result<Arc<Array>> {
        let _no_writes = self.writer.as_ref().map(Writer::pause).transpose()?;
        let (old, rows) = (self.latest(), self.rows());
        let mut shape: Vec<_> = old.shape().iter().map(|&length| length as i64).collect();
        shape[0] = if keeps_length { rows as i64 } else { -1 };
        let options = Options {
            shape: Some(shape),
            ..self.options.clone()
        };
        let opened = Array::open(&self.path, options);
        if let Some(writer) = &self.writer {
            writer.file().check_named()?;
        }
        let new = match opened {
            Ok(new) if new.rows() >= rows && new.layout().element == old.layout().element => {
                Arc::new(new)
            }
            Err(error) if error.errno() != 0 || error.is_transient() => return Err(error),
            _ => return Err(overwritten(&self.path)),
        };
        // Dropped outside the lock, since closing it takes others.
        let _old = self.latest.with(|latest| {
            // Another reader's refresh may have seen more.
            (new.rows() >= latest.array.rows()).then(|| {
                self.earlier.record(latest.array.stats());
                (latest.earlier_slow_calls, latest.is_replaced) = (latest.slow_calls(), false);
                self.shape[0].fetch_max(new.rows(), Ordering::Relaxed);
                mem::replace(&mut latest.array, Arc::clone(&new))
            })
        });
        Ok(new)
    }

    fn check_growable(&self) -> Result<()> {
        let array = self.latest();
        let reason = match array.layout() {
            _ if !self.is_npy => "only a .npy file that is opened by its header can grow",
            layout if layout.fortran_order => "an array in Fortran order cannot grow by rows",
            _ => return Ok(()),
        };
        Err(error!(Unsupported, "{reason}; copy its rows to a new array").about_file(&self.path))
    }
}

impl Latest {
    fn slow_calls(&self) -> SlowCalls {
        let (earlier, own) = (self.earlier_slow_calls, self.array.slow_calls());
        SlowCalls {
            count: earlier.count + own.count,
            reason: own.reason.or(earlier.reason),
        }
    }
}

/// Comes before the file is opened for reading, because an overlay file system copies it now.
fn open_writer(given: &[&Path], options: &Options, mode: Mode) -> Result<Writer> {
    let paths = match mode {
        Mode::Create => given.iter().map(PathBuf::from).collect(),
        _ => paths::expand(given)?,
    };
    let path = match &paths[..] {
        [path] if !checkpoint::is_index(path) => path::absolute(path)
            .map_err(|cause| Error::file("find the working folder for", path, cause))?,
        _ => bail!(
            Unsupported,
            "a table of several files, or a checkpoint's index, cannot be written; open the one file that is to be written"
        ),
    };
    if mode == Mode::Create {
        let lengths = options.shape.iter().flatten();
        let shape = lengths.map(|&length| u64::try_from(length).ok()).collect();
        let is_plain = options.member.is_none() && options.headerless_at.is_none();
        let (Some(element), Some::<Vec<_>>(shape), true) = (&options.element, shape, is_plain)
        else {
            bail!(
                InvalidArgument,
                "{}: a new array needs a dtype and a shape with no negative length, and has no member or offset",
                path.display()
            );
        };
        append::create(&path, &element.descr, &shape)?;
    }
    Writer::open(&path)
}

fn check_writable(array: &Array, format: Option<Format>) -> Result<()> {
    if format == Some(Format::Npz) {
        bail!(
            Unsupported,
            "a .npz archive cannot be written, since np.load would find its checksums wrong; unzip it, and open the .npy file"
        );
    }
    if array.layout().is_transposed() {
        bail!(
            Unsupported,
            "an array in Fortran order cannot be written by rows; save it with np.ascontiguousarray"
        );
    }
    Ok(())
}
