//! PostgreSQL URLs with several hosts, and passwords that change.

mod settings;
mod tunnel;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

use self::settings::Settings;

/// The URL behind each open pool that [`DatabaseUrl::lazy_pool`] has made.
///
/// A relay or a consumer is given only a pool, and a pool holds only one host and one password. So the other hosts and
/// the password file are looked up here.
static POOLS: Mutex<Vec<Origin>> = Mutex::new(Vec::new());

struct Origin {
    pool: PgPool,
    url: DatabaseUrl,
    host: usize,
    /// The options that this module last gave the pool, by which the pool is recognised. If the application sets other
    /// options, this module leaves the pool alone.
    options: Arc<PgConnectOptions>,
}

/// Where PostgreSQL is: one host, or several of which one can be written.
///
/// Whenever a relay or a consumer opens a connection like those of its [`lazy_pool`](Self::lazy_pool), it reads the
/// password file or `.pgpass` again, finds the host that can be written, and points the pool at that host too.
///
/// ```
/// let url = jetbox_runtime::DatabaseUrl::new("postgres://relay:secret@db-1:5432,db-2:5432/shop")?;
/// assert_eq!(url.to_string(), "db-1:5432,db-2:5432/shop");
/// # Ok::<(), jetbox_runtime::InvalidDatabaseUrl>(())
/// ```
#[derive(Clone)]
pub struct DatabaseUrl {
    /// For each host, the URL with only that host, and its options as they were first parsed.
    hosts: Vec<(String, PgConnectOptions)>,
    settings: Settings,
    password_file: Option<PathBuf>,
    application_name: Option<&'static str>,
}

/// Why a URL cannot be used. It never repeats the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidDatabaseUrl(String);

impl DatabaseUrl {
    /// Parses a URL. Several hosts are separated by commas, and each has its own port.
    ///
    /// Its parameters, and variables such as `PGSSLROOTCERT`, mean what they mean to libpq. One that Jetbox cannot
    /// honour is refused.
    pub fn new(url: &str) -> Result<Self, InvalidDatabaseUrl> {
        let invalid = |why: &dyn fmt::Display| {
            InvalidDatabaseUrl(format!(
                "the database URL is not like postgres://user:password@host:5432/database ({why}); percent-encode any / # \
                 or ? in a password"
            ))
        };
        let is_postgres = |scheme: &str| matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql");
        let (scheme, rest) = (url.trim().split_once("://").filter(|(scheme, _)| is_postgres(scheme)))
            .ok_or_else(|| invalid(&"it does not start with postgres://"))?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        // A password with an unescaped `/` ends up here. Parts of it would be taken for the hosts or the database, and
        // be logged.
        if tail.split('?').next().is_some_and(|path| path.contains('@')) {
            return Err(invalid(&"it has an @ after its hosts"));
        }
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
        let settings =
            Settings::read(query, |name| std::env::var(name).ok()).map_err(|why| match query.contains('@') {
                true => invalid(&"it has an @ after its hosts"),
                false => InvalidDatabaseUrl(format!("cannot use the database URL: {why}")),
            })?;
        let read = |host: &str| {
            let url = format!("{scheme}://{login}{}{path}?{}", host.trim(), settings.query);
            match url.parse::<PgConnectOptions>().map_err(|error| invalid(&error))? {
                _ if host.trim().is_empty() && hosts.contains(',') => Err(invalid(&"one of its hosts is empty")),
                options if options.get_host().contains(',') => {
                    Err(invalid(&"several hosts go before the database, as in @one:5432,two:5432/"))
                }
                options => Ok((url, options)),
            }
        };
        let hosts = hosts.split(',').map(read).collect::<Result<_, _>>()?;
        Ok(Self { hosts, settings, password_file: None, application_name: None })
    }

