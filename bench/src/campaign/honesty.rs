//! The check of Honest status: `jetbox status` is sampled throughout, and each sample is held against the
//! applications' own tables and against the faults that were caused.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jetbox_testkit::{Database, sibling_binary};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::cast::Cast;
use super::jobs::FIRST_ERASED;

/// The consumer's, from enqueue to effect.
pub(super) const OBJECTIVE: Duration = Duration::from_secs(15);
/// Programs put the end of their trouble on record a moment after messages flow again.
const GRACE: Duration = Duration::from_secs(3);
/// These findings speak of a fault that is over, and are true if their stage has had one within this time.
const AFTERMATH: ([&str; 2], Duration) = (["catching-up", "resending"], Duration::from_secs(30));
const BETWEEN_SAMPLES: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(2);

/// The aggregates, and the latest number of each.
type Counters = (Vec<i32>, Vec<i32>);

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stage {
    Producer,
    Relay,
    Stream,
    Consumer,
}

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
    /// Failed liveness probes, each of which would have been a restart.
    pub not_live: u32,
}

pub(super) struct Sampler {
    variables: [(&'static str, String); 3],
    producer: Database,
    consumer: Database,
    http_ports: Vec<u16>,
}

/// The findings of a sample that are neither advice nor effects, and that name a stage with no fault.
fn wrongly_named(status: &Value, faulty: &[Stage], recently: &[Stage]) -> Vec<String> {
    let list = |value: &'_ Value, key: &str| value[key].as_array().cloned().unwrap_or_default();
    let queues = list(status, "queues");
    let consumers = queues.iter().flat_map(|queue| list(queue, "consumers"));
    let findings = consumers.chain(queues.clone()).chain([status.clone()]).flat_map(|part| list(&part, "findings"));
    let is_wrong = |finding: &Value| {
        let stage = Stage::deserialize(&finding["stage"]).expect("every finding has a stage");
        // That a program cannot reach a server is also true when the fault is at the server's end.
        let is_far_end = |other: &Stage| *other == Stage::Stream || (*other, stage) == (Stage::Producer, Stage::Relay);
        let is_cut_off = finding["code"] == "cut-off" && faulty.iter().any(is_far_end);
        let is_aftermath = AFTERMATH.0.iter().any(|code| finding["code"] == *code) && recently.contains(&stage);
        finding["verdict"] != "fine" && !faulty.contains(&stage) && !is_cut_off && !is_aftermath
    };
    findings.filter(is_wrong).map(|one| format!("{} {} {}", one["stage"], one["code"], one["text"])).collect()
}

impl Sampler {
    pub fn new(cast: &Cast) -> Self {
        Self {
            variables: cast.variables(),
            producer: cast.rig.producer.clone(),
            consumer: cast.rig.consumer.clone(),
            http_ports: cast.relays.iter().chain(&cast.consumers).map(|member| member.http_port).collect(),
        }
    }

    pub async fn run(&self, suspects: &Suspects, tally: &mut Tally) -> Infallible {
        // Each with a time by which it had committed.
        let mut committed: VecDeque<(Instant, Counters)> = VecDeque::new();
        loop {
            sleep(BETWEEN_SAMPLES).await;
            if let Some(counters) = self.counters().await {
                committed.push_back((Instant::now(), counters));
            }
            let began = Instant::now();
            while committed.get(1).is_some_and(|(by, _)| began - *by > OBJECTIVE) {
                committed.pop_front();
            }
            let (exit_code, status) = self.status().await;
            // After the sample, so a message that has no effect now had none during it.
            let is_stuck = match committed.front().filter(|(by, _)| began - *by > OBJECTIVE) {
                Some((_, counters)) => self.lacks_effect(counters).await,
                None => false,
            };
            let faulty = suspects.within(GRACE, began);
            let mut lies = wrongly_named(&status, &faulty, &suspects.within(AFTERMATH.1, began));
            lies.extend((exit_code == 0 && is_stuck).then(|| "exit code 0 while a message is stuck".to_owned()));
            lies.extend((exit_code != 0 && status.is_null()).then(|| "no report".to_owned()));
            if !lies.is_empty() {
                eprintln!("         false sample, with faults at {faulty:?}: {}", lies.join("; "));
            }
            tally.samples += 1;
            tally.while_stuck += u32::from(is_stuck);
            tally.false_samples += u32::from(!lies.is_empty());
            for answer in futures_util::future::join_all(self.http_ports.iter().map(|port| liveness(*port))).await {
                if let Some(answer) = answer.filter(|answer| !answer.starts_with("HTTP/1.0 200")) {
                    eprintln!("         liveness failed: {}", answer.lines().last().unwrap_or_default());
                    tally.not_live += 1;
                }
            }
        }
    }

    /// A new message can overtake those that a fault has made late, and that fault is still to blame for them.
    /// Returns whether they have all taken effect in time.
    pub async fn wait_for_backlog(&self, limit: Duration) -> bool {
        let worked_off = async {
            let counters = self.counters().await.unwrap_or_default();
            while self.lacks_effect(&counters).await {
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

    async fn status(&self) -> (i32, Value) {
        let mut command = Command::new(sibling_binary("jetbox"));
        command.env_clear().envs(self.variables.clone()).args(["status", "--json"]);
        let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        (output.status.code().unwrap_or(-1), serde_json::from_slice(&output.stdout).unwrap_or_default())
    }

    /// False if the database does not say.
    async fn lacks_effect(&self, (aggregates, numbers): &Counters) -> bool {
        let query = sqlx::query_scalar(
            "select not pg_is_in_recovery() and exists (
                 select from unnest($1, $2) c (aggregate, number)
                 where (select true from effect e where (e.aggregate, e.number) = (c.aggregate, c.number)
                        limit 1) is null)",
        );
        matches!(
            timeout(PATIENCE, query.bind(aggregates).bind(numbers).fetch_one(self.consumer.pool())).await,
            Ok(Ok(true))
        )
    }
}

/// `None` for a process that is dead or frozen.
async fn liveness(port: u16) -> Option<String> {
    let ask = async {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).await?, String::new());
        stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut answer).await.map(|_| answer)
    };
    timeout(Duration::from_millis(300), ask).await.ok()?.ok().filter(|answer| !answer.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_problem_at_a_stage_with_no_fault_is_caught_wherever_it_stands_and_an_effect_is_not() {
        let finding = |verdict, stage, code| json!({ "verdict": verdict, "stage": stage, "code": code });
        let status = json!({
            "findings": [finding("notChecked", "producer", "database-not-checked")],
            "queues": [{
                "findings": [finding("problem", "relay", "cut-off"), finding("fine", "relay", "no-relay")],
                "consumers": [{ "findings": [finding("problem", "consumer", "late")] }],
            }],
        });
        assert_eq!(wrongly_named(&status, &[], &[Stage::Consumer]).len(), 3);
        assert_eq!(wrongly_named(&status, &[Stage::Stream], &[]).len(), 2);
        assert_eq!(wrongly_named(&status, &[Stage::Producer, Stage::Consumer], &[]), [""; 0]);
    }
}
