//! What one running consumer keeps from its start to its end, across outages of either server, and how it starts.

mod shared;

use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{Stream, StreamLabel};
use jetbox_runtime::recovery::{Recovery, process_name};
use jetbox_runtime::trouble::Work;
use sqlx::PgPool;
use uuid::Uuid;

pub(crate) use self::shared::Shared;
use crate::ack::Acks;
use crate::api::{Consumer, Error};
use crate::execute::{Attempts, Gates};
use crate::inbound::{Report, Routes};
use crate::schedule::{Breakers, largest_share};
use crate::store::{self, Registered};

pub(crate) struct Instance {
    pub settings: Consumer,
    pub stream: Stream,
    /// The id of the queue that fed the stream at the start, or nil if the stream is foreign.
    pub source: Uuid,
    /// The consumer's row in the inbox.
    pub stored: Registered,
    /// The host and process id, as reports show them.
    pub name: String,
    /// Random. An attempt is recorded with it, so that one cut short by an outage is not taken for another process's crash.
    pub process: Uuid,
    pub routes: Arc<Routes>,
    pub attempts: Arc<Attempts>,
    pub breakers: Arc<Breakers>,
    pub gates: Arc<Gates>,
    pub acks: Arc<Acks>,
    pub report: Arc<Report>,
}

impl Instance {
    pub async fn start(settings: Consumer, shared: &Shared, recovery: &Recovery) -> Result<Self, Error> {
        let report = Report::new(&settings.name, &settings.queue);
        let (pool, turn) = (&shared.like, shared.turn_to_start(&recovery.pulse).await);
        if settings.hands_out_tokens()
            && let Some(login) = recovery.wait_for_database(|| store::login_that_cannot_end_claims(pool)).await?
        {
            return Err(Error::Invalid(format!(
                "role {login:?} could not end a claim that hangs; log in with the application's role, which needs \
                 inbox.grant_access(ROLE, 'application'), or grant pg_signal_backend to this one"
            )));
        }
        // The consumer registers before it waits for the broker, so that an outage cannot move a `Start::Now`.
        let namespace = shared.broker.current_namespace().as_str();
        let stored = recovery.wait_for_database(|| store::register(pool, &settings, namespace)).await?;
        drop(turn);
        let Consumer { name, queue, .. } = &settings;
        if stored.namespace != namespace {
            return Err(Error::Invalid(format!(
                "consumer {name} reads queue {queue} in namespace {}, not {namespace}; if the queue has moved, run: \
                 update inbox.consumer set namespace = '{namespace}' where id = {}",
                stored.namespace, stored.id
            )));
        }

        let stream = recovery.wait_for_broker().await?.stream(queue);
        let label = match settings.stream() {
            Some(_) => check_foreign(&settings, &stored, &stream, pool, recovery, &report).await?,
            None => wait_for_label(&stream, recovery, &report).await?,
        };
        let partitions = label.partitions;
        let _turn = shared.turn_to_start(&recovery.pulse).await;
        let known = recovery.wait_for_database(|| store::add_partitions(pool, stored.id, partitions)).await?;
        // A broker that was restored to a time before the queue grew has too few partitions, until the relay repairs it.
        let is_ahead = stored.has_grown && known % i64::from(partitions) == 0;
        if !is_ahead && label.counts().all(|count| known != i64::from(count)) {
            return Err(Error::Invalid(format!(
                "consumer {name} knows queue {queue} with {known} partitions, but stream {} has {partitions}; the \
                 queue was made anew, so give the consumer a new name, or start it afresh after `jetbox consumer delete`",
                stream.name
            )));
        }

        let (routes, has_tenants) = (Routes::new(&settings), settings.tenant_header.is_some());
        Ok(Self {
            source: label.source,
            stored,
            name: process_name(),
            process: Uuid::new_v4(),
            attempts: Attempts::new(&settings, shared.broker.current_namespace()).into(),
            breakers: Breakers::new(routes.handlers.len(), settings.outage_limit, has_tenants).into(),
            gates: Gates::new(
                &shared.limits,
                settings.between_calls(),
                has_tenants.then(|| largest_share(settings.concurrency)),
            )
            .into(),
            acks: Acks::new(&stream.jetstream),
            routes: routes.into(),
            report: report.into(),
            settings,
            stream,
        })
    }

    /// A task's entry in the consumer's list of troubles.
    pub fn work(&self, task: &str) -> Work {
        self.settings.health.troubles().work(None, task)
    }
}

async fn wait_for_label(stream: &Stream, recovery: &Recovery, report: &Report) -> Result<StreamLabel, Error> {
    let missing = format!("there is no stream {}; a relay makes it once the queue exists", stream.name);
    let ask = || async { stream.info().await?.ok_or_else(|| BrokerError::Unavailable(missing.clone())) };
    let label = wait_for_stream(ask, recovery, report).await.config.label();
    label.ok_or_else(|| Error::Invalid(format!("stream {} was not made by a Jetbox relay", stream.name)))
}

/// Checks that the consumer can read its foreign stream. It has one partition, which the result stands for.
async fn check_foreign(
    settings: &Consumer,
    stored: &Registered,
    stream: &Stream,
    pool: &PgPool,
    recovery: &Recovery,
    report: &Report,
) -> Result<StreamLabel, Error> {
    // The key is part of each event's hash, so under another one the inbox would not know a message that comes again.
    let [had, has] = [&stored.key_header, &settings.key_header].map(|name| name.as_deref().unwrap_or("none"));
    if !had.eq_ignore_ascii_case(has) {
        return Err(Error::Invalid(format!(
            "consumer {} has read its stream with the key header {had}, and this is {has}; give it a new name, or first \
             run `jetbox consumer reset`",
            settings.name
        )));
    }
    let info = wait_for_stream(|| stream.info(), recovery, report).await;
    let missing =
        || format!("there is no stream {}; its name is case-sensitive, and Jetbox does not make it", stream.name);
    if let Some(why) = info.as_ref().map_or_else(|| Some(missing()), |info| info.refusal(settings.subject.as_deref())) {
        let is_new = recovery.wait_for_database(|| store::withdraw(pool, stored.id)).await?;
        // A stream that it has read before is probably being made anew, and its retries need none.
        if is_new || info.is_some() {
            return Err(Error::Invalid(why));
        }
    }
    Ok(StreamLabel::new(Uuid::nil(), 0, 1, 0))
}

async fn wait_for_stream<T, F>(ask: impl Fn() -> F, recovery: &Recovery, report: &Report) -> T
where
    F: Future<Output = Result<T, BrokerError>>,
{
    let (work, mut last_reason) = (recovery.troubles.work(None, "waiting for the stream"), String::new());
    loop {
        recovery.pulse.beat();
        let error = match ask().await {
            Ok(answer) => {
                work.succeeded();
                return answer;
            }
            Err(error) => error,
        };
        work.broker_failed(&error);
        if error.to_string() != last_reason {
            report.trouble("waiting for the stream", &error);
            last_reason = error.to_string();
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
