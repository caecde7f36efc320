//! A stream's shards, grouped into sources and cut into windows.

use std::ops::Range;
use std::path::Path;

use bedplate_base::error::{Result, bail};
use bedplate_base::memory::{try_collect, try_grow, try_vec};
use bedplate_storage::open_each;
use bedplate_storage::pattern::Listings;
use xxhash_rust::xxh3::Xxh3;

use crate::documents::Boundaries;
use crate::formats::{FormatHint, Manifests, Rules};
use crate::masks;
use crate::packing::{Cut, Packing, Piece};
use crate::paths;

use crate::shard::{Shard, ShardOptions};
use crate::split::Split;
use crate::state::POSITION_LIMIT;
use crate::window::Window;

/// Shards that are shuffled together, and their share of the stream.
#[derive(Clone, Debug)]
pub struct Source<'a> {
    /// Files, folders, Megatron prefixes or glob patterns.
    pub paths: Vec<&'a Path>,
    /// Relative to the other sources' weights.
    pub weight: f64,
    /// What is known about its files' format.
    pub hint: FormatHint,
    /// How its tokens become rows.
    pub packing: Packing,
    /// Like `paths`, for one loss mask for each token file, in order. These are always applied.
    pub mask_paths: Vec<&'a Path>,
}

impl<'a> Source<'a> {
    /// Windows of `paths`, with a weight of 1.
    pub fn new(paths: Vec<&'a Path>) -> Self {
        Self {
            paths,
            weight: 1.0,
            hint: FormatHint::default(),
            packing: Packing::default(),
            mask_paths: Vec::new(),
        }
    }
}

/// Every shard of a stream. A window never spans two.
pub(super) struct Sources {
    pub shards: Vec<Shard>,
    pub tokens: u64,
    /// Loss masks that are present and not applied.
    pub ignored_masks: usize,
    /// Shards that seem to hold rows, in sources that do not state their packing.
    pub straddled_shards: usize,
    /// How each shard is cut into rows. Empty if all are cut into windows.
    cuts: Vec<Cut>,
    /// Each source's part of `shards`.
    extents: Vec<Range<usize>>,
    /// The tokens of each shard that are in the split.
    ranges: Vec<Range<u64>>,
    split: Split,
    /// The windows in all the shards before each one, and last the total.
    windows_before: Vec<u64>,
    length: u64,
}

