//! Pulls a partition's messages from its durable, and lets none run before those that the relay sent earlier.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jetbox_core::wire;
use jetbox_runtime::log::{Stamp, Step};
use jetbox_runtime::trouble::Interruption;

use super::catch_up::CatchUp;
use super::durable::{Delivery, Durable};
use super::feed::Feed;
use super::range::SubjectRange;
use crate::inbound::Received;

/// How long the checkpoint's task gets to see in the stream's label that the queue has grown, and to end the durable.
const GROWTH_PATIENCE: Duration = Duration::from_secs(3);
const BETWEEN_UNHEARD_PULLS: Duration = Duration::from_millis(100);

pub(super) async fn run(
    mut feed: Feed<'_>,
    mut durable: Durable,
    range: &SubjectRange,
    catch_up: &mut CatchUp,
) -> Result<Infallible, Interruption> {
    let cursor = feed.cursor.clone();
    loop {
        feed.pulse.beat();
        // The checkpoint's task passes on the relay's heads (each partition's last number) once this reader has read as
        // far as they reach, or has had nothing for a while. A number that it has not seen by then must be fetched.
        let heads = cursor.heads.lock().unwrap().take();
        if let Some(heads) = heads {
            while let Some(number) = { cursor.chain().poll(&heads, feed.owned.number) } {
                catch_up.fetch(&mut feed, number).await?;
            }
        }
        catch_up.note_progress(&feed).await?;
        if durable.is_pulling() {
            let deliveries = tokio::select! {
                biased;
                deliveries = durable.receive() => deliveries,
                () = cursor.has_heads.notified() => continue,
            };
            if deliveries.is_err() && durable.may_be_too_new() {
                tokio::time::sleep(BETWEEN_UNHEARD_PULLS).await;
                continue;
            }
            let now = feed.context.ends().map_or(0, |ends| ends.may_lack_through());
            let may_lack_through = range.ends.may_lack_through().max(now);
            for delivery in deliveries? {
                admit(&mut feed, delivery, range, may_lack_through, catch_up).await?;
            }
            feed.flush().await?;
        } else if durable.is_at_end {
            feed.drain().await?;
        } else {
            let free = feed.wait_for_room().await?;
            // Acks go first. Otherwise the broker would count more than the prefetch as unacknowledged.
            feed.context.instance.acks.flush().await;
            durable.pull(free).await?;
        }
    }
}

/// Puts one delivery into the feed, after fetching from the relay whatever is missing before it.
async fn admit(
    feed: &mut Feed<'_>,
    Delivery { mut message, sequence, stored_at, pending }: Delivery,
    range: &SubjectRange,
    may_lack_through: u64,
    catch_up: &mut CatchUp,
) -> Result<(), Interruption> {
    feed.owned.window.unfetched.store(pending, Ordering::Relaxed);
    let reply = message.reply.take().ok_or(Interruption::Because("a delivery cannot be acknowledged"))?;
    let stamp = message.headers.as_ref().and_then(Stamp::read);
    if stamp.is_some_and(|stamp| stamp.partitions > range.ends.label.partitions) {
        // The queue has grown. Taking this number would skip lower ones, whose messages are in a new partition now.
        feed.flush().await?;
        tokio::time::sleep(GROWTH_PATIENCE).await;
        return Err(Interruption::Because("a message has more partitions than its stream"));
    }
    // A relay from before there were numbers sets only the position header, and the sequence stands in for the number.
    // A message of another publisher has neither header, and no place in the chain.
    let is_from_relay = || message.headers.as_ref().is_some_and(|headers| headers.get(wire::POSITION_HEADER).is_some());
    let number = stamp.map(|stamp| stamp.number).or_else(|| is_from_relay().then_some(sequence.cast_signed()));
    let step = loop {
        let step = match (stamp, number) {
            (Some(stamp), _) => feed.cursor.chain().check(stamp),
            (None, Some(_)) => feed.cursor.chain().check_unnumbered(sequence, may_lack_through),
            (None, None) => Step::Run,
        };
        let Step::CatchUp(through) = step else { break step };
        catch_up.fetch(feed, through).await?;
    };

    // The chain moves on even for a message that is filtered out, because the next message names it as its predecessor.
    let ticket = feed.cursor.ticket(message.length, Some((sequence, Some(reply))), number);
    let routes = &feed.context.instance.routes;
    let read = || Received::delivered(routes, message.headers.as_ref(), message.payload, sequence, stored_at);
    let is_ours = |new: &Received| range.ends.label.reader_of(new.aggregate(), range.stored_in) == feed.owned.number;
    match (step == Step::Run).then(read).filter(is_ours) {
        Some(message) => feed.add(message, ticket),
        None => ticket.settle(),
    }
    Ok(())
}
