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

/// Two daemons must not keep each other's container alive.
fn is_daemon(process: &Path) -> bool {
    let command = std::fs::read(process.join("cmdline")).unwrap_or_default();
    command.split(|&byte| byte == 0).skip(1).take(2).eq([&b"serve"[..], b"--detach"])
}

/// This process's mount namespace, and one other process in it.
pub struct Container {
    namespace: PathBuf,
    witness: PathBuf,
}

impl Container {
    /// `None` if `/proc` shows only daemons in this one's mount namespace.
    pub fn find() -> Option<Self> {
        let namespace = mount_namespace(Path::new("/proc/self"))?;
        let entries = Path::new("/proc").read_dir().ok()?.flatten();
        let is_process = |name: &[u8]| name.iter().all(u8::is_ascii_digit);
        let processes = entries.filter(|entry| is_process(entry.file_name().as_encoded_bytes()));
        let is_inside = |process: &Path| mount_namespace(process).as_ref() == Some(&namespace);
        let witness =
            processes.map(|entry| entry.path()).find(|it| is_inside(it) && !is_daemon(it))?;
        Some(Self { namespace, witness })
    }

    /// Blocks until only daemons are left.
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
