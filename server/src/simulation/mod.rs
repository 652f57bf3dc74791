//! Seeded runs of the scheduler on machines that CI does not have. Every run checks the invariants
//! and the bound on bytes as it goes, and that each ask is answered once.

mod world;

use fastrand::Rng;

use self::world::{Client, Habit, MILLISECOND, Machine, SECOND, Storage, World};

const NODE: Machine = Machine { permits: 128, threads: 8192, bytes: 256 << 20 };
const LAPTOP: Machine = Machine { permits: 2, threads: 8192, bytes: 192 << 20 };

/// A DataLoader's worker, on a cohort of JPEG 2000 slides.
const WORKER: Habit = Habit {
    batch: 64,
    looks_ahead: false,
    files: (0, 1000),
    tiles: 100_000,
    device: 0,
    storage: Storage::Fast,
    stored_bytes: 20_000,
    working_bytes: 400_000,
    decode: 4 * MILLISECOND,
    lifetime: None,
};
const SLOW_WORKER: Habit = Habit { storage: Storage::Slow(10 * MILLISECOND), ..WORKER };
const STUCK_WORKER: Habit = Habit {
    files: (1000, 100_000),
    storage: Storage::Stalled,
    lifetime: Some(SECOND / 2),
    ..WORKER
};

fn assert_fair(clients: &[Client]) {
    let served = || clients.iter().map(|client| client.served);
    let least = served().min().unwrap();
    let most = served().max().unwrap();
    assert!(least > 0 && most * 4 <= least * 5, "they got from {least} to {most} tiles");
}

fn busy_share(world: &World, machine: Machine, duration: u64) -> f64 {
    world.busy as f64 / (machine.permits as u64 * duration) as f64
}

#[test]
fn every_core_decodes_and_a_large_batch_earns_no_larger_share() {
    // A client misses turns while its last tiles decode, which counts for little in long batches.
    let mut habits = vec![Habit { batch: 256, ..WORKER }; 64];
    habits[0].batch = 4096;
    let world = World::run(1, NODE, habits, 2 * SECOND);
    assert_fair(&world.clients);
    assert!(busy_share(&world, NODE, 2 * SECOND) > 0.98);
    assert_eq!((world.most_decoding, world.most_threads), (128, 128));
}

#[test]
fn slow_storage_gets_threads_enough_to_keep_the_cores_busy() {
    let world = World::run(2, NODE, vec![SLOW_WORKER; 64], 2 * SECOND);
    assert_fair(&world.clients);
    assert!(busy_share(&world, NODE, 2 * SECOND) > 0.9);
}

#[test]
fn one_file_can_feed_every_core() {
    let world = World::run(3, NODE, vec![Habit { files: (0, 1), ..WORKER }; 64], 2 * SECOND);
    assert_fair(&world.clients);
    assert!(busy_share(&world, NODE, 2 * SECOND) > 0.9);
}

#[test]
fn a_demand_does_not_wait_behind_its_own_prefetch() {
    let mut habits = vec![Habit { batch: 32, ..SLOW_WORKER }; 5];
    habits[0].looks_ahead = true;
    let world = World::run(4, LAPTOP, habits, 20 * SECOND);
    assert_fair(&world.clients);
    assert!(world.clients[0].longest_wait < 2 * world.clients[1].longest_wait);
}

#[test]
fn hundreds_of_stalled_files_leave_their_device_going() {
    let mut habits = vec![WORKER; 64];
    habits[60..].fill(STUCK_WORKER);
    let world = World::run(5, NODE, habits, 3 * SECOND);
    assert_fair(&world.clients[..60]);
    assert!(world.most_threads > 1000 && busy_share(&world, NODE, 3 * SECOND) > 0.9);
}

#[test]
fn a_dead_device_never_takes_all_threads() {
    let machine = Machine { threads: 256, ..LAPTOP };
    let mut habits = vec![Habit { device: 1, ..STUCK_WORKER }; 64];
    habits[..2].fill(WORKER);
    let world = World::run(6, machine, habits, 30 * SECOND);
    assert_fair(&world.clients[..2]);
    assert!(world.most_threads <= 256 && busy_share(&world, machine, 30 * SECOND) > 0.9);
}

#[test]
fn large_and_small_jobs_do_not_starve_each_other() {
    let mut habits = vec![WORKER; 64];
    for (at, mebibytes) in [(0, 50), (1, 600)] {
        let files = (2000 + 100 * at as u64, 100);
        habits[at] = Habit {
            batch: 2,
            files,
            working_bytes: mebibytes << 20,
            decode: 50 * MILLISECOND,
            ..WORKER
        };
    }
    let world = World::run(7, NODE, habits, 2 * SECOND);
    assert!(world.clients.iter().all(|client| client.served > 0 && client.longest_wait < SECOND));
}

