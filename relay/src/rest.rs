//! Whether a queue is resting. One that has had nothing to do for a while stops all of its own looking, and leaves
//! that to the survey of all queues. Whatever finds something to do stirs it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// Long enough for each of a leader's loops to make a pass.
const QUIET_BEFORE_REST: Duration = Duration::from_secs(5);

pub(crate) struct Rest {
    stirred_at: Mutex<Instant>,
    is_resting: watch::Sender<bool>,
}

impl Rest {
    pub fn new() -> Self {
        Self { stirred_at: Instant::now().into(), is_resting: watch::Sender::new(false) }
    }

    /// Ends a rest, and puts off the next.
    pub fn stir(&self) {
        let mut stirred_at = self.stirred_at.lock().unwrap();
        *stirred_at = Instant::now();
        self.is_resting.send_if_modified(std::mem::take);
    }

    /// Begins a rest, if the queue had been quiet for long enough by `time`, and has been since.
    pub fn begin_if_quiet_by(&self, time: Instant) {
        let stirred_at = self.stirred_at.lock().unwrap();
        if time.saturating_duration_since(*stirred_at) >= QUIET_BEFORE_REST {
            self.is_resting.send_replace(true);
        }
    }

    pub fn is_resting(&self) -> bool {
        *self.is_resting.borrow()
    }

    /// Returns at once unless it is resting.
    pub async fn until_awake(&self) {
        let _ = self.is_resting.subscribe().wait_for(|is_resting| !is_resting).await;
    }

    /// The pause between two passes of a loop: this long, and for as long as a rest lasts.
    pub async fn pause(&self, time: Duration) {
        tokio::time::sleep(time).await;
        self.until_awake().await;
    }
}
