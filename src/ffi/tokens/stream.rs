//! The resumable token stream.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use bedplate_base::error::{Result, bail};
use bedplate_tokens::{
    Batch, Boundaries, Packing, Shape, Source, Split, State, StreamOptions, TokenStream,
};

use super::{bedplate_token_buffers, bedplate_token_format, bedplate_token_stats};
use crate::ffi::dtype::bedplate_dtype;
use crate::ffi::guard;
use crate::ffi::io::bedplate_io;
use crate::ffi::pointers::{self, Extensible, required};
use crate::ffi::status::bedplate_status;

/// One rank's batches from shuffled, mixed shards.
///
/// Samples are numbered by position. Each global batch takes the next batch x world_size positions,
/// and rank r gets the r-th run of `batch` among them.
pub struct bedplate_token_stream(TokenStream);

/// Shards that are shuffled together. In an array of them, each has the same struct_size.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_token_source {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Files, folders of shards, Megatron prefixes or glob patterns. Matches are sorted by bytes.
    pub paths: *const *const c_char,
    /// How many `paths` there are.
    pub path_count: usize,
    /// Its part of the samples, relative to the other sources. 0 is none, so a lone source needs 1.
    pub weight: f64,
    /// The type of a raw file's tokens, which must be stated. A file that records another is refused.
    pub token_dtype: bedplate_dtype,
    /// How each file's format is decided.
    pub format: bedplate_token_format,
    /// How its tokens become rows.
    pub packing: bedplate_token_packing,
    /// With BEDPLATE_TOKEN_PACKING_ROWS, the tokens in a stored row; 0 takes them from a 2-D array.
    pub row_tokens: u32,
    /// As `paths`: one loss mask for each token file, in the same order. They are always applied.
    pub mask_paths: *const *const c_char,
    /// How many `mask_paths` there are. With 0, masks are looked for beside the token files.
    pub mask_path_count: usize,
}

/// How a source's tokens become rows: one of the BEDPLATE_TOKEN_PACKING_ numbers.
pub type bedplate_token_packing = i32;

/// Windows. The stream's `straddled_shard_count` counts the shards that seem to hold rows instead.
pub const BEDPLATE_TOKEN_PACKING_UNSTATED: bedplate_token_packing = 0;
/// Windows, whatever the shards look like.
pub const BEDPLATE_TOKEN_PACKING_WINDOWS: bedplate_token_packing = 1;
/// The rows that the shards were stored in, of length or length + 1 tokens.
pub const BEDPLATE_TOKEN_PACKING_ROWS: bedplate_token_packing = 2;
/// One document in each row, and then padding. By default the index marks the documents.
pub const BEDPLATE_TOKEN_PACKING_DOCUMENTS: bedplate_token_packing = 3;
/// Whole documents, put together so that little padding is needed. They are marked as above.
pub const BEDPLATE_TOKEN_PACKING_BEST_FIT: bedplate_token_packing = 4;

/// What marks documents: one of the BEDPLATE_TOKEN_DOCUMENTS_ numbers.
pub type bedplate_token_documents = i32;

/// Nothing: the stream gives no positions or cumulative lengths.
pub const BEDPLATE_TOKEN_DOCUMENTS_NONE: bedplate_token_documents = 0;
/// Each shard's .idx or .ds.index.
pub const BEDPLATE_TOKEN_DOCUMENTS_INDEX: bedplate_token_documents = 1;
/// `document_token` is the last token of each document.
pub const BEDPLATE_TOKEN_DOCUMENTS_END_TOKEN: bedplate_token_documents = 2;
/// `document_token` is the first token of each document, as in llm.c's shards.
pub const BEDPLATE_TOKEN_DOCUMENTS_START_TOKEN: bedplate_token_documents = 3;

