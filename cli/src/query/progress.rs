//! How far a consumer is in each partition, as its durables on the broker show.

use std::collections::BTreeMap;

use jetbox_runtime::nats::{DurableInfo, DurableName};

use super::consumers::Consumer;

#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// Messages that are unread or unacknowledged.
    pub waiting: u64,
    /// Everything up to this sequence is acknowledged.
    pub settled: u64,
    pub delivered: u64,
    /// Whether an instance is waiting for messages from this durable now.
    pub is_pulled: bool,
}

/// A stream's durables, the oldest first.
pub struct Progress(Vec<(DurableName, Place)>);

impl Progress {
    pub fn new(mut durables: Vec<DurableInfo>) -> Self {
        durables.sort_by_key(|durable| durable.created);
        let places = durables.into_iter().filter_map(|durable| {
            let start = durable.config["opt_start_seq"].as_u64().unwrap_or(0).saturating_sub(1);
            let place = Place {
                waiting: durable.num_pending + durable.num_ack_pending,
                settled: durable.ack_floor.stream_seq.max(start),
                delivered: durable.delivered.stream_seq,
                is_pulled: durable.num_waiting > 0,
            };
            Some((DurableName::parse(&durable.name)?, place))
        });
        Self(places.collect())
    }

    /// All of the consumer's durables, including those that earlier owners of its partitions have left behind.
    pub fn durables_of(&self, consumer: &Consumer) -> impl Iterator<Item = &(DurableName, Place)> {
        self.0.iter().filter(|(name, _)| consumer.has_durable(name))
    }

    /// The consumer's place in each partition, taken from that partition's newest durable.
    pub fn of(&self, consumer: &Consumer) -> BTreeMap<u16, Place> {
        self.durables_of(consumer).map(|(name, place)| (name.partition, *place)).collect()
    }

    /// The consumers of older releases that are reading now.
    pub fn too_old_to_report(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(name, place)| name.inbox.is_none() && place.is_pulled).map(|(name, _)| &*name.consumer)
    }
}
