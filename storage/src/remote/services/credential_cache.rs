//! A cache of credentials, with single-flight renewal before they expire.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::CredentialProvider;
use tokio::sync::Mutex;

use crate::lock;
use crate::remote::failure::Result;

/// How often to reload credentials that never expire, since their file may have been edited.
const RELOAD_INTERVAL: Duration = Duration::from_secs(60);
/// How long before their expiry credentials are renewed, up to half of their remaining lifetime.
const RENEWAL_MARGIN: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// A source of credentials, such as a file or an instance metadata server.
pub trait CredentialSource: Send + Sync + 'static {
    type Credential: Send + Sync;

    /// Fetches credentials, with their remaining lifetime if they expire.
    fn fetch(&self) -> impl Future<Output = Result<(Self::Credential, Option<Duration>)>> + Send;
}

struct CacheEntry<T> {
    outcome: Result<Arc<T>>,
    renew_at: Instant,
    expiry: Option<Instant>,
}

impl<T> Clone for CacheEntry<T> {
    fn clone(&self) -> Self {
        Self { outcome: self.outcome.clone(), ..*self }
    }
}

impl<T> CacheEntry<T> {
    fn is_valid(&self) -> bool {
        self.outcome.is_ok() && self.expiry.is_none_or(|end| Instant::now() < end)
    }
}

pub struct CredentialCache<S: CredentialSource> {
    source: S,
    entry: std::sync::Mutex<Option<CacheEntry<S::Credential>>>,
    renewal_lock: Mutex<()>,
}

impl<S: CredentialSource> CredentialCache<S> {
    pub fn new(source: S) -> Arc<Self> {
        Arc::new(Self { source, entry: None.into(), renewal_lock: Mutex::new(()) })
    }

    /// Returns the cached credentials, renewed first if they are due. While one request renews
    /// them, others keep using the old ones, if those have not expired.
    async fn current(&self) -> CacheEntry<S::Credential> {
        let entry = || lock(&self.entry).clone();
        let is_fresh = |entry: &CacheEntry<_>| Instant::now() < entry.renew_at;
        let is_usable = |entry: &CacheEntry<_>| {
            is_fresh(entry) || (entry.is_valid() && self.renewal_lock.try_lock().is_err())
        };
        if let Some(entry) = entry().filter(is_usable) {
            return entry;
        }
        let _guard = self.renewal_lock.lock().await;
        match entry() {
            Some(entry) if is_fresh(&entry) => entry,
            old => {
                let new = self.renew(old.as_ref()).await;
                lock(&self.entry).insert(new).clone()
            }
        }
    }

    async fn renew(&self, old: Option<&CacheEntry<S::Credential>>) -> CacheEntry<S::Credential> {
        let fetched = self.source.fetch().await;
        let now = Instant::now();
        let renew_at = now + RETRY_DELAY;
        match (fetched, old.filter(|old| old.is_valid())) {
            (Ok((credential, ttl)), _) => {
                let ttl = ttl.map(|ttl| ttl.min(Duration::from_secs(24 * 3600)));
                let fresh_for =
                    ttl.map_or(RELOAD_INTERVAL, |ttl| ttl - RENEWAL_MARGIN.min(ttl / 2));
                let expiry = ttl.map(|ttl| now + ttl);
                CacheEntry { outcome: Ok(Arc::new(credential)), renew_at: now + fresh_for, expiry }
            }
            (Err(_), Some(old)) => CacheEntry { outcome: old.outcome.clone(), renew_at, ..*old },
            (Err(failure), None) => CacheEntry { outcome: Err(failure), renew_at, expiry: None },
        }
    }
}

impl<S: CredentialSource> fmt::Debug for CredentialCache<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("credentials")
    }
}

#[async_trait::async_trait]
impl<S: CredentialSource> CredentialProvider for CredentialCache<S> {
    type Credential = S::Credential;

    async fn get_credential(&self) -> object_store::Result<Arc<S::Credential>> {
        Ok(self.current().await.outcome?)
    }
}
