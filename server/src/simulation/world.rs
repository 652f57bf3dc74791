//! Clients, threads and storage around a scheduler, on a clock of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;
use tilecache_protocol::TileKey;

use crate::scheduler::{Class, Job, Needs, Reach, RunId, Scheduler, Span, Task, Wanted};
use crate::units::{Ask, Joined, Unit, Units};

/// Times are in microseconds.
pub const MILLISECOND: u64 = 1000;
pub const SECOND: u64 = 1000 * MILLISECOND;
const TICK: u64 = 20 * MILLISECOND;
const STALL: u64 = 12 * TICK;
const WAKE_UP: u64 = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Fast,
    /// A read takes about this long.
    Slow(u64),
    /// Reads come back when the world ends.
    Stalled,
    /// A request takes about this long, and no thread.
    Remote(u64),
}

/// What a client does: it asks for a batch of random tiles, waits for them, and starts again.
#[derive(Clone)]
pub struct Habit {
    pub batch: usize,
    /// It announces each batch while it waits for the one before.
    pub looks_ahead: bool,
    /// Its files are so many, from this number on. Each has `tiles` tiles.
    pub files: (u64, u64),
    pub tiles: u32,
    pub device: u64,
    pub storage: Storage,
    pub stored_bytes: u32,
    pub working_bytes: u32,
    pub decode: u64,
    /// It is killed about this often, and comes back as another peer.
    pub lifetime: Option<u64>,
}

pub struct Client {
    pub habit: Habit,
    /// The demands that were answered, and the longest that a batch took.
    pub served: u64,
    pub longest_wait: u64,
    peer: u64,
    waiting: usize,
    since: u64,
    next_batch: Vec<TileKey>,
}

struct Wish {
    number: u64,
    client: usize,
}

impl Wanted for Wish {
    fn is_wanted(&self) -> bool {
        true
    }
}

/// What the scheduler carries for a job.
struct Listing {
    unit: Arc<Unit<Wish>>,
    client: usize,
    needs: Needs,
}

impl Wanted for Listing {
    fn is_wanted(&self) -> bool {
        self.unit.is_wanted()
    }
}

struct Running {
    units: Vec<Arc<Unit<Wish>>>,
    asks: Vec<Ask<Wish>>,
    needs: Needs,
    habit: Habit,
    has_permit: bool,
    /// `None` once it has its bytes.
    fetching_since: Option<u64>,
    /// It is stalled or away, and its memory does not count.
    is_stalled: bool,
}

enum Event {
    /// A thread that was called arrives.
    Arrive,
    Fetched(RunId),
    Downloaded(RunId),
    Decoded(RunId),
    Death(usize),
    Tick,
}

#[derive(Clone, Copy)]
pub struct Machine {
    pub permits: usize,
    pub threads: usize,
    pub bytes: u64,
}

pub struct World {
    pub clients: Vec<Client>,
    /// The time spent decoding, the most runs that decoded at once, and the most threads.
    pub busy: u64,
    pub most_decoding: usize,
    pub most_threads: usize,
    /// The most bytes that were fetched and not yet decoded, those of stalled runs included.
    pub most_stored: u64,
    /// The runs that went away to a server.
    pub requests: u64,
    scheduler: Scheduler<Listing, ()>,
    units: Units<Wish>,
    machine: Machine,
    rng: Rng,
    now: u64,
    end: u64,
    /// By time, then by number.
    events: BTreeMap<(u64, u64), Event>,
    last_number: u64,
    /// The numbers of the asks that were neither answered nor taken back.
    open_asks: BTreeSet<u64>,
    runs: HashMap<RunId, Running>,
    decoding: usize,
    threads: usize,
}

impl World {
    /// Lets the clients work for `duration`. Then storage recovers, and all must come to an end.
    pub fn run(seed: u64, machine: Machine, habits: Vec<Habit>, duration: u64) -> Self {
        let client = |habit| Client {
            habit,
            served: 0,
            longest_wait: 0,
            peer: 0,
            waiting: 0,
            since: 0,
            next_batch: Vec::new(),
        };
        let mut world = Self {
            clients: habits.into_iter().map(client).collect(),
            busy: 0,
            most_decoding: 0,
            most_threads: 0,
            most_stored: 0,
            requests: 0,
            scheduler: Scheduler::new(machine.permits, machine.threads, machine.bytes),
            units: Units::new(),
            machine,
            rng: Rng::with_seed(seed),
            now: 0,
            end: duration,
            events: BTreeMap::new(),
            last_number: 0,
            open_asks: BTreeSet::new(),
            runs: HashMap::default(),
            decoding: 0,
            threads: 0,
        };
        (0..world.clients.len()).for_each(|client| world.connect(client));
        world.after(0, Event::Tick);
        // A check takes as long as there are jobs, so the more of them, the fewer checks.
        let mut until_check = 0;
        while let Some(((time, _), event)) = world.events.pop_first() {
            assert!(time < duration + 600 * SECOND, "seed {seed}: the jobs never end");
            world.now = time;
            world.handle(event);
            world.call_threads();
            if until_check == 0 {
                world.validate();
                until_check = world.open_asks.len() / 16 * (1 + world.open_asks.len() / 512);
            } else {
                until_check -= 1;
            }
        }
        world.validate();
        assert!(world.open_asks.is_empty(), "seed {seed}: an ask was lost");
        assert_eq!(world.units.count(), 0);
        world
    }

