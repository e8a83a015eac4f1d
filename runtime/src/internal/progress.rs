use std::collections::BTreeMap;

use super::{DurableInfo, DurableName};

/// How far each consumer is in each partition, as its durables on the broker show.
#[derive(Debug)]
pub struct Progress(BTreeMap<(String, u16), Place>);

#[derive(Debug, Clone, Copy)]
pub struct Place {
    /// Messages that are unread or unacknowledged.
    pub waiting: u64,
    /// Everything up to this sequence is acknowledged.
    pub settled: u64,
    pub delivered: u64,
}

impl Progress {
    pub fn new(mut durables: Vec<DurableInfo>) -> Self {
        // A partition's earlier owners may have left durables behind. The newest replaces them in the map.
        durables.sort_by_key(|durable| durable.created);
        let places = durables.into_iter().filter_map(|durable| {
            let name = DurableName::parse(&durable.name)?;
            let start = durable.config["opt_start_seq"].as_u64().unwrap_or(0).saturating_sub(1);
            let (waiting, settled) =
                (durable.num_pending + durable.num_ack_pending, durable.ack_floor.stream_seq.max(start));
            Some(((name.consumer, name.partition), Place { waiting, settled, delivered: durable.delivered.stream_seq }))
        });
        Self(places.collect())
    }

    /// A name for each partition that has a durable.
    pub fn consumers(&self) -> impl Iterator<Item = &String> {
        self.0.keys().map(|(consumer, _)| consumer)
    }

    pub fn of(&self, consumer: &str) -> impl Iterator<Item = (u16, Place)> {
        self.0
            .range((consumer.to_owned(), 0)..=(consumer.to_owned(), u16::MAX))
            .map(|((_, partition), place)| (*partition, *place))
    }

    pub fn at(&self, consumer: &str, partition: u16) -> Option<Place> {
        self.0.get(&(consumer.to_owned(), partition)).copied()
    }
}
