//! Credentials that are fetched once for all who wait, and again before they expire.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::CredentialProvider;
use tokio::sync::Mutex;

use crate::failure::Outcome;

/// Those that never expire may still be replaced in their file.
const LASTING: Duration = Duration::from_secs(60);
const MARGIN: Duration = Duration::from_secs(120);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Where credentials come from.
pub trait Issuer: Send + Sync + 'static {
    type Credential: Send + Sync;

    /// They come with the time that they have left, if they expire.
    fn issue(&self) -> impl Future<Output = Outcome<(Self::Credential, Option<Duration>)>> + Send;
}

struct Held<T> {
    outcome: Outcome<Arc<T>>,
    renewal: Instant,
    expiry: Option<Instant>,
}

pub struct Renewing<I: Issuer> {
    issuer: I,
    held: Mutex<Option<Held<I::Credential>>>,
}

impl<I: Issuer> Renewing<I> {
    pub fn new(issuer: I) -> Arc<Self> {
        Arc::new(Self { issuer, held: Mutex::new(None) })
    }

    async fn renew(&self, old: Option<&Held<I::Credential>>) -> Held<I::Credential> {
        let issued = self.issuer.issue().await;
        let now = Instant::now();
        let is_good =
            |old: &&Held<_>| old.outcome.is_ok() && old.expiry.is_none_or(|end| now < end);
        let renewal = now + AFTER_FAILURE;
        match (issued, old.filter(is_good)) {
            (Ok((credential, left)), _) => {
                let left = left.map(|left| left.min(Duration::from_secs(24 * 3600)));
                let usable = left.map_or(LASTING, |left| left - MARGIN.min(left / 2));
                let expiry = left.map(|left| now + left);
                Held { outcome: Ok(Arc::new(credential)), renewal: now + usable, expiry }
            }
            (Err(_), Some(old)) => Held { outcome: old.outcome.clone(), renewal, ..*old },
            (Err(failure), None) => Held { outcome: Err(failure), renewal, expiry: None },
        }
    }
}

impl<I: Issuer> fmt::Debug for Renewing<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("credentials")
    }
}

#[async_trait::async_trait]
impl<I: Issuer> CredentialProvider for Renewing<I> {
    type Credential = I::Credential;

    async fn get_credential(&self) -> object_store::Result<Arc<I::Credential>> {
        let mut held = self.held.lock().await;
        let current = match &*held {
            Some(current) if Instant::now() < current.renewal => current,
            old => {
                let new = self.renew(old.as_ref()).await;
                held.insert(new)
            }
        };
        let failed =
            |failure| object_store::Error::Generic { store: "", source: Box::new(failure) };
        current.outcome.clone().map_err(failed)
    }
}
