//! `jetbox dev`.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use jetbox_servers::{Signal, postgres};
use jetbox_testkit::{Database, Process, Sandbox, eventually, free_port};
use serde_json::Value;

use crate::served::answer;
use crate::world::{bare, run};

const JETBOX: &str = env!("CARGO_BIN_EXE_jetbox");

/// `program` is `jetbox`. Its temporary files go into `folder`, and it finds the servers as the tests do.
fn dev_with(mut program: Command, folder: &Path, flags: &[&str]) -> Command {
    program.args(["dev", "--dashboard-port", "0"]).args(flags).current_dir(folder).env("TMPDIR", folder);
    program
}

fn dev(folder: &Sandbox, flags: &[&str]) -> Command {
    dev_with(Command::new(JETBOX), folder.path(), flags)
}

async fn start(mut command: Command) -> (Process, Value) {
    command.arg("--json");
    let mut process = Process::start(command);
    eventually(true, async || process.log().ends_with("}\n") || !process.is_running()).await;
    let urls = serde_json::from_str(&process.log()).unwrap();
    (process, urls)
}

fn database(urls: &Value) -> Database {
    Database::at(urls["databaseUrl"].as_str().unwrap())
}

fn is_any_listening(urls: &Value) -> bool {
    let port = |url: &Value| reqwest::Url::parse(url.as_str().unwrap()).unwrap().port().unwrap();
    urls.as_object().unwrap().values().any(|url| TcpStream::connect(("127.0.0.1", port(url))).is_ok())
}

fn is_empty(folder: &Path) -> bool {
    folder.read_dir().unwrap().next().is_none()
}

async fn interrupt(mut process: Process) {
    process.signal(Signal::SIGINT);
    assert!(process.exit().await.success());
}

#[tokio::test]
async fn what_it_prints_is_a_file_of_variables_and_its_first_message_is_published() {
    let (folder, elsewhere) = (Sandbox::new("dev"), Sandbox::new("variables"));
    let mut command = dev(&folder, &["--queue", " Billing,mail"]);
    command.arg("--env-file").arg(elsewhere.path().join("saved.env")).env("PGSSLMODE", "require");
    // `jetbox dev` must ignore the server that the terminal's variables name.
    command.env("DATABASE_URL", format!("postgres://other@127.0.0.1:{}/other", free_port()));
    let process = Process::start(command);
    process.wait_for_log("deletes the data").await;
    let (printed, variables) = (process.log(), elsewhere.write("jetbox.env", process.log()));
    let saved = elsewhere.path().join("saved.env");
    assert!(std::fs::read_to_string(&saved).unwrap().lines().skip(1).eq(printed.lines().skip(1).take(2)));
    assert_eq!(saved.metadata().unwrap().mode() & 0o777, 0o600);
    let shell = async |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!(". \"$0\"; {}", line.replace("jetbox ", "\"$1\" "))]).arg(&variables).arg(JETBOX);
        run(shell).await
    };
    let [enqueue, trace] = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("#   ")))[..] else {
        panic!("{printed}")
    };
    shell(enqueue).await.says(0, &["(1 row)"]);
    eventually(true, async || shell(trace).await.text.contains("stored at sequence 1")).await;
    shell("jetbox status").await.says(0, &["billing", "mail"]);

    let dashboard = printed.lines().find_map(|line| line.strip_prefix("# The dashboard is at ")).unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    eventually(true, async || answer(client.get(dashboard)).await.1.contains("billing")).await;
    interrupt(process).await;
    assert!(is_empty(folder.path()));
}

#[tokio::test]
async fn a_folder_keeps_the_data_and_the_urls_through_a_stop_and_a_kill() {
    // Only its owner may pass through this folder, and for root, PostgreSQL runs as another user.
    let folder = Sandbox::new("dev");
    let kept = || dev(&folder, &["--data", "my \"data\""]);
    let (process, first) = start(kept()).await;
    database(&first).run("select outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-1')").await;
    database(&first).wait_for("select status from outbox.message_status", "published").await;
    run(kept()).await.says(2, &["another `jetbox dev` is using it"]);
    interrupt(process).await;
    assert!(!is_any_listening(&first));

    let (mut process, second) = start(kept()).await;
    assert_eq!([&second["databaseUrl"], &second["natsUrl"]], [&first["databaseUrl"], &first["natsUrl"]]);
    process.kill();
    eventually(false, async || is_any_listening(&second)).await;
    eventually(false, async || folder.path().join("my \"data\"/postgres/data/postmaster.pid").exists()).await;

    let (process, third) = start(kept()).await;
    let mut trace = bare("trace ord-1");
    trace
        .env("DATABASE_URL", third["databaseUrl"].as_str().unwrap())
        .env("NATS_URL", third["natsUrl"].as_str().unwrap());
    assert!(run(trace).await.text.contains("stored at sequence 1, still there"));
    interrupt(process).await;
    run(dev(&folder, &["--data", "."])).await.says(2, &["it has other files"]);
}

#[tokio::test]
async fn it_works_as_an_ordinary_user_and_ends_with_the_reason_when_a_server_does() {
    let (folder, programs) = (Sandbox::new("dev"), Sandbox::new("programs"));
    std::fs::copy(JETBOX, programs.path().join("jetbox")).unwrap();
    [&folder, &programs].map(Sandbox::path).into_iter().for_each(|path| postgres::hand_over(path).unwrap());
    // A shell makes the copy the running program, for another test's child may hold that file open for a moment.
    let mut command = postgres::as_server("sh").unwrap();
    command.args(["-c", r#"until "$0" --version >/dev/null 2>&1; do sleep 0.1; done; exec "$0" "$@""#]);
    command.arg(programs.path().join("jetbox"));
    let (mut process, urls) = start(dev_with(command, folder.path(), &[])).await;
    let home = folder.path().read_dir().unwrap().next().unwrap().unwrap();
    assert_ne!(home.metadata().unwrap().uid(), 0);

    let id = database(&urls).rows("select split_part(pg_read_file('postmaster.pid'), E'\\n', 1)").await;
    assert!(Command::new("sh").args(["-c", "kill -INT \"$0\"", &id]).status().unwrap().success());
    assert_eq!(process.exit().await.code(), Some(2));
    assert!(process.log().contains("postgres has ended") && process.log().contains("is shut down"));
    assert!(is_empty(folder.path()) && !is_any_listening(&urls));
}

#[tokio::test]
async fn what_it_cannot_do_is_said_and_leaves_nothing_behind() {
    let folder = Sandbox::new("dev");
    let mut command = dev(&folder, &[]);
    command.env("PG_BIN", "/no/such/folder").env("NATS_SERVER", "/no/such/file");
    run(command).await.says(2, &["PG_BIN is \"/no/such/folder\"", "NATS_SERVER is \"/no/such/file\""]);
    run(dev(&folder, &["--queue", "no good"])).await.says(2, &["no good"]);
    let other = format!("nats://127.0.0.1:{}", free_port());
    run(dev(&folder, &["--nats-url", &other])).await.says(2, &["servers of its own"]);
    assert!(is_empty(folder.path()));
    let own = folder.write(".env", "SECRET=mine");
    run(dev(&folder, &["--env-file", ".env"])).await.says(2, &["did not write it"]);
    assert_eq!(std::fs::read_to_string(own).unwrap(), "SECRET=mine");
}
