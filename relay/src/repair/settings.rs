//! Makes sure that a queue's stream exists, is its own, would lose nothing, and follows the queue's settings.

use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{Stream, StreamConfig, StreamInfo, StreamLabel};
use jetbox_runtime::trouble::Cause;

use crate::interruption::Interruption;
use crate::store::QueueSettings;
use crate::wire::Target;

const SUBJECTS_OVERLAP: u64 = 10065;
const NANOS: i64 = 1_000_000_000;

/// Whether the stream is still as it was at the start of the round.
pub(crate) fn is_current(stream: &Stream, settings: &QueueSettings, target: &Target, info: &StreamInfo) -> bool {
    accept(stream, settings, info).is_ok() && wanted(stream, settings, &target.label, Some(info)) == info.config
}

pub(crate) fn accept(
    stream: &Stream,
    settings: &QueueSettings,
    info: &StreamInfo,
) -> Result<StreamLabel, Interruption> {
    let name = &stream.name;
    let refuse = |why: String| Err(Interruption::Refused(Cause::StreamRefused, format!("stream {name} {why}")));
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
pub(super) async fn apply(
    stream: &Stream,
    settings: &QueueSettings,
    label: &StreamLabel,
    current: Option<&StreamInfo>,
) -> Result<(), Interruption> {
    let config = wanted(stream, settings, label, current);
    let result = match current {
        Some(current) if current.config == config => return Ok(()),
        Some(_) => match stream.update(&config).await {
            // The server's limit on the window may have been lowered since.
            Err(BrokerError::Refused { description, .. }) if description.contains("duplicates window") => {
                stream.update(&StreamConfig { duplicate_window: 0, ..config }).await
            }
            updated => updated,
        },
        None => stream.create(&config).await,
    };
    let asked = format!("{} replicas and stream_max_bytes {}", settings.replicas, settings.stream_max_bytes);
    let name = &stream.name;
    match result {
        // An older server ignores what it does not understand, without a word.
        Ok(info) if wanted(stream, settings, label, Some(&info)) != info.config => Err(Interruption::Refused(
            Cause::StreamRefused,
            format!("the broker did not give stream {name} its settings, with {asked}"),
        )),
        Ok(_) => {
            tracing::info!(queue = stream.queue, stream = name, created = current.is_none(), "configured the stream");
            Ok(())
        }
        Err(BrokerError::Refused { code: SUBJECTS_OVERLAP, description, .. }) => Err(Interruption::Refused(
            Cause::StreamRefused,
            format!(
                "another stream has the subjects {} of stream {name} ({description}); narrow that stream's subjects, \
                 or give this deployment a namespace of its own with --namespace",
                stream.jetstream.namespace.queue_subjects(&stream.queue)
            ),
        )),
        Err(error) if Cause::of_broker(&error) == Cause::BrokerError => Err(Interruption::Refused(
            Cause::StreamRefused,
            format!(
                "the broker refused stream {name} with {asked}: {error}; \
                 change the queue with outbox.create_queue, or the broker"
            ),
        )),
        Err(error) => Err(error.into()),
    }
}

fn wanted(
    stream: &Stream,
    settings: &QueueSettings,
    label: &StreamLabel,
    current: Option<&StreamInfo>,
) -> StreamConfig {
    let retentions =
        (settings.outbox_retention_seconds.unsigned_abs(), settings.stream_retention_seconds.unsigned_abs());
    let label = match current.and_then(|info| Some((info.config.label()?, info))) {
        Some((before, StreamInfo { config, state, .. })) => {
            label.clone().retaining(retentions, (&before, config.retention_seconds()), state.first_seq..=state.last_seq)
        }
        None => label.clone(),
    };
    let max_age = settings.stream_retention_seconds * NANOS;
    let mut config = current.map(|info| info.config.clone()).unwrap_or_default();
    config.name = stream.name.clone();
    config.description = serde_json::to_string(&label).expect("a label is always JSON");
    config.subjects = vec![stream.jetstream.namespace.queue_subjects(&stream.queue)];
    (config.retention, config.storage, config.discard) = ("limits".into(), "file".into(), "new".into());
    config.num_replicas = settings.replicas;
    config.max_age = max_age;
    // The window is the server's to choose, which it does for a zero. It refuses one that is longer than the age limit.
    if config.duplicate_window > max_age {
        config.duplicate_window = 0;
    }
    config.max_bytes = match settings.stream_max_bytes {
        0 => -1,
        // Under a limit lower than its size, the broker would drop the oldest messages, read or not.
        limit => limit.max(current.map_or(0, |info| info.state.bytes.cast_signed())),
    };
    config
}
