//! Seeded simulations of the scheduler, on machines that CI does not have. Each one checks the
//! invariants and the memory budget as it goes, and that every request is answered exactly once.

mod simulator;

use fastrand::Rng;

use self::simulator::{Client, MILLISECOND, Machine, SECOND, Simulator, Storage, Workload};

const NODE: Machine = Machine { permits: 128, threads: 8192, bytes: 256 << 20 };
const LAPTOP: Machine = Machine { permits: 2, threads: 8192, bytes: 192 << 20 };

/// A DataLoader worker process that reads a cohort of JPEG 2000 slides.
const LOADER: Workload = Workload {
    batch: 64,
    prefetches: false,
    files: (0, 1000),
    tiles: 100_000,
    device: 0,
    storage: Storage::Fast,
    stored_bytes: 20_000,
    working_bytes: 400_000,
    decode_time: 4 * MILLISECOND,
    lifetime: None,
};
const SLOW_LOADER: Workload = Workload { storage: Storage::Slow(10 * MILLISECOND), ..LOADER };
const STALLED_LOADER: Workload = Workload {
    files: (1000, 100_000),
    storage: Storage::Stalled,
    lifetime: Some(SECOND / 2),
    ..LOADER
};

fn assert_fair(clients: &[Client]) {
    let served = || clients.iter().map(|client| client.served);
    let min = served().min().unwrap();
    let max = served().max().unwrap();
    assert!(min > 0 && max * 4 <= min * 5, "clients got from {min} to {max} tiles");
}

fn utilisation(sim: &Simulator, machine: Machine, duration: u64) -> f64 {
    sim.busy_time as f64 / (machine.permits as u64 * duration) as f64
}

#[test]
fn every_core_decodes_and_a_large_batch_earns_no_larger_share() {
    // A client has nothing queued while its last tiles decode. Long batches make that gap small.
    let mut workloads = vec![Workload { batch: 256, ..LOADER }; 64];
    workloads[0].batch = 4096;
    let sim = Simulator::run(1, NODE, workloads, 2 * SECOND);
    assert_fair(&sim.clients);
    assert!(utilisation(&sim, NODE, 2 * SECOND) > 0.98);
    assert_eq!((sim.peak_decodes, sim.peak_threads), (128, 128));
}

#[test]
fn slow_storage_gets_enough_threads_to_keep_the_cores_busy() {
    let sim = Simulator::run(2, NODE, vec![SLOW_LOADER; 64], 2 * SECOND);
    assert_fair(&sim.clients);
    assert!(utilisation(&sim, NODE, 2 * SECOND) > 0.9);
}

#[test]
fn one_file_can_feed_every_core() {
    let sim = Simulator::run(3, NODE, vec![Workload { files: (0, 1), ..LOADER }; 64], 2 * SECOND);
    assert_fair(&sim.clients);
    assert!(utilisation(&sim, NODE, 2 * SECOND) > 0.9);
}

#[test]
fn a_demand_does_not_wait_behind_its_own_prefetch() {
    let mut workloads = vec![Workload { batch: 32, ..SLOW_LOADER }; 5];
    workloads[0].prefetches = true;
    let sim = Simulator::run(4, LAPTOP, workloads, 20 * SECOND);
    assert_fair(&sim.clients);
    assert!(sim.clients[0].longest_wait < 2 * sim.clients[1].longest_wait);
}

#[test]
fn hundreds_of_stalled_files_do_not_block_their_device() {
    let mut workloads = vec![LOADER; 64];
    workloads[60..].fill(STALLED_LOADER);
    let sim = Simulator::run(5, NODE, workloads, 3 * SECOND);
    assert_fair(&sim.clients[..60]);
    assert!(sim.peak_threads > 1000 && utilisation(&sim, NODE, 3 * SECOND) > 0.9);
}

#[test]
fn a_dead_device_never_takes_all_threads() {
    let machine = Machine { threads: 256, ..LAPTOP };
    let mut workloads = vec![Workload { device: 1, ..STALLED_LOADER }; 64];
    workloads[..2].fill(LOADER);
    let sim = Simulator::run(6, machine, workloads, 30 * SECOND);
    assert_fair(&sim.clients[..2]);
    assert!(sim.peak_threads <= 256 && utilisation(&sim, machine, 30 * SECOND) > 0.9);
}

