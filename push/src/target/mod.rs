//! The targets that messages are sent to: an HTTP endpoint, or a JetStream subject.

mod answer;
mod client;
mod http;
mod nats;
mod signing;

use std::path::PathBuf;

use futures_util::future::BoxFuture;
use jetbox_consumer::{Broker, Delivery, Executor, Failure};
use jetbox_runtime::tls::Tls;

use self::http::Http;
use self::nats::Nats;
use self::signing::Signer;
use crate::format::Formatter;

// Flags that can hold a secret are parsed later, from plain text, because clap repeats a value that it rejects.
#[derive(clap::Args)]
pub struct TargetFlags {
    /// An http:// or https:// URL to post to, or a JetStream subject such as nats:shop.orders.{type}
    #[arg(
        long,
        env = "JETBOX_PUSH_TO",
        value_name = "TARGET",
        hide_env_values = true,
        required_unless_present = "pipe"
    )]
    to: Option<String>,
    /// Add this to each request, such as 'Authorization: Bearer ...'; may be repeated
    #[arg(long, env = "JETBOX_PUSH_HEADER", value_name = "NAME: VALUE", hide_env_values = true)]
    header: Vec<String>,
    /// For https://, trust this PEM file instead of the system's certificates; a change takes effect in a second
    #[arg(long, env = "JETBOX_PUSH_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// For https://, show this client certificate; a change takes effect in a second
    #[arg(long, env = "JETBOX_PUSH_CERT", value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, env = "JETBOX_PUSH_KEY", value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Sign as Standard Webhooks specifies, with each whsec_ secret in this file; a change takes effect in a second
    #[arg(long, env = "JETBOX_WEBHOOK_SECRET_FILE", value_name = "FILE")]
    webhook_secret_file: Option<PathBuf>,
}

pub enum Target {
    Http(Box<Http>),
    Nats(Box<Nats>),
}

impl Target {
    pub fn new(flags: &TargetFlags, broker: &Broker) -> Result<Self, String> {
        let to = flags.to.as_deref().unwrap_or_default().trim();
        match to.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("nats")) {
            Some(_)
                if !flags.header.is_empty()
                    || [&flags.ca, &flags.cert, &flags.webhook_secret_file].iter().any(|file| file.is_some()) =>
            {
                Err("--header, --ca, --cert and --webhook-secret-file are for an http:// or https:// target".into())
            }
            Some((_, subject)) => Ok(Self::Nats(Nats::new(subject.trim(), broker)?.into())),
            None => {
                let signer = flags.webhook_secret_file.as_deref().map(Signer::new).transpose()?;
                let tls = Tls {
                    roots: flags.ca.clone(),
                    checks_name: true,
                    identity: flags.cert.clone().zip(flags.key.clone()),
                };
                Ok(Self::Http(Http::new(to, &flags.header, tls, signer)?.into()))
            }
        }
    }
}

/// Sends each message to the target, in a request of its own.
pub struct Sender {
    pub target: Target,
    pub formatter: Formatter,
}

impl Executor for Sender {
    fn execute(&self, deliveries: Vec<Delivery>) -> BoxFuture<'_, Result<String, Failure>> {
        Box::pin(async move {
            match &self.target {
                Target::Http(http) => http.post(&deliveries[0], &self.formatter).await,
                Target::Nats(nats) => nats.publish(&deliveries[0], &self.formatter).await,
            }
        })
    }

    fn timeout_error(&self) -> &'static str {
        "no answer within"
    }
}
