//! What the daemon does serially for each patch, with a full arena and 8 ranks of 8 workers: how
//! long its locks are held, and its session thread runs. The inverse bounds the patches per second
//! on any number of cores. Run with `cargo bench -p tilecache-benches --bench locks`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tilecache_client::{Client, ConnectOptions, Image, Patch, ReadOptions};
use tilecache_formats::synthetic;
use tilecache_server::lock::LockKind::{
    self, Images, Other, Peer, Pending, Scheduler, Session, Store,
};
use tilecache_server::lock::{PREEMPTED_AFTER, time_locks};
use tilecache_server::{Config, Server};

const CLIENTS: usize = 64;
/// A rank has one iterator in place of its workers.
const RANKS: usize = 8;
const SLIDES: usize = 64;
const SLIDE_SIDE: u32 = 8000;
/// What a 224 px patch at 20x reads of a 40x slide: about 8 tiles.
const PATCH_SIDE: u32 = 448;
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
        let location = [(); 2].map(|()| rng.i64(0..i64::from(SLIDE_SIDE - PATCH_SIDE)));
        Patch::new(&slides[rng.usize(..slides.len())], location)
    });
    let options = ReadOptions::new([PATCH_SIDE; 2]);
    let mut out = vec![0; BATCH_SIZE * PATCH_SIDE.pow(2) as usize * 3];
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

/// The CPU time that the daemon's session thread has used, in the kernel too.
fn session_time() -> Duration {
    let read = |thread: &Path, name| std::fs::read_to_string(thread.join(name)).unwrap_or_default();
    let mut threads = std::fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
    let session = threads.find(|thread| read(thread, "comm") == "tilecache\n").unwrap();
    Duration::from_nanos(read(&session, "schedstat").split(' ').next().unwrap().parse().unwrap())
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
            let count = if let ReadMode::Iterator = mode { RANKS } else { CLIENTS };
            for client in &clients[..count] {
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
         Pending 64, Peer one per client, and Other one per pending decode, thread and image.\n\
         Session is the session thread's work on requests. Its whole CPU time adds its timer, and\n\
         falling asleep and waking, which it does less often the busier it is."
    );
    for mode in [ReadMode::OnePatch, ReadMode::ReadBatch, ReadMode::Iterator] {
        println!("\n{:<12} {:>6} {:>8} {:>8}", format!("{mode:?}"), "locks", "us", "all");
        // Prints the times of `kinds` in one run, and returns the session thread's whole CPU time.
        let measure = |kinds: &[LockKind]| {
            let (before, started) = (stats().patches, session_time());
            let totals = time_locks(kinds, || run(mode));
            let patches = (stats().patches - before) as f64;
            let microseconds = |time: Duration| time.as_secs_f64() * 1e6 / patches;
            for (kind, [normal, preempted]) in kinds.iter().zip(totals) {
                println!(
                    "{:<12} {:>6.1} {:>8.2} {:>8.2}",
                    format!("{kind:?}"),
                    (normal.count + preempted.count) as f64 / patches,
                    microseconds(normal.time),
                    microseconds(normal.time + preempted.time)
                );
            }
            microseconds(session_time() - started)
        };
        measure(&[Scheduler, Pending, Store, Images, Peer, Other]);
        // Timing the locks would slow the session thread, so that has a run of its own.
        let whole = measure(&[Session]);
        println!("{:<19} {whole:>8.2}", "Its whole CPU time");
    }
}
