//! A client for one bucket or web server, with one job's credentials and settings.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use lru::LruCache;
use nix::sys::resource::{Resource, getrlimit};
use object_store::list::PaginatedListOptions;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::hash;
use tilecache_protocol::url::Url;
use tokio::sync::Semaphore;

use crate::counters::Counters;
use crate::failure::{Cause, Failure, Result};
use crate::lock;
use crate::services::web::{self, Hub};
use crate::services::{self, Bucket, Provider};
use crate::transport::{ClientSettings, Pool, Retrier, Transport};

/// The limits on requests and bytes in flight for one host.
const MAX_REQUESTS_PER_HOST: u64 = 512;
const MAX_BYTES_PER_HOST: u64 = 24 << 20;
/// The maximum number of objects in one listing. A page usually has a thousand.
const MAX_LISTED_OBJECTS: usize = 2_000_000;
/// The capacity of the LRU caches of stores and of connection pools.
const MAX_CACHED_CLIENTS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub struct Store {
    bucket: Option<Bucket>,
    hub: Option<Hub>,
    /// The advice that is appended to an error when access is denied.
    advice: &'static str,
    /// The bucket's region, if a server's response corrected the configured one.
    region: Option<String>,
    transport: Transport,
    /// The store's origin and endpoint, which are the same for every job.
    pub address: String,
    /// Admission control: one semaphore permit for each byte that may be in flight from this host.
    byte_permits: Arc<Semaphore>,
    /// The minimum number of `byte_permits` that a request takes, which limits concurrent requests.
    min_permits: u64,
    /// Set when access is denied, so that the next open reloads credentials in case they are fixed.
    was_denied: AtomicBool,
}

/// The client and key with which an object is requested.
pub struct ObjectLocation {
    client: Arc<dyn ObjectStore>,
    key: Key,
}

fn parse_key(url: Url) -> Result<Key> {
    let message = "a key must not have `//`, `.` or `..`, or a control character";
    Key::parse(url.key).map_err(|_| Failure::new(Cause::BadObject, message))
}

impl Store {
    pub fn locate(&self, url: Url, query: &str) -> Result<ObjectLocation> {
        if let Some(Bucket { client, .. }) = &self.bucket {
            return Ok(ObjectLocation { client: client.clone(), key: parse_key(url)? });
        }
        let separator = if query.is_empty() { "" } else { "?" };
        let url = format!("{}{separator}{query}", url.name);
        let client = web::object(&url, self.hub.clone(), self.transport.clone())?;
        Ok(ObjectLocation { client, key: Key::default() })
    }

    fn add_advice(&self, error: object_store::Error) -> Failure {
        let mut failure = Failure::from(error);
        if failure.is_access_denied() {
            self.was_denied.store(true, Relaxed);
            failure.message += &format!(": {}", self.advice);
        }
        failure
    }

    /// Fetches a range, clipped to the object's size, and returns it with the object's metadata.
    pub async fn get(
        &self,
        location: &ObjectLocation,
        range: Range<u64>,
    ) -> Result<(ObjectMeta, Bytes)> {
        let bytes = (range.end - range.start).clamp(self.min_permits, MAX_BYTES_PER_HOST);
        let _permits = self.byte_permits.acquire_many(bytes as u32).await;
        let get = async {
            let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
            let result = location.client.get_opts(&location.key, options).await?;
            Ok((result.meta.clone(), result.bytes().await?))
        };
        get.await.map_err(|error| self.add_advice(error))
    }

    /// Lists all objects below a prefix if `is_recursive`, else one level of objects and prefixes.
    pub async fn list(
        &self,
        folder: Url<'_>,
        is_recursive: bool,
    ) -> Result<(Vec<ObjectMeta>, Vec<Key>)> {
        let Some(Bucket { lister, .. }) = &self.bucket else {
            let message = "a web server cannot be listed: name each file";
            return Err(Failure::new(Cause::BadObject, message));
        };
        let key = parse_key(folder)?;
        let prefix = Some(format!("{key}/")).filter(|prefix| prefix != "/");
        let cannot_list = |failure: Failure| Failure {
            message: format!("cannot list {}: {failure}", folder.name),
            ..failure
        };
        let delimiter = (!is_recursive).then_some("/".into());
        let mut options = PaginatedListOptions { delimiter, ..Default::default() };
        let mut objects = Vec::new();
        let mut prefixes = Vec::new();
        for _ in 0..MAX_LISTED_OBJECTS / 100 {
            let page = lister.list_paginated(prefix.as_deref(), options.clone()).await;
            let page = page.map_err(|error| cannot_list(self.add_advice(error)))?;
            objects.extend(page.result.objects);
            prefixes.extend(page.result.common_prefixes);
            let Some(next) = page.page_token.filter(|token| !token.is_empty()) else {
                return Ok((objects, prefixes));
            };
            if options.page_token.replace(next.clone()) == Some(next) {
                return Err(cannot_list(Failure::other("the server repeats a page")));
            }
            if objects.len() + prefixes.len() > MAX_LISTED_OBJECTS {
                break;
            }
        }
        let message = format!(
            "the prefix has more than {MAX_LISTED_OBJECTS} objects, which is the limit: name a longer prefix"
        );
        Err(cannot_list(Failure::new(Cause::BadObject, message)))
    }
}