/// Options of bedplate_token_stream_create. All zeros is an endless shuffled stream for one rank.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_token_stream_options {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Selects the shuffle. Every rank passes the same.
    pub seed: u64,
    /// This rank, from 0.
    pub rank: u64,
    /// How many ranks there are; 0 is 1.
    pub world_size: u64,
    /// The stream ends after this many passes over its one source; 0 is never.
    pub epochs: u64,
    /// A token that is not below this is an error; 0 checks nothing.
    pub vocab_size: u64,
    /// The token that `documents` refers to.
    pub document_token: u64,
    /// What marks documents.
    pub documents: bedplate_token_documents,
    /// Not 0: windows come in file order.
    pub sequential: i32,
    /// Not 0: a short last global batch is filled up with rows of id 0 and target -100, not dropped.
    pub pad_last: i32,
    /// How the files are read.
    pub io: bedplate_io,
    /// The most threads that fill one batch; 0 chooses from its size.
    pub threads: u32,
    /// Must be 0.
    pub reserved: u32,
    /// Not 0: a token that a loss mask beside its shard leaves out has the target -100.
    pub loss_masks: u64,
    /// Only the tokens from this fraction of each shard to `split_end` are used. Splits that do not
    /// overlap share no token.
    pub split_start: f64,
    /// At most 1. If both are 0, all tokens are used.
    pub split_end: f64,
}

/// What bedplate_token_stream_next_batch wrote.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_token_batch {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// The position of the first row.
    pub position: u64,
    /// Rows that hold tokens. Any after them are padding.
    pub rows: usize,
    /// One less than the number of cumulative lengths; 0 unless those or positions were asked for.
    pub document_count: usize,
    /// Tokens in the longest of those documents.
    pub longest_document: usize,
}

/// A stream's size and progress.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_token_stream_info {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Shards in all sources.
    pub shard_count: usize,
    /// Tokens in all sources, within the split.
    pub token_count: u64,
    /// Windows in all sources: with one source, the samples in an epoch.
    pub window_count: u64,
    /// Where the next global batch starts.
    pub position: u64,
    /// The position after the last sample; UINT64_MAX for an endless stream.
    pub end_position: u64,
    /// How many more batches it gives; UINT64_MAX for an endless stream.
    pub batches_left: u64,
    /// Shards with a loss mask, applied or not.
    pub masked_shard_count: usize,
    /// Loss masks beside the shards or among the paths that are not applied; see `loss_masks`.
    /// With that set, the shards that have no labels although some of their size lie beside them.
    pub ignored_mask_count: usize,
    /// Shards that seem to hold rows, which windows run across because `packing` was not stated.
    pub straddled_shard_count: usize,
    /// Tokens at the ends of shards that are in no window, in the sources that have a weight.
    pub unused_token_count: u64,
    /// The source that `wasted_fraction` refers to.
    pub wasteful_source: usize,
    /// 0, or the largest fraction of one source that is unused, if that is above 0.1 and more than
    /// two rows. Join its shards into longer ones, or use shorter rows.
    pub wasted_fraction: f64,
}

/// Where one sample comes from.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct bedplate_token_location {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Index into the sources.
    pub source: usize,
    /// Index into the shards of all sources; see bedplate_token_stream_shard_path.
    pub shard: usize,
    /// The shard's token at which the row starts.
    pub start: u64,
    /// Passes over the source before this one.
    pub epoch: u64,
}

// SAFETY: `repr(C)`, starts with its size, has no padding, and holds only numbers and pointers.
unsafe impl Extensible for bedplate_token_source {}
// SAFETY: as above.
unsafe impl Extensible for bedplate_token_stream_options {}
// SAFETY: as above.
unsafe impl Extensible for bedplate_token_batch {}
// SAFETY: as above.
unsafe impl Extensible for bedplate_token_stream_info {}
// SAFETY: as above.
unsafe impl Extensible for bedplate_token_location {}