    fn validate(&mut self) {
        self.scheduler.validate();
        let stored = self.runs.values().map(|run| u64::from(run.needs.stored_bytes)).sum();
        self.most_stored = self.most_stored.max(stored);
        let counted = self.runs.values().filter(|run| !run.is_stalled).map(|run| run.needs.bytes());
        // A run that is larger than the bound has only light ones beside it.
        let bytes: u64 = counted.map(|bytes| bytes.min(self.machine.bytes * 7 / 8)).sum();
        assert!(bytes <= self.machine.bytes);
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn after(&mut self, delay: u64, event: Event) {
        let number = self.number();
        self.events.insert((self.now + delay, number), event);
    }

    fn about(&mut self, time: u64) -> u64 {
        self.rng.u64(time / 2..=time * 3 / 2)
    }

    fn call_threads(&mut self) {
        let calls = self.scheduler.call_threads();
        self.threads += calls.spawn;
        self.most_threads = self.most_threads.max(self.threads);
        (0..calls.wake + calls.spawn).for_each(|_| self.after(WAKE_UP, Event::Arrive));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrive => self.take_task(),
            Event::Fetched(id) => self.end_fetch(id),
            Event::Downloaded(id) => self.scheduler.arrive(id, ()),
            Event::Decoded(id) => self.end_decode(id),
            Event::Death(client) => {
                let peer = self.clients[client].peer;
                for listing in self.scheduler.remove_peer(peer) {
                    for ask in self.units.leave(&listing.unit, peer) {
                        assert!(self.open_asks.remove(&ask.what.number));
                    }
                }
                self.connect(client);
            }
            Event::Tick => self.tick(),
        }
    }

    fn connect(&mut self, client: usize) {
        self.clients[client].peer = self.number();
        self.clients[client].next_batch.clear();
        self.ask_for_batch(client);
        if let Some(lifetime) = self.clients[client].habit.lifetime.filter(|_| self.now < self.end)
        {
            let left = self.about(lifetime);
            self.after(left, Event::Death(client));
        }
    }

    fn draw_batch(&mut self, client: usize) -> Vec<TileKey> {
        let Habit { batch, files: (first, count), tiles, storage, .. } = self.clients[client].habit;
        let mut image = 0;
        let mut corner = 0;
        let draw = |number| {
            // Four tiles make a patch.
            if number % 4 == 0 {
                image = first + self.rng.u64(..count);
            }
            let part = number as u32 % 4;
            let is_square = matches!(storage, Storage::Remote(_));
            if part == 0 || !is_square {
                corner = self.rng.u32(..tiles);
            }
            let [x, y] = if is_square { [corner + part % 2, part / 2] } else { [corner, 0] };
            TileKey { image, position: [x, y, 0], ..TileKey::default() }
        };
        (0..batch).map(draw).collect()
    }

    fn ask_for_batch(&mut self, client: usize) {
        if self.now >= self.end {
            return;
        }
        let mut batch = std::mem::take(&mut self.clients[client].next_batch);
        if batch.is_empty() {
            batch = self.draw_batch(client);
        }
        self.clients[client].waiting = batch.len();
        self.clients[client].since = self.now;
        batch.iter().for_each(|&key| self.ask(client, Class::Demand, key));
        if self.clients[client].habit.looks_ahead {
            let next = self.draw_batch(client);
            next.iter().for_each(|&key| self.ask(client, Class::Prefetch, key));
            self.clients[client].next_batch = next;
        }
    }

    fn ask(&mut self, client: usize, class: Class, key: TileKey) {
        let number = self.number();
        let Client {
            habit: Habit { device, storage, stored_bytes, working_bytes, .. }, peer, ..
        } = self.clients[client];
        let is_quick = working_bytes < 1 << 20;
        let [x, y, _] = key.position;
        let needs = Needs {
            file: key.image,
            device,
            reach: match storage {
                Storage::Remote(_) => Reach::Away(Span { row: y.into(), start: x, end: x + 1 }),
                _ => Reach::Local,
            },
            stored_bytes,
            working_bytes,
            is_quick,
            goes_first: !is_quick,
        };
        self.open_asks.insert(number);
        match self.units.join(Some(key), Ask { peer, class, what: Wish { number, client } }) {
            Joined::List(unit) => self.scheduler.submit(
                peer,
                class,
                Job { needs, what: Listing { unit, client, needs } },
            ),
            Joined::Promote(run) => self.scheduler.promote(run),
            Joined::Nothing => {}
        }
    }

