//! Follows a queue that has grown. Every instance hands its partitions over, and then one of them splits them.

use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::trouble::Work;

use crate::inbound::Report;
use crate::schedule::Partitions;
use crate::source::LatestEnds;
use crate::store::Connection;

const TICK: Duration = Duration::from_millis(100);

pub(crate) async fn follow_growth(
    mut connection: Connection,
    partitions: Arc<Partitions>,
    ends: LatestEnds,
    report: Arc<Report>,
    work: Work,
) {
    loop {
        tokio::time::sleep(TICK).await;
        let Some(count) = ends.grown_from(partitions.count()).filter(|_| partitions.numbers().is_empty()) else {
            work.succeeded();
            continue;
        };
        match connection.split_partitions(count).await {
            Ok(has_split) => {
                connection.give_back().await;
                if has_split {
                    report.note("the queue has grown, and the consumer's partitions are split");
                }
            }
            Err(error) => {
                connection.recover(&error).await;
                report.trouble("could not split the partitions", &error);
                work.database_failed(&error);
                tokio::time::sleep(TICK * 10).await;
            }
        }
    }
}