    /// Takes the password from this file, in place of any other.
    pub fn password_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.password_file = Some(path.into());
        self
    }

    #[doc(hidden)]
    pub fn application_name(mut self, name: &'static str) -> Self {
        self.application_name = Some(name);
        self
    }

    /// Makes a pool that connects on first use. It uses the first host until another is found to be writable. Fails if
    /// the password file cannot be read.
    pub fn lazy_pool(self, settings: PgPoolOptions) -> sqlx::Result<PgPool> {
        let pool = settings.connect_lazy_with(self.options(0)?);
        let mut pools = POOLS.lock().unwrap();
        pools.retain(|origin| !origin.pool.is_closed());
        pools.push(Origin { options: pool.connect_options(), pool: pool.clone(), url: self, host: 0 });
        Ok(pool)
    }

    fn options(&self, host: usize) -> sqlx::Result<PgConnectOptions> {
        // The URL is parsed again because that is when sqlx reads `.pgpass`. PgBouncer refuses `extra_float_digits`,
        // and no supported server needs it.
        let mut options = self.hosts[host].0.parse::<PgConnectOptions>()?.extra_float_digits(None);
        if let Some(path) = &self.password_file {
            let unreadable = |error| sqlx::Error::Configuration(format!("cannot use {path:?}: {error}").into());
            options =
                options.password(std::fs::read_to_string(path).map_err(unreadable)?.trim_end_matches(['\r', '\n']));
        }
        self.settings.apply(self.application_name.into_iter().fold(options, PgConnectOptions::application_name))
    }
}

/// The hosts, their ports and the database, and never a login.
impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.hosts.iter().map(|(_, options)| format!("{}:{}", options.get_host(), options.get_port()));
        let first = &self.hosts[0].1;
        write!(f, "{}/{}", hosts.collect::<Vec<_>>().join(","), first.get_database().unwrap_or(first.get_username()))
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DatabaseUrl({self})")
    }
}

fn with_origin<T>(pool: &PgPool, action: impl FnOnce(&mut Origin) -> T) -> Option<T> {
    let mut pools = POOLS.lock().unwrap();
    let options = pool.connect_options();
    pools.iter_mut().find(|origin| Arc::ptr_eq(&origin.options, &options)).map(action)
}

/// The index and the options of each of the pool's hosts. The one that worked last comes first.
pub(crate) fn hosts_of(pool: &PgPool) -> sqlx::Result<Vec<(usize, PgConnectOptions)>> {
    let Some((url, first)) = with_origin(pool, |origin| (origin.url.clone(), origin.host)) else {
        return Ok(vec![(0, (*pool.connect_options()).clone())]);
    };
    (first..url.hosts.len()).chain(0..first).map(|host| Ok((host, url.options(host)?))).collect()
}

/// The `connect_timeout` of the pool's URL, which applies to each host.
pub(crate) fn connect_timeout(pool: &PgPool) -> Option<Duration> {
    with_origin(pool, |origin| origin.url.settings.connect_timeout)?
}

/// Points the pool at a host from [`hosts_of`] that has just worked.
pub(crate) fn follow(pool: &PgPool, host: usize, options: PgConnectOptions) {
    with_origin(pool, |origin| {
        if origin.host != host {
            tracing::info!(host = options.get_host(), port = options.get_port(), "using another PostgreSQL host");
        }
        pool.set_connect_options(options);
        (origin.host, origin.options) = (host, pool.connect_options());
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_read_as_people_type_them() {
        let url = " POSTGRES://app:p,w%2F@one, two:5433,[::1]:5434/shop?target_session_attrs=read-write\n";
        assert_eq!(DatabaseUrl::new(url).unwrap().to_string(), "one:5432,two:5433,[::1]:5434/shop");
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
        for (url, cause) in [
            ("postgres://app:12,hunter2/x@host/shop", "an @ after its hosts"),
            ("postgres://app:p@ss/hunter2@host/shop", "an @ after its hosts"),
            ("postgres://app:hunter2@one,,two/shop", "empty"),
            ("postgres://app:hunter2@one/shop?host=one,two", "several hosts go before"),
        ] {
            let error = DatabaseUrl::new(url).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
