use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::trouble::Troubles;

/// Liveness fails if a loop makes no progress for this long, not counting the time that a handler is allowed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Whether a relay or a consumer is working, for a liveness and a readiness probe. Clones share their state.
#[derive(Debug, Clone, Default)]
pub struct Health(Arc<State>);

#[derive(Debug, Default)]
struct State {
    loops: Mutex<Vec<Weak<Loop>>>,
    ready: AtomicBool,
    ended: AtomicBool,
    troubles: Troubles,
    /// The healths that this one combines, if it was made by [`Health::all`].
    parts: Vec<Health>,
}

#[derive(Debug)]
struct Loop {
    name: String,
    patience: Duration,
    last_turn: Mutex<Instant>,
}

/// A loop's proof that it is not stuck. Drop it when the loop ends, so that liveness no longer watches it.
#[derive(Debug)]
pub struct Pulse(Arc<Loop>);

/// Dropping this marks the relay or consumer as stopped, which a panic does too.
#[derive(Debug)]
pub struct Running(Health);

impl Health {
    /// For a program that runs no relay or consumer, and so is healthy as long as it answers.
    pub fn serving() -> Self {
        Self(Arc::new(State { ready: AtomicBool::new(true), ..State::default() }))
    }

    /// Fails whenever one of `parts` does.
    #[doc(hidden)]
    pub fn all(parts: Vec<Self>) -> Self {
        Self(Arc::new(State { ready: AtomicBool::new(true), parts, ..State::default() }))
    }

    /// Fails, with the reason, if a restart could help: the work has ended, one of its loops is stuck, or a login that
    /// once worked has been refused for 30 s.
    ///
    /// An outage of a server does not fail it, because the loops keep retrying.
    pub fn live(&self) -> Result<(), String> {
        self.0.parts.iter().try_for_each(Self::live)?;
        self.turning()?;
        self.0.troubles.wants_restart().map_or(Ok(()), Err)
    }

    fn turning(&self) -> Result<(), String> {
        if self.0.ended.load(Ordering::Relaxed) {
            return Err("stopped".to_owned());
        }
        for watched in self.0.loops.lock().unwrap().iter().filter_map(Weak::upgrade) {
            let silence = watched.last_turn.lock().unwrap().elapsed();
            if silence > watched.patience {
                return Err(format!("{} has been stuck for {} s", watched.name, silence.as_secs()));
            }
        }
        Ok(())
    }

    /// Fails until the database has first answered, and if the work has ended or one of its loops is stuck.
    ///
    /// Standing by does not fail it, and neither does trouble with a server. A sidecar must not take its pod out of
    /// service for those.
    pub fn ready(&self) -> Result<(), String> {
        self.0.parts.iter().try_for_each(Self::ready)?;
        self.turning()?;
        if self.0.ready.load(Ordering::Relaxed) { Ok(()) } else { Err("waiting for the database".to_owned()) }
    }

    /// Watches a loop, which must beat the returned pulse at least once in `patience`.
    #[doc(hidden)]
    pub fn watch(&self, name: impl Into<String>, patience: Duration) -> Pulse {
        let watched = Arc::new(Loop { name: name.into(), patience, last_turn: Mutex::new(Instant::now()) });
        let mut loops = self.0.loops.lock().unwrap();
        loops.retain(|other| other.strong_count() > 0);
        loops.push(Arc::downgrade(&watched));
        Pulse(watched)
    }

    #[doc(hidden)]
    pub fn troubles(&self) -> &Troubles {
        &self.0.troubles
    }

    #[doc(hidden)]
    pub fn running(&self) -> Running {
        Running(self.clone())
    }
}

impl Pulse {
    /// Says that the loop has made progress.
    pub fn beat(&self) {
        *self.0.last_turn.lock().unwrap() = Instant::now();
    }
}

impl Running {
    /// Says that start-up has succeeded.
    pub fn set_ready(&self) {
        self.0.0.ready.store(true, Ordering::Relaxed);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.0.ended.store(true, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn liveness_fails_while_a_loop_is_stuck() {
        let health = Health::default();
        let pulse = health.watch("the reader", Duration::from_secs(5));
        assert_eq!(health.live(), Ok(()));
        *pulse.0.last_turn.lock().unwrap() -= Duration::from_secs(6);
        assert_eq!(health.live(), Err("the reader has been stuck for 6 s".into()));
        pulse.beat();
        assert_eq!(health.live(), Ok(()));
    }

    #[test]
    fn health_is_not_green_before_the_start_or_after_the_end() {
        let health = Health::default();
        let running = health.running();
        assert!(health.ready().is_err());
        running.set_ready();
        assert_eq!(health.ready(), Ok(()));
        drop(running);
        assert!(health.live().is_err() && health.ready().is_err());
    }
}