#[test]
fn heavy_and_light_tasks_do_not_starve_each_other() {
    let mut workloads = vec![LOADER; 64];
    let heavy = Workload { batch: 2, decode_time: 50 * MILLISECOND, ..LOADER };
    for (index, mebibytes) in [(0, 50), (1, 600)] {
        let files = (2000 + 100 * index as u64, 100);
        workloads[index] = Workload { files, working_bytes: mebibytes << 20, ..heavy };
    }
    let sim = Simulator::run(7, NODE, workloads, 2 * SECOND);
    assert!(sim.clients.iter().all(|client| client.served > 0 && client.longest_wait < SECOND));
}

/// A reader of files whose chunks are whole volumes or single large strips.
const HEAVY_LOADER: Workload = Workload {
    batch: 8,
    stored_bytes: 32 << 20,
    working_bytes: 64 << 20,
    decode_time: 100 * MILLISECOND,
    ..LOADER
};

#[test]
fn memory_stays_bounded_when_slow_storage_looks_stalled() {
    let workload = Workload { storage: Storage::Slow(3 * SECOND), batch: 1, ..HEAVY_LOADER };
    let sim = Simulator::run(8, NODE, vec![workload; 64], 20 * SECOND);
    assert!(sim.clients.iter().any(|client| client.served > 0));
    assert!(sim.peak_stored_bytes <= NODE.bytes * 3 / 2, "{} MiB", sim.peak_stored_bytes >> 20);
}

#[test]
fn hung_heavy_tasks_delay_only_their_own_device_and_not_for_ever() {
    let hung = Workload { files: (1000, 3), storage: Storage::Stalled, ..HEAVY_LOADER };
    let other_device = Workload { files: (2000, 100), device: 1, batch: 2, ..HEAVY_LOADER };
    let same_device = Workload { files: (3000, 100), batch: 2, ..HEAVY_LOADER };
    let workloads = vec![hung, Workload { batch: 4, ..LOADER }, other_device, same_device];
    let sim = Simulator::run(9, NODE, workloads, 30 * SECOND);
    let waits: Vec<_> = sim.clients.iter().map(|client| client.longest_wait).collect();
    assert!(waits[1] < SECOND / 2 && waits[2] < 2 * SECOND && waits[3] < 12 * SECOND, "{waits:?}");
}

const REMOTE_LOADER: Workload = Workload { storage: Storage::Remote(30 * MILLISECOND), ..LOADER };

#[test]
fn async_fetches_keep_the_cores_busy_with_one_request_per_row_and_few_threads() {
    let sim = Simulator::run(10, NODE, vec![REMOTE_LOADER; 64], 2 * SECOND);
    assert_fair(&sim.clients);
    assert!(utilisation(&sim, NODE, 2 * SECOND) > 0.9);
    assert!(sim.peak_threads <= 2 * NODE.permits, "{} threads", sim.peak_threads);
    let tiles: u64 = sim.clients.iter().map(|client| client.served + 64).sum();
    assert!(sim.remote_requests * 2 <= tiles + tiles / 100);
}

#[test]
fn a_slow_host_takes_bounded_memory_and_blocks_no_other_host() {
    let storage = Storage::Remote(20 * SECOND);
    let slow = Workload { files: (1000, 1000), device: 1, storage, batch: 4096, ..LOADER };
    let mut workloads = vec![slow; 8];
    workloads[..2].fill(REMOTE_LOADER);
    let sim = Simulator::run(11, LAPTOP, workloads, 5 * SECOND);
    assert!(sim.clients[..2].iter().all(|client| client.longest_wait < SECOND));
    assert!(utilisation(&sim, LAPTOP, 5 * SECOND) > 0.9);
    assert!(sim.peak_stored_bytes <= 64 << 20, "{} MiB", sim.peak_stored_bytes >> 20);
}

/// A workload with few files and tiles, so that requests coalesce. A file's number determines its
/// storage and chunk size, so that all clients agree on them.
fn random_workload(rng: &mut Rng) -> Workload {
    let kind = rng.u64(..12);
    Workload {
        batch: rng.usize(1..24),
        prefetches: rng.bool(),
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
        decode_time: rng.u64(1..20) * MILLISECOND,
        lifetime: [None, Some(rng.u64(20..600) * MILLISECOND)][rng.usize(..2)],
    }
}

#[test]
fn random_workloads_keep_the_invariants_and_terminate() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let is_node = seed % 20 == 0;
        let small =
            Machine { permits: rng.usize(1..5), threads: rng.usize(4..64), bytes: 32 << 20 };
        let clients = if is_node { 64 } else { rng.usize(1..8) };
        let workloads = (0..clients).map(|_| random_workload(&mut rng)).collect();
        Simulator::run(seed, if is_node { NODE } else { small }, workloads, SECOND);
    }
}
