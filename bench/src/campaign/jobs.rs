//! An operator's jobs among the faults, through the real command.

use std::process::Command;
use std::time::{Duration, Instant};

use jetbox_testkit::{eventually, sibling_binary};
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::cast::{Cast, Side};
use super::losses;

pub(super) const MOST_PARTITIONS: u16 = 64;
/// The aggregates from this one up are made to be erased.
pub(super) const FIRST_ERASED: i32 = 1_000_000;
const SECRET: &str = "a-customers-name";
/// The fault before may still be in the way.
const PATIENCE: Duration = Duration::from_secs(180);

impl Cast {
    /// Again, until it succeeds.
    async fn jetbox(&self, arguments: &str) {
        let began = Instant::now();
        loop {
            let mut command = Command::new(sibling_binary("jetbox"));
            command
                .env_clear()
                .envs(self.variables())
                .args(arguments.split(' '))
                .args(["--reason", "campaign", "--yes"]);
            let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
            if output.status.success() {
                return;
            }
            let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(began.elapsed() < PATIENCE, "jetbox {arguments}: {said}");
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Again, until the database answers.
    pub(super) async fn ask(&self, side: Side, sql: &str) -> String {
        let mut answer = None;
        eventually(true, async || {
            answer = self.database(side).try_rows(sql).await.ok();
            answer.is_some()
        })
        .await;
        answer.unwrap()
    }

    pub async fn grow(&self) -> String {
        let from: u16 = self.ask(Side::Producer, "select partitions from outbox.queue").await.parse().unwrap();
        let to = (from * 2).min(MOST_PARTITIONS);
        self.jetbox(&format!("queue grow counts --partitions {to}")).await;
        format!("queue grow, from {from} to {to} partitions")
    }

    pub async fn pause(&self, hold: Duration) {
        self.jetbox("consumer pause counter").await;
        let latest = "select max(id) from effect";
        let before = self.ask(Side::Consumer, latest).await;
        sleep(hold).await;
        assert_eq!(self.ask(Side::Consumer, latest).await, before, "a paused consumer has had an effect");
        self.jetbox("consumer resume counter").await;
    }

    /// Of an aggregate's 30 messages, some are processed, some parked, and some on their way.
    pub async fn erase(&mut self, wait: Duration) -> String {
        let aggregate = FIRST_ERASED + self.erased;
        self.erased += 1;
        let produce = |made: u8, more: &str| {
            format!(
                r#"select produce({aggregate}, 10, 'Single', '{{"name": "{SECRET}"{more}}}')
                   where (select count(*) from written where aggregate = {aggregate}) = {made}"#
            )
        };
        self.ask(Side::Producer, &produce(0, "")).await;
        self.ask(Side::Producer, &produce(1, r#", "failing_until": "2999-01-01T00:00:00Z""#)).await;
        sleep(wait).await;
        self.ask(Side::Producer, &produce(2, "")).await;
        self.jetbox(&format!("erase --aggregate Counter:{aggregate}")).await;

        let erased =
            format!("select count(*) from inbox.outcome where aggregate_id = '{aggregate}' and status = 'erased'");
        let erased: u8 = self.ask(Side::Consumer, &erased).await.parse().unwrap();
        let effects =
            format!("select coalesce(array_agg(distinct number), '{{}}') from effect where aggregate = {aggregate}");
        let effects = self.ask(Side::Consumer, &effects).await;
        let processed = effects.split(',').filter(|numbers| *numbers != "{}").count();
        assert_eq!(usize::from(erased) + processed, 30, "each message has an effect, or an outcome that says why not");
        // From now on, an effect of one of the others counts as a phantom.
        let rewrite = format!(
            "with old as (delete from written where aggregate = {aggregate} returning *)
             insert into written select aggregate, n, n, nonce from old, unnest('{effects}'::int[]) n
             where n between first and last;
             update counter set number = {processed} where aggregate = {aggregate}"
        );
        self.ask(Side::Producer, &rewrite).await;
        // Later faults may hide what is left there, by losing the store.
        assert!(!self.is_in_files(), "erased content is in the broker's files");
        format!("erase of 30 messages, {erased} of them unprocessed")
    }

    /// A cluster also has it in its Raft logs.
    fn is_in_files(&self) -> bool {
        matches!(&self.rig.nodes[..], [only] if block_in_place(|| only.has_in_files(SECRET)))
    }

    /// The places that still have erased content.
    pub async fn leaks(&self) -> Vec<&'static str> {
        if self.erased == 0 {
            return Vec::new();
        }
        let in_hex: String = SECRET.bytes().map(|byte| format!("{byte:02x}")).collect();
        let is_in_dump = |side: Side| {
            let dump = block_in_place(|| self.rig.servers[side as usize].dump(side.database()));
            dump.contains(SECRET) || dump.contains(&in_hex)
        };
        let stream = losses::read(&self.rig, 1).await.expect("the stream cannot be read");
        let places = [
            ("the producer's dump", is_in_dump(Side::Producer)),
            ("the consumer's dump", is_in_dump(Side::Consumer)),
            ("the stream", stream.values().any(|fact| fact.aggregate >= FIRST_ERASED)),
            ("the broker's files", self.is_in_files()),
        ];
        places.into_iter().filter_map(|(place, has_it)| has_it.then_some(place)).collect()
    }
}
