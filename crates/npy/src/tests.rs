//! The parsers against arbitrary input, and changes at a chosen moment of a gather. Reading real
//! files is tested against NumPy itself.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use bedplate_base::dtype::Dtype;
use bedplate_base::error::{ErrorKind, Result};
use bedplate_base::interrupt::{self, PIECE_ITEMS};
use bedplate_base::reading::Mapping;
use bedplate_storage::{Backend, Cancellation, IoMode};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{Array, Descr, Header, Literal, Mode, Options, Table, safetensors};

const RECORD_HEADER: &str = r"{'descr': [(('T', u'\xe9'), '>U2', (2L, 3)), ('', '|V3'), ('t', [('d', '>M8[10ms]')], 2)], 'fortran_order': True, 'shape': (7, 5), }";

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn npy(text: &[u8]) -> Vec<u8> {
    [
        Header::MAGIC,
        &[1, 0],
        &(text.len() as u16).to_le_bytes(),
        text,
    ]
    .concat()
}

#[test]
fn a_record_header_parses() {
    let bytes = npy(RECORD_HEADER.as_bytes());
    let header = Header::parse(&bytes).unwrap();
    assert_eq!(header.descr.size(), 48 + 3 + 16);
    assert_eq!(header.shape, [7, 5]);
    assert_eq!(
        (header.fortran_order, header.data_offset),
        (true, bytes.len() as u64)
    );
    assert_eq!(Descr::parse(&header.descr.to_string()), Ok(header.descr));
}

#[test]
fn a_header_cut_anywhere_is_truncated() {
    let bytes = npy(RECORD_HEADER.as_bytes());
    for length in 0..bytes.len() {
        let error = Header::parse(&bytes[..length]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Truncated, "{length}");
    }
}

#[test]
fn a_damaged_header_is_refused_or_describes_a_usable_type() {
    let replacement = prop::sample::select(b"()[]{},:'\"\\ #09-LUOxu\n\xff".to_vec());
    let edits = prop::collection::vec((0..RECORD_HEADER.len(), replacement), 1..3);
    proptest!(Config { cases: 3000, ..seeded() }, |(edits in edits)| {
        let mut text = RECORD_HEADER.as_bytes().to_vec();
        for (position, byte) in edits {
            text[position] = byte;
        }
        if let Ok(Header { descr, .. }) = Header::parse(&npy(&text)) {
            descr.swap_to_native(&mut vec![0; 2 * descr.size()]);
            prop_assert_eq!(Descr::parse(&descr.to_string()), Ok(descr));
        }
    });
}

