//! When a patch's task is split. The `simulation` tests the rest of the scheduler.

use std::collections::VecDeque;

use super::{Assignment, FetchMode, Priority, Prunable, Scheduler, Task, TaskCost};

#[derive(Debug, PartialEq)]
enum Work {
    Patch,
    Tile,
}

impl Prunable for Work {
    fn is_needed(&self) -> bool {
        true
    }
}

fn task(file: u64, payload: Work) -> Task<Work> {
    let parts = if payload == Work::Patch { 8 } else { 1 };
    let cost = TaskCost {
        file,
        device: file,
        mode: FetchMode::Direct,
        stored_bytes: 20_000 * parts,
        working_bytes: 400_000,
        parts,
        is_part: payload == Work::Tile,
        starts_alone: false,
    };
    Task { cost, payload }
}

fn submit(scheduler: &mut Scheduler<Work, ()>, file: u64, patches: usize) {
    (0..patches).for_each(|_| scheduler.submit(file, Priority::Prefetch, task(file, Work::Patch)));
}

/// Starts as many tasks as will start, and returns whether each is to be split.
fn start_all(scheduler: &mut Scheduler<Work, ()>) -> Vec<bool> {
    let should_split =
        |assignment| matches!(assignment, Assignment::Start { should_split: true, .. });
    std::iter::from_fn(|| scheduler.next_assignment()).map(should_split).collect()
}

#[test]
fn a_lone_patch_is_split_but_a_backlog_only_on_slow_storage() {
    for is_storage_slow in [false, true] {
        for (patches, expected) in [(1, true), (1000, is_storage_slow)] {
            let mut scheduler = Scheduler::new(4, 8192, 256 << 20);
            (0..8).for_each(|_| scheduler.record_read(is_storage_slow));
            submit(&mut scheduler, 0, patches);
            let splits = start_all(&mut scheduler);
            assert!(!splits.is_empty() && splits.iter().all(|&is_split| is_split == expected));
        }
    }
}

#[test]
fn the_parts_of_split_patches_start_before_later_patches_as_a_window_grows() {
    let mut scheduler = Scheduler::new(4, 8192, 256 << 20);
    (0..8).for_each(|_| scheduler.record_read(true));
    submit(&mut scheduler, 0, 200);
    let (mut running, mut waiting_tiles, mut patches) = (VecDeque::new(), 0, 0);
    while !scheduler.is_idle() {
        while let Some(Assignment::Start { batch, tasks, .. }) = scheduler.next_assignment() {
            running.push_back(batch);
            if tasks[0] == Work::Tile {
                waiting_tiles -= 1;
                continue;
            }
            assert_eq!(waiting_tiles, 0);
            (0..7).for_each(|_| scheduler.submit(0, Priority::Prefetch, task(0, Work::Tile)));
            (waiting_tiles, patches) = (7, patches + 1);
        }
        scheduler.finish(running.pop_front().unwrap());
    }
    assert_eq!((waiting_tiles, patches), (0, 200));
}

#[test]
fn the_backlog_of_a_hung_file_does_not_stop_other_patches_from_splitting() {
    let mut scheduler = Scheduler::new(32, 8192, 256 << 20);
    submit(&mut scheduler, 0, 1000);
    assert_eq!(start_all(&mut scheduler), [false; 8]);
    submit(&mut scheduler, 1, 1);
    assert_eq!(start_all(&mut scheduler), [true]);
}
