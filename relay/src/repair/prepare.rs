//! The check at the start of each round.

use jetbox_runtime::internal::{Pulse, Stream};

use super::settings::{accept, apply};
use super::take_back;
use crate::interruption::Interruption;
use crate::store::{QueueRow, Store};
use crate::wire::Target;

/// Makes or repairs the stream if it needs that. `None` after a repair, which has made `row` stale.
pub(crate) async fn prepare(
    store: &Store,
    stream: &Stream,
    pulse: &Pulse,
    row: &QueueRow,
) -> Result<Option<Target>, Interruption> {
    let connection = stream.jetstream.connection();
    let info = stream.info().await?;
    if let Some(info) = &info {
        let label = accept(stream, &row.settings, info)?;
        let sound = !row.repairing
            && row.generation == Some(label.generation)
            && match row.anchor() {
                Some(anchor) => anchor.holds_or_returns(stream).await?,
                None => true,
            };
        if sound {
            apply(stream, &row.settings, label.generation, Some(info)).await?;
            let (namespace, queue) = (stream.jetstream.namespace.clone(), stream.queue.clone());
            return Ok(Some(Target { namespace, queue, label, connection, max_bytes: row.settings.stream_max_bytes }));
        }
    }
    take_back::run(store, stream, pulse, row, info.as_ref()).await?;
    Ok(None)
}
