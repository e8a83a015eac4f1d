//! Caches the pages that run queries of their own for a short time, so that many viewers cost the servers no more than
//! one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OnceCell, Semaphore};

use super::pages::Page;

const MOST_PAGES: usize = 100;
const MADE_AT_ONCE: usize = 8;

type Slot = Arc<OnceCell<(Instant, Page)>>;

pub(super) struct Cache {
    pages: Mutex<HashMap<String, Slot>>,
    permits: Semaphore,
    life: Duration,
}

impl Cache {
    pub fn new(life: Duration) -> Self {
        Self { pages: Mutex::default(), permits: Semaphore::new(MADE_AT_ONCE), life }
    }

    /// Returns the cached page, or else the one from `make`. A slow page delays only the viewers who ask for the same
    /// address.
    pub async fn get(&self, address: String, make: impl Future<Output = Page>) -> Page {
        let slot = {
            let mut pages = self.pages.lock().unwrap();
            pages.retain(|_, slot| {
                slot.get().map_or(Arc::strong_count(slot) > 1, |(made, _)| made.elapsed() < self.life)
            });
            match pages.len() < MOST_PAGES {
                true => pages.entry(address).or_default().clone(),
                false => pages.get(&address).cloned().unwrap_or_default(),
            }
        };
        let make = async {
            let _permit = self.permits.acquire().await;
            let page = make.await;
            (Instant::now(), page)
        };
        slot.get_or_init(|| make).await.1.clone()
    }

    pub fn clear(&self) {
        self.pages.lock().unwrap().clear();
    }
}
