//! Pays orders, breaks things, and checks that each paid order became points exactly once.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::Parser;
use demo::{BUSY, Program, RECONCILE, Shop, UNREACHABLE};
use jetbox_runtime::program::shutdown_on_signal;

/// Runs the examples end to end on private servers.
#[derive(Parser)]
struct Flags {
    /// Then keep running, with light traffic and the dashboard, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (flags, interrupt) = (Flags::parse(), shutdown_on_signal()?);
    let Some(shop) = interrupt.run_until_cancelled(show()).await else { bail!("interrupted") };
    let shop = shop?;
    if flags.keep {
        interrupt.run_until_cancelled(keep(&shop)).await;
    }
    Ok(())
}

async fn show() -> anyhow::Result<Shop> {
    println!(
        "Starting PostgreSQL, NATS, order-api, jetbox-relay, point-consumer, notifier, and jetbox-push for a warehouse.\n"
    );
    let mut shop = Shop::start(&[]).await;
    survive_faults(&mut shop).await?;
    survive_failures(&shop).await?;
    survive_a_busy_warehouse(&shop).await?;
    count(&shop).await?;

    let order = shop.stuck_order("cus-frozen").await;
    println!("\nOne more customer says that order {order} got no points.\n\n$ jetbox trace {order}");
    let trace = shop.jetbox(&["trace", &order]).await;
    println!("{}", String::from_utf8_lossy(&trace.stdout));
    ensure!(trace.status.code() == Some(1), "the trace did not find the order stuck");
    println!("The demo passed.");
    Ok(shop)
}

async fn pay_some(shop: &Shop, count: i64) -> String {
    let mut last = String::new();
    for number in 0..count {
        last = shop.paid_order(&format!("cus-{}", 40 + number % 3), 129_000 + number * 150).await;
    }
    last
}

async fn survive_faults(shop: &mut Shop) -> anyhow::Result<()> {
    println!("1. Paying 10 orders over HTTP, the last one twice.");
    let order = pay_some(shop, 10).await;
    shop.post(&order, "pay").await.error_for_status()?;
    shop.wait_for_points(&order, "processed").await;

    println!("2. Paying an order whose transaction fails at its commit, after the enqueue.");
    shop.orders_db
        .run(
            "create function decline() returns trigger language plpgsql as $$ begin raise 'card declined'; end $$;
             create constraint trigger decline after update on orders initially deferred for each row
             when (new.customer_id = 'cus-declined') execute function decline()",
        )
        .await;
    let declined = shop.order("cus-declined", 500_000).await;
    ensure!(shop.post(&declined, "pay").await.status().is_server_error(), "the payment was not rolled back");

    println!("3. Delivering the first message a second time.");
    let jetstream = async_nats::jetstream::new(async_nats::connect(shop.nats.url()).await?);
    let first = jetstream.get_stream("outbox_orders").await?.get_raw_message(1).await?;
    jetstream.publish(first.subject, first.payload).await?.await?;
    let absorbed = r#"jetbox_consumer_duplicates_total{queue="orders",consumer="points"} 1"#;
    jetbox_testkit::eventually(true, async || {
        shop.points.get("/metrics").await.is_some_and(|text| text.contains(absorbed))
    })
    .await;

    println!("4. Killing the relay, paying 5 orders, and starting it again.");
    shop.relay.process.kill();
    let order = pay_some(shop, 5).await;
    shop.relay.process.restart();
    shop.wait_for_points(&order, "processed").await;

    println!("5. Killing the consumer, paying 5 orders, and starting it again. Its lease takes 10 s to lapse.");
    shop.points.process.kill();
    let order = pay_some(shop, 5).await;
    shop.points.process.restart();
    shop.wait_for_points(&order, "processed").await;

    println!("6. Paying and refunding an order while the consumer is down, and deleting the payment from the stream.");
    shop.points.process.terminate().await;
    let order = shop.paid_order("cus-42", 70_000).await;
    shop.post(&order, "refund").await.error_for_status()?;
    let published = format!("from outbox.message_status where aggregate_id = '{order}' and queue = 'orders'");
    shop.orders_db.wait_for(&format!("select count(stream_sequence) {published}"), "2").await;
    let payment = shop.orders_db.number(&format!("select min(stream_sequence) {published}")).await;
    jetstream.get_stream("outbox_orders").await?.delete_message(payment.unsigned_abs()).await?;
    shop.points.process.restart();
    let ledger = ledger_of(shop, &order).await;
    let fetched = r#"jetbox_consumer_caught_up_total{queue="orders",consumer="points"} 0"#;
    let has_fetched = shop.points.get("/metrics").await.is_some_and(|text| !text.contains(fetched));
    println!("   The consumer sees that a message is missing, and gets it from the outbox first: {ledger}.");
    ensure!(ledger == "700, -700" && has_fetched, "the refund overtook the grant");
    Ok(())
}

/// The order's rows in the ledger, once its payment and its refund are processed.
async fn ledger_of(shop: &Shop, order: &str) -> String {
    shop.wait_for_points(order, "processed processed").await;
    let rows =
        format!("select string_agg(points::text, ', ' order by id) from point_ledger where order_id = '{order}'");
    shop.points_db.rows(&rows).await
}

