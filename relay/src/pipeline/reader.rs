//! Reads pending messages in position order, and decides when to read again.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use jetbox_runtime::recovery::Pulse;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::gaps::{Found, Gaps, Verdict};
use super::page_size::PageSize;
use super::wake::{Sleep, Waker};
use crate::interruption::Interruption;
use crate::rest::Rest;
use crate::store::{Store, Wanted};
use crate::wire::{Outbound, Target};

/// Until the timer's next tick, which is within a millisecond.
const SHORTEST_PAUSE: Duration = Duration::from_micros(1);
/// For this long after a message the reader keeps looking, so steady traffic costs producers no NOTIFY.
const LINGER: Duration = Duration::from_millis(15);
/// The longest pause while an open producer transaction keeps the reader from sleeping.
const WAKEFUL_PAUSE: Duration = Duration::from_millis(50);
const QUICK_READ: Duration = Duration::from_millis(5);
const PULSE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Page {
    pub messages: Vec<Outbound>,
    /// The floor once this page, and those before it, are recorded. Only the reader's pages move it.
    pub floor: Option<i64>,
    /// Told once the broker has stored this page and those before it.
    pub stored: Option<oneshot::Sender<()>>,
}

/// What decides when a reader reads again, and how much. A relay's readers share it.
#[derive(Clone)]
pub(crate) struct Pace {
    /// `None` if readers poll.
    pub waker: Option<Waker>,
    pub poll_interval: Duration,
    pub safety_poll: Option<Duration>,
    /// How many readers have a backlog.
    pub busy: Arc<AtomicUsize>,
}

pub(crate) struct Reader<'a> {
    pub store: &'a Store,
    pub target: &'a Target,
    pub pace: &'a Pace,
    pub rest: &'a Rest,
    pub pulse: &'a Pulse,
}

impl Reader<'_> {
    pub async fn run(self, floor: i64, pages: mpsc::Sender<Page>) -> Result<(), Interruption> {
        let Self { store, target, pace, rest, pulse } = self;
        let skip = store.skippable().await?;
        let mut gaps = Gaps::above(floor);
        let mut size = PageSize::new(&pace.busy);
        let mut active_at = Instant::now();
        let mut asleep: Option<Sleep> = None;
        loop {
            pulse.beat();
            let (floor, began) = (gaps.floor(), Instant::now());
            let wanted = Wanted {
                floor,
                ranges: (!gaps.has_none()).then(|| gaps.ranges()),
                marker: gaps.wants_marker(),
                rows: size.rows(),
                largest_payload: size.largest_payload(),
            };
            let read = store.read(&wanted, &skip, target).await?;
            let took = began.elapsed();
            size.observe(read.largest_payload, read.complete);
            let seen = Found { positions: &read.positions, complete: read.complete, snapshot: &read.snapshot };
            let verdict = gaps.observe(&seen);
            if verdict == Verdict::Void {
                continue;
            }
            if !read.positions.is_empty() {
                rest.stir();
                (asleep, active_at) = (None, Instant::now());
            }
            let has_news = !read.messages.is_empty() || gaps.floor() > floor;
            let page = Page { messages: read.messages, floor: Some(gaps.floor()), stored: None };
            if has_news && pages.send(page).await.is_err() {
                return Ok(());
            }
            if verdict == Verdict::MoreToRead {
                continue;
            }

            let quiet = active_at.elapsed();
            // With many open gaps a read is slow, and must not take a whole core of the database's.
            let pause = if quiet < LINGER { SHORTEST_PAUSE } else { quiet / 2 }.max(took.saturating_sub(QUICK_READ));
            if let Some(sleeping) = &asleep {
                // While the queue rests, the survey looks for a message whose wake-up was lost.
                let safety_poll = async {
                    match pace.safety_poll {
                        Some(interval) => rest.pause(interval).await,
                        None => pending().await,
                    }
                };
                let is_woken = async {
                    tokio::select! {
                        () = sleeping.woken() => true,
                        () = safety_poll => false,
                    }
                };
                if wait(pulse, is_woken).await {
                    (asleep, active_at) = (None, Instant::now());
                }
            } else if let Some(waker) = &pace.waker {
                if quiet >= LINGER {
                    asleep = waker.try_sleep(store.queue_id()).await;
                }
                // Once asleep, read again first: a producer may have committed, without notifying, since the last read.
                if asleep.is_none() {
                    sleep(pause.min(WAKEFUL_PAUSE)).await;
                }
            } else {
                wait(pulse, sleep(pause.min(pace.poll_interval))).await;
            }
        }
    }
}

/// However long `event` takes, the reader does not count as stuck.
async fn wait<T>(pulse: &Pulse, event: impl Future<Output = T>) -> T {
    let mut event = std::pin::pin!(event);
    loop {
        if let Ok(result) = timeout(PULSE_INTERVAL, &mut event).await {
            return result;
        }
        pulse.beat();
    }
}
