//! Posting to an application or a webhook.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use hyper::{Request, StatusCode, Uri};
use jetbox_consumer::{Delivery, Envelope, Failure};
use jetbox_runtime::tls::Tls;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::{Position, Url};

use super::answer;
use super::client::{Client, NoAnswer};
use super::signing::Signer;
use crate::format::{Format, Formatted, Formatter, escaped, own_headers};

/// Tomcat takes no more for all of a request's headers, and nginx and gunicorn no more for one. Node.js takes twice that.
const USUAL_HEADER_BYTES: usize = 8000;
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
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
    client: Client,
    uri: Uri,
    /// The host and the port. The rest of a webhook's URL is often its secret, so only this is ever shown.
    origin: String,
    headers: HeaderMap,
    signer: Option<Signer>,
    secrets: Vec<String>,
}

impl Http {
    pub fn new(to: &str, headers: &[String], tls: Tls, signer: Option<Signer>) -> Result<Self, String> {
        let invalid = |why: &dyn std::fmt::Display| {
            format!("--to must be like http://host:8080/path, https://host/path or nats:shop.orders.{{type}}: {why}")
        };
        let url = Url::parse(to).map_err(|error| invalid(&error))?;
        let client = Client::new(match url.scheme() {
            "https" => Some(tls),
            "http" if tls.roots.is_none() && tls.identity.is_none() => None,
            "http" => return Err("--ca and --cert are for an https:// target, and --to is http://".into()),
            _ => return Err(invalid(&"it begins otherwise")),
        })?;
        let without_login = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let uri = without_login.parse().map_err(|error| invalid(&error))?;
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
        // An envelope has them in its body.
        if formatter.format != Format::Envelope {
            for (name, value) in prefixed_headers(&delivery.message.envelope)? {
                request = request.header(name, value);
            }
        }
        let request = request.body(Full::new(body))?;
        let bytes: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum();
        let too_large = |how: &dyn std::fmt::Display| {
            Failure::reject(format!(
                "its headers take {bytes} bytes once encoded, and the target has refused that ({how}); raise the server's \
                 limit, or use --format envelope, which has them in the body"
            ))
        };
        let refusals = [StatusCode::BAD_REQUEST, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE];
        match self.client.send(request).await {
            Ok(response) if bytes > USUAL_HEADER_BYTES && refusals.contains(&response.status()) => {
                Err(too_large(&response.status()))
            }
            Ok(response) => answer::read(response, &self.secrets).await,
            Err(NoAnswer::NotSent(why)) => {
                Err(Failure::unreachable(format!("not sent: cannot connect to {}: {why}", self.origin)))
            }
            // A server that refuses a request before it has read all of it may hang up.
            Err(NoAnswer::Broken(why)) if bytes > USUAL_HEADER_BYTES => Err(Failure::retry(format!(
                "no answer from {}, perhaps for its {bytes} bytes of headers: {why}",
                self.origin
            ))),
            Err(NoAnswer::Broken(why)) => Err(Failure::retry(format!("no answer from {}: {why}", self.origin))),
        }
    }
}

/// The message's own headers, under a prefix, or a producer could set `Authorization` or `Host`. Their names get `-` for
/// `_` and `.`, since nginx and gunicorn drop a header that has one of those.
fn prefixed_headers(envelope: &Envelope) -> Result<Vec<(String, String)>, Failure> {
    if envelope.subject.is_some() {
        // A foreign stream's names may hold anything, and may clash. HTTP lets a header be repeated.
        let name = |name: &str| utf8_percent_encode(&name.replace(['_', '.'], "-"), NOT_IN_A_NAME).to_string();
        let prefixed = |(own, value): (&String, &String)| (format!("Jetbox-Header-{}", name(own)), escaped(value));
        return Ok(envelope.headers.iter().map(prefixed).collect());
    }
    let mut names = HashSet::new();
    let prefixed = |(name, value): (&String, &String)| {
        let sent_as = format!("Jetbox-Header-{}", name.replace(['_', '.'], "-"));
        let clash = || Failure::reject(format!("two of its headers would both be {sent_as}; use --format envelope"));
        names.insert(sent_as.to_ascii_lowercase()).then(|| (sent_as.clone(), escaped(value))).ok_or_else(clash)
    };
    own_headers(envelope).map(prefixed).collect()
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
