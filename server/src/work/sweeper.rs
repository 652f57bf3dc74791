//! Periodically closes deleted files, which frees their disk space, and drops the tiles of changed
//! files. Storage may stall, so each device is checked on a thread of its own.
//!
//! On a network mount each check can be a request, so the checks pause while nobody reads. A change
//! that is made on this machine ends the pause, through inotify. For other changes, a client that
//! finds a pause in the arena rings its doorbell, and waits for one more sweep.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tilecache_protocol::fork::CloseOnFork;

use super::shared::Shared;
use crate::images::{Image, OpenFileRef};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// The checks pause once the daemon has not been used for this long.
const PAUSE_AFTER: Duration = Duration::from_secs(5);

/// Reports writes to the open files, and their deletion, which changes their link count.
type Watch = Arc<CloseOnFork<Inotify>>;

/// Ends a pause when the last device's sweep drops it.
struct PauseEnd(Arc<Shared>, u64);

impl Drop for PauseEnd {
    fn drop(&mut self) {
        self.0.store.arena.end_pause(self.1);
    }
}

#[derive(Default)]
struct DeviceSweep {
    open_files: Vec<OpenFileRef>,
    stale: Vec<Arc<Image>>,
}

impl DeviceSweep {
    fn run(mut self, shared: &Shared, watch: Option<Watch>) {
        for OpenFileRef { image: id, source, .. } in self.open_files {
            let Some(source) = source.upgrade() else { continue };
            let files = source.files();
            if let Some(watch) = watch.as_ref().filter(|_| files.profile().is_file_system) {
                let changes = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_ATTRIB;
                files.open_paths().for_each(|path| _ = watch.add_watch(path, changes));
            }
            // An unlinked file stays open while a path such as `/proc/PID/fd/3` still leads to it.
            if files.check_unchanged().is_err() || (files.is_gone() && files.check_paths().is_err())
            {
                self.stale.extend(shared.images.get(id));
                shared.images.forget(id);
            }
        }
        // The tiles of a deleted file stay cached, since they can hide no newer pixels.
        let replaced = self
            .stale
            .iter()
            .filter(|image| !image.profile.is_file_system || image.path().exists());
        let replaced: HashSet<u64> = replaced.map(|image| image.id).collect();
        if !replaced.is_empty() {
            shared.store.drop_tiles(|image| replaced.contains(&image));
        }
    }
}

pub struct FileSweeper {
    shared: Arc<Shared>,
    last_sweep: Instant,
    last_use: Instant,
    /// A token for each device that is being swept. The sweeping thread owns the strong reference.
    running: HashMap<u64, Weak<()>>,
    is_paused: bool,
    /// The number of the latest pause.
    pauses: u64,
    /// `Some` during a pause, unless the user has run out of inotify instances.
    watch: Option<Watch>,
}

impl FileSweeper {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (now, running) = (Instant::now(), HashMap::new());
        Self {
            shared,
            last_sweep: now,
            last_use: now,
            running,
            is_paused: false,
            pauses: 0,
            watch: None,
        }
    }

    /// Notes that a client has read or opened something, which ends a pause.
    pub fn note_use(&mut self, now: Instant) {
        self.last_use = now;
        if std::mem::take(&mut self.is_paused) {
            let watch = self.watch.take();
            self.sweep(now, Some(Arc::new(PauseEnd(self.shared.clone(), self.pauses))));
            // Closing an inotify instance blocks for some milliseconds.
            let _ = self.shared.spawn("tilecache-sweep", move || drop(watch));
        }
    }

    pub fn tick(&mut self, now: Instant) {
        if self.watch.as_ref().is_some_and(|watch| watch.read_events().is_ok()) {
            self.note_use(now);
        }
        if now < self.last_sweep + SWEEP_INTERVAL {
            return;
        }
        if self.is_paused {
            return self.sweep_files(now, Vec::new(), None);
        }
        // The sweep that should have ended the last pause may have stalled.
        self.shared.store.arena.end_pause(self.pauses);
        if now >= self.last_use + PAUSE_AFTER {
            (self.is_paused, self.pauses) = (true, self.pauses + 1);
            self.shared.store.arena.begin_pause(self.pauses);
            let create = || Ok(Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?);
            self.watch = CloseOnFork::create(create).ok().map(Arc::new);
        }
        self.sweep(now, None);
    }

    fn sweep(&mut self, now: Instant, pause_end: Option<Arc<PauseEnd>>) {
        self.sweep_files(now, self.shared.images.open_files.list(), pause_end);
    }

    /// Checks `files`, and drops the tiles of the images that are already known to be stale.
    fn sweep_files(&mut self, now: Instant, files: Vec<OpenFileRef>, end: Option<Arc<PauseEnd>>) {
        self.last_sweep = now;
        self.running.retain(|_, token| token.strong_count() > 0);
        let mut sweeps = HashMap::<u64, DeviceSweep>::new();
        for file in files {
            sweeps.entry(file.device).or_default().open_files.push(file);
        }
        let stale = &self.shared.stale_images;
        for image in (0..stale.len()).filter_map(|_| stale.pop()) {
            match image.identity.device {
                busy if self.running.contains_key(&busy) => stale.push(image),
                device => sweeps.entry(device).or_default().stale.push(image),
            }
        }
        sweeps.retain(|device, _| !self.running.contains_key(device));
        for (device, sweep) in sweeps {
            let token = Arc::new(());
            self.running.insert(device, Arc::downgrade(&token));
            let (shared, watch, end) = (self.shared.clone(), self.watch.clone(), end.clone());
            // If no thread can be spawned, the next sweep checks the open files again.
            let _ = self.shared.spawn("tilecache-sweep", move || {
                sweep.run(&shared, watch);
                drop((token, end));
            });
        }
    }
}
