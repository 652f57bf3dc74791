//! Notices when the container that a client started the daemon in has ended.
//!
//! A daemon that stayed would keep the container's image mounted, which Apptainer waits for, and
//! would then lose its own program. Clients in other containers start a new one.

use std::path::{Path, PathBuf};
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

fn mount_namespace(process: &Path) -> Option<PathBuf> {
    process.join("ns/mnt").read_link().ok()
}

/// This process's mount namespace, and one other process in it.
pub struct Container {
    namespace: PathBuf,
    witness: PathBuf,
}

impl Container {
    /// `None` if `/proc` shows no other process in this one's mount namespace.
    pub fn find() -> Option<Self> {
        let namespace = mount_namespace(Path::new("/proc/self"))?;
        let own = Path::new("/proc").join(Path::new("/proc/self").read_link().ok()?);
        let entries = Path::new("/proc").read_dir().ok()?.flatten();
        let is_process = |name: &[u8]| name.iter().all(u8::is_ascii_digit);
        let processes = entries.filter(|entry| is_process(entry.file_name().as_encoded_bytes()));
        let mut others = processes.map(|entry| entry.path()).filter(|process| *process != own);
        let witness = others.find(|other| mount_namespace(other).as_ref() == Some(&namespace))?;
        Some(Self { namespace, witness })
    }

    /// Blocks until no other process is left.
    pub fn wait_for_end(mut self) {
        loop {
            std::thread::sleep(POLL_INTERVAL);
            if mount_namespace(&self.witness).as_ref() != Some(&self.namespace) {
                let Some(container) = Self::find() else { return };
                self = container;
            }
        }
    }
}
