//! Every job beside every other, and every job killed at each of its commits, while messages flow.
//!
//! Each trial has a queue of its own. Both schemas share a database, so that one trigger sees all of a job's commits.

use std::process::Command;
use std::time::Duration;

use futures_util::StreamExt;
use jetbox_consumer::{AnyEvent, Consumer, Failure, INBOX, Message, Start, Transaction};
use jetbox_runtime::Broker;
use jetbox_runtime::nats::JetStream;
use jetbox_testkit::{Nats, Postgres, Process, Sandbox, eventually};
use tokio_util::task::AbortOnDropHandle;

use crate::jobs::holding;
use crate::world::{Running, World, run};

const TRIALS_AT_ONCE: usize = 4;

/// The commit of a session with `test.stop_at` waits for the trial's advisory lock, if it is the job's one of that number.
const SET_UP: &str = "create table effect (id serial, queue text, message_id text, payload text); create table step (trial text);
    create function count_step() returns trigger language plpgsql security definer as $$
    begin
        if current_setting('test.is_counted', true) is distinct from 'yes' then
            perform set_config('test.is_counted', 'yes', true);
            insert into public.step values (current_setting('test.trial'));
            perform pg_advisory_xact_lock(current_setting('test.trial')::integer) from public.step
            where trial = current_setting('test.trial') having count(*) = current_setting('test.stop_at')::integer;
        end if;
        return null;
    end $$;
    do $$
    declare one text;
    begin
        for one in select schemaname || '.' || tablename from pg_tables where schemaname in ('outbox', 'inbox') loop
            execute format($f$create constraint trigger count_step after insert or update or delete on %s initially deferred
                for each row when (current_setting('test.stop_at', true) <> '') execute function count_step()$f$, one);
        end loop;
    end $$";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Job {
    Erase,
    Correct,
    Rerun,
    Pause,
    Resume,
    Reset,
    Import,
    Forget,
    DeleteConsumer,
    Grow,
    DeleteQueue,
}

use Job::*;

const JOBS: [Job; 11] =
    [Erase, Correct, Rerun, Pause, Resume, Reset, Import, Forget, DeleteConsumer, Grow, DeleteQueue];

struct Trial<'a> {
    world: &'a World,
    queue: String,
    jobs: Vec<Job>,
    files: Sandbox,
    consumer: Option<Running>,
    traffic: AbortOnDropHandle<()>,
}

async fn start() -> (World, Running) {
    let (postgres, nats) = tokio::join!(Postgres::start_with(&["max_connections=300", "fsync=off"]), Nats::start());
    let mut world = World::on(postgres, nats).await;
    INBOX.migrate(world.shop.pool()).await.unwrap();
    world.shop.run(SET_UP).await;
    world.points = world.shop.clone();
    let relay = world.relay();
    (world, relay)
}

fn consume(world: &World, queue: &str) -> Running {
    let name = queue.to_owned();
    let handler = move |mut tx: Transaction, message: Message<AnyEvent>| {
        let (queue, payload) = (name.clone(), message.envelope.payload.as_ref().map_or("", |it| it.get()).to_owned());
        async move {
            if payload.contains("bad") {
                return Err(Failure::reject(payload));
            }
            let effect = sqlx::query("insert into effect (queue, message_id, payload) values ($1, $2, $3)");
            effect.bind(queue).bind(&message.envelope.message_id).bind(payload).execute(&mut *tx).await?;
            Ok(())
        }
    };
    world.run(Consumer::new("points", queue, Start::Beginning).concurrency(2).on(handler))
}

impl<'a> Trial<'a> {
    /// The aggregate `c` has a processed message and a dead letter. The consumer is in the state that the jobs need.
    async fn start(world: &'a World, number: usize, jobs: &[Job]) -> Self {
        let (queue, shop) = (format!("q{number}"), world.shop.clone());
        let first = format!(
            r#"select outbox.create_queue('{queue}', partitions => 2);
               select outbox.enqueue('{queue}', 'T', 'Order', 'c', payload, 1, id)
               from (values ('done', '"card-{queue}."'), ('dead', '"bad card-{queue}."')) m (id, payload)"#
        );
        shop.run(&first).await;
        let consumer = Some(consume(world, &queue));
        let next = format!(
            "select outbox.enqueue('{queue}', 'T', 'Order', 'flow' || count(*) % 4, '1', 1, 'flow.' || count(*))
             from outbox.message_status where queue = '{queue}' and message_id like 'flow.%'"
        );
        let traffic = AbortOnDropHandle::new(tokio::spawn(async move {
            while shop.try_rows(&next).await.is_ok() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }));
        let mut trial = Self { world, queue, jobs: jobs.to_vec(), files: Sandbox::new("ids"), consumer, traffic };
        trial.wait_for("select count(*) from inbox.message_status where queue = 'Q' and status = 'dead'", "1").await;
        trial.wait_for("select count(*) from outbox.consumer where queue_id = outbox.queue_id('Q')", "1").await;
        if trial.has(&[Reset, Resume]) {
            world.shop.run(&trial.sql("select inbox.set_paused('points', 'Q', true, 'test', 'test')")).await;
        }
        if trial.has(&[Forget, DeleteConsumer]) {
            trial.consumer.take().unwrap().stop().await;
        }
        trial
    }

