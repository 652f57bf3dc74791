//! Credentials that are fetched once for all who wait, and again before they expire.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::CredentialProvider;
use tokio::sync::Mutex;

use crate::failure::Outcome;
use crate::lock;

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

impl<T> Clone for Held<T> {
    fn clone(&self) -> Self {
        Self { outcome: self.outcome.clone(), ..*self }
    }
}

impl<T> Held<T> {
    fn is_good(&self) -> bool {
        self.outcome.is_ok() && self.expiry.is_none_or(|end| Instant::now() < end)
    }
}

pub struct Renewing<I: Issuer> {
    issuer: I,
    held: std::sync::Mutex<Option<Held<I::Credential>>>,
    renewing: Mutex<()>,
}

impl<I: Issuer> Renewing<I> {
    pub fn new(issuer: I) -> Arc<Self> {
        Arc::new(Self { issuer, held: None.into(), renewing: Mutex::new(()) })
    }

    /// While one request renews them, the others go on with the old ones, if those are still good.
    async fn current(&self) -> Held<I::Credential> {
        let held = || lock(&self.held).clone();
        let is_fresh = |held: &Held<_>| Instant::now() < held.renewal;
        let may_do = |held: &Held<_>| {
            is_fresh(held) || (held.is_good() && self.renewing.try_lock().is_err())
        };
        if let Some(held) = held().filter(may_do) {
            return held;
        }
        let _alone = self.renewing.lock().await;
        match held() {
            Some(held) if is_fresh(&held) => held,
            old => {
                let new = self.renew(old.as_ref()).await;
                lock(&self.held).insert(new).clone()
            }
        }
    }

    async fn renew(&self, old: Option<&Held<I::Credential>>) -> Held<I::Credential> {
        let issued = self.issuer.issue().await;
        let now = Instant::now();
        let renewal = now + AFTER_FAILURE;
        match (issued, old.filter(|old| old.is_good())) {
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
        Ok(self.current().await.outcome?)
    }
}
