//! Wakes a sleeping reader when a producer commits.
//!
//! `NOTIFY` is costly, so producers use it only while the reader sleeps, which it shows by holding its queue's wake
//! lock. A producer tries that lock in shared mode, and keeps it until it commits. So if the reader gets the lock,
//! every earlier producer has committed, and every later one will notify.

use std::collections::HashMap;
use std::time::Duration;

use jetbox_runtime::timing::Backoff;
use sqlx::PgPool;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::store::WakeSession;

const HEARTBEAT: Duration = Duration::from_secs(2);
/// A reader that gets no answer keeps polling, so a broken LISTEN connection delays nothing.
const ANSWER_DEADLINE: Duration = Duration::from_millis(100);

/// A handle to the task that listens for all queues. The channel cannot grow without bound, because each reader waits
/// for its answer, and each sleep sends one `Unlock`.
#[derive(Clone)]
pub(crate) struct Waker(mpsc::UnboundedSender<Request>);

enum Request {
    Sleep { queue: i32, waker: Waker, answer: oneshot::Sender<Sleep> },
    Unlock { sleep: u64 },
}

/// A reader's sleep. The wake lock is held until this is dropped.
pub(crate) struct Sleep {
    id: u64,
    waker: Waker,
    alarm: CancellationToken,
}

impl Sleep {
    /// Completes on a notification, or when the connection that would bring one is lost.
    pub async fn woken(&self) {
        self.alarm.cancelled().await;
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        // If the listener has ended, its session has released the lock already.
        let _ = self.waker.0.send(Request::Unlock { sleep: self.id });
    }
}

impl Waker {
    /// The listener connects on first use, so a standby has no connection for it.
    pub fn spawn(pool: &PgPool) -> (Self, AbortOnDropHandle<()>) {
        let (requests, mut inbox) = mpsc::unbounded_channel();
        let pool = pool.clone();
        let listener = tokio::spawn(async move {
            let mut backoff = Backoff::default();
            while let Some(first) = inbox.recv().await {
                let connection = CancellationToken::new();
                let wake_all = connection.clone().drop_guard();
                if let Err(error) = listen(&pool, first, &mut inbox, &connection).await {
                    tracing::warn!(%error, "the LISTEN connection failed; polling until it is back");
                }
                drop(wake_all);
                backoff.wait().await;
            }
        });
        (Self(requests), AbortOnDropHandle::new(listener))
    }

    /// Takes the queue's wake lock. `None` while a producer's transaction is open, or if the listener is slow to
    /// answer.
    pub async fn try_sleep(&self, queue: i32) -> Option<Sleep> {
        let (answer, answered) = oneshot::channel();
        self.0.send(Request::Sleep { queue, waker: self.clone(), answer }).ok()?;
        // On a slow link the answer comes too late each time, and the reader simply never sleeps.
        tokio::time::timeout(ANSWER_DEADLINE, answered).await.ok()?.ok()
    }
}

async fn listen(
    pool: &PgPool,
    first: Request,
    inbox: &mut mpsc::UnboundedReceiver<Request>,
    connection: &CancellationToken,
) -> sqlx::Result<()> {
    let mut session = WakeSession::connect(pool).await?;
    let mut sleeping: HashMap<u64, (i32, CancellationToken)> = HashMap::new();
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    let mut request = Some(first);
    loop {
        match request.take() {
            Some(Request::Sleep { queue, waker, answer }) if !answer.is_closed() && session.try_lock(queue).await? => {
                let (id, alarm) = (fastrand::u64(..), connection.child_token());
                sleeping.insert(id, (queue, alarm.clone()));
                // If the reader has stopped waiting, the sleep is dropped here, which releases the lock again.
                let _ = answer.send(Sleep { id, waker, alarm });
            }
            Some(Request::Unlock { sleep }) => {
                if let Some((queue, _)) = sleeping.remove(&sleep) {
                    session.unlock(queue).await?;
                }
            }
            _ => {}
        }
        tokio::select! {
            Some(next) = inbox.recv() => request = Some(next),
            notified = session.notified() => {
                let notified = notified?;
                sleeping.values().filter(|(queue, _)| Some(*queue) == notified).for_each(|(_, alarm)| alarm.cancel());
            }
            _ = heartbeat.tick() => session.heartbeat().await?,
        }
    }
}