    fn has(&self, jobs: &[Job]) -> bool {
        jobs.iter().any(|job| self.jobs.contains(job))
    }

    fn sql(&self, sql: &str) -> String {
        sql.replace("'Q'", &format!("'{}'", self.queue))
    }

    async fn wait_for(&self, sql: &str, expected: &str) {
        self.world.shop.wait_for(&self.sql(sql), expected).await;
    }

    fn command(&self, job: Job) -> Command {
        let arguments = match job {
            Erase => "erase --aggregate Order:c --queue Q".to_owned(),
            Correct => r#"dlq retry dead --queue Q --payload '"card-Q. fixed"'"#.to_owned(),
            Rerun => "consumer rerun points --queue Q done".to_owned(),
            Pause | Resume | Reset => format!("consumer {} points --queue Q", format!("{job:?}").to_lowercase()),
            Import => "consumer import fresh --queue Q --ids FILE".to_owned(),
            Forget => "queue forget Q points".to_owned(),
            DeleteConsumer => "consumer delete points --queue Q".to_owned(),
            Grow => "queue grow Q --partitions 4".to_owned(),
            DeleteQueue => "queue delete Q --force".to_owned(),
        };
        let file = self.files.path().join("ids");
        if !file.exists() {
            self.files.write("ids", "old.1\nold.2\n");
        }
        let arguments = arguments.replace('Q', &self.queue).replace("FILE", file.to_str().unwrap());
        self.world.command(&format!("{arguments} --reason trial --yes"))
    }

