//! Loads, stores and calls of the prelude, each in the cheapest form that its addresses allow.

use super::emitter::Emitter;
use super::values::{integer_literal, type_name};
use crate::codegen::instructions::{Access, Place, PreludeCall};
use crate::codegen::uniformity::AccessShape;
use crate::codegen::value::{LANES, Level, Type, Value};

impl Emitter<'_> {
    pub(super) fn load(&mut self, access: &Access) {
        let first = access.values[0];
        let ty = type_name(self.graph[first].ty, self.levels[first]);
        let shape = self.levels.shape(self.graph, access);
        let mask = (self.mask())
            .filter(|_| shape != AccessShape::Uniform && !is_padded_contiguous(access, shape));
        let is_whole = matches!(shape, AccessShape::Uniform | AccessShape::Contiguous);
        if is_whole && mask.is_none() && access.values.len() == 1 {
            let source = self.whole(access, ty);
            return self.define(first, &source);
        }
        let mut arguments = self.addresses(access, shape);
        if let Some(mask) = mask {
            arguments = format!("{arguments}, {mask}");
        }
        if access.values.len() == 1 {
            return self.define(first, &format!("load<{ty}>({arguments})"));
        }
        let id = format!("{}@", first.0);
        self.line(format!("const auto rows{id} = load_rows<{ty}>({arguments}), columns{id} = to_columns(rows{id});"));
        for (index, &value) in access.values.iter().enumerate() {
            self.define(
                value,
                &format!("columns{id}.{}", ["a", "b", "c", "d"][index]),
            );
        }
        self.rows.insert(first, access.values.to_vec());
    }

    pub(super) fn store(&mut self, access: &Access) {
        let first = access.values[0];
        let shape = self.levels.shape(self.graph, access);
        let is_scalar = shape == AccessShape::Uniform && self.levels[first] != Level::Lane;
        let level = if is_scalar { Level::Chunk } else { Level::Lane };
        let values: Vec<String> = access
            .values
            .iter()
            .map(|&value| self.at_level(value, level))
            .collect();
        let mask = self
            .mask()
            .filter(|_| !is_scalar)
            .map(|mask| format!(", {mask}"));
        if let [only] = &values[..]
            && (is_scalar || shape == AccessShape::Contiguous && mask.is_none())
        {
            let target = self.whole(access, type_name(self.graph[first].ty, level));
            return self.line(format!("{target} = {only};"));
        }
        let addresses = self.addresses(access, shape);
        let (function, value) = match &values[..] {
            [only] if mask.is_some() && is_padded_contiguous(access, shape) => {
                ("store_blended", only.clone())
            }
            [only] => ("store", only.clone()),
            _ if self
                .rows
                .get(&first)
                .is_some_and(|loaded| loaded[..] == access.values[..]) =>
            {
                ("store_rows", format!("rows{}@", first.0))
            }
            _ => ("store_rows", format!("to_rows({})", values.join(", "))),
        };
        self.line(format!(
            "{function}({addresses}, {value}{});",
            mask.unwrap_or_default()
        ));
    }

    pub(super) fn call(&mut self, call: &PreludeCall) {
        let all = call
            .is_atomic()
            .then(|| "equal(lane_number, lane_number)".to_owned());
        let mask = self.mask().or(all).filter(|_| call.for_each_lane);
        let lane = if mask.is_some() {
            "__builtin_ctz(active)"
        } else {
            "0"
        };
        let mut arguments = Vec::new();
        for &(place, value) in &call.arguments {
            let mut argument = self.name(value);
            if self.levels[value] == Level::Lane {
                argument = format!("{argument}[{lane}]");
            }
            arguments.push(place.map_or(argument.clone(), |place| {
                format!("{} + s64({argument})", start(place))
            }));
        }
        let lanes = mask.map_or(String::new(), |mask| format!("FOR_EACH_ACTIVE({mask}) "));
        self.line(format!(
            "{lanes}{}({});",
            call.function,
            arguments.join(", ")
        ));
    }

    /// The `ty` that starts at the first lane's address.
    fn whole(&mut self, access: &Access, ty: &str) -> String {
        let (terms, lanes) = self.graph.as_linear(access.address);
        format!("AT({ty}, {})", self.pointer(access.place, &terms, lanes[0]))
    }

    /// One of the prelude's descriptions of where each lane points.
    fn addresses(&mut self, access: &Access, shape: AccessShape) -> String {
        let (terms, lanes) = self.graph.as_linear(access.address);
        match shape {
            AccessShape::Uniform => self.pointer(access.place, &terms, lanes[0]),
            AccessShape::Contiguous => format!(
                "Contiguous{{{}}}",
                self.pointer(access.place, &terms, lanes[0])
            ),
            AccessShape::FixedOffsets(pattern) => {
                let offsets = pattern
                    .map(|offset| format!("s64({}u)", offset as u64))
                    .join(", ");
                format!(
                    "FixedOffsets<{offsets}>{{{}}}",
                    self.pointer(access.place, &terms, lanes[0])
                )
            }
            AccessShape::Scattered => self.indexed(access).unwrap_or_else(|| {
                format!(
                    "Scattered{{{}, {}}}",
                    start(access.place),
                    self.name(access.address)
                )
            }),
        }
    }

    /// Addresses that differ by a multiple of one 32-bit vector, which is far cheaper than 64 bits.
    fn indexed(&mut self, access: &Access) -> Option<String> {
        let (terms, lanes) = self.graph.as_linear(access.address);
        let (varying, shared): (Vec<_>, Vec<_>) = terms
            .into_iter()
            .partition(|term| self.levels[term.0] == Level::Lane);
        let [(extended, scale @ 1..=0xffff_ffff)] = varying[..] else {
            return None;
        };
        let (index32, signed) = self.graph.extended_i32(extended)?;
        // The lanes' own constants go into the index, in the direction in which it has room.
        let origin = *if signed {
            lanes.iter().max()
        } else {
            lanes.iter().min()
        }?;
        let distances = lanes.map(|lane| lane.wrapping_sub(origin));
        let bounds = self.launch_class.byte_offsets();
        let headroom = self.graph.headroom(access.address, extended, bounds);
        let fits = |&distance: &i64| {
            distance % scale == 0 && i128::from(distance / scale).abs() <= headroom
        };
        if self.graph[extended].pinned || !distances.iter().all(fits) {
            return None;
        }
        // The prelude's indices are signed, so an unsigned one counts from its middle.
        let middle = if signed { 0 } else { 1 << 31 };
        let adjustments = distances.map(|distance| (distance / scale).wrapping_sub(middle));
        let pointer = self.pointer(access.place, &shared, origin.wrapping_add(middle * scale));

        let (terms, own) = self.graph.as_linear(index32);
        let first = own[0].wrapping_add(adjustments[0]);
        let is_consecutive =
            (0..LANES).all(|lane| own[lane].wrapping_add(adjustments[lane]) == first + lane as i64);
        if is_consecutive
            && scale == i64::from(self.graph[access.values[0]].ty.bytes())
            && access.values.len() == 1
            && terms.iter().all(|term| self.levels[term.0] != Level::Lane)
        {
            let first = self.sum(Type::I32, &terms, &[first; LANES]);
            return Some(format!(
                "LikelyContiguous<{scale}>{{{pointer}, as_signed({first})}}"
            ));
        }
        let (index, adjustments) = (self.name(index32), integer_literal(Type::I32, &adjustments));
        Some(format!(
            "Indexed<{scale}>{{{pointer}, as_signed({index} + {adjustments})}}"
        ))
    }

    fn pointer(&mut self, place: Place, terms: &[(Value, i64)], constant: i64) -> String {
        format!(
            "{} + s64({})",
            start(place),
            self.sum(Type::I64, terms, &[constant; LANES])
        )
    }
}

fn start(place: Place) -> String {
    match place {
        Place::Buffer { slot, .. } => format!("buffer{slot}"),
        Place::Table(index) => format!("(char *)table{index}"),
        Place::Shared(offset) => format!("shared + {offset}"),
        Place::Frame(offset) => format!("frame@ + {offset}"),
        Place::Matrices => "matrices".to_owned(),
    }
}

/// Scratch memory has slack around it and no other user, so its inactive lanes may be touched too.
fn is_padded_contiguous(access: &Access, shape: AccessShape) -> bool {
    shape == AccessShape::Contiguous && matches!(access.place, Place::Shared(_) | Place::Frame(_))
}
