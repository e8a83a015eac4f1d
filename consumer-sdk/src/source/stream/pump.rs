//! Pulls a partition's messages from its durable, and lets none run before those that the relay sent earlier.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jetbox_core::wire;
use jetbox_runtime::log::{Stamp, Step};

use super::catch_up::CatchUp;
use super::durable::{Delivery, Durable};
use super::error::ReadError;
use super::feed::Feed;
use super::stretch::Stretch;
use crate::inbound::Received;

/// For the checkpoint to see in the stream's label that the queue has grown.
const GROWTH_PATIENCE: Duration = Duration::from_secs(3);

pub(super) async fn run(
    mut feed: Feed<'_>,
    mut durable: Durable,
    stretch: &Stretch,
    catch_up: &mut CatchUp,
) -> Result<Infallible, ReadError> {
    let cursor = feed.cursor.clone();
    loop {
        feed.pulse.beat();
        if let Some(heads) = cursor.take_passed() {
            while let Some(number) = { cursor.chain().poll(&heads, feed.owned.number) } {
                catch_up.fetch(&mut feed, number).await?;
            }
        }
        catch_up.note_progress(&feed).await?;
        if durable.is_pulling() {
            let deliveries = tokio::select! {
                biased;
                deliveries = durable.receive() => deliveries?,
                () = cursor.has_passed() => continue,
            };
            let may_lack_through = feed.intake.ends.may_lack_through().max(stretch.may_lack_through);
            for delivery in deliveries {
                admit(&mut feed, delivery, stretch, may_lack_through, catch_up).await?;
            }
            feed.flush().await?;
        } else if durable.is_at_end {
            feed.drain().await?;
        } else {
            let room = feed.room().await?;
            // First, or the broker would count more than the prefetch as unacknowledged.
            feed.intake.acks.flush().await;
            durable.pull(room.messages, room.bytes).await?;
        }
    }
}

async fn admit(
    feed: &mut Feed<'_>,
    Delivery { mut message, sequence, stored_at, pending }: Delivery,
    stretch: &Stretch,
    may_lack_through: u64,
    catch_up: &mut CatchUp,
) -> Result<(), ReadError> {
    feed.owned.window.unfetched.store(pending, Ordering::Relaxed);
    let reply = message.reply.take().ok_or(ReadError::Because("a delivery cannot be acknowledged"))?;
    let stamp = message.headers.as_ref().and_then(Stamp::read);
    if stamp.is_some_and(|stamp| stamp.partitions > stretch.partitions()) {
        // Its number would pass those of messages that are in a new partition now.
        feed.flush().await?;
        tokio::time::sleep(GROWTH_PATIENCE).await;
        return Err(ReadError::Because("a message has more partitions than its stream"));
    }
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

    // The chain moves on before any filter, for the next message names this one whoever it is for.
    let ticket = feed.ticket(message.length, Some((sequence, reply)), number);
    let read = || {
        Received::delivered(
            &feed.intake.routes,
            message.headers.as_ref(),
            message.payload,
            sequence.cast_signed(),
            stored_at,
        )
    };
    match (step == Step::Run).then(read).filter(|message| stretch.has(message)) {
        Some(message) => feed.add(message, ticket),
        None => ticket.settle(),
    }
    Ok(())
}
