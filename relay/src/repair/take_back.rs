//! After the broker has lost messages, takes back their receipts. The normal path then publishes them again.
//!
//! Every step can be repeated, and the mark stays until the last one, so a crash anywhere only restarts the repair.

use jetbox_runtime::internal::{Pulse, Stream, StreamInfo};
use metrics::counter;

use super::settings;
use crate::interruption::Interruption;
use crate::store::{QueueRow, Store};
use crate::wire::Anchor;

/// Also makes a queue's first stream, which is a repair with nothing to take back.
pub(super) async fn run(
    store: &Store,
    stream: &Stream,
    pulse: &Pulse,
    row: &QueueRow,
    current: Option<&StreamInfo>,
) -> Result<(), Interruption> {
    let generation = std::iter::repeat_with(|| fastrand::i32(1..)).find(|new| Some(*new) != row.generation);
    let generation = generation.expect("the iterator is endless");
    store.begin_repair(generation, &stream.jetstream.namespace).await?;
    settings::apply(stream, &row.settings, generation, current).await?;

    // Late commits and replays put high sequences at low positions, so every receipt has to be looked at.
    let mut survivor = None;
    let mut below = i64::MAX;
    let mut taken_back = 0;
    loop {
        pulse.beat();
        if survivor.is_none() && current.is_some() {
            survivor = last_survivor(stream, store.receipts_below(below).await?).await?;
        }
        let keep_through = survivor.as_ref().map_or(0, |survivor| survivor.sequence);
        let (lowest, deleted) = store.take_back(below, keep_through).await?;
        taken_back += deleted;
        match lowest {
            Some(position) => below = position,
            None => break,
        }
    }

    let had_published = row.anchor().is_some();
    store.finish_repair(survivor.as_ref(), had_published).await?;
    if had_published {
        counter!("jetbox_relay_repairs_total", "queue" => stream.queue.clone()).increment(1);
        tracing::warn!(
            queue = stream.queue,
            messages = taken_back,
            "repaired the stream; publishing again what it lost"
        );
    }
    Ok(())
}

/// The stream keeps a prefix of what was confirmed, so among receipts in sequence order the survivors come first.
async fn last_survivor(stream: &Stream, mut receipts: Vec<(Anchor, bool)>) -> Result<Option<Anchor>, Interruption> {
    let (mut survivors, mut unknown_until) = (0, receipts.len());
    // The lowest first: where a whole batch is lost, that is the only question.
    let mut probe = 0;
    while survivors < unknown_until {
        // In a stream with another history, a sequence under the first proves nothing unless the age agrees.
        let (receipt, is_old) = &receipts[probe];
        let survives =
            if *is_old { receipt.holds(stream).await? } else { receipt.is_present(stream).await? == Some(true) };
        if survives {
            survivors = probe + 1;
        } else {
            unknown_until = probe;
        }
        probe = usize::midpoint(survivors, unknown_until);
    }
    receipts.truncate(survivors);
    Ok(receipts.pop().map(|(survivor, _)| survivor))
}
