//! Makes sure that a queue's stream exists, is its own, would lose nothing, and follows the queue's settings.

use jetbox_core::wire::{Namespace, StreamLabel};
use jetbox_runtime::BrokerError;
use jetbox_runtime::internal::{StreamConfig, StreamInfo};

use crate::error::Trouble;
use crate::leader::Leader;
use crate::outbound::Outbound;
use crate::repair;
use crate::store::{QueueRow, QueueSettings};

const DUPLICATE_WINDOW_SECONDS: i64 = 120;
const NANOS: i64 = 1_000_000_000;
/// More than JetStream adds to a body: its record's frame, the subject and our headers.
const RECORD_OVERHEAD: usize = 600;

/// A stream that has been checked, for one round.
pub(crate) struct Target {
    pub namespace: Namespace,
    pub queue: String,
    pub label: StreamLabel,
    pub connection: Option<u64>,
    max_bytes: i64,
}

impl Target {
    pub fn could_hold(&self, message: &Outbound) -> bool {
        self.max_bytes <= 0 || message.body.len() + RECORD_OVERHEAD < self.max_bytes.unsigned_abs() as usize
    }
}

/// `None` after a repair, which has made `row` stale.
pub(crate) async fn prepare(leader: &Leader, row: &QueueRow) -> Result<Option<Target>, Trouble> {
    let connection = leader.stream.jetstream.connection();
    let info = leader.stream.info().await?;
    if let Some(info) = &info {
        let label = accept(leader, &row.settings, info)?;
        let sound = !row.repairing
            && row.generation == Some(label.generation)
            && match row.anchor() {
                Some(anchor) => anchor.holds_on_second_thought(&leader.stream).await?,
                None => true,
            };
        if sound {
            apply(leader, &row.settings, label.generation, Some(info)).await?;
            let (namespace, queue) = (leader.stream.jetstream.namespace.clone(), leader.queue.clone());
            return Ok(Some(Target { namespace, queue, label, connection, max_bytes: row.settings.stream_max_bytes }));
        }
    }
    repair::run(leader, row, info.as_ref()).await?;
    Ok(None)
}

/// Whether the stream is still as [`prepare`] left it.
pub(crate) fn is_current(leader: &Leader, settings: &QueueSettings, target: &Target, info: &StreamInfo) -> bool {
    accept(leader, settings, info).is_ok()
        && wanted(leader, settings, target.label.generation, Some(info)) == info.config
}

fn accept(leader: &Leader, settings: &QueueSettings, info: &StreamInfo) -> Result<StreamLabel, Trouble> {
    let name = &leader.stream.name;
    let refuse = |why: String| Err(Trouble::Refused(format!("stream {name} {why}")));
    let way_out = "give this deployment a namespace of its own with --namespace, \
                   or delete the stream if nobody needs it";
    let lossy = info.config.lossy_settings().join(", ");
    match info.config.label() {
        Some(label) if label.source != settings.source_id => refuse(format!("belongs to another database; {way_out}")),
        None if lossy.is_empty() => refuse(format!("was not made by Jetbox; {way_out}")),
        None => refuse(format!("was not made by Jetbox, and would lose messages ({lossy}); {way_out}")),
        Some(_) if !lossy.is_empty() => refuse(format!(
            "would lose messages: {lossy}; edit it, or delete it and the relay rebuilds it from the outbox"
        )),
        Some(label) => Ok(label),
    }
}

/// Creates the stream, or updates it if it differs from what the queue asks for.
pub(crate) async fn apply(
    leader: &Leader,
    settings: &QueueSettings,
    generation: i32,
    current: Option<&StreamInfo>,
) -> Result<(), Trouble> {
    let config = wanted(leader, settings, generation, current);
    let result = match current {
        Some(current) if current.config == config => return Ok(()),
        Some(_) => leader.stream.update(&config).await,
        None => leader.stream.create(&config).await,
    };
    let asked = format!("{} replicas and stream_max_bytes {}", settings.replicas, settings.stream_max_bytes);
    let stream = &leader.stream.name;
    match result {
        // An older server ignores what it does not understand, without a word.
        Ok(info) if wanted(leader, settings, generation, Some(&info)) != info.config => {
            Err(Trouble::Refused(format!("the broker did not give stream {stream} its settings, with {asked}")))
        }
        Ok(_) => {
            tracing::info!(queue = leader.queue, stream, created = current.is_none(), "configured the stream");
            Ok(())
        }
        Err(BrokerError::Refused { description, .. }) => Err(Trouble::Refused(format!(
            "the broker refused stream {stream} with {asked}: {description}; change the queue with \
             outbox.create_queue, or give the broker the nodes and space"
        ))),
        Err(error) => Err(error.into()),
    }
}

fn wanted(leader: &Leader, settings: &QueueSettings, generation: i32, current: Option<&StreamInfo>) -> StreamConfig {
    let retention = settings.outbox_retention_seconds.unsigned_abs();
    let label = StreamLabel::new(settings.source_id, generation, settings.partitions as u16, retention);
    let max_age = settings.stream_retention_seconds * NANOS;
    let mut config = current.map(|info| info.config.clone()).unwrap_or_default();
    config.name = leader.stream.name.clone();
    config.description = serde_json::to_string(&label).expect("a label is always JSON");
    config.subjects = vec![leader.stream.jetstream.namespace.queue_subjects(&leader.queue)];
    (config.retention, config.storage, config.discard) = ("limits".into(), "file".into(), "new".into());
    config.num_replicas = settings.replicas;
    config.max_age = max_age;
    config.duplicate_window = max_age.min(DUPLICATE_WINDOW_SECONDS * NANOS);
    config.max_bytes = match settings.stream_max_bytes {
        0 => -1,
        // Under a limit lower than its size, the broker would drop the oldest messages, read or not.
        limit => limit.max(current.map_or(0, |info| info.state.bytes.cast_signed())),
    };
    config
}
