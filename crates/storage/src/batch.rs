//! What the back ends share: a plan, and the memory that its reads fill.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use bedplate_base::error::Result;
use bedplate_base::reading::{self, DirectFile, Segment};

use crate::cancellation::Cancellation;
use crate::file::DataFile;
use crate::plan::{Plan, Request};

/// A plan being carried out. Every piece of it lies inside `out`.
pub(crate) struct Batch<'a> {
    files: &'a [&'a DataFile],
    /// Each file's descriptor for direct reads, if it is to be used. Fixed for the batch, because
    /// scratch is divided by their alignments. Empty for the other back ends.
    direct: Vec<Option<&'a DirectFile>>,
    plan: &'a Plan,
    pub cancellation: &'a Cancellation,
    out: *mut u8,
    /// Room for the plan's widest gap, where the kernel puts what lies between pieces. Nobody reads it.
    gaps: *mut u8,
    _borrows: PhantomData<&'a mut [u8]>,
}

// SAFETY: threads serve different requests, whose pieces have different places in `out`. They
// share `gaps`, which only the kernel writes.
unsafe impl Sync for Batch<'_> {}

impl<'a> Batch<'a> {
    /// # Safety
    /// The plan's pieces lie inside `out` and do not overlap there, and `gaps` holds its widest gap.
    pub unsafe fn new(
        files: &'a [&'a DataFile],
        plan: &'a Plan,
        cancellation: &'a Cancellation,
        out: &'a mut [u8],
        gaps: &'a mut [MaybeUninit<u8>],
    ) -> Self {
        Self {
            files,
            direct: Vec::new(),
            plan,
            cancellation,
            out: out.as_mut_ptr(),
            gaps: gaps.as_mut_ptr().cast(),
            _borrows: PhantomData,
        }
    }

    /// Has the files that have a descriptor in `direct` read through it.
    pub fn with_direct(self, direct: Vec<Option<&'a DirectFile>>) -> Self {
        Self { direct, ..self }
    }

    #[inline]
    pub fn direct_file_of(&self, request: &Request) -> Option<&'a DirectFile> {
        *self.direct.get(request.file)?
    }

    pub fn requests(&self) -> &'a [Request] {
        &self.plan.requests
    }

    #[inline]
    pub fn file_of(&self, request: &Request) -> &DataFile {
        self.files[request.file]
    }

    /// Sets `segments` so that a read of `request` puts each piece straight in its place.
    #[inline]
    pub fn scatter(&self, request: &Request, segments: &mut Vec<Segment>) {
        segments.clear();
        let mut position = request.offset;
        for piece in self.plan.pieces_of(request) {
            if piece.offset > position {
                segments.push(Segment::new(self.gaps, (piece.offset - position) as usize));
            }
            segments.push(Segment::new(
                self.out.wrapping_add(piece.target),
                piece.length,
            ));
            position = piece.offset + piece.length as u64;
        }
    }

    /// Copies the pieces of `request` to the output, given all of its `bytes`.
    #[inline]
    pub fn copy_to_output(&self, request: &Request, bytes: &[u8]) {
        for piece in self.plan.pieces_of(request) {
            let source = &bytes[(piece.offset - request.offset) as usize..][..piece.length];
            // SAFETY: the piece lies inside `out`, and only its request writes there.
            unsafe {
                self.out
                    .add(piece.target)
                    .copy_from_nonoverlapping(source.as_ptr(), piece.length);
            }
        }
    }

    /// Serves `request` with ordinary reads. `segments` is working space.
    pub fn read_blocking(&self, request: &Request, segments: &mut Vec<Segment>) -> Result<()> {
        let file = self.file_of(request);
        self.scatter(request, segments);
        // SAFETY: the segments are this request's places in `out`, and `gaps`.
        unsafe { reading::read_fully(file.descriptor(), request.offset, segments) }
            .map_err(|cause| file.read_error(cause))
    }
}
