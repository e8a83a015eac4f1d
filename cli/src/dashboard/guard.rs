//! Decides who may view the dashboard, and who may make changes.

use std::net::IpAddr;

use axum::http::{HeaderMap, StatusCode, header};
use base64::Engine;
use subtle::ConstantTimeEq;

/// The user name that came with the token, if any.
#[derive(Clone)]
pub(super) struct User(pub Option<String>);

pub(super) struct Guard {
    token: Option<String>,
    /// The token against cross-site request forgery: every form carries it, and no other site can read it. `None` if
    /// changes are not allowed.
    pub form_key: Option<String>,
}

type Refusal = (StatusCode, &'static str);

fn same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

impl Guard {
    pub fn new(token: Option<String>, allow_changes: bool) -> Self {
        Self { token, form_key: allow_changes.then(|| uuid::Uuid::new_v4().to_string()) }
    }

    /// Checks the request's token or, if the dashboard has none, that the request was addressed to localhost.
    pub fn admit(&self, headers: &HeaderMap) -> Result<User, Refusal> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let Some(token) = &self.token else {
            // This guards against DNS rebinding: another site can point its own name at 127.0.0.1, and its scripts
            // could then read these pages.
            let host = header(header::HOST).parse::<axum::http::uri::Authority>().ok();
            let host = host.as_ref().map_or("", |authority| authority.host().trim_matches(['[', ']']));
            let is_local =
                host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
            let refusal = (StatusCode::FORBIDDEN, "Without --token, the dashboard answers only as localhost.");
            return is_local.then_some(User(None)).ok_or(refusal);
        };
        let (scheme, credentials) = header(header::AUTHORIZATION).split_once(' ').unwrap_or_default();
        let basic = || String::from_utf8(base64::engine::general_purpose::STANDARD.decode(credentials).ok()?).ok();
        let login = if scheme.eq_ignore_ascii_case("bearer") { Some(format!(":{credentials}")) } else { basic() };
        match login.as_ref().and_then(|login| login.split_once(':')) {
            Some((user, password)) if same(password.trim(), token) => {
                Ok(User(Some(user.to_owned()).filter(|user| !user.is_empty())))
            }
            _ => Err((StatusCode::UNAUTHORIZED, "Give your name as the user, and the token as the password.")),
        }
    }

    pub fn admit_change(&self, headers: &HeaderMap, form_key: &str) -> Result<(), Refusal> {
        let is_foreign = headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin");
        let why = match &self.form_key {
            None => "The dashboard is read-only. Start it with --allow-changes.",
            Some(_) if is_foreign => "That form is from another site.",
            Some(key) if same(form_key, key) => return Ok(()),
            Some(_) => "The dashboard has been restarted since that page was made, or the form is not one of its own.",
        };
        Err((StatusCode::FORBIDDEN, why))
    }
}
