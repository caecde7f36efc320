//! Reading and writing JSON within the memory that there is.
//!
//! serde's own allocations abort when they fail. These functions check for room beforehand, which
//! is enough as long as the types read are made of numbers, [`Text`] and [`Capped`].

use std::borrow::Cow;
use std::collections::HashSet;
use std::marker::PhantomData;
use std::{fmt, io};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, error};
use crate::memory::{ensure_room, excerpt, exhausted, try_grow};

const PURPOSE: &str = "JSON";
/// serde quotes a misplaced string in its error, at up to 6 bytes for each, in a text that doubles.
const BYTES_PER_STRING_BYTE: usize = 24;

/// A string, which is copied only if it has escapes.
#[derive(Debug, Deserialize, PartialEq, Eq, Hash)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A list of which only the first `MAX` items are kept.
#[derive(Debug, PartialEq, Eq)]
pub struct Capped<T, const MAX: usize> {
    /// The items kept.
    pub items: Vec<T>,
    /// How many there were.
    pub length: usize,
}

/// Which entries of a text [`for_each_entry`] visits.
#[derive(Clone, Copy)]
pub enum Entries<'a> {
    /// Those of the outermost object, but for the one with this key.
    AllBut(&'a str),
    /// Those of the object under this key of the outermost one.
    Under(&'a str),
}

/// The JSON in a text file, which an editor on Windows may have begun with a byte order mark.
pub fn in_file(contents: &[u8]) -> &[u8] {
    let mark = "\u{feff}".as_bytes();
    contents.strip_prefix(mark).unwrap_or(contents)
}

/// Parses all of `json`. `malformed` starts the message if that fails.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8], malformed: &str) -> Result<T> {
    ensure_room(working_bytes(json, None), PURPOSE)?;
    serde_json::from_slice(json).map_err(|cause| bad_format(malformed, cause))
}

/// Parses one entry of an object at a time, and refuses a key that comes twice.
pub fn for_each_entry<'a, T: Deserialize<'a>>(
    json: &'a [u8],
    entries: Entries<'_>,
    malformed: &str,
    mut visit: impl FnMut(&str, T) -> Result<()>,
) -> Result<()> {
    let (skipped, under) = match entries {
        Entries::AllBut(key) => (Some(key), None),
        Entries::Under(key) => (None, Some(key)),
    };
    let mut walk = Walk {
        skipped,
        under,
        working_bytes: working_bytes(json, skipped),
        visit: &mut visit,
        failure: None,
    };
    ensure_room(walk.working_bytes, PURPOSE)?;
    let mut reader = serde_json::Deserializer::from_slice(json);
    let outcome = walk.deserialize(&mut reader).and_then(|()| reader.end());
    outcome.map_err(|cause| walk.failure.unwrap_or_else(|| bad_format(malformed, cause)))
}

/// `value` as JSON, with line breaks and indentation if `is_pretty`.
pub fn to_vec(value: &impl Serialize, is_pretty: bool) -> Result<Vec<u8>> {
    struct Output(Vec<u8>);

    impl io::Write for Output {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            try_grow(&mut self.0, bytes.len(), PURPOSE).or(Err(io::ErrorKind::OutOfMemory))?;
            self.0.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut output = Output(Vec::new());
    let written = match is_pretty {
        true => serde_json::to_writer_pretty(&mut output, value),
        false => serde_json::to_writer(&mut output, value),
    };
    match written {
        Ok(()) => Ok(output.0),
        Err(cause) if cause.is_io() => Err(exhausted(PURPOSE)),
        Err(cause) => Err(error!(Internal, "{cause}")),
    }
}

/// The most that serde holds for itself while it reads `json`: copies of strings with escapes, a
/// stack of open brackets, and an error. It copies nothing under the outermost key `skipped`.
pub fn working_bytes(json: &[u8], skipped: Option<&str>) -> usize {
    let (mut longest, mut escaped, mut deepest) = (0, 0, 0);
    let (mut depth, mut is_skipped) = (0usize, false);
    let mut rest = json;
    while let [byte, later @ ..] = rest {
        rest = later;
        match byte {
            b'[' | b'{' => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                let (mut end, mut has_escape) = (0, false);
                while let Some(&byte) = rest.get(end).filter(|&&byte| byte != b'"') {
                    has_escape |= byte == b'\\';
                    end += if byte == b'\\' { 2 } else { 1 };
                }
                let text = &rest[..end.min(rest.len())];
                rest = rest.get(end + 1..).unwrap_or_default();
                if depth <= 1 {
                    is_skipped = skipped.is_some_and(|key| key.as_bytes() == text);
                }
                if !is_skipped {
                    longest = longest.max(text.len());
                    escaped += if has_escape { text.len() } else { 0 };
                }
            }
            _ => {}
        }
    }
    BYTES_PER_STRING_BYTE * longest + escaped + 3 * deepest
}

