//! Periodically closes deleted files, which frees their disk space, and drops the tiles of changed
//! files. Storage may stall, so each device is checked on a thread of its own.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::shared::Shared;
use crate::images::{Image, OpenFileRef};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
struct DeviceSweep {
    open_files: Vec<OpenFileRef>,
    stale: Vec<Arc<Image>>,
}

impl DeviceSweep {
    fn run(mut self, shared: &Shared) {
        for OpenFileRef { image: id, source, .. } in self.open_files {
            let Some(source) = source.upgrade() else { continue };
            let files = source.files();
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
    last_sweep: Instant,
    /// A token for each device that is being swept. The sweeping thread owns the strong reference.
    running: HashMap<u64, Weak<()>>,
}

impl FileSweeper {
    pub fn new() -> Self {
        Self { last_sweep: Instant::now(), running: HashMap::new() }
    }

    pub fn tick(&mut self, shared: &Arc<Shared>, now: Instant) {
        if now < self.last_sweep + SWEEP_INTERVAL {
            return;
        }
        self.last_sweep = now;
        self.running.retain(|_, token| token.strong_count() > 0);
        let mut sweeps = HashMap::<u64, DeviceSweep>::new();
        for file in shared.images.open_files.list() {
            sweeps.entry(file.device).or_default().open_files.push(file);
        }
        let stale = &shared.stale_images;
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
            let for_thread = shared.clone();
            // If no thread can be spawned, the next sweep checks the open files again.
            let _ = shared.spawn("tilecache-sweep", move || {
                sweep.run(&for_thread);
                drop(token);
            });
        }
    }
}
