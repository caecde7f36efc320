//! Compares the detector with a search that remembers every access, on random runs.

use std::sync::atomic::AtomicU8;

use bedplate_metal_language::ir::{
    Barrier, BarrierScope, FenceScope, MemoryFlags, MemoryId, Scalar,
};
use rand_mt::Mt;

use super::access_info::{AccessInfo, ThreadAccess};
use super::detector::Detector;
use super::regions::{Parameter, written_regions};
use super::{Group, Kind, LaunchRaces};
use crate::access::{Access, Accesses};
use crate::origin::Site;
use crate::row::Input;
use crate::tests::shortcuts::TAKES_SHORTCUTS;
use crate::threads::ThreadSet;

/// Two whole SIMD groups and a short one, of which few threads access memory.
const THREADS: usize = 70;
const BUSY: [usize; 8] = [0, 1, 2, 3, 32, 33, 64, 65];
/// Memories 0 and 1 are buffers that overlap, and 2 is a threadgroup array.
const STARTS: [usize; 3] = [0, 62, 1000];

#[derive(Clone, Copy)]
enum Step {
    Barrier(Barrier, ThreadSet),
    Access(AccessInfo, ThreadAccess),
}

/// An access, with the threads that are ordered after it.
struct Past {
    group: u32,
    kind: Kind,
    start: usize,
    end: usize,
    informed: ThreadSet,
}

/// The index of the first step that races with an earlier one.
fn first_race(groups: &[Vec<Step>]) -> Option<usize> {
    let mut past = Vec::<Past>::new();
    let steps = (0..)
        .zip(groups)
        .flat_map(|(group, steps)| steps.iter().map(move |step| (group, *step)));
    for (index, (group, step)) in steps.enumerate() {
        match step {
            Step::Barrier(Barrier { scope, flags }, arriving) => {
                let flags = flags.unwrap();
                for access in past.iter_mut().filter(|access| access.group == group) {
                    let is_named = if access.start < STARTS[2] {
                        flags.device
                    } else {
                        flags.threadgroup
                    };
                    if !is_named && access.kind.writes() {
                        continue;
                    }
                    for (simd_group, lanes) in arriving.simd_groups() {
                        if scope == BarrierScope::Threadgroup
                            || access.informed.0[simd_group] & lanes != 0
                        {
                            access.informed.0[simd_group] |= lanes;
                        }
                    }
                }
            }
            Step::Access(
                AccessInfo {
                    kind, memory, size, ..
                },
                ThreadAccess { thread, offset, .. },
            ) => {
                let memory = memory.0 as usize;
                let (start, end) = (STARTS[memory] + offset, STARTS[memory] + offset + size);
                let races = |other: &Past| {
                    let is_ordered = if other.group == group {
                        other.informed.contains(thread)
                    } else {
                        memory == 2
                    };
                    other.start < end
                        && start < other.end
                        && other.kind.conflicts_with(kind)
                        && !is_ordered
                };
                if past.iter().any(races) {
                    return Some(index);
                }
                let mut informed = ThreadSet::default();
                informed.insert(thread);
                past.push(Past {
                    group,
                    kind,
                    start,
                    end,
                    informed,
                });
            }
        }
    }
    None
}

fn input(words: &[u32]) -> Input<'_> {
    Input {
        scalar: Scalar::U32,
        uniform: None,
        low: words,
        high: words,
        origins: None,
    }
}

