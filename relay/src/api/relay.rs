use std::time::Duration;

use jetbox_runtime::{Broker, Health};
use sqlx::PgPool;

/// How an idle relay learns of new messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "binary", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Wake {
    /// Producers notify the relay, but only while it sleeps
    #[default]
    Listen,
    /// The relay asks at intervals, and producers never notify; for producers that use two-phase commit
    Poll,
}

/// A relay's settings. Any number of relays can run: one leads each queue, and the others stand by.
#[derive(Debug)]
#[must_use = "a relay does nothing until `run` is awaited"]
pub struct Relay {
    pub(crate) pool: PgPool,
    pub(crate) broker: Broker,
    pub(crate) queues: Vec<String>,
    pub(crate) wake: Wake,
    pub(crate) poll_interval: Duration,
    pub(crate) safety_poll: Option<Duration>,
    pub(crate) waits_for_login: bool,
    pub(crate) health: Health,
}

impl Relay {
    /// A relay for every queue in the database, including queues that are created later.
    ///
    /// It takes no connection from `pool`, but opens its own with the same settings: one while it stands by, and six at
    /// most.
    pub fn new(pool: PgPool, broker: Broker) -> Self {
        Self {
            pool,
            broker,
            queues: Vec::new(),
            wake: Wake::default(),
            poll_interval: Duration::from_millis(100),
            safety_poll: Some(Duration::from_secs(2)),
            waits_for_login: false,
            health: Health::default(),
        }
    }

    /// Restricts the relay to this queue. Call it once for each queue to publish.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.queues.push(name.into());
        self
    }

    /// Sets how an idle relay learns of new messages. By default [`Wake::Listen`].
    pub fn wake(mut self, wake: Wake) -> Self {
        self.wake = wake;
        self
    }

    /// With [`Wake::Poll`], the longest pause between two reads. By default 100 ms.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// With [`Wake::Listen`], how often to read even without a notification, if at all. By default 2 s.
    pub fn safety_poll(mut self, interval: Option<Duration>) -> Self {
        self.safety_poll = interval;
        self
    }

    /// Makes the relay wait at the start while either server refuses its login, instead of failing. Use this if a
    /// failed [liveness probe](Health::live) restarts the process, which would otherwise exit again at once.
    pub fn wait_for_login(mut self) -> Self {
        self.waits_for_login = true;
        self
    }

    /// The relay's health, for liveness and readiness probes.
    pub fn health(&self) -> Health {
        self.health.clone()
    }
}
