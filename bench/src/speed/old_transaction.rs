//! The path beside an old transaction, such as a dump's, which keeps PostgreSQL from cleaning up deleted and updated rows.

use std::time::Duration;

use futures_util::future::join_all;
use jetbox_testkit::{Database, Nats};

use super::consumer::check_effects;
use super::figures::Figures;
use super::figures::Target::{AtLeast, AtMost};
use super::stack::Stack;
use super::traffic::{Backlog, MESSAGES_A_TRANSACTION};
use super::{Flags, lab};

const RETRIES: &str = "--fail-one-in=100";

/// Works off one aggregate's held messages with and without an old transaction, at the same time.
pub(super) async fn held(flags: &Flags, figures: &mut Figures) {
    let messages = flags.count(100_000);
    figures.heading(format!("Working off {messages} held messages of one aggregate"));
    let (server, nats) = (lab::postgres().await, [Nats::start().await]);
    let outbox = lab::outbox(&server, "shop", "").await;
    let inboxes = [lab::inbox(&server, "alone").await, lab::inbox(&server, "beside").await];
    let _relay = lab::relay(&outbox, &nats);
    let _consumers = inboxes.each_ref().map(|inbox| lab::consumer(inbox, &nats, &["--reject=0"]));
    Backlog { aggregates: 1, ..Backlog::of(messages) }.write(&outbox).await;
    for inbox in &inboxes {
        reach(inbox, "select count(*) from inbox.parked", messages).await;
    }
    let _old = lab::old_transaction(&inboxes[1]).await;
    let work_off = async |inbox: &Database| {
        inbox
            .run("select inbox.retry('points', 'orders', message_id, 'bench', 'bench') from inbox.parked where dead")
            .await;
        reach(inbox, "select coalesce(max(id), 0) from effect", messages).await;
        check_effects(inbox, messages).await
    };
    let rates = join_all(inboxes.iter().map(work_off)).await;
    figures.note("alone, and beside an old transaction", format!("{:.0} and {:.0} messages/s", rates[0], rates[1]));
    figures.judge("beside an old transaction / alone", rates[1] / rates[0], AtLeast(0.5));
}

/// Waits until a count has reached the goal, for as long as it keeps rising.
async fn reach(database: &Database, count: &str, goal: i64) {
    let (mut last, mut still_for) = (0, 0);
    while last < goal {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let now = database.number(count).await;
        (last, still_for) = (now, if now > last { 0 } else { still_for + 1 });
        assert!(still_for < 60, "it has stalled at {last} of {goal}");
    }
}

/// Counts the buffers that each database reads for a message, with all that runs in the background.
pub(super) async fn buffers(flags: &Flags, figures: &mut Figures) {
    let (minute, pause) = (flags.seconds(60), Duration::from_millis(25));
    figures.heading("40 messages a second with 1% retries, beside an old transaction in each database");
    let (server, nats) = (lab::postgres().await, [Nats::start().await]);
    let outbox = lab::outbox(&server, "shop", ", outbox_retention => '1 s', stream_retention => '3 s'").await;
    let (inbox, observer) = (lab::inbox(&server, "points").await, server.database("observer").await);
    let _programs = [lab::relay(&outbox, &nats), lab::consumer(&inbox, &nats, &[RETRIES, "--retention=1s"])];
    lab::wait_until_reading(&inbox).await;

    let (mut ticks, mut written, mut samples) = (tokio::time::interval(pause), 0, [const { Vec::new() }; 2]);
    let (mut writer, mut _old) = (outbox.pool().acquire().await.unwrap(), Vec::new());
    // The first minute is a warm-up, without the old transactions.
    for number in 0..5 {
        if number == 1 {
            _old = vec![lab::old_transaction(&outbox).await, lab::old_transaction(&inbox).await];
        }
        let (before, messages) = (buffers_read(&observer).await, minute.div_duration_f64(pause) as i64);
        for n in written..written + messages {
            ticks.tick().await;
            sqlx::query("select emit('orders', $1, $1, 150)").bind(n).execute(&mut *writer).await.unwrap();
        }
        written += messages;
        for ((series, after), before) in samples.iter_mut().zip(buffers_read(&observer).await).zip(before) {
            series.extend((number > 0).then_some((after - before) as f64 / messages as f64));
        }
    }
    check_effects(&inbox, written).await;
    for (name, series) in ["outbox", "inbox"].into_iter().zip(samples) {
        figures.note(&format!("{name}, buffers a message in each minute"), format!("{series:.1?}"));
        figures.judge(&format!("{name}, the fourth minute / the first"), series[3] / series[0], AtMost(1.2));
    }
}

async fn buffers_read(observer: &Database) -> [i64; 2] {
    let of = |name| format!("select blks_hit + blks_read from pg_stat_database where datname = '{name}'");
    [observer.number(&of("shop")).await, observer.number(&of("points")).await]
}

pub(super) async fn hour(flags: &Flags, figures: &mut Figures) {
    figures.heading("An hour at full speed with 1% retries, beside an old transaction in each database");
    let stack = Stack::start(Some(&[RETRIES]), Duration::ZERO).await;
    let _old = [lab::old_transaction(&stack.outbox).await, lab::old_transaction(&stack.inbox).await];
    let mut rates = Vec::new();
    let each = |rate| {
        rates.push(rate);
        figures.note(&format!("minute {}", rates.len()), format!("{rate:.0} messages/s"));
    };
    stack.sustain(MESSAGES_A_TRANSACTION, &[flags.seconds(60); 60], each).await;
    stack.check().await;
    figures.judge("the last minute / the first", rates[59] / rates[0], AtLeast(0.5));
}
