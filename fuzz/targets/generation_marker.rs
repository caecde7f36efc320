//! The marker that `finish` wrote, as a step reader meets it.

#![no_main]

use std::fs;
use std::time::Duration;

use bedplate::base::deadline::Deadline;
use bedplate::base::error::ErrorKind;
use bedplate::save::marker::Ending;
use bedplate::save::{Generation, Indices, ReadOptions, SaveOptions, StepReader};
use bedplate_fuzz::memory::Budget;
use bedplate_fuzz::{accepted, scratch_file, scratch_path};

const BUDGET: Budget = Budget {
    fixed_bytes: 4 << 10,
    per_input_byte: 5,
};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let (marker, prefix) = (scratch_file(".end-ids", file), scratch_path("ids"));
    let (rank, batch, step) = (-1, -1, 1);
    let first = Indices { rank, batch, step };
    let reader = StepReader::new(&prefix, first, None, ReadOptions::default()).unwrap();
    let outcome = BUDGET.check(file.len(), || reader.next(Deadline::after(Duration::ZERO)));

    let Some(ending) = accepted(Ending::parse(file)) else {
        let kind = outcome.unwrap_err().kind();
        assert!(matches!(
            kind,
            ErrorKind::BadFormat | ErrorKind::LimitExceeded
        ));
        return;
    };
    match ending.failure() {
        Some(message) => assert!(outcome.unwrap_err().message().ends_with(message)),
        None if ending.last_step() < step => assert!(outcome.unwrap().is_none()),
        None => assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Timeout),
    }
    fs::remove_file(&marker).unwrap();
    let generation = Generation::new(&prefix, rank, batch);
    generation.finish(&ending, SaveOptions::default()).unwrap();
    assert_eq!(fs::read(marker).unwrap(), file);
});
