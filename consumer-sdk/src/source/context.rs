//! What the tasks of one membership share. A membership is an instance's time on one database session, so all of
//! this is dropped with that session, and is rebuilt from the stored checkpoints.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::ends::Ends;
use super::poll_state::PollState;
use crate::inbound::Size;
use crate::instance::Instance;
use crate::schedule::{Partitions, Runs, Scheduler, Turns};
use crate::store::Store;

const BETWEEN_STREAM_CHECKS: Duration = Duration::from_millis(500);

pub(crate) struct Context {
    pub instance: Arc<Instance>,
    pub store: Store,
    pub partitions: Partitions,
    pub scheduler: Arc<Scheduler>,
    pub runs: Arc<Runs>,
    pub polls: PollState,
    ends: Mutex<Option<Ends>>,
}

impl Context {
    pub fn new(instance: Arc<Instance>, store: Store) -> Arc<Self> {
        let Instance { settings, routes, breakers, .. } = &*instance;
        let spacing = routes.handlers.iter().map(|handler| settings.between_calls().filter(|_| handler.calls_out()));
        let mut turns = Turns::new(settings.concurrency, breakers, spacing.collect(), Instant::now());
        if settings.tenant_header.is_some() {
            turns = turns.with_tenants(settings.hands_out_tokens());
        }
        let scheduler = Scheduler::new(turns);
        // Parked messages get a part of the prefetch's size on top of it, and always enough to keep the workers busy.
        let messages = (settings.prefetch_messages / 2).max(settings.concurrency * 2);
        let runs = Runs::new(Size { messages, bytes: settings.prefetch_bytes.div_ceil(4) });
        let (partitions, polls, ends) = Default::default();
        Arc::new(Self { instance, store, partitions, scheduler, runs, polls, ends })
    }

    /// The stream's state at the latest check, or `None` while the stream cannot be reached or is foreign.
    pub fn ends(&self) -> Option<Ends> {
        self.ends.lock().unwrap().clone()
    }

    /// The queue's new partition count, if it has more partitions now than the consumer has.
    pub fn grown_to(&self) -> Option<u16> {
        self.ends()?.grown_from(self.partitions.count())
    }
}

/// Keeps [`Context::ends`] up to date. This is also how an instance notices that it has lost the broker, because a
/// server that is cut off from its cluster still answers pings.
pub(crate) async fn watch_stream(context: Arc<Context>) {
    let work = context.instance.work("watching the stream");
    loop {
        let stream = &context.instance.stream;
        // A foreign stream has no label, and its reader looks it up by itself.
        let ends = match context.instance.settings.stream() {
            Some(_) => stream.info().await.map(|_| None),
            None => Ends::ask(stream, context.ends()).await.map(Some),
        };
        ends.as_ref().map_or_else(|error| work.broker_failed(error), |_| work.succeeded());
        *context.ends.lock().unwrap() = ends.ok().flatten();
        tokio::time::sleep(BETWEEN_STREAM_CHECKS).await;
    }
}