    /// What a job promises once it has succeeded, unless one of the other jobs undoes that.
    async fn assert_done(&self, job: Job) {
        let (holds, undone_by): (&str, &[Job]) = match job {
            Erase => (
                "select not exists (select from (select t::text from outbox.message t union all select t::text from inbox.action t
                     union all select t::text from inbox.attempt t union all select encode(body, 'escape') from inbox.parked) a (t)
                 where strpos(t, 'card-' || 'Q' || '.') > 0)",
                &[],
            ),
            Correct | Rerun => (
                "select count(*) > 0 from inbox.action a join inbox.consumer c on c.id = consumer_id
                 where c.queue = 'Q' and action in ('correct', 'rerun')",
                &[DeleteConsumer],
            ),
            Pause => (
                "select bool_and(paused_at is not null and not inbox.is_working(id)) from inbox.consumer where (name, queue) = ('points', 'Q')",
                &[Resume, DeleteConsumer],
            ),
            Resume => ("select paused_at is null from inbox.consumer where (name, queue) = ('points', 'Q')", &[Pause, DeleteConsumer]),
            Reset => (
                "select unfinished is null and not exists (select from inbox.outcome where consumer_id = id and status = 'processed')
                 from inbox.consumer where (name, queue) = ('points', 'Q')",
                &[Resume, DeleteConsumer],
            ),
            Import => (
                "select unfinished is null and (select count(*) from inbox.outcome where consumer_id = id) = 2
                 from inbox.consumer where (name, queue) = ('fresh', 'Q')",
                &[],
            ),
            Forget => (
                "select not exists (select from outbox.consumer, outbox.queue q where (q.id, q.name) = (queue_id, 'Q'))
                     and not exists (select from inbox.consumer where queue = 'Q' and not retired)",
                &[],
            ),
            DeleteConsumer => ("select count(*) = 0 from inbox.consumer where queue = 'Q' and name <> 'fresh'", &[]),
            Grow => ("select partitions = 4 from outbox.queue where name = 'Q'", &[DeleteQueue]),
            DeleteQueue => (
                "select 'Q' not in (select name from outbox.queue union all select name from outbox.deleted_queue)",
                &[],
            ),
        };
        if !self.has(undone_by) {
            assert_eq!(
                self.world.shop.rows(&self.sql(holds)).await,
                "t",
                "{job:?}, in {:?} of {}",
                self.jobs,
                self.queue
            );
        }
        let jetstream = JetStream::connect(&Broker::new(&self.world.nats.url()).unwrap(), "test").await.unwrap();
        let (stream, mut sequence) = (jetstream.stream(&self.queue), 1);
        assert!(job != DeleteQueue || stream.info().await.unwrap().is_none(), "the stream is left, in {:?}", self.jobs);
        while job == Erase
            && let Ok(Some(message)) = stream.next_message(sequence, ">").await
        {
            assert!(!format!("{:?}", message.payload).contains("card-"), "the stream has it, in {:?}", self.jobs);
            sequence = message.sequence + 1;
        }
    }

    /// Lets the consumer go on. Every message must then have taken effect in order, and again only as a job has asked.
    async fn finish(mut self, done: &[Job]) {
        let (shop, effects) = (&self.world.shop, self.sql("from effect where queue = 'Q'"));
        let secrets = format!("select count(*) {effects} and payload like '%card-%'");
        let before = shop.number(&secrets).await;
        for job in done {
            self.assert_done(*job).await;
        }
        self.traffic.abort();
        if !self.has(&[DeleteQueue]) {
            let resume =
                "select inbox.set_paused(name, queue, false, 'test', 'test') from inbox.consumer where queue = 'Q'";
            shop.run(&self.sql(resume)).await;
            self.consumer.get_or_insert_with(|| consume(self.world, &self.queue));
            let lacking = "select count(*) from outbox.message_status m where queue = 'Q' and message_id like 'flow.%' and not exists (
                select from inbox.processed_message p where (p.queue, p.message_id) = (m.queue, m.message_id))";
            self.wait_for(lacking, "0").await;
            let rounds = 1 + done.iter().filter(|job| matches!(job, Reset | DeleteConsumer)).count();
            let misplaced = format!(
                "select count(*) from (select count(*) as times, min(id) < lag(min(id)) over (partition by n % 4 order by n) as is_early
                     from (select id, split_part(message_id, '.', 2)::integer as n {effects} and message_id like 'flow.%') e group by n) m
                 where times > {rounds} or is_early"
            );
            assert_eq!(shop.number(&misplaced).await, 0, "{:?}", self.jobs);
            if done.contains(&Erase) {
                self.assert_done(Erase).await;
                assert_eq!(shop.number(&secrets).await, before, "erased content has taken effect, in {:?}", self.jobs);
            }
        }
        if let Some(consumer) = self.consumer.take() {
            consumer.stop().await;
        }
        // Its rows would slow the other trials' commands down.
        let clean = "select outbox.delete_queue(name, null, 'test', 'test') from outbox.queue where name = 'Q';
                     delete from outbox.deleted_queue where name = 'Q'; delete from inbox.consumer where queue = 'Q'";
        eventually(true, async || shop.try_rows(&self.sql(clean)).await.is_ok()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes; scripts/test --all runs it"]
async fn each_job_does_all_that_it_says_or_fails_beside_each_other_job() {
    let (world, _relay) = start().await;
    let pairs = (0..JOBS.len()).flat_map(|one| JOBS[one..].iter().map(move |other| [JOBS[one], *other]));
    let trial = async |(number, pair): (usize, [Job; 2])| {
        let trial = Trial::start(&world, number, &pair).await;
        let (one, other) = tokio::join!(run(trial.command(pair[0])), run(trial.command(pair[1])));
        let said = format!("{pair:?}:\n{}\n{}", one.text, other.text);
        assert!(one.code.max(other.code) <= 2 && one.code.min(other.code) == 0, "{said}");
        let done = pair.into_iter().zip([one.code, other.code]).filter(|(_, code)| *code == 0);
        trial.finish(&Vec::from_iter(done.map(|(job, _)| job))).await;
    };
    futures_util::stream::iter(pairs.enumerate()).for_each_concurrent(TRIALS_AT_ONCE, trial).await;
}

/// Returns false if the job has ended before it reached that step.
async fn kill_and_run_again(world: &World, number: usize, job: Job, step: usize, is_committed: bool) -> bool {
    let (trial, shop) = (Trial::start(world, number, &[job]).await, &world.shop);
    let (lock, mut command) =
        (holding(shop, &format!("select pg_advisory_xact_lock({number})")).await, trial.command(job));
    let url = format!("{}?options=-ctest.trial%3D{number}%20-ctest.stop_at%3D{step}", shop.url());
    command.env("DATABASE_URL", &url).env("JETBOX_INBOX_URL", &url);
    let (mut process, waiting) =
        (Process::start(command), format!("from pg_locks where (classid, objid) = (0, {number}) and not granted"));
    eventually(true, async || !process.is_running() || shop.number(&format!("select count(*) {waiting}")).await > 0)
        .await;
    let is_reached = process.is_running();
    if is_reached {
        process.kill();
        shop.run(&format!("select pg_terminate_backend(pid, 10000) {waiting} and {}", !is_committed)).await;
    }
    lock.rollback().await.unwrap();
    if is_reached {
        let steps = (step - usize::from(!is_committed)).to_string();
        shop.wait_for(&format!("select count(*) from step where trial = '{number}'"), &steps).await;
        // It may find that nothing is left to do, and say so.
        let again = run(trial.command(job)).await;
        assert!(
            again.code == 0 || (is_committed && matches!(job, Correct | Rerun | Forget)),
            "{job:?} {step}: {}",
            again.text
        );
    }
    trial.finish(&[job]).await;
    is_reached
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes; scripts/test --all runs it"]
async fn each_job_that_is_killed_before_or_after_any_of_its_commits_finishes_when_it_is_run_again() {
    let (world, _relay) = start().await;
    let each_step = async |(index, job): (usize, Job)| {
        let mut step = 1;
        while kill_and_run_again(&world, 100 * index + 2 * step, job, step, false).await {
            assert!(kill_and_run_again(&world, 100 * index + 2 * step + 1, job, step, true).await);
            step += 1;
        }
        assert!(step > 1, "{job:?} has committed nothing");
    };
    futures_util::stream::iter(JOBS.into_iter().enumerate()).for_each_concurrent(TRIALS_AT_ONCE, each_step).await;
}