/// The same by the detector, and whether it saw groups overlap.
fn detect(groups: &[Vec<Step>], is_serial: bool) -> (Option<usize>, bool) {
    let bytes: Vec<_> = (0..80).map(|_| AtomicU8::new(0)).collect();
    let parameters = [0, 1].map(|memory| Parameter {
        memory,
        bytes: &bytes[STARTS[memory]..],
        cell_bytes: 2,
        is_read: true,
        is_written: true,
    });
    let launch =
        LaunchRaces::new(written_regions(parameters.into_iter()), false, is_serial).unwrap();
    let mut detector = Detector::new(&launch, 3).unwrap();
    detector.add_array(2, 8, 2).unwrap();
    let mut verdicts = Vec::new();
    for steps in groups {
        detector.start_group(Group::default()).unwrap();
        for &step in steps {
            detector.found.clear();
            match step {
                Step::Barrier(barrier, arriving) => {
                    detector.barrier(barrier, &arriving, &ThreadSet::first(THREADS))
                }
                Step::Access(
                    AccessInfo {
                        step,
                        memory,
                        kind,
                        size,
                    },
                    ThreadAccess {
                        thread,
                        offset,
                        bits,
                    },
                ) => {
                    let access = Access {
                        memory,
                        offset,
                        size,
                        site: Site::new(step, thread),
                    };
                    let words = [bits as u32];
                    let value = (kind == Kind::Write).then(|| input(&words));
                    detector
                        .check_step(kind, &Accesses::one(access, &[thread]), value)
                        .unwrap();
                }
            }
            verdicts.push(!detector.found.is_empty());
        }
        detector.end_group().unwrap();
    }
    (
        verdicts.iter().position(|races| *races),
        launch.has_overlap(),
    )
}

fn random_step(random: &mut Mt, step: usize, busy: &[usize]) -> Step {
    let mut below = |limit: usize| random.next_u32() as usize % limit;
    if below(3) == 0 {
        let (mut arriving, extent) = (ThreadSet::first(THREADS), below(12));
        if extent > 1 {
            arriving = ThreadSet::default();
            busy.iter()
                .filter(|_| below(3) > 0)
                .for_each(|&thread| arriving.insert(thread));
        }
        let scope = if extent == 0 {
            BarrierScope::Threadgroup
        } else {
            BarrierScope::SimdGroup
        };
        let flags = Some(MemoryFlags {
            device: below(4) > 0,
            threadgroup: below(4) > 0,
        });
        return Step::Barrier(Barrier { scope, flags }, arriving);
    }
    let kind = [Kind::Write, Kind::AtomicRead, Kind::AtomicWrite].get(below(8));
    let (kind, memory, size) = (kind.copied().unwrap_or_default(), below(3), 2 << below(2));
    let offset = below(2) * size + if memory == 0 { 60 } else { 0 };
    // No two writes have the same value in any cell.
    let bits = step as u64 * 0x1_0001;
    let thread = busy[below(busy.len())];
    let memory = MemoryId(memory as u32);
    Step::Access(
        AccessInfo {
            step,
            memory,
            kind,
            size,
        },
        ThreadAccess {
            thread,
            offset,
            bits,
        },
    )
}

#[test]
fn the_first_race_is_the_one_that_a_full_search_finds() {
    let (mut random, mut racy) = (Mt::new(11), 0);
    for run in 0..90 {
        // Each step that would race is tried, and then left out, so that histories grow long.
        let mut groups = Vec::new();
        for step in 1..60 {
            if step == 1 || (step == 40 && run % 2 == 0) {
                groups.push(Vec::new());
            }
            let last = groups.len() - 1;
            groups[last].push(random_step(&mut random, step, &BUSY[..[3, 4, 8][run % 3]]));
            let expected = first_race(&groups);
            if expected.is_some() || step == 59 {
                assert_eq!(
                    detect(&groups, true),
                    (expected, false),
                    "run {run}, step {step}"
                );
                let (found, has_overlap) = detect(&groups, false);
                if !has_overlap {
                    assert_eq!(found, expected, "run {run}, step {step}");
                }
                assert_eq!(
                    found.is_some() || has_overlap,
                    expected.is_some(),
                    "run {run}, step {step}"
                );
            }
            if expected.is_some() {
                racy += 1;
                groups[last].pop();
            }
        }
    }
    assert!((500..3000).contains(&racy), "{racy}");
}

