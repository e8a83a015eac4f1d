use std::fmt;
use std::path::{Path, PathBuf};

use async_nats::{Auth, AuthError, ConnectOptions, ServerAddr};
use jetbox_core::wire::Namespace;
use percent_encoding::percent_decode_str;

/// Where NATS is, how to log in, and which namespace to use.
///
/// ```
/// let broker = jetbox_runtime::Broker::new("nats://points:secret@nats-1:4222, nats-2:4222")?;
/// assert!(!format!("{broker:?}").contains("secret"));
/// # Ok::<(), jetbox_runtime::BrokerError>(())
/// ```
#[derive(Clone)]
pub struct Broker {
    pub(crate) servers: Vec<ServerAddr>,
    login: Option<(String, Option<String>)>,
    pub(crate) settings: Settings,
}

/// Everything about a broker that is not in its URL. [`Broker`]'s methods of the same names explain the fields.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub password_file: Option<PathBuf>,
    pub credentials_file: Option<PathBuf>,
    pub nkey_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    pub is_tls_first: bool,
    pub inbox_prefix: Option<String>,
    pub domain: Option<String>,
    pub namespace: Namespace,
}

/// Why the broker could not be used.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum BrokerError {
    /// A URL, a file or a login is wrong. Waiting will not help.
    #[error("{0}")]
    Settings(String),
    /// The broker did not answer. It may later.
    #[error("NATS is unavailable: {0}")]
    Unavailable(String),
    /// JetStream answered with an error.
    #[error("JetStream refused: {description} (error {code})")]
    #[non_exhaustive]
    Refused {
        /// JetStream's `err_code`.
        code: u64,
        /// JetStream's description of the error.
        description: String,
    },
}

