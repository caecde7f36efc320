use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::{fs, thread};

use bedplate_base::error::{ErrorKind, Result};
use bedplate_base::reading::{self, BLOCK_BYTES, Ring};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::plan::{MAX_DIRECT_GAP, MAX_GAP, MAX_REQUEST_BYTES, Plan, Request};
use crate::{Access, Backend, Cancellation, Changes, DataFile, FileSet, IoMode, Span};

/// Not a whole number of blocks.
const FILE_BYTES: usize = 400_003;

struct Sample {
    path: PathBuf,
    bytes: Vec<u8>,
    file: DataFile,
    _folder: tempfile::TempDir,
}

fn sample(salt: u32, mode: IoMode) -> Sample {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let scramble = |index: u32| ((index ^ salt).wrapping_mul(0x9E37_79B1) >> 24) as u8;
    let bytes: Vec<u8> = (0..FILE_BYTES as u32).map(scramble).collect();
    fs::write(&path, &bytes).unwrap();
    Sample {
        file: DataFile::open(&path, mode).unwrap(),
        path,
        bytes,
        _folder: folder,
    }
}

/// The back ends that this machine allows. Each of the others is reported as skipped.
fn backends() -> Vec<Backend> {
    let Sample { file, path, .. } = &sample(0, IoMode::Auto);
    let direct = reading::open_direct(file.descriptor(), path).unwrap();
    let refusals = [
        (
            Backend::Ring,
            Ring::new(1).err().map(|cause| cause.to_string()),
        ),
        (
            Backend::Direct,
            direct.is_none().then(|| "O_DIRECT is refused".to_owned()),
        ),
    ];
    let mut allowed = vec![Backend::Mapped, Backend::Pread];
    for (backend, refusal) in refusals {
        match refusal {
            None => allowed.push(backend),
            Some(reason) => bedplate_base::report_skip!("{backend:?}: {reason}"),
        }
    }
    allowed
}

/// Spans for `(file, offset, length)`, with targets one after another.
fn packed(ranges: impl IntoIterator<Item = (usize, usize, usize)>) -> Vec<Span> {
    let mut end = 0;
    let place = |(file, offset, length)| {
        end += length;
        Span {
            file,
            offset: offset as u64,
            length,
            target: end - length,
        }
    };
    ranges.into_iter().map(place).collect()
}

fn set_of(files: &[&DataFile], backend: Backend) -> FileSet {
    let records = files.iter().map(|file| file.record().unwrap());
    FileSet::new(records, IoMode::Forced(backend), Changes::Strict).unwrap()
}

/// Also asserts that `backend` is the one that ran.
fn fetch(backend: Backend, files: &[&DataFile], spans: &[Span]) -> Result<Vec<u8>> {
    let mut out = vec![0xAA; spans.iter().map(|span| span.length).sum()];
    let never = Cancellation::default();
    let stats = set_of(files, backend).access(&|_, _| Ok(()), |access| {
        // SAFETY: the spans come from `packed`.
        unsafe { access.read(backend, spans.to_vec(), &mut out, &never) }
    })?;
    assert!(
        out.is_empty() || stats.backend == Some(backend),
        "{backend:?}: {stats:?}"
    );
    Ok(out)
}

#[test]
fn every_back_end_delivers_any_spans_of_several_files() {
    let samples = [sample(0, IoMode::Auto), sample(0x5555, IoMode::Auto)];
    let length = prop_oneof![20 => 0..40usize, 10 => 0..9000usize, 1 => 0..FILE_BYTES];
    let offset = prop_oneof![0..200usize, 0..=FILE_BYTES, FILE_BYTES - 600..=FILE_BYTES];
    let range = (0..2usize, offset, length)
        .prop_map(|(file, offset, length)| (file, offset, length.min(FILE_BYTES - offset)));
    let config = Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let backends = backends();
    proptest!(config, |(ranges in prop::collection::vec(range, 0..200))| {
        let pieces = ranges.iter().map(|&(file, offset, length)| &samples[file].bytes[offset..][..length]);
        let expected = pieces.collect::<Vec<_>>().concat();
        for &backend in &backends {
            let found = fetch(backend, &[&samples[0].file, &samples[1].file], &packed(ranges.clone()));
            prop_assert!(found.unwrap() == expected, "{backend:?}");
        }
    });
}

#[test]
fn more_tiny_spans_than_one_read_has_segments_for_all_arrive() {
    let sample = sample(0, IoMode::Auto);
    let spans = packed((0..5000).map(|index| (0, index * 2, 1)));
    let expected: Vec<u8> = sample.bytes[..10_000].iter().copied().step_by(2).collect();
    for backend in backends() {
        assert_eq!(fetch(backend, &[&sample.file], &spans).unwrap(), expected);
    }
}

