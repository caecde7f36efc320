//! Reads of buffers and threadgroup memory, and copies of structs and vectors.
//!
//! Such a read may be out of bounds or in a race, so it is kept even if its value is not used. A
//! copy is split into its members. Its padding is copied too, but frozen: it counts as written.

use std::ops::Range;

use super::function::{Editor, KEPT, Origin, type_name};
use crate::llvm::{Instruction, Type, Value};

/// A longer copy is left whole, unless it has padding.
const MAX_PIECES: usize = 64;
/// A longer copy is always left whole.
const MAX_BYTES: u64 = 16 << 10;

/// One scalar of a copy.
struct Piece {
    offset: u64,
    ty: Type,
    may_be_padding: bool,
}

impl Piece {
    fn bytes(&self) -> Range<u64> {
        self.offset..self.offset + self.ty.bytes()
    }
}

/// Integers of up to `max_size` bytes that make up `bytes`, each aligned.
fn integers(bytes: Range<u64>, max_size: u64, may_be_padding: bool, out: &mut Vec<Piece>) {
    let mut offset = bytes.start;
    while offset < bytes.end {
        let size = 1u64
            << (offset | max_size)
                .trailing_zeros()
                .min((bytes.end - offset).ilog2());
        out.push(Piece {
            offset,
            ty: Type::Integer(8 * size as u32),
            may_be_padding,
        });
        offset += size;
    }
}

impl<'a> Editor<'a> {
    pub fn load(&mut self, load: &Instruction<'a>) -> Option<()> {
        let ty = type_name(&load.ty)?;
        let is_shared = self.line.contains(", ptr addrspace(")
            || self.origin(&load.operands.first()?.value).is_shared;
        is_shared.then(|| {
            self.keep_line();
            self.keep(&ty, load.name);
        })
    }

    fn keep(&mut self, ty: &str, value: &str) {
        self.require(format!("declare void @metal.keep.{ty}({ty}) {KEPT}"));
        self.write(format_args!("call void @metal.keep.{ty}({ty} {value})"));
    }

    pub fn copy(&mut self, call: &Instruction<'a>) -> Option<()> {
        let ("@llvm.memcpy.p0.p0.i64", [to, from, length, _]) = (call.detail, &call.operands[..])
        else {
            return None;
        };
        let Value::Bits(length @ ..=MAX_BYTES) = length.value else {
            return None;
        };
        let (target, source) = (self.origin(&to.value), self.origin(&from.value));
        let is_shared = target.is_shared || source.is_shared;
        if target.variable.is_some() && !is_shared {
            return None;
        }
        let [to_alignment, from_alignment] = [to, from].map(|end| end.alignment.clamp(1, 256));
        let alignment = to_alignment.min(from_alignment);
        let pieces = self.pieces(&target, &source, length, alignment)?;
        // Padding matters only on its way to a buffer.
        let freezes = |piece: &Piece| piece.may_be_padding && target.variable.is_none();
        if !(pieces.iter().any(freezes) || (is_shared && pieces.len() <= MAX_PIECES)) {
            return None;
        }
        let types: Option<Vec<_>> = pieces.iter().map(|piece| type_name(&piece.ty)).collect();
        // A pointer may be a constant expression, of which the parser keeps no text.
        let pointers = self.line.rsplit_once(&format!(", i64 {length}, i1 "))?.0;
        let mut pointers = pointers.split("ptr align ").skip(1);
        let mut pointer = || Some(pointers.next()?.split_once(' ')?.1.trim_end_matches(", "));
        let (types, to, from) = (
            types?,
            (pointer()?, to_alignment),
            (pointer()?, from_alignment),
        );
        let at = |this: &mut Self, (start, alignment): (&str, u64), offset: u64| {
            let place = this.value(
                "%.at",
                format_args!("getelementptr i8, ptr {start}, i64 {offset}"),
            );
            format!(
                "ptr {place}, align {}",
                1u64 << (alignment | offset).trailing_zeros()
            )
        };
        // All is read before any is written, so that a device can join neighbouring accesses.
        let mut values = Vec::new();
        for (piece, ty) in pieces.iter().zip(&types) {
            let place = at(self, from, piece.offset);
            let mut value = self.value("%.piece", format_args!("load {ty}, {place}"));
            if freezes(piece) {
                value = self.value("%.padding", format_args!("freeze {ty} {value}"));
            } else if source.is_shared && !piece.may_be_padding {
                self.keep(ty, &value);
            }
            values.push(value);
        }
        if target.is_shared && (2..=4).contains(&pieces.len()) {
            // It must seem to have an effect, or LLVM 22 drops a second call with the same pointer.
            let effect = "memory(inaccessiblemem: readwrite) nounwind";
            self.require(format!("declare void @metal.assign_vector(ptr) {effect}"));
            self.write(format_args!("call void @metal.assign_vector(ptr {})", to.0));
        }
        for ((piece, ty), value) in pieces.iter().zip(&types).zip(values) {
            let place = at(self, to, piece.offset);
            self.write(format_args!("store {ty} {value}, {place}"));
        }
        Some(())
    }

