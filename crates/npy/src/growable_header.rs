//! Writing a `.npy` header whose number of rows can change while others read it.
//!
//! The number is padded on its left, so that it ends on a multiple of 8 bytes and nothing else moves
//! as it grows. A new number below 10^8 is then one aligned word, which a reader sees whole.

use std::ops::Range;

use bedplate_base::error::{Result, bail};
use bedplate_base::memory::{try_to_string, try_vec};

use crate::descr::Descr;
use crate::header::{Header, MAX_TEXT_BYTES};

const WORD: usize = 8;
/// Enough for any number of rows.
const MAX_DIGITS: usize = 19;
/// Data that starts on a page is read with the fewest blocks.
const PREFERRED_LENGTH: usize = 4096;
/// What the format asks of the data's offset.
const ALIGNMENT: usize = 64;
const PURPOSE: &str = "the header";

/// A header's text before and after its number of rows.
pub(crate) struct Template {
    before: String,
    after: String,
}

impl Template {
    /// Spelled as NumPy spells it, which some readers rely on.
    pub fn spaced(descr: &Descr, row_shape: &[u64]) -> Result<Self> {
        Self::new(descr, row_shape, " ", ", }")
    }

    /// Without spaces, for a header that has no other room.
    pub fn compact(descr: &Descr, row_shape: &[u64]) -> Result<Self> {
        Self::new(descr, row_shape, "", "}")
    }

    fn new(descr: &Descr, row_shape: &[u64], gap: &str, end: &str) -> Result<Self> {
        let before = try_to_string(
            format_args!(
                "{{'descr':{gap}{descr},{gap}'fortran_order':{gap}False,{gap}'shape':{gap}("
            ),
            PURPOSE,
        )?;
        let lengths: Vec<_> = row_shape.iter().map(|it| format!("{gap}{it}")).collect();
        let after = format!(",{}){end}", lengths.join(","));
        Ok(Self { before, after })
    }

    /// The length of a header that has room for any number of rows.
    pub fn growable_length(&self) -> Result<usize> {
        let needed = preamble_bytes(usize::MAX) + self.before.len() + MAX_DIGITS + 2 * WORD;
        let length = (needed + self.after.len()).next_multiple_of(ALIGNMENT);
        if length > MAX_TEXT_BYTES {
            bail!(
                LimitExceeded,
                "the header would take {length} bytes; the limit is {MAX_TEXT_BYTES}"
            );
        }
        Ok(length.max(PREFERRED_LENGTH))
    }

    /// The header of `length` bytes for `rows`. `None` if it has no room for them.
    pub fn render(&self, rows: u64, length: usize) -> Result<Option<Vec<u8>>> {
        let (digits, text_start) = (rows.to_string(), preamble_bytes(length));
        let start = text_start + self.before.len();
        let last_end = length.saturating_sub(self.after.len() + 1) / WORD * WORD;
        // On a multiple of two words, no number below 10^16 straddles two sectors.
        let end = last_end.min((start + MAX_DIGITS).next_multiple_of(2 * WORD));
        if end < start + digits.len() {
            return Ok(None);
        }
        let mut header = try_vec(length, PURPOSE)?;
        header.extend_from_slice(Header::MAGIC);
        let text_length = (length - text_start) as u32;
        match u16::try_from(text_length) {
            Ok(short) if text_start == 10 => header.extend([[1, 0], short.to_le_bytes()].concat()),
            _ => header.extend([&[2, 0][..], &text_length.to_le_bytes()].concat()),
        }
        header.extend_from_slice(self.before.as_bytes());
        header.resize(end - digits.len(), b' ');
        header.extend_from_slice(digits.as_bytes());
        header.extend_from_slice(self.after.as_bytes());
        header.resize(length - 1, b' ');
        header.push(b'\n');
        Ok(Some(header))
    }
}

/// The bytes before the text: in version 1 if the header is short enough, and otherwise in 2.
fn preamble_bytes(length: usize) -> usize {
    if length <= 10 + usize::from(u16::MAX) {
        10
    } else {
        12
    }
}

/// The aligned words in which two headers of one length differ.
pub(crate) fn difference(old: &[u8], new: &[u8]) -> Range<usize> {
    // Most of a header is padding, which is passed over faster in pieces than word by word.
    const PIECE: usize = 32 * WORD;
    let differs = |(old, new): (&[u8], &[u8])| old != new;
    let last_piece = old.chunks(PIECE).zip(new.chunks(PIECE)).rposition(differs);
    let count = last_piece.map_or(0, |last| (last + 1) * PIECE / WORD);
    let words = || old.chunks(WORD).zip(new.chunks(WORD)).take(count);
    match (words().position(differs), words().rposition(differs)) {
        (Some(first), Some(last)) => first * WORD..new.len().min((last + 1) * WORD),
        _ => 0..0,
    }
}

#[cfg(test)]
mod tests {
    use bedplate_base::dtype::Dtype;

    use super::*;

    #[test]
    fn a_difference_runs_from_its_first_word_to_its_last() {
        let old = [0; 603];
        assert_eq!(difference(&old, &old), 0..0);
        for (first, last, words) in [(0, 255, 0..256), (255, 256, 248..264), (9, 602, 8..603)] {
            let mut new = old;
            (new[first], new[last]) = (1, 1);
            assert_eq!(difference(&old, &new), words);
        }
    }

    #[test]
    fn a_header_of_any_length_parses_and_changes_in_one_word() {
        let descr = Descr::from(Dtype::Float32);
        for row_shape in [&[][..], &[7], &[3, 1000]] {
            for make in [Template::spaced, Template::compact] {
                let template = make(&descr, row_shape).unwrap();
                let growable = template.growable_length().unwrap();
                assert!(
                    template
                        .render(i64::MAX as u64, growable)
                        .unwrap()
                        .is_some()
                );
                for length in (0..160).chain([growable, 65_545, 65_546, 65_547, 65_548]) {
                    let Some(large) = template.render(99_999_999, length).unwrap() else {
                        assert!(length < 100);
                        continue;
                    };
                    let header = Header::parse(&large).unwrap();
                    assert_eq!(header.shape, [&[99_999_999], row_shape].concat());
                    assert_eq!(header.data_offset, length as u64);
                    let small = template.render(0, length).unwrap().unwrap();
                    assert_eq!(difference(&small, &large).len(), WORD);
                }
            }
        }
    }
}
