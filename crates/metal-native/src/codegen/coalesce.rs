//! Joins four accesses in which each lane touches four neighbouring elements.
//!
//! That is what a `float4` becomes, and any unrolled walk along a row. One short vector per lane
//! and a transposition are several times cheaper than 32 single elements.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::graph::Graph;
use super::instructions::{self, Access, Instruction, Place};
use super::uniformity::{AccessShape, Levels};
use super::value::{Lanes, Terms, Type};

const JOINED: usize = 4;

/// Accesses with equal keys are the same number of bytes apart in every lane.
type Key = (Place, Type, Terms, Lanes);

/// An access's first lane's constant, and its index in its list.
type Member = (i64, usize);

pub fn coalesce(graph: &Graph, levels: &Levels, instructions: &mut Vec<Instruction>) {
    for nested in instructions.iter_mut().flat_map(Instruction::nested_mut) {
        coalesce(graph, levels, nested);
    }
    let key = |access: &Access| {
        let ty = graph[access.values[0]].ty;
        let is_spread = matches!(
            levels.shape(graph, access),
            AccessShape::FixedOffsets(_) | AccessShape::Scattered
        );
        let (terms, lanes) = graph.as_linear(access.address);
        let key = (access.place, ty, terms, graph.lane_pattern(access.address));
        (is_spread && ty != Type::I64).then_some((key, lanes[0]))
    };
    let (loads, stores) = (
        load_groups(instructions, key),
        store_groups(instructions, key),
    );

    // A joined load happens at the first of its members, and a joined store at the last.
    let loads = loads.iter().map(|group| (group, group.iter().min()));
    let stores = stores.iter().map(|group| (group, group.last()));
    let mut slots: Vec<Option<Instruction>> =
        std::mem::take(instructions).into_iter().map(Some).collect();
    for (group, at) in loads.chain(stores) {
        let members = group.iter().filter_map(|&index| slots[index].take());
        let joined = members.reduce(|mut joined, next| {
            if let (
                Instruction::Load(all) | Instruction::Store(all),
                Instruction::Load(one) | Instruction::Store(one),
            ) = (&mut joined, next)
            {
                all.values.extend(one.values);
            }
            joined
        });
        slots[*at.expect("a group has members")] = joined;
    }
    instructions.extend(slots.into_iter().flatten());
}

/// Loads may come in any order, so long as nothing between them writes to their memory.
fn load_groups(
    instructions: &[Instruction],
    key: impl Fn(&Access) -> Option<(Key, i64)>,
) -> Vec<[usize; JOINED]> {
    let mut groups = Vec::new();
    let mut pending: HashMap<Place, HashMap<Key, Vec<Member>>> = HashMap::new();
    let mut close = |by_key: HashMap<Key, Vec<Member>>| {
        for (key, mut members) in by_key {
            members.sort_unstable();
            find_neighbours(&members, key.1, &mut groups);
        }
    };
    for (index, instruction) in instructions.iter().enumerate() {
        if let Instruction::Load(access) = instruction {
            if let Some((key, offset)) = key(access) {
                pending
                    .entry(access.place)
                    .or_default()
                    .entry(key)
                    .or_default()
                    .push((offset, index));
            }
            continue;
        }
        close_accessed(&mut pending, instruction, false, &mut close);
    }
    pending.into_values().for_each(close);
    groups
}

/// Stores must come in rising order, with no other access to their memory between them.
fn store_groups(
    instructions: &[Instruction],
    key: impl Fn(&Access) -> Option<(Key, i64)>,
) -> Vec<[usize; JOINED]> {
    let mut groups = Vec::new();
    let mut runs: HashMap<Place, (Key, Vec<Member>)> = HashMap::new();
    let mut close =
        |(key, members): (Key, Vec<Member>)| find_neighbours(&members, key.1, &mut groups);
    for (index, instruction) in instructions.iter().enumerate() {
        let keyed = if let Instruction::Store(access) = instruction {
            key(access)
        } else {
            None
        };
        let continued = keyed.as_ref().and_then(|(key, _)| match runs.entry(key.0) {
            Entry::Occupied(run) if run.get().0 == *key => Some(run.remove().1),
            _ => None,
        });
        close_accessed(&mut runs, instruction, true, &mut close);
        if let Some((key, offset)) = keyed {
            let mut members = continued.unwrap_or_default();
            members.push((offset, index));
            runs.insert(key.0, (key, members));
        }
    }
    runs.into_values().for_each(close);
    groups
}

fn find_neighbours(mut members: &[Member], ty: Type, groups: &mut Vec<[usize; JOINED]>) {
    while let Some(first) = members.first_chunk::<JOINED>() {
        let is_next = |pair: &[Member]| pair[1].0.wrapping_sub(pair[0].0) == i64::from(ty.bytes());
        let joins = first.windows(2).all(is_next);
        groups.extend(joins.then(|| first.map(|member| member.1)));
        members = &members[if joins { JOINED } else { 1 }..];
    }
}

/// Takes out of `open` the places that `instruction`, or one inside it, may write to or, with
/// `or_reads`, read.
fn close_accessed<T>(
    open: &mut HashMap<Place, T>,
    instruction: &Instruction,
    or_reads: bool,
    close: &mut impl FnMut(T),
) {
    instructions::walk(std::slice::from_ref(instruction), &mut |instruction| {
        let place = match instruction {
            _ if open.is_empty() => return,
            Instruction::Store(access) => access.place,
            Instruction::Load(access) if or_reads => access.place,
            Instruction::Barrier(_) | Instruction::Call(_) => {
                return std::mem::take(open).into_values().for_each(&mut *close);
            }
            _ => return,
        };
        let closed = place.overlapping().filter_map(|place| open.remove(&place));
        closed.for_each(&mut *close);
    });
}
