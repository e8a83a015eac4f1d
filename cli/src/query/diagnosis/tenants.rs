//! Which of a consumer's tenants are behind or failing. Each holds back only itself, so these findings are advice. What
//! is late or dead is a problem all the same, in findings of its own.

use super::chain::Chain;
use crate::output::{brief, counted, optional_span, quoted};
use crate::query::finding::{Code, Stage};
use crate::query::observed::{Tenant, Tenants};

/// How many tenants a sentence names.
const MOST_IN_WORDS: usize = 3;

fn in_words<'a>(tenants: impl Iterator<Item = &'a Tenant>, total: i64, about: impl Fn(&Tenant) -> String) -> String {
    let mut parts = Vec::from_iter(tenants.take(MOST_IN_WORDS).map(|one| format!("{} ({})", one.title(), about(one))));
    let more = total - parts.len() as i64;
    parts.extend((more > 0).then(|| format!("and {more} more")));
    parts.join(", ")
}

pub(super) fn add_failing(who: &str, selector: &str, tenants: &Tenants, chain: &mut Chain) {
    let failing = || tenants.worst.iter().filter(|tenant| tenant.latest_error.is_some());
    let Some(first) = failing().next() else { return };
    let about = |one: &Tenant| {
        format!(
            "{} retrying, {} dead: {}",
            one.retrying,
            one.dead,
            brief(one.latest_error.as_deref().unwrap_or_default())
        )
    };
    let names = in_words(failing(), tenants.failing, about);
    let mut text = format!("{who} fails for {}: {names}", counted(tenants.failing, "tenant"));
    // A misspelt header shows only in this way.
    if failing().any(|one| one.name.is_empty()) {
        text += &format!("; messages with no header {} count as one tenant", tenants.header);
    }
    let remedy = format!("jetbox dlq list --retrying {selector} --tenant={}", quoted(&first.name));
    chain.beside(Stage::Consumer.advice(Code::TenantFailing, text, remedy));
}

pub(super) fn add_behind(who: &str, selector: &str, tenants: &Tenants, chain: &mut Chain) {
    let mut behind = Vec::from_iter(tenants.worst.iter().filter(|tenant| tenant.backlog > 0));
    if behind.is_empty() {
        return;
    }
    behind.sort_by(|a, b| b.oldest_seconds.unwrap_or(0.0).total_cmp(&a.oldest_seconds.unwrap_or(0.0)));
    let about =
        |one: &Tenant| format!("{}, the oldest {}", counted(one.backlog, "message"), optional_span(one.oldest_seconds));
    let names = in_words(behind.into_iter(), tenants.behind, about);
    let text = format!("{who} is behind for {}: {names}", counted(tenants.behind, "tenant"));
    let remedy = format!("other tenants go on; if the backlog does not shrink: jetbox capacity {selector}");
    chain.beside(Stage::Consumer.advice(Code::TenantBehind, text, remedy));
}
