//! Receipts are packed many to a row. Whatever is done to them, they must read like a table with a row for each.

use crate::orders;

/// Each round adds, takes and moves some receipts at random, both there and in the plain table `expected`.
const ROUND: &str = "
    create temporary table picked on commit drop as
    select position, row_number() over (order by position / 300, random()) + (select coalesce(max(stream_sequence), 0) from used)
            as stream_sequence,
        case when random() < 0.05 then 0 else (position + nextval('calls') / 100000 + 2147483000) % 2147483647 + 1 end::integer as tag,
        random() < 0.5 as is_taken, position in (select position from expected) as is_there
    from generate_series(1, 1500) position where random() < 0.3;
    insert into used select max(stream_sequence) from picked;
    select outbox.add_receipts(1, array_agg(position), array_agg(stream_sequence), array_agg(tag), null) from picked where not is_there;
    insert into expected select position, stream_sequence, now(), tag from picked where not is_there;
    select outbox.move_receipts(1, array_agg(position), array_agg(stream_sequence), array_agg(tag)) from picked
    where is_there and not is_taken;
    update expected e set stream_sequence = p.stream_sequence, tag = p.tag from picked p
    where p.position = e.position and is_there and not is_taken;
    with gone as (delete from expected where position in (select position from picked where is_there and is_taken) returning *),
        taken as materialized (select position, stream_sequence, recorded_at, tag
                               from outbox.take_receipts(1, array(select position from picked where is_there and is_taken)))
    insert into wrong (table gone except all table taken) union all (table taken except all table gone)";

#[tokio::test]
async fn they_read_like_a_plain_table_after_any_changes() {
    let (_postgres, db) = orders().await;
    db.run(
        "create table expected as select position, stream_sequence, recorded_at, tag from outbox.receipt;
         create table wrong (like expected); create table used (stream_sequence bigint); create sequence calls",
    )
    .await;
    let listed = |from: &str| format!("select position, stream_sequence, recorded_at, tag from {from}");
    for round in 0..12 {
        db.run(&format!("select setseed({round} / 100.0); {ROUND}")).await;
        let (lowest, highest) = (round * 100 + 7, round * 400 + 300);
        let range = format!("expected where tag > 0 and stream_sequence between {lowest} and {highest} order by 2");
        for (packed, plain) in [
            ("outbox.receipt order by 1".to_owned(), "expected order by 1".to_owned()),
            ("generate_series(0, 1600) n, outbox.receipt_at(1, n)".to_owned(), "expected order by 1".to_owned()),
            (format!("outbox.receipts_between(1, {lowest}, {highest}, 200)"), format!("{range} limit 200")),
            (format!("outbox.receipts_between(1, {lowest}, {highest}, 200, true)"), format!("{range} desc limit 200")),
        ] {
            assert_eq!(db.rows(&listed(&packed)).await, db.rows(&listed(&plain)).await, "{packed}");
        }
        assert_eq!(db.rows("select outbox.last_receipt(1, 0, false) = max(position) from expected").await, "t");
    }
    assert_eq!(db.rows("table wrong").await, "");
    assert!(
        db.number("select count(*) from outbox.packed_receipt").await
            < db.number("select count(*) from expected").await
    );
}

#[tokio::test]
async fn the_backlog_begins_after_the_last_published_message_even_if_its_copy_is_gone() {
    let (_postgres, db) = orders().await;
    db.run(
        "select outbox.enqueue('orders', 'Paid', 'Order', n::text, '{}') from generate_series(1, 10) n;
         select outbox.add_receipts(1, '{1, 2, 3, 9}', '{1, 2, 3, null}', '{1, 0, 0, 0}', null)",
    )
    .await;
    assert_eq!(db.number("select backlog from outbox.unsent(1)").await, 7);
}
