//! LLVM's types, laid out as on the target that clang is given.

use std::rc::Rc;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Type {
    #[default]
    Void,
    /// Of this many bits.
    Integer(u32),
    Half,
    BFloat,
    Float,
    Double,
    Pointer,
    Aggregate(Rc<Aggregate>),
}

/// A struct, an array or a vector.
#[derive(Debug, PartialEq)]
pub struct Aggregate {
    /// Each with its offset. An array or a vector has one, which repeats.
    members: Vec<(u64, Type)>,
    length: u64,
    bytes: u64,
    alignment: u64,
    scalars: u64,
}

impl Type {
    pub fn array(element: Self, length: u64) -> Self {
        let (bytes, scalars) = (
            element.bytes().saturating_mul(length),
            element.scalars().saturating_mul(length),
        );
        let alignment = element.alignment();
        Self::Aggregate(Rc::new(Aggregate {
            members: vec![(0, element)],
            length,
            bytes,
            alignment,
            scalars,
        }))
    }

    pub fn record(types: Vec<Self>, is_packed: bool) -> Self {
        let (mut bytes, mut alignment, mut scalars) = (0u64, 1, 0u64);
        let round_up = |bytes: u64, step| bytes.checked_next_multiple_of(step).unwrap_or(u64::MAX);
        let mut members = Vec::new();
        for ty in types {
            let step = if is_packed { 1 } else { ty.alignment() };
            let offset = round_up(bytes, step);
            (bytes, alignment) = (offset.saturating_add(ty.bytes()), alignment.max(step));
            scalars = scalars.saturating_add(ty.scalars());
            members.push((offset, ty));
        }
        let (length, bytes) = (members.len() as u64, round_up(bytes, alignment));
        Self::Aggregate(Rc::new(Aggregate {
            members,
            length,
            bytes,
            alignment,
            scalars,
        }))
    }

    /// The distance between two of them in an array.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Void => 0,
            Self::Integer(bits) => u64::from(bits.div_ceil(8)).next_power_of_two(),
            Self::Half | Self::BFloat => 2,
            Self::Float => 4,
            Self::Double | Self::Pointer => 8,
            Self::Aggregate(aggregate) => aggregate.bytes,
        }
    }

    fn alignment(&self) -> u64 {
        match self {
            Self::Aggregate(aggregate) => aggregate.alignment,
            _ => self.bytes().max(1),
        }
    }

    /// How many values that are not aggregates it is made of.
    pub fn scalars(&self) -> u64 {
        match self {
            Self::Void => 0,
            Self::Aggregate(aggregate) => aggregate.scalars,
            _ => 1,
        }
    }

    /// The element of an array or a vector, or the only member of a struct.
    pub fn element(&self) -> Option<&Self> {
        match self {
            Self::Aggregate(aggregate) if aggregate.members.len() == 1 => {
                Some(&aggregate.members[0].1)
            }
            _ => None,
        }
    }

    /// How many times its [`Self::element`] repeats.
    pub fn array_length(&self) -> Option<u32> {
        match self {
            Self::Aggregate(aggregate) if aggregate.members.len() == 1 => {
                aggregate.length.try_into().ok()
            }
            _ => None,
        }
    }

    /// The offset of a member in bytes, how many scalars come before it, and its type.
    pub fn member(&self, index: u64) -> Option<(u64, u64, &Self)> {
        if let Some(element) = self.element() {
            return Some((
                index.wrapping_mul(element.bytes()),
                index.wrapping_mul(element.scalars()),
                element,
            ));
        }
        let Self::Aggregate(aggregate) = self else {
            return None;
        };
        let (offset, ty) = aggregate.members.get(index as usize)?;
        let before = aggregate.members[..index as usize]
            .iter()
            .map(|(_, ty)| ty.scalars());
        Some((*offset, before.fold(0, u64::saturating_add), ty))
    }

    /// Each member or element, with its offset.
    pub fn members(&self) -> impl Iterator<Item = (u64, &Self)> {
        let (members, length) = match self {
            Self::Aggregate(aggregate) => (&aggregate.members[..], aggregate.length),
            _ => (&[][..], 0),
        };
        let stride = self.element().map_or(0, Self::bytes);
        let members = (0..length).zip(members.iter().cycle());
        members.map(move |(index, (offset, ty))| (offset + index * stride, ty))
    }

    /// Its scalars in order, each with its offset from `start`.
    pub fn flatten(&self, start: u64, out: &mut Vec<(u64, Self)>) {
        match self {
            _ if self.scalars() == 0 => {}
            Self::Aggregate(_) => {
                for (offset, ty) in self.members() {
                    ty.flatten(start + offset, out);
                }
            }
            _ => out.push((start, self.clone())),
        }
    }
}
