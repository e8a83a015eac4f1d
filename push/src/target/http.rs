//! Posting to an application or a webhook. The client follows no redirect, and uses no proxy.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use hyper::{Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use jetbox_consumer::{Delivery, Failure};
use jetbox_runtime::internal::describe;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use url::{Position, Url};

use super::answer;
use super::signing::Signer;
use crate::format::{Format, Formatted, Formatter, escaped, own_headers};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than common servers keep an idle connection. One that they close under a request would cost an attempt.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
/// The headers that the client or Jetbox sets, by how their names begin.
const OWN_HEADERS: [&str; 9] = [
    "content-",
    "transfer-encoding",
    "connection",
    "idempotency-key",
    "traceparent",
    "tracestate",
    "jetbox-",
    "webhook-",
    "ce-",
];

pub struct Http {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    uri: Uri,
    /// The host and the port. The rest of a webhook's URL is often its secret, so only this is ever shown.
    origin: String,
    headers: HeaderMap,
    signer: Option<Signer>,
    secrets: Vec<String>,
}

impl Http {
    pub fn new(to: &str, headers: &[String], ca: Option<&Path>, signer: Option<Signer>) -> Result<Self, String> {
        let invalid = |why: &dyn std::fmt::Display| {
            format!("--to must be like http://host:8080/path, https://host/path or nats:shop.orders.{{type}}: {why}")
        };
        let url = Url::parse(to).map_err(|error| invalid(&error))?;
        let trusted = match (url.scheme(), ca) {
            ("https", _) => trusted(ca)?,
            ("http", None) => RootCertStore::empty(),
            ("http", Some(_)) => return Err("--ca is for an https:// target, and --to is http://".into()),
            _ => return Err(invalid(&"it begins otherwise")),
        };
        let without_login = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let uri = without_login.parse().map_err(|error| invalid(&error))?;

        #[allow(deprecated, reason = "the clients of both servers use ring too")]
        let tls = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.with_root_certificates(trusted).with_no_client_auth())
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let mut client = Client::builder(TokioExecutor::new());
        let client = client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(connector);
        let origin = url.origin().ascii_serialization();
        let headers = fixed_headers(&url, headers)?;
        Ok(Self { client, uri, origin, secrets: secrets(&url, &headers), headers, signer })
    }

    pub async fn post(&self, delivery: &Delivery, formatter: &Formatter) -> Result<String, Failure> {
        let (Formatted { headers, body }, key) = (formatter.format(delivery), delivery.message.idempotency_key());
        let mut request = Request::post(&self.uri);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let signature = self.signer.iter().flat_map(|signer| signer.headers(&key, &body));
        for (name, value) in headers.into_iter().chain(signature) {
            request = request.header(name, value);
        }
        request = request.header("Idempotency-Key", escaped(&key)).header("Jetbox-Attempt", delivery.message.attempt);
        if let Some(token) = &delivery.token {
            request = request.header("Jetbox-Delivery", token);
        }
        // Under a prefix, or a producer could set Authorization or Host. An envelope has them in its body.
        for (name, value) in own_headers(&delivery.message.envelope).filter(|_| formatter.format != Format::Envelope) {
            request = request.header(format!("Jetbox-Header-{name}"), escaped(value));
        }
        match self.client.request(request.body(Full::new(body))?).await {
            Ok(response) => answer::read(response, &self.secrets).await,
            Err(error) => {
                // Its own words only name the kind of error.
                let cause = describe(std::error::Error::source(&error).unwrap_or(&error));
                Err(match error.is_connect() {
                    true => Failure::unreachable(format!("cannot connect to {}: {cause}", self.origin)),
                    false => Failure::retry(format!("no answer from {}: {cause}", self.origin)),
                })
            }
        }
    }
}

/// The parts of a request that may be secret, the longest first. A short one would match ordinary words.
fn secrets(url: &Url, headers: &HeaderMap) -> Vec<String> {
    let given = headers.iter().filter(|(name, _)| *name != USER_AGENT).filter_map(|(_, value)| value.to_str().ok());
    let parts = [&url[Position::BeforePath..Position::AfterQuery], url.password().unwrap_or_default()];
    let pieces = parts.into_iter().chain(given).flat_map(|part| part.split(['/', '?', '&', '=', ' ']));
    let spellings = pieces.flat_map(|piece| [piece.to_owned(), percent_decode_str(piece).decode_utf8_lossy().into()]);
    let mut secrets: Vec<_> = spellings.filter(|piece| piece.len() >= 8).collect();
    secrets.sort_by_key(|piece| std::cmp::Reverse(piece.len()));
    secrets
}

fn trusted(ca: Option<&Path>) -> Result<RootCertStore, String> {
    let certificates = match ca {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| format!("cannot use --ca {path:?}: {error}"))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut trusted = RootCertStore::empty();
    match (trusted.add_parsable_certificates(certificates), ca) {
        ((0, _), Some(path)) => Err(format!("--ca {path:?} holds no certificate in PEM")),
        ((0, _), None) => Err("this system trusts no certificate; install ca-certificates, or give --ca".into()),
        _ => Ok(trusted),
    }
}

/// Those of every request. No error repeats a value, which may be a secret.
fn fixed_headers(url: &Url, given: &[String]) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    headers.insert(USER_AGENT, HeaderValue::from_static(concat!("jetbox-push/", env!("CARGO_PKG_VERSION"))));
    if !url.username().is_empty() || url.password().is_some() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let basic = format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login))));
        headers.insert(AUTHORIZATION, basic.parse().expect("base64 is visible ASCII"));
    }
    for (number, line) in (1..).zip(given) {
        let parse = |(name, value): (&str, &str)| name.trim().parse().ok().zip(value.trim().parse().ok());
        let (name, value): (HeaderName, HeaderValue) = line
            .split_once(':')
            .and_then(parse)
            .ok_or(format!("--header number {number} is not like 'Name: value'"))?;
        if OWN_HEADERS.iter().any(|own| name.as_str().starts_with(own)) {
            return Err(format!("--header cannot set {name}, which jetbox-push sets itself"));
        }
        headers.insert(name, value);
    }
    Ok(headers)
}
