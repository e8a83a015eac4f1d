//! `--pipe`, with the test in the place of a library.

use std::os::fd::OwnedFd;
use std::process::{Child, Stdio};

use jetbox_testkit::{eventually, in_time};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use sqlx::{Executor, PgTransaction};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::world::World;

struct Engine {
    child: Child,
    pipe: BufReader<UnixStream>,
}

impl Engine {
    async fn start(world: &World, flags: &str, first_line: &Value) -> Self {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        let mut command = world.consumer_command("sidecar", &format!("--pipe --lease 2s {flags}"));
        command.stdin(OwnedFd::from(theirs.try_clone().unwrap())).stdout(OwnedFd::from(theirs));
        command.stderr(Stdio::null());
        ours.set_nonblocking(true).unwrap();
        let mut engine =
            Self { child: command.spawn().unwrap(), pipe: BufReader::new(UnixStream::from_std(ours).unwrap()) };
        // An engine that has refused its flags may be gone already.
        let _ = engine.pipe.write_all(format!("{first_line}\n").as_bytes()).await;
        engine
    }

    async fn send(&mut self, frame: Value) {
        self.pipe.write_all(format!("{frame}\n").as_bytes()).await.unwrap();
    }

    async fn next(&mut self) -> Value {
        let mut line = String::new();
        in_time(self.pipe.read_line(&mut line)).await.unwrap();
        serde_json::from_str(&line).unwrap()
    }

