//! Receives the requests on the queue's subject, and replies to each at most once.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_nats::{Message, Subscriber};
use futures_util::{FutureExt, StreamExt};
use jetbox_runtime::log::{Leader, Place, Question, Request, encode_answer};
use jetbox_runtime::recovery::process_name;
use jetbox_runtime::trouble::describe;
use tokio::sync::mpsc;
use uuid::Uuid;

use super::pages;
use super::places::Places;
use crate::queue::Queue;

/// Further requests wait in the client's buffer. This many are cheap, because only one at a time reads a page.
const AT_ONCE: usize = 1024;
/// A consumer can see a message on the stream before its receipt is written. Its request waits this long for that.
const RECEIPT_PATIENCE: Duration = Duration::from_secs(2);
const SEND_DEADLINE: Duration = Duration::from_secs(3);

pub(crate) struct Server<'a> {
    queue: &'a Queue,
    /// A random id that the leader puts in its own `WhoLeads` requests, so that it does not answer them itself.
    term: Uuid,
    places: Mutex<Places>,
}

impl<'a> Server<'a> {
    pub fn new(queue: &'a Queue, term: Uuid) -> Self {
        Self { queue, term, places: Mutex::default() }
    }

    /// `subscriptions` yields a subscription each time that this relay starts to lead the queue. Its requests are
    /// answered until the relay gives up the lead.
    pub async fn run(self, mut subscriptions: mpsc::Receiver<Subscriber>) {
        while let Some(requests) = subscriptions.recv().await {
            tokio::select! {
                () = requests.for_each_concurrent(AT_ONCE, |request| self.answer(request).map(drop)) => {}
                () = self.queue.lead.given_up() => {}
            }
        }
    }

    /// Returns `None` if no reply was sent.
    async fn answer(&self, message: Message) -> Option<()> {
        let Queue { store, stream, lead, .. } = self.queue;
        let Request { source, offset, question } = serde_json::from_slice(&message.payload).ok()?;
        let (reply, status) = (message.reply?, lead.status().filter(|status| status.source == source)?);
        let part = (offset, stream.jetstream.client.max_payload());
        let refusal = |why: &str| encode_answer(Err::<(), _>(why), [], part);
        let mut evicted_by = None;
        let answer = match question {
            Question::Ping => encode_answer(Ok(()), [], part),
            Question::Poll(place) => match self.note(place).await {
                Ok(()) => encode_answer(Ok(&status.heads), [], part),
                Err(error) => refusal(&describe(&error)),
            },
            Question::Page(wanted) => match lead.settled(wanted.through, RECEIPT_PATIENCE).await {
                Some(settled) => match pages::read(store, wanted, settled, part.1).await {
                    Ok(page) => encode_answer(Ok(&page), page.bodies(), part),
                    Err(error) => refusal(&describe(&error)),
                },
                None => refusal("it has not recorded that message yet"),
            },
            Question::WhoLeads { term, .. } if term == self.term => return None,
            // The next two reply only after a committed write, so the relay of a dead or read-only primary is silent.
            Question::WhoLeads { relay, evicts, .. } => {
                store.note_rival(&relay, evicts).await.ok()?;
                evicted_by = evicts.then_some(relay);
                encode_answer(Ok(Leader { relay: process_name(), has_led_for: status.since.elapsed() }), [], part)
            }
            Question::SeesLock(key) => encode_answer(Ok(store.sees_lock(key).await.ok()?), [], part),
        };
        let sent = tokio::time::timeout(SEND_DEADLINE, stream.jetstream.client.publish(reply, answer)).await;
        if let Some(relay) = evicted_by {
            tracing::error!(queue = stream.queue, relay, "another database has adopted the queue");
            lead.give_up();
        }
        sent.ok()?.ok()
    }

    /// Stores a consumer's place if it has changed. An unchanged one costs no statement, so an idle queue stays idle.
    async fn note(&self, place: Place) -> sqlx::Result<()> {
        let Some(report) = self.places.lock().unwrap().hear(place, Instant::now()) else { return Ok(()) };
        self.queue.activity.note();
        let stored = self.queue.store.report_place(&report.place, report.is_shared).await;
        stored.inspect_err(|_| self.places.lock().unwrap().forget_stored(report.place.identity))
    }
}
