use std::path::PathBuf;

use futures_util::future::BoxFuture;
use jetbox_core::wire::Namespace;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use super::StartError;
use crate::broker::{Broker, Settings};
use crate::database_url::DatabaseUrl;
use crate::postgres::{Need, dial};
use crate::trouble::describe;

// URLs are taken as plain text and read afterwards, because clap repeats a value that it rejects, password and all.

/// `--database-url`, or `DATABASE_URL`.
#[derive(Clone, clap::Args)]
pub struct DatabaseFlags {
    /// PostgreSQL, as postgres://user:password@host:5432/database; several hosts with commas between
    #[arg(long, env = "DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: String,
    /// A file with the database's password, which is read again for each connection
    #[arg(long, env = "DATABASE_PASSWORD_FILE", value_name = "FILE")]
    database_password_file: Option<PathBuf>,
}

/// `--nats-url`, or `NATS_URL`, with the flags for logging in and the namespace.
#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct BrokerFlags {
    /// NATS, as nats://[user:password@ or token@]host:4222; several with commas between
    #[arg(long, global = true, env = "NATS_URL", value_name = "URL", hide_env_values = true)]
    nats_url: Option<String>,
    /// A file with the NATS user's password, or a token, which is read again for each connection
    #[arg(long, global = true, env = "NATS_PASSWORD_FILE", value_name = "FILE")]
    nats_password_file: Option<PathBuf>,
    /// A .creds file to log in to NATS with
    #[arg(long, global = true, env = "NATS_CREDS", value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// A file with an NKey's seed to log in to NATS with
    #[arg(long, global = true, env = "NATS_NKEY", value_name = "FILE", conflicts_with = "nats_creds")]
    nats_nkey: Option<PathBuf>,
    /// The JetStream domain that keeps the streams, such as the hub's on a leaf node [default: the server's own]
    #[arg(long, global = true, env = "NATS_DOMAIN", value_name = "NAME")]
    nats_domain: Option<String>,
    /// The subject under which NATS replies [default: _INBOX]
    #[arg(long, global = true, env = "NATS_INBOX_PREFIX", value_name = "SUBJECT")]
    nats_inbox_prefix: Option<String>,
    /// Begin with the TLS handshake, for a NATS server with handshake_first
    #[arg(long, global = true, env = "NATS_TLS_FIRST", value_parser = clap::builder::BoolishValueParser::new())]
    nats_tls_first: bool,
    /// Require TLS to NATS, and trust this PEM file
    #[arg(long, global = true, env = "NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A client certificate for NATS
    #[arg(long, global = true, env = "NATS_CERT", value_name = "FILE", requires = "nats_key")]
    nats_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, global = true, env = "NATS_KEY", value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
    /// The first part of stream names and subjects, which keeps environments apart [default: outbox]
    #[arg(long, global = true, env = "JETBOX_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
}

impl DatabaseFlags {
    fn url(&self) -> Result<DatabaseUrl, StartError> {
        let url = DatabaseUrl::new(&self.database_url).map_err(StartError::new)?;
        Ok(self.database_password_file.iter().fold(url, DatabaseUrl::password_file))
    }

    /// A pool that connects on first use.
    pub fn lazy_pool(&self) -> Result<PgPool, StartError> {
        self.url()?.lazy_pool(PgPoolOptions::new()).map_err(StartError::new)
    }

    /// Like [`lazy_pool`](Self::lazy_pool), but fails unless the database answers now.
    pub async fn connect(&self) -> Result<PgPool, StartError> {
        self.boxed_connect().await
    }

    /// Boxed, so that it is compiled here, and not again in each crate that awaits it.
    fn boxed_connect(&self) -> BoxFuture<'_, Result<PgPool, StartError>> {
        Box::pin(async move {
            let (url, pool) = (self.url()?, self.lazy_pool()?);
            let refusal = |error| StartError(format!("cannot use PostgreSQL at {url}: {}", describe(&error)));
            dial(&pool, Need::Read).await.map_err(refusal)?;
            Ok(pool)
        })
    }
}

impl BrokerFlags {
    /// Whether a URL was given.
    #[doc(hidden)]
    pub fn is_given(&self) -> bool {
        self.nats_url.is_some()
    }

    /// The namespace that was given, or the default.
    #[doc(hidden)]
    pub fn namespace(&self) -> Result<Namespace, StartError> {
        let given = self.namespace.as_ref().map(|name| name.trim().parse::<Namespace>()).transpose();
        Ok(given.map_err(StartError::new)?.unwrap_or_default())
    }

    /// The broker that the flags describe.
    pub fn broker(&self) -> Result<Broker, StartError> {
        let url =
            self.nats_url.as_deref().ok_or_else(|| StartError::new("give the broker with --nats-url or NATS_URL"))?;
        let mut broker = Broker::new(url).map_err(StartError::new)?;
        broker.settings = Settings {
            password_file: self.nats_password_file.clone(),
            credentials_file: self.nats_creds.clone(),
            nkey_file: self.nats_nkey.clone(),
            ca_file: self.nats_ca.clone(),
            client_certificate: self.nats_cert.clone().zip(self.nats_key.clone()),
            is_tls_first: self.nats_tls_first,
            inbox_prefix: self.nats_inbox_prefix.as_ref().map(|prefix| prefix.trim().to_owned()),
            domain: self.nats_domain.as_ref().map(|domain| domain.trim().to_owned()),
            namespace: self.namespace()?,
        };
        Ok(broker)
    }
}
