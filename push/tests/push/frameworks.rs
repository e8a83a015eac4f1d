//! The ordinary mistakes with a claim, made with the real Django, SQLAlchemy and node-postgres.
//!
//! Each application has a route for each mistake, and each route has a consumer of that name.

use std::path::{Path, PathBuf};
use std::process::Command;

use jetbox_testkit::{Process, eventually, free_port};
use serde_json::Value;

use crate::world::World;

/// What becomes of four messages: their statuses, their effects, and the problem that `status` names.
const MISTAKES: [(&str, &str, &str, &str); 7] = [
    ("sound", "processed", "4|4", ""),
    ("autocommit", "dead", "0|0", "dead-letters"),
    ("error-commits", "processed", "0|0", "claimed-but-failed"),
    ("halfway", "processed", "0|0", "claimed-but-failed"),
    ("forgotten", "dead", "4|4", "dead-letters"),
    ("rolled-back", "dead", "4|4", "dead-letters"),
    ("swapped", "processed", "4|4", ""),
];

fn tool(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("JETBOX_TOOLS").expect("JETBOX_TOOLS is not set; run scripts/test --all")).join(path)
}

async fn none_goes_unseen(mut application: Command, script: &str) {
    let (world, port) = (World::start().await, free_port());
    application.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/push/frameworks").join(script));
    application.env("DATABASE_URL", world.app_db.url()).env("PORT", port.to_string());
    let _application = Process::start(application);
    eventually(true, async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    world.enqueue(1..=4, "n").await;
    let _sidecars = MISTAKES.map(|(mistake, ..)| {
        let attempts = if mistake == "swapped" { 1000 } else { 2 };
        let flags = format!("--consumer {mistake} --concurrency 2 --attempts {attempts}");
        world.push(&format!("http://127.0.0.1:{port}/{mistake}"), &flags)
    });

    for (mistake, status, effects, problem) in MISTAKES {
        let statuses =
            format!("select status, count(*) from inbox.message_status where consumer = '{mistake}' group by 1");
        world.db.wait_for(&statuses, &format!("{status}|4")).await;
        let counted = format!("select count(*), count(distinct number) from effect where aggregate = '{mistake}'");
        assert_eq!(world.db.rows(&counted).await, effects, "{mistake}");
        let problems = async || {
            let status: Value = serde_json::from_str(&world.jetbox("status --json").await.1).unwrap();
            let consumers = status["queues"][0]["consumers"].as_array().unwrap();
            let findings = consumers.iter().find(|one| one["name"] == mistake).unwrap()["findings"].as_array().unwrap();
            let problems = findings.iter().filter(|one| one["verdict"] == "problem");
            Vec::from_iter(problems.map(|one| one["code"].as_str().unwrap())).join(" ")
        };
        eventually(problem.to_owned(), problems).await;
    }
    for (mistake, remedy) in [("autocommit", "claim and write in one transaction"), ("swapped", "and not for")] {
        let refused = format!(
            "select bool_or(strpos(error, '{remedy}') > 0) from inbox.attempt join inbox.consumer c on c.id = consumer_id
             where name = '{mistake}'"
        );
        assert_eq!(world.db.rows(&refused).await, "t", "{mistake}");
    }
    assert_eq!(world.jetbox("status").await.0, 1);
}

#[tokio::test]
#[ignore = "needs Python; scripts/test --all provides it"]
async fn once_no_mistake_with_django_loses_or_repeats_work_unseen() {
    none_goes_unseen(Command::new(tool("python/bin/python")), "with_django.py").await;
}

#[tokio::test]
#[ignore = "needs Python; scripts/test --all provides it"]
async fn once_no_mistake_with_sqlalchemy_loses_or_repeats_work_unseen() {
    none_goes_unseen(Command::new(tool("python/bin/python")), "with_sqlalchemy.py").await;
}

#[tokio::test]
#[ignore = "needs Node.js; scripts/test --all provides it"]
async fn once_no_mistake_with_node_postgres_loses_or_repeats_work_unseen() {
    let mut node = Command::new("node");
    node.env("NODE_PATH", tool("typescript/node_modules"));
    none_goes_unseen(node, "with_pg.cjs").await;
}
