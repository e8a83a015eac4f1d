//! The check of Honest status: `status`, `trace`, `audit` and the dashboard's overview are sampled throughout, and each
//! sample is held against the applications' own tables and against the faults that were caused.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jetbox_testkit::Database;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::cast::Cast;
use super::jobs::FIRST_ERASED;
use super::reports::{self, Report, Reports, Stage};

/// The consumer's, from enqueue to effect.
pub(super) const OBJECTIVE: Duration = Duration::from_secs(15);
/// A stage may be blamed for this long after its fault. Programs put the end of their trouble on record only once they
/// have seen work succeed, and write that every 2 s.
const GRACE: Duration = Duration::from_secs(3);
/// These findings say that a fault is over, so they are true if their stage has had one within this time.
const AFTERMATH: ([&str; 2], Duration) = (["catching-up", "resending"], Duration::from_secs(30));
/// How long each report rests between its samples. An audit reads every message of some minutes.
const RESTS: [(Report, f64); 4] =
    [(Report::Status, 1.5), (Report::Trace, 3.0), (Report::Overview, 1.5), (Report::Audit, 15.0)];
const PATIENCE: Duration = Duration::from_secs(2);

/// The aggregates, and the latest number of each.
type Counters = (Vec<i32>, Vec<i32>);
/// An aggregate, and a number of it.
type Message = (i32, i32);

/// The stages that have had a fault, each with the time at which its backlog was worked off.
#[derive(Default)]
pub(super) struct Suspects(Mutex<Vec<(Stage, Option<Instant>)>>);

impl Suspects {
    pub fn add(&self, stages: &[Stage]) {
        self.0.lock().unwrap().extend(stages.iter().map(|stage| (*stage, None)));
    }

    pub fn clear(&self) {
        self.0.lock().unwrap().iter_mut().for_each(|(_, ended)| _ = ended.get_or_insert_with(Instant::now));
    }

    fn within(&self, grace: Duration, time: Instant) -> Vec<Stage> {
        let suspects = self.0.lock().unwrap();
        suspects
            .iter()
            .filter(|(_, ended)| ended.is_none_or(|ended| ended + grace > time))
            .map(|(stage, _)| *stage)
            .collect()
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub samples: u32,
    /// Those taken while a message was known to be past its objective.
    pub while_stuck: u32,
    pub false_samples: u32,
}

pub(super) struct Sampler {
    pub tallies: Mutex<BTreeMap<Report, Tally>>,
    /// Failed liveness probes, each of which would have been a restart.
    pub not_live: Mutex<u32>,
    /// Each with a time by which it had committed.
    committed: Mutex<VecDeque<(Instant, Counters)>>,
    /// The message that each check has found late, if any, and when.
    overdue: Mutex<Vec<(Instant, Option<Message>)>>,
    reports: Reports,
    producer: Database,
    consumer: Database,
    http_ports: Vec<u16>,
}

/// Those of the findings that name a stage with no fault.
fn wrongly_named(findings: &[Value], faulty: &[Stage], recently: &[Stage]) -> Vec<String> {
    let is_wrong = |finding: &&Value| {
        let stage = Stage::deserialize(&finding["stage"]).expect("every finding has a stage");
        // That a program cannot reach a server is also true when the fault is at the server's end: its NATS node has left
        // the cluster, or it has not yet found the database's new primary.
        let is_far_end = |other: &Stage| *other == Stage::Stream || (*other, stage) == (Stage::Producer, Stage::Relay);
        let is_cut_off = finding["code"] == "cut-off" && faulty.iter().any(is_far_end);
        let is_aftermath = AFTERMATH.0.iter().any(|code| finding["code"] == *code) && recently.contains(&stage);
        !faulty.contains(&stage) && !is_cut_off && !is_aftermath
    };
    findings.iter().filter(is_wrong).map(|one| format!("{} {} {}", one["stage"], one["code"], one["text"])).collect()
}

impl Sampler {
    pub fn new(cast: &Cast) -> Self {
        Self {
            tallies: Mutex::default(),
            not_live: Mutex::default(),
            committed: Mutex::default(),
            overdue: Mutex::default(),
            reports: Reports::start(cast.variables()),
            producer: cast.rig.producer.clone(),
            consumer: cast.rig.consumer.clone(),
            http_ports: cast.relays.iter().chain(&cast.consumers).map(|member| member.http_port).collect(),
        }
    }

    pub async fn run(&self, suspects: &Suspects) -> Infallible {
        let sample = async |(report, rest): (Report, f64)| loop {
            sleep(Duration::from_secs_f64(rest)).await;
            self.check(report, suspects).await;
        };
        tokio::join!(self.watch(), join_all(RESTS.map(sample))).0
    }