    /// LLVM does not say what type is copied, so it is a guess. Every byte is in one piece whatever
    /// the guess, which therefore changes no result.
    fn pieces(
        &mut self,
        target: &Origin<'a>,
        source: &Origin<'a>,
        length: u64,
        alignment: u64,
    ) -> Option<Vec<Piece>> {
        let mut ends = [source, target];
        ends.sort_by_key(|end| end.variable.is_none());
        let mut types = ends
            .iter()
            .filter_map(|end| Some((end.ty.as_ref()?, end.variable.is_some())));
        // An assignment may leave out the padding at the end.
        let fits = |ty: &Type| (length..length + alignment).contains(&ty.bytes());
        let mut pieces = Vec::new();
        if let Some((ty, is_variable)) = types.clone().find(|(ty, _)| fits(ty)) {
            pieces = self.members(ty, length);
            // A float that passes through a register may lose a NaN's bits.
            for piece in pieces.iter_mut().filter(|_| !is_variable) {
                type_name(&piece.ty)?;
                piece.ty = Type::Integer(8 * piece.ty.bytes() as u32);
            }
        } else if let Some((ty, _)) = types.next() {
            // A vector in an array of its components, or else a cast from something unrelated.
            let is_component = ty.bytes().is_power_of_two() && length <= 4 * ty.bytes();
            let size = if is_component { ty.bytes() } else { alignment };
            integers(0..length, size.min(4), false, &mut pieces);
        } else if target.is_shared || source.is_shared {
            integers(0..length, alignment.min(4), false, &mut pieces);
            for ty in self.parser.structs().iter().filter(|ty| fits(ty)) {
                for gap in self
                    .members(ty, length)
                    .iter()
                    .filter(|each| each.may_be_padding)
                {
                    let first = pieces.partition_point(|piece| piece.bytes().end <= gap.offset);
                    let overlaps = |piece: &&mut Piece| piece.offset < gap.bytes().end;
                    for piece in pieces[first..].iter_mut().take_while(overlaps) {
                        piece.may_be_padding = true;
                    }
                }
            }
        }
        Some(pieces)
    }

    /// The first `length` bytes of `ty`.
    fn members(&mut self, ty: &Type, length: u64) -> Vec<Piece> {
        let (mut scalars, mut pieces, mut end) = (Vec::new(), Vec::new(), 0);
        self.add_scalars(ty, 0, &mut scalars);
        for piece in scalars
            .into_iter()
            .filter(|piece| piece.bytes().end <= length)
        {
            integers(end..piece.offset, 4, true, &mut pieces);
            end = piece.bytes().end;
            pieces.push(piece);
        }
        integers(end..length, 4, true, &mut pieces);
        pieces
    }

    /// Leaves out unions, any of whose bytes may be padding.
    fn add_scalars(&mut self, ty: &Type, start: u64, out: &mut Vec<Piece>) {
        match ty {
            _ if ty.bytes() == 0 || self.parser.is_union(ty) => {}
            Type::Aggregate(_) => {
                for (index, (offset, member)) in (0..).zip(ty.members()) {
                    if !self.may_be_filler(ty, index, offset, member) {
                        self.add_scalars(member, start + offset, out);
                    }
                }
            }
            // A bit field's storage may have any width.
            Type::Integer(bits) if !bits.is_power_of_two() => {}
            _ => out.push(Piece {
                offset: start,
                ty: ty.clone(),
                may_be_padding: false,
            }),
        }
    }

    /// clang writes some padding as a member made of bytes, which then no instruction names.
    fn may_be_filler(&mut self, record: &Type, index: u64, offset: u64, member: &Type) -> bool {
        let is_bytes = *member.element().unwrap_or(member) == Type::Integer(8);
        let alignment = 1 << ((offset + member.bytes()) | MAX_BYTES).trailing_zeros();
        if !is_bytes || record.element().is_some() || member.bytes() >= alignment {
            return false;
        }
        let named = self.named_members.get_or_insert_with(|| {
            let lines = self
                .text
                .lines()
                .filter(|line| line.contains(", i32 0, i32 "));
            let mut named = Vec::new();
            for found in lines.filter_map(|line| self.parser.instruction_in(line)) {
                if let ("getelementptr", [_, _, member]) = (found.opcode, &found.operands[..])
                    && let Value::Bits(index) = member.value
                    && !named
                        .iter()
                        .any(|(ty, each)| *each == index && *ty == found.ty)
                {
                    named.push((found.ty, index));
                }
            }
            named
        });
        !named
            .iter()
            .any(|(ty, each)| *each == index && ty == record)
    }
}
