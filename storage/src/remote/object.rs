//! A single version of a remote object. Every response is checked against that version.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::ObjectMeta;
use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::url::Url;
use tilecache_protocol::{Error, ErrorKind, Result, hash, random};
use tokio::sync::OnceCell;

use super::client::{Client, ObjectLocation};
use super::failure::{self, Cause, Failure};
use crate::fetch::Fetch;
use crate::lock;
use crate::runtime::Runtime;
use crate::store::{Opened, Stamp, StoredFile, Version};

/// The query parameters with which clouds sign a URL, by prefix and by full name. Any other
/// parameter may select a different object, so it is part of the object's identity.
const SIGNATURE_PREFIXES: [&str; 2] = ["x-amz-", "x-goog-"];
const SIGNATURE_NAMES: [&str; 6] =
    ["awsaccesskeyid", "expires", "googleaccessid", "key-pair-id", "policy", "signature"];
const AZURE_SAS_NAMES: [&str; 16] = [
    "se", "si", "sig", "sip", "ske", "skoid", "sks", "skt", "sktid", "skv", "sp", "spr", "sr",
    "srt", "st", "sv",
];

/// Distinguishes the versions of an object.
#[derive(PartialEq, Eq, Hash)]
pub struct ObjectVersion {
    size: u64,
    /// The ETag, or else the modification time in seconds. Empty if the server sends neither.
    validator: String,
}

impl ObjectVersion {
    pub fn from_meta(meta: &ObjectMeta) -> Self {
        let validator = match (&meta.e_tag, meta.last_modified.timestamp()) {
            // Listings do not always quote an ETag as response headers do.
            (Some(tag), _) => tag.trim_start_matches("W/").trim_matches('"').into(),
            (None, 0) => String::new(),
            (None, seconds) => seconds.to_string(),
        };
        Self { size: meta.size, validator }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp::new(self.size, hash(self))
    }
}

/// Whether a change to the object is certain to change its [`ObjectVersion`]. `Last-Modified` has whole
/// seconds, so an object that was just written can change again without a new date.
fn has_reliable_version(meta: &ObjectMeta) -> bool {
    let age = SystemTime::from(meta.last_modified).elapsed().unwrap_or_default();
    meta.e_tag.is_some() || (meta.last_modified.timestamp() != 0 && age > Duration::from_secs(2))
}

/// An id that is the same for all objects of one bucket or web server.
pub fn device_of(url: Url) -> u64 {
    hash(url.origin)
}

/// A request's outcome. Until it arrives, all its readers wait for one request (single-flight).
type SharedRequest = OnceCell<Result<Bytes>>;

/// An open remote object. It does not hold a connection.
pub struct Object {
    runtime: Arc<Runtime>,
    client: Arc<Client>,
    location: ObjectLocation,
    expected: ObjectVersion,
    version: Version,
    cache_key: Option<Vec<u8>>,
    has_changed: AtomicBool,
    is_inaccessible: AtomicBool,
    /// The requests in flight. Many patches of a slide need the same page of its tables at once.
    requests: Mutex<Vec<(Range<u64>, Weak<SharedRequest>)>>,
}

fn without_signature(query: &str) -> Vec<&str> {
    let is_signature = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
        SIGNATURE_NAMES.iter().chain(&AZURE_SAS_NAMES).any(|known| *known == name)
            || SIGNATURE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    query.split('&').filter(|pair| !pair.is_empty() && !is_signature(pair)).collect()
}

impl Object {
    /// Opens an object with one request, which also fetches up to `head_bytes` from its start.
    pub async fn open(
        runtime: Arc<Runtime>,
        client: Arc<Client>,
        url: Url<'_>,
        env: &JobEnvironment,
        head_bytes: u64,
    ) -> failure::Result<Opened> {
        let location = client.locate(url, &env.query)?;
        // A URL may be signed for GET alone, so even an open that needs no bytes asks for one.
        let (meta, mut head) = client.get(&location, 0..head_bytes.max(1)).await?;
        head.truncate(head_bytes as usize);
        let expected = ObjectVersion::from_meta(&meta);
        let query = without_signature(&env.query);
        let identity = (&client.address, url.key, query, expected.size, &expected.validator);
        let is_versioned = has_reliable_version(&meta);
        let cache_key = is_versioned.then(|| serde_json::to_vec(&identity).ok()).flatten();
        // With no reliable version, an earlier open's bytes and tiles may be stale, so share none.
        let nonce = (!is_versioned).then(random);
        let lasting_digest = hash((&identity, crc32fast::hash(&head), nonce));
        let version = Version {
            stamp: expected.stamp(),
            device: device_of(url),
            modified: meta.last_modified.timestamp_nanos_opt().unwrap_or(0),
            checksum: crc32fast::hash(expected.validator.as_bytes()),
            // The environment is included, so that no job reads with another's credentials.
            digest: hash((lasting_digest, env)),
            lasting_digest,
        };
        let object = Self {
            runtime,
            client,
            location,
            expected,
            version,
            cache_key,
            has_changed: AtomicBool::new(false),
            is_inaccessible: AtomicBool::new(false),
            requests: Mutex::default(),
        };
        Ok((Arc::new(object), head))
    }

    /// Fetches `range`, which must lie within the object, with one request.
    async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        match self.client.get(&self.location, range).await {
            Ok((meta, bytes)) if ObjectVersion::from_meta(&meta) == self.expected => Ok(bytes),
            Ok(_) | Err(Failure { cause: Cause::RangeNotSatisfiable, .. }) => {
                self.has_changed.store(true, Relaxed);
                Err(Error::new(ErrorKind::Changed, "the object changed after it was opened"))
            }
            Err(mut failure) => {
                let is_lost = failure.is_access_denied() || failure.cause == Cause::NotFound;
                self.is_inaccessible.fetch_or(is_lost, Relaxed);
                // The job opened this object earlier, so its credentials or signed URL expired.
                if failure.cause == Cause::Forbidden {
                    failure.cause = Cause::Unauthenticated;
                }
                Err(failure.into())
            }
        }
    }

    /// The request for `range` that is already in flight, or else a new one.
    fn shared_request(&self, range: &Range<u64>) -> Arc<SharedRequest> {
        let mut requests = lock(&self.requests);
        requests.retain(|(_, request)| request.strong_count() > 0);
        let same = requests.iter().filter(|(other, _)| other == range);
        let mut same = same.filter_map(|(_, request)| request.upgrade());
        same.find(|request| request.get().is_none_or(Result::is_ok)).unwrap_or_else(|| {
            let request = Arc::default();
            requests.push((range.clone(), Arc::downgrade(&request)));
            request
        })
    }
}

impl StoredFile for Object {
    fn version(&self) -> Version {
        self.version
    }

    fn read(self: Arc<Self>, range: Range<u64>) -> Fetch<Bytes> {
        let (runtime, request) = (self.runtime.clone(), self.shared_request(&range));
        // The request can be shared until its bytes are used, and so perhaps cached.
        let in_flight = request.clone();
        let fetch = async move { request.get_or_init(|| self.fetch(range)).await.clone() };
        Fetch::pending(&runtime, fetch).map(move |bytes| {
            drop(in_flight);
            bytes
        })
    }

    fn is_unchanged(&self) -> bool {
        !self.has_changed.load(Relaxed)
    }

    fn is_at_path(&self, _: &Path) -> bool {
        !self.is_gone()
    }

    fn is_gone(&self) -> bool {
        self.is_inaccessible.load(Relaxed)
    }

    fn cache_key(&self, _: &Path) -> Option<Vec<u8>> {
        self.cache_key.clone()
    }
}
