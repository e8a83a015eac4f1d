//! Follows a queue that has got more partitions. Every instance first hands its partitions over, and then one of them
//! splits the consumer's rows.

use std::sync::Arc;
use std::time::Duration;

use crate::source::Context;
use crate::store::Connection;

const TICK: Duration = Duration::from_millis(100);

pub(crate) async fn follow_growth(context: Arc<Context>) {
    let (mut connection, report) = (Connection::new(&context.store), &context.instance.report);
    let work = context.instance.work("splitting the partitions");
    loop {
        tokio::time::sleep(TICK).await;
        let Some(count) = context.grown_to().filter(|_| context.partitions.numbers().is_empty()) else {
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
