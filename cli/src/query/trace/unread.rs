//! Searches the messages that wait on a foreign stream. Nothing indexes them, so they are fetched one by one.

use chrono::{DateTime, Utc};
use jetbox_core::Envelope;

use super::Search;
use crate::output::moment;
use crate::query::queues::Queue;
use crate::query::stream::StreamView;
use crate::query::{Deployment, consumers};

const MOST_FETCHED: usize = 1000;

#[derive(Default)]
pub(super) struct Unread {
    pub matches: Vec<Waiting>,
    /// Why others may match too.
    pub left_out: Vec<String>,
    /// A sentence for each consumer that has gone past a loss. Nothing records which messages that took.
    pub accepted_gaps: Vec<String>,
}

pub(super) struct Waiting {
    pub queue: String,
    /// The consumer's title.
    pub consumer: String,
    pub envelope: Envelope,
}

impl Unread {
    pub async fn search(&mut self, deployment: &Deployment, queue: &Queue, search: &Search) -> anyhow::Result<()> {
        let name = &queue.name;
        let view = match StreamView::of(deployment, queue).await {
            Ok(view) => view,
            Err(why) => {
                self.left_out.push(format!("what waits on {name} was not searched: {why}"));
                return Ok(());
            }
        };
        for consumer in consumers::of(deployment, queue).await? {
            let Some((inbox, info)) = consumer.inbox.as_ref().zip(view.info.as_ref()) else { continue };
            let (title, filter) = (&consumer.title, inbox.subject.as_deref().unwrap_or(">"));
            let (mut after, mut fetched) = (inbox.foreign_checkpoint(info), 0);
            while let Some(message) = view.stream.next_stored(after + 1, filter).await? {
                if fetched == MOST_FETCHED {
                    self.left_out.push(format!("of what waits for {title} on {name}, only {fetched} were searched"));
                    break;
                }
                (after, fetched) = (message.sequence, fetched + 1);
                let body = jetbox_consumer::enveloped(&view.stream.name, inbox.key_header.as_deref(), &message);
                let envelope = Envelope::from_slice(&body)?;
                let fits = match search {
                    Search::Id(id) => [&envelope.message_id, &envelope.aggregate_id].contains(&id),
                    Search::Header(name, value) => envelope.header(name) == Some(value),
                };
                if fits && Some(message.time) >= inbox.start_at {
                    self.matches.push(Waiting { queue: name.clone(), consumer: title.clone(), envelope });
                }
            }
            if !inbox.gaps.is_empty() {
                self.left_out.push(format!("{title} is stopped at a gap in {name}, where messages may be lost"));
            }
            let sql = "select max(acted_at) from inbox.history
                       where owner_id = $1 and action = 'accept' and new_value -> 'gapInPartitions' is not null";
            if let Some(at) = inbox.database.value::<Option<DateTime<Utc>>>(sql!(sql, inbox.id)).await? {
                let at = moment(at);
                self.accepted_gaps.push(format!("{name} lost messages that {title} had not read, as accepted at {at}"));
            }
        }
        Ok(())
    }
}
