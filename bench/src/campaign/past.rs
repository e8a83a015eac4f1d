//! Faults in which something from the past comes back: a consumer, a backup of its inbox, or a clone of the producer.

use std::time::Duration;

use jetbox_testkit::{Database, Process, eventually, sibling_binary};
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::cast::{Cast, Side};
use super::progress;

impl Cast {
    /// Whether the relay is still sending copies of what the stream has lost.
    pub async fn is_restoring(&self) -> bool {
        self.ask(Side::Producer, "select exists (select from outbox.replay)").await == "t"
    }

    async fn set_retentions(&self, settings: &str) {
        self.ask(Side::Producer, &format!("select outbox.create_queue('counts', {settings})")).await;
    }

    /// Until the stream has dropped all that it had, and returns its last sequence of that time.
    async fn wait_for_expiry(&self) -> u64 {
        let state = async || Some(self.rig.stream().await?.info().await.ok()??.state);
        let mut last = None;
        eventually(true, async || {
            let Some(state) = state().await else { return false };
            state.first_seq > *last.get_or_insert(state.last_seq)
        })
        .await;
        last.unwrap()
    }

    /// Every instance is down while messages come, pass the outbox's retention and expire from the stream.
    pub async fn stay_down_past_retention(&mut self) -> String {
        progress::measure(&self.rig).await;
        // The short retention would drop the copies that an earlier loss has asked for, and `status` would say so for a day.
        eventually(false, async || self.is_restoring().await).await;
        self.consumers.iter_mut().for_each(|member| member.process.kill());
        let published = "select count(produce(n, 2, 'Single')) from generate_series(-99, -1) n";
        self.ask(Side::Producer, published).await;
        self.set_retentions("outbox_retention => '1s', stream_retention => '2s'").await;
        eventually(true, async || self.ask(Side::Producer, "select kept >= 198 from outbox.consumer").await == "t")
            .await;
        self.wait_for_expiry().await;
        let kept = self.ask(Side::Producer, "select kept from outbox.consumer").await;

        // The outbox's first, and the stream's once it has no copy that cannot be sent again. A later fault could
        // otherwise lose such a copy, and `status` would rightly report that for a day.
        self.set_retentions("outbox_retention => '3 days'").await;
        let last = self.wait_for_expiry().await;
        let accounted = format!("select accounted_through >= {last} from outbox.relay_state");
        eventually(true, async || self.ask(Side::Producer, &accounted).await == "t").await;
        self.set_retentions("stream_retention => '7 days'").await;
        self.consumers.iter_mut().for_each(|member| member.process.restart());
        format!("every consumer down past both retentions, with {kept} messages kept for them")
    }

    /// The consumer's whole database goes back, with its effects.
    pub async fn restore_old_inbox(&mut self, age: Duration) -> String {
        progress::measure(&self.rig).await;
        let backup = block_in_place(|| self.rig.servers[1].dump("consumer"));
        sleep(age).await;
        progress::measure(&self.rig).await;
        self.consumers.iter_mut().for_each(|member| member.process.kill());
        let effects = async || self.rig.consumer.number("select count(*) from effect").await;
        let before = effects().await;
        // All at once, or `status` could take them in another order, and the restore end in a deadlock.
        let lock = "lock inbox.schema_version, inbox.trouble, inbox.consumer, inbox.instance, inbox.place, inbox.parked, \
                    inbox.cleared, inbox.outcome, effect;";
        let patient = "set deadlock_timeout = '1min';";
        block_in_place(|| self.rig.servers[1].restore(&format!("{patient}{lock}{backup}"), "consumer"));
        let undone = before - effects().await;
        assert!(undone > 0, "the restore has undone nothing");
        self.consumers.iter_mut().for_each(|member| member.process.restart());
        format!("the inbox restored from a backup, which undid {undone} effects")
    }

    /// A clone of the producer's disk gets a relay and messages of its own. Their effects would count as phantoms.
    pub async fn run_a_copy(&self) {
        progress::measure(&self.rig).await;
        // A real clone has a disk of its own. This one would flush all its files at startup, and stall the others' commits.
        let clone = self.rig.servers[0].standby(&["fsync=off"], &[]).await;
        let copy = Database::at(&clone.url("producer"));
        clone.promote().await;
        copy.run("select produce(n, 5, 'Single') from generate_series(1, 50) n").await;
        let command = |program| self.rig.command(&sibling_binary(program), &copy, &|url| url.to_owned());
        let _relay = Process::start(command("jetbox-relay"));
        let mut erase = command("jetbox");
        erase.args(["erase", "--aggregate", "Counter:1", "--reason", "campaign", "--yes"]);
        let mut erase = Process::start(erase);
        assert!(erase.exit().await.code() == Some(2) && erase.log().contains("a copy"), "{}", erase.log());
        copy.wait_for("select is_copy from outbox.relay_state", "t").await;
    }
}
