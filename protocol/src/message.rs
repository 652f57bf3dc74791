//! What travels over the socket after the handshake: wake-up bytes and framed messages.

use std::ffi::OsString;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::install::OpenSlideSearch;
use crate::{
    AssociatedImage, Details, Error, Fingerprint, ImageInfo, Location, Metadata, Selection, Stats,
};

/// Stands alone, and says only "look at your ring".
pub const WAKE: u8 = 0;
/// Is followed by a 32-bit length and a message.
const FRAME: u8 = 1;

/// The most questions that a connection may have unanswered.
pub const MAX_QUESTIONS: usize = 64;
/// The longest [`Call`].
pub const MAX_CALL_BYTES: usize = 64 * 1024;
/// The longest [`Reply`].
pub const MAX_REPLY_BYTES: usize = 256 << 20;

/// What a client can ask about a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Its id and geometry.
    Open,
    /// Its properties.
    Metadata,
    /// Its ICC profile.
    IccProfile,
    /// One of its associated images.
    Associated(String),
    /// RGBA pixels that OpenSlide paints. They are not cached.
    Paint {
        /// The top left corner, in level-0 pixels.
        location: [i64; 2],
        /// The level.
        level: u32,
        /// Width and height, in the level's pixels.
        size: [u32; 2],
    },
}

/// A question about a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// The file's absolute path, or its URL without the query.
    pub path: OsString,
    /// How the client's job reaches it.
    pub environment: Environment,
    /// Which of its images.
    pub selection: Selection,
    /// The version of the file that the client knows. Any that is not like it is an error.
    pub expected: Option<Fingerprint>,
    /// Where the client would find libopenslide, should the daemon need it and have none.
    pub search: OpenSlideSearch,
    /// What is asked.
    pub question: Question,
}

impl Query {
    /// Asks to open a file, for a client that waits so long.
    pub fn open(
        location: &Location,
        selection: Selection,
        search: &OpenSlideSearch,
        timeout: Duration,
    ) -> Self {
        Self {
            path: location.name().into(),
            environment: Environment::for_file(location, timeout),
            selection,
            expected: None,
            search: search.clone(),
            question: Question::Open,
        }
    }
}

/// An image that the daemon has opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opened {
    /// What tiles' keys call this version of it.
    pub id: u64,
    /// The file's version.
    pub fingerprint: Fingerprint,
    /// Its geometry.
    pub info: ImageInfo,
    /// The rest of what a handle knows.
    pub details: Details,
}

/// The answer to a [`Question`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// Answers [`Question::Open`].
    Opened(Box<Opened>),
    /// Answers [`Question::Metadata`].
    Metadata(Metadata),
    /// Answers [`Question::IccProfile`].
    IccProfile(Option<Vec<u8>>),
    /// Answers [`Question::Associated`].
    Associated(AssociatedImage),
    /// Answers [`Question::Paint`], with the id of the version that was painted.
    Painted(u64, #[serde(with = "serde_bytes")] Vec<u8>),
}

/// A message from a client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Call {
    /// Asks about a file. The ticket comes back in the reply.
    File(u32, Box<Query>),
    /// Asks for the counters.
    Stats,
    /// Asks the daemon to exit.
    Stop,
}

/// A message from the daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// Answers the [`Call::File`] with this ticket.
    File(u32, Result<Answer, Error>),
    /// Answers [`Call::Stats`].
    Stats(Box<Stats>),
    /// The request with this ticket failed.
    TileFailed(u32, Error),
    /// The request with this ticket named an image id that is no longer good. The client opens
    /// the file again.
    Stale(u32),
    /// Look-ahead was dropped, as it named this image id, which is no longer good.
    Forgotten(u64),
    /// Something that the user should know, though no read has failed.
    Warning(String),
    /// A server is being waited for, so the client's timeout starts again. The wait has a limit of
    /// its own, and its failure names the cause.
    Retrying,
}

/// The peer sent bytes that are no message.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// Appends a framed message to `out`.
pub fn encode(message: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len() + 5;
    out.extend([FRAME, 0, 0, 0, 0]);
    postcard::to_io(message, &mut *out).expect("messages always serialise");
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

/// Takes wake-up bytes and the first message, if it is whole, off the front of `inbox`.
pub fn decode<T: DeserializeOwned>(
    inbox: &mut Vec<u8>,
    limit: usize,
) -> Result<Option<T>, Malformed> {
    inbox.drain(..inbox.iter().take_while(|&&byte| byte == WAKE).count());
    match inbox[..] {
        [FRAME, a, b, c, d, ref rest @ ..] => {
            let length = u32::from_le_bytes([a, b, c, d]) as usize;
            if length > limit {
                return Err(Malformed);
            }
            let Some(body) = rest.get(..length) else { return Ok(None) };
            let message = postcard::from_bytes(body).map_err(|_| Malformed)?;
            inbox.drain(..5 + length);
            Ok(Some(message))
        }
        [] | [FRAME, ..] => Ok(None),
        _ => Err(Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_byte_by_byte_between_wake_ups() {
        let mut wire = vec![WAKE, WAKE];
        encode(&Call::Stats, &mut wire);
        wire.push(WAKE);
        encode(&Call::Stop, &mut wire);
        let mut inbox = Vec::new();
        let mut calls = Vec::<Call>::new();
        for byte in wire {
            inbox.push(byte);
            calls.extend(decode(&mut inbox, MAX_CALL_BYTES).unwrap());
        }
        assert_eq!(calls, [Call::Stats, Call::Stop]);
    }

    #[test]
    fn garbage_and_oversized_frames_are_refused() {
        for mut bytes in [vec![7], vec![FRAME, 0, 0, 0, 9], vec![FRAME, 1, 0, 0, 0, 99]] {
            assert_eq!(decode::<Call>(&mut bytes, MAX_CALL_BYTES), Err(Malformed));
        }
    }
}
