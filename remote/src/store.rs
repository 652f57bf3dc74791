//! A bucket or a web server, as one job sees it.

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
use tilecache_protocol::environment::Environment;
use tilecache_protocol::hash;
use tilecache_protocol::url::Url;
use tokio::sync::Semaphore;

use crate::counters::Counters;
use crate::failure::{Cause, Failure, Outcome};
use crate::lock;
use crate::services::web::{self, Hub};
use crate::services::{self, Bucket, Provider};
use crate::transport::{Pool, Retrier, Settings, Transport};

/// What may be on its way from one host: so many requests, and so many bytes.
const MOST_REQUESTS: u64 = 512;
const MOST_BYTES: u64 = 24 << 20;
/// The objects of one listing. Its pages have a thousand as a rule.
const MOST_LISTED: usize = 2_000_000;
const KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub struct Store {
    bucket: Option<Bucket>,
    hub: Option<Hub>,
    /// What to do when access is denied.
    advice: &'static str,
    /// The one that a server has named.
    region: Option<String>,
    transport: Transport,
    /// Where it is, whoever asks.
    pub address: String,
    /// Has a permit for each byte that may be on its way.
    room: Arc<Semaphore>,
    /// What a request takes of that, however small it is.
    least_room: u64,
    /// Access was denied, perhaps for credentials that the user has mended since.
    is_doubted: AtomicBool,
}

/// Where an object is.
pub struct Location {
    client: Arc<dyn ObjectStore>,
    key: Key,
}

fn key_of(url: Url) -> Outcome<Key> {
    Key::parse(url.key).map_err(|_| {
        Failure::new(
            Cause::BadObject,
            "a key must not have `//`, `.` or `..`, or a control character",
        )
    })
}

impl Store {
    pub fn locate(&self, url: Url, query: &str) -> Outcome<Location> {
        if let Some(Bucket { client, .. }) = &self.bucket {
            return Ok(Location { client: client.clone(), key: key_of(url)? });
        }
        let mark = if query.is_empty() { "" } else { "?" };
        let url = format!("{}{mark}{query}", url.name);
        let client = web::object(&url, self.hub.clone(), self.transport.clone())?;
        Ok(Location { client, key: Key::default() })
    }

    fn advise(&self, error: object_store::Error) -> Failure {
        let mut failure = Failure::from(error);
        if failure.is_denial() {
            self.is_doubted.store(true, Relaxed);
            failure.message += &format!(": {}", self.advice);
        }
        failure
    }

    /// The bytes of a range, as far as the object has them.
    pub async fn get(&self, at: &Location, range: Range<u64>) -> Outcome<(ObjectMeta, Bytes)> {
        let bytes = (range.end - range.start).clamp(self.least_room, MOST_BYTES);
        let _room = self.room.acquire_many(bytes as u32).await;
        let get = async {
            let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
            let result = at.client.get_opts(&at.key, options).await?;
            Ok((result.meta.clone(), result.bytes().await?))
        };
        get.await.map_err(|error| self.advise(error))
    }

    /// What is under a prefix: the objects at any depth, or else one level with its prefixes.
    pub async fn list(
        &self,
        folder: Url<'_>,
        at_any_depth: bool,
    ) -> Outcome<(Vec<ObjectMeta>, Vec<Key>)> {
        let Some(Bucket { lister, .. }) = &self.bucket else {
            return Err(Failure::new(
                Cause::BadObject,
                "a web server cannot be listed: name each file",
            ));
        };
        let key = key_of(folder)?;
        let prefix = Some(format!("{key}/")).filter(|prefix| prefix != "/");
        let cannot_list = |failure: Failure| Failure {
            message: format!("cannot list {}: {failure}", folder.name),
            ..failure
        };
        let mut options = PaginatedListOptions {
            delimiter: (!at_any_depth).then_some("/".into()),
            ..Default::default()
        };
        let mut objects = Vec::new();
        let mut prefixes = Vec::new();
        for _ in 0..MOST_LISTED / 100 {
            let page = lister.list_paginated(prefix.as_deref(), options.clone()).await;
            let page = page.map_err(|error| cannot_list(self.advise(error)))?;
            objects.extend(page.result.objects);
            prefixes.extend(page.result.common_prefixes);
            let Some(next) = page.page_token.filter(|token| !token.is_empty()) else {
                return Ok((objects, prefixes));
            };
            if options.page_token.replace(next.clone()) == Some(next) {
                return Err(cannot_list(Failure::new(Cause::Other, "the server repeats a page")));
            }
            if objects.len() + prefixes.len() > MOST_LISTED {
                break;
            }
        }
        let message = format!(
            "it has more than {MOST_LISTED} objects, which is the limit: name a longer prefix"
        );
        Err(cannot_list(Failure::new(Cause::BadObject, message)))
    }
}

