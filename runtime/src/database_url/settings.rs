//! A URL's parameters, and the environment variables that stand in for them.
//!
//! Each means what it means to libpq, or is refused. sqlx would silently ignore some that are there for security.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::tunnel::Route;
use crate::tls::Tls;

/// These are passed on to sqlx, which reads them as libpq does. `statement-cache-capacity` is sqlx's own.
const FOR_SQLX: [&str; 9] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
    "statement-cache-capacity",
];
/// sqlx's other spellings of libpq's parameters.
const ALIASES: [(&str, &str); 5] = [
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("ssl-key", "sslkey"),
];
const ANY: &[&str] = &["*"];
/// libpq's other parameters, each with its variable and the values that Jetbox can honour.
const OTHERS: [(&str, &str, &[&str]); 31] = [
    ("sslmode", "PGSSLMODE", ANY),
    ("sslrootcert", "PGSSLROOTCERT", ANY),
    ("sslcert", "PGSSLCERT", ANY),
    ("sslkey", "PGSSLKEY", ANY),
    ("hostaddr", "PGHOSTADDR", ANY),
    ("connect_timeout", "PGCONNECT_TIMEOUT", ANY),
    ("fallback_application_name", "", ANY),
    // Every statement has a deadline, which finds a dead connection sooner than these would.
    ("keepalives", "", ANY),
    ("keepalives_idle", "", ANY),
    ("keepalives_interval", "", ANY),
    ("keepalives_count", "", ANY),
    ("tcp_user_timeout", "", ANY),
    ("channel_binding", "PGCHANNELBINDING", &["disable", "prefer"]),
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("client_encoding", "", &["utf8", "utf-8", "auto"]),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", &["any", "read-write", "primary"]),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", &["disable"]),
    ("sslnegotiation", "PGSSLNEGOTIATION", &["postgres"]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    ("sslcompression", "", &["0"]),
    ("sslsni", "PGSSLSNI", &["1"]),
    ("requiressl", "PGREQUIRESSL", &["0"]),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &["tlsv1", "tlsv1.1", "tlsv1.2"]),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", &["tlsv1.3"]),
    ("sslcrl", "PGSSLCRL", &[]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("sslpassword", "", &[]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("service", "PGSERVICE", &[]),
    ("passfile", "", &[]),
];

#[derive(Clone)]
pub(super) struct Settings {
    /// The part of the query that sqlx reads.
    pub query: String,
    pub connect_timeout: Option<Duration>,
    mode: PgSslMode,
    address: Option<String>,
    identity: Option<(PathBuf, PathBuf)>,
    /// Set if the server must be verified against `sslrootcert`, which takes the tunnel.
    verified: Option<Tls>,
}

impl Settings {
    /// Reads the URL's query, and `variable` for what the query leaves out. No error repeats a value, which may be part
    /// of a password.
    pub fn read(query: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let (mut given, mut for_sqlx) = (BTreeMap::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or("one of its parameters has no =")?;
            let [name, value] = [name, value].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
            let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(&*name, |(_, name)| name);
            if FOR_SQLX.contains(&name) || name.starts_with("options[") {
                for_sqlx.push(pair);
            } else if OTHERS.iter().all(|(known, ..)| *known != name) {
                let is_word = name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte));
                return Err(format!(
                    "its parameter {} is not supported; leave it out",
                    if is_word { name } else { "..." }
                ));
            }
            given.insert(name.to_owned(), value);
        }
        for (name, variable_name, harmless) in OTHERS {
            let from_variable =
                || Some((variable_name, variable(variable_name).filter(|_| !variable_name.is_empty())?));
            let found = given.remove(name).map(|value| (name, value)).or_else(from_variable);
            let Some((source, value)) = found.filter(|(_, value)| !value.is_empty()) else { continue };
            if harmless != ANY && !harmless.contains(&&*value.to_lowercase()) {
                let others =
                    if harmless.is_empty() { String::new() } else { format!(" except as {}", harmless.join(" or ")) };
                return Err(format!(
                    "{source} is not supported{others}, and Jetbox does not connect without honouring it"
                ));
            }
            given.insert(name.to_owned(), value);
        }

        let file = |name: &str, default: &str| {
            let at_home =
                || Some(PathBuf::from(variable("HOME")?).join(".postgresql").join(default)).filter(|it| it.exists());
            given.get(name).map(PathBuf::from).or_else(at_home)
        };
        let roots = file("sslrootcert", "root.crt");
        let is_system = roots.as_ref().is_some_and(|roots| roots.as_os_str() == "system");
        let mode = match given.get("sslmode").map(|mode| mode.parse()) {
            None if is_system => PgSslMode::VerifyFull,
            // With `allow`, libpq uses TLS if the server requires it, but sqlx never does. `prefer` comes closest.
            None | Some(Ok(PgSslMode::Allow)) => PgSslMode::Prefer,
            Some(Ok(mode)) => mode,
            Some(Err(_)) => {
                return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into());
            }
        };
        let checks_name = matches!(mode, PgSslMode::VerifyFull);
        if is_system && !checks_name {
            return Err(
                "sslrootcert=system needs sslmode=verify-full, since anybody can get a public certificate".into()
            );
        } else if roots.is_none() && matches!(mode, PgSslMode::VerifyCa) {
            return Err("sslmode=verify-ca needs sslrootcert, since anybody can get a public certificate".into());
        }
        let identity = match (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key")) {
            (Some(_), None) => return Err("sslcert needs sslkey".into()),
            (certificate, key) => certificate.zip(key),
        };
        let is_required = !matches!(mode, PgSslMode::Disable | PgSslMode::Prefer);
        let verified = roots.filter(|_| is_required).map(|roots| Tls {
            roots: Some(roots).filter(|_| !is_system),
            checks_name,
            identity: identity.clone(),
        });
        let seconds = given.get("connect_timeout").map(|seconds| seconds.trim().parse::<u64>()).transpose();
        let seconds = seconds.map_err(|_| "connect_timeout must be a whole number of seconds")?;
        let connect_timeout = seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
        Ok(Self {
            query: for_sqlx.join("&"),
            connect_timeout,
            mode,
            address: given.remove("hostaddr"),
            identity,
            verified,
        })
    }

    pub fn apply(&self, options: PgConnectOptions) -> sqlx::Result<PgConnectOptions> {
        // libpq uses no TLS on a Unix socket.
        if options.get_socket().is_some() || options.get_host().starts_with('/') {
            return Ok(options.ssl_mode(PgSslMode::Disable));
        }
        let Some(tls) = self.verified.clone() else {
            let show = |options: PgConnectOptions, (certificate, key): &_| {
                options.ssl_client_cert(certificate).ssl_client_key(key)
            };
            return Ok(self.identity.iter().fold(options.ssl_mode(self.mode), show));
        };
        let host = options.get_host().trim_matches(['[', ']']).to_owned();
        let route =
            Route { address: self.address.clone().unwrap_or(host.clone()), host, port: options.get_port(), tls };
        Ok(options.ssl_mode(PgSslMode::Disable).socket(route.open()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_would_not_be_honoured_is_refused_by_name_and_its_value_is_not_repeated() {
        for (query, cause) in [
            ("channel_binding=require", "channel_binding is not supported except as disable or prefer"),
            ("sslmode=require&sslcrl=hunter2", "sslcrl is not supported"),
            ("sslpassword=hunter2", "sslpassword is not supported"),
            ("target_session_attrs=standby", "target_session_attrs"),
            ("sslmod=verify-full", "parameter sslmod is not supported"),
            ("password=a&hunter2=b", "is not supported"),
            ("sslmode=hunter2", "sslmode must be"),
            ("sslmode=verify-ca", "needs sslrootcert"),
            ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
            ("connect_timeout=hunter2", "whole number"),
        ] {
            let error = Settings::read(query, |_| None).err().unwrap();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{query}: {error}");
        }
    }

    #[test]
    fn a_variable_counts_unless_the_url_says_otherwise() {
        let variable = |name: &str| match name {
            "PGCHANNELBINDING" => Some("require".to_owned()),
            "PGSSLROOTCERT" => Some("ca.pem".to_owned()),
            _ => None,
        };
        assert!(Settings::read("", variable).err().unwrap().starts_with("PGCHANNELBINDING is not supported"));
        let read = Settings::read("channel_binding=prefer&sslmode=require&user=a%40b&keepalives=1", variable).unwrap();
        let expected = Tls { roots: Some("ca.pem".into()), checks_name: false, identity: None };
        assert_eq!((&*read.query, read.verified), ("user=a%40b", Some(expected)));
    }
}
