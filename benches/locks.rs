//! How long the daemon's locks are held for each patch, with 64 clients and a full arena:
//! `cargo bench -p tilecache-benches --bench locks`. One over that time bounds a machine's rate.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tilecache_client::{Client, ConnectOptions, Image, Patch, ReadOptions};
use tilecache_formats::synthetic;
use tilecache_server::lock::{PREEMPTED, time_locks};
use tilecache_server::{Config, Server};

const CLIENTS: u64 = 64;
const SLIDES: usize = 64;
const SIDE: u32 = 8000;
const BATCH: usize = 32;
const DURATION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Calls {
    OneByOne,
    Batches,
    LookingAhead,
}

fn make_slides(folder: &Path) -> Vec<PathBuf> {
    let paths: Vec<_> = (0..SLIDES).map(|number| folder.join(format!("{number}.svs"))).collect();
    synthetic::write_slide(&paths[0], SIDE, 0).unwrap();
    // Written out, since a copy might share its blocks and so be missing from the page cache.
    let bytes = std::fs::read(&paths[0]).unwrap();
    for copy in &paths[1..] {
        std::fs::write(copy, &bytes).unwrap();
    }
    paths
}

fn read_until(deadline: Instant, client: &Client, slides: &[Image], calls: Calls) {
    let mut rng = fastrand::Rng::new();
    let mut patches = std::iter::repeat_with(|| {
        let location = [(); 2].map(|()| rng.i64(0..i64::from(SIDE) - 224));
        Patch::new(&slides[rng.usize(..slides.len())], location)
    });
    let options = ReadOptions::new([224, 224]);
    let mut out = vec![0; BATCH * 224 * 224 * 3];
    if let Calls::LookingAhead = calls {
        let mut batches = client.batches(patches.take(50_000).collect(), options, BATCH).unwrap();
        while Instant::now() < deadline && batches.next_into(&mut out).unwrap().is_some() {}
        return;
    }
    let count = if let Calls::OneByOne = calls { 1 } else { BATCH };
    while Instant::now() < deadline {
        let batch: Vec<_> = patches.by_ref().take(count).collect();
        client.read_batch(&batch, &options, &mut out).unwrap();
    }
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::bind(Config::private()).unwrap().spawn().unwrap();
    let mut options = ConnectOptions::from_env().unwrap();
    options.address = server.address().clone();
    let connect = || Client::connect(options.clone()).unwrap();
    let clients: Vec<_> = (0..CLIENTS).map(|_| connect()).collect();
    let open = |path| clients[0].open(path).unwrap();
    let slides: Vec<_> = make_slides(folder.path()).iter().map(open).collect();
    let run = |calls| {
        let deadline = Instant::now() + DURATION;
        std::thread::scope(|scope| {
            for client in &clients {
                let slides = &slides;
                scope.spawn(move || read_until(deadline, client, slides, calls));
            }
        });
    };
    let stats = || clients[0].stats().unwrap();
    while stats().evictions == 0 {
        run(Calls::Batches);
    }

    println!(
        "For each patch. A hold of over {PREEMPTED:?} has lost its CPU, and counts only in `all`.\n\
         Scheduler and Store are one lock each. The others are sums: Images of two locks, Units of\n\
         64 shards, Peer of one for each client, and Other of one for each unit, thread and image."
    );
    for calls in [Calls::OneByOne, Calls::Batches, Calls::LookingAhead] {
        let before = stats().patches;
        let locks = time_locks(|| run(calls));
        let patches = (stats().patches - before) as f64;
        println!("\n{:<12} {:>6} {:>8} {:>8}", format!("{calls:?}"), "holds", "us", "all");
        for (kind, [usual, preempted]) in locks {
            let microseconds = |time: Duration| time.as_secs_f64() * 1e6 / patches;
            println!(
                "{:<12} {:>6.1} {:>8.2} {:>8.2}",
                format!("{kind:?}"),
                (usual.count + preempted.count) as f64 / patches,
                microseconds(usual.time),
                microseconds(usual.time + preempted.time)
            );
        }
    }
}
