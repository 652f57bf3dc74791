//! Builds an HTTP client with a job's certificates, proxies and timeout.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, NoProxy, Proxy};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tilecache_protocol::environment::{CERTIFICATE_VARIABLES, JobEnvironment};

use crate::remote::failure::{Failure, Result};

/// How long an idle connection is kept. S3 closes one after 20 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Hosts that bypass any proxy: loopback, and the clouds' instance metadata servers.
const NEVER_PROXIED: &str = "localhost,127.0.0.0/8,::1,169.254.0.0/16,metadata.google.internal";

/// Everything that configures an HTTP client. Jobs with equal settings share a connection pool.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ClientSettings {
    certificate_files: BTreeSet<String>,
    certificate_folder: Option<String>,
    http_proxy: Option<String>,
    https_proxy: Option<String>,
    no_proxy: Option<String>,
    pub timeout: Duration,
}

impl ClientSettings {
    pub fn new(env: &JobEnvironment) -> Self {
        let first = |names: &[&str]| env.first(names).map(String::from);
        let certificate_files = CERTIFICATE_VARIABLES.iter().filter_map(|name| first(&[name]));
        Self {
            certificate_files: certificate_files.collect(),
            certificate_folder: first(&["SSL_CERT_DIR"]),
            http_proxy: first(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https_proxy: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            no_proxy: first(&["no_proxy", "NO_PROXY"]),
            timeout: env.timeout.min(Duration::from_secs(24 * 3600)),
        }
    }

    /// How long a server may send nothing before an attempt fails. A job's timeout allows several.
    pub fn read_timeout(&self) -> Duration {
        (self.timeout / 6).min(Duration::from_secs(30))
    }

    fn tls(&self) -> Result<rustls::ClientConfig> {
        let folder = self.certificate_folder.as_ref().map(Path::new);
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match folder {
            None if self.certificate_files.is_empty() => load_native_certs().certs,
            _ => load_certs_from_paths(None, folder).certs,
        });
        for file in &self.certificate_files {
            let certificates = load_certs_from_paths(Some(Path::new(file)), None).certs;
            roots.add_parsable_certificates(certificates);
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Failure::other(error.to_string()))?;
        Ok(builder.with_root_certificates(roots).with_no_client_auth())
    }

    /// Builds a client that keeps up to `connections` idle connections to each host.
    pub fn client(&self, connections: usize) -> Result<Client> {
        let uncompressed = (ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let mut builder = Client::builder()
            .user_agent(concat!("tilecache/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(self.tls()?)
            // HTTP/2 would multiplex all requests over one TCP connection, which limits throughput.
            .http1_only()
            .connect_timeout(self.read_timeout() / 2)
            .read_timeout(self.read_timeout())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(connections)
            // Requests carry tokens, which a redirect must not take to another host.
            .redirect(Policy::none())
            .default_headers(HeaderMap::from_iter([uncompressed]))
            .no_proxy();
        let exceptions = match self.no_proxy.as_deref() {
            Some("*") => "*,0.0.0.0/0,::/0".into(),
            Some(configured) => format!("{configured},{NEVER_PROXIED}"),
            None => NEVER_PROXIED.into(),
        };
        let http = self.http_proxy.as_ref().map(Proxy::http);
        let https = self.https_proxy.as_ref().map(Proxy::https);
        for proxy in [http, https].into_iter().flatten() {
            // The error omits the proxy's URL, which may contain a password.
            let invalid = |_| Failure::other("HTTP_PROXY or HTTPS_PROXY is not a URL");
            builder =
                builder.proxy(proxy.map_err(invalid)?.no_proxy(NoProxy::from_string(&exceptions)));
        }
        builder.build().map_err(Failure::from_request_error)
    }
}
