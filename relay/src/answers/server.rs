//! Takes the requests on the queue's subject, and replies to each once.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_nats::{Message, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use jetbox_runtime::log::{self, Content, Leader, Place, Question, Request};
use jetbox_runtime::nats::Stream;
use jetbox_runtime::recovery::process_name;
use jetbox_runtime::trouble::describe;
use serde::Serialize;
use tokio::sync::Notify;

use super::pages;
use super::places::Places;
use crate::lead::Lead;
use crate::rest::Rest;
use crate::store::Store;

/// More wait in the client's buffer. A request holds no page while it waits for its turn at the database.
const AT_ONCE: usize = 1024;
/// For the receipts of what a consumer has just seen on the stream.
const RECEIPT_PATIENCE: Duration = Duration::from_secs(2);
const SEND_DEADLINE: Duration = Duration::from_secs(3);

pub(crate) struct Server<'a> {
    store: &'a Store,
    stream: &'a Stream,
    lead: &'a Lead,
    rest: &'a Rest,
    places: Mutex<Places>,
    subscription: (Mutex<Option<Subscriber>>, Notify),
}

impl<'a> Server<'a> {
    pub fn new(store: &'a Store, stream: &'a Stream, lead: &'a Lead, rest: &'a Rest) -> Self {
        Self { store, stream, lead, rest, places: Mutex::default(), subscription: Default::default() }
    }

    /// It answers until the lead is given up.
    pub fn serve(&self, requests: Subscriber) {
        *self.subscription.0.lock().unwrap() = Some(requests);
        self.subscription.1.notify_one();
    }

    pub async fn run(&self) -> Infallible {
        loop {
            let requests = self.subscription.0.lock().unwrap().take();
            let serve = async {
                let Some(requests) = requests else { return };
                tokio::select! {
                    () = requests.for_each_concurrent(AT_ONCE, |request| self.answer(request).map(drop)) => {}
                    () = self.lead.given_up() => {}
                }
            };
            let replaced = self.subscription.1.notified();
            tokio::select! {
                () = async { serve.await; std::future::pending().await } => {}
                () = replaced => {}
            }
        }
    }

    /// `None` if it stays silent.
    async fn answer(&self, message: Message) -> Option<()> {
        let (Request { source, offset, question }, reply) =
            (serde_json::from_slice(&message.payload).ok()?, message.reply?);
        let standing = self.lead.get().filter(|standing| standing.source == source)?;
        let limit = self.stream.jetstream.client.max_payload();
        let mut evicted_by = None;
        let answer = match question {
            Question::Ping => encode(Ok(&()), offset, limit),
            Question::Poll(place) => encode(self.note(place).await.as_ref().map(|()| &standing.heads), offset, limit),
            Question::Page(wanted) => match self.lead.settled(wanted.through, RECEIPT_PATIENCE).await {
                None => log::encode_answer(Err::<&(), _>("it has not recorded that message yet"), [], offset, limit),
                Some(settled) => match pages::read(self.store, &wanted, settled, limit).await {
                    Ok(page) => {
                        let bodies = page.items.iter().filter_map(|item| match &item.content {
                            Content::Kept { body, .. } => Some(body),
                            Content::Pruned { .. } => None,
                        });
                        log::encode_answer(Ok(&page), bodies, offset, limit)
                    }
                    Err(error) => encode::<()>(Err(&error), offset, limit),
                },
            },
            Question::WhoLeads { term, .. } if term == self.lead.term => return None,
            // These two answer only after a write, so the relay of a dead or read-only primary is silent.
            Question::WhoLeads { relay, evicts, .. } => {
                self.store.note_rival(&relay, evicts).await.ok()?;
                evicted_by = evicts.then_some(relay);
                encode(Ok(&Leader { relay: process_name(), has_led_for: standing.since.elapsed() }), offset, limit)
            }
            Question::SeesLock(key) => encode(Ok(&self.store.sees_lock(key).await.ok()?), offset, limit),
        };
        let sent = tokio::time::timeout(SEND_DEADLINE, self.stream.jetstream.client.publish(reply, answer)).await;
        if let Some(relay) = evicted_by {
            tracing::error!(queue = self.stream.queue, relay, "another database has adopted the queue");
            self.lead.give_up();
        }
        sent.ok()?.ok()
    }

    /// A place that has not changed costs no statement, and ends no rest.
    async fn note(&self, place: Place) -> sqlx::Result<()> {
        let Some(report) = self.places.lock().unwrap().hear(place, Instant::now()) else { return Ok(()) };
        self.rest.stir();
        let stored = self.store.report_place(&report.place, report.is_shared).await;
        stored.inspect_err(|_| self.places.lock().unwrap().forget_stored(report.place.identity))
    }
}

fn encode<T: Serialize>(answer: Result<&T, &sqlx::Error>, offset: usize, limit: usize) -> Bytes {
    let error = answer.err().map(|error| describe(error)).unwrap_or_default();
    log::encode_answer(answer.map_err(|_| &*error), [], offset, limit)
}
