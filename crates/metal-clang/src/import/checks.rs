//! What the strict device needs to know: alignments, the bounds of inner arrays, and what
//! barriers and fences order.

use bedplate_base::error::Result;
use bedplate_metal_language::ir::{
    Action, Address, Barrier, BarrierScope, Check, FenceScope, MemoryFlags, MemoryId, Operand,
    Statement,
};

use super::parts::Pointer;
use super::state::Importer;
use crate::llvm::{Type, Typed, Value};

/// So that a long chain of pointers does not make each access long.
const MAX_INNER_BOUNDS: usize = 4;

impl<'a> Importer<'a> {
    /// Checks are not counted, so that they make no kernel too large.
    fn emit_check(&mut self, check: Check) {
        self.out.push(Statement {
            position: self.position,
            action: Action::Check(check),
        });
    }

    /// Remembers the indices that the `getelementptr` called `name` applies to inner arrays.
    ///
    /// They are checked at each access. Forming a pointer is no fault, and `opt` may have moved
    /// it out of the branch that guards it.
    pub(super) fn note_inner_bounds(
        &mut self,
        name: &'a str,
        ty: &Type,
        base: &Typed<'a>,
        indices: &[Typed<'a>],
    ) -> Result<()> {
        let Some((first, inner)) = indices.split_first().filter(|_| !name.is_empty()) else {
            return Ok(());
        };
        let mut checks = match first.value {
            Value::Zero | Value::Bits(0) => self.inner_bounds_of(base),
            _ => Vec::new(),
        };
        let targets = self.points_to.targets(&base.value);
        let mut ty = ty;
        for index in inner {
            let is_whole =
                |&id: &MemoryId| self.kernel.memory(id).space.bytes() == Some(ty.bytes());
            if let Some(length) = ty.array_length().filter(|_| !targets.iter().any(is_whole)) {
                checks.extend(Check::within(self.with_sign(index, true)?, length));
            }
            let number = match index.value {
                Value::Bits(number) => number,
                _ => 0,
            };
            let Some((_, _, member)) = ty.member(number) else {
                break;
            };
            ty = member;
        }
        if !checks.is_empty() {
            checks.truncate(MAX_INNER_BOUNDS);
            self.inner_bounds.insert(name, checks);
        }
        Ok(())
    }

    fn inner_bounds_of(&self, pointer: &Typed<'a>) -> Vec<Check> {
        match pointer.value {
            Value::Local(name) => self.inner_bounds.get(name).cloned().unwrap_or_default(),
            _ => Vec::new(),
        }
    }

    /// The checks of an access through `operand`, for which LLVM states `alignment`.
    pub(super) fn check_access(
        &mut self,
        operand: &Typed<'a>,
        pointer: Pointer,
        memories: &[MemoryId],
        alignment: u64,
    ) {
        for check in self.inner_bounds_of(operand) {
            self.emit_check(check);
        }
        // Any of them will do, since a memory starts on any boundary that its contents need.
        let aligned = memories.iter().find_map(|&memory| {
            let address = Address {
                memory,
                index: pointer.index,
                scale: pointer.scale,
                offset: pointer.offset,
            };
            Check::aligned(&self.kernel, address, u32::try_from(alignment).ok()?.max(1))
        });
        aligned.into_iter().for_each(|check| self.emit_check(check));
    }

    pub(super) fn barrier(&mut self, scope: &str, flags: &Typed<'a>) -> Result<()> {
        let barrier = Barrier {
            scope: match scope {
                "threadgroup" => BarrierScope::Threadgroup,
                _ => BarrierScope::SimdGroup,
            },
            flags: Some(MemoryFlags::of(self.operand(flags)?)),
        };
        self.emit(Action::Barrier(barrier));
        Ok(())
    }

    pub(super) fn fence(&mut self, flags: &Typed<'a>, scope: &Typed<'a>) -> Result<()> {
        let scope = match self.operand(scope)? {
            Operand::Constant(_, 0) => return Ok(()),
            Operand::Constant(_, 1) => FenceScope::SimdGroup,
            Operand::Constant(_, 2) => FenceScope::Threadgroup,
            _ => FenceScope::Device,
        };
        let flags = MemoryFlags::of(self.operand(flags)?);
        self.emit_check(Check::Fence(scope, flags));
        Ok(())
    }
}