#[test]
fn any_literal_survives_being_written_and_parsed() {
    let character = any::<char>().prop_map(|character| match character {
        '\'' | '\\' => format!("\\{character}"),
        ' '..='~' => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    let leaf = prop_oneof![
        prop::sample::select(vec!["None", "True", "False"]).prop_map(str::to_owned),
        any::<i128>().prop_map(|number| number.to_string()),
        prop::collection::vec(character, 0..8).prop_map(|text| format!("'{}'", text.concat())),
    ];
    let source = leaf.prop_recursive(3, 20, 4, |inner| {
        let joined = |items: Vec<String>| items.join(", ");
        let list = |lengths| prop::collection::vec(inner.clone(), lengths).prop_map(joined);
        let entry = (inner.clone(), inner.clone()).prop_map(|(key, value)| key + ": " + &value);
        prop_oneof![
            inner.clone().prop_map(|item| format!("({item},)")),
            list(2..4).prop_map(|items| format!("({items})")),
            list(0..4).prop_map(|items| format!("[{items}]")),
            prop::collection::vec(entry, 0..3).prop_map(|all| format!("{{{}}}", all.join(", "))),
        ]
    });
    proptest!(seeded(), |(source in source)| {
        prop_assert_eq!(&Literal::parse(&format!("({source})")).unwrap().to_string(), &source);
    });
}

#[test]
fn escapes_are_read_as_python_reads_them() {
    let literal = Literal::parse("\"\\101\\x42\\u0043\\t\\q\\\"\\\n'\\\\\\\n\"").unwrap();
    assert_eq!(literal.to_string(), r#"'ABC\U00000009\\q"\'\\'"#);
}

/// Visiting every field of every element would take 2 x 10^11 steps, so this would never end.
#[test]
fn a_swap_does_not_visit_empty_fields() {
    let empty: String = (0..50_000)
        .map(|n| format!("('e{n}', '>i4', 0), ('r{n}', [('', '>U0')]), "))
        .collect();
    let descr = Descr::parse(&format!("[('a', 'u1'), {empty} ('b', [('c', '>u2')])]")).unwrap();
    let mut elements = [1, 2, 3].repeat(2_000_000);
    descr.swap_to_native(&mut elements);
    assert!(elements == [1, 3, 2].repeat(2_000_000));
}

#[test]
fn every_type_that_numpy_can_name_keeps_its_identity_as_a_descr() {
    for dtype in Dtype::ALL {
        let descr = Descr::parse(&Descr::from(dtype).to_string()).unwrap();
        let is_opaque = matches!(dtype, Dtype::Bfloat16 | Dtype::Float8E4m3fn);
        assert_eq!(descr.dtype(), (!is_opaque).then_some(dtype));
        assert_eq!(descr.size(), dtype.size());
    }
}

#[test]
fn deep_metadata_in_a_safetensors_header_needs_no_stack() {
    let deep = "[".repeat(1 << 17) + &"]".repeat(1 << 17);
    let tensor = r#"{"dtype":"U8","shape":[2],"data_offsets":[0,2]}"#;
    let json = format!(r#"{{"__metadata__":{deep},"x":{tensor}}}"#);
    let layout = safetensors::parse(json.as_bytes(), 2, None).unwrap();
    assert_eq!(layout.data_offset, 8 + json.len() as u64);
}

fn save(path: &Path, descr: &str, value: u8) {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (4,)}}");
    fs::write(path, [npy(header.as_bytes()), vec![value; 4]].concat()).unwrap();
}

/// Gathers one row, with `change` made to the file after the check that precedes the read.
fn gather_during(backend: Backend, change: impl Fn(&Path)) -> Result<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npy");
    save(&path, "|u1", 1);
    let file = File::open(&path).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let options = Options {
        io: IoMode::Forced(backend),
        ..Options::default()
    };
    let mut out = [0];
    Array::open(&path, options)?.run_gather(
        &mut out,
        1,
        &Cancellation::default(),
        |gather, out| {
            gather.fetcher.access.check(0)?;
            change(&path);
            gather.rows(&[2], out)
        },
    )?;
    Ok(out[0])
}

#[test]
fn a_write_during_a_read_is_an_error_and_a_rename_is_not() {
    for backend in [Backend::Ring, Backend::Direct, Backend::Pread] {
        for (descr, cause) in [
            ("|i1", "a different array"),
            ("|u1", "was written to while"),
        ] {
            let error = gather_during(backend, |path| save(path, descr, 2)).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
        let rename = |path: &Path| fs::rename(path, path.with_extension("old")).unwrap();
        assert_eq!(gather_during(backend, rename), Ok(1));
    }
}

#[test]
fn an_id_that_changes_after_its_check_cannot_write_outside_the_table() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npy");
    save(&path, "|u1", 1);
    let table = Table::open(&[&path], Options::default(), Mode::Write).unwrap();
    let before = fs::read(&path).unwrap();

    // Mapped, so that the host's check can change the last one between two pieces of the work.
    let (file, last) = (tempfile::tempfile().unwrap(), 8 * PIECE_ITEMS as u64);
    file.set_len(last + 8).unwrap();
    let mapping = Mapping::new(&file, last + 8).unwrap();
    // SAFETY: any bytes are an `i64`.
    let (_, ids, _) = unsafe { mapping.bytes().align_to::<i64>() };
    let change = || file.write_all_at(&1000_i64.to_ne_bytes(), last).is_err();
    interrupt::with_check(Some(&change), || {
        // The host is asked 50 ms after a call's first check.
        interrupt::check().unwrap();
        thread::sleep(Duration::from_millis(50));
        table.scatter(ids, &vec![1; ids.len()]).unwrap();
    });
    assert_eq!(mapping.bytes()[last as usize..], 1000_i64.to_ne_bytes());
    assert_eq!(fs::read(&path).unwrap(), before);
}
