//! How long the daemon's locks are held for each patch, with 64 clients and a full arena:
//! `cargo bench -p tilecache-benches --bench locks`. The inverse bounds the patches per second.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tilecache_client::{Client, ConnectOptions, Image, Patch, ReadOptions};
use tilecache_formats::synthetic;
use tilecache_server::lock::{PREEMPTED_AFTER, time_locks};
use tilecache_server::{Config, Server};

const CLIENTS: u64 = 64;
const SLIDES: usize = 64;
const SLIDE_SIDE: u32 = 8000;
const BATCH_SIZE: usize = 32;
const DURATION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum ReadMode {
    OnePatch,
    ReadBatch,
    Iterator,
}

fn make_slides(folder: &Path) -> Vec<PathBuf> {
    let paths: Vec<_> = (0..SLIDES).map(|number| folder.join(format!("{number}.svs"))).collect();
    synthetic::write_slide(&paths[0], SLIDE_SIDE, 0).unwrap();
    // `fs::copy` might make a reflink, whose data would not be in the page cache.
    let bytes = std::fs::read(&paths[0]).unwrap();
    for copy in &paths[1..] {
        std::fs::write(copy, &bytes).unwrap();
    }
    paths
}

fn read_until(deadline: Instant, client: &Client, slides: &[Image], mode: ReadMode) {
    let mut rng = fastrand::Rng::new();
    let mut patches = std::iter::repeat_with(|| {
        let location = [(); 2].map(|()| rng.i64(0..i64::from(SLIDE_SIDE) - 224));
        Patch::new(&slides[rng.usize(..slides.len())], location)
    });
    let options = ReadOptions::new([224, 224]);
    let mut out = vec![0; BATCH_SIZE * 224 * 224 * 3];
    if let ReadMode::Iterator = mode {
        let mut batches =
            client.batches(patches.take(50_000).collect(), options, BATCH_SIZE).unwrap();
        while Instant::now() < deadline && batches.next_into(&mut out).unwrap().is_some() {}
        return;
    }
    let count = if let ReadMode::OnePatch = mode { 1 } else { BATCH_SIZE };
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
    let run = |mode| {
        let deadline = Instant::now() + DURATION;
        std::thread::scope(|scope| {
            for client in &clients {
                let slides = &slides;
                scope.spawn(move || read_until(deadline, client, slides, mode));
            }
        });
    };
    let stats = || clients[0].stats().unwrap();
    while stats().evictions == 0 {
        run(ReadMode::ReadBatch);
    }

    println!(
        "Per patch: `locks` taken, and microseconds held. A lock held for over\n\
         {PREEMPTED_AFTER:?} was preempted, and its time counts in `all` but not in `us`.\n\
         Scheduler and Store are one lock each. The other rows are sums: Images has 2 locks,\n\
         Pending 64, Peer one per client, and Other one per pending decode, thread and image."
    );
    for mode in [ReadMode::OnePatch, ReadMode::ReadBatch, ReadMode::Iterator] {
        let before = stats().patches;
        let locks = time_locks(|| run(mode));
        let patches = (stats().patches - before) as f64;
        println!("\n{:<12} {:>6} {:>8} {:>8}", format!("{mode:?}"), "locks", "us", "all");
        for (kind, [normal, preempted]) in locks {
            let microseconds = |time: Duration| time.as_secs_f64() * 1e6 / patches;
            println!(
                "{:<12} {:>6.1} {:>8.2} {:>8.2}",
                format!("{kind:?}"),
                (normal.count + preempted.count) as f64 / patches,
                microseconds(normal.time),
                microseconds(normal.time + preempted.time)
            );
        }
    }
}
