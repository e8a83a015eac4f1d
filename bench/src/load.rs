//! The producer. Each transaction counts up one aggregate, writes that down in `written`, and enqueues the numbers.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jetbox_testkit::Database;
use sqlx::PgPool;
use tokio::task::JoinSet;

const WRITERS: u64 = 8;
/// The empty name stands for no header.
const TENANTS: [&str; 10] = ["big", "big", "big", "big", "big", "big", "big", "acme", "globex", ""];

pub(crate) const TABLES: &str = "
    create table counter (aggregate integer primary key, number integer not null);
    create table written (aggregate integer, first integer, last integer, nonce bigint);
    create function produce(
        aggregate integer, count integer, event_type text, extra jsonb default '{}', tenant text default null
    ) returns void
    language plpgsql as $$
    declare
        last integer;
        nonce bigint := random() * 1e15;
        payload jsonb := jsonb_build_object('aggregate', $1, 'nonce', nonce) || extra;
    begin
        insert into counter as c values ($1, $2)
        on conflict on constraint counter_pkey do update set number = c.number + $2 returning c.number into last;
        insert into written values ($1, last - $2 + 1, last, nonce);
        -- The first schema version takes no headers, and is upgraded under this load.
        if tenant is null then
            perform outbox.enqueue('counts', event_type, 'Counter', $1::text, payload || jsonb_build_object('number', n))
            from generate_series(last - $2 + 1, last) n;
        else
            perform outbox.enqueue('counts', event_type, 'Counter', $1::text, payload || jsonb_build_object('number', n),
                headers => jsonb_build_object('tenant', tenant))
            from generate_series(last - $2 + 1, last) n;
        end if;
    end $$";

/// Writers that commit as many messages as they are allowed, with slow commits and rollbacks among them.
pub struct Load {
    state: Arc<State>,
    _writers: JoinSet<()>,
}

#[derive(Default)]
struct State {
    /// Messages that may be written and that no writer has taken yet.
    allowance: AtomicI64,
    committed: AtomicI64,
    allowed: AtomicI64,
}

/// What the writers write.
#[derive(Clone, Copy)]
pub struct Shape {
    /// How many aggregates there are.
    pub aggregates: i32,
    /// The most messages in one transaction.
    pub largest: i64,
    /// The share of transactions whose messages go to the batch handler.
    pub bulk: f32,
    /// Whether most messages name a tenant, in a header.
    pub has_tenants: bool,
}

impl Load {
    /// They write nothing until [`allow`](Self::allow).
    pub fn start(database: &Database, shape: Shape, seed: u64) -> Self {
        let state = Arc::new(State::default());
        let writer =
            |number| write(database.pool().clone(), state.clone(), shape, fastrand::Rng::with_seed(seed ^ number));
        Self { _writers: (1..=WRITERS).map(writer).collect(), state }
    }

    /// Lets them commit this many more.
    pub fn allow(&self, messages: i64) {
        self.state.allowed.fetch_add(messages, Ordering::Relaxed);
        self.state.allowance.fetch_add(messages, Ordering::Relaxed);
    }

    /// How many allowed messages are not known to be committed.
    pub fn behind(&self) -> i64 {
        self.state.allowed.load(Ordering::Relaxed) - self.state.committed.load(Ordering::Relaxed)
    }
}

async fn write(pool: PgPool, state: Arc<State>, shape: Shape, mut random: fastrand::Rng) {
    loop {
        let wanted = random.i64(1..=shape.largest);
        let take = |left: i64| (left > 0).then(|| (left - wanted).max(0));
        let Ok(left) = state.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let count = wanted.min(left);
        // A commit whose answer was lost may be written again. The checker goes by `written`, not by this count.
        while !matches!(transact(&pool, shape, count, &mut random).await, Ok(true)) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        state.committed.fetch_add(count, Ordering::Relaxed);
    }
}

async fn transact(pool: &PgPool, shape: Shape, count: i64, random: &mut fastrand::Rng) -> sqlx::Result<bool> {
    let event_type = if random.f32() < shape.bulk { "Bulk" } else { "Single" };
    let mut tx = pool.begin().await?;
    let aggregate = random.i32(0..shape.aggregates);
    // One tenant has most of the traffic. In every tenth aggregate, the tenant changes from one transaction to the next.
    let tenant = TENANTS[if aggregate % 10 == 9 { random.usize(5..10) } else { aggregate as usize % 10 }];
    let produce = sqlx::query("select produce($1, $2::integer, $3, tenant => $4)").bind(aggregate);
    let tenant = (shape.has_tenants && !tenant.is_empty()).then_some(tenant);
    produce.bind(count).bind(event_type).bind(tenant).execute(&mut *tx).await?;
    if random.u8(..50) == 0 {
        tokio::time::sleep(Duration::from_millis(random.u64(..400))).await;
    }
    if random.u8(..20) == 0 { tx.rollback().await.map(|()| false) } else { tx.commit().await.map(|()| true) }
}
