//! Fills in the tenant of messages that were parked before the consumer named a tenant header.
//!
//! They run without it too. But they would take their turns as one tenant, and no report or filter would know theirs.

use std::sync::Arc;
use std::time::Duration;

use jetbox_core::Envelope;

use crate::inbound::Tenant;
use crate::source::Context;

const TICK: Duration = Duration::from_millis(500);

pub(crate) async fn label_parked(context: Arc<Context>) {
    let (work, mut labelled) = (context.instance.work("finding the tenants of parked messages"), Vec::new());
    loop {
        tokio::time::sleep(TICK).await;
        // A partition's last owner may have had no tenant header, so each new lease is looked at.
        let active = context.partitions.active();
        labelled.retain(|lease| active.iter().any(|partition| partition.lease == *lease));
        let new = Vec::from_iter(active.iter().filter(|partition| !labelled.contains(&partition.lease)));
        if new.is_empty() {
            continue;
        }
        match label(&context, &Vec::from_iter(new.iter().map(|partition| partition.number.into()))).await {
            Ok(()) => {
                labelled.extend(new.iter().map(|partition| partition.lease));
                work.succeeded();
            }
            Err(error) => work.database_failed(&error),
        }
    }
}

async fn label(Context { instance, store, .. }: &Context, partitions: &[i32]) -> sqlx::Result<()> {
    let (header, mut after) = (instance.settings.tenant_header.as_deref(), Some(String::new()));
    while let Some(id) = after {
        let page = store.unlabelled(partitions, &id).await?;
        after = page.last().map(|(id, _)| id.clone());
        let tenant = |body: &[u8]| Tenant::of(Envelope::from_slice(body).ok().as_ref(), header).name;
        let (ids, tenants): (Vec<_>, Vec<_>) =
            page.into_iter().filter_map(|(id, body)| Some((id, tenant(&body?)))).unzip();
        if !ids.is_empty() {
            store.label(&ids, &tenants).await?;
        }
    }
    Ok(())
}