    /// Notes what has committed, and probes each program's liveness.
    async fn watch(&self) -> Infallible {
        loop {
            sleep(Duration::from_secs(1)).await;
            if let Some(counters) = self.counters().await {
                let mut committed = self.committed.lock().unwrap();
                committed.push_back((Instant::now(), counters));
                committed.pop_front_if(|(by, _)| by.elapsed() > OBJECTIVE * 8);
            }
            let probes = self.http_ports.iter().map(|port| reports::get(*port, "/healthz", Duration::from_millis(300)));
            for answer in
                join_all(probes).await.into_iter().flatten().filter(|answer| !answer.starts_with("HTTP/1.0 200"))
            {
                eprintln!("         liveness failed: {}", answer.lines().last().unwrap_or_default());
                *self.not_live.lock().unwrap() += 1;
            }
        }
    }

    /// What had committed a whole objective before that time.
    fn due_at(&self, time: Instant) -> Counters {
        let committed = self.committed.lock().unwrap();
        committed
            .iter()
            .rfind(|(by, _)| *by + OBJECTIVE < time)
            .map(|(_, counters)| counters.clone())
            .unwrap_or_default()
    }

    async fn check(&self, report: Report, suspects: &Suspects) {
        let overdue = self.without_effect(&self.due_at(Instant::now())).await;
        self.overdue.lock().unwrap().push((Instant::now(), overdue));
        let sample =
            self.reports.sample(report, overdue.map_or(fastrand::i32(1..100), |(aggregate, _)| aggregate)).await;
        // After the sample, so a message that has no effect now had none during it. It must have had none before it too,
        // since a restore takes effects away. The overview was sampled some seconds before it was asked for.
        let overdue = match report {
            Report::Overview => {
                self.overdue.lock().unwrap().iter().rfind(|(by, _)| *by <= sample.began).and_then(|one| one.1)
            }
            _ => overdue,
        };
        let due = match (report, overdue) {
            (_, None) => Counters::default(),
            (Report::Overview, _) => self.due_at(sample.began),
            (_, Some((aggregate, number))) => (vec![aggregate], vec![number]),
        };
        let is_stuck = self.without_effect(&due).await.is_some();
        let faulty = suspects.within(GRACE, sample.began);
        let mut lies = match &sample.findings {
            Some(findings) => wrongly_named(findings, &faulty, &suspects.within(AFTERMATH.1, sample.began)),
            // The others end with the error of a server that has failed, which is neither green nor a wrong blame.
            None => Vec::from_iter((report == Report::Status || faulty.is_empty()).then(|| "no report".to_owned())),
        };
        lies.extend((sample.is_green && is_stuck).then(|| format!("green while {overdue:?} is stuck")));
        if !lies.is_empty() {
            eprintln!("         false sample of {report:?}, with faults at {faulty:?}: {}", lies.join("; "));
        }
        let mut tallies = self.tallies.lock().unwrap();
        let tally = tallies.entry(report).or_default();
        tally.samples += 1;
        tally.while_stuck += u32::from(is_stuck);
        tally.false_samples += u32::from(!lies.is_empty());
    }

    /// A new message can overtake those that a fault has made late, and that fault is still to blame for them.
    /// Returns whether they have all taken effect in time.
    pub async fn wait_for_backlog(&self, limit: Duration) -> bool {
        let worked_off = async {
            let counters = self.counters().await.unwrap_or_default();
            while self.without_effect(&counters).await.is_some() {
                sleep(Duration::from_millis(200)).await;
            }
        };
        timeout(limit, worked_off).await.is_ok()
    }

    async fn counters(&self) -> Option<Counters> {
        let counters =
            sqlx::query_as("select array_agg(aggregate), array_agg(number) from counter where aggregate < $1")
                .bind(FIRST_ERASED);
        timeout(PATIENCE, counters.fetch_one(self.producer.pool())).await.ok()?.ok()
    }

    /// One of those that have had no effect. `None` too if the database does not say.
    async fn without_effect(&self, (aggregates, numbers): &Counters) -> Option<Message> {
        let query = sqlx::query_as(
            "select * from unnest($1, $2) c (aggregate, number)
             where not pg_is_in_recovery()
                 and (select true from effect e where (e.aggregate, e.number) = (c.aggregate, c.number) limit 1) is null
             limit 1",
        );
        timeout(PATIENCE, query.bind(aggregates).bind(numbers).fetch_optional(self.consumer.pool())).await.ok()?.ok()?
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_problem_at_a_stage_with_no_fault_is_caught() {
        let findings = [("producer", "database-not-checked"), ("relay", "cut-off"), ("consumer", "late")]
            .map(|(stage, code)| json!({ "stage": stage, "code": code }));
        assert_eq!(wrongly_named(&findings, &[], &[Stage::Consumer]).len(), 3);
        assert_eq!(wrongly_named(&findings, &[Stage::Stream], &[]).len(), 2);
        assert_eq!(wrongly_named(&findings, &[Stage::Producer, Stage::Consumer], &[]), [""; 0]);
    }
}