/// Every race of two groups whose steps mostly keep each thread to its own cells, and whether the
/// groups overlapped. Values repeat, and the run goes on after a race.
fn races_of_whole_steps(seed: u32) -> (Vec<String>, bool) {
    let mut random = Mt::new(seed);
    let mut below = |limit: usize| random.next_u32() as usize % limit;
    let bytes: Vec<_> = (0..2048).map(|_| AtomicU8::new(0)).collect();
    let cell_bytes = 2 << below(2);
    let parameters = [0, 1].map(|memory| Parameter {
        memory,
        bytes: &bytes[4 * memory..],
        cell_bytes,
        is_read: true,
        is_written: true,
    });
    let launch = LaunchRaces::new(written_regions(parameters.into_iter()), false, false).unwrap();
    let mut detector = Detector::new(&launch, 3).unwrap();
    detector.add_array(2, 2048, cell_bytes).unwrap();
    let (all, mut races) = (ThreadSet::first(THREADS), Vec::new());
    let (usual_memory, usual_threads) = (below(3), below(3));
    // One choice in so many is unusual, and one in so many steps follows a barrier.
    let (rarity, calm) = ([16, 64][below(2)], [12, 60][below(2)]);
    for start in [0, [4, 276, 1024][below(3)]] {
        detector.start_group(Group::default()).unwrap();
        for step in 1..24 {
            let flags = MemoryFlags {
                device: below(2) == 0,
                threadgroup: below(2) == 0,
            };
            let scope = [BarrierScope::Threadgroup, BarrierScope::SimdGroup][below(2)];
            match below(calm) {
                0..3 => {
                    let flags = (below(6) > 0).then_some(flags);
                    detector.barrier(Barrier { scope, flags }, &all, &all);
                }
                3 => detector.exchange(&all, &all),
                4 => detector.fence(FenceScope::Threadgroup, flags, &all),
                _ => {}
            }
            let mut mostly = |usual, limit| {
                if below(rarity) > 0 {
                    usual
                } else {
                    below(limit)
                }
            };
            let (memory, choice) = (mostly(usual_memory, 3), mostly(usual_threads, 3));
            let (shift, swap) = (mostly(0, 2), mostly(0, 2) * 32);
            let size = [4, cell_bytes as usize][mostly(0, 2)];
            let kind = Kind::ALL[mostly(0, 2) * 2 + below(2)];
            let threads = [&[30, 31, 32, 33], &[0, 2, 64, 69], &[5, 5, 6, 6]][choice];
            let offsets = [30, 31, 33, 69].map(|cell| start + 4 * cell);
            let threads = threads.map(|thread| (thread + shift + swap) % THREADS);
            if !threads.is_sorted() {
                continue;
            }
            let base = 512 * usize::from(below(4) == 0);
            let accesses = Accesses {
                memory: MemoryId(memory as u32),
                step,
                size,
                threads: &threads,
                base,
                offsets: &offsets,
                span: base + offsets[0] as usize..base + offsets[3] as usize + size,
            };
            let (common, varies) = (below(3), below(3) == 0);
            let words = [(); 4].map(|()| if varies { below(3) } else { common } as u32);
            let values = (kind == Kind::Write).then(|| input(&words));
            detector.check_step(kind, &accesses, values).unwrap();
            races.extend(detector.found.drain(..).map(|race| format!("{race:?}")));
        }
        detector.end_group().unwrap();
    }
    (races, launch.has_overlap())
}

#[test]
fn deferring_private_steps_changes_no_race() {
    let (mut racy, mut overlapping) = (0, 0);
    for seed in 0..1500 {
        let [fast, general] = [true, false].map(|takes_shortcuts| {
            TAKES_SHORTCUTS.set(takes_shortcuts);
            races_of_whole_steps(seed)
        });
        TAKES_SHORTCUTS.set(true);
        assert_eq!(fast, general, "seed {seed}");
        racy += usize::from(!fast.0.is_empty());
        overlapping += usize::from(fast.1);
    }
    assert!((200..1450).contains(&racy), "{racy}");
    assert!((100..1400).contains(&overlapping), "{overlapping}");
}
