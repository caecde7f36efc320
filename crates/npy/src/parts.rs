//! Reading only part of each row.

use bedplate_base::cpu::PAGE;
use bedplate_base::error::{Result, try_with_capacity};
use bedplate_storage::Span;

use crate::fetch::{CHUNK, Fetcher, PAUSE_BYTES};
use crate::source::row_of;

/// For each of `ids`, `length` elements of that row, from its entry of `starts` on in C order.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub ids: &'a [i64],
    pub starts: &'a [i64],
    pub length: usize,
}

/// Fills `out` with the stored bytes of `parts`, which are checked and not empty.
pub(crate) fn read(fetcher: &mut Fetcher<'_, '_>, parts: Parts<'_>, out: &mut [u8]) -> Result<()> {
    let source = fetcher.source;
    if source.has_counts {
        fetcher.check_counts(parts.ids)?;
    }
    let size = source.element_bytes();
    // The elements of one span. An interrupted call must wait for the reads that it has started.
    let step = match source.is_transposed {
        true => 1,
        false => parts.length.min(PAUSE_BYTES.div_ceil(size)),
    };
    let spans_per_part = parts.length.div_ceil(step);
    let span = |index: usize| {
        let (part, first) = (index / spans_per_part, index % spans_per_part * step);
        let position = parts.starts[part] as usize + first;
        let row = row_of(parts.ids[part], source.rows());
        let column = fortran_position(position, &source.shape[1..]);
        let (file, offset) = source.place_of_element(row, column, position * size);
        Span {
            file,
            offset,
            length: step.min(parts.length - first) * size,
            target: (part * parts.length + first) * size,
        }
    };
    let count = parts.ids.len() * spans_per_part;
    let at_once = (PAUSE_BYTES / (step * size)).clamp(1, CHUNK);
    let pages = (step * size).div_ceil(PAGE);
    for first in (0..count).step_by(at_once) {
        fetcher.pause()?;
        let indices = first..count.min(first + at_once);
        let mut spans = try_with_capacity(indices.len(), "the list of parts to read")?;
        spans.extend(indices.map(span));
        let strategy = fetcher.strategy(spans.len() * pages, |index| {
            let span = &spans[index / pages];
            (
                span.file,
                span.offset + (index % pages * PAGE % span.length) as u64,
            )
        })?;
        // SAFETY: each span is a different piece of the output.
        unsafe { fetcher.fetch(strategy, spans, out) }?;
    }
    Ok(())
}

/// Where the element that is at `c_position` in a row of `shape` lies in Fortran order.
fn fortran_position(mut c_position: usize, shape: &[u64]) -> usize {
    shape.iter().rev().fold(0, |position, &length| {
        let index = c_position % length as usize;
        c_position /= length as usize;
        position * length as usize + index
    })
}
