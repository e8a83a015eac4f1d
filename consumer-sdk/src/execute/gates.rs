//! The limits that a handler waits for just before it runs.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedSemaphorePermit, RwLock, Semaphore, SemaphorePermit};
use tokio::time::{Interval, MissedTickBehavior};

use crate::inbound::TenantKey;

/// At this many, the tenants that have no turn are forgotten. It is more than there can be turns.
const MOST_TENANTS: usize = 2048;

/// The limits that apply to all consumers that run together in a process.
pub(crate) struct SharedLimits {
    /// One permit for each handler that may run at once.
    pub(super) slots: Semaphore,
    /// Every handler holds this for reading. A message that is suspected of killing the process holds it for writing,
    /// so that it runs alone and a crash can be blamed on it.
    pub(super) exclusive: RwLock<()>,
}

/// One consumer's limits, which all of its workers share.
pub(crate) struct Gates {
    pub(super) shared: Arc<SharedLimits>,
    /// The rate limit of outside calls. The scheduler has already spaced their turns, but a slow claim could bunch the
    /// calls up again.
    pub(super) calls: Option<Mutex<Interval>>,
    /// How many slots one tenant may have, if the consumer has tenants.
    tenant_share: Option<usize>,
    tenant_slots: std::sync::Mutex<HashMap<TenantKey, Weak<Semaphore>>>,
}

/// The right to run a handler, and the part of its tenant's share that this takes.
pub(super) type Slot<'a> = (SemaphorePermit<'a>, Option<OwnedSemaphorePermit>);

impl SharedLimits {
    pub fn new(handlers: usize) -> Arc<Self> {
        Arc::new(Self { slots: Semaphore::new(handlers), exclusive: RwLock::new(()) })
    }
}

impl Gates {
    pub fn new(shared: &Arc<SharedLimits>, between_calls: Option<Duration>, tenant_share: Option<usize>) -> Self {
        let calls = between_calls.map(|period| {
            let mut interval = tokio::time::interval(period);
            interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
            Mutex::new(interval)
        });
        Self { shared: shared.clone(), calls, tenant_share, tenant_slots: Default::default() }
    }

    /// Waits for a slot, for a turn with tokens. There are more of those turns than slots, so the scheduler's limit on a
    /// tenant's turns would not keep the tenant from taking every slot.
    pub(super) async fn slot_for(&self, tenant: TenantKey) -> Option<Slot<'_>> {
        let own = match self.tenant_share {
            Some(share) => Some(self.slots_of(tenant, share).acquire_owned().await.ok()?),
            None => None,
        };
        Some((self.shared.slots.acquire().await.ok()?, own))
    }

    fn slots_of(&self, tenant: TenantKey, share: usize) -> Arc<Semaphore> {
        let mut tenants = self.tenant_slots.lock().unwrap();
        if tenants.len() >= MOST_TENANTS {
            tenants.retain(|_, slots| slots.strong_count() > 0);
        }
        let known = tenants.entry(tenant).or_default();
        let slots = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(share)));
        *known = Arc::downgrade(&slots);
        slots
    }
}
