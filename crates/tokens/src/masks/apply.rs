//! Reading the masks of a batch, and setting the targets that they leave out to -100.

use bedplate_base::error::{Result, try_filled};
use bedplate_base::memory::try_push;
use bedplate_storage::{Backend, Cancellation, Changes, DataFile, FileSet, IoMode, Span};

use super::MaskFile;
use crate::buffers::Elements;
use crate::packing::Piece;
use crate::shard::Shard;
use crate::window::Window;

const PURPOSE: &str = "a batch's loss mask";

/// The mask files of a list of shards. Every call must pass the list that it was made for.
pub(crate) struct LossMasks {
    files: FileSet,
    /// The shard of each file and its place among that shard's masks, in ascending order.
    owners: Vec<(usize, usize)>,
}

impl LossMasks {
    /// `None` if no shard was opened with a mask.
    pub fn of(shards: &[Shard], io: IoMode) -> Result<Option<Self>> {
        let (mut owners, mut records) = (Vec::new(), Vec::new());
        for (number, shard) in shards.iter().enumerate() {
            owners.extend((0..shard.masks.len()).map(|place| (number, place)));
            records.extend(shard.masks.iter().map(|mask| mask.file.record.clone()));
        }
        if owners.is_empty() {
            return Ok(None);
        }
        let files = FileSet::new(records.into_iter(), io, Changes::Tolerant)?;
        Ok(Some(Self { files, owners }))
    }

    /// Sets the masked targets in the rows of `windows`, each of `length`, to -100.
    pub fn apply(
        &self,
        shards: &[Shard],
        windows: &[Window],
        length: usize,
        backend: Backend,
        targets: &mut Elements<'_>,
    ) -> Result<()> {
        let pieces = windows
            .iter()
            .map(|&window| Piece::of_window(window, length));
        self.apply_to_pieces(shards, pieces.zip((0..).step_by(length)), backend, targets)
    }

    /// The same for `pieces`, each of which comes with the place of its first target.
    pub fn apply_to_pieces(
        &self,
        shards: &[Shard],
        pieces: impl Iterator<Item = (Piece, usize)>,
        backend: Backend,
        targets: &mut Elements<'_>,
    ) -> Result<()> {
        let mask_of = |file: usize| -> &MaskFile {
            let (shard, place) = self.owners[file];
            &shards[shard].masks[place]
        };
        let (mut spans, mut places, mut staged) = (Vec::new(), Vec::new(), 0);
        for (piece, place) in pieces {
            // A piece's first target is its second token.
            let tokens = piece.start + 1..piece.stored().end;
            if tokens.is_empty() {
                continue;
            }
            let first = self.owners.partition_point(|owner| owner.0 < piece.shard);
            for file in first..first + shards[piece.shard].masks.len() {
                let bytes = mask_of(file).bytes(tokens.clone());
                let span = Span {
                    file,
                    offset: bytes.start,
                    length: (bytes.end - bytes.start) as usize,
                    target: staged,
                };
                staged += span.length;
                try_push(&mut spans, span, PURPOSE)?;
                try_push(&mut places, place, PURPOSE)?;
            }
        }
        if spans.is_empty() {
            return Ok(());
        }
        let mut values = try_filled(0, staged, PURPOSE)?;
        let verify = |number: usize, file: &DataFile| mask_of(number).file.verify(file);
        self.files.access(&verify, |access| {
            // SAFETY: each span is staged after the one before.
            unsafe {
                access.read(
                    backend,
                    spans.clone(),
                    &mut values,
                    &Cancellation::default(),
                )
            }
        })?;
        for (span, place) in spans.iter().zip(places) {
            let (mask, values) = (mask_of(span.file), &values[span.target..][..span.length]);
            match targets {
                Elements::Int32(targets) => mask.apply(values, &mut targets[place..])?,
                Elements::Int64(targets) => mask.apply(values, &mut targets[place..])?,
            }
        }
        Ok(())
    }
}
