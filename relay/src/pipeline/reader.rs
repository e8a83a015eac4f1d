//! Reads pending messages in position order, and decides when to read again.

use std::future::pending;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use jetbox_runtime::recovery::Pulse;
use jetbox_runtime::trouble::Interruption;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::gaps::{Found, Gaps, Verdict};
use super::page_size::PageSize;
use super::wake::{Sleep, Waker};
use crate::queue::Queue;
use crate::store::Wanted;
use crate::wire::{Outbound, Target};

/// The timer rounds this up to its next tick, which comes within a millisecond.
const SHORTEST_PAUSE: Duration = Duration::from_micros(1);
/// For this long after a message the reader keeps polling, so steady traffic costs producers no NOTIFY.
const LINGER: Duration = Duration::from_millis(15);
/// The longest pause between reads while a producer's open transaction keeps the reader from sleeping.
const WAKEFUL_PAUSE: Duration = Duration::from_millis(50);
/// After a read that takes longer than this, the reader pauses for at least the excess.
const QUICK_READ: Duration = Duration::from_millis(5);
/// A read that is slower than usual shows a busy machine. The reader then pauses for this many times the excess, up to a
/// limit, because fewer and fuller pages cost the database, the broker and the consumers less.
const BUSY_FACTOR: u32 = 8;
const BUSY_PAUSE: Duration = Duration::from_millis(10);
const PULSE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Page {
    pub messages: Vec<Outbound>,
    /// What the floor may rise to once this page and all earlier ones are recorded. `None` for an operator's request.
    pub floor: Option<i64>,
    /// The publisher sends on this once the broker has stored this page and all earlier ones.
    pub stored: Option<oneshot::Sender<()>>,
}

/// The settings and state that decide when a reader reads, and how much. All readers of a relay share one.
pub(crate) struct Pace {
    /// `None` if readers poll.
    pub waker: Option<Waker>,
    pub poll_interval: Duration,
    pub safety_poll: Option<Duration>,
    /// How many readers have a backlog.
    pub busy: AtomicUsize,
}

/// Sends the pending messages above `floor` to `pages`, until that channel closes.
pub(crate) async fn read(
    Queue { store, activity, pulse, .. }: &Queue,
    target: &Target<'_>,
    pace: &Pace,
    floor: i64,
    pages: mpsc::Sender<Page>,
) -> Result<(), Interruption> {
    let skip = store.skippable().await?;
    let mut gaps = Gaps::above(floor);
    let mut size = PageSize::new(&pace.busy);
    let (mut active_at, mut quickest) = (Instant::now(), Duration::MAX);
    let mut asleep: Option<Sleep> = None;
    loop {
        pulse.beat();
        let (floor, began) = (gaps.floor(), Instant::now());
        let wanted = Wanted {
            ranges: gaps.ranges(),
            has_gaps: !gaps.has_none(),
            marker: gaps.wants_marker(),
            rows: size.rows(),
            largest_payload: size.largest_payload(),
        };
        let read = store.read(&wanted, &skip, target).await?;
        let took = began.elapsed();
        size.observe(read.largest_payload, read.complete);
        let verdict =
            gaps.observe(&Found { positions: &read.positions, complete: read.complete, snapshot: &read.snapshot });
        if verdict == Verdict::Void {
            continue;
        }
        if !read.positions.is_empty() {
            activity.note();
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
        // With many open gaps a read is slow, and reading without a pause would take a whole core of the database's.
        let pause = if quiet < LINGER { SHORTEST_PAUSE } else { quiet / 2 }.max(took.saturating_sub(QUICK_READ));
        quickest = quickest.min(took);
        let pause = pause.max(((took - quickest) * BUSY_FACTOR).min(BUSY_PAUSE));
        if let Some(sleeping) = &asleep {
            // The safety poll finds a message whose notification was lost. While the queue is idle, the survey does.
            let safety_poll = async {
                match pace.safety_poll {
                    Some(interval) => activity.pause(interval).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = beating(pulse, sleeping.woken()) => (asleep, active_at) = (None, Instant::now()),
                () = safety_poll => {}
            }
        } else if let Some(waker) = &pace.waker {
            if quiet >= LINGER {
                asleep = waker.try_sleep(store.queue_id()).await;
            }
            // A reader that has just got the wake lock reads once more without a pause, because a producer may have
            // committed since the last read without notifying.
            if asleep.is_none() {
                sleep(pause.min(WAKEFUL_PAUSE)).await;
            }
        } else {
            beating(pulse, sleep(pause.min(pace.poll_interval))).await;
        }
    }
}

/// Waits for `event`, and beats the pulse meanwhile, so that a long wait does not fail the liveness probe.
async fn beating(pulse: &Pulse, event: impl Future<Output = ()>) {
    let mut event = std::pin::pin!(event);
    while timeout(PULSE_INTERVAL, &mut event).await.is_err() {
        pulse.beat();
    }
}
