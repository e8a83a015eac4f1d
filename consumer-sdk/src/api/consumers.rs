use jetbox_runtime::Health;

use super::consumer::Consumer;

/// Several consumers in one process, with one set of workers and connections. They keep their inboxes in one database.
///
/// ```no_run
/// # use jetbox_consumer::{Broker, Consumer, Consumers, Error};
/// # async fn run(points: Consumer, mail: Consumer, pool: sqlx::PgPool, broker: Broker) -> Result<(), Error> {
/// let shutdown = async { tokio::signal::ctrl_c().await.unwrap() };
/// Consumers::new([points, mail]).concurrency(16).run(pool, broker, shutdown).await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "consumers do nothing until `run` is awaited"]
pub struct Consumers {
    pub(crate) each: Vec<Consumer>,
    pub(crate) concurrency: usize,
}

impl Consumers {
    /// Each keeps its own queue, handlers, partitions, prefetch and other settings.
    pub fn new(consumers: impl IntoIterator<Item = Consumer>) -> Self {
        let each: Vec<_> = consumers.into_iter().collect();
        Self { concurrency: each.iter().map(|consumer| consumer.concurrency).max().unwrap_or(1), each }
    }

    /// How many handlers run at once, over all of them. By default the highest of their own.
    ///
    /// None gets more than its own [`Consumer::concurrency`], or than three quarters of this, so handlers that hang
    /// leave workers for the other consumers.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.concurrency = handlers;
        self
    }

    /// For liveness and readiness probes. It fails if that of any consumer does.
    pub fn health(&self) -> Health {
        Health::all(self.each.iter().map(Consumer::health).collect())
    }

    /// How many handlers one of the consumers may run at once.
    pub(crate) fn largest_share(&self) -> usize {
        if self.each.len() == 1 { self.concurrency } else { (self.concurrency * 3 / 4).max(1) }
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        for (index, consumer) in self.each.iter().enumerate() {
            let Consumer { name, queue, .. } = consumer;
            consumer.validate()?;
            if self.each[..index].iter().any(|other| (&other.name, &other.queue) == (name, queue)) {
                return Err(format!("consumer {name} of queue {queue} is there twice"));
            }
        }
        match (self.each.len(), self.concurrency) {
            (0, _) => Err("there is no consumer to run".into()),
            (_, 1..=1000) => Ok(()),
            _ => Err("the consumers' concurrency must be 1 to 1000".into()),
        }
    }
}
