//! The HTTP client, which follows no redirect and uses no proxy. It is made anew when a certificate's file changes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Error};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use jetbox_runtime::tls::Tls;
use jetbox_runtime::trouble::describe;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, SignatureScheme};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than common servers keep an idle connection. One that they close under a request would cost an attempt.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const BETWEEN_READS: Duration = Duration::from_secs(1);
/// As many as curl takes.
const MOST_HEADERS: usize = 5000;

pub struct Client {
    /// `None` for plain HTTP.
    tls: Option<Tls>,
    /// And when the files were last read.
    current: Mutex<(Arc<Made>, Instant)>,
}

struct Made {
    client: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    files: Vec<Option<Vec<u8>>>,
    certificate: Arc<Certificate>,
    has_had_answer: AtomicBool,
}

/// Notes whether the server asks for one.
#[derive(Debug)]
struct Certificate {
    own: Arc<dyn ResolvesClientCert>,
    is_asked_for: AtomicBool,
}

impl ResolvesClientCert for Certificate {
    fn resolve(&self, hints: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.is_asked_for.store(true, Ordering::Relaxed);
        self.own.resolve(hints, schemes)
    }

    fn has_certs(&self) -> bool {
        self.own.has_certs()
    }
}

pub enum NoAnswer {
    /// The request has not got as far as the application.
    NotSent(String),
    Broken(String),
}

fn read_files(tls: Option<&Tls>) -> Vec<Option<Vec<u8>>> {
    let paths =
        tls.into_iter().flat_map(|tls| tls.roots.iter().chain(tls.identity.iter().flat_map(|(one, key)| [one, key])));
    paths.map(|path| std::fs::read(path).ok()).collect()
}

impl Made {
    fn new(tls: Option<&Tls>) -> Result<Self, String> {
        let files = read_files(tls);
        #[allow(deprecated, reason = "ring is the one provider in the build")]
        let unused = || ClientConfig::builder().with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        let mut config = tls.map_or_else(|| Ok(unused()), Tls::config)?;
        let certificate = Arc::new(Certificate { own: config.client_auth_cert_resolver, is_asked_for: false.into() });
        config.client_auth_cert_resolver = certificate.clone();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(config).https_or_http().enable_http1().wrap_connector(tcp);
        let client = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            // An answer that cannot be read would have the request sent again, though its work is done.
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .http1_max_headers(MOST_HEADERS)
            .build(connector);
        Ok(Self { client, files, certificate, has_had_answer: false.into() })
    }

    fn explain(&self, error: &Error) -> NoAnswer {
        // Its own words only name the kind of error.
        let cause = describe(std::error::Error::source(error).unwrap_or(error));
        // In TLS 1.3 a server refuses the client's certificate only after the handshake, and its alert may never be read.
        let is_refused = self.certificate.is_asked_for.load(Ordering::Relaxed)
            && (cause.contains("fatal alert") || !self.has_had_answer.load(Ordering::Relaxed));
        match (is_refused, self.certificate.has_certs()) {
            (true, false) => {
                NoAnswer::NotSent(format!("it asks for a client certificate; give --cert and --key ({cause})"))
            }
            (true, true) => NoAnswer::NotSent(format!("it has not accepted the certificate of --cert ({cause})")),
            _ if error.is_connect() => NoAnswer::NotSent(cause),
            _ => NoAnswer::Broken(cause),
        }
    }
}

impl Client {
    pub fn new(tls: Option<Tls>) -> Result<Self, String> {
        Ok(Self { current: Mutex::new((Made::new(tls.as_ref())?.into(), Instant::now())), tls })
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, NoAnswer> {
        let made = self.current();
        let response = made.client.request(request).await.map_err(|error| made.explain(&error))?;
        made.has_had_answer.store(true, Ordering::Relaxed);
        Ok(response)
    }

    fn current(&self) -> Arc<Made> {
        let (made, read_at) = &mut *self.current.lock().unwrap();
        if read_at.elapsed() > BETWEEN_READS {
            *read_at = Instant::now();
            match (read_files(self.tls.as_ref()) != made.files).then(|| Made::new(self.tls.as_ref())) {
                Some(Ok(new)) => *made = new.into(),
                Some(Err(error)) => tracing::warn!(error, "going on with the certificates that were read before"),
                None => {}
            }
        }
        made.clone()
    }
}
