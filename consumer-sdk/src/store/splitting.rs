//! Giving the consumer more partitions.

use jetbox_core::wire;
use sqlx::{FromRow, Row};

use super::connection::Connection;

impl Connection {
    /// Splits the consumer's partitions into `count`, and moves each parked message to its new one, in one transaction.
    /// Returns false if there is nothing to do, or an instance still owns a partition.
    pub async fn split_partitions(&mut self, count: u16) -> sqlx::Result<bool> {
        let split = self.query("select inbox.split_partitions($1, $2)").bind(i32::from(count));
        let Some(former) = self.rows(split).await?[0].try_get::<Option<i32>, _>(0)? else { return Ok(false) };
        let mut after = (String::new(), String::new());
        loop {
            let page = self.query(
                "select distinct aggregate_id, aggregate_type from inbox.parked
                 where (aggregate_id, aggregate_type) > ($2, $3) and aggregate_id is not null and consumer_id + 0 = $1
                 order by 1, 2 limit 500",
            );
            let page = self.rows(page.bind(after.0).bind(after.1)).await?;
            let page = page.iter().map(<(String, String)>::from_row).collect::<sqlx::Result<Vec<_>>>()?;
            let Some(last) = page.last() else { return self.commit().await.map(|_| true) };
            after = last.clone();
            let partitions = Vec::from_iter(page.iter().map(|(id, kind)| i32::from(wire::partition(kind, id, count))));
            let (ids, kinds): (Vec<_>, Vec<_>) = page.into_iter().unzip();
            // Repeated until no row is left, because one aggregate may have more rows than a statement has time for.
            let sql = "update inbox.parked p set partition = moved.partition
                 from (select m.ctid, a.partition from unnest($2, $3, $4) a (id, type, partition)
                       cross join lateral (
                           select ctid from inbox.parked
                           where (aggregate_id, aggregate_type, consumer_id) = (a.id, a.type, $1)
                               and partition <> a.partition and partition = a.partition % $5 offset 0) m
                       limit 10000) moved
                 where p.ctid = moved.ctid returning true";
            while !self.rows(self.query(sql).bind(&ids).bind(&kinds).bind(&partitions).bind(former)).await?.is_empty() {
            }
        }
    }
}
