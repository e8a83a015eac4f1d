//! Times a standby relay from the leader's death or freeze, in the middle of a burst: until it leads and publishes,
//! and until it has also worked off the burst and recorded a message that was enqueued behind it.

use std::time::{Duration, Instant};

use jetbox_testkit::eventually;

use super::cast::Cast;
use crate::load::Load;

const PROBE: &str = "select produce(-1, 1, 'Single')";
const UNPUBLISHED: &str =
    "select count(*) from outbox.message_status where aggregate_id = '-1' and status <> 'published'";
const STANDBYS: &str = "select count(*) from pg_stat_activity a where query like 'select q.id, q.name, s.namespace%'
                        and not exists (select from pg_locks l where l.pid = a.pid and locktype = 'advisory')";

/// Prints the times, and returns whether the takeovers are within their limits.
pub(super) async fn measure(cast: &mut Cast, load: &Load) -> bool {
    let (producer, stream) = (cast.rig.producer.clone(), cast.rig.stream().await.expect("no fault has fired yet"));
    let stored = async || stream.info().await.unwrap().unwrap().state.last_seq;
    let mut in_time = true;
    for (what, rounds, limit) in [("killed", 5, 2.0), ("frozen", 1, 15.0)] {
        let (mut slowest, mut caught_up) = (0.0, 0.0);
        for _ in 0..rounds {
            producer.run(PROBE).await;
            producer.wait_for(UNPUBLISHED, "0").await;
            producer.wait_for(STANDBYS, "1").await;
            load.allow(2000);
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..500))).await;

            let leader = cast.leading_relay().await.expect("a relay has just published");
            let (process, began) = (&mut cast.relays[leader].process, Instant::now());
            if what == "killed" {
                process.kill()
            } else {
                process.freeze()
            }
            producer.run(PROBE).await;
            eventually(Some(1 - leader), async || cast.leading_relay().await).await;
            let before = stored().await;
            eventually(true, async || stored().await > before || producer.number(UNPUBLISHED).await == 0).await;
            slowest = began.elapsed().as_secs_f64().max(slowest);
            producer.wait_for(UNPUBLISHED, "0").await;
            caught_up = began.elapsed().as_secs_f64().max(caught_up);

            let process = &mut cast.relays[leader].process;
            if what == "killed" { process.restart() } else { process.thaw() }
        }
        println!(
            "  takeover from a {what} relay: {slowest:.2} s at worst of {rounds} (limit {limit} s); \
             caught up after {caught_up:.2} s"
        );
        in_time &= slowest <= limit;
    }
    in_time
}
