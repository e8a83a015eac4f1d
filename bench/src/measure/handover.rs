use std::time::{Duration, Instant};

use crate::worker::LINGER;
use crate::{Rig, Topology};

/// With default settings, how long until another instance has handled a new message in every partition of one that
/// was killed, frozen or stopped in the middle of a handler.
pub async fn handover() -> bool {
    let rig = Rig::start(Topology::Single).await;
    let (_relay, _survivor) = (rig.relay(), rig.worker(&[]));
    rig.consumer.wait_for("select count(owner) from inbox.partition", "16").await;
    let mut passed = true;
    for (signal, limit) in [("SIGKILL", 15), ("SIGSTOP", 15), ("SIGTERM", 2)] {
        let mut slowest = Duration::ZERO;
        for _ in 0..3 {
            let mut victim = rig.worker(&[]);
            rig.consumer
                .wait_for("select count(*) from inbox.partition where owner is not null group by owner", "8\n8")
                .await;
            // Aggregate 1 is in partition 14, and a newcomer gets the upper half.
            rig.producer.run(r#"select produce(1, 1, 'Single', '{"then": "linger"}')"#).await;
            let running = "select count(*) from pg_stat_activity a
                join inbox.instance i on a.application_name like 'jetbox ' || i.id || '%'
                           where backend_xid is not null and query like 'insert into effect%' and i.name like '%:' || ";
            rig.consumer.wait_for(&format!("{running}{}", victim.id().unwrap()), "1").await;

            let mut began = Instant::now();
            match signal {
                "SIGKILL" => victim.kill(),
                "SIGSTOP" => victim.freeze(),
                _ => {
                    let before = rig.consumer.number("select count(*) from effect").await;
                    let handler_ends = async {
                        rig.consumer.wait_for(&format!("select count(*) > {before} from effect"), "t").await;
                        Instant::now()
                    };
                    began = tokio::join!(victim.terminate(), handler_ends).1;
                }
            }
            rig.producer.run("select produce(n, 1, 'Single') from generate_series(100, 299) n").await;
            let expected = rig.producer.rows("select sum(number) from counter where aggregate >= 100").await;
            rig.consumer.wait_for("select count(*) from effect where aggregate >= 100", &expected).await;
            slowest = slowest.max(began.elapsed());
            tokio::time::timeout(LINGER * 3, rig.drain()).await.expect("the interrupted message is still blocked");
        }
        let from = if signal == "SIGTERM" { "its handler's end" } else { "the signal" };
        println!("{signal}: {:.2} s from {from}, at worst of 3 (limit {limit} s)", slowest.as_secs_f64());
        passed &= slowest <= Duration::from_secs(limit);
    }
    let verdict = rig.verdict().await;
    println!("{verdict}");
    passed && verdict.is_clean()
}
