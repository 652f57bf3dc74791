//! Microbenchmarks of each step of a read. Run with `cargo bench -p tilecache-benches`.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use tempfile::TempDir;
use tilecache_client::{Client, ConnectOptions, Patch, ReadOptions};
use tilecache_formats::{ReadProgress, Region, Source, Target, Workspace, synthetic};
use tilecache_protocol::TileKey;
use tilecache_protocol::arena::{Arena, ArenaWriter};
use tilecache_protocol::mailbox::Mailbox;
use tilecache_protocol::settings::DaemonSettings;
use tilecache_protocol::slot::SlotContents;
use tilecache_server::{Config, Server};

fn slide() -> (TempDir, std::path::PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("slide.svs");
    synthetic::write_slide(&path, 4000, 0).unwrap();
    (folder, path)
}

fn decode(criterion: &mut Criterion) {
    let (_folder, path) = slide();
    let source = Source::open(&path).unwrap();
    let mut workspace = Workspace::default();
    let mut progress = ReadProgress::default();
    let mut pixels = vec![0; 240 * 240 * 3];
    for (name, start, end) in
        [("whole", 0, 240), ("first quarter", 0, 120), ("last quarter", 120, 240)]
    {
        let region = Region { start: [start, start, 0], end: [end, end, 1], ..Region::default() };
        let plan = source.plan(&region, &mut progress).unwrap();
        let fetched = source.fetch(&plan).unwrap();
        let mut target = Target::new(&mut pixels, region, 3);
        criterion.bench_function(&format!("decode/{name}"), |bencher| {
            bencher.iter(|| {
                source.decode(&plan, &fetched, &mut progress, &mut workspace, &mut target).unwrap()
            });
        });
    }
}

fn lookup(criterion: &mut Criterion) {
    const SLOTS: u32 = 5000;
    let memory = Arena::bytes_for(SLOTS as usize) as u64;
    let arena = ArenaWriter::create(DaemonSettings {
        memory,
        threads: 1,
        has_fixed_threads: true,
        file_memory: 0,
    })
    .unwrap();
    let key = |at: u32| TileKey { position: [at % 100, at / 100, 0], ..TileKey::default() };
    for slot in 0..SLOTS {
        let contents = SlotContents { key: key(slot), ..SlotContents::default() };
        arena.begin_write(slot).unwrap().publish(&contents);
        arena.index().insert(contents.key.digest(), slot);
    }
    for (name, first) in [("lookup/hit", 0), ("lookup/miss", SLOTS)] {
        let mut keys = (first..first + SLOTS).map(key).cycle();
        criterion
            .bench_function(name, |bencher| bencher.iter(|| arena.find(&keys.next().unwrap())));
    }
}

fn stitch(criterion: &mut Criterion) {
    let (_folder, path) = slide();
    let server = Server::bind(Config::private()).unwrap().spawn().unwrap();
    let mut options = ConnectOptions::from_env().unwrap();
    options.address = server.address().clone();
    let client = Client::connect(options).unwrap();
    let slide = client.open(&path).unwrap();
    client.warm(&Patch::new(&slide, [0, 0]), &ReadOptions::new([4000, 4000])).unwrap();
    let mut patches = (0..).map(|n: i64| Patch::new(&slide, [n * 613 % 3776, n * 1409 % 3767]));
    let options = ReadOptions::new([224, 224]);
    let mut out = vec![0; 224 * 224 * 3];
    criterion.bench_function("stitch/224 px patch", |bencher| {
        bencher.iter(|| client.read_into(&patches.next().unwrap(), &options, &mut out).unwrap());
    });
}

fn ring(criterion: &mut Criterion) {
    let (mailbox, _descriptor) = Mailbox::create().unwrap();
    let ring = mailbox.requests();
    let mut head = 0;
    let mut tail = 0;
    criterion.bench_function("ring/one request", |bencher| {
        bencher.iter(|| {
            black_box(ring.push(&mut head, [1; 6]) & ring.publish(head));
            black_box(ring.peek(tail).unwrap());
            ring.consume(&mut tail);
        });
    });
}

criterion_group!(parts, decode, lookup, stitch, ring);
criterion_main!(parts);