fn bad_format(malformed: &str, cause: serde_json::Error) -> Error {
    error!(BadFormat, "{malformed}: {}", excerpt(cause))
}

struct Walk<'a, T> {
    skipped: Option<&'a str>,
    /// The key to go down into, until that has been done.
    under: Option<&'a str>,
    working_bytes: usize,
    visit: &'a mut dyn FnMut(&str, T) -> Result<()>,
    /// Our own error, which serde's cannot carry.
    failure: Option<Error>,
}

impl<T> Walk<'_, T> {
    fn check<Stop: de::Error>(&mut self, outcome: Result<()>) -> Result<(), Stop> {
        outcome.map_err(|error| {
            self.failure = Some(error);
            Stop::custom("")
        })
    }
}

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for &mut Walk<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_map(self)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for &mut Walk<'_, T> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let under = self.under.take();
        let mut keys = HashSet::new();
        while let Some(Text(key)) = map.next_key()? {
            if keys.contains(&key) {
                let message = format!("{key:.80} is listed twice");
                return Err(de::Error::custom(message));
            }
            if under == Some(&key) {
                map.next_value_seed(&mut *self)?;
            } else if under.is_some() || self.skipped == Some(&key) {
                map.next_value::<IgnoredAny>()?;
            } else {
                let visited = (self.visit)(&key, map.next_value()?);
                self.check(visited)?;
            }
            self.check(try_insert(&mut keys, key))?;
            self.check(ensure_room(self.working_bytes, PURPOSE))?;
        }
        match under.filter(|key| !keys.contains(*key)) {
            Some(key) => Err(de::Error::custom(format_args!("missing field `{key}`"))),
            None => Ok(()),
        }
    }
}

fn try_insert<'a>(keys: &mut HashSet<Cow<'a, str>>, key: Cow<'a, str>) -> Result<()> {
    if keys.len() == keys.capacity() {
        // The new table has twice the slots, an eighth of them spare, and a byte beside each.
        ensure_room(3 * keys.len() * size_of_val(&key), PURPOSE)?;
        keys.try_reserve(1).map_err(|_| exhausted(PURPOSE))?;
    }
    keys.insert(key);
    Ok(())
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for Capped<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        struct List<T, const MAX: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for List<T, MAX> {
            type Value = Capped<T, MAX>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                let (mut items, mut length) = (Vec::new(), 0);
                while let Some(item) = list.next_element()? {
                    if length < MAX {
                        items.push(item);
                    }
                    length += 1;
                }
                Ok(Capped { items, length })
            }
        }

        json.deserialize_seq(List(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(json: &str, which: Entries<'_>) -> Result<String> {
        let mut seen = String::new();
        for_each_entry(json.as_bytes(), which, "bad", |key, list: Capped<u8, 2>| {
            seen += &format!("{key}{:?}{} ", list.items, list.length);
            Ok(())
        })?;
        Ok(seen)
    }

    #[test]
    fn only_the_chosen_entries_are_read_and_long_lists_are_only_counted() {
        let json = r#"{"a": [1, 2, 3], "m": {"b": [4]}, "c": []}"#;
        let all = entries(json, Entries::AllBut("m"));
        assert_eq!(all.unwrap(), "a[1, 2]3 c[]0 ");
        assert_eq!(entries(json, Entries::Under("m")).unwrap(), "b[4]1 ");
        assert!(entries(json, Entries::Under("n")).is_err());
    }

    #[test]
    fn a_key_may_not_come_twice_in_any_spelling() {
        for (json, which) in [
            (r#"{"a": [], "\u0061": []}"#, Entries::AllBut("m")),
            (r#"{"a": [], "a": []}"#, Entries::AllBut("a")),
            (r#"{"a": {}, "a": {}}"#, Entries::Under("a")),
            (r#"{"m": {"a": [], "a": []}}"#, Entries::Under("m")),
        ] {
            let error = entries(json, which).unwrap_err();
            assert!(error.message().starts_with("bad: a is listed twice"));
        }
    }

    #[test]
    fn skipped_strings_need_no_room() {
        let json = br#"{"m": {"k": "12\"45678"}, "abc": ["\n"]}"#;
        assert_eq!(working_bytes(json, None), 24 * 9 + 11 + 6);
        assert_eq!(working_bytes(json, Some("m")), 24 * 3 + 2 + 6);
    }
}
