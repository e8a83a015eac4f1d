use std::fmt::Debug;
use std::panic::Location;
use std::time::{Duration, Instant};

/// How long any wait lasts before it fails. It is there to end a broken test, not to measure a working one.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Asks again and again until the answer is `expected`.
#[track_caller]
pub fn eventually<T, E>(expected: E, mut ask: impl AsyncFnMut() -> T) -> impl Future<Output = ()>
where
    T: PartialEq<E> + Debug,
    E: Debug,
{
    let caller = Location::caller();
    async move {
        let began = Instant::now();
        loop {
            let answer = ask().await;
            if answer == expected {
                return;
            }
            let waited = began.elapsed();
            assert!(waited < DEADLINE, "{caller}: waited for {expected:?}, but it is still {answer:?}");
            tokio::time::sleep((waited / 10).clamp(Duration::from_millis(5), Duration::from_millis(250))).await;
        }
    }
}

/// Awaits `event`, but not for ever.
#[track_caller]
pub fn in_time<T>(event: impl IntoFuture<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move { tokio::time::timeout(DEADLINE, event).await.unwrap_or_else(|_| panic!("{caller}: waited in vain")) }
}
