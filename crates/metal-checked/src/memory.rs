//! The memories of a kernel, and reads and writes of them that are known to be in bounds.

use std::sync::atomic::{AtomicU8, Ordering};

use bedplate_base::error::{Result, bail};
use bedplate_metal_language::Launch;
use bedplate_metal_language::ir::{self, Space};

use crate::access::{Access, Accesses, are_adjacent};
use crate::buffer_races::BufferHistory;
use crate::cells::Cells;
use crate::fault::{Cause, Outcome, Use, fault};
use crate::fault_log::FaultLog;
use crate::origin::Origin;
use crate::races::Clock;
use crate::row::{Input, Row};
use crate::threadgroup_races::ThreadgroupHistory;

/// Races are looked for in those that have a history.
pub enum Memory<'a> {
    /// With a history if the kernel may write to it.
    Buffer(&'a [AtomicU8], Option<BufferHistory>),
    ReadOnly(&'a [u8]),
    Threadgroup(Cells, Option<Box<ThreadgroupHistory>>),
    Thread(Cells),
}

impl<'a> Memory<'a> {
    pub fn new(
        memory: &'a ir::Memory,
        cell_bytes: u32,
        has_history: bool,
        launch: &Launch<'a>,
        threads: usize,
    ) -> Result<Self> {
        Ok(match memory.space {
            Space::Buffer { slot, writable } => match launch.buffers.get(slot as usize) {
                Some(binding) => Self::Buffer(
                    binding.bytes(),
                    has_history.then(|| BufferHistory::new(cell_bytes)),
                ),
                None if slot as usize == launch.buffers.len()
                    && !writable
                    && !launch.scalars.is_empty() =>
                {
                    Self::ReadOnly(launch.scalars)
                }
                None => bail!(
                    InvalidArgument,
                    "no buffer is bound to slot {slot}, which `{}` needs",
                    memory.name
                ),
            },
            Space::Table(ref contents) => Self::ReadOnly(contents),
            Space::Threadgroup { bytes } => {
                let cells = Cells::new(bytes, cell_bytes, 1)?;
                let history = has_history.then(|| ThreadgroupHistory::new(&cells));
                Self::Threadgroup(cells, history.transpose()?.map(Box::new))
            }
            Space::Thread { bytes } => Self::Thread(Cells::new(bytes, cell_bytes, threads)?),
        })
    }

    #[inline]
    pub fn length(&self) -> usize {
        match self {
            Self::Buffer(bytes, _) => bytes.len(),
            Self::ReadOnly(bytes) => bytes.len(),
            Self::Threadgroup(cells, _) | Self::Thread(cells) => cells.bytes,
        }
    }

    /// Reads into `values`, from the place `first` on. It may leave the origins of initialised
    /// values as they were.
    #[inline(always)]
    pub fn read_all(
        &mut self,
        accesses: &Accesses,
        (values, first): (&mut Row, usize),
        clock: &Clock,
        faults: &FaultLog,
    ) -> Outcome {
        match self {
            Self::Buffer(bytes, history) => {
                if let Some(history) = history
                    && !history.add_private(accesses, None, bytes.len(), clock)?
                {
                    history.read(accesses, clock, faults)?;
                }
                gather(bytes, accesses, values, first);
            }
            Self::ReadOnly(bytes) => gather(bytes, accesses, values, first),
            Self::Threadgroup(cells, history) => {
                if let Some(history) = history {
                    history.read(accesses, clock, faults)?;
                }
                cells.read_all(accesses, values, first);
            }
            Self::Thread(cells) => cells.read_all(accesses, values, first),
        }
        Ok(())
    }

    /// Writes one of `values` at each access.
    pub fn write_all(
        &mut self,
        accesses: &Accesses,
        values: Input,
        clock: &mut Clock,
        faults: &FaultLog,
    ) -> Outcome {
        match self {
            Self::Buffer(bytes, history) => {
                if values.origins.is_none()
                    && history.as_mut().map_or(Ok(true), |history| {
                        history.add_private(accesses, Some(values.low), bytes.len(), clock)
                    })?
                {
                    scatter(bytes, accesses, values);
                    return Ok(());
                }
                for (place, access) in accesses.iter().enumerate() {
                    if let Some(source) = values.origin(place).site() {
                        let cause = Cause::Uninitialised(source, Use::Stored(access.memory));
                        faults.report(fault(access.site, cause))?;
                    }
                    let bits = values.get(place);
                    if let Some(history) = history {
                        history.write(access, bits, clock, faults)?;
                    }
                    store(bytes, access, bits);
                }
            }
            Self::ReadOnly(_) => unreachable!("the front end refuses a store to constant memory"),
            Self::Threadgroup(cells, Some(history)) => {
                history.write(cells, accesses, values, clock, faults)?;
            }
            Self::Threadgroup(cells, None) | Self::Thread(cells) => {
                cells.write_all(accesses, values)
            }
        }
        Ok(())
    }

    /// One read, outside the search for races.
    #[inline]
    pub fn read(&self, access: Access) -> (u64, Origin) {
        let range = access.offset..access.offset + access.size;
        match self {
            Self::Buffer(bytes, _) => (little_endian(&bytes[range]), Origin::INITIALISED),
            Self::ReadOnly(bytes) => (little_endian(&bytes[range]), Origin::INITIALISED),
            Self::Threadgroup(cells, _) | Self::Thread(cells) => cells.read(access),
        }
    }

    /// One write, outside the search for races.
    pub fn write(&mut self, access: Access, value: (u64, Origin)) {
        match self {
            Self::Buffer(bytes, _) => store(bytes, access, value.0),
            Self::ReadOnly(_) => unreachable!("the front end refuses a store to constant memory"),
            Self::Threadgroup(cells, _) | Self::Thread(cells) => cells.write(access, value),
        }
    }
}

trait Byte {
    fn value(&self) -> u8;
}

impl Byte for u8 {
    #[inline(always)]
    fn value(&self) -> u8 {
        *self
    }
}

impl Byte for AtomicU8 {
    #[inline(always)]
    fn value(&self) -> u8 {
        self.load(Ordering::Relaxed)
    }
}

#[inline(always)]
fn little_endian(bytes: &[impl Byte]) -> u64 {
    let append = |bits: u64, byte: u8| (bits << 8) | u64::from(byte);
    bytes.iter().rev().map(Byte::value).fold(0, append)
}

fn gather(bytes: &[impl Byte], accesses: &Accesses, values: &mut Row, first: usize) {
    /// Atomic bytes cannot be loaded together, and copying them costs less than shifting them.
    #[inline(always)]
    fn words<const SIZE: usize>(bytes: &[impl Byte], offsets: &[u32], words: &mut [u32]) {
        let copy = |word: &mut u32, from: &[_]| {
            if SIZE < 4 {
                *word = 0;
            }
            let to = bytemuck::bytes_of_mut(word);
            (0..SIZE).for_each(|place| to[place] = Byte::value(&from[place]));
            *word = u32::from_le(*word);
        };
        if are_adjacent(offsets, SIZE as u32) {
            let elements = bytes[offsets[0] as usize..].chunks_exact(SIZE);
            let pairs = words[..offsets.len()].iter_mut().zip(elements);
            return pairs.for_each(|(word, element)| copy(word, element));
        }
        for (word, &offset) in words.iter_mut().zip(offsets) {
            copy(word, &bytes[offset as usize..offset as usize + SIZE]);
        }
    }
    let (bytes, offsets) = (&bytes[accesses.base..], accesses.offsets);
    match accesses.size {
        1 => words::<1>(bytes, offsets, &mut values.low[first..]),
        2 => words::<2>(bytes, offsets, &mut values.low[first..]),
        _ => words::<4>(bytes, offsets, &mut values.low[first..]),
    }
    if accesses.size == 8 {
        words::<4>(&bytes[4..], offsets, &mut values.high[first..]);
    }
}

fn scatter(bytes: &[AtomicU8], accesses: &Accesses, values: Input) {
    #[inline(always)]
    fn words<const SIZE: usize>(bytes: &[AtomicU8], offsets: &[u32], words: &[u32]) {
        for (word, &offset) in words.iter().zip(offsets) {
            let bytes = &bytes[offset as usize..offset as usize + SIZE];
            for (place, byte) in bytes.iter().enumerate() {
                byte.store((word >> (8 * place)) as u8, Ordering::Relaxed);
            }
        }
    }
    let (bytes, offsets) = (&bytes[accesses.base..], accesses.offsets);
    match accesses.size {
        1 => words::<1>(bytes, offsets, values.low),
        2 => words::<2>(bytes, offsets, values.low),
        _ => words::<4>(bytes, offsets, values.low),
    }
    if accesses.size == 8 {
        words::<4>(&bytes[4..], offsets, values.high);
    }
}

#[inline(always)]
fn store(bytes: &[AtomicU8], access: Access, bits: u64) {
    let pairs = bytes[access.offset..][..access.size].iter().enumerate();
    pairs.for_each(|(place, byte)| byte.store((bits >> (8 * place)) as u8, Ordering::Relaxed));
}
