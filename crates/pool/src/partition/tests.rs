use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use proptest::prelude::*;

use super::*;
use crate::tests::seeded;

const PARTITIONERS: [Partitioner; 4] = [
    Partitioner::Guided,
    Partitioner::Adaptive,
    Partitioner::Dynamic,
    Partitioner::Static,
];

impl Monitor for AtomicBool {
    fn is_stopped(&self) -> bool {
        self.load(Ordering::Relaxed)
    }

    fn poll(&self, _now: Instant) {}
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_item_runs_once_and_each_block_in_order_under_one_exclusive_id(
        partitioner in prop::sample::select(&PARTITIONERS[..]),
        length in 0usize..3000,
        threads in 1usize..70,
        (alignment, calls) in prop_oneof![Just((1, 1)), (1usize..9, 1usize..9)],
        (is_monitored, has_cheap_items) in any::<(bool, bool)>(),
    ) {
        let (block, never) = (alignment * calls, AtomicBool::new(false));
        let plan = Loop {
            block,
            alignment,
            has_cheap_items,
            monitor: is_monitored.then_some(&never),
            ..Loop::new(partitioner, 0, length, threads)
        };
        let ids = threads.min(length.div_ceil(block)).max(1);
        let whole = match partitioner {
            Partitioner::Static => length / block / ids * ids,
            _ => usize::MAX / block,
        };
        let blocks: Vec<_> = (0..length.div_ceil(block)).map(|_| Mutex::new(Vec::new())).collect();
        let id_in_use: Vec<_> = (0..threads).map(|_| AtomicBool::new(false)).collect();
        plan.run(|id, range| {
            assert!(!range.is_empty() && (range.start % alignment == 0 || range.start > whole * block));
            assert!(!id_in_use[id].swap(true, Ordering::Relaxed));
            range.for_each(|item| blocks[item / block].lock().unwrap().push((id, item)));
            id_in_use[id].store(false, Ordering::Relaxed);
        });
        let mut blocks: Vec<_> = blocks.into_iter().map(|it| it.into_inner().unwrap()).collect();
        blocks.iter_mut().skip(whole).for_each(|calls| calls.sort_by_key(|call| call.1));
        if partitioner == Partitioner::Static {
            let share = |id| blocks.iter().flatten().filter(|call| call.0 == id).count();
            prop_assert!((0..ids).all(|id| share(id) <= length.div_ceil(ids)));
        }
        prop_assert!(blocks.iter().take(whole).all(|calls| calls.iter().all(|call| call.0 == calls[0].0)));
        prop_assert!(blocks.concat().into_iter().map(|(_, item)| item).eq(0..length));
    }
}

#[test]
fn each_id_gets_the_same_items_whether_or_not_the_loop_is_expected_short() {
    for has_cheap_items in [false, true] {
        for _ in 0..100 {
            let seen: [Mutex<Vec<usize>>; 3] = Default::default();
            let plan = Loop {
                has_cheap_items,
                ..Loop::new(Partitioner::Static, 1, 6, 3)
            };
            plan.run(|id, range| seen[id].lock().unwrap().extend(range));
            let seen = seen.map(|items| items.into_inner().unwrap());
            assert_eq!(seen, [[0, 5], [1, 4], [2, 3]]);
        }
    }
}

#[test]
fn fixed_ids_share_clustered_rising_and_periodic_costs_evenly() {
    for ids in [2, 3, 16, 64] {
        let length = 128 * ids;
        let plan = Loop::new(Partitioner::Static, 0, length, ids);
        let busiest = |cost: &dyn Fn(usize) -> usize| {
            let work = |id| plan.static_blocks(id, ids).flatten().map(cost).sum();
            let most: usize = (0..ids).map(work).max().unwrap();
            (most * ids) as f64 / (0..length).map(cost).sum::<usize>() as f64
        };
        assert_eq!(busiest(&|item| item), 1.0);
        let width = length.div_ceil(20);
        for start in (0..length - width).step_by(ids / 2 * 7) {
            assert!(busiest(&|item| (start..start + width).contains(&item).into()) <= 1.25);
        }
        for period in [2, 4, 8] {
            assert!(busiest(&|item| 2 + usize::from(item % period == 0)) <= 1.1);
        }
    }
}

#[test]
fn no_thread_starts_a_chunk_after_a_stop() {
    for partitioner in PARTITIONERS {
        for threads in [1, 4] {
            let (stop, calls) = (AtomicBool::new(false), AtomicUsize::new(0));
            let plan = Loop {
                monitor: Some(&stop),
                ..Loop::new(partitioner, 2, 1 << 20, threads)
            };
            plan.run(|_, range| {
                assert!(range.len() <= 1 << 19);
                calls.fetch_add(1, Ordering::Relaxed);
                stop.store(true, Ordering::Relaxed);
            });
            assert!((1..=threads).contains(&calls.into_inner()));
        }
    }
}