impl Sources {
    /// Opens every shard, for rows of `length` tokens.
    pub fn open(
        sources: &[Source<'_>],
        length: usize,
        split: Split,
        vocabulary: Option<u64>,
        boundaries: Option<Boundaries>,
        applies_mask: bool,
    ) -> Result<Self> {
        let mut files = Vec::new();
        let mut extents = Vec::new();
        let mut listings = Listings::default();
        let (mut finder, mut ignored_masks) = (masks::Finder::default(), 0);
        let manifests = Manifests::default();
        for (number, source) in sources.iter().enumerate() {
            if source.paths.is_empty() {
                bail!(InvalidArgument, "source {number} has no paths");
            }
            let applies_mask = applies_mask || !source.mask_paths.is_empty();
            let options = ShardOptions {
                hint: source.hint,
                rules: Rules::Stream,
                vocabulary,
                needs_index: boundaries == Some(Boundaries::Index),
                applies_mask,
            };
            let first = files.len();
            let named = paths::expand(&source.paths, &mut listings, &manifests)?;
            let given = paths::expand(&source.mask_paths, &mut listings, &manifests)?;
            let paired = finder.pair(named, &given, applies_mask)?;
            ignored_masks += paired.strays;
            let described = |(path, masks)| (path, masks, options, source.packing);
            files.extend(paired.files.into_iter().map(described));
            extents.push(first..files.len());
        }

        let opened = open_each(files.len(), |number| {
            let (path, masks, options, _) = &files[number];
            let shard = Shard::open(path, masks, options, &manifests)?;
            let range = split.range_in(&shard)?;
            Ok((shard, range))
        })?;
        let (shards, ranges): (Vec<Shard>, Vec<Range<u64>>) = opened.into_iter().unzip();

        for extent in &extents {
            refuse_masks_among(&shards[extent.clone()])?;
        }
        let is_ignored = |shard: &&Shard| shard.has_loss_mask() && shard.masks.is_empty();
        ignored_masks += shards.iter().filter(is_ignored).count();
        let packings: Vec<Packing> = files.iter().map(|file| file.3).collect();
        let cuts = Cut::all(
            &shards,
            &packings,
            |shard| ranges[shard].clone(),
            length,
            boundaries,
        )?;

        let length = length as u64;
        let straddled_shards = (shards.iter().zip(&packings))
            .filter(|&(shard, &packing)| packing == Packing::Unstated && shard.seems_packed(length))
            .count();
        let mut windows_before = vec![0];
        let (mut windows, mut tokens) = (0, 0);
        for (number, range) in ranges.iter().enumerate() {
            tokens += range.end - range.start;
            if tokens >= POSITION_LIMIT {
                bail!(LimitExceeded, "the shards hold 2^63 tokens or more");
            }
            let rows = cuts.get(number).and_then(Cut::rows);
            windows += rows.unwrap_or(windows_of(range, length));
            windows_before.push(windows);
        }
        Ok(Self {
            shards,
            tokens,
            ignored_masks,
            straddled_shards,
            cuts,
            extents,
            ranges,
            split,
            windows_before,
            length,
        })
    }

    /// How many windows each source has.
    pub fn window_counts(&self) -> impl Iterator<Item = u64> {
        let count = |shards: &Range<usize>| {
            self.windows_before[shards.end] - self.windows_before[shards.start]
        };
        self.extents.iter().map(count)
    }

    pub fn source_count(&self) -> usize {
        self.extents.len()
    }

    /// The numbers of the shards of `source`.
    pub fn extent(&self, source: usize) -> Range<usize> {
        self.extents[source].clone()
    }

    /// The tokens of `shard` that the stream may use.
    pub fn range(&self, shard: usize) -> Range<u64> {
        self.ranges[shard].clone()
    }

    /// How many windows `shard` would have for rows of `length`. A packed shard has only its own.
    pub fn windows_in(&self, shard: usize, length: u64) -> u64 {
        let rows = self.cut(shard).rows();
        rows.unwrap_or(windows_of(&self.ranges[shard], length))
    }

    /// How many tokens in the range of `shard` are in no window.
    pub fn unused_in(&self, shard: usize) -> u64 {
        let range = &self.ranges[shard];
        match windows_of(range, self.length) {
            _ if self.cut(shard).rows().is_some() => 0,
            0 => range.end - range.start,
            windows => range.end - range.start - windows * self.length - 1,
        }
    }

    /// Whether any rows are not windows.
    #[inline]
    pub fn is_packed(&self) -> bool {
        !self.cuts.is_empty()
    }

    /// How `shard` is cut into rows.
    pub fn cut(&self, shard: usize) -> &Cut {
        self.cuts.get(shard).unwrap_or(&Cut::Windows)
    }

    /// Appends the pieces of the row that `window` stands for.
    pub fn add_pieces(&self, window: Window, pieces: &mut Vec<Piece>) -> Result<()> {
        let row = (window.start - self.ranges[window.shard].start) / self.length;
        self.cut(window.shard)
            .add_pieces(window, row, self.length as usize, pieces)
    }

    /// Where window `number` of `source` is. In a packed shard it only stands for a row.
    #[inline]
    pub fn window(&self, source: usize, number: u64) -> Window {
        let shards = self.extents[source].clone();
        let number = self.windows_before[shards.start] + number;
        let begun = self.windows_before[shards.clone()].partition_point(|&before| before <= number);
        let shard = shards.start + begun - 1;
        Window {
            shard,
            start: self.ranges[shard].start + (number - self.windows_before[shard]) * self.length,
        }
    }

    /// Identifies the data, whatever its paths are. A stored format (`docs/tokens.md`).
    pub fn fingerprint(&self) -> Result<String> {
        Ok(self.fingerprinter()?.of(|_| true))
    }

    pub fn fingerprinter(&self) -> Result<Fingerprinter<'_>> {
        const PURPOSE: &str = "the shards' fingerprint";
        let (mut bytes, mut starts) = (Vec::new(), try_vec(self.shards.len() + 1, PURPOSE)?);
        starts.push(0);
        for (shard, range) in self.shards.iter().zip(&self.ranges) {
            let mut add = |word: u64| {
                try_grow(&mut bytes, 8, PURPOSE).map(|()| bytes.extend(word.to_le_bytes()))
            };
            add(shard.tokens())?;
            add(shard.encoding().width() as u64)?;
            add(shard.data.digest)?;
            if !self.split.is_whole() {
                add(range.start)?;
                add(range.end)?;
            }
            starts.push(bytes.len());
        }
        Ok(Fingerprinter {
            extents: &self.extents,
            cuts: try_collect(self.cuts.iter().map(|cut| Ok(cut.digest())), PURPOSE)?,
            bytes,
            starts,
        })
    }
}

/// Refuses a mask that has no telling name, if it is among real tokens.
fn refuse_masks_among(shards: &[Shard]) -> Result<()> {
    let find = |answer| shards.iter().find(|it| it.resembles_mask == Some(answer));
    if let (Some(mask), Some(_)) = (find(true), find(false)) {
        bail!(
            BadFormat,
            "{} holds zeros and ones, unlike the other shards, so it seems to be a loss mask; \
             pass it in mask_paths, or leave it out",
            mask.path().display()
        );
    }
    Ok(())
}

/// A window's last target is inside the range too, so windows of different ranges never meet.
fn windows_of(range: &Range<u64>, length: u64) -> u64 {
    (range.end - range.start).saturating_sub(1) / length
}

/// Gives the fingerprint that a stream would have with only some of the shards.
pub(super) struct Fingerprinter<'a> {
    extents: &'a [Range<usize>],
    /// What each shard contributes, end to end.
    bytes: Vec<u8>,
    starts: Vec<usize>,
    /// The digest of each packed shard's rows. Empty if there is none.
    cuts: Vec<Option<u64>>,
}

impl Fingerprinter<'_> {
    /// A source that has none of the shards is left out.
    pub fn of(&self, has_shard: impl Fn(usize) -> bool) -> String {
        let mut hash = Xxh3::new();
        for extent in self.extents {
            let shards = extent.clone().filter(|&shard| has_shard(shard));
            if let count @ 1.. = shards.clone().count() as u64 {
                hash.update(&count.to_le_bytes());
                shards
                    .for_each(|it| hash.update(&self.bytes[self.starts[it]..self.starts[it + 1]]));
            }
        }
        let kept = (0..self.cuts.len()).filter(|&shard| has_shard(shard));
        for (number, shard) in (0_u64..).zip(kept) {
            if let Some(digest) = self.cuts[shard] {
                hash.update(&number.to_le_bytes());
                hash.update(&digest.to_le_bytes());
            }
        }
        format!("{:016x}", hash.digest())
    }
}