async fn survive_failures(shop: &Shop) -> anyhow::Result<()> {
    println!("7. Paying an order whose notification fails.");
    shop.notifications_work.store(false, Ordering::Relaxed);
    let order = shop.paid_order(UNREACHABLE, 50_000).await;
    shop.wait_for_points(&order, "processed").await;
    let notification =
        format!("select status from inbox.message_status where aggregate_id = '{order}' and attempts > 0");
    shop.notifier_db.wait_for(&notification, "retrying").await;
    println!("   Its points are granted while the notification is still being retried.");
    shop.notifications_work.store(true, Ordering::Relaxed);

    println!("8. Paying and refunding an order whose grant keeps failing.");
    let order = shop.stuck_order("cus-closed").await;
    println!("   The grant is dead, and the refund is held behind it. Fixing the cause, and then:");
    shop.open_account().await;
    println!("   $ jetbox dlq retry {order} --reason 'account opened'");
    ensure!(
        shop.jetbox(&["dlq", "retry", &order, "--reason", "account opened"]).await.status.success(),
        "the retry failed"
    );
    let ledger = ledger_of(shop, &order).await;
    println!("   The ledger has the grant and then the refund: {ledger}.");
    ensure!(ledger == "1290, -1290", "the refund overtook the grant");
    Ok(())
}

async fn survive_a_busy_warehouse(shop: &Shop) -> anyhow::Result<()> {
    println!("9. Paying an order while the warehouse, which gets its messages over HTTP, is busy.");
    let order = shop.paid_order(BUSY, 20_000).await;
    shop.warehouse_db.wait_for("select count(*) from inbox.attempt", "2").await;
    let trace = String::from_utf8(shop.jetbox(&["trace", &order]).await.stdout)?;
    println!("   $ jetbox trace {order} | grep warehouse");
    trace.lines().filter(|line| line.contains("warehouse")).for_each(|line| println!(" {line}"));
    ensure!(
        trace.contains("failed: HTTP 503") && trace.contains("succeeded: HTTP 204"),
        "the trace lacks the statuses"
    );
    Ok(())
}

async fn count(shop: &Shop) -> anyhow::Result<()> {
    let (orders, points) = (&shop.orders_db, &shop.points_db);
    let paid = orders.number("select count(*) from orders where status <> 'created'").await;
    let events = paid + orders.number("select count(*) from orders where status = 'refunded'").await;
    let owed = orders.number("select sum(amount / 100) from orders where status = 'paid'").await;
    orders.wait_for("select count(*) from outbox.message_status where status = 'pending'", "0").await;
    for (database, count) in [(&shop.notifier_db, paid), (&shop.warehouse_db, paid), (points, events)] {
        database.wait_for("select count(*) from inbox.processed_message", &count.to_string()).await;
    }

    println!("\n{paid} orders were paid, and {} refunded. Counted in each database:\n", events - paid);
    println!("  {:<11}{:<18}{:>8}{:>10}", "DATABASE", "WHAT", "COUNTED", "EXPECTED");
    let on_orders = "select count(*) from outbox.message_status where queue = 'orders'";
    for (name, database, what, sql, expected) in [
        ("orders", orders, "enqueued", on_orders, events),
        ("orders", orders, "published", &format!("{on_orders} and status = 'published'"), events),
        ("points", points, "processed", "select count(*) from inbox.processed_message", events),
        ("points", points, "ledger rows", "select count(*) from point_ledger", events),
        ("points", points, "points granted", "select sum(points) from point_ledger", owed),
        ("notifier", &shop.notifier_db, "notified", "select count(*) from inbox.processed_message", paid),
        ("warehouse", &shop.warehouse_db, "parcels", "select count(*) from parcels", paid),
    ] {
        let counted = database.number(sql).await;
        println!("  {name:<11}{what:<18}{counted:>8}{expected:>10}");
        ensure!(counted == expected, "{what}: counted {counted}, but expected {expected}");
    }
    println!();
    for arguments in [&["audit"][..], &[&["reconcile"][..], &RECONCILE].concat()] {
        let output = shop.jetbox(arguments).await;
        println!(
            "jetbox {}: {}",
            arguments[0],
            String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default()
        );
        ensure!(output.status.success(), "jetbox {} failed: {}", arguments[0], String::from_utf8_lossy(&output.stderr));
    }
    Ok(())
}

async fn keep(shop: &Shop) {
    let arguments = [&["dashboard", "--allow-changes", "--reconcile-every", "30s"][..], &RECONCILE].concat();
    let dashboard = Program::start(shop.jetbox_command(&arguments)).await;
    shop.open_account().await;
    println!("\nRunning until Ctrl-C, with light traffic and some failures.\n");
    println!(
        "  dashboard       {}\n  order-api       {}\n  point-consumer  {}\n",
        dashboard.url, shop.api.url, shop.points.url
    );
    // In a file, because the URLs hold the private server's password.
    let (orders, inboxes) = (shop.orders_db.url(), shop.inbox_urls());
    let folder = jetbox_testkit::Sandbox::new("demo");
    let variables = format!("export DATABASE_URL={orders} NATS_URL={} JETBOX_INBOX_URL='{inboxes}'\n", shop.nats.url());
    println!("  source {}", folder.write("env", variables).display());
    println!("  {} status", jetbox_testkit::sibling_binary("jetbox").display());

    for number in 1u64.. {
        // The notification service fails for one customer half of the time, and now and then an amount is negative.
        shop.notifications_work.store(number / 50 % 2 == 0, Ordering::Relaxed);
        let customer = if number % 20 == 0 { UNREACHABLE.to_owned() } else { format!("cus-{}", fastrand::u8(1..60)) };
        let order = shop.order(&customer, fastrand::i64(1000..200_000)).await;
        if shop.post(&order, "pay").await.status().is_success() && number % 7 == 0 {
            shop.post(&order, "refund").await;
        }
        if number % 150 == 10 {
            let payload = format!("json_build_object('customerId', '{customer}', 'amount', -{number})");
            shop.orders_db
                .run(&format!("select outbox.enqueue('orders', 'OrderPaid', 'Order', 'import-{number}', {payload})"))
                .await;
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..500))).await;
    }
}