fn convert(options: &bedplate_token_stream_options) -> Result<StreamOptions> {
    if options.reserved != 0 {
        bail!(
            InvalidArgument,
            "options->reserved is {}, and must be 0",
            options.reserved
        );
    }
    Ok(StreamOptions {
        seed: options.seed,
        sequential: options.sequential != 0,
        rank: options.rank,
        world_size: options.world_size,
        epochs: options.epochs,
        pad_last: options.pad_last != 0,
        loss_masks: options.loss_masks != 0,
        split: match (options.split_start, options.split_end) {
            (0.0, 0.0) => Split::default(),
            (start, end) => Split::new(start, end)?,
        },
        boundaries: match options.documents {
            BEDPLATE_TOKEN_DOCUMENTS_NONE => None,
            BEDPLATE_TOKEN_DOCUMENTS_INDEX => Some(Boundaries::Index),
            BEDPLATE_TOKEN_DOCUMENTS_END_TOKEN => {
                Some(Boundaries::EndToken(options.document_token))
            }
            BEDPLATE_TOKEN_DOCUMENTS_START_TOKEN => {
                Some(Boundaries::StartToken(options.document_token))
            }
            other => bail!(
                InvalidArgument,
                "documents is {other}; pass one of the BEDPLATE_TOKEN_DOCUMENTS_ numbers"
            ),
        },
        reading: super::read_options(options.io, options.threads, options.vocab_size)?,
    })
}

/// # Safety
/// `source` holds as many strings as it says, and they last for `'a`.
unsafe fn source<'a>(source: bedplate_token_source) -> Result<Source<'a>> {
    // SAFETY: the caller's promise is passed on.
    let paths = |start, count, name| unsafe {
        let entry = format!("an entry of {name}");
        let paths = pointers::slice(start, count, name)?.iter();
        paths
            .map(|&path| pointers::path(path, &entry))
            .collect::<Result<_>>()
    };
    let row_tokens = (source.row_tokens > 0).then_some(source.row_tokens.into());
    let packing = match source.packing {
        BEDPLATE_TOKEN_PACKING_UNSTATED => Packing::Unstated,
        BEDPLATE_TOKEN_PACKING_WINDOWS => Packing::Windows,
        BEDPLATE_TOKEN_PACKING_ROWS => Packing::Rows(row_tokens),
        BEDPLATE_TOKEN_PACKING_DOCUMENTS => Packing::Documents,
        BEDPLATE_TOKEN_PACKING_BEST_FIT => Packing::BestFit,
        other => bail!(
            InvalidArgument,
            "packing is {other}; pass one of the BEDPLATE_TOKEN_PACKING_ numbers"
        ),
    };
    if row_tokens.is_some() && packing != Packing::Rows(row_tokens) {
        bail!(
            InvalidArgument,
            "row_tokens is given, so packing must be rows"
        );
    }
    Ok(Source {
        paths: paths(source.paths, source.path_count, "paths")?,
        mask_paths: paths(source.mask_paths, source.mask_path_count, "mask_paths")?,
        packing,
        weight: source.weight,
        hint: super::format_hint(source.token_dtype, source.format)?,
    })
}

/// Opens every shard of `sources`, for batches of `batch` rows per rank and `length` tokens per row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_create(
    sources: *const bedplate_token_source,
    source_count: usize,
    batch: usize,
    length: usize,
    options: *const bedplate_token_stream_options,
    out: Option<&mut MaybeUninit<Box<bedplate_token_stream>>>,
) -> bedplate_status {
    guard::status(|| {
        let out = required(out, "out")?;
        // SAFETY: the caller promises the sources, their strings and an option struct.
        let (sources, options) = unsafe {
            let sources = pointers::read_structs(sources, source_count, "sources")?;
            let sources: Vec<_> = sources
                .into_iter()
                .map(|one| source(one))
                .collect::<Result<_>>()?;
            (sources, pointers::read_options(options, "options")?)
        };
        let stream = TokenStream::open(&sources, Shape::new(batch, length)?, &convert(&options)?)?;
        out.write(Box::new(bedplate_token_stream(stream)));
        Ok(())
    })
}

/// Closes the shards.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_token_stream_free(stream: Option<Box<bedplate_token_stream>>) {
    guard::free(stream);
}

