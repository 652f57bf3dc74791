//! Closes files that were deleted, which frees their space, and drops the tiles of those that have
//! changed. Storage may stall, so each device is checked on a thread of its own.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::shared::Shared;
use crate::images::{Image, Listed};

const ROUND: Duration = Duration::from_secs(2);

/// What there is to check on one device.
#[derive(Default)]
struct Chores {
    open: Vec<Listed>,
    outdated: Vec<Arc<Image>>,
}

impl Chores {
    fn run(mut self, shared: &Shared) {
        for Listed { image: id, source, .. } in self.open {
            let Some(source) = source.upgrade() else { continue };
            let file = source.file();
            // A temporary file that is known by its descriptor never had a name to lose.
            if file.check_unchanged().is_err() || (file.is_deleted() && file.check_path().is_err())
            {
                self.outdated.extend(shared.images.get(id));
                shared.images.forget(id);
            }
        }
        // The tiles of a deleted file stay, since there are no newer pixels that they could hide.
        let replaced =
            self.outdated.iter().filter(|image| image.is_remote || image.path().exists());
        let replaced: HashSet<u64> = replaced.map(|image| image.id).collect();
        if !replaced.is_empty() {
            shared.store.drop_tiles(|image| replaced.contains(&image));
        }
    }
}

pub struct Janitor {
    last_round: Instant,
    /// By device. Each is alive while its thread is.
    at_work: HashMap<u64, Weak<()>>,
}

impl Janitor {
    pub fn new() -> Self {
        Self { last_round: Instant::now(), at_work: HashMap::new() }
    }

    pub fn tick(&mut self, shared: &Arc<Shared>, now: Instant) {
        if now < self.last_round + ROUND {
            return;
        }
        self.last_round = now;
        self.at_work.retain(|_, token| token.strong_count() > 0);
        let mut devices = HashMap::<u64, Chores>::new();
        for listed in shared.images.open.list() {
            devices.entry(listed.device).or_default().open.push(listed);
        }
        let outdated = std::mem::take(&mut *shared.outdated.lock());
        for image in outdated {
            match image.identity.device {
                device if self.at_work.contains_key(&device) => shared.outdated.lock().push(image),
                device => devices.entry(device).or_default().outdated.push(image),
            }
        }
        devices.retain(|device, _| !self.at_work.contains_key(device));
        for (device, chores) in devices {
            let token = Arc::new(());
            self.at_work.insert(device, Arc::downgrade(&token));
            let own = shared.clone();
            // With no thread to be had, the next round does it.
            let _ = shared.spawn("tilecache-sweep", move || {
                chores.run(&own);
                drop(token);
            });
        }
    }
}
