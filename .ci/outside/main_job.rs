//! Runs the tutorial's program with a relay of its own, in the project that `.ci/check-packages` makes outside the checkout.

use std::process::Command;

use jetbox_testkit::{Nats, Postgres, Process};

#[tokio::test]
async fn an_event_goes_from_a_transaction_to_a_handler() {
    let (postgres, nats) = (Postgres::start().await, Nats::start().await);
    let shop = postgres.database("shop").await;
    let command = |program: &str| {
        let mut command = Command::new(program);
        command.env("DATABASE_URL", shop.url()).env("NATS_URL", nats.url());
        command
    };
    for migrate in [&["migrate"][..], &["migrate", "--inbox"], &["queue", "create", "orders"]] {
        assert!(command("jetbox").args(migrate).status().unwrap().success());
    }
    shop.run("create table payments (order_id text, customer text, amount bigint)").await;
    shop.run("create table accounts as select 'cus-42' as customer, 0 as points").await;
    let _programs = ["jetbox-relay", env!("CARGO_BIN_EXE_shop")].map(|program| Process::start(command(program)));
    assert!(command(env!("CARGO_BIN_EXE_shop")).args(["ord-1001", "cus-42", "129000"]).status().unwrap().success());
    shop.wait_for("select points, status from accounts, outbox.message_status", "1290|published").await;

    let trace = String::from_utf8(command("jetbox").args(["trace", "ord-1001"]).output().unwrap().stdout).unwrap();
    assert!(trace.starts_with("Done: 1 message processed"), "{trace}");
}
