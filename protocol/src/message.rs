//! The socket protocol after the handshake: wake-up bytes and length-prefixed messages.

use std::ffi::OsString;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::activity::Sample;
use crate::cpus::Cpus;
use crate::environment::JobEnvironment;
use crate::install::OpenSlideSearch;
use crate::mounts::{Lookup, mounts_id};
use crate::{
    AssociatedImage, Error, Fingerprint, ImageDetails, ImageInfo, Location, Metadata, Selection,
    Stats,
};

/// A single byte that wakes a client, so that it checks its completion ring.
pub const WAKE: u8 = 0;
/// The byte that starts a frame. A little-endian 32-bit length and a `postcard` message follow.
const FRAME: u8 = 1;

/// The maximum number of queries that a connection may have outstanding.
pub const MAX_OUTSTANDING_QUERIES: usize = 64;
/// The maximum size of an encoded [`ClientMessage`].
pub const MAX_CLIENT_MESSAGE_BYTES: usize = 64 * 1024;
/// The maximum size of an encoded [`DaemonMessage`].
pub const MAX_DAEMON_MESSAGE_BYTES: usize = 256 << 20;

/// What a [`Query`] requests about an image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum QueryKind {
    /// The image's id and geometry.
    Open,
    /// The image's properties, and the names of its associated images.
    Metadata,
    /// The image's ICC profile.
    IccProfile,
    /// The associated image with this name, such as `label`.
    Associated(String),
    /// A region of RGBA pixels, rendered by OpenSlide and not cached.
    Paint {
        /// The top left corner, in level-0 pixels.
        location: [i64; 2],
        /// The pyramid level to render.
        level: u32,
        /// Width and height, in the level's pixels.
        size: [u32; 2],
    },
}

/// A client's query about one image of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// The file's absolute path, or its URL without the query string.
    pub path: OsString,
    /// The client's [`mounts_id`].
    pub mounts: u64,
    /// The credentials and settings with which the client's job accesses the file.
    pub environment: JobEnvironment,
    /// Which of the file's images the query is about.
    pub selection: Selection,
    /// The file's fingerprint when the client opened it. An incompatible file fails the query.
    pub expected: Option<Fingerprint>,
    /// Where the client would look for libopenslide, in case the daemon has not found it.
    pub openslide_search: OpenSlideSearch,
    /// What the client requests about the image.
    pub kind: QueryKind,
}

impl Query {
    /// Builds the query that opens a file. `timeout` is how long the client waits for the reply.
    pub fn open(
        location: &Location,
        selection: Selection,
        search: &OpenSlideSearch,
        timeout: Duration,
    ) -> Self {
        Self {
            path: location.name().into(),
            mounts: mounts_id(),
            environment: JobEnvironment::for_file(location, timeout),
            selection,
            expected: None,
            openslide_search: search.clone(),
            kind: QueryKind::Open,
        }
    }
}

/// The daemon's description of an image that it has opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenedImage {
    /// The id of this version of the image, as used in tile keys.
    pub id: u64,
    /// Identifies the version of the file that was opened.
    pub fingerprint: Fingerprint,
    /// Changes with any write to the file, and is the same for every daemon and job.
    pub version: u64,
    /// The image's geometry.
    pub info: ImageInfo,
    /// What a handle stores about the image in addition to `info`.
    pub details: ImageDetails,
}

/// The reply to a successful [`Query`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum QueryReply {
    /// The reply to [`QueryKind::Open`].
    Opened(Box<OpenedImage>),
    /// The reply to [`QueryKind::Metadata`].
    Metadata(Metadata),
    /// The reply to [`QueryKind::IccProfile`].
    IccProfile(Option<Vec<u8>>),
    /// The reply to [`QueryKind::Associated`].
    Associated(AssociatedImage),
    /// The reply to [`QueryKind::Paint`]: the id of the rendered image version, and the pixels.
    Painted(u64, #[serde(with = "serde_bytes")] Vec<u8>),
}

