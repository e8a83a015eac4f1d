use std::time::Duration;

use tokio::time::sleep;

use crate::load::Load;

/// Lets `messages` trickle out over about three seconds, and whatever is left once `event` is over.
pub(super) async fn while_writing<T>(load: &Load, messages: i64, event: impl Future<Output = T>) -> T {
    let mut left = messages;
    let trickle = async {
        loop {
            let some = left.min(messages / 60 + 1);
            left -= some;
            load.allow(some);
            sleep(Duration::from_millis(50)).await;
        }
    };
    let result = tokio::select! {
        result = event => result,
        never = trickle => never,
    };
    load.allow(left);
    while load.behind() > messages {
        sleep(Duration::from_millis(50)).await;
    }
    result
}
