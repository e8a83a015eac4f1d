//! A program that serves HTTP.

use std::process::Command;

use jetbox_testkit::{Process, eventually, free_port};
use reqwest::{Client, RequestBuilder};

use crate::world::World;

pub struct Served {
    pub process: Process,
    pub url: String,
    pub client: Client,
}

pub async fn answer(request: RequestBuilder) -> (u16, String) {
    let Ok(response) = request.send().await else { return (0, String::new()) };
    (response.status().as_u16(), response.text().await.unwrap())
}

/// The names of the stages that the overview marks as problems.
pub fn marked(page: &str) -> Vec<&str> {
    let headings =
        page.split(r#"class="stage problem"><header><h3>"#).skip(1).map(|rest| rest.split("</").next().unwrap());
    headings.map(|heading| heading.rsplit('>').next().unwrap()).collect()
}

impl Served {
    pub async fn start(world: &World, flags: &str) -> Self {
        Self::run(world.command(&format!("dashboard {flags}"))).await
    }

    /// Any program that takes `--http-addr`.
    pub async fn run(mut command: Command) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        command.args(["--http-addr", &address]);
        let process = Process::start(command);
        let served =
            Self { process, url: format!("http://{address}"), client: Client::builder().no_proxy().build().unwrap() };
        eventually(200, async || answer(served.get("/healthz")).await.0).await;
        served
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    pub fn post(&self, selection: &str, form: &str) -> RequestBuilder {
        let request = self.client.post(format!("{}/dead/change?{selection}", self.url));
        request.header("content-type", "application/x-www-form-urlencoded").body(form.to_owned())
    }

    pub async fn wait_for(&self, path: &str, text: &str) -> String {
        let mut page = String::new();
        eventually(true, async || {
            page = answer(self.get(path)).await.1;
            page.contains(text)
        })
        .await;
        page
    }
}