/// A message from a client to the daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ClientMessage {
    /// A query about a file, with a ticket that the daemon repeats in its reply.
    Query(u32, Box<Query>),
    /// Requests the daemon's counters.
    Stats,
    /// Asks the daemon to exit.
    Stop,
    /// Requests a sample of what the other clients are doing.
    Sample,
    /// The client's CPUs, which the daemon adds to its own. There is no reply.
    Cpus(Cpus),
}

/// A message from the daemon to a client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DaemonMessage {
    /// The reply to the [`ClientMessage::Query`] query with this ticket.
    Reply(u32, Result<QueryReply, Error>),
    /// The reply to [`ClientMessage::Stats`].
    Stats(Box<Stats>),
    /// The tile request with this ticket failed.
    TileFailed(u32, Error),
    /// The tile request with this ticket used a stale image id. The client must reopen the file.
    StaleImage(u32),
    /// A prefetch request was dropped because it used this image id, which is no longer valid.
    StalePrefetch(u64),
    /// A warning to show to the user. No read has failed.
    Warning(String),
    /// The daemon is retrying requests to a remote server, so the client should restart its
    /// timeout. The retries have their own time limit, and end with an error that names the cause.
    Retrying,
    /// The reply to [`ClientMessage::Sample`].
    Sample(Box<Sample>),
    /// What the daemon found for a query from other mounts. It precedes the query's reply.
    Lookups(Vec<Lookup>),
}

/// The error for bytes on the socket that are not a valid message.
#[derive(Debug, PartialEq, Eq)]
pub struct MalformedMessage;

/// Appends a framed message to `out`.
pub fn encode(message: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len() + 5;
    out.extend([FRAME, 0, 0, 0, 0]);
    postcard::to_io(message, &mut *out).expect("messages always serialise");
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

/// The size of the frame at the front of `inbox`, once its header has arrived.
pub fn frame_bytes(inbox: &[u8]) -> Option<usize> {
    let [FRAME, a, b, c, d, ..] = *inbox else { return None };
    Some(5 + u32::from_le_bytes([a, b, c, d]) as usize)
}

/// Removes any wake-up bytes and then one message from the front of `inbox`. Returns `None` if no
/// complete message has arrived. A message of more than `limit` bytes is malformed.
pub fn decode<T: DeserializeOwned>(
    inbox: &mut Vec<u8>,
    limit: usize,
) -> Result<Option<T>, MalformedMessage> {
    inbox.drain(..inbox.iter().take_while(|&&byte| byte == WAKE).count());
    match inbox[..] {
        [FRAME, a, b, c, d, ref rest @ ..] => {
            let length = u32::from_le_bytes([a, b, c, d]) as usize;
            if length > limit {
                return Err(MalformedMessage);
            }
            let Some(body) = rest.get(..length) else { return Ok(None) };
            let message = postcard::from_bytes(body).map_err(|_| MalformedMessage)?;
            inbox.drain(..5 + length);
            Ok(Some(message))
        }
        [] | [FRAME, ..] => Ok(None),
        _ => Err(MalformedMessage),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_byte_by_byte_between_wake_ups() {
        let mut wire = vec![WAKE, WAKE];
        encode(&ClientMessage::Stats, &mut wire);
        wire.push(WAKE);
        encode(&ClientMessage::Stop, &mut wire);
        let mut inbox = Vec::new();
        let mut messages = Vec::<ClientMessage>::new();
        for byte in wire {
            inbox.push(byte);
            messages.extend(decode(&mut inbox, MAX_CLIENT_MESSAGE_BYTES).unwrap());
        }
        assert_eq!(messages, [ClientMessage::Stats, ClientMessage::Stop]);
    }

    #[test]
    fn garbage_and_oversized_frames_are_refused() {
        for mut bytes in [vec![7], vec![FRAME, 0, 0, 0, 9], vec![FRAME, 1, 0, 0, 0, 99]] {
            let decoded = decode::<ClientMessage>(&mut bytes, MAX_CLIENT_MESSAGE_BYTES);
            assert_eq!(decoded, Err(MalformedMessage));
        }
    }
}
