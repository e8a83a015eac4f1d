//! The campaign's leg for `jetbox-push`: two consumers with two sidecars each, before an application that misbehaves.
//!
//! One consumer must get everything. The other goes past its dead letters, so there a request that claimed late would
//! be overtaken, and only the fence keeps the order.

pub mod application;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use jetbox_testkit::{Nats, Postgres, Process, Sandbox, eventually, free_port, sibling_binary};
use tokio::time::sleep;

use self::application::{Body, COMBINATIONS, LONGEST_REQUEST, SKIPPING, STRICT, Spell, TIMEOUT};
use super::trickle::while_writing;
use crate::checker::{self, Fact, Verdict};
use crate::load::{Load, Shape};
use crate::rig::Rig;

const SHAPE: Shape = Shape { aggregates: 200, largest: 4, bulk: 0.0, has_tenants: false };
const SPELL: &str = "spell";
const LEASE: Duration = Duration::from_secs(2);
/// With no progress for this long, the rest counts as lost.
const STALL: Duration = Duration::from_secs(60);
/// Each with its order and its attempts.
const CONSUMERS: [(&str, &str, &str); 2] = [(STRICT, "strict", "1000"), (SKIPPING, "past-dead-letters", "2")];

const SET_UP: &str = "alter table effect add consumer text; create index on effect (aggregate, number);
    create table mischief (kind text, level text);
    create role app login password 'pw'; create role sidecar login password 'pw' in role pg_signal_backend;
    grant all on effect, effect_id_seq, mischief to app;
    select inbox.grant_access('app', 'application'), inbox.grant_access('sidecar', 'consumer')";

/// A claim that still takes effect once, but that takes any token which was ever made.
const WITHOUT_FENCE: &str = "create table made (like inbox.delivery, primary key (key));
    create function keep() returns trigger language plpgsql as
        $$ begin insert into public.made values (new.*); return new; end $$;
    create trigger keep after insert on inbox.delivery for each row execute function keep();
    create or replace function inbox.claim_delivery(token text, message_id text default null) returns boolean
    language plpgsql security definer as $$ #variable_conflict use_column
    begin
        insert into inbox.outcome (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id, status)
        select enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id, 'processed'
        from public.made where key = left(encode(sha256(textsend(token)), 'hex'), 32)::uuid;
        return found;
    end $$";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillSidecar,
    FreezeSidecar,
    FreezeSidecarPastItsLease,
    KillApplication,
    StopDatabase,
    Target(Spell),
}

struct Cast {
    sidecars: Vec<Process>,
    application: Process,
    files: Sandbox,
    _relay: Process,
    rig: Rig,
}

