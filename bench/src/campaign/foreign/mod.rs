//! The campaign's leg for a stream that Jetbox does not feed: one consumer with two standbys, and no relay or outbox.

mod publishers;

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use jetbox_consumer::INBOX;
use jetbox_testkit::{Database, Nats, Postgres, Process, sibling_binary};
use tokio::time::sleep;

use self::publishers::{KEY_HEADER, Publishers, STREAM};
use crate::checker;

const LEASE: Duration = Duration::from_secs(2);
/// With no progress for this long, the consumer counts as stuck.
const STALL: Duration = Duration::from_secs(30);
/// How long the publishers take over one fault's share of the messages.
const SPREAD: Duration = Duration::from_millis(1500);
const ACCEPT: &str = "select inbox.accept_gap(name, queue, 'campaign', 'made anew') from inbox.consumer";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillReader,
    FreezeReader,
    FreezeReaderPastItsLease,
    KillBroker,
    KillDatabase,
    StreamMadeAnew,
    StreamMadeAnewWithUnread,
}

struct Cast {
    instances: Vec<Process>,
    database: Database,
    postgres: Postgres,
    nats: Nats,
}

/// Prints its report, and returns whether every guarantee held.
pub(super) async fn leg(seed: u64, messages: i64, faults: u32) -> bool {
    let (began, nats) = (Instant::now(), Nats::start().await);
    let mut publishers = Publishers::start(&nats.url(), seed).await;
    let (mut cast, mut random) = (Cast::start(nats).await, fastrand::Rng::with_seed(seed));
    println!("Foreign: seed {seed}, 4 publishers, 3 instances");
    let (mut round, mut fired, mut stops_rightly) = (Vec::new(), BTreeMap::new(), true);
    for number in 1..=faults {
        if round.is_empty() {
            use Fault::*;
            round = vec![KillReader, FreezeReader, FreezeReaderPastItsLease, KillBroker, KillDatabase];
            round.extend([StreamMadeAnew, StreamMadeAnewWithUnread]);
            random.shuffle(&mut round);
        }
        let (fault, share) = (round.pop().expect("it has just been filled"), messages / i64::from(faults));
        if matches!(fault, Fault::StreamMadeAnew | Fault::StreamMadeAnewWithUnread) {
            stops_rightly &= cast.make_anew(&mut publishers, fault == Fault::StreamMadeAnewWithUnread, share).await;
        } else {
            tokio::join!(publishers.publish(share, SPREAD), cast.cause(fault, &mut random));
        }
        eprintln!("{:>5.0} s  fault {number}: {fault:?}", began.elapsed().as_secs_f64());
        *fired.entry(fault).or_insert(0) += 1;
    }
    stops_rightly &= cast.drain(&mut publishers).await;

    let fired = Vec::from_iter(fired.iter().map(|(fault, count)| format!("{fault:?} {count}"))).join(", ");
    println!("  {faults} faults in {:.0} s: {fired}", began.elapsed().as_secs_f64());
    let effects = sqlx::query_as("select aggregate, number, nonce from effect order by id");
    let verdict = checker::check(&publishers.stored(), &effects.fetch_all(cast.database.pool()).await.unwrap());
    println!("  {verdict}; it stopped at each loss, and nowhere else: {stops_rightly}");
    verdict.is_clean() && stops_rightly && cast.instances.iter_mut().all(Process::is_running)
}

impl Cast {
    async fn start(nats: Nats) -> Self {
        let postgres = Postgres::start_with(&[]).await;
        let database = postgres.database("consumer").await;
        INBOX.migrate(database.pool()).await.unwrap();
        database.run("create table effect (id bigserial, aggregate integer, number integer, nonce bigint)").await;
        let instance = |group: &str| {
            let mut worker = Command::new(sibling_binary("jetbox-bench"));
            worker.env_clear().env("RUST_LOG", "info,async_nats=off,sqlx=error,jetbox_consumer::message=error");
            worker.env("DATABASE_URL", database.url()).env("NATS_URL", nats.url());
            worker.args(["worker", "--stream", STREAM, "--key-header", KEY_HEADER, "--fail-one-in", "200"]);
            worker.args(["--group", group, "--lease", &format!("{LEASE:?}")]);
            Process::start(worker)
        };
        let instances = Vec::from(["1", "32", "32"].map(instance));
        database.wait_for("select count(*) from inbox.instance", "3").await;
        Self { instances, database, postgres, nats }
    }

