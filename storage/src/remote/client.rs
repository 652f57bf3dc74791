//! A client for one bucket or web server, with one job's credentials and settings.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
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
use crate::lock;
use crate::remote::failure::{Cause, Failure, Result};
use crate::remote::services::web::{self, Hub};
use crate::remote::services::{self, Bucket, Provider};
use crate::remote::transport::{ClientSettings, Pool, Retrier, Transport};
use crate::store::TreeLimit;

/// The limit on requests in flight for one host.
const MAX_REQUESTS_PER_HOST: u64 = 512;
/// The maximum number of objects in one listing. A page usually has a thousand.
const MAX_LISTED_OBJECTS: usize = 2_000_000;
/// The capacity of the LRU caches of clients and of connection pools.
const MAX_CACHED_CLIENTS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub struct Client {
    bucket: Option<Bucket>,
    hub: Option<Hub>,
    /// The advice that is appended to an error when access is denied.
    advice: &'static str,
    /// The bucket's region, if a server's response corrected the configured one.
    region: Option<String>,
    transport: Transport,
    /// The client's origin and endpoint, which are the same for every job.
    pub address: String,
    /// One permit for each request that may be in flight to this host.
    permits: Arc<Semaphore>,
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

pub struct Listing {
    pub objects: Vec<ObjectMeta>,
    pub prefixes: Vec<Key>,
}

impl Client {
    /// Whether the client is for `url`'s host, and its credentials have not been refused.
    pub fn serves(&self, url: Url) -> bool {
        self.address.split(' ').next() == Some(url.origin) && !self.was_denied.load(Relaxed)
    }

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
        let _permit = self.permits.acquire().await;
        let get = async {
            let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
            let result = location.client.get_opts(&location.key, options).await?;
            Ok((result.meta.clone(), result.bytes().await?))
        };
        get.await.map_err(|error| self.add_advice(error))
    }

    /// Lists one level of a prefix or, with a `limit`, all objects below it. `None` at that limit.
    pub async fn list(&self, folder: Url<'_>, limit: Option<TreeLimit>) -> Result<Option<Listing>> {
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
        let delimiter = limit.is_none().then_some("/".into());
        let mut options = PaginatedListOptions { delimiter, ..Default::default() };
        let mut objects = Vec::new();
        let mut prefixes = Vec::new();
        for _ in 0..MAX_LISTED_OBJECTS / 100 {
            let page = lister.list_paginated(prefix.as_deref(), options.clone()).await;
            let page = page.map_err(|error| cannot_list(self.add_advice(error)))?;
            let stops = |TreeLimit { max_files, stops_at }| {
                let mut keys = page.result.objects.iter().map(|meta| meta.location.as_ref());
                objects.len() + keys.len() > max_files || keys.any(|key| stops_at(Path::new(key)))
            };
            if limit.is_some_and(stops) {
                return Ok(None);
            }
            objects.extend(page.result.objects);
            prefixes.extend(page.result.common_prefixes);
            let Some(next) = page.page_token.filter(|token| !token.is_empty()) else {
                return Ok(Some(Listing { objects, prefixes }));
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

pub struct ClientCache {
    /// Clients, keyed by a hash of the origin and the job's settings.
    clients: Mutex<LruCache<u64, Arc<Client>>>,
    pools: Mutex<LruCache<ClientSettings, Arc<Pool>>>,
    /// Semaphores keyed by address, because all jobs share a host's limit on requests in flight.
    permits_by_host: Mutex<HashMap<String, Weak<Semaphore>>>,
    pub retrier: Arc<Retrier>,
    counters: Arc<Counters>,
}

/// Each request needs a connection, and one host may use only an eighth of the file descriptors.
fn max_requests_per_host() -> u64 {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    (descriptors / 8).clamp(1, MAX_REQUESTS_PER_HOST)
}

impl ClientCache {
    pub fn new(counters: Arc<Counters>) -> Self {
        Self {
            clients: Mutex::new(LruCache::new(MAX_CACHED_CLIENTS)),
            pools: Mutex::new(LruCache::new(MAX_CACHED_CLIENTS)),
            permits_by_host: Mutex::default(),
            retrier: Arc::new(Retrier::new(counters.clone())),
            counters,
        }
    }

    /// The client for `url`. `region`, from a server's response, overrides the configured one.
    pub async fn client(
        &self,
        url: Url<'_>,
        env: &JobEnvironment,
        region: Option<&str>,
    ) -> Result<Arc<Client>> {
        let provider = Provider::load(url.service, env).await?;
        let key = hash((url.origin, &env.variables, env.timeout, &provider));
        let cached = || {
            let found = lock(&self.clients).get(&key).cloned();
            let is_in_region =
                |client: &Arc<Client>| region.is_none() || region == client.region.as_deref();
            found.filter(|client| is_in_region(client) && !client.was_denied.load(Relaxed))
        };
        if let Some(client) = cached() {
            return Ok(client);
        }
        let settings = ClientSettings::new(env);
        let new_pool = || Pool::new(&settings, max_requests_per_host() as usize).map(Arc::new);
        let pool = lock(&self.pools).try_get_or_insert(settings.clone(), new_pool)?.clone();
        let transport = Transport::new(pool, self.retrier.clone(), self.counters.clone());
        let bucket = provider.bucket(url.host, env, region, transport.clone()).await?;
        // Check again, so that slides opened concurrently share one client and its credentials.
        if let Some(client) = cached() {
            return Ok(client);
        }
        let address =
            format!("{} {}", url.origin, bucket.as_ref().map_or("", |bucket| &bucket.endpoint));
        let client = Arc::new(Client {
            bucket,
            hub: Hub::of(env)?,
            advice: services::advice(url.service, env),
            region: region.map(String::from),
            transport,
            permits: self.permits(&address),
            address,
            was_denied: AtomicBool::new(false),
        });
        lock(&self.clients).put(key, client.clone());
        Ok(client)
    }

    fn permits(&self, address: &str) -> Arc<Semaphore> {
        let mut permits_by_host = lock(&self.permits_by_host);
        permits_by_host.retain(|_, permits| permits.strong_count() > 0);
        permits_by_host.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let permits = Arc::new(Semaphore::new(max_requests_per_host() as usize));
            permits_by_host.insert(address.into(), Arc::downgrade(&permits));
            permits
        })
    }
}
