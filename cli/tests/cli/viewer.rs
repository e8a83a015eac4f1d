//! A dashboard with a browser in front of it, and a relay and a consumer behind it.

use crate::served::Served;
use crate::webdriver::Browser;
use crate::world::{Running, World};

pub const FLAGS: &str = "--allow-changes --refresh 200ms";
pub const CHANGES: &str = "select count(*) from inbox.action";

pub struct Viewer {
    pub browser: Browser,
    pub served: Served,
    pub running: Vec<Running>,
    pub world: World,
}

impl Viewer {
    pub async fn start(flags: &str) -> Self {
        let (world, browser) = tokio::join!(World::start(), Browser::start());
        let running = vec![world.consumer(), world.relay()];
        Self { browser, served: Served::start(&world, flags).await, running, world }
    }

    /// Reloads the page until it has the text.
    pub async fn open(&self, path: &str, text: &str) {
        self.served.wait_for(path, text).await;
        self.browser.open(&format!("{}{path}", self.served.url)).await;
    }

    /// Types a reason into the form that has this button, and presses it.
    pub async fn submit(&self, within: &str, button: &str) {
        let fields = format!("document.querySelectorAll('{within} [name=reason]')");
        self.browser.evaluate(&format!("{fields}.forEach(field => field.value = 'junk data')")).await;
        self.browser.click(within, button).await;
    }

    pub async fn text_of(&self, selector: &str) -> String {
        let texts = format!("[...document.querySelectorAll('{selector}')].map(one => one.innerText).join('|')");
        self.browser.evaluate(&texts).await.as_str().unwrap().to_owned()
    }

    /// Messages `m1` and on, each dead with the error that the SQL makes of its number `n`.
    pub async fn kill(&mut self, count: u32, error: &str) {
        let enqueue = r#"outbox.enqueue('orders', 'OrderPaid', 'Order', 'o' || n, '{"reject": 5}', 1, 'm' || n)"#;
        self.world.shop.run(&format!("select count({enqueue}) from generate_series(1, {count}) n")).await;
        self.world.points.wait_for("select count(*) from inbox.parked where dead", &count.to_string()).await;
        // The consumer takes so many failures for an outage. It then retries one now and then, which would overwrite
        // that one's error.
        self.running.remove(0).stop().await;
        let errors = format!(
            "update inbox.parked set failed_handler = null, awaited_since = null, due_at = null,
                 last_error = (select {error} from cast(substr(message_id, 2) as int) n)"
        );
        self.world.points.run(&errors).await;
        self.running.insert(0, self.world.consumer());
    }

    pub async fn sees(&self, texts: &[&str]) {
        for text in texts {
            self.browser.wait_for_text(text).await;
        }
    }

    pub async fn type_payload(&self, payload: &str) {
        self.browser.evaluate(&format!("document.querySelector('textarea').value = {payload:?}")).await;
    }
}
