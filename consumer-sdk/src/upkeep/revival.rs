//! Gives the dead letters of an outage another try once their handler works again. The rules are in `inbox.revive`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::inbound::TenantKey;
use crate::instance::Instance;
use crate::source::Context;

const TICK: Duration = Duration::from_millis(250);
/// Between two passes while no dead letter is known to wait. Another instance, or an earlier run, may have left some.
const BETWEEN_LOOKS: Duration = Duration::from_secs(20);
/// How many tenants one pass visits.
const TENANTS_AT_ONCE: usize = 16;

pub(crate) async fn revive(context: Arc<Context>) {
    let Instance { settings, routes, breakers, .. } = &*context.instance;
    let work = context.instance.work("reviving dead letters");
    let (mut next_looks, mut leases) = (vec![Instant::now(); routes.handlers.len()], Vec::new());
    loop {
        tokio::time::sleep(TICK).await;
        let owned = Vec::from_iter(context.partitions.active().iter().map(|partition| partition.lease));
        let has_moved = std::mem::replace(&mut leases, owned) != leases;
        for (handler, next_look) in routes.handlers.iter().zip(&mut next_looks) {
            let suspect_for = breakers.of(handler.index).suspect_since(Instant::now()).map(|time| time.elapsed());
            if leases.is_empty() || !(has_moved || suspect_for.is_some() || Instant::now() >= *next_look) {
                continue;
            }
            let times = [suspect_for, breakers.of(handler.index).all.worked_at.map(|time| time.elapsed())];
            let pass = async {
                if let Some(suspect_for) = suspect_for.filter(|_| settings.tenant_header.is_some()) {
                    context.store.blame_general_outage(&handler.name, suspect_for).await?;
                }
                context.store.revive(&leases, &handler.name, times, settings.outage_limit).await
            };
            match pass.await.inspect(|_| work.succeeded()) {
                Ok(true) => {
                    context.runs.expect(Duration::ZERO);
                    *next_look = Instant::now() + TICK * 2;
                }
                Ok(false) => *next_look = Instant::now() + BETWEEN_LOOKS,
                Err(error) => work.database_failed(&error),
            }
        }
    }
}

/// The same for the dead letters of one tenant's outage, which wait until the handler works for that tenant. A consumer
/// that has no tenants any more may still have such letters.
pub(crate) async fn revive_for_tenants(context: Arc<Context>) {
    let work = context.instance.work("reviving tenants' dead letters");
    let (mut after, mut next_look) = (String::new(), Instant::now());
    loop {
        tokio::time::sleep(TICK * 2).await;
        let (Instance { routes, breakers, .. }, now) = (&*context.instance, Instant::now());
        let mut suspects = Vec::new();
        for handler in &routes.handlers {
            suspects.extend(breakers.of(handler.index).suspect_tenants(now).map(|tenant| tenant.scope(&handler.name)));
        }
        if context.partitions.active().is_empty() || (suspects.is_empty() && now < next_look) {
            continue;
        }
        fastrand::shuffle(&mut suspects);
        suspects.truncate(TENANTS_AT_ONCE);
        match pass_over_tenants(&context, suspects, &mut after).await.inspect(|_| work.succeeded()) {
            Ok(true) => next_look = now,
            Ok(false) => next_look = now + BETWEEN_LOOKS,
            Err(error) => work.database_failed(&error),
        }
    }
}

/// Visits `scopes`, and the next ones after `after` that have dead letters waiting. Returns whether any may still wait.
async fn pass_over_tenants(context: &Context, mut scopes: Vec<String>, after: &mut String) -> sqlx::Result<bool> {
    let Instance { settings, routes, breakers, .. } = &*context.instance;
    let page = context.store.awaited_scopes(after, TENANTS_AT_ONCE).await?;
    let was_under_way =
        !std::mem::replace(after, page.get(TENANTS_AT_ONCE - 1).cloned().unwrap_or_default()).is_empty();
    let mut is_awaited = was_under_way || !after.is_empty();
    scopes.extend(page);
    scopes.sort_unstable();
    scopes.dedup();
    let leases = Vec::from_iter(context.partitions.active().iter().map(|partition| partition.lease));
    for scope in &scopes {
        let Some((name, tenant)) = TenantKey::of_scope(scope) else { continue };
        let Some(handler) = routes.handlers.iter().find(|handler| handler.name == name) else { continue };
        let times = {
            let breakers = breakers.of(handler.index);
            let breaker = if breakers.has_tenants() { breakers.own(tenant) } else { Some(&breakers.all) };
            breaker.map(|breaker| [breaker.suspect_since(Instant::now()), breaker.worked_at]).unwrap_or_default()
        };
        let times = times.map(|time| time.map(|time| time.elapsed()));
        if context.store.revive(&leases, scope, times, settings.outage_limit).await? {
            context.runs.expect(Duration::ZERO);
            is_awaited = true;
        }
    }
    Ok(is_awaited)
}