/// Chunks that are whole volumes or single strips.
const HEAVY_WORKER: Habit = Habit {
    batch: 8,
    stored_bytes: 32 << 20,
    working_bytes: 64 << 20,
    decode: 100 * MILLISECOND,
    ..WORKER
};

#[test]
fn storage_that_is_slow_enough_to_look_stalled_does_not_lift_the_bound() {
    let habit = Habit { storage: Storage::Slow(3 * SECOND), batch: 1, ..HEAVY_WORKER };
    let world = World::run(8, NODE, vec![habit; 64], 20 * SECOND);
    assert!(world.clients.iter().any(|client| client.served > 0));
    assert!(world.most_stored <= NODE.bytes * 3 / 2, "{} MiB", world.most_stored >> 20);
}

#[test]
fn heavy_jobs_that_hang_delay_others_only_on_their_device_and_not_for_ever() {
    let hung = Habit { files: (1000, 3), storage: Storage::Stalled, ..HEAVY_WORKER };
    let elsewhere = Habit { files: (2000, 100), device: 1, batch: 2, ..HEAVY_WORKER };
    let beside = Habit { files: (3000, 100), batch: 2, ..HEAVY_WORKER };
    let world = World::run(
        9,
        NODE,
        vec![hung, Habit { batch: 4, ..WORKER }, elsewhere, beside],
        30 * SECOND,
    );
    let waits: Vec<_> = world.clients.iter().map(|client| client.longest_wait).collect();
    assert!(waits[1] < SECOND / 2 && waits[2] < 2 * SECOND && waits[3] < 12 * SECOND, "{waits:?}");
}

const REMOTE_WORKER: Habit = Habit { storage: Storage::Remote(30 * MILLISECOND), ..WORKER };

#[test]
fn a_server_keeps_the_cores_busy_with_a_request_a_row_and_few_threads() {
    let world = World::run(10, NODE, vec![REMOTE_WORKER; 64], 2 * SECOND);
    assert_fair(&world.clients);
    assert!(busy_share(&world, NODE, 2 * SECOND) > 0.9);
    assert!(world.most_threads <= 2 * NODE.permits, "{} threads", world.most_threads);
    let tiles: u64 = world.clients.iter().map(|client| client.served + 64).sum();
    assert!(world.requests * 2 <= tiles + tiles / 100);
}

#[test]
fn a_slow_host_takes_bounded_bytes_and_stops_no_other() {
    let storage = Storage::Remote(20 * SECOND);
    let slow = Habit { files: (1000, 1000), device: 1, storage, batch: 4096, ..WORKER };
    let mut habits = vec![slow; 8];
    habits[..2].fill(REMOTE_WORKER);
    let world = World::run(11, LAPTOP, habits, 5 * SECOND);
    assert!(world.clients[..2].iter().all(|client| client.longest_wait < SECOND));
    assert!(busy_share(&world, LAPTOP, 5 * SECOND) > 0.9);
    assert!(world.most_stored <= 64 << 20, "{} MiB", world.most_stored >> 20);
}

/// Few files and tiles, so that asks meet. A file's storage and size follow from its number.
fn random_habit(rng: &mut Rng) -> Habit {
    let kind = rng.u64(..12);
    Habit {
        batch: rng.usize(1..24),
        looks_ahead: rng.bool(),
        files: (kind * 10, rng.u64(1..10)),
        tiles: rng.u32(1..50),
        device: kind % 2,
        storage: match kind % 4 {
            0 => Storage::Stalled,
            1 => Storage::Slow(rng.u64(1..300) * MILLISECOND),
            2 => Storage::Remote(rng.u64(1..300) * MILLISECOND),
            _ => Storage::Fast,
        },
        stored_bytes: [20_000, 1 << 20, 30 << 20][kind as usize % 3],
        working_bytes: [300_000, 20 << 20, 900 << 20][kind as usize % 3],
        decode: rng.u64(1..20) * MILLISECOND,
        lifetime: [None, Some(rng.u64(20..600) * MILLISECOND)][rng.usize(..2)],
    }
}

#[test]
fn any_mix_of_storage_sizes_and_deaths_keeps_the_invariants_and_ends() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let is_node = seed % 20 == 0;
        let small =
            Machine { permits: rng.usize(1..5), threads: rng.usize(4..64), bytes: 32 << 20 };
        let clients = if is_node { 64 } else { rng.usize(1..8) };
        let habits = (0..clients).map(|_| random_habit(&mut rng)).collect();
        World::run(seed, if is_node { NODE } else { small }, habits, SECOND);
    }
}
