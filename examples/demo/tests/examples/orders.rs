use demo::{RECONCILE, Shop};
use jetbox_testkit::eventually;
use serde_json::{Value, json};

#[tokio::test]
async fn paying_twice_enqueues_once_and_a_refund_takes_the_points_back() {
    let shop = Shop::start(&[]).await;
    let order = shop.order("cus-42", 129_099).await;
    assert_eq!(shop.post(&order, "refund").await.status(), 409);
    let payments = tokio::join!(shop.post(&order, "pay"), shop.post(&order, "pay"), shop.post(&order, "pay"));
    assert!([payments.0, payments.1, payments.2].iter().all(|payment| payment.status() == 200));
    shop.wait_for_points(&order, "processed").await;
    let enqueued = "select queue, event_type, correlation_id from outbox.message_status order by 1";
    assert_eq!(
        shop.orders_db.rows(enqueued).await,
        format!("notifications|OrderPaid|req-pay-{order}\norders|OrderPaid|req-pay-{order}")
    );
    let balance = async || serde_json::from_str::<Value>(&shop.points.get("/points/cus-42").await.unwrap()).unwrap();
    assert_eq!(balance().await, json!({"customerId": "cus-42", "points": 1290}));

    for _ in 0..2 {
        assert_eq!(shop.post(&order, "refund").await.status(), 200);
    }
    assert_eq!(shop.post(&order, "pay").await.status(), 409);
    shop.wait_for_points(&order, "processed processed").await;
    assert_eq!(balance().await["points"], 0);
    assert!(shop.api.get(&format!("/orders/{order}")).await.unwrap().contains(r#""status":"refunded""#));
}

#[tokio::test]
async fn a_bad_request_gets_a_4xx_that_names_the_field() {
    let shop = Shop::start(&[]).await;
    for (body, field) in [
        (r#"{"amount": 1}"#, "customerId"),
        (r#"{"customerId": 42, "amount": 1}"#, "customerId"),
        (r#"{"customerId": " ", "amount": 1}"#, "customerId"),
        (r#"{"customerId": "a\u0000", "amount": 1}"#, "customerId"),
        (r#"{"customerId": "c"}"#, "amount"),
        (r#"{"customerId": "c", "amount": -1}"#, "amount"),
        (r#"{"customerId": "c", "amount": 1.5}"#, "amount"),
        (r#"{"customerId": "c", "amount": "129,000"}"#, "amount"),
        (r#"{"customerId": "c", "amount": 99999999999999999999}"#, "amount"),
        ("{", "JSON"),
    ] {
        let request = shop.http.post(format!("{}/orders", shop.api.url)).header("content-type", "application/json");
        let response = request.body(body).send().await.unwrap();
        assert!(response.status().is_client_error(), "{body}");
        let error = response.json::<Value>().await.unwrap()["error"].to_string();
        assert!(error.contains(field), "{body}: {error}");
    }
    for order in ["ord-0", "%00"] {
        assert_eq!(shop.http.post(format!("{}/orders/{order}/pay", shop.api.url)).send().await.unwrap().status(), 404);
    }
    let long_id = shop.http.post(format!("{}/orders/ord-0/pay", shop.api.url)).header("x-request-id", "r".repeat(256));
    assert!(long_id.send().await.unwrap().text().await.unwrap().contains("X-Request-Id"));
}

#[tokio::test]
async fn a_negative_amount_is_rejected_for_good_and_a_refund_with_no_grant_fails() {
    let shop = Shop::start(&[]).await;
    shop.orders_db
        .run(
            r#"select outbox.enqueue('orders', 'OrderPaid', 'Order', 'a', '{"customerId": "c", "amount": -1}'),
                   outbox.enqueue('orders', 'OrderRefunded', 'Order', 'b')"#,
        )
        .await;
    let outcomes = "select status, attempts, last_error from inbox.message_status order by aggregate_id";
    shop.points_db.wait_for(outcomes, "dead|1|amount is negative: -1\ndead|5|there is no grant to take back").await;
}

#[tokio::test]
async fn reconcile_catches_a_wrong_ledger_row_that_processing_does_not() {
    let shop = Shop::start(&[]).await;
    let order = shop.paid_order("cus-42", 129_000).await;
    shop.wait_for_points(&order, "processed").await;
    let reconcile = [&["reconcile", "--recheck-after", "10ms"][..], &RECONCILE].concat();
    assert!(shop.jetbox(&reconcile).await.status.success());
    shop.points_db.run("update point_ledger set points = 129").await;
    assert!(shop.jetbox(&["audit"]).await.status.success());
    let found = shop.jetbox(&reconcile).await;
    let text = String::from_utf8_lossy(&found.stdout);
    assert!(found.status.code() == Some(1) && text.contains("1 different") && text.contains(&order), "{text}");
}

#[tokio::test]
async fn order_api_sheds_load_while_consumers_or_the_relay_are_stopped_and_recovers() {
    let mut shop = Shop::start(&[]).await;
    let pay = async |shop: &Shop| shop.post(&shop.order("cus-42", 1000).await, "pay").await;
    for (thresholds, stage) in
        [("max_backlog => 20", "consumer points has"), ("max_backlog => 0, max_age => '2s'", "the relay has")]
    {
        shop.orders_db.run(&format!("select outbox.create_queue('orders', {thresholds})")).await;
        let is_relay = stage.contains("relay");
        if is_relay {
            shop.relay.process.terminate().await
        } else {
            shop.points.process.terminate().await
        };
        assert_eq!(pay(&shop).await.status(), 200);
        eventually(429, async || pay(&shop).await.status()).await;
        let refused = pay(&shop).await;
        assert!(refused.headers()["retry-after"].to_str().unwrap().parse::<u8>().unwrap() >= 1);
        assert!(refused.text().await.unwrap().contains(stage));
        if is_relay {
            shop.relay.process.restart()
        } else {
            shop.points.process.restart()
        };
        eventually(200, async || pay(&shop).await.status()).await;
        let paid = shop.orders_db.rows("select count(*) from orders where status = 'paid'").await;
        shop.points_db.wait_for("select count(*) from point_ledger", &paid).await;
        shop.orders_db.wait_for("select backlog from outbox.consumer where name = 'points'", "0").await;
    }
}
