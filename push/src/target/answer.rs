//! What an HTTP answer means.

use std::time::{Duration, SystemTime};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::RETRY_AFTER;
use hyper::{Response, StatusCode};
use jetbox_consumer::{Failure, Next};

/// Past either of these the rest of the body is dropped, with its connection. The status still counts.
const MOST_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// The bounds of what `Retry-After` can ask for.
const WAITS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(24 * 3600));
/// For a 429 that does not say.
const USUAL_WAIT: Duration = Duration::from_secs(1);

/// An error page often quotes the request, so `secrets` are taken out of it.
pub async fn read(response: Response<Incoming>, secrets: &[String]) -> Result<String, Failure> {
    let (head, mut incoming) = response.into_parts();
    let mut body = Vec::new();
    // A success's body is read too, or its connection could not be used again.
    let read = async {
        while body.len() < MOST_BYTES
            && let Some(Ok(frame)) = incoming.frame().await
        {
            body.extend(frame.data_ref().into_iter().flatten().take(MOST_BYTES - body.len()));
        }
    };
    let _ = tokio::time::timeout(BODY_TIMEOUT, read).await;

    let status = format!("HTTP {} {}", head.status.as_u16(), head.status.canonical_reason().unwrap_or_default());
    let status = status.trim_end().to_owned();
    if head.status.is_success() {
        return Ok(status);
    }
    let text = secrets.iter().fold(String::from_utf8_lossy(&body).into_owned(), |text, one| text.replace(one, "***"));
    let error = match text.trim() {
        _ if head.status.is_redirection() => format!("{status}: no redirect is followed, so give --to the final URL"),
        "" => status,
        text => format!("{status}: {text}"),
    };
    let wait = head.headers.get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, SystemTime::now()));
    let next = match (head.status, wait) {
        (StatusCode::UNPROCESSABLE_ENTITY, _) => Next::Reject,
        (StatusCode::GONE, _) => Next::Gone,
        (StatusCode::NOT_IMPLEMENTED, _) => Next::NotYet,
        (StatusCode::TOO_MANY_REQUESTS, wait) => Next::RetryAfter(wait.unwrap_or(USUAL_WAIT)),
        (StatusCode::SERVICE_UNAVAILABLE, Some(wait)) => Next::RetryAfter(wait),
        (StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT, _) => {
            Next::Unavailable
        }
        _ => Next::Retry,
    };
    Err(Failure::answered(next, error))
}

/// Seconds, or a date.
fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let until = || Some(httpdate::parse_http_date(text.trim()).ok()?.duration_since(now).unwrap_or_default());
    Some(seconds.or_else(until)?.clamp(WAITS.0, WAITS.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date_and_is_bounded() {
        let now = httpdate::parse_http_date("Tue, 30 Jun 2026 01:00:00 GMT").unwrap();
        for (text, millis) in [
            ("120", Some(120_000)),
            (" 1.5 ", Some(1500)),
            ("0", Some(100)),
            ("99999999999", Some(86_400_000)),
            ("Tue, 30 Jun 2026 01:01:00 GMT", Some(60_000)),
            ("Mon, 29 Jun 2026 01:00:00 GMT", Some(100)),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(text, now).map(|wait| wait.as_millis()), millis, "{text}");
        }
    }
}
