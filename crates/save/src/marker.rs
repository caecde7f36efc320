//! The bytes of a marker: the small file that says how a generation ended.
//!
//! It is `finished N` or `failed N` and a newline, where N is the last step. A failure's message
//! follows, in UTF-8.

use std::io::Read;
use std::path::Path;
use std::{fs, str};

use bedplate_base::error::{Error, Result, bail, error, try_with_capacity};
use bedplate_base::reading::Stamp;
use bedplate_base::writing::file;

use crate::read::{SourceFile, is_gone, unreadable};

/// The largest marker. A longer message is cut to fit.
pub const MAX_BYTES: usize = 64 << 10;

/// How a generation ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    last_step: i64,
    failure: Option<String>,
}

impl Ending {
    /// `last_step` is one less than the first step if there was none, so it may be -1.
    pub fn new(last_step: i64, failure: Option<&str>) -> Result<Self> {
        if last_step < -1 {
            bail!(
                InvalidArgument,
                "last_step must be at least -1, which says that there was no step, not {last_step}"
            );
        }
        let failure = match failure {
            None => None,
            Some(message) => {
                let room = MAX_BYTES - first_line("failed", last_step).len();
                let fits = (0..=room).rfind(|&length| message.is_char_boundary(length));
                let message = &message[..fits.unwrap_or(0)];
                let mut copy = try_with_capacity(message.len(), "a marker's message")?;
                copy.extend_from_slice(message.as_bytes());
                Some(String::from_utf8(copy).expect("it is a copy of a string"))
            }
        };
        Ok(Self { last_step, failure })
    }

    /// Accepts exactly what [`Ending::to_bytes`] gives.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_BYTES {
            bail!(LimitExceeded, "a marker has at most {MAX_BYTES} bytes");
        }
        let fields = || {
            let (line, message) = str::from_utf8(bytes).ok()?.split_once('\n')?;
            let (word, number) = line.split_once(' ')?;
            let last_step = number.parse().ok().filter(|&step: &i64| step >= -1)?;
            match word {
                _ if last_step.to_string() != number => None,
                "finished" if message.is_empty() => Some((last_step, None)),
                "failed" => Some((last_step, Some(message))),
                _ => None,
            }
        };
        let Some((last_step, failure)) = fields() else {
            bail!(
                BadFormat,
                "not a marker: expected the line \"finished N\", or \"failed N\" and a message in UTF-8, but it starts with \"{}\"",
                bytes[..bytes.len().min(32)].escape_ascii()
            );
        };
        Self::new(last_step, failure)
    }

    /// The contents of its marker.
    pub fn to_bytes(&self) -> Vec<u8> {
        match &self.failure {
            None => first_line("finished", self.last_step),
            Some(message) => first_line("failed", self.last_step) + message,
        }
        .into_bytes()
    }

    /// No step comes after this one.
    pub fn last_step(&self) -> i64 {
        self.last_step
    }

    /// The writer's message, if the generation failed.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }
}

fn first_line(word: &str, last_step: i64) -> String {
    format!("{word} {last_step}\n")
}

/// The marker at `path`, if there is one.
pub(super) fn read(path: &Path) -> Result<Option<(Ending, SourceFile)>> {
    // There is nearly always none. A fault in the folder's path is reported for the step instead.
    if fs::symlink_metadata(path).is_err() {
        return Ok(None);
    }
    let file = match file::options().read(true).open(path) {
        Err(cause) if is_gone(&cause) => return Ok(None),
        outcome => outcome.map_err(|cause| unreadable(path, cause))?,
    };
    let about_file = |error: Error| error.about(format_args!("{path:?}")).with_path(path);
    let metadata = file.metadata().map_err(|cause| unreadable(path, cause))?;
    if !metadata.is_file() {
        return Err(about_file(error!(BadFormat, "not a marker: not a file")));
    }
    let length = metadata.len().min(MAX_BYTES as u64 + 1);
    let mut bytes = try_with_capacity(length as usize, "a marker").map_err(about_file)?;
    let outcome = (&file).take(length).read_to_end(&mut bytes);
    outcome.map_err(|cause| unreadable(path, cause))?;
    let ending = Ending::parse(&bytes).map_err(about_file)?;
    Ok(Some((ending, SourceFile::new(file, Stamp::from(metadata)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ending_is_read_back_and_a_long_message_is_cut_between_characters() {
        let long = "é".repeat(MAX_BYTES);
        for last_step in [-1, 0, 10, i64::MAX] {
            for failure in [None, Some(""), Some("two\nlines"), Some(&long)] {
                let ending = Ending::new(last_step, failure).unwrap();
                assert_eq!(Ending::parse(&ending.to_bytes()).as_ref(), Ok(&ending));
                let kept = ending.failure().map(str::len);
                assert!(kept == failure.map(str::len) || kept > Some(MAX_BYTES - 32));
            }
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let refused: [&[u8]; 9] = [
            b"",
            b"finished 1",
            b"finished 01\n",
            b"finished +1\n",
            b"finished -2\n",
            b"finished 9223372036854775808\n",
            b"finished 1\nmore",
            b"failed 1\n\xff",
            b"done 1\n",
        ];
        for bytes in refused {
            assert!(Ending::parse(bytes).is_err(), "{}", bytes.escape_ascii());
        }
    }
}