    /// The instance that reads, once one does.
    async fn reader(&mut self) -> &mut Process {
        let sql = "select name from inbox.partition join inbox.instance i on i.id = owner where expires_at > now()";
        let mut index = None;
        jetbox_testkit::eventually(true, async || {
            let name = self.database.try_rows(sql).await.unwrap_or_default();
            index = self.instances.iter().position(|one| one.id().is_some_and(|id| name.ends_with(&format!(":{id}"))));
            index.is_some()
        })
        .await;
        &mut self.instances[index.unwrap()]
    }

    async fn cause(&mut self, fault: Fault, random: &mut fastrand::Rng) {
        sleep(SPREAD.mul_f64(0.2 + random.f64() * 0.6)).await;
        let hold = Duration::from_millis(random.u64(100..1000));
        match fault {
            Fault::KillReader => {
                let reader = self.reader().await;
                reader.kill();
                sleep(hold).await;
                reader.restart();
            }
            Fault::KillBroker => {
                self.nats.kill();
                sleep(hold).await;
                self.nats.restart().await;
            }
            Fault::KillDatabase => {
                self.postgres.kill();
                sleep(hold).await;
                self.postgres.restart().await;
            }
            _ => {
                let reader = self.reader().await;
                reader.freeze();
                sleep(if fault == Fault::FreezeReader { hold } else { hold + LEASE * 3 / 2 }).await;
                reader.thaw();
            }
        }
    }

    /// Returns whether the consumer has stopped if there was an unread message, and has gone on if there was none.
    async fn make_anew(&mut self, publishers: &mut Publishers, has_unread: bool, messages: i64) -> bool {
        let mut is_right = self.drain(publishers).await;
        if has_unread {
            self.instances.iter_mut().for_each(Process::kill);
            publishers.publish_doomed().await;
        }
        let effects = self.database.number("select count(*) from effect").await;
        publishers.make_stream_anew().await;
        publishers.publish(messages, Duration::ZERO).await;
        if has_unread {
            self.instances.iter_mut().for_each(Process::restart);
            is_right &= self.reaches("select gap_at is not null from inbox.partition", "t").await;
            is_right &= self.database.number("select count(*) from effect").await == effects;
            self.database.run(ACCEPT).await;
        }
        // Until the reader is on the new stream, another fault would leave it unknown how the old one had ended.
        is_right & self.reaches(&format!("select count(*) > {effects} from effect"), "t").await
    }

    /// Returns whether the consumer gets to the end of the stream, with nothing parked.
    async fn drain(&self, publishers: &mut Publishers) -> bool {
        let sql = "select sequence, (select count(*) from inbox.parked) from inbox.place where gap_at is null";
        let end = format!("{}|0", publishers.read_stream().await);
        // A message through the present reader shows that it has found its place, after the fault before.
        let is_drained = self.reaches(sql, &end).await;
        publishers.publish(1, Duration::ZERO).await;
        is_drained && self.reaches(sql, &format!("{}|0", publishers.read_stream().await)).await
    }

    /// Waits for this answer, unless it stays the same for too long.
    async fn reaches(&self, sql: &str, wanted: &str) -> bool {
        let (mut last, mut moved_at) = (String::new(), Instant::now());
        while last != wanted && moved_at.elapsed() < STALL {
            sleep(Duration::from_millis(50)).await;
            if let Some(answer) = self.database.try_rows(sql).await.ok().filter(|answer| *answer != last) {
                (last, moved_at) = (answer, Instant::now());
            }
        }
        last == wanted
    }
}