pub struct StoreCache {
    /// Stores, keyed by a hash of the origin and the job's settings.
    stores: Mutex<LruCache<u64, Arc<Store>>>,
    pools: Mutex<LruCache<ClientSettings, Arc<Pool>>>,
    /// Semaphores keyed by store address, because all jobs share a host's limit on bytes in flight.
    permits_by_host: Mutex<HashMap<String, Weak<Semaphore>>>,
    pub retrier: Arc<Retrier>,
    counters: Arc<Counters>,
}

/// Each request needs a connection, and one host may use only an eighth of the file descriptors.
fn max_requests_per_host() -> u64 {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    (descriptors / 8).clamp(1, MAX_REQUESTS_PER_HOST)
}

impl StoreCache {
    pub fn new(counters: Arc<Counters>) -> Self {
        Self {
            stores: Mutex::new(LruCache::new(MAX_CACHED_CLIENTS)),
            pools: Mutex::new(LruCache::new(MAX_CACHED_CLIENTS)),
            permits_by_host: Mutex::default(),
            retrier: Arc::new(Retrier::new(counters.clone())),
            counters,
        }
    }

    /// Runs `request` on `url`'s store, and again in the bucket's region if the server corrects it.
    pub async fn with_store<T, F: Future<Output = Result<T>>>(
        &self,
        url: Url<'_>,
        env: &JobEnvironment,
        request: impl Fn(Arc<Store>) -> F,
    ) -> Result<T> {
        match request(self.store(url, env, None).await?).await {
            Err(Failure { cause: Cause::WrongRegion(region), .. }) => {
                request(self.store(url, env, Some(&region)).await?).await
            }
            outcome => outcome,
        }
    }

    async fn store(
        &self,
        url: Url<'_>,
        env: &JobEnvironment,
        region: Option<&str>,
    ) -> Result<Arc<Store>> {
        let provider = Provider::load(url.service, env).await?;
        let key = hash((url.origin, &env.variables, env.timeout, &provider));
        let cached = || {
            let found = lock(&self.stores).get(&key).cloned();
            let is_in_region =
                |store: &Arc<Store>| region.is_none() || region == store.region.as_deref();
            found.filter(|store| is_in_region(store) && !store.was_denied.load(Relaxed))
        };
        if let Some(store) = cached() {
            return Ok(store);
        }
        let settings = ClientSettings::new(env);
        let new_pool = || Pool::new(&settings, max_requests_per_host() as usize).map(Arc::new);
        let pool = lock(&self.pools).try_get_or_insert(settings.clone(), new_pool)?.clone();
        let transport = Transport::new(pool, self.retrier.clone(), self.counters.clone());
        let bucket = provider.bucket(url.host, env, region, transport.clone()).await?;
        // Check again, so that slides opened concurrently share one store and its credentials.
        if let Some(store) = cached() {
            return Ok(store);
        }
        let address =
            format!("{} {}", url.origin, bucket.as_ref().map_or("", |bucket| &bucket.endpoint));
        let store = Arc::new(Store {
            bucket,
            hub: Hub::of(env)?,
            advice: services::advice(url.service, env),
            region: region.map(String::from),
            transport,
            byte_permits: self.byte_permits(&address),
            min_permits: MAX_BYTES_PER_HOST / max_requests_per_host(),
            address,
            was_denied: AtomicBool::new(false),
        });
        lock(&self.stores).put(key, store.clone());
        Ok(store)
    }

    fn byte_permits(&self, address: &str) -> Arc<Semaphore> {
        let mut permits_by_host = lock(&self.permits_by_host);
        permits_by_host.retain(|_, permits| permits.strong_count() > 0);
        permits_by_host.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let byte_permits = Arc::new(Semaphore::new(MAX_BYTES_PER_HOST as usize));
            permits_by_host.insert(address.into(), Arc::downgrade(&byte_permits));
            byte_permits
        })
    }
}