/// Prints its report, and returns whether every guarantee held.
pub(super) async fn leg(seed: u64, messages: i64, faults: u32, is_fenced: bool) -> bool {
    let (began, mut cast) = (Instant::now(), Cast::start(is_fenced).await);
    println!("Push: seed {seed}, 2 consumers, 4 sidecars{}", if is_fenced { "" } else { ", with no fence" });
    let (load, mut random) = (Load::start(&cast.rig.producer, SHAPE, seed), fastrand::Rng::with_seed(seed));
    let (mut round, mut fired) = (Vec::new(), BTreeMap::new());
    for number in 1..=i64::from(faults) {
        if round.is_empty() {
            use Fault::*;
            round = vec![KillSidecar, FreezeSidecar, FreezeSidecarPastItsLease, KillApplication, StopDatabase];
            round.extend([Spell::Throttling, Spell::BadDeploy, Spell::BrokenReplica].map(Target));
            random.shuffle(&mut round);
        }
        let fault = round.pop().expect("it has just been filled");
        let share = messages * number / i64::from(faults) - messages * (number - 1) / i64::from(faults);
        while_writing(&load, share, cast.cause(fault, &mut random)).await;
        eprintln!("{:>5.0} s  fault {number}: {fault:?}", began.elapsed().as_secs_f64());
        *fired.entry(fault).or_insert(0) += 1;
        // Or the faults would be over long before the messages.
        cast.drain(messages / i64::from(faults)).await;
    }
    eventually(0, async || load.behind()).await;
    cast.drain(0).await;
    sleep(LONGEST_REQUEST).await;

    let fired = Vec::from_iter(fired.iter().map(|(fault, count)| format!("{fault:?} {count}"))).join(", ");
    println!("  {faults} faults in {:.0} s: {fired}", began.elapsed().as_secs_f64());
    let database = &cast.rig.consumer;
    let kinds = "select string_agg(kind || ' ' || count, ', ' order by kind)
                 from (select kind, count(*) from mischief group by 1) m";
    let pairs = database.number("select count(distinct (kind, level)) from mischief").await as usize;
    println!(
        "  requests that misbehaved: {}; {pairs} of {COMBINATIONS} pairs with an isolation level",
        database.rows(kinds).await
    );
    let mut passed = pairs == COMBINATIONS && cast.sidecars.iter_mut().all(Process::is_running);
    for (consumer, ..) in CONSUMERS {
        let (verdict, dead) = cast.verdict(consumer).await;
        println!("  {consumer}: {verdict}; {dead} more are dead letters, with no effect");
        passed &= verdict.is_clean() && (dead > 0) == (consumer == SKIPPING);
    }
    passed
}

impl Cast {
    async fn start(is_fenced: bool) -> Self {
        let servers = tokio::join!(Postgres::start_with(&[]), Postgres::start_with(&["max_connections=200"]));
        let rig = Rig::on(servers.into(), vec![Nats::start().await]).await;
        rig.migrate().await;
        rig.consumer.run(SET_UP).await;
        if !is_fenced {
            rig.consumer.run(WITHOUT_FENCE).await;
        }
        let command = |program, role: &str| {
            let logged_in =
                |url: &str| url.split_once('@').map_or(url.into(), |(_, at)| format!("postgres://{role}:pw@{at}"));
            rig.command(&sibling_binary(program), &rig.consumer, &logged_in)
        };
        let (address, mut application) = (format!("127.0.0.1:{}", free_port()), command("jetbox-bench", "app"));
        let files = Sandbox::new("application");
        application.args(["application", "--http-addr", &address, "--spell-file"]).arg(files.path().join(SPELL));
        let sidecars = CONSUMERS.repeat(2).into_iter().enumerate().map(|(index, (consumer, order, attempts))| {
            let mut sidecar = command("jetbox-push", "sidecar");
            sidecar.args([
                "--queue",
                "counts",
                "--consumer",
                consumer,
                "--to",
                &format!("http://{address}/{consumer}/{}", index / CONSUMERS.len()),
            ]);
            sidecar.args(["--order", order, "--attempts", attempts, "--backoff", "20ms", "--max-backoff", "1s"]);
            sidecar.args(["--timeout", &format!("{TIMEOUT:?}"), "--lease", &format!("{LEASE:?}")]);
            Process::start(sidecar)
        });
        let (application, sidecars, _relay) = (Process::start(application), sidecars.collect(), rig.relay());
        rig.consumer.wait_for("select count(distinct owner) from inbox.partition", "4").await;
        Self { sidecars, application, files, _relay, rig }
    }

