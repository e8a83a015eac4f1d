//! Starts a membership's tasks: the workers, and those that run beside them.

use std::sync::Arc;

use jetbox_runtime::recovery::PATIENCE;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use crate::execute::{MOST_AHEAD, NextTurn, Recorder, Runner, Tokens, Worker};
use crate::instance::Instance;
use crate::source::{self, Context};
use crate::store::{Connection, Wait};
use crate::upkeep;

/// None of the tasks ever ends by itself.
pub(super) fn start(context: &Arc<Context>) -> JoinSet<()> {
    let mut tasks = start_workers(context);
    tasks.spawn(source::load_due(context.clone()));
    tasks.spawn(source::watch_stream(context.clone()));
    tasks.spawn(upkeep::revive(context.clone()));
    tasks.spawn(upkeep::measure_backlog(context.clone()));
    tasks.spawn(upkeep::prune(context.clone()));
    tasks.spawn(upkeep::revive_for_tenants(context.clone()));
    if context.instance.settings.tenant_header.is_some() {
        tasks.spawn(upkeep::label_parked(context.clone()));
    }
    if context.instance.settings.stream().is_none() {
        tasks.spawn(source::poll_relay(context.clone()));
        tasks.spawn(upkeep::follow_growth(context.clone()));
    }
    tasks
}

fn start_workers(Context { instance, store, scheduler, runs, .. }: &Context) -> JoinSet<()> {
    let Instance { settings, routes, breakers, acks, report, .. } = &**instance;
    let (order, workers, mut tasks) = (settings.order, settings.concurrency, JoinSet::new());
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
    let tokens = settings.hands_out_tokens().then(|| {
        let (tokens, task) = Tokens::new(store, workers, report, instance.work("making and checking tokens"));
        tasks.spawn(task);
        tokens
    });
    for number in 0..workers + tokens.as_ref().map_or(0, |_| MOST_AHEAD) {
        let runner = Runner {
            scheduler: scheduler.clone(),
            connection: Connection::new(store),
            attempts: instance.attempts.clone(),
            recorder: recorder.clone(),
            gates: instance.gates.clone(),
            tokens: tokens.clone(),
            pulse: settings.health.watch("a worker", PATIENCE + routes.longest_timeout()),
            next: NextTurn::default(),
        };
        let (work, interrupted) = (instance.work("recording outcomes"), interrupted.clone());
        tasks.spawn(Worker { number, runner, work, interrupted }.run());
    }
    tasks
}
