//! Sends acknowledgements a few at a time. One by one, each would cost a write and wake the broker.
//!
//! A late or lost ack only makes the broker's lag figure stale, because the checkpoint decides what is read again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::Subject;
use jetbox_runtime::nats::JetStream;

const GATHER: Duration = Duration::from_millis(20);
const DEADLINE: Duration = Duration::from_secs(1);

pub(crate) struct Acks {
    pub(super) jetstream: JetStream,
    /// Each ack's subject, and the connection on which its message came. An ack from an earlier connection is dropped,
    /// because its durable has been given up.
    waiting: Mutex<Vec<(Subject, Option<u64>)>>,
}

impl Acks {
    pub fn new(jetstream: &JetStream) -> Arc<Self> {
        Arc::new(Self { jetstream: jetstream.clone(), waiting: Mutex::default() })
    }

    pub(super) fn send(self: &Arc<Self>, reply: Subject, connection: Option<u64>) {
        let mut waiting = self.waiting.lock().unwrap();
        waiting.push((reply, connection));
        if waiting.len() == 1 {
            let acks = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(GATHER).await;
                acks.flush().await;
            });
        }
    }

    pub async fn flush(&self) {
        let (waiting, current) = (std::mem::take(&mut *self.waiting.lock().unwrap()), self.jetstream.connection());
        let send = async {
            for (reply, _) in waiting.into_iter().filter(|(_, connection)| *connection == current) {
                let _ = self.jetstream.client.publish(reply, bytes::Bytes::new()).await;
            }
        };
        let _ = tokio::time::timeout(DEADLINE, send).await;
    }
}
