//! Takes one sample of each of Jetbox's reports, as an operator would see it.

use std::process::Command;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use jetbox_testkit::{Process, free_port, sibling_binary};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stage {
    Producer,
    Relay,
    Stream,
    Consumer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Report {
    Status,
    Trace,
    Audit,
    Overview,
}

pub(super) struct Sample {
    /// When the servers were first asked.
    pub began: Instant,
    pub is_green: bool,
    /// Each finding that is neither advice nor an effect. `None` if it has given an error, and no report.
    pub findings: Option<Vec<Value>>,
}

pub(super) struct Reports {
    variables: [(&'static str, String); 3],
    dashboard_port: u16,
    _dashboard: Process,
}

fn command(variables: &[(&'static str, String)], arguments: &[&str]) -> Command {
    let mut command = Command::new(sibling_binary("jetbox"));
    command.env_clear().envs(variables.to_vec()).args(arguments);
    command
}

/// Wherever they stand in a report.
fn findings_in(json: &Value) -> Vec<Value> {
    match json {
        Value::Object(fields) if fields.contains_key("runbook") => {
            Vec::from_iter((json["verdict"] != "fine").then(|| json.clone()))
        }
        Value::Object(fields) => fields.values().flat_map(findings_in).collect(),
        Value::Array(items) => items.iter().flat_map(findings_in).collect(),
        _ => Vec::new(),
    }
}

fn problems_on(page: &str) -> Vec<Value> {
    let problem = |rest: &str| {
        let (anchor, text) = rest.split_once("\">")?;
        let (stage, code) = anchor.split_once('-')?;
        Some(json!({ "stage": stage, "code": code, "text": text.split('<').next() }))
    };
    page.split(r#"class="note problem" id=""#).skip(1).map(|rest| problem(rest).expect("it has an anchor")).collect()
}

impl Reports {
    pub fn start(variables: [(&'static str, String); 3]) -> Self {
        let dashboard_port = free_port();
        let dashboard = command(&variables, &["dashboard", "--http-addr", &format!("127.0.0.1:{dashboard_port}")]);
        Self { variables, dashboard_port, _dashboard: Process::start(dashboard) }
    }

    /// A trace is that of `aggregate`.
    pub async fn sample(&self, report: Report, aggregate: i32) -> Sample {
        match report {
            Report::Status => self.run(&["status"]).await,
            Report::Trace => self.run(&["trace", &aggregate.to_string()]).await,
            // Longer than any backlog may last.
            Report::Audit => self.run(&["audit", "--since", "6m"]).await,
            Report::Overview => self.overview().await,
        }
    }

    async fn run(&self, arguments: &[&str]) -> Sample {
        let (mut command, began) = (command(&self.variables, arguments), Instant::now());
        let output = tokio::task::spawn_blocking(move || command.arg("--json").output()).await.unwrap().unwrap();
        if output.status.code().is_none_or(|code| code > 2) {
            panic!("jetbox {arguments:?} has crashed: {}", String::from_utf8_lossy(&output.stderr));
        }
        let findings = serde_json::from_slice(&output.stdout).ok().as_ref().map(findings_in);
        Sample { began, is_green: output.status.success(), findings }
    }

    async fn overview(&self) -> Sample {
        let page = get(self.dashboard_port, "/", Duration::from_secs(10)).await.unwrap_or_default();
        let sampled_at = page.split("Sampled <time datetime=\"").nth(1).and_then(|rest| rest.split('"').next());
        let age = sampled_at.map(|time| Utc::now() - time.parse::<DateTime<Utc>>().expect("it is a time"));
        Sample {
            began: Instant::now() - age.and_then(|age| age.to_std().ok()).unwrap_or_default(),
            is_green: page.contains("banner fine"),
            findings: (age.is_some() || page.contains("Connecting")).then(|| problems_on(&page)),
        }
    }
}

/// The whole answer, or `None` from a process that is dead or frozen.
pub(super) async fn get(port: u16, path: &str, patience: Duration) -> Option<String> {
    let ask = async {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).await?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).await?;
        stream.read_to_string(&mut answer).await.map(|_| answer)
    };
    timeout(patience, ask).await.ok()?.ok().filter(|answer| !answer.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_is_seen_wherever_it_stands_and_an_effect_is_not() {
        let finding = |verdict, code| json!({ "verdict": verdict, "code": code, "runbook": "" });
        let status = json!({
            "findings": [finding("notChecked", "database-not-checked")],
            "queues": [{ "findings": [finding("fine", "no-relay")], "consumers": [{ "findings": [finding("problem", "late")] }] }],
        });
        assert_eq!(
            Vec::from_iter(findings_in(&status).iter().map(|one| &one["code"])),
            ["database-not-checked", "late"]
        );
        let page = r#"<p class="note problem" id="relay-no-relay">none <a>"#;
        assert_eq!(problems_on(page), [json!({ "stage": "relay", "code": "no-relay", "text": "none " })]);
    }
}
