//! The findings of many queues, gathered by their kind.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Verdict;
use super::finding::Finding;
use super::observed::QueueStatus;
use crate::output::{brief, counted};

/// How many different findings of one kind a sentence quotes.
const MOST_QUOTED: usize = 3;

/// The findings with one code at one stage.
pub struct Kind<'a> {
    /// Each different text, with the titles of the queues that have it.
    pub findings: Vec<(&'a Finding, Vec<&'a str>)>,
    consumers: BTreeSet<&'a str>,
    total: i64,
}

/// Groups the findings by kind. Problems come first, and among those the one that is furthest upstream. Effects and
/// advice are left out.
pub fn kinds<'a>(general: &'a [Finding], queues: &[&'a QueueStatus]) -> Vec<Kind<'a>> {
    let mut all = Vec::from_iter(general.iter().map(|finding| (None, "", finding)));
    for status in queues {
        let queue = Some(&*status.queue.title);
        all.extend(status.findings.iter().map(|finding| (queue, "", finding)));
        for consumer in &status.consumers {
            all.extend(consumer.findings.iter().map(|finding| (queue, &*consumer.title, finding)));
        }
    }
    let mut kinds: Vec<Kind> = Vec::new();
    for (queue, consumer, finding) in all.into_iter().filter(|(.., finding)| finding.verdict != Verdict::Fine) {
        let is_it = |kind: &Kind| (kind.first().code, kind.first().stage) == (finding.code, finding.stage);
        let at = kinds.iter().position(is_it).unwrap_or_else(|| {
            kinds.push(Kind { findings: Vec::new(), consumers: BTreeSet::new(), total: 0 });
            kinds.len() - 1
        });
        let kind = &mut kinds[at];
        kind.consumers.insert(consumer);
        kind.total += finding.count.map_or(0, |(count, _)| count);
        match kind.findings.iter_mut().find(|(known, _)| known.text == finding.text) {
            Some((_, queues)) => queues.extend(queue),
            None => kind.findings.push((finding, Vec::from_iter(queue))),
        }
    }
    kinds.sort_by_key(|kind| (Reverse(kind.first().verdict), kind.first().stage as u8, Reverse(kind.queues().len())));
    kinds
}

impl<'a> Kind<'a> {
    pub fn first(&self) -> &'a Finding {
        self.findings[0].0
    }

    pub fn queues(&self) -> BTreeSet<&'a str> {
        self.findings.iter().flat_map(|(_, queues)| queues).copied().collect()
    }

    /// How many problems this counts as: one for each consumer that has it, in however many queues.
    pub fn problems(&self) -> usize {
        if self.first().verdict == Verdict::Problem { self.consumers.len() } else { 0 }
    }

    pub fn in_words(&self) -> String {
        let is_one = matches!(&self.findings[..], [(_, queues)] if queues.len() < 2);
        if let Some((_, thing)) = self.first().count.filter(|_| !is_one) {
            let names = Vec::from_iter(self.consumers.iter().copied().filter(|name| !name.is_empty()));
            let whose = if names.is_empty() { String::new() } else { format!(" of {}", brief(&names.join(", "))) };
            return format!("{}{whose} in {}", counted(self.total, thing), counted(self.queues().len(), "queue"));
        }
        let quote = |(finding, queues): &(&Finding, Vec<&str>)| match queues[..] {
            [] => brief(&finding.text),
            [queue] => format!("{} ({queue})", brief(&finding.text)),
            [queue, ..] => format!("{} ({queue}, and {} more)", brief(&finding.text), queues.len() - 1),
        };
        let remaining = self.findings.len().checked_sub(MOST_QUOTED).filter(|count| *count > 0);
        let quotes = self.findings.iter().take(MOST_QUOTED).map(quote);
        Vec::from_iter(quotes.chain(remaining.map(|count| format!("and {count} more like these")))).join("; ")
    }
}
