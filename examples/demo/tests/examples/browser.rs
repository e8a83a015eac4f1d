use demo::{Program, Shop};

use crate::webdriver::{Browser, ENTER};

const MARKUP: &str = r#"<img src=x onerror="document.title='hacked'"><b id="injected">x</b>"#;

/// Checks that nothing was injected, and that the page fits a phone.
async fn look(browser: &Browser, name: &str) {
    assert_eq!(browser.evaluate("document.querySelectorAll('img, #injected').length").await, 0, "{name}");
    let background = "getComputedStyle(document.body).backgroundColor";
    browser.emulate(375, "dark").await;
    let dark = browser.evaluate(background).await;
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await, true, "{name}");
    browser.screenshot(&format!("{name}-phone")).await;
    browser.emulate(1280, "light").await;
    assert_ne!(browser.evaluate(background).await, dark);
    browser.screenshot(name).await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn an_operator_finds_a_stuck_order_by_keyboard_retries_it_and_sees_it_processed() {
    let shop = Shop::start(&[]).await;
    let mut dashboard =
        Program::start(shop.jetbox_command(&["dashboard", "--allow-changes", "--refresh", "300ms"])).await;
    let browser = Browser::start().await;
    browser.open(&format!("{}/dead", dashboard.url)).await;
    browser.wait_for_text("No dead letters").await;
    look(&browser, "empty").await;
    browser.open(&dashboard.url).await;
    browser.wait_for_text("Everything is flowing").await;

    for number in 0..40 {
        shop.paid_order(&format!("cus-{number}"), 5000).await;
    }
    let order = shop.stuck_order("cus-closed").await;
    browser.wait_for_text("consumer points has 1 dead letter").await;
    assert_eq!(
        browser.evaluate("[...document.querySelectorAll('.stage.problem h3')].map(h => h.innerText).join()").await,
        "points"
    );
    look(&browser, "overview").await;

    browser.press(&format!("/{order}{ENTER}")).await;
    browser.wait_for_text("is dead for points after 5 attempts").await;
    look(&browser, "trace").await;
    browser.tab_to("Inspect, retry or discard").await;
    browser.press(&ENTER.to_string()).await;
    browser.wait_for_text("It holds 1 message").await;
    look(&browser, "message").await;
    shop.open_account().await;
    browser.tab_to("Reason").await;
    browser.press("account opened").await;
    browser.tab_to("Retry").await;
    browser.press(&ENTER.to_string()).await;
    browser.wait_for_text("Retried 1 message").await;
    look(&browser, "done").await;
    browser.press(&format!("/{order}{ENTER}")).await;
    // The warehouse takes no refunds.
    browser.wait_for_text("Done, but").await;
    browser.wait_for_text("was ignored by warehouse.").await;
    assert_eq!(
        shop.points_db.rows(&format!("select points from point_ledger where order_id = '{order}' order by id")).await,
        "1290\n-1290"
    );

    // Markup as an id, in a payload, and so in the error that quotes the payload.
    let payload = format!("json_build_object('customerId', $${MARKUP}$$, 'amount', $${MARKUP}$$)");
    shop.orders_db
        .run(&format!("select outbox.enqueue('orders', 'OrderPaid', 'Order', $${MARKUP}$$, {payload}, 1, '<b>id</b>')"))
        .await;
    browser.press(&format!("/{MARKUP}{ENTER}")).await;
    let verdict = "<b>id</b> is dead for points after 1 attempt: \
        the payload does not fit OrderPaid v1: invalid type: string \"<img";
    browser.wait_for_text(verdict).await;
    look(&browser, "markup-trace").await;
    browser.open(&format!("{}/dead", dashboard.url)).await;
    browser.wait_for_text(MARKUP).await;
    look(&browser, "dead-letters").await;
    browser.tab_to("<b>id</b>").await;
    browser.press(&ENTER.to_string()).await;
    browser.wait_for_text(r#""customerId" : "<img src=x"#).await;
    look(&browser, "markup-message").await;
    browser.tab_to("Reason").await;
    browser.press("junk").await;
    browser.click("main", "Discard").await;
    browser.wait_for_text("A discard is for good").await;
    look(&browser, "confirm").await;

    browser.open(&dashboard.url).await;
    dashboard.process.kill();
    browser.wait_for_text("The dashboard does not answer").await;
    look(&browser, "offline").await;

    // A database that takes the connection and never answers.
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://app@{}/orders", silent.local_addr().unwrap());
    let blind = Program::start(shop.jetbox_command(&["dashboard", "--database-url", &url])).await;
    browser.open(&blind.url).await;
    browser.screenshot("loading").await;
    browser.wait_for_text("Jetbox could not be read").await;
    look(&browser, "error").await;
    browser.quit().await;
}
