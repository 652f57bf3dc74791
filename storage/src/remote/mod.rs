//! Objects in S3, Google Cloud Storage and Azure, and on web servers. A prefix counts as a folder.
//!
//! - `object`: one version of one object.
//! - `client`: a client for one bucket or web server, with one job's credentials.
//! - `services`: finds each service's endpoint and credentials in a job's environment.
//! - `transport`: HTTP, with timeouts, and retries with exponential backoff.

mod client;
mod failure;
mod object;
mod services;
mod transport;

use std::path::Path;
use std::sync::{Arc, Mutex};

use object_store::ObjectMeta;
use tilecache_protocol::environment::JobEnvironment;
use tilecache_protocol::url::{Service, Url};
use tilecache_protocol::{Error, ErrorKind, Result, hash};

use self::client::{Client, ClientCache, Listing};
use self::failure::{Cause, Failure};
pub use self::object::device_of;
use self::object::{Object, ObjectVersion};
use crate::counters::Counters;
use crate::fetch::Fetch;
use crate::lock;
use crate::runtime::Runtime;
use crate::store::{Entry, Opened, Profile, Stamp, Stat, Store, TreeLimit};

/// The async runtime and the connections that all of a daemon's objects share.
pub struct Network {
    pub runtime: Arc<Runtime>,
    clients: ClientCache,
}

impl Network {
    pub fn new(counters: Arc<Counters>) -> Self {
        Self { runtime: Arc::default(), clients: ClientCache::new(counters) }
    }

    pub fn is_retrying(&self) -> bool {
        self.clients.retrier.is_retrying()
    }
}

/// One bucket or web server, as one job sees it. The job's environment has the URLs' query string.
#[derive(Clone)]
pub struct RemoteStore {
    network: Arc<Network>,
    env: Arc<JobEnvironment>,
    /// The client that last succeeded. Finding a client reads the job's configuration files.
    client: Arc<Mutex<Option<Arc<Client>>>>,
}

fn parse(path: &Path) -> Result<Url<'_>> {
    Url::from_path(path).ok_or_else(|| Error::invalid("it is not a URL"))
}

/// Whether the URL can only be a prefix: it is a whole bucket, or ends with a slash.
fn is_explicit_prefix(url: Url) -> bool {
    url.service != Service::Web && (url.key.is_empty() || url.key.ends_with('/'))
}

fn file_entry(origin: &str, meta: &ObjectMeta) -> Entry {
    let path = format!("{origin}/{}", meta.location).into();
    Entry { path, is_folder: false, stamp: Some(ObjectVersion::from_meta(meta).stamp()) }
}

impl RemoteStore {
    pub fn new(network: Arc<Network>, env: JobEnvironment) -> Self {
        Self { network, env: Arc::new(env), client: Arc::default() }
    }

    /// Runs `request` on `url`'s client, and again in the bucket's region if the server corrects it.
    async fn with_client<T, F: Future<Output = failure::Result<T>>>(
        &self,
        url: Url<'_>,
        request: impl Fn(Arc<Client>) -> F,
    ) -> failure::Result<T> {
        let known = lock(&self.client).clone().filter(|client| client.serves(url));
        let mut client = match known {
            Some(client) => client,
            None => self.network.clients.client(url, &self.env, None).await?,
        };
        let mut outcome = request(client.clone()).await;
        if let Err(Failure { cause: Cause::WrongRegion(region), .. }) = &outcome {
            client = self.network.clients.client(url, &self.env, Some(region)).await?;
            outcome = request(client.clone()).await;
        }
        if outcome.is_ok() {
            *lock(&self.client) = Some(client);
        }
        outcome
    }

    /// Lists one level of a prefix, or everything below it if there is a `limit`.
    fn fetch_listing(&self, folder: &Path, limit: Option<TreeLimit>) -> Fetch<Option<Vec<Entry>>> {
        let (store, folder) = (self.clone(), folder.to_path_buf());
        Fetch::pending(&self.network.runtime, async move {
            let url = parse(&folder)?;
            let list = |client: Arc<Client>| async move { client.list(url, limit).await };
            Ok(store.with_client(url, list).await?.map(|Listing { objects, prefixes }| {
                let folders = prefixes.iter().map(|prefix| Entry {
                    path: format!("{}/{prefix}", url.origin).into(),
                    is_folder: true,
                    stamp: None,
                });
                objects.iter().map(|meta| file_entry(url.origin, meta)).chain(folders).collect()
            }))
        })
    }
}

impl Store for RemoteStore {
    fn profile(&self) -> &'static Profile {
        &Profile::OBJECT_STORE
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        Ok(match parse(path)? {
            url if url.service == Service::Web => Stat::MaybeFile,
            url if is_explicit_prefix(url) => Stat::Folder(Stamp::new(0, hash(path))),
            _ => Stat::MaybeFileOrFolder,
        })
    }

    fn list(&self, folder: &Path, _: bool) -> Fetch<Vec<Entry>> {
        self.fetch_listing(folder, None).map(Option::unwrap_or_default)
    }

    fn list_tree(&self, folder: &Path, limit: TreeLimit) -> Fetch<Option<Vec<Entry>>> {
        self.fetch_listing(folder, Some(limit))
    }

    fn open(&self, path: &Path, head_bytes: u64) -> Fetch<Opened> {
        if parse(path).is_ok_and(is_explicit_prefix) {
            let message = "it is a prefix, and no slide is under it";
            return Err(Error::new(ErrorKind::NotFound, message)).into();
        }
        let (store, path) = (self.clone(), path.to_path_buf());
        Fetch::pending(&self.network.runtime, async move {
            let (url, runtime, env) = (parse(&path)?, &store.network.runtime, &*store.env);
            let open = |client| Object::open(runtime.clone(), client, url, env, head_bytes);
            match store.with_client(url, open).await {
                Err(Failure { cause: Cause::RangeNotSatisfiable, .. }) => {
                    Err(Error::new(ErrorKind::Unsupported, "the file is empty"))
                }
                opened => Ok(opened?),
            }
        })
    }
}
