//! When a patch's task is split. The `simulation` tests the rest of the scheduler.

use super::{Assignment, FetchMode, Priority, Prunable, Scheduler, Task, TaskCost};

struct Patch;

impl Prunable for Patch {
    fn is_needed(&self) -> bool {
        true
    }
}

fn submit(scheduler: &mut Scheduler<Patch, ()>, file: u64, patches: usize) {
    let cost = TaskCost {
        file,
        device: file,
        mode: FetchMode::Local,
        stored_bytes: 160_000,
        working_bytes: 400_000,
        parts: 8,
        starts_alone: false,
    };
    for _ in 0..patches {
        scheduler.submit(file, Priority::Prefetch, Task { cost, payload: Patch });
    }
}

/// Starts as many tasks as will start, and returns whether each is to be split.
fn start_all(scheduler: &mut Scheduler<Patch, ()>) -> Vec<bool> {
    let should_split =
        |assignment| matches!(assignment, Assignment::Start { should_split: true, .. });
    std::iter::from_fn(|| scheduler.next_assignment()).map(should_split).collect()
}

#[test]
fn a_lone_patch_is_split_but_a_backlog_is_not() {
    for is_storage_slow in [false, true] {
        for (patches, expected) in [(1, true), (1000, false)] {
            let mut scheduler = Scheduler::new(4, 8192, 256 << 20);
            (0..8).for_each(|_| scheduler.record_read(is_storage_slow));
            submit(&mut scheduler, 0, patches);
            let splits = start_all(&mut scheduler);
            assert!(!splits.is_empty() && splits.iter().all(|&is_split| is_split == expected));
        }
    }
}

#[test]
fn the_backlog_of_a_hung_file_does_not_stop_other_patches_from_splitting() {
    let mut scheduler = Scheduler::new(32, 8192, 256 << 20);
    submit(&mut scheduler, 0, 1000);
    assert_eq!(start_all(&mut scheduler), [false; 8]);
    submit(&mut scheduler, 1, 1);
    assert_eq!(start_all(&mut scheduler), [true]);
}
