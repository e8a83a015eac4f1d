//! Checks that a stream belongs to the queue and would not drop messages, and gives it the queue's settings.

use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{Stream, StreamConfig, StreamInfo, StreamLabel};
use jetbox_runtime::trouble::{Cause, Interruption};

use crate::store::QueueRow;
use crate::wire::Target;

/// JetStream's error code for subjects that another stream has.
const SUBJECTS_OVERLAP: u64 = 10065;
const NANOS: i64 = 1_000_000_000;

/// Whether the stream's settings and label are still those that the round began with.
pub(crate) fn is_current(row: &QueueRow, target: &Target, info: &StreamInfo) -> bool {
    accept(target.stream, row, info).is_ok() && wanted(target.stream, row, &target.label, Some(info)) == info.config
}

/// Returns the stream's label. Fails if the stream is not this queue's, or has a setting that would lose messages.
pub(crate) fn accept(stream: &Stream, row: &QueueRow, info: &StreamInfo) -> Result<StreamLabel, Interruption> {
    let way_out = "give this deployment a namespace of its own with --namespace, \
                   or delete the stream if nobody needs it";
    let lossy = info.config.lossy_settings().join(", ");
    let why = match info.config.label() {
        Some(label) if label.source != row.settings.source_id => format!("belongs to another database; {way_out}"),
        Some(label) if lossy.is_empty() => return Ok(label),
        Some(_) => {
            format!("would lose messages: {lossy}; edit it, or delete it and the relay rebuilds it from the outbox")
        }
        None if lossy.is_empty() => format!("was not made by Jetbox; {way_out}"),
        None => format!("was not made by Jetbox, and would lose messages ({lossy}); {way_out}"),
    };
    Err(Interruption::Refused(Cause::StreamRefused, format!("stream {} {why}", stream.name)))
}

/// Creates the stream, or updates it if it differs from what the queue asks for.
pub(super) async fn apply(
    stream: &Stream,
    row: &QueueRow,
    label: &StreamLabel,
    current: Option<&StreamInfo>,
) -> Result<(), Interruption> {
    let config = wanted(stream, row, label, current);
    let result = match current {
        Some(current) if current.config == config => return Ok(()),
        Some(_) => match stream.update(&config).await {
            // The server's limit on the duplicate window may have been lowered since the stream was made.
            Err(BrokerError::Refused { description, .. }) if description.contains("duplicates window") => {
                stream.update(&StreamConfig { duplicate_window: 0, ..config }).await
            }
            updated => updated,
        },
        None => stream.create(&config).await,
    };
    let asked = format!("{} replicas and stream_max_bytes {}", row.settings.replicas, row.settings.stream_max_bytes);
    let name = &stream.name;
    let why = match result {
        Ok(info) if wanted(stream, row, label, Some(&info)) == info.config => {
            tracing::info!(queue = stream.queue, stream = name, created = current.is_none(), "configured the stream");
            return Ok(());
        }
        // An older server silently ignores a setting that it does not understand.
        Ok(_) => format!("the broker did not give stream {name} its settings, with {asked}"),
        Err(BrokerError::Refused { code: SUBJECTS_OVERLAP, description, .. }) => format!(
            "another stream has the subjects {} of stream {name} ({description}); narrow that stream's subjects, \
             or give this deployment a namespace of its own with --namespace",
            stream.jetstream.namespace.queue_subjects(&stream.queue)
        ),
        Err(error) if Cause::of_broker(&error) == Cause::BrokerError => format!(
            "the broker refused stream {name} with {asked}: {error}; \
             change the queue with outbox.create_queue, or the broker"
        ),
        Err(error) => return Err(error.into()),
    };
    Err(Interruption::Refused(Cause::StreamRefused, why))
}

/// The configuration that the stream should have. Settings that Jetbox does not manage stay as they are in `current`.
fn wanted(stream: &Stream, row: &QueueRow, label: &StreamLabel, current: Option<&StreamInfo>) -> StreamConfig {
    let (queue, mut label) = (&row.settings, label.clone());
    if let Some(StreamInfo { config, state, .. }) = current
        && let Some(before) = config.label()
    {
        let retentions = (queue.outbox_retention_seconds.unsigned_abs(), queue.stream_retention_seconds.unsigned_abs());
        label = label.retaining(retentions, (&before, config.retention_seconds()), state.first_seq..=state.last_seq);
    }
    let mut config = current.map(|info| info.config.clone()).unwrap_or_default();
    config.name = stream.name.clone();
    config.description = serde_json::to_string(&label).expect("a label is always JSON");
    config.subjects = vec![stream.jetstream.namespace.queue_subjects(&stream.queue)];
    (config.retention, config.storage, config.discard) = ("limits".into(), "file".into(), "new".into());
    config.num_replicas = queue.replicas;
    config.max_age = queue.stream_retention_seconds * NANOS;
    // The server refuses a duplicate window that is longer than the age limit. Zero tells it to use its default.
    if config.duplicate_window > config.max_age {
        config.duplicate_window = 0;
    }
    config.max_bytes = match queue.stream_max_bytes {
        0 => -1,
        // With a limit below the stream's size, the broker would drop the oldest messages, whether read or not.
        limit => limit.max(current.map_or(0, |info| info.state.bytes.cast_signed())),
    };
    config
}