impl Broker {
    /// Takes one URL, or several separated by commas. A `user:password@` or `token@` in any of them is used for all.
    pub fn new(urls: &str) -> Result<Self, BrokerError> {
        let mut servers = Vec::new();
        let mut login = None;
        for (index, text) in urls.split(',').map(str::trim).filter(|text| !text.is_empty()).enumerate() {
            // The error never repeats the URL, which may hold a password.
            let invalid = || {
                BrokerError::Settings(format!(
                    "NATS URL number {} is not like nats://[user:password@]host:4222 or tls://host:4222; \
                     percent-encode any , / # or ? in a password",
                    index + 1
                ))
            };
            let mut url = text.parse::<ServerAddr>().map_err(|_| invalid())?.into_inner();
            if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
                return Err(invalid());
            }
            if !url.username().is_empty() {
                let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
                login = Some((decode(url.username()), url.password().map(decode)));
            }
            url.set_password(None).and(url.set_username("")).map_err(|()| invalid())?;
            servers.push(ServerAddr::from_url(url).map_err(|_| invalid())?);
        }
        if servers.is_empty() {
            return Err(BrokerError::Settings("the NATS URL is empty; give one like nats://localhost:4222".into()));
        }
        Ok(Self { servers, login, settings: Settings::default() })
    }

    /// Uses this namespace instead of `outbox`.
    pub fn namespace(mut self, namespace: Namespace) -> Self {
        self.settings.namespace = namespace;
        self
    }

    /// Reads the password of the URL's user from this file, or a token if the URL has no user.
    ///
    /// This file, like all the others, is read again for each connection, so its content may change.
    pub fn password_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.password_file = Some(path.into());
        self
    }

    /// Logs in with a `.creds` file, which holds a user's JWT and seed.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.credentials_file = Some(path.into());
        self
    }

    /// Logs in with an NKey, from a file that holds a user's seed.
    pub fn nkey_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.nkey_file = Some(path.into());
        self
    }

    /// Uses the JetStream of this domain, such as the hub's from a leaf node, and not that of the server in the URL.
    pub fn domain(mut self, domain: impl Into<String>) -> Self {
        self.settings.domain = Some(domain.into());
        self
    }

    /// Receives replies under this subject instead of `_INBOX`, for a user who may subscribe only there.
    pub fn inbox_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.inbox_prefix = Some(prefix.into());
        self
    }

    /// Begins with the TLS handshake, for a server with `handshake_first`.
    pub fn tls_first(mut self) -> Self {
        self.settings.is_tls_first = true;
        self
    }

    /// Requires TLS, and trusts the certificates in this PEM file.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.ca_file = Some(path.into());
        self
    }

    /// Requires TLS, and shows this certificate to the server.
    pub fn client_certificate(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.settings.client_certificate = Some((certificate.into(), key.into()));
        self
    }

    /// The namespace in use.
    #[doc(hidden)]
    pub fn current_namespace(&self) -> &Namespace {
        &self.settings.namespace
    }

    /// Checks the settings, and turns them into the client's options for the login and TLS.
    pub(crate) fn options(&self) -> Result<ConnectOptions, BrokerError> {
        self.auth(b"").map_err(BrokerError::Settings)?;
        let is_token = |text: &str| {
            !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control() || ".*>".contains(c))
        };
        if let Some(domain) = self.settings.domain.as_ref().filter(|domain| !is_token(domain)) {
            let why = format!("a JetStream domain is one word with none of . * >, but this is {domain:?}");
            return Err(BrokerError::Settings(why));
        }
        if let Some(prefix) = self.settings.inbox_prefix.as_ref().filter(|prefix| !prefix.split('.').all(is_token)) {
            let why =
                format!("an inbox prefix is a subject with no wildcard, such as _INBOX_a, but this is {prefix:?}");
            return Err(BrokerError::Settings(why));
        }
        for path in
            self.settings.ca_file.iter().chain(self.settings.client_certificate.iter().flat_map(|(a, b)| [a, b]))
        {
            std::fs::File::open(path).map_err(|error| BrokerError::Settings(unusable(path, &error)))?;
        }
        let broker = self.clone();
        let mut options = ConnectOptions::with_auth_callback(move |nonce| {
            std::future::ready(broker.auth(&nonce).map_err(AuthError::new))
        });
        if let Some(path) = self.settings.ca_file.clone() {
            options = options.add_root_certificates(path);
        }
        if let Some((certificate, key)) = self.settings.client_certificate.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        options = self.settings.inbox_prefix.iter().fold(options, ConnectOptions::custom_inbox_prefix);
        Ok(if self.settings.is_tls_first { options.tls_first() } else { options })
    }

    /// Reads the login from its files, and signs the server's nonce if the login has a key.
    fn auth(&self, nonce: &[u8]) -> Result<Auth, String> {
        let read = |path: &PathBuf| std::fs::read_to_string(path).map_err(|error| unusable(path, &error));
        let secret = self.settings.password_file.as_ref().map(read).transpose()?.map(|text| text.trim().to_owned());
        let mut auth = Auth::new();
        match (self.login.clone(), secret) {
            (Some((user, _)), Some(password)) | (Some((user, Some(password))), None) => {
                (auth.username, auth.password) = (Some(user), Some(password));
            }
            (Some((token, None)), None) | (None, Some(token)) => auth.token = Some(token),
            (None, None) => {}
        }
        if let Some(path) = &self.settings.credentials_file {
            let text = read(path)?;
            // The file has two blocks, the JWT and the seed. Each is one line, between two lines that begin with
            // dashes.
            let lines: Vec<_> = text.lines().map(str::trim).collect();
            let mut blocks = lines.array_windows().filter_map(|[before, line, after]| {
                (before.starts_with("---") && after.starts_with("---") && !line.is_empty()).then_some(*line)
            });
            let (jwt, seed) =
                blocks.next().zip(blocks.next()).ok_or_else(|| unusable(path, &"it has no JWT and seed"))?;
            let signature = nkeys::KeyPair::from_seed(seed).and_then(|key| key.sign(nonce));
            (auth.jwt, auth.signature) = (Some(jwt.into()), Some(signature.map_err(|error| unusable(path, &error))?));
        }
        if let Some(path) = &self.settings.nkey_file {
            let text = read(path)?;
            let seed = text.split_whitespace().find(|word| word.starts_with("SU"));
            let seed = seed.ok_or_else(|| unusable(path, &"it has no user's seed, which begins with SU"))?;
            let key = nkeys::KeyPair::from_seed(seed).map_err(|error| unusable(path, &error))?;
            let signature = key.sign(nonce).map_err(|error| unusable(path, &error))?;
            (auth.nkey, auth.signature) = (Some(key.public_key()), Some(signature));
        }
        Ok(auth)
    }
}

fn unusable(path: &Path, error: &dyn fmt::Display) -> String {
    format!("cannot use {path:?}: {error}")
}

/// The hosts and ports, and never a login.
impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers: Vec<_> =
            self.servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
        f.write_str(&servers.join(","))
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Broker({self}, namespace {})", self.settings.namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        let broker = Broker::new(" NATS://us%40er:p%2Fw@one:4223/ , two,\n").unwrap();
        assert_eq!(broker.to_string(), "one:4223,two:4222");
        assert_eq!(broker.login, Some(("us@er".into(), Some("p/w".into()))));
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for url in ["nats://user:hunter2/x@host", "http://user:hunter2@host", "nats://user:12#hunter2@host", " "] {
            let error = Broker::new(url).unwrap_err().to_string();
            assert!(error.contains("nats://") && !error.contains("hunter2"), "{error}");
        }
    }
}