pub struct Stores {
    /// By a hash of the origin and the job's settings.
    stores: Mutex<LruCache<u64, Arc<Store>>>,
    pools: Mutex<LruCache<Settings, Arc<Pool>>>,
    /// By address, since all jobs share what a host may have on its way.
    rooms: Mutex<HashMap<String, Weak<Semaphore>>>,
    pub retrier: Arc<Retrier>,
    counters: Arc<Counters>,
}

/// Each request has a connection, and most descriptors are for other things.
fn most_requests() -> u64 {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
    (descriptors / 8).clamp(1, MOST_REQUESTS)
}

impl Stores {
    pub fn new(counters: Arc<Counters>) -> Self {
        Self {
            stores: Mutex::new(LruCache::new(KEPT)),
            pools: Mutex::new(LruCache::new(KEPT)),
            rooms: Mutex::default(),
            retrier: Arc::new(Retrier::new(counters.clone())),
            counters,
        }
    }

    /// Makes a first request to a store, and again in another region if the bucket is there.
    pub async fn ask<T, F: Future<Output = Outcome<T>>>(
        &self,
        url: Url<'_>,
        environment: &Environment,
        request: impl Fn(Arc<Store>) -> F,
    ) -> Outcome<T> {
        match request(self.store(url, environment, None).await?).await {
            Err(Failure { cause: Cause::Region(region), .. }) => {
                request(self.store(url, environment, Some(&region)).await?).await
            }
            outcome => outcome,
        }
    }

    async fn store(
        &self,
        url: Url<'_>,
        environment: &Environment,
        region: Option<&str>,
    ) -> Outcome<Arc<Store>> {
        let provider = Provider::load(url.service, environment).await?;
        let key = hash((url.origin, &environment.variables, environment.timeout, &provider));
        let kept = || {
            let found = lock(&self.stores).get(&key).cloned();
            let is_there =
                |store: &Arc<Store>| region.is_none() || region == store.region.as_deref();
            found.filter(|store| is_there(store) && !store.is_doubted.load(Relaxed))
        };
        if let Some(store) = kept() {
            return Ok(store);
        }
        let settings = Settings::new(environment);
        let new_pool = || Pool::new(&settings, most_requests() as usize).map(Arc::new);
        let pool = lock(&self.pools).try_get_or_insert(settings.clone(), new_pool)?.clone();
        let transport = Transport::new(pool, self.retrier.clone(), self.counters.clone());
        let bucket = provider.bucket(url.host, environment, region, transport.clone()).await?;
        // The first slides of a cohort come together, and should share their credentials.
        if let Some(store) = kept() {
            return Ok(store);
        }
        let address = format!("{} {}", url.origin, bucket.as_ref().map_or("", |own| &own.endpoint));
        let store = Arc::new(Store {
            bucket,
            hub: Hub::of(environment)?,
            advice: services::advice(url.service, environment),
            region: region.map(String::from),
            transport,
            room: self.room(&address),
            least_room: MOST_BYTES / most_requests(),
            address,
            is_doubted: AtomicBool::new(false),
        });
        lock(&self.stores).put(key, store.clone());
        Ok(store)
    }

    fn room(&self, address: &str) -> Arc<Semaphore> {
        let mut rooms = lock(&self.rooms);
        rooms.retain(|_, room| room.strong_count() > 0);
        rooms.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let room = Arc::new(Semaphore::new(MOST_BYTES as usize));
            rooms.insert(address.into(), Arc::downgrade(&room));
            room
        })
    }
}