    fn take_task(&mut self) {
        match self.scheduler.next() {
            None if self.rng.u8(..) == 0 && self.scheduler.retire_thread() => self.threads -= 1,
            None => {}
            Some(Task::Resume { run, .. }) => self.begin_decode(run),
            Some(Task::Start { run, jobs, has_permit }) => self.begin_fetch(run, &jobs, has_permit),
        }
    }

    fn begin_fetch(&mut self, id: RunId, jobs: &[Listing], has_permit: bool) {
        let needs = jobs.iter().map(|job| job.needs).reduce(|sum, more| sum.with(&more).unwrap());
        let mut run = Running {
            units: Vec::new(),
            asks: Vec::new(),
            needs: needs.unwrap(),
            habit: self.clients[jobs[0].client].habit.clone(),
            has_permit,
            fetching_since: Some(self.now),
            is_stalled: false,
        };
        for Listing { unit, .. } in jobs {
            if let Some(asks) = unit.start(id) {
                run.units.push(unit.clone());
                run.asks.extend(asks);
            }
        }
        if run.units.is_empty() {
            self.scheduler.finish(id);
            return self.after(1, Event::Arrive);
        }
        if run.asks.iter().any(|ask| ask.class == Class::Demand) {
            self.scheduler.promote(id);
        }
        let took = match run.habit.storage {
            Storage::Fast => run.units.len() as u64 * 5,
            Storage::Slow(latency) => run.units.len() as u64 * self.about(latency),
            Storage::Stalled => self.end.saturating_sub(self.now) + self.about(SECOND) / 100,
            Storage::Remote(latency) => return self.go_away(id, run, latency),
        };
        self.after(took, Event::Fetched(id));
        self.runs.insert(id, run);
    }

    fn go_away(&mut self, id: RunId, run: Running, latency: u64) {
        self.runs.insert(id, Running { fetching_since: None, is_stalled: true, ..run });
        self.scheduler.go_away(id);
        self.requests += 1;
        let took = self.about(latency);
        self.after(took, Event::Downloaded(id));
        self.after(5, Event::Arrive);
    }

    fn end_fetch(&mut self, id: RunId) {
        let run = self.runs.get_mut(&id).unwrap();
        run.fetching_since = None;
        self.scheduler.note_read(run.habit.storage != Storage::Fast);
        if run.has_permit && !run.is_stalled {
            return self.begin_decode(id);
        }
        self.scheduler.line_up(id, ());
        self.take_task();
    }

    fn begin_decode(&mut self, id: RunId) {
        let run = self.runs.get_mut(&id).unwrap();
        run.is_stalled = false;
        let usual = run.units.len() as u64 * run.habit.decode;
        let took = self.about(usual);
        self.busy += took.min(self.end.saturating_sub(self.now));
        self.decoding += 1;
        self.most_decoding = self.most_decoding.max(self.decoding);
        self.after(took, Event::Decoded(id));
    }

    fn end_decode(&mut self, id: RunId) {
        self.decoding -= 1;
        let Running { units, mut asks, .. } = self.runs.remove(&id).unwrap();
        asks.extend(units.iter().flat_map(|unit| self.units.end(unit)));
        self.scheduler.finish(id);
        for Ask { peer, class, what } in asks {
            assert!(self.open_asks.remove(&what.number), "an ask was answered twice");
            let client = &mut self.clients[what.client];
            if class == Class::Demand && client.peer == peer {
                client.served += u64::from(self.now < self.end);
                client.waiting -= 1;
                if client.waiting == 0 {
                    client.longest_wait = client.longest_wait.max(self.now - client.since);
                    self.ask_for_batch(what.client);
                }
            }
        }
        self.take_task();
    }

    /// What the probes do.
    fn tick(&mut self) {
        let is_old = |run: &Running| {
            !run.is_stalled && run.fetching_since.is_some_and(|since| since + TICK <= self.now)
        };
        let mut old: Vec<_> = self.runs.iter_mut().filter(|(_, run)| is_old(run)).collect();
        old.sort_by_key(|(id, _)| **id);
        let mut asleep = 0;
        for (&id, run) in old {
            if run.fetching_since.is_some_and(|since| since + STALL <= self.now) {
                run.is_stalled = true;
                self.scheduler.stall(id, run.needs.goes_first && self.rng.bool());
            } else if run.has_permit {
                asleep += 1;
                self.scheduler.note_read(true);
            }
        }
        self.scheduler.tick(asleep);
        if self.now < self.end || !self.scheduler.is_idle() {
            self.after(TICK, Event::Tick);
        }
    }
}
