//! Samples of what the clients and the daemon are doing, from which `tilecache stats` gets the
//! shares of each client's time. Clients only store a word when they change activity.

use serde::{Deserialize, Serialize};

/// What the thread that has a connection is doing. It is kept in the mailbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// No thread is reading through the connection.
    Idle,
    /// One of the program's own threads is in a call.
    Call {
        /// Whether it waits for the daemon.
        is_waiting: bool,
    },
    /// A pipeline's thread is reading ahead. That delays the program only if it awaits a batch.
    ReadAhead {
        /// Whether it waits for the daemon.
        is_waiting: bool,
    },
}

impl Activity {
    const ALL: [Self; 5] = [
        Self::Idle,
        Self::Call { is_waiting: false },
        Self::Call { is_waiting: true },
        Self::ReadAhead { is_waiting: false },
        Self::ReadAhead { is_waiting: true },
    ];

    /// Encodes the activity as a word.
    #[inline]
    pub fn pack(self) -> u64 {
        match self {
            Self::Idle => 0,
            Self::Call { is_waiting } => 1 + u64::from(is_waiting),
            Self::ReadAhead { is_waiting } => 3 + u64::from(is_waiting),
        }
    }

    /// Decodes a word. An invalid one counts as idle.
    pub fn unpack(word: u64) -> Self {
        Self::ALL.get(word as usize).copied().unwrap_or(Self::Idle)
    }

    /// The same activity, while the thread waits for the daemon.
    pub fn waiting(self) -> Self {
        match self {
            Self::Idle => Self::Idle,
            Self::Call { .. } => Self::Call { is_waiting: true },
            Self::ReadAhead { .. } => Self::ReadAhead { is_waiting: true },
        }
    }
}

/// How a client's time divides. The shares add up to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shares {
    /// Waiting for the daemon, while that waits for a disk, a mount or a server.
    pub storage: f64,
    /// Waiting for the daemon, while that decodes.
    pub decoders: f64,
    /// Copying, resizing and transforming pixels in the library.
    pub copying: f64,
    /// Outside the library.
    pub outside: f64,
}

impl Shares {
    /// The mean of `all`. With none, all the time is outside the library.
    pub fn mean(all: &[Self]) -> Self {
        if all.is_empty() {
            return Self { outside: 1.0, ..Self::default() };
        }
        let mean = |share: fn(&Self) -> f64| all.iter().map(share).sum::<f64>() / all.len() as f64;
        Self {
            storage: mean(|it| it.storage),
            decoders: mean(|it| it.decoders),
            copying: mean(|it| it.copying),
            outside: mean(|it| it.outside),
        }
    }
}

/// One client at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientSample {
    /// The id that the client's connections share.
    pub id: u64,
    /// The client's process id, or zero if it is in another pid namespace.
    pub pid: i32,
    /// The patches that its open connections have read.
    pub patches: u64,
    /// What it is doing. Its threads may be doing different things.
    pub shares: Shares,
}

/// The daemon and its other clients at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Every client but the one that asked.
    pub clients: Vec<ClientSample>,
    /// The fraction of the decoders that are busy.
    pub decoder_load: f64,
    /// The number of reads that wait for storage.
    pub storage_waits: u64,
}