/// So many distant rows that each call uses several threads too, for ThreadSanitizer to watch.
#[test]
fn threads_that_share_a_set_and_its_cache_each_get_their_own_rows() {
    const ROWS: usize = 2200;
    // In pairs, each of which is one read with a gap.
    let offset_of = |row: usize| row / 2 * (MAX_DIRECT_GAP + 4096) + row % 2 * 16;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    let written = fs::File::create(&path).unwrap();
    for row in 0..ROWS {
        let (bytes, offset) = (row.to_le_bytes(), offset_of(row) as u64);
        written.write_all_at(&bytes, offset).unwrap();
    }
    drop(written);
    let file = DataFile::open(&path, IoMode::Auto).unwrap();
    let forced = backends().into_iter().map(|it| (it, IoMode::Forced(it)));
    for (backend, mode) in forced.chain([(Backend::Mapped, IoMode::Auto)]) {
        let records = [file.record().unwrap()].into_iter();
        let mut set = FileSet::new(records, mode, Changes::Strict).unwrap();
        // Too small for them all, so rows are replaced while others are copied out.
        set.cache_rows(16 << 10, ROWS as u64, 8).unwrap();
        let gather = |first: usize| {
            let rows = || (first..ROWS).chain(0..first);
            let (spans, never) = (
                packed(rows().map(|row| (0, offset_of(row), 8))),
                Cancellation::default(),
            );
            let mut out = vec![0; 8 * ROWS];
            // SAFETY: the spans come from `packed`.
            let read = |access: &mut Access<'_>| unsafe {
                access.read(backend, spans.clone(), &mut out, &never)
            };
            set.access(&|_, _| Ok(()), read).unwrap();
            assert!(
                out.into_iter().eq(rows().flat_map(usize::to_le_bytes)),
                "{mode:?}"
            );
        };
        thread::scope(|scope| {
            for caller in 0..3 {
                scope.spawn(move || [caller, 700 * caller].map(gather));
            }
        });
    }
}

#[test]
fn the_plan_sorts_dedupes_merges_and_splits() {
    let reads = |ranges: &[(usize, usize, usize)]| {
        let plan = Plan::new(packed(ranges.iter().copied()), MAX_GAP).unwrap();
        let extent = |read: &Request| (read.file, read.offset as usize, read.length);
        plan.requests.iter().map(extent).collect::<Vec<_>>()
    };
    assert_eq!(reads(&[(0, 50, 10), (0, 0, 10), (0, 50, 10)]), [(0, 0, 60)]);
    assert_eq!(reads(&[(1, 0, 10), (0, 0, 10)]), [(0, 0, 10), (1, 0, 10)]);
    let block = BLOCK_BYTES as usize;
    assert_eq!(
        reads(&[(0, block - 9, 4), (0, block - 3, 8)]),
        [(0, block - 9, 4), (0, block - 3, 3), (0, block, 5)]
    );
    let too_far = 11 + MAX_GAP;
    assert_eq!(
        reads(&[(0, 0, 10), (0, too_far, 1)]),
        [(0, 0, 10), (0, too_far, 1)]
    );
    assert_eq!(
        reads(&[(0, 7, MAX_REQUEST_BYTES + 1)]),
        [(0, 7, MAX_REQUEST_BYTES - 7), (0, MAX_REQUEST_BYTES, 8)]
    );
}

#[test]
fn a_file_cut_short_is_an_error_in_every_back_end() {
    for backend in backends() {
        let sample = sample(0, IoMode::Forced(backend));
        let spans = packed((0..40).map(|index| (0, index * 10_000, 100)));
        fetch(backend, &[&sample.file], &spans).unwrap();
        let writer = fs::OpenOptions::new().write(true).open(&sample.path);
        writer.unwrap().set_len(390_050).unwrap();
        let error = fetch(backend, &[&sample.file], &spans).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Truncated, "{backend:?}");
        assert!(error.message().contains("390050"), "{error}");
    }
}

#[test]
fn a_span_past_the_end_is_refused() {
    let sample = sample(0, IoMode::Auto);
    for backend in backends() {
        let error = fetch(backend, &[&sample.file], &packed([(0, FILE_BYTES, 1)])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Truncated);
    }
}

#[test]
fn a_cancelled_batch_reads_nothing() {
    let sample = sample(0, IoMode::Auto);
    let cancellation = Cancellation::default();
    cancellation.cancel();
    for backend in backends() {
        let mut out = [0; 10];
        let spans = packed([(0, 5, 10)]);
        let outcome = set_of(&[&sample.file], backend).access(&|_, _| Ok(()), |access| {
            // SAFETY: there is one span.
            unsafe { access.read(backend, spans.clone(), &mut out, &cancellation) }
        });
        assert_eq!(
            (outcome.unwrap_err().kind(), out),
            (ErrorKind::Cancelled, [0; 10])
        );
    }
}

#[test]
fn only_modes_that_may_map_give_a_view() {
    let sample = sample(0, IoMode::Auto);
    for (backend, expected) in [(Backend::Mapped, &sample.bytes[..]), (Backend::Pread, &[])] {
        let view = set_of(&[&sample.file], backend).access(&|_, _| Ok(()), |access| {
            Ok((access.map(0)?, access.view(0).to_vec()))
        });
        assert!(view.unwrap() == (!expected.is_empty(), expected.to_vec()));
    }
}
