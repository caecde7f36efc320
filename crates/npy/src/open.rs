//! Opening the files of a table, and checking that they belong together.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bedplate_base::error::{Error, ErrorKind, Result, bail, try_with_capacity};
use bedplate_base::interrupt;
use bedplate_base::memory::{forget_allowance, try_insert};
use bedplate_storage::{Backend, Changes, DataFile, FileSet, IoMode, open_each};

use crate::descr::shape_literal;
use crate::directory::Directory;
use crate::foreign::Foreign;
use crate::layout::Layout;
use crate::options::Options;
use crate::source::RowSource;
use crate::{checkpoint, counts, listing, locate, paths};

/// Opens the table that `given` names, and leaves `options` as they apply to each of its files.
pub(crate) fn open(given: &[&Path], options: &mut Options) -> Result<RowSource> {
    forget_allowance();
    let mut source = open_files(given, options)?;
    if options.cache_bytes > 0 {
        add_cache(&mut source, options).map_err(|error| error.about_file(given[0]))?;
    }
    Ok(source)
}

fn add_cache(source: &mut RowSource, options: &Options) -> Result<()> {
    if options.io == IoMode::Forced(Backend::Mapped) {
        bail!(
            InvalidArgument,
            "cache_bytes has no effect when io is mapped, which copies from the page cache; choose another io"
        );
    }
    if source.is_transposed {
        bail!(
            Unsupported,
            "cache_bytes needs rows that lie together, but the array is in Fortran order; save a C-ordered copy"
        );
    }
    // A row is read, and so cached, together with its count.
    let row_bytes = source.row_bytes + if source.has_counts { counts::BYTES } else { 0 };
    let rows = source.rows();
    match row_bytes {
        0 => Ok(()),
        _ => source
            .files
            .cache_rows(options.cache_bytes, rows, row_bytes),
    }
}

fn open_files(given: &[&Path], options: &mut Options) -> Result<RowSource> {
    let changes = match options.concurrent_writes {
        true => Changes::Concurrent,
        false => Changes::Strict,
    };
    let paths = paths::expand(given)?;
    if let [path] = &paths[..] {
        let (file, layout) = open_one(path, options)?;
        return RowSource::new(FileSet::keeping(file, changes)?, vec![layout]);
    }
    // A stated number of rows is the whole table's.
    let first_length = options.shape.as_mut().and_then(|shape| shape.first_mut());
    let stated_rows = first_length.map_or(-1, |rows| std::mem::replace(rows, -1));
    let needs_offset =
        options.has_type_and_shape() && stated_rows != -1 && options.headerless_at.is_none();
    let source = open_many(&paths, options, changes).map_err(|error| match error.kind() {
        ErrorKind::BadFormat if needs_offset => {
            error.advise("shards with no header need an offset")
        }
        _ => error,
    })?;
    if stated_rows != -1 && u64::try_from(stated_rows) != Ok(source.rows()) {
        bail!(
            InvalidArgument,
            "the {} files from {} on hold {} rows, but {stated_rows} were stated; check that no shard is missing, or state -1 to use the files'",
            paths.len(),
            paths[0].display(),
            source.rows()
        );
    }
    Ok(source)
}

fn open_one(path: &Path, options: &mut Options) -> Result<(DataFile, Layout)> {
    let mut file = open_file(path, options)?;
    if checkpoint::is_index(path) && (options.member.is_some() || !options.has_type_and_shape()) {
        let found = checkpoint::find(&file, options.member.as_deref());
        let (shard, member) = found.map_err(|error| error.about_file(path))?;
        file = DataFile::open(&shard, options.io).map_err(|error| error.about(path.display()))?;
        options.member = Some(member);
    }
    let layout = locate::find_and_fit(&mut file, options, find)?;
    Ok((file, layout))
}

/// [`locate::find`], in constant time when the members of one file are opened in turn.
fn find(file: &DataFile, options: &Options) -> Result<Layout> {
    static LAST: Directory<Layout> = Directory::new();
    let search = || locate::find(file, options);
    let (Some(member), None, None) = (&options.member, &options.shape, options.headerless_at)
    else {
        return search();
    };
    LAST.get(file, member, search, || {
        let start = file.read_array::<16>(0)?;
        let members = match listing::format_of(&start) {
            Some(listing::Format::Npz) => listing::of_npz(file)?,
            _ => listing::of_safetensors(file, &start)?,
        };
        let mut layouts = HashMap::new();
        for listing::Member { name, layout } in members {
            // In an archive, such a name may also be another member's full name.
            if let (Ok(layout), false) = (layout, name.ends_with(".npy")) {
                try_insert(&mut layouts, name, layout, "the list of members")?;
            }
        }
        Ok(layouts)
    })
}

fn open_file(path: &Path, options: &Options) -> Result<DataFile> {
    DataFile::open(path, options.io).map_err(|error| match Foreign::of_folder(path) {
        Some(format) => Error::new(error.kind(), format.to_string()).about_file(path),
        None if path.is_dir() => error.advise(&format!(
            "for shards, give a pattern such as {}",
            path.join("*.npy").display()
        )),
        None => error,
    })
}

fn open_many(paths: &[PathBuf], options: &Options, changes: Changes) -> Result<RowSource> {
    const PURPOSE: &str = "the table of files";
    if paths.is_empty() {
        bail!(InvalidArgument, "a table needs at least one file");
    }
    let opened = open_each(paths.len(), |number| {
        let path = &paths[number];
        let mut file = open_file(path, options)?;
        let layout = locate::find_and_fit(&mut file, options, locate::find)?;
        Ok((file.record()?, layout))
    })?;
    let mut records = try_with_capacity(paths.len(), PURPOSE)?;
    let mut layouts = try_with_capacity::<Layout>(paths.len(), PURPOSE)?;
    for (path, (record, layout)) in paths.iter().zip(opened) {
        if let Some(first) = layouts.first() {
            check_alike(&layout, first, &paths[0]).map_err(|error| error.about_file(path))?;
        }
        records.push(record);
        layouts.push(layout);
    }
    let files = FileSet::new(records.into_iter(), options.io, changes)?;
    for file in 0..paths.len() {
        interrupt::check()?;
        if !files.keep_open(file)? {
            break;
        }
    }
    RowSource::new(files, layouts)
}

fn check_alike(layout: &Layout, first: &Layout, first_path: &Path) -> Result<()> {
    const RULE: &str = "the files of a table may differ only in their number of rows";
    if layout.element != first.element {
        bail!(
            TypeMismatch,
            "its elements are {}, but those of {} are {}; {RULE}",
            layout.element,
            first_path.display(),
            first.element
        );
    }
    if layout.shape[1..] != first.shape[1..] {
        bail!(
            BadFormat,
            "its shape is {}, but that of {} is {}; {RULE}",
            shape_literal(&layout.shape),
            first_path.display(),
            shape_literal(&first.shape)
        );
    }
    Ok(())
}
