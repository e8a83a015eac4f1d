use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// Runs `work` with a token that is cancelled once `shutdown` completes. `None` if it has not ended `limit` after that.
pub async fn until_deadline<F: Future>(
    shutdown: impl Future<Output = ()>,
    limit: Duration,
    work: impl FnOnce(CancellationToken) -> F,
) -> Option<F::Output> {
    let stop = CancellationToken::new();
    let deadline = async {
        shutdown.await;
        stop.cancel();
        tokio::time::sleep(limit).await;
    };
    tokio::select! {
        result = work(stop.clone()) => Some(result),
        () = deadline => None,
    }
}
