//! The payloads of the scheduler's tasks.

use std::path::Path;
use std::sync::{Arc, Weak};

use tilecache_formats::ImageFiles;
use tilecache_protocol::message::{DaemonMessage, Query, QueryKind};
use tilecache_protocol::{Result, hash};
use tilecache_storage::{Profile, locate};

use super::miss::{Miss, waiting_mode};
use super::panics::catch_panic;
use super::patch::PatchTask;
use crate::images::Images;
use crate::peers::Peer;
use crate::pending::PendingDecode;
use crate::scheduler::{BatchId, PeerId, Priority, Prunable, Task, TaskCost};

/// The bytes that are read from the start of a file to fingerprint it.
const FINGERPRINT_BYTES: u32 = 4096;
/// Estimates of the memory needed to parse a file, and to decode a label or macro image.
const PARSE_BYTES: u32 = 256 << 10;
const ASSOCIATED_IMAGE_BYTES: u32 = 16 << 20;
/// A painted RGBA pixel is stored three times: in OpenSlide's buffer, the reply and the outbox.
const PAINTED_PIXEL_BYTES: u32 = 12;

pub enum TaskKind {
    Decode(Arc<PendingDecode<Miss>>),
    Patch(PatchTask),
    Query(Box<FileQuery>),
}

impl Prunable for TaskKind {
    fn is_needed(&self) -> bool {
        match self {
            Self::Decode(decode) => decode.is_needed(),
            Self::Patch(_) | Self::Query(_) => true,
        }
    }
}

/// A call to the scheduler, buffered until the thread next takes the scheduler's lock.
pub enum Submission {
    Task(PeerId, Priority, Task<TaskKind>),
    Promotion(BatchId),
}

pub struct FileQuery {
    pub peer: Weak<Peer>,
    pub ticket: u32,
    pub query: Query,
    pub profile: &'static Profile,
    /// A stand-in for the device, because a `stat` could stall the session loop.
    device: u64,
}

impl FileQuery {
    pub fn new(peer: &Arc<Peer>, ticket: u32, query: Query) -> Self {
        let (profile, device) = locate(Path::new(&query.path));
        Self { peer: Arc::downgrade(peer), ticket, query, profile, device }
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.query.path)
    }

    /// Finds the image's files. A client with other mounts is told what was found, to compare.
    pub fn find_files(&self, images: &Images) -> Result<ImageFiles> {
        let (files, lookups) = catch_panic(|| self.path(), || images.files_for(&self.query))?;
        if let Some(peer) = self.peer.upgrade().filter(|_| !lookups.is_empty()) {
            peer.connection.send(&DaemonMessage::Lookups(lookups));
        }
        files
    }

    pub fn cost(&self) -> TaskCost {
        let working_bytes = match self.query.kind {
            QueryKind::Associated(_) => ASSOCIATED_IMAGE_BYTES,
            QueryKind::Paint { size: [width, height], .. } => {
                width.saturating_mul(height).saturating_mul(PAINTED_PIXEL_BYTES)
            }
            _ => PARSE_BYTES,
        };
        TaskCost {
            file: hash(self.path()),
            device: self.device,
            mode: waiting_mode(self.profile),
            stored_bytes: FINGERPRINT_BYTES,
            working_bytes,
            parts: 1,
            is_part: false,
            starts_alone: false,
        }
    }
}
