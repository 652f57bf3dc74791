//! Model-checks the seqlock, the index and the SPSC ring with loom, which explores thread
//! interleavings and memory reorderings. Build with `RUSTFLAGS="--cfg loom"`.
//! `tests/daemon/test_orderings.py` checks that each model fails when an ordering is weakened.
#![cfg(loom)]

use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::Ordering::Relaxed;
use loom::thread;
use tilecache_protocol::TileKey;
use tilecache_protocol::index::Index;
use tilecache_protocol::ring::Ring;
use tilecache_protocol::slot::{HEADER_WORDS, SlotContents, SlotHeader};

fn words(count: usize) -> Vec<AtomicU64> {
    (0..count).map(|_| AtomicU64::new(0)).collect()
}

/// A slot header, and one word that stands in for the slot's pixels.
#[derive(Default)]
struct Slot {
    header: [AtomicU64; HEADER_WORDS],
    pixels: AtomicU64,
}

impl Slot {
    fn write(&self, image: u64) {
        let header = SlotHeader(&self.header);
        assert!(header.begin_write());
        self.pixels.store(image, Relaxed);
        let key = TileKey { image, ..TileKey::default() };
        header.publish(&SlotContents { key, ..SlotContents::default() });
    }

    /// Returns the header's image id and the pixel word, if the seqlock's generation check passes.
    fn read(&self) -> Option<(u64, u64)> {
        let header = SlotHeader(&self.header);
        let (generation, contents) = header.begin_read()?;
        let pixels = self.pixels.load(Relaxed);
        header.is_unchanged(generation).then_some((contents.key.image, pixels))
    }
}

/// Checks a model with at most two preemptions by default, since more would take minutes. Each load
/// can still see every stale value that the memory model allows.
fn model(run: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(2));
    builder.check(run);
}

/// Runs `writer` on this thread, concurrently with `reader` on another.
fn race<T: 'static>(shared: T, writer: fn(&T), reader: fn(&T)) -> Arc<T> {
    let shared = Arc::new(shared);
    let for_reader = shared.clone();
    let thread = thread::spawn(move || reader(&for_reader));
    writer(&shared);
    thread.join().unwrap();
    shared
}

#[test]
fn a_read_that_passes_the_generation_check_is_not_torn() {
    model(|| {
        let slot = Slot::default();
        slot.write(1);
        let check = |slot: &Slot| assert!(slot.read().is_none_or(|(key, pixels)| key == pixels));
        race(slot, |slot| slot.write(2), check);
    });
}

#[test]
fn the_index_leads_only_to_published_slots_even_while_entries_move() {
    model(|| {
        let shared = (words(4), Slot::default());
        Index(&shared.0).insert(4, 9);
        let write = |(index, slot): &(Vec<AtomicU64>, Slot)| {
            slot.write(7);
            Index(index).insert(0, 1);
            Index(index).remove(4, 9);
        };
        race(shared, write, |(index, slot)| {
            if let Some(found) = Index(index).candidates(0).next() {
                assert_eq!((found, slot.read()), (1, Some((7, 7))));
            }
        });
    });
}

#[test]
fn a_ring_delivers_whole_entries_in_order_as_it_wraps() {
    model(|| {
        let produce = |words: &Vec<AtomicU64>| {
            let (ring, mut cursor) = (Ring::<2>(words), 0);
            for value in 1..=2 {
                ring.push(&mut cursor, [value; 2]);
                let _ = ring.publish(cursor);
            }
        };
        race(words(Ring::<2>::words(1)), produce, |words| {
            let (ring, mut cursor) = (Ring::<2>(words), 0);
            while let Some(entry) = ring.peek(cursor).unwrap() {
                ring.consume(&mut cursor);
                assert_eq!(entry, [cursor; 2]);
            }
        });
    });
}

#[test]
fn a_consumer_that_sleeps_is_woken() {
    model(|| {
        let produce = |(words, [_, woken]): &(Vec<AtomicU64>, [AtomicU64; 2])| {
            let (ring, mut cursor) = (Ring::<1>(words), 0);
            assert!(ring.push(&mut cursor, [1]));
            woken.store(ring.publish(cursor).into(), Relaxed);
        };
        let shared = (words(Ring::<1>::words(1)), Default::default());
        let shared = race(shared, produce, |(words, [asleep, _])| {
            asleep.store(Ring::<1>(words).prepare_to_sleep(1).into(), Relaxed);
        });
        let [asleep, woken] = &shared.1;
        assert!(asleep.load(Relaxed) <= woken.load(Relaxed));
    });
}
