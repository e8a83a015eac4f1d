//! Dead letters in a real browser: a change is for what a filter shows, and holds only for the state that it showed.

use jetbox_consumer::INBOX;

use crate::served::Served;
use crate::viewer::{CHANGES, FLAGS, Viewer};

const FIRST: &str = "/dead/message?queue=orders&consumer=points&id=m1";
const LEFT: &str = "select string_agg(message_id, ' ' order by message_id) from inbox.parked";

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn one_action_takes_all_that_a_filter_shows_and_is_one_row_in_a_history_that_can_be_searched() {
    let mut viewer = Viewer::start(FLAGS).await;
    let error = r#"case when n <= 200 then 'missing field `amount` at line 1 column ' || n
        when n <= 400 then 'HTTP 422: {"detail":[{"type":"missing","input":{"name":"' || translate(n::text, '0123456789', 'abcdefghij') || '"}}]}'
        else 'closed' end"#;
    viewer.kill(402, error).await;
    viewer.open("/dead?error=missing", "400 failed messages with 2 causes").await;
    viewer.submit("main", "Discard all 400 that match").await;
    viewer.sees(&["Discard 400 messages?", "They have 400 different errors"]).await;
    viewer.browser.click("main", "Discard 400 messages").await;
    viewer.sees(&["Discarded 400 messages"]).await;
    assert_eq!(viewer.world.points.rows(LEFT).await, "m401 m402");

    let correct = format!(r#"dlq retry m401 --payload '{{"pad": "{}"}}' --actor kim --reason typo"#, "x".repeat(1000));
    viewer.world.jetbox(&correct).await.says(0, &[]);
    viewer.open("/history", "typo").await;
    assert_eq!(viewer.text_of("td strong").await, "correct|discard");
    viewer.sees(&["discard 400 messages of consumer points", "and 395 more"]).await;
    viewer.browser.emulate(1280, "light").await;
    viewer.browser.screenshot("history").await;
    assert!(viewer.browser.evaluate("document.querySelector('table').offsetHeight").await.as_u64().unwrap() < 300);
    for (search, rows) in [("m17", "discard"), ("KIM", "correct"), ("discard", "discard"), ("nobody", "")] {
        viewer.open(&format!("/history?search={search}"), "History").await;
        assert_eq!(viewer.text_of("td strong").await, rows);
    }
    viewer.sees(&["No change matches"]).await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn a_confirmation_shows_each_distinct_error_and_lets_one_be_left_out() {
    let mut viewer = Viewer::start(FLAGS).await;
    let error = r"'the provider says ' || (array['21211', '21211', '21610', E'1\nno funds', E'1\nstolen card'])[n]";
    viewer.kill(5, error).await;
    viewer.open("/dead", "5 failed messages with 1 cause").await;
    viewer.submit("main", "Discard all 5").await;
    viewer.sees(&["4 different errors", "21211", "21610", "no funds", "stolen card"]).await;
    viewer.browser.emulate(1280, "light").await;
    viewer.browser.screenshot("errors").await;
    let unwanted = "[...document.querySelectorAll('.error')].filter(one => /21610|stolen/.test(one.innerText))";
    viewer.browser.evaluate(&format!("{unwanted}.forEach(one => one.querySelector('label').click())")).await;
    viewer.browser.click("main", "Discard 5 messages").await;
    viewer.sees(&["Discarded 3 messages, and left out 2"]).await;
    assert_eq!(viewer.world.points.rows(LEFT).await, "m3 m5");
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn an_empty_list_says_why_it_is_empty_and_a_wrong_address_what_is_wrong() {
    let viewer = Viewer::start(FLAGS).await;
    viewer.open("/dead", "No dead letters").await;
    viewer.world.enqueue("failing", r#"{"postpone": "busy"}"#).await;
    viewer.world.enqueue_many("held", 25, "'ord-failing'").await;
    viewer.open("/dead", "None is dead, but 1 message is failing").await;
    viewer.browser.click("main", "Show them too").await;
    viewer.sees(&["1 retrying message"]).await;
    viewer.world.points.wait_for("select count(*) from inbox.parked", "26").await;
    for (path, status, text) in [
        ("/dead?type=Other", 200, "Nothing matches this filter"),
        ("/dead?queue=odrers", 404, r#"there is no queue "odrers"; this database has ["orders"]"#),
        ("/consumer?queue=orders&name=pionts", 404, r#"has no consumer "pionts""#),
        ("/dead?retrying=1&page=9", 200, "1 retrying message"),
        ("/dead?retrying=on&page=last", 200, "1 retrying message"),
        ("/history?until=soon", 400, "2026-06-30"),
        ("/dead/change", 405, "only for a form"),
        ("/dead/message?id=failing", 200, "and 5 more"),
    ] {
        assert_eq!(crate::served::answer(viewer.served.get(path)).await.0, status, "{path}");
        viewer.open(path, "Jetbox").await;
        viewer.sees(&[text]).await;
        let page = viewer.text_of("main").await;
        assert!(!page.contains("Page 9") && !page.contains("deserialize"), "{page}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn a_discard_is_refused_if_another_has_corrected_the_message_since_or_its_error_has_changed() {
    let mut viewer = Viewer::start(FLAGS).await;
    viewer.kill(3, "'no'").await;
    let Viewer { world, browser, .. } = &viewer;
    // The first correction fails in its turn, and the second succeeds.
    for (id, payload, then) in [("m1", r#"{"reject": 6}"#, "dead"), ("m2", "{}", "processed")] {
        viewer.open(&FIRST.replace("m1", id), "Correct the payload").await;
        viewer.submit("main", "Discard").await;
        viewer.sees(&["Discard 1 message?"]).await;
        world.jetbox(&format!("dlq retry {id} --payload '{payload}' --actor kim --reason fixed")).await.says(0, &[]);
        world
            .points
            .wait_for(&format!("select status from inbox.message_status where message_id = '{id}'"), then)
            .await;
        browser.click("main", "Discard 1 message").await;
        viewer
            .sees(&[
                "nothing was changed",
                &format!("kim has changed message {id} since it was shown (correct: fixed)"),
            ])
            .await;
    }
    // A change from a page that was opened before the correction is refused too.
    viewer.open(FIRST, "Correct the payload").await;
    world.jetbox(r#"dlq retry m1 --payload '{"reject": 7}' --actor lee --reason again"#).await.says(0, &[]);
    viewer.submit("main", "Discard").await;
    viewer.sees(&["Nothing was changed", "lee has changed message m1"]).await;

    viewer.open(&FIRST.replace("m1", "m3"), "Correct the payload").await;
    viewer.submit("main", "Discard").await;
    viewer.sees(&["Discard 1 message?"]).await;
    world.points.run("update inbox.parked set last_error = 'another' where message_id = 'm3'").await;
    browser.click("main", "Discard 1 message").await;
    viewer.sees(&["message m3 now has another error: another"]).await;
    assert_eq!(world.points.rows(LEFT).await, "m1 m3");

    // A correction that comes between the look at the message and its discard.
    let late = "select inbox.resolve_shown('discard', 'points', 'orders', '{m1}', '{0}', 'sam', 'junk')";
    assert!(world.points.refusal(late).await.contains("has corrected message m1"));
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn a_retry_changes_one_of_two_databases_dead_letters_with_the_same_names_and_a_double_click_does_so_once() {
    let mut viewer = Viewer::start(FLAGS).await;
    let other = viewer.world.postgres.database("other").await;
    INBOX.migrate(other.pool()).await.unwrap();
    let _namesake = viewer.world.run_on(viewer.world.points(), &other);
    viewer.kill(1, "'no'").await;
    other.wait_for("select count(*) from inbox.parked where dead", "1").await;
    let mut command = viewer.world.command(&format!("dashboard {FLAGS}"));
    command.env("JETBOX_INBOX_URL", format!("{} {}", viewer.world.points.url(), other.url()));
    viewer.served = Served::run(command).await;

    viewer.open("/trace?id=m1", "Stuck").await;
    viewer.browser.click(r#".legs div:has([href*="2Fpoints"])"#, "Inspect, retry or discard").await;
    viewer.sees(&["Correct the payload", "/points"]).await;
    let twice = "(async form => {
        form.reason.value = 'again';
        const send = () => fetch(form.getAttribute('action'), {method: 'POST', body: new URLSearchParams([...new FormData(form), ['action', 'retry']])});
        const [one, other] = await Promise.all([send(), send()]);
        return one.url == other.url && one.url == (await send()).url && one.ok
    })(document.querySelector('form.change'))";
    assert_eq!(viewer.browser.evaluate(twice).await, true);
    viewer.world.points.wait_for(CHANGES, "1").await;
    assert_eq!(other.number(CHANGES).await, 0);

    let both = format!("--inbox-url {} --inbox-url {}", viewer.world.points.url(), other.url());
    viewer.world.points.wait_for("select dead from inbox.parked", "t").await;
    let shown = viewer.world.jetbox(&format!("dlq show m1 {both}")).await;
    viewer.world.jetbox(&format!("{} {both}", shown.next())).await.says(0, &["Retried 1 message"]);
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn an_edited_payload_outlasts_a_typo_and_a_large_one_gets_the_command_to_use() {
    let mut viewer = Viewer::start(FLAGS).await;
    viewer.kill(2, "'no'").await;
    viewer.open(FIRST, "Correct the payload").await;
    viewer.type_payload(r#"{"amount": 5,}"#).await;
    viewer.submit("main", "Retry").await;
    viewer.sees(&["the payload is not JSON"]).await;
    let typed = "document.querySelector('textarea').value + document.querySelector('[name=reason]').value";
    assert_eq!(viewer.browser.evaluate(typed).await, r#"{"amount": 5,}junk data"#);
    viewer.type_payload(r#"{"amount": 5}"#).await;
    viewer.browser.click("main", "Retry").await;
    viewer.sees(&["It would run with"]).await;
    assert_eq!(viewer.world.points.number(CHANGES).await, 0);

    let pad = r#"convert_to(replace(convert_from(body, 'UTF8'), '"reject"', '"pad": "' || repeat('x', 26000) || '", "reject"'), 'UTF8')"#;
    viewer.world.points.run(&format!("update inbox.parked set body = {pad}")).await;
    viewer.open(&FIRST.replace("m1", "m2"), "too large to edit").await;
    viewer.sees(&["jetbox dlq retry --queue orders --consumer points --payload @FILE m2"]).await;
}
