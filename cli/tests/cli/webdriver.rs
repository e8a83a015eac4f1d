//! Just enough of the WebDriver protocol to use a page by keyboard.

use std::process::Command;

use base64::Engine;
use jetbox_testkit::{Process, Sandbox, eventually, free_port};
use serde_json::{Value, json};

pub const ENTER: char = '\u{e007}';
pub const TAB: char = '\u{e004}';

pub struct Browser {
    session: String,
    client: reqwest::Client,
    _driver: Process,
    _profile: Sandbox,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, profile, client) =
            (free_port(), Sandbox::new("chromium"), reqwest::Client::builder().no_proxy().build().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", profile.path());
        let driver = Process::start(command);
        let url = format!("http://127.0.0.1:{port}");
        eventually(true, async || client.get(format!("{url}/status")).send().await.is_ok()).await;

        // Through a pipe, so that the browser ends with its driver.
        let flags = "headless disable-gpu disable-quic no-first-run disable-background-networking \
            disable-component-update disable-sync remote-debugging-pipe";
        let mut flags: Vec<_> = flags.split_whitespace().map(|flag| format!("--{flag}")).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        // Chromium does not start as root with its sandbox on.
        if std::os::unix::fs::MetadataExt::uid(&profile.path().metadata().unwrap()) == 0 {
            flags.push("--no-sandbox".into());
        }
        let mut browser = Self { session: format!("{url}/session"), client, _driver: driver, _profile: profile };
        let created =
            browser.post("", json!({"capabilities": {"alwaysMatch": {"acceptInsecureCerts": true, "goog:chromeOptions": {"args": flags}}}})).await;
        browser.session += &format!("/{}", created["sessionId"].as_str().unwrap_or_else(|| panic!("{created}")));
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let answer = self.client.post(format!("{}{path}", self.session)).json(&body).send().await.unwrap();
        answer.json::<Value>().await.unwrap()["value"].take()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    pub async fn press(&self, keys: &str) {
        let strokes: Vec<_> =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))).collect();
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})).await;
    }

    /// Presses Tab until the focused element has this text or label.
    pub async fn tab_to(&self, name: &str) {
        let focused = "document.activeElement.ariaLabel ?? document.activeElement.textContent";
        eventually(name, async || {
            self.press(&TAB.to_string()).await;
            self.evaluate(focused).await
        })
        .await;
    }

    /// Clicks the first link or button with this text, among what `within` selects.
    pub async fn click(&self, within: &str, text: &str) {
        let all = format!("[...document.querySelectorAll('{within} a, {within} button')]");
        let click =
            format!("{all}.filter(one => one.textContent == {text:?}).slice(0, 1).map(one => one.click()).length");
        eventually(1, async || self.evaluate(&click).await).await;
    }

    pub async fn wait_for_text(&self, text: &str) {
        let shown = async || self.evaluate("document.body.innerText").await.as_str().unwrap_or_default().to_owned();
        eventually(text, async || Some(shown().await).filter(|page| !page.contains(text)).unwrap_or(text.to_owned()))
            .await;
    }

    pub async fn emulate(&self, width: u32, scheme: &str) {
        let metrics = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )
        .await;
    }

    /// Into the folder that `JETBOX_SCREENSHOTS` names, if it is set.
    pub async fn screenshot(&self, name: &str) {
        let Some(folder) = std::env::var_os("JETBOX_SCREENSHOTS") else { return };
        let clip = self.evaluate("{x: 0, y: 0, scale: 1, width: innerWidth, height: document.body.scrollHeight}").await;
        let shot = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip})).await;
        let png = base64::engine::general_purpose::STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), png).unwrap();
    }

    pub async fn quit(self) {
        self.client.delete(&self.session).send().await.unwrap();
    }
}
