//! Times a standby relay: from the leader's death or freeze to the receipt of a message enqueued just after it.

use std::time::{Duration, Instant};

use jetbox_testkit::eventually;

use super::cast::Cast;
use crate::load::Load;

/// Prints the times, and returns whether they are within their limits.
pub(super) async fn measure(cast: &mut Cast, load: &Load) -> bool {
    let mut in_time = true;
    for (is_kill, rounds, limit) in [(true, 5, 2), (false, 1, 15)] {
        let mut slowest = Duration::ZERO;
        for _ in 0..rounds {
            publish_one(cast).await;
            let standing = "select count(*) from pg_stat_activity where query like 'select q.id, q.name, s.namespace%'
                            and not exists (select from pg_locks l where l.pid = pg_stat_activity.pid and locktype = 'advisory')";
            cast.rig.producer.wait_for(standing, "1").await;
            load.allow(2000);
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..500))).await;

            let leader = cast.leading_relay().await.expect("a relay has just published");
            let began = Instant::now();
            if is_kill {
                cast.relays[leader].process.kill()
            } else {
                cast.relays[leader].process.freeze()
            }
            publish_one(cast).await;
            slowest = slowest.max(began.elapsed());
            if is_kill {
                cast.relays[leader].process.restart()
            } else {
                cast.relays[leader].process.thaw()
            }
            eventually(Some(1 - leader), async || cast.leading_relay().await).await;
        }
        let what = if is_kill { "killed" } else { "frozen" };
        println!(
            "  takeover from a {what} relay: {:.2} s at worst of {rounds} (limit {limit} s)",
            slowest.as_secs_f64()
        );
        in_time &= slowest <= Duration::from_secs(limit);
    }
    in_time
}

async fn publish_one(cast: &Cast) {
    let producer = &cast.rig.producer;
    producer.run("select produce(-1, 1, 'Single')").await;
    producer
        .wait_for("select count(*) from outbox.message_status where aggregate_id = '-1' and status <> 'published'", "0")
        .await;
}
