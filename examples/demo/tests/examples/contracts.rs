use std::process::Command;

use demo::{Program, Shop};
use jetbox_testkit::{Sandbox, sibling_binary};

fn order_api(version: &str) -> Command {
    let mut command = Command::new(sibling_binary("order-api"));
    command.env_clear().args(["--order-paid", version]);
    command
}

#[tokio::test]
async fn order_paid_version_2_is_ready_for_points_and_would_stall_the_notifier_as_the_check_foretells() {
    let (mut shop, files) = (Shop::start(&[]).await, Sandbox::new("contracts"));
    let check = async |version| {
        let proposed = files.write("proposed.json", order_api(version).arg("contract").output().unwrap().stdout);
        let output = shop.jetbox(&["contract", "check", proposed.to_str().unwrap()]).await;
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    // Jetbox does not know what the application behind jetbox-push reads.
    let (code, report) = check("v1").await;
    assert_eq!((code, report.lines().count()), (Some(2), 2), "{report}");
    assert!(report.contains("cannot tell: consumer warehouse of queue orders, OrderPaid v1"), "{report}");
    let (code, report) = check("v2").await;
    assert_eq!((code, report.lines().count()), (Some(1), 3), "{report}");
    assert!(report.contains("breaks: consumer notifier of queue notifications, OrderPaid v2"), "{report}");

    let mut next_release = order_api("v2");
    next_release.env("DATABASE_URL", shop.orders_db.url());
    shop.api = Program::start(next_release).await;
    shop.paid_order("cus-42", 129_000).await;
    shop.points_db.wait_for("select points from point_ledger", "1290").await;
    shop.notifier_db.wait_for("select last_error like 'no handler for OrderPaid v2%' from inbox.parked", "t").await;
}
