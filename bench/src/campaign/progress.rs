//! The check of Progress: how soon after a fault's end a new message has taken effect in every partition.

use std::time::{Duration, Instant};

use jetbox_core::wire::partition;
use jetbox_testkit::Database;
use tokio::time::{sleep, timeout};

use super::jobs::MOST_PARTITIONS;
use crate::Rig;

pub(super) const LIMIT: Duration = Duration::from_secs(30);
/// With no movement for this long, the recovery is not coming.
const GIVE_UP_AFTER: Duration = Duration::from_secs(90);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Recovery {
    pub took: Duration,
    /// The longest time within that in which nothing was published, read or processed.
    pub longest_standstill: Duration,
}

async fn ask(database: &Database, sql: &str) -> Option<String> {
    timeout(Duration::from_secs(2), database.try_rows(sql)).await.ok()?.ok()
}

/// Call it as a fault ends.
pub(super) async fn measure(rig: &Rig) -> Recovery {
    let probe_of =
        |number| (100..).map(|id: i32| -id).find(|id| partition("Counter", &id.to_string(), MOST_PARTITIONS) == number);
    let probes = format!("array{:?}", Vec::from_iter((0..MOST_PARTITIONS).filter_map(probe_of)));
    let enqueue = format!(
        "select from unnest({probes}) probe, produce(probe, 1, 'Single');
         select sum(number) from counter where aggregate = any({probes})"
    );
    let (began, mut committed, mut recovery) = (Instant::now(), None, Recovery::default());
    let (mut state, mut moved_at) = (String::new(), began);
    while moved_at.elapsed() < GIVE_UP_AFTER {
        if committed.is_none() {
            committed = ask(&rig.producer, &enqueue).await.and_then(|sum| sum.trim().parse::<u64>().ok());
        }
        let processed =
            ask(&rig.consumer, &format!("select count(*) from effect where aggregate = any({probes})")).await;
        if committed.is_some() && processed.and_then(|count| count.parse().ok()) >= committed {
            break;
        }
        let published = ask(&rig.producer, "select floor_position from outbox.relay_state").await;
        let read = ask(&rig.consumer, "select sum(sequence), (select max(id) from effect) from inbox.place").await;
        if let Some(now) = published.zip(read).map(|(published, read)| format!("{published} {read}"))
            && now != state
        {
            recovery.longest_standstill = recovery.longest_standstill.max(moved_at.elapsed());
            (state, moved_at) = (now, Instant::now());
        }
        sleep(Duration::from_millis(200)).await;
    }
    Recovery { took: began.elapsed(), longest_standstill: recovery.longest_standstill.max(moved_at.elapsed()) }
}