    async fn cause(&mut self, fault: Fault, random: &mut fastrand::Rng) {
        sleep(Duration::from_millis(random.u64(300..1500))).await;
        let (hold, sidecar) = (Duration::from_millis(random.u64(100..1500)), random.usize(..self.sidecars.len()));
        match fault {
            Fault::KillSidecar | Fault::KillApplication => {
                let process =
                    if fault == Fault::KillSidecar { &mut self.sidecars[sidecar] } else { &mut self.application };
                process.kill();
                sleep(hold).await;
                process.restart();
            }
            Fault::FreezeSidecar | Fault::FreezeSidecarPastItsLease => {
                self.sidecars[sidecar].freeze();
                sleep(if fault == Fault::FreezeSidecar { hold } else { hold + LEASE * 2 }).await;
                self.sidecars[sidecar].thaw();
            }
            Fault::StopDatabase => {
                self.rig.servers[1].kill();
                sleep(hold).await;
                self.rig.servers[1].restart().await;
            }
            Fault::Target(spell) => {
                self.files.write(SPELL, serde_json::to_vec(&spell).unwrap());
                let refused =
                    "select count(distinct message_id) from inbox.attempt join inbox.consumer c on c.id = consumer_id
                               where name = 'strict' and error like 'HTTP 4%' and finished_at >";
                let refused = format!("{refused} '{}'", self.rig.consumer.rows("select now()").await);
                let has_hit = match spell {
                    Spell::BrokenReplica => {
                        "select count(distinct p.owner) = 1 from inbox.partition p, inbox.consumer c
                                             where c.id = consumer_id and name = 'strict'"
                            .to_owned()
                    }
                    _ => format!("select ({refused}) >= 20"),
                };
                // Messages of many aggregates, whatever the load has left to write.
                eventually(true, async || {
                    self.rig.producer.run("select produce(n, 1, 'Single') from generate_series(-30, -1) n").await;
                    sleep(Duration::from_millis(500)).await;
                    self.retry_unclaimed().await;
                    self.rig.consumer.rows(&has_hit).await == "t"
                })
                .await;
                sleep(hold).await;
                self.files.write(SPELL, "");
            }
        }
    }

    /// The one thing that needs an operator: only they can know that a success with no claim has done no work.
    async fn retry_unclaimed(&self) {
        let retry = "select inbox.retry(consumer, queue, message_id, 'campaign', 'it was rolled back') from (
            select name as consumer, queue, message_id from inbox.parked join inbox.consumer c on c.id = consumer_id
            where name = 'strict' and dead and last_error like '%no claim has committed%') unclaimed";
        let _ = self.rig.consumer.try_rows(retry).await;
    }

    /// Waits until the consumers lack at most `slack` messages each, or until nothing moves.
    async fn drain(&self, slack: i64) {
        let owed = (self.rig.producer.number("select coalesce(sum(number), 0) from counter").await - slack) * 2;
        let settled =
            "select (select count(*) from effect) + (select count(*) from inbox.parked join inbox.consumer c on c.id = consumer_id
                 where dead and name = 'skipping' and awaited_since is null)";
        let (mut before, mut moved_at) = (0, Instant::now());
        while before < owed && moved_at.elapsed() < STALL {
            sleep(Duration::from_millis(250)).await;
            self.retry_unclaimed().await;
            let now = self.rig.consumer.try_rows(settled).await.ok().and_then(|count| count.parse().ok());
            if let Some(now) = now.filter(|now| *now != before) {
                (before, moved_at) = (now, Instant::now());
            }
        }
    }

    /// Also returns how many dead letters have had no effect. They are on record, and so are not lost.
    async fn verdict(&self, consumer: &str) -> (Verdict, usize) {
        let pool = self.rig.consumer.pool();
        let effects = sqlx::query_as("select aggregate, number, nonce from effect where consumer = $1 order by id");
        let effects: Vec<Fact> = effects.bind(consumer).fetch_all(pool).await.unwrap();
        let dead = sqlx::query_scalar(
            "select body from inbox.parked p join inbox.consumer c on c.id = consumer_id where dead and name = $1",
        );
        let dead: Vec<Vec<u8>> = dead.bind(consumer).fetch_all(pool).await.unwrap();
        let mut dead: HashSet<_> =
            dead.iter().map(|body| serde_json::from_slice::<Body>(body).unwrap().payload).collect();
        effects.iter().for_each(|effect| _ = dead.remove(effect));
        let owed = Vec::from_iter(self.rig.committed().await.into_iter().filter(|fact| !dead.contains(fact)));
        (checker::check(&owed, &effects), dead.len())
    }
}
