//! Goes through a selection a page at a time.

use jetbox_consumer::Inbox;
use jetbox_relay::FailedPublishes;

use super::pattern::pattern;
use super::{Entry, Filter};
use crate::query::{Database, Deployment};

const PAGE: u16 = 500;

pub(super) struct Walk<'a> {
    filter: &'a Filter,
    /// Each database, and whether to read its outbox. The last one is being read.
    left: Vec<(&'a Database, bool)>,
    after: i64,
}

impl<'a> Walk<'a> {
    pub fn new(deployment: &'a Deployment, filter: &'a Filter) -> Self {
        let inboxes = deployment.inboxes.iter().filter(|_| !filter.only_publishes).map(|database| (database, false));
        let outbox =
            deployment.outboxes().filter(|_| filter.letters.consumer.is_none()).map(|database| (database, true));
        Self { filter, left: inboxes.chain(outbox).collect(), after: 0 }
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        let Some(&(database, is_outbox)) = self.left.last() else { return Ok(None) };
        let letters = &self.filter.letters;
        let (last, mut entries): (_, Vec<_>) = if is_outbox {
            let page = database.in_time(FailedPublishes::new(database.pool.clone()).list(self.after, PAGE)).await?;
            let last = page.last().map(|last| last.cursor);
            (
                last,
                page.into_iter()
                    .map(|one| Entry::of_publish(one, database))
                    .filter(|entry| entry.fits(letters))
                    .collect(),
            )
        } else {
            let page =
                database.in_time(Inbox::new(database.pool.clone()).dead_letters(letters, self.after, PAGE)).await?;
            (page.last().map(|last| last.cursor), page.into_iter().map(|one| Entry::of_letter(one, database)).collect())
        };
        self.after = last.unwrap_or(0);
        if last.is_none() {
            self.left.pop();
        }
        entries.retain(|entry| self.filter.pattern.as_ref().is_none_or(|wanted| pattern(entry) == *wanted));
        entries.retain(|entry| !self.filter.only_retrying || entry.kind == "retrying");
        entries.retain(|entry| self.filter.message_id.as_ref().is_none_or(|id| entry.message_id == *id));
        Ok(Some(entries))
    }
}