    async fn exit_code(&mut self) -> Option<i32> {
        eventually(true, async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap().code()
    }

    /// Does what a library does for a handler that succeeds.
    async fn handle(&mut self, world: &World, turn: &Value) {
        commit(work(world, turn).await).await;
        self.send(json!({"turn": turn["turn"], "result": "done"})).await;
    }

    /// Runs turns until `count` messages have succeeded, and returns them. `failure` gives the answer for a turn that is to fail.
    async fn serve(
        &mut self,
        world: &World,
        count: usize,
        mut failure: impl FnMut(&Value) -> Option<Value>,
    ) -> Vec<Value> {
        let (mut turns, mut handled) = (Vec::new(), 0);
        while handled < count {
            let turn = self.next().await;
            match failure(&turn) {
                Some(mut answer) => {
                    answer["turn"] = turn["turn"].clone();
                    self.send(answer).await;
                }
                // On a busy machine a group can pass its time limit, and is then cancelled and sent again.
                None if turn["cancel"].is_u64() => {}
                None => {
                    self.handle(world, &turn).await;
                    handled += numbers(&turn).len();
                }
            }
            turns.push(turn);
        }
        turns
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A first line with one handler of `Counted`, which has these settings too.
fn setup(settings: Value) -> Value {
    let event = json!({"eventType": "Counted", "eventVersion": 1, "schema": {"type": "integer"}});
    let mut handler = json!({"name": "Counted v1", "events": [event], "ack": "after-commit"});
    handler.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    json!({"protocol": 1, "handlers": [handler], "ignores": ["Noise"]})
}

fn messages(turn: &Value) -> &[Value] {
    turn["messages"].as_array().map_or(&[], Vec::as_slice)
}

fn numbers(turn: &Value) -> Vec<i64> {
    messages(turn).iter().map(|message| message["envelope"]["payload"].as_i64().unwrap()).collect()
}

async fn claim(world: &World, turn: &Value) -> (PgTransaction<'static>, bool) {
    let mut tx = world.app_db.pool().begin().await.unwrap();
    let tokens: Vec<_> = messages(turn).iter().map(|message| message["token"].as_str()).collect();
    let claim = sqlx::query_scalar("select inbox.claim_deliveries($1)").bind(tokens);
    let is_claimed = claim.fetch_one(&mut *tx).await.unwrap();
    (tx, is_claimed)
}

/// Claims the turn's messages and writes their effects, in a transaction that is still open.
async fn work(world: &World, turn: &Value) -> PgTransaction<'static> {
    let (mut tx, is_claimed) = claim(world, turn).await;
    assert!(is_claimed);
    let aggregates: Vec<_> = messages(turn).iter().map(|message| message["envelope"]["aggregateId"].as_str()).collect();
    let effects = sqlx::query("insert into effect (aggregate, number) select * from unnest($1::text[], $2::bigint[])");
    effects.bind(aggregates).bind(numbers(turn)).execute(&mut *tx).await.unwrap();
    tx
}

async fn commit(mut tx: PgTransaction<'_>) {
    tx.execute("close jetbox_claimed").await.unwrap();
    tx.commit().await.unwrap();
}

#[tokio::test]
async fn a_bad_first_line_flag_or_answer_is_named_in_an_error_frame() {
    let world = World::start().await;
    for (flags, first_line, code, cause) in [
        ("", json!("hello"), 1, "does not describe the handlers"),
        ("", json!({"protocol": 2}), 1, "speaks protocol 2"),
        ("", json!({"protocol": 1, "handlers": []}), 1, "at least one handler"),
        ("", setup(json!({"ack": "later"})), 1, "unknown variant `later`"),
        ("", setup(json!({"timeoutSeconds": -1})), 1, "negative"),
        ("", setup(json!({"ack": "after-call", "batch": 2})), 1, "a batch is for handlers that run in a transaction"),
        ("", setup(json!({"batch": 2, "group": 2})), 1, "group commit is for handlers that take one message"),
        ("--start tomorrow", setup(json!({})), 2, "give beginning, now or a time"),
    ] {
        let mut engine = Engine::start(&world, flags, &first_line).await;
        let frame = engine.next().await;
        assert!(frame["error"].as_str().unwrap().contains(cause), "{cause}: {frame}");
        assert_eq!(engine.exit_code().await, Some(code));
    }
    let mut engine = Engine::start(&world, "", &setup(json!({}))).await;
    engine.send(json!({"turn": 1})).await;
    assert!(engine.next().await["error"].as_str().unwrap().contains("needs a turn and a result"));
}

#[tokio::test]
async fn once_a_claim_commits_only_after_it_is_confirmed_in_its_own_transaction() {
    let world = World::start().await;
    world.enqueue(1..=3, "n").await;
    let mut engine = Engine::start(&world, "--timeout 1h", &setup(json!({}))).await;
    let turns = [engine.next().await, engine.next().await, engine.next().await];

    let early = work(&world, &turns[0]).await.commit().await.unwrap_err();
    assert!(early.to_string().contains("a handler cannot commit"), "{early}");
    for (mistake, error) in [("rollback and chain", "does not exist"), ("select 1 / 0", "is aborted")] {
        let mut tx = work(&world, &turns[0]).await;
        let _ = tx.execute(mistake).await;
        let refusal = tx.execute("close jetbox_claimed").await.unwrap_err();
        assert!(refusal.to_string().contains(error), "{refusal}");
        tx.rollback().await.unwrap();
    }
    let forged = world.app_db.refusal("select inbox.claim_deliveries('{forged}')").await;
    assert!(forged.contains("no delivery token of database points"), "{forged}");
    assert_eq!(world.db.number("select count(*) from inbox.outcome").await, 0);

    let mut tx = work(&world, &turns[0]).await;
    tx.execute("set constraints all immediate").await.unwrap();
    commit(tx).await;
    // One of these tokens is used, so the other must not take effect either.
    let (tx, is_claimed) =
        claim(&world, &json!({"messages": [turns[0]["messages"][0], turns[1]["messages"][0]]})).await;
    assert!(!is_claimed && tx.commit().await.is_err());
    let (tx, is_claimed) = claim(&world, &turns[0]).await;
    assert!(!is_claimed && tx.commit().await.is_err());
    for turn in &turns[1..] {
        engine.handle(&world, turn).await;
    }
    world.wait_for_each_once_in_order(3).await;
}

#[tokio::test]
async fn isolation_only_the_bad_message_of_a_group_or_a_batch_spends_attempts() {
    for kind in ["group", "batch"] {
        let world = World::start().await;
        world.enqueue(1..=200, "n % 10").await;
        let first_line = setup(json!({kind: 8, "attempts": 2}));
        let mut engine = Engine::start(&world, "--concurrency 1 --order past-dead-letters", &first_line).await;
        let turns = engine.serve(&world, 199, |turn| {
            let at = numbers(turn).iter().position(|number| *number == 150)?;
            Some(json!({"result": "retry", "error": "no ledger", "at": (kind == "group").then_some(at)}))
        });
        let turns = turns.await;
        assert!(turns.iter().any(|turn| numbers(turn).len() > 1 && numbers(turn).contains(&150)), "{kind}");
        assert!(turns.iter().all(|turn| numbers(turn).len() <= 8));
        world.wait_for_each_once_in_order(199).await;
        let attempts = "select message_id, count(*), min(error) from inbox.attempt group by 1";
        assert_eq!(world.db.rows(attempts).await, "m150|2|no ledger");
    }
}

#[tokio::test]
async fn progress_a_turn_that_times_out_is_cancelled_and_its_claim_is_ended() {
    let world = World::start().await;
    world.enqueue(1..=1, "n").await;
    let mut engine = Engine::start(&world, "", &setup(json!({"timeoutSeconds": 2}))).await;
    let turn = engine.next().await;
    let mut tx = work(&world, &turn).await;
    assert!(in_time(tx.execute("select pg_sleep(3600)")).await.is_err());
    assert_eq!(engine.next().await, json!({"cancel": turn["turn"]}));
    engine.send(json!({"turn": turn["turn"], "result": "done"})).await;

    // None of these is the message's fault.
    for result in ["unavailable", "unknown", "unclaimed"] {
        let turn = engine.next().await;
        assert_eq!(turn["messages"][0]["attempt"], 2);
        engine.send(json!({"turn": turn["turn"], "result": result, "error": "no connection"})).await;
    }
    engine.serve(&world, 1, |_| None).await;
    world.wait_for_each_once_in_order(1).await;
    let errors = "select error from inbox.attempt where error is not null";
    assert_eq!(world.db.rows(errors).await, "the handler timed out after 2s");
}

#[tokio::test]
async fn messages_go_to_handlers_by_type_and_version_and_the_contract_is_recorded() {
    let (world, mut first_line) = (World::start().await, setup(json!({"ack": "after-call"})));
    let mailed = json!({"name": "mail", "events": [{"eventType": "Mailed", "eventVersion": 2}], "ack": "before-call"});
    first_line["handlers"].as_array_mut().unwrap().push(mailed);
    let enqueue = "select outbox.enqueue('orders', type, 'Order', n::text, n::text, version, 'm' || n)
        from (values (1, 'Counted', 1), (2, 'Mailed', 2), (3, 'Mailed', 1), (4, 'Noise', 1)) m (n, type, version)";
    world.shop.run(enqueue).await;
    let mut engine = Engine::start(&world, "", &first_line).await;
    for _ in 0..2 {
        let turn = engine.next().await;
        let (message, number) = (&turn["messages"][0], numbers(&turn)[0]);
        assert_eq!((&turn["handler"], &message["token"]), (&json!(number - 1), &Value::Null));
        assert_eq!(message["idempotencyKey"], format!("points:orders:m{number}"));
        engine.send(json!({"turn": turn["turn"], "result": if number == 1 { "done" } else { "retry" }})).await;
    }
    world.wait_for_each("m1 processed, m2 dead, m3 retrying, m4 ignored").await;
    let recorded = "select contract #>> '{events,0,schema,type}', contract #>> '{ignores,0}' from inbox.consumer";
    assert_eq!(world.db.rows(recorded).await, "integer|Noise");
}

#[tokio::test]
async fn a_stop_waits_for_open_turns_and_hands_over_and_a_signal_does_nothing() {
    let world = World::start().await;
    world.enqueue(1..=3, "'one'").await;
    let mut engine = Engine::start(&world, "--timeout 1h", &setup(json!({}))).await;
    let turn = engine.next().await;
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        kill(Pid::from_raw(engine.child.id().cast_signed()), signal).unwrap();
    }
    engine.handle(&world, &turn).await;
    let turn = engine.next().await;
    engine.send(json!({"stop": true})).await;
    world.db.wait_for("select leaving from inbox.instance", "t").await;
    engine.handle(&world, &turn).await;
    assert_eq!(engine.exit_code().await, Some(0));
    assert_eq!(world.effects().await, "1 2");
    assert_eq!(world.db.number("select count(*) from inbox.instance").await, 0);
}

#[tokio::test]
async fn isolation_a_message_that_kills_the_library_becomes_a_dead_letter_and_its_neighbours_do_not() {
    let world = World::start().await;
    world.enqueue(1..=6, "n").await;
    let (mut crashes, dead) = (0, "select string_agg(message_id, ' ') from inbox.parked where dead");
    let is_over = "select count(*) = 6 from inbox.message_status where status in ('dead', 'processed')";
    loop {
        let mut engine = Engine::start(&world, "--timeout 1h", &setup(json!({}))).await;
        let until_killed = async {
            // At first no turn is answered, so that every message is a suspect.
            let mut unanswered = if crashes < 2 { 6 } else { 0 };
            loop {
                let turn = engine.next().await;
                match unanswered {
                    2.. => unanswered -= 1,
                    0 if numbers(&turn) != [3] => engine.handle(&world, &turn).await,
                    _ => break,
                }
            }
        };
        tokio::select! {
            () = until_killed => crashes += 1,
            () = world.db.wait_for(is_over, "t") => break,
        }
        engine.pipe.shutdown().await.unwrap();
        assert_eq!(engine.exit_code().await, Some(1));
        assert!(crashes <= 5);
    }
    assert_eq!((crashes, world.db.rows(dead).await), (5, "m3".to_owned()));
    world.wait_for_each_once_in_order(5).await;
    assert_eq!(world.db.rows("select distinct message_id from inbox.attempt where error is not null").await, "m3");
}
