//! A pool of connections, with a job's certificates and proxies.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, NoProxy, Proxy};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tilecache_protocol::environment::{CERTIFICATES, Environment};

use crate::failure::{Cause, Failure, Outcome};

/// S3 closes a connection that has been idle for 20 s.
const IDLE: Duration = Duration::from_secs(15);
/// This machine, and where the clouds hand out an instance's credentials.
const NEVER_PROXIED: &str = "localhost,127.0.0.0/8,::1,169.254.0.0/16,metadata.google.internal";

/// All that a pool depends on. Jobs that agree in it share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Settings {
    certificate_files: BTreeSet<String>,
    certificate_folder: Option<String>,
    http_proxy: Option<String>,
    https_proxy: Option<String>,
    no_proxy: Option<String>,
    pub timeout: Duration,
}

impl Settings {
    pub fn new(environment: &Environment) -> Self {
        let first = |names: &[&str]| environment.first(names).map(String::from);
        Self {
            certificate_files: CERTIFICATES.iter().filter_map(|name| first(&[name])).collect(),
            certificate_folder: first(&["SSL_CERT_DIR"]),
            http_proxy: first(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https_proxy: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            no_proxy: first(&["no_proxy", "NO_PROXY"]),
            timeout: environment.timeout.min(Duration::from_secs(24 * 3600)),
        }
    }

    /// How long a server may say nothing. A job waits for several such tries.
    pub fn silence(&self) -> Duration {
        (self.timeout / 6).min(Duration::from_secs(30))
    }

    fn tls(&self) -> Outcome<rustls::ClientConfig> {
        let folder = self.certificate_folder.as_ref().map(Path::new);
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match folder {
            None if self.certificate_files.is_empty() => load_native_certs().certs,
            _ => load_certs_from_paths(None, folder).certs,
        });
        for file in &self.certificate_files {
            roots.add_parsable_certificates(
                load_certs_from_paths(Some(Path::new(file)), None).certs,
            );
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Failure::new(Cause::Other, error.to_string()))?;
        Ok(builder.with_root_certificates(roots).with_no_client_auth())
    }

    /// It keeps up to `connections` open to each host.
    pub fn client(&self, connections: usize) -> Outcome<Client> {
        let mut builder = Client::builder()
            .user_agent(concat!("tilecache/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(self.tls()?)
            // One connection of HTTP/2 would carry all requests, at the pace of one.
            .http1_only()
            .connect_timeout(self.silence() / 2)
            .read_timeout(self.silence())
            .pool_idle_timeout(IDLE)
            .pool_max_idle_per_host(connections)
            // Requests carry tokens, which must not go to another host.
            .redirect(Policy::none())
            .default_headers(HeaderMap::from_iter([(
                ACCEPT_ENCODING,
                HeaderValue::from_static("identity"),
            )]))
            .no_proxy();
        let exceptions = match self.no_proxy.as_deref() {
            Some("*") => "*,0.0.0.0/0,::/0".into(),
            Some(own) => format!("{own},{NEVER_PROXIED}"),
            None => NEVER_PROXIED.into(),
        };
        let http = self.http_proxy.as_ref().map(Proxy::http);
        let https = self.https_proxy.as_ref().map(Proxy::https);
        for proxy in [http, https].into_iter().flatten() {
            // Its address may hold a password.
            let invalid = |_| Failure::new(Cause::Other, "HTTP_PROXY or HTTPS_PROXY is no URL");
            builder =
                builder.proxy(proxy.map_err(invalid)?.no_proxy(NoProxy::from_string(&exceptions)));
        }
        builder.build().map_err(Failure::of_request)
    }
}