/// Writes this rank's part of the next global batch, and describes it in `out`, which may be null.
///
/// A call that fails does not advance. BEDPLATE_ERROR_INDEX_OUT_OF_RANGE means only that the stream
/// has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_next_batch(
    stream: Option<&bedplate_token_stream>,
    buffers: *const bedplate_token_buffers,
    out: *mut bedplate_token_batch,
) -> bedplate_status {
    guard::status(|| {
        let report = |batch: Batch| {
            let report = bedplate_token_batch {
                struct_size: size_of::<bedplate_token_batch>(),
                position: batch.position,
                rows: batch.rows,
                document_count: batch.documents.count,
                longest_document: batch.documents.max_length,
            };
            // SAFETY: the caller promises a report struct.
            unsafe { pointers::write_report(out, report, "out") }
        };
        // SAFETY: the caller promises the struct and its arrays.
        let mut buffers = unsafe { super::buffers(buffers) }?;
        let stream = &required(stream, "stream")?.0;
        stream.next_batch(&mut buffers, &|batch| {
            if out.is_null() { Ok(()) } else { report(batch) }
        })
    })
}

/// Takes back the batch that this thread got last, so that it comes again: for a host that is
/// interrupted before it can use it.
///
/// Returns 1, or 0 if it cannot: the stream has moved since, or that batch was not from this stream.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_token_stream_undo(stream: Option<&bedplate_token_stream>) -> i32 {
    guard::value_or(0, || Ok(required(stream, "stream")?.0.undo().into()))
}

/// Gives the state after the batches written so far, as JSON with no final NUL.
///
/// It is the same on every rank. `needed` receives its length, also on
/// BEDPLATE_ERROR_BUFFER_TOO_SMALL. Pass a null `buffer` and a `capacity` of 0 to ask for that alone.
///
/// With a stride it is one worker's state, not the run's: see bedplate_token_stream_set_stride.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_save_state(
    stream: Option<&bedplate_token_stream>,
    buffer: *mut c_char,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> bedplate_status {
    guard::status(|| {
        let json = required(stream, "stream")?.0.state().to_json()?;
        // SAFETY: the caller promises room for `capacity` bytes.
        unsafe { pointers::copy_out(&json, buffer.cast(), capacity, needed) }
    })
}

/// Carries on from a saved state of `state_bytes` bytes.
///
/// A state with other data, weights, seed, length or global batch is refused, and nothing changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_load_state(
    stream: Option<&bedplate_token_stream>,
    state: *const c_char,
    state_bytes: usize,
) -> bedplate_status {
    guard::status(|| {
        // SAFETY: the caller promises `state_bytes` bytes.
        let json = unsafe { pointers::slice(state.cast::<u8>(), state_bytes, "state") }?;
        required(stream, "stream")?.0.restore(&State::parse(json)?)
    })
}

/// As bedplate_token_stream_load_state, but the stream may have other weights, more shards or
/// sources, or another length or global batch than the state.
///
/// Each source goes on with the tokens that its epoch has not yet given. Later states record the
/// change, so they load with either function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_load_state_with_changes(
    stream: Option<&bedplate_token_stream>,
    state: *const c_char,
    state_bytes: usize,
) -> bedplate_status {
    guard::status(|| {
        // SAFETY: the caller promises `state_bytes` bytes.
        let json = unsafe { pointers::slice(state.cast::<u8>(), state_bytes, "state") }?;
        let stream = &required(stream, "stream")?.0;
        stream.restore_with_changes(&State::parse(json)?)
    })
}

/// Makes the next global batch start at `position`, which is below 2^63.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_token_stream_seek(
    stream: Option<&bedplate_token_stream>,
    position: u64,
) -> bedplate_status {
    guard::status(|| required(stream, "stream")?.0.seek(position))
}

/// From now on, gives one global batch in every `stride`.
///
/// To split a rank's batches among n workers, worker w seeks w global batches on and sets n.
///
/// Each batch then moves the position on by `stride` global batches, whether or not anyone consumes
/// those between. A saved state holds that position and no stride, so it resumes only this worker,
/// once the stride is set again. To save the whole run, take a stream that is not being read, seek
/// it to the run's start plus the batches consumed times the global batch, and save that one.
#[unsafe(no_mangle)]
pub extern "C" fn bedplate_token_stream_set_stride(
    stream: Option<&bedplate_token_stream>,
    stride: u64,
) -> bedplate_status {
    guard::status(|| required(stream, "stream")?.0.set_stride(stride))
}

