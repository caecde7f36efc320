//! Regions, branches, loops and assignments.

use std::fmt::Write;

use bedplate_base::memory::ensure_room;

use super::emitter::{Emitter, Kind, for_member};
use crate::codegen::PURPOSE;
use crate::codegen::fission::{self, Segment};
use crate::codegen::instructions::{Instruction, Loop, Move};
use crate::codegen::value::{Level, Value};

impl Emitter<'_> {
    pub(super) fn declare_shared_variables(&mut self, segments: &[Segment]) {
        fission::walk(segments, &mut |segment| {
            let Segment::Assign(moves) = segment else {
                return;
            };
            for each in moves {
                if self.depths[each.variable.index()].is_none() {
                    self.define(each.variable, "{}");
                }
            }
        });
    }

    pub(super) fn segments(&mut self, segments: &[Segment]) {
        for segment in segments {
            match segment {
                Segment::Region(instructions) => self.region(instructions),
                Segment::Barrier(None) => {}
                Segment::Barrier(Some(fill)) => {
                    let value = self.constant(fill.value);
                    self.line(format!(
                        "fill_for_threads(launch, shared + {}, {value});",
                        fill.offset
                    ));
                }
                Segment::Assign(moves) => self.assign(moves, None),
                Segment::Loop {
                    head,
                    condition,
                    body,
                } => {
                    self.open(Kind::Group, None);
                    if condition.is_none() {
                        self.line("bool vote = false, *const voted = &vote;");
                    }
                    self.segments(head);
                    let continues =
                        condition.map_or("vote".to_owned(), |condition| self.name(condition));
                    self.line(format!("if (!{continues}) break;"));
                    self.segments(body);
                    self.close("for (;;)");
                }
            }
        }
    }

    fn region(&mut self, instructions: &[Instruction]) {
        let [x, y, z] = if self.interleaving.is_profitable(instructions) {
            self.bundle
        } else {
            [1; 3]
        };
        self.rows.clear();
        self.open(Kind::Region, None);
        self.set_members(x * y * z);
        for member in 0..x * y * z {
            self.line(format!(
                "CHUNK({member}, {x}, {y}, {z}, {})",
                self.frame_stride
            ));
        }
        self.instructions(instructions);
        self.close(&format!("FOR_EACH_BUNDLE({x}, {y}, {z})"));
        let bytes = self
            .blocks
            .last()
            .and_then(|block| block.lines.last())
            .map_or(0, String::len);
        if self.outline_regions
            && self.attempt(|_| ensure_room(2 * bytes, PURPOSE))
            && let Some(region) = self
                .blocks
                .last_mut()
                .and_then(|block| block.lines.last_mut())
        {
            *region = format!("[=]() __attribute__((noinline)) {{\n{region}\n}}();");
        }
    }

    fn instructions(&mut self, instructions: &[Instruction]) {
        for instruction in instructions {
            match instruction {
                Instruction::Define(value) => {
                    let expression = self.expression(*value);
                    self.define(*value, &expression);
                }
                Instruction::Load(access) => self.load(access),
                Instruction::Store(access) => self.store(access),
                Instruction::Call(call) => self.call(call),
                Instruction::Declare(variable) if self.spill_slots.contains_key(variable) => {}
                Instruction::Declare(variable) => self.define(*variable, "{}"),
                Instruction::Assign(moves) => self.assign(moves, None),
                Instruction::AssignActive(moves, _) => self.assign(moves, self.mask()),
                Instruction::If(condition, body) => self.branch(*condition, body),
                Instruction::Loop(loop_) => self.emit_loop(loop_),
                Instruction::Vote => self.line("*voted = true;"),
                Instruction::Barrier(_) => unreachable!("a region has no barrier"),
            }
        }
    }

    fn branch(&mut self, condition: Value, body: &[Instruction]) {
        let holds = self.name(condition);
        let (opening, mask) = if self.levels[condition] == Level::Lane {
            let outer = self
                .mask()
                .map_or(String::new(), |outer| format!(" & {outer}"));
            let mask = self.new_name("mask");
            (
                format!("if (const v32 {mask} = {holds}{outer}; any({mask}))"),
                Some(mask),
            )
        } else {
            (format!("if ({holds})"), self.mask())
        };
        self.open(Kind::Branch, mask);
        self.instructions(body);
        self.close(&opening);
    }

    fn emit_loop(&mut self, loop_: &Loop) {
        let Loop {
            carried,
            head,
            condition,
            body,
        } = loop_;
        let own_mask = (self.levels[*condition] == Level::Lane).then(|| self.new_name("mask"));
        let opening = match &own_mask {
            Some(mask) => format!(
                "for (v32 {mask} = {};;)",
                self.mask().as_deref().unwrap_or("~v32{}")
            ),
            None => "for (;;)".to_owned(),
        };
        let members = self.blocks.last().map_or(0, |block| block.members);
        let is_uniform_loop = members > 0 && self.interleaving.is_uniform_loop(loop_);
        self.open(Kind::Loop, own_mask.clone().or(self.mask()));
        self.set_members(if is_uniform_loop { members } else { 0 });
        self.set_depths(carried);
        self.instructions(head);
        let holds = self.name(*condition);
        self.line(match own_mask {
            Some(mask) => format!("if (!any({mask} &= {holds})) break;"),
            None if is_uniform_loop => format!("if (!{}) break;", for_member(&holds, 0)),
            None => format!("if (!{holds}) break;"),
        });
        self.instructions(body);
        self.close(&opening);
        self.set_depths(carried);
    }

    /// With a mask, the lanes outside it keep their values.
    fn assign(&mut self, moves: &[Move], mask: Option<String>) {
        let (mut reads, mut writes) = (String::new(), String::new());
        for (index, each) in moves
            .iter()
            .enumerate()
            .filter(|(_, each)| each.variable != each.value)
        {
            let target = self
                .spill_slot(each.variable)
                .unwrap_or_else(|| self.own_name(each.variable));
            let mut value = self.at_level(each.value, self.levels[each.variable]);
            if let (Some(mask), Level::Lane) = (&mask, self.levels[each.variable]) {
                value = format!("select({mask}, {value}, {target})");
            }
            // For both texts to double, and to be joined.
            if !self.attempt(|_| ensure_room(4 * (reads.len() + writes.len()), PURPOSE)) {
                return;
            }
            let _ = write!(reads, "const auto next{index} = {value}; ");
            let _ = write!(writes, "{target} = next{index}; ");
        }
        self.line(format!("{{ {reads}{writes}}}"));
    }
}
