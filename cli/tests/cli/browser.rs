//! Changing things from the dashboard, in a real browser. A change touches exactly what was shown, finishes or says how
//! far it got, and is on record.

use jetbox_testkit::eventually;

use crate::jobs::holding;
use crate::served::Served;
use crate::viewer::{CHANGES, FLAGS, Viewer};
use crate::webdriver::ENTER;

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn a_discard_names_what_it_will_touch_and_touches_only_that() {
    let viewer = Viewer::start(FLAGS).await;
    let Viewer { world, browser, .. } = &viewer;
    for (id, field) in [("dead1", "reject"), ("dead2", "reject"), ("chosen1", "postpone"), ("chosen2", "postpone")] {
        world.enqueue(id, &format!(r#"{{"{field}": "the ledger is busy"}}"#)).await;
    }
    world.points.wait_for("select count(*), sum(attempts) from inbox.parked", "4|6").await;
    viewer.open("/dead?retrying=true", "4 failed messages").await;
    let card = "section:has(form[action*=retrying])";

    // Enter in the reason field presses the first button, which is the one that can be undone.
    browser.tab_to("Reason").await;
    browser.press(&format!("junk{ENTER}")).await;
    browser.wait_for_text("Retry 4 messages?").await;
    browser.click("main", "Cancel").await;
    browser.tab_to("Retry all 2").await;
    viewer.submit(card, "Discard all 2").await;
    for text in [
        "Discard 2 messages?",
        "junk data",
        "2 retrying messages of consumer points",
        "on orders",
        "the ledger is busy",
    ] {
        browser.wait_for_text(text).await;
    }
    let mut named: Vec<_> = viewer.text_of("td:first-child").await.split('|').map(str::to_owned).collect();
    named.sort();
    assert_eq!((named.join(" "), world.points.number(CHANGES).await), ("chosen1 chosen2".to_owned(), 0));

    // While the page is open, the chosen ones fail again, and another one joins them.
    world.enqueue("newcomer", r#"{"postpone": "the ledger is busy"}"#).await;
    world
        .points
        .run("select inbox.retry('points', 'orders', 'chosen' || n, 'kim', 'x') from generate_series(1, 2) n")
        .await;
    world.points.wait_for("select count(*), sum(attempts) from inbox.parked", "5|9").await;
    browser.click("main", "Discard 2 messages").await;
    browser.wait_for_text("Discarded 2 messages").await;
    let discarded = "select string_agg(message_id, ' ' order by message_id) from inbox.outcome";
    assert_eq!(world.points.rows(discarded).await, "chosen1 chosen2");
    browser.click("header", "History").await;
    browser.wait_for_text("discard 2 messages of consumer points of queue orders").await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn causes_are_told_apart_and_every_message_can_be_reached_and_a_long_discard_finishes() {
    let mut viewer = Viewer::start(FLAGS).await;
    let error = "case when n <= 500 then 'account ' || n || ' is closed'
        when n <= 502 then 'violates ledger_check' || n - 500 when n = 503 then 'HTTP 400' when n = 504 then 'HTTP 422'
        else 'cause ' || translate(n::text, '0123456789', 'abcdefghij') end";
    viewer.kill(710, error).await;
    let Viewer { world, browser, .. } = &viewer;
    viewer.open("/dead", "710 failed messages with 211 causes").await;
    let mut causes = viewer.text_of("pre").await;
    browser.click(".pager", "Next").await;
    browser.wait_for_text("Page 2 of 2").await;
    causes = format!("|{causes}|{}|", viewer.text_of("pre").await);
    assert!(causes.matches('|').count() == 212 && !causes.contains('#'), "{causes}");
    assert!(["ledger_check1|", "ledger_check2|", "|HTTP 400|", "|HTTP 422|"].iter().all(|one| causes.contains(one)));

    browser.tab_to("Error contains").await;
    browser.press(&format!(" Is Closed{ENTER}")).await;
    browser.wait_for_text("500 failed messages with 1 cause").await;
    browser.click("main", "and 495 more").await;
    let mut seen = std::collections::HashSet::new();
    for page in 1..=3 {
        browser.wait_for_text(&format!("Page {page} of 3")).await;
        seen.extend(viewer.text_of("td:first-child").await.split('|').map(str::to_owned));
        browser.click(".pager", if page < 3 { "Next" } else { "Previous" }).await;
    }
    assert_eq!(seen.len(), 500);

    // Keep the 92nd message locked until the viewer has left, so that the change is still running then.
    let claim = "select inbox.claim(consumer_id, 'processed', 0, message_id, null, null, null, null, now(), now(), 1, null, null)
        from (select * from inbox.parked where last_error like 'account%' order by arrival offset 91 limit 1) p";
    let busy = holding(&world.points, claim).await;
    browser.wait_for_text("Page 2 of 3").await;
    viewer.submit("main", "Discard all 500").await;
    browser.click("main", "Discard 500 messages").await;
    browser.wait_for_text("91 of 500 so far").await;
    browser.click("header", "Overview").await;
    browser.wait_for_text("Discard 500 messages: 91 so far").await;
    busy.rollback().await.unwrap();
    browser.wait_for_text("Discarded 500 messages").await;
    assert_eq!(world.points.number("select count(*) from inbox.parked").await, 210);
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn a_change_that_fails_gives_its_cause_and_a_way_on_and_a_payload_can_be_corrected() {
    let mut viewer = Viewer::start(FLAGS).await;
    viewer.kill(1, "'no'").await;
    let message = "/dead/message?queue=orders&consumer=points&id=m1";
    viewer.open(message, "Correct the payload").await;
    viewer.served.process.kill();
    viewer.served.process.restart();
    viewer.served.wait_for("/dead", "1 dead letter").await;
    let Viewer { world, browser, .. } = &viewer;
    viewer.submit("main", "Retry").await;
    browser.wait_for_text("Nothing was changed").await;
    browser.wait_for_text("has been restarted").await;
    browser.click("main", "Go back to try again").await;
    browser.wait_for_text("Correct the payload").await;

    let mut command = world.command(&format!("dashboard {FLAGS}"));
    command.env("JETBOX_INBOX_URL", format!("postgres://on_call:pw@127.0.0.1:{}/points", world.postgres.port()));
    let powerless = Served::run(command).await;
    powerless.wait_for(message, "Correct the payload").await;
    browser.open(&format!("{}{message}", powerless.url)).await;
    viewer.submit("main", "Retry").await;
    for text in ["Retry 1 message failed", "nothing was changed", "permission denied", "Go back to try again"] {
        browser.wait_for_text(text).await;
    }
    assert_eq!(browser.evaluate("document.querySelector('main').hasAttribute('data-live')").await, false);

    for (payload, answer) in [("{oops", "the payload is not JSON"), (r#"{"amount": "<b>5</b>"}"#, "It would run with")]
    {
        viewer.open(message, "Correct the payload").await;
        viewer.type_payload(payload).await;
        viewer.submit("main", "Retry").await;
        browser.wait_for_text(answer).await;
    }
    assert_eq!(world.points.number(CHANGES).await, 0);
    browser.click("main", "Retry with this payload").await;
    browser.click("main .notice", "m1").await;
    browser.wait_for_text("Done: 1 message processed").await;
    assert_eq!(viewer.text_of("pre").await, r#"{"reject": 5}|{"amount": "<b>5</b>"}"#);
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn a_trace_tells_the_three_facts_apart_and_stays_fresh_without_moving_the_focus() {
    let mut viewer = Viewer::start(FLAGS).await;
    viewer.kill(1, "'no'").await;
    let reason = "because ".repeat(40) + "of this";
    viewer.world.jetbox(&format!("dlq retry m1 --payload {{}} --reason '{reason}'")).await.says(0, &[]);
    viewer.open("/trace?id=m1", "Done").await;
    viewer.browser.wait_for_text(&reason).await;
    let looks = "[...document.querySelectorAll('.timeline li')].map(step => [step.firstChild.innerText,
        ['backgroundColor', 'borderRadius', 'clipPath'].map(key => getComputedStyle(step, '::before')[key]).join()])";
    let mut all: Vec<(String, String)> = serde_json::from_value(viewer.browser.evaluate(looks).await).unwrap();

    viewer.open("/", "no, pause").await;
    viewer.browser.click("main", "no, pause").await;
    viewer.browser.wait_for_text("A pause stops only this consumer").await;
    viewer.submit("main", "Pause").await;
    viewer.browser.wait_for_text("Paused consumer points of queue orders").await;
    viewer.world.enqueue("x.1", "{}").await;
    viewer.world.wait_until_published().await;
    viewer.running.pop().unwrap().stop().await;
    let Viewer { world, browser, .. } = &viewer;
    world.enqueue("x.2", "{}").await;
    viewer.open("/trace?id=ord-x", "x.2").await;
    all.extend(serde_json::from_value::<Vec<_>>(browser.evaluate(looks).await).unwrap());
    let look =
        |name| all.iter().find(|(step, _)| step == name).unwrap_or_else(|| panic!("no {name} in {all:?}")).1.clone();
    let facts = ["published", "delivered", "processed"].map(look);
    assert_eq!(std::collections::HashSet::<_>::from_iter(&facts).len(), 3, "{facts:?}");
    assert!(!facts.contains(&look("not published")) && !facts.contains(&look("not delivered")));

    // A message that is older than the others adds links before the one that has the focus.
    browser.tab_to("x.2").await;
    world.enqueue("x.0", "{}").await;
    world.shop.run("update outbox.message set enqueued_at = now() - interval '1h' where message_id = 'x.0'").await;
    eventually(true, async || viewer.text_of(".card header").await.split('|').next().unwrap().contains("x.0")).await;
    assert_eq!(browser.evaluate("document.activeElement.textContent").await, "x.2");

    browser.press("/").await;
    world.enqueue("x.3", "{}").await;
    browser.wait_for_text("x.3").await;
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))").await;
    browser.wait_for_text("Updates are paused").await;
    world.enqueue("x.4", "{}").await;
    browser.evaluate("getSelection().empty()").await;
    browser.wait_for_text("x.4").await;

    viewer.open("/consumer?queue=orders&name=points", "is paused").await;
    viewer.submit("main", "Resume").await;
    world.wait_for_effects(2).await;
    viewer.open("/trace?id=ord-x", "Stuck").await;
    let (_relay, busy) = (world.relay(), holding(&world.points, "lock effect").await);
    browser.wait_for_text("not processed").await;
    assert!(viewer.text_of(".legs strong").await.contains("delivered|not processed"));
    busy.rollback().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn the_headline_names_the_cause_of_many_problems_and_every_mismatch_can_be_reached() {
    let sides =
        "--expected 'select n, n * 10 from generate_series(101, 250) n' --actual 'select 101, 7' --recheck-after 0s";
    let mut viewer = Viewer::start(&format!("{FLAGS} {sides}")).await;
    viewer.world.shop.run("select outbox.create_queue('q' || n, 1) from generate_series(1, 29) n").await;
    viewer
        .world
        .shop
        .wait_for("select count(generation), count(leader) from outbox.relay_state where not repairing", "30|30")
        .await;
    viewer.running.pop().unwrap().stop().await;
    let browser = &viewer.browser;
    viewer.open("/", "and 29 more").await;
    // The queues and the business result are sampled apart.
    let headline = "2 problems to look at: no relay leads this queue";
    browser.wait_for_text(headline).await;
    browser.emulate(1280, "light").await;
    browser.screenshot("many-queues").await;
    assert!(viewer.text_of("h1").await.starts_with(headline));
    let target = browser.evaluate("document.querySelector(document.querySelector('h1 a').hash).innerText").await;
    assert!(target.as_str().unwrap().contains("start jetbox-relay"));
    assert!(browser.evaluate("document.body.scrollHeight").await.as_u64().unwrap() < 2000);
    browser.click("table", "q17").await;
    eventually("q17|Business result", async || viewer.text_of("h2").await).await;

    browser.click("main", "Show them").await;
    browser.wait_for_text("Page 1 of 2").await;
    assert!(viewer.text_of("td").await.starts_with("101|different|1010|7|102|missing|1020|no row"));
    browser.click(".pager", "Next").await;
    browser.wait_for_text("Page 2 of 2").await;
    assert!(viewer.text_of("td").await.ends_with("250|missing|2500|no row"));
}
