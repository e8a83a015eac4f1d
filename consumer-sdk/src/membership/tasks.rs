//! Starts a membership's tasks, and gives each the settings and handles that it uses.

use std::sync::Arc;
use std::time::Instant;

use jetbox_runtime::recovery::PATIENCE;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use super::instance::Instance;
use crate::execute::{MOST_AHEAD, NextTurn, Push, Recorder, Runner, Worker};
use crate::schedule::{Partitions, Runs, Scheduler, Size, Turns};
use crate::source::{Checkpoints, Intake, LatestEnds, Overflow, ParkedSource, Polls, Reader};
use crate::store::{Connection, Queries, Store, Wait};
use crate::upkeep;

/// Returns the tasks, which never end by themselves, and what runs a partition's reader.
pub(super) fn start(instance: &Instance, store: &Store, partitions: &Arc<Partitions>) -> (JoinSet<()>, Arc<Reader>) {
    let Instance { settings, stream, routes, breakers, acks, report, .. } = instance;
    let (order, workers) = (settings.order, settings.concurrency);
    let prefetch = Size { messages: settings.prefetch_messages, bytes: settings.prefetch_bytes };
    let spacing = routes.handlers.iter().map(|handler| settings.between_calls().filter(|_| handler.calls_out()));
    let scheduler = Scheduler::new(Turns::new(workers, breakers, spacing.collect(), Instant::now()));
    let runs =
        Runs::new(Size { messages: (prefetch.messages / 2).max(workers * 2), bytes: prefetch.bytes.div_ceil(4) });
    let (queries, ends) = (Queries::new(store), LatestEnds::default());

    let work = |task: &str| settings.health.troubles().work(None, task);
    let mut tasks = JoinSet::new();
    let recorder = Arc::new(Recorder {
        order,
        instance: instance.name.clone(),
        process: instance.process,
        // A claim of the application's is never waited for. Its token shows whether there is one.
        wait: if settings.hands_out_tokens() { Wait::No } else { Wait::Yes },
        report: report.clone(),
        breakers: breakers.clone(),
        runs: runs.clone(),
        acks: acks.clone(),
    });
    let interrupted = TaskTracker::new();
    let push = settings.hands_out_tokens().then(|| {
        let (push, task) = Push::new(store, workers, report, work("making and checking tokens"));
        tasks.spawn(task);
        push
    });
    for number in 0..workers + push.as_ref().map_or(0, |_| MOST_AHEAD) {
        let runner = Runner {
            scheduler: scheduler.clone(),
            connection: Connection::new(store),
            attempts: instance.attempts.clone(),
            recorder: recorder.clone(),
            gates: instance.gates.clone(),
            pulse: settings.health.watch("a worker", PATIENCE + routes.longest_timeout()),
            next: NextTurn::default(),
        };
        let (push, work, interrupted) = (push.clone(), work("recording outcomes"), interrupted.clone());
        tasks.spawn(Worker { number, runner, push, work, interrupted }.run());
    }
    let parked = ParkedSource {
        queries: queries.clone(),
        partitions: partitions.clone(),
        scheduler: scheduler.clone(),
        runs: runs.clone(),
        routes: routes.clone(),
        order,
        process: instance.process,
        report: report.clone(),
        work: work("looking for due retries"),
    };
    tasks.spawn(parked.run(settings.health.watch("the search for due retries", PATIENCE)));
    let revival = upkeep::Revival {
        queries: queries.clone(),
        partitions: partitions.clone(),
        routes: routes.clone(),
        breakers: breakers.clone(),
        runs: runs.clone(),
        outage_limit: settings.outage_limit,
        work: work("reviving dead letters"),
    };
    tasks.spawn(revival.run());
    tasks.spawn(ends.clone().watch(stream.clone(), work("watching the stream")));
    tasks.spawn(upkeep::measure_backlog(queries.clone(), partitions.clone(), scheduler.clone(), report.clone()));
    let (connection, splitting) = (Connection::new(store), work("splitting the partitions"));
    tasks.spawn(upkeep::follow_growth(connection, partitions.clone(), ends.clone(), report.clone(), splitting));
    let polls =
        Arc::new(Polls::new(stream, &ends, &settings.name, instance.identity, instance.source, instance.start_at));
    tasks.spawn(polls.clone().run(work("reporting to the relay"), report.clone()));
    let retention = settings.retention;
    tasks.spawn(upkeep::prune(
        queries.clone(),
        partitions.clone(),
        stream.clone(),
        ends.clone(),
        polls.clone(),
        retention,
        report.clone(),
    ));

    let checkpoints = Checkpoints {
        stream: stream.clone(),
        ends: ends.clone(),
        polls,
        session: store.session.clone(),
        report: report.clone(),
        start_at: instance.start_at,
    };
    let intake = Intake {
        stream: stream.clone(),
        ends,
        prefetch,
        order,
        start_at: instance.start_at,
        routes: routes.clone(),
        partitions: partitions.clone(),
        overflow: Overflow { order, scheduler: scheduler.clone(), runs, store: store.clone() },
        scheduler,
        queries,
        acks: acks.clone(),
        report: report.clone(),
    };
    (
        tasks,
        Arc::new(Reader {
            consumer: settings.name.clone(),
            tag: instance.tag,
            health: settings.health.clone(),
            checkpoints,
            intake,
        }),
    )
}