/// Reports the stream's size and progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_get_info(
    stream: Option<&bedplate_token_stream>,
    out: *mut bedplate_token_stream_info,
) -> bedplate_status {
    guard::status(|| {
        let stream = &required(stream, "stream")?.0;
        let (progress, unused) = (stream.progress(), stream.unused());
        let (wasteful_source, wasted_fraction) = unused.wasteful_source.unwrap_or_default();
        let report = bedplate_token_stream_info {
            struct_size: size_of::<bedplate_token_stream_info>(),
            shard_count: stream.shards().len(),
            token_count: stream.token_count(),
            window_count: stream.window_count(),
            position: progress.position,
            end_position: progress.end.unwrap_or(u64::MAX),
            batches_left: progress.batches_left.unwrap_or(u64::MAX),
            masked_shard_count: stream.masked_shard_count(),
            ignored_mask_count: stream.ignored_mask_count(),
            straddled_shard_count: stream.straddled_shard_count(),
            unused_token_count: unused.tokens,
            wasteful_source,
            wasted_fraction,
        };
        // SAFETY: the caller promises a report struct.
        unsafe { pointers::write_report(out, report, "out") }
    })
}

/// Reports where the sample at `position` comes from, without reading it or moving the stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_locate(
    stream: Option<&bedplate_token_stream>,
    position: u64,
    out: *mut bedplate_token_location,
) -> bedplate_status {
    guard::status(|| {
        let location = required(stream, "stream")?.0.locate(position)?;
        let report = bedplate_token_location {
            struct_size: size_of::<bedplate_token_location>(),
            source: location.source,
            shard: location.shard,
            start: location.start,
            epoch: location.epoch,
        };
        // SAFETY: the caller promises a report struct.
        unsafe { pointers::write_report(out, report, "out") }
    })
}

/// Says where the rows of all ranks come from in one step, without moving the stream. `step` counts
/// global batches from the position `origin`, and from 0.
///
/// It gives JSON, as bedplate_token_stream_save_state does. Each of its "rows" has "position",
/// "source", "epoch" and "parts". A part lies in one document, and has "shard", "start", "length",
/// "document", "ids" and "targets". The last two are null if `with_tokens` is 0, and "document" if
/// the shard has no index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_describe_step(
    stream: Option<&bedplate_token_stream>,
    origin: u64,
    step: u64,
    with_tokens: i32,
    buffer: *mut c_char,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> bedplate_status {
    guard::status(|| {
        let stream = &required(stream, "stream")?.0;
        let json = stream
            .describe_step(origin, step, with_tokens != 0)?
            .to_json()?;
        // SAFETY: the caller promises room for `capacity` bytes.
        unsafe { pointers::copy_out(&json, buffer.cast(), capacity, needed) }
    })
}

/// Gives the absolute path of a shard, with no final NUL, as bedplate_token_stream_save_state does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_shard_path(
    stream: Option<&bedplate_token_stream>,
    shard: usize,
    buffer: *mut c_char,
    capacity: usize,
    needed: Option<&mut MaybeUninit<usize>>,
) -> bedplate_status {
    guard::status(|| {
        let shards = required(stream, "stream")?.0.shards();
        let Some(found) = shards.get(shard) else {
            bail!(
                IndexOutOfRange,
                "there is no shard {shard}; the stream has {}",
                shards.len()
            );
        };
        let path = found.path().as_os_str().as_bytes();
        // SAFETY: the caller promises room for `capacity` bytes.
        unsafe { pointers::copy_out(path, buffer.cast(), capacity, needed) }
    })
}

/// Reports how the rows so far were read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bedplate_token_stream_get_stats(
    stream: Option<&bedplate_token_stream>,
    out: *mut bedplate_token_stats,
) -> bedplate_status {
    guard::status(|| {
        let stats = required(stream, "stream")?.0.stats();
        // SAFETY: the caller promises a report struct.
        unsafe { pointers::write_report(out, stats.into(), "out") }
    })
}
