//! The bytes that a launch may write, with parameters that overlap joined into one region.

use std::sync::atomic::AtomicU8;

/// A buffer parameter, as one launch binds it.
#[derive(Clone, Copy)]
pub struct Parameter<'a> {
    pub memory: usize,
    pub bytes: &'a [AtomicU8],
    /// The size of the smallest access through it, and at most 4.
    pub cell_bytes: u32,
    pub is_read: bool,
    pub is_written: bool,
}

/// Parameters that overlap, directly or through others.
pub struct Region<'a> {
    /// Each with its offset in the region, by rising offset.
    pub parameters: Vec<(usize, Parameter<'a>)>,
    pub length: usize,
    /// A cell holds `1 << shift` bytes, and no access splits one.
    pub shift: u32,
}

/// The regions that some parameter writes. No access to the others can race.
pub fn written_regions<'a>(parameters: impl Iterator<Item = Parameter<'a>>) -> Vec<Region<'a>> {
    let start = |parameter: &Parameter| parameter.bytes.as_ptr().addr();
    let is_used = |each: &Parameter| !each.bytes.is_empty() && (each.is_read || each.is_written);
    let mut parameters: Vec<_> = parameters.filter(is_used).collect();
    parameters.sort_by_key(start);
    let (mut regions, mut region_start) = (Vec::<Region>::new(), 0);
    for parameter in parameters {
        if regions
            .last()
            .is_none_or(|last| start(&parameter) >= region_start + last.length)
        {
            region_start = start(&parameter);
            regions.push(Region {
                parameters: Vec::new(),
                length: 0,
                shift: u32::MAX,
            });
        }
        let region = regions.last_mut().expect("one was just added");
        let offset = start(&parameter) - region_start;
        region.length = region.length.max(offset + parameter.bytes.len());
        region.shift = region
            .shift
            .min((offset | parameter.cell_bytes as usize).trailing_zeros());
        region.parameters.push((offset, parameter));
    }
    regions.retain(|region| region.parameters.iter().any(|(_, each)| each.is_written));
    regions
}

impl<'a> Region<'a> {
    pub fn is_read(&self) -> bool {
        self.parameters.iter().any(|(_, each)| each.is_read)
    }

    /// Each writable parameter's share of the bytes from `start` to `end`, and where it begins.
    pub fn writable_bytes(
        &self,
        start: usize,
        end: usize,
    ) -> impl Iterator<Item = (usize, &'a [AtomicU8])> {
        let writable = self.parameters.iter().filter(|(_, each)| each.is_written);
        writable.map(move |(offset, each)| {
            let inside = |place: usize| place.saturating_sub(*offset).min(each.bytes.len());
            (start.max(*offset), &each.bytes[inside(start)..inside(end)])
        })
    }
}
