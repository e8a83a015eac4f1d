//! Connects to NATS, moves on to the next server after a failure, and remembers the latest errors.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectErrorKind, Event, ReconnectToServer, Server, ServerAddr, ServerError};

use crate::broker::{Broker, BrokerError};
use crate::trouble::with_remedy;

/// A server refuses a wrong login at once. A refusal that takes this long means that its auth callout has not answered,
/// which may pass.
const SLOW_REFUSAL: Duration = Duration::from_millis(900);
/// A server that reloads its settings refuses whoever is logging in just then. So a refused login is tried again after
/// each of these pauses.
const BETWEEN_LOGINS: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(150), Duration::from_millis(400)];
/// NATS reports a missing permission separately, and leaves the request unanswered. For this long, such an error is
/// taken as the reason.
const COMPLAINT_LIFE: Duration = Duration::from_secs(5);

/// What has gone wrong lately on one client's connections.
#[derive(Debug, Default)]
pub(super) struct History(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// The server that is in use or being tried, and since when.
    chosen: Option<(ServerAddr, Instant)>,
    /// Why the latest attempt to connect again has failed.
    outage: Option<BrokerError>,
    failures: u64,
    complaint: Option<(String, Instant)>,
}

pub(super) async fn connect(broker: &Broker, name: &str) -> Result<(Client, Arc<History>), BrokerError> {
    broker.options()?;
    for pause in BETWEEN_LOGINS {
        match connect_once(broker, name).await {
            Err(BrokerError::Settings(_)) => tokio::time::sleep(pause).await,
            connected => return connected,
        }
    }
    connect_once(broker, name).await
}

async fn connect_once(broker: &Broker, name: &str) -> Result<(Client, Arc<History>), BrokerError> {
    let history = Arc::new(History::default());
    let (for_servers, for_events, began) = (history.clone(), history.clone(), Instant::now());
    let options = broker
        .options()?
        .name(name)
        // Three missed pings drop the connection. At the default interval a silent one lasts three minutes.
        .ping_interval(Duration::from_secs(2))
        .connection_timeout(Duration::from_secs(3))
        .reconnect_delay_callback(|_| Duration::ZERO)
        .reconnect_to_server_callback(move |servers, _| for_servers.clone().choose(servers))
        .event_callback(move |event| {
            for_events.note(event);
            std::future::ready(())
        });
    let client = options.connect(&broker.servers[..]).await.map_err(|error| match error.kind() {
        _ if broker.settings.is_tls_first && error.to_string().contains("corrupt message") => BrokerError::Settings(format!(
            "NATS at {broker} did not begin with TLS ({error}); leave out --nats-tls-first, or give it handshake_first"
        )),
        // A server that waits for a handshake may hang up first.
        kind if kind == ConnectErrorKind::TimedOut || error.to_string().contains("got nothing") => {
            BrokerError::Unavailable(format!(
                "{broker}: {error}; a server with handshake_first is silent unless --nats-tls-first is given"
            ))
        }
        ConnectErrorKind::Io | ConnectErrorKind::Dns | ConnectErrorKind::AuthorizationViolation => {
            failure(&broker.to_string(), &error.to_string(), began)
        }
        _ => BrokerError::Settings(format!("NATS at {broker} refused the connection ({error}); check the login")),
    })?;
    Ok((client, history))
}

/// Tells a mistake in the settings from a failure that may pass. The attempt to connect started at `began`.
fn failure(server: &str, error: &str, began: Instant) -> BrokerError {
    let says = |words| error.to_lowercase().contains(words);
    if says("certificate") {
        let why = format!("NATS at {server} failed the TLS check ({error}); check the CA file");
        BrokerError::Settings(with_remedy(why))
    } else if !says("authorization violation") && !says("cannot use") {
        BrokerError::Unavailable(format!("{server}: {error}"))
    } else if began.elapsed() > SLOW_REFUSAL {
        let why = format!("{server} refused the login after a wait ({error}); is its auth callout down?");
        BrokerError::Unavailable(why)
    } else {
        BrokerError::Settings(format!("NATS at {server} refused the connection ({error}); check the login"))
    }
}

impl History {
    /// Picks the server for a reconnect. It is always the next in the list, because the last one may answer pings and
    /// still be of no use.
    async fn choose(self: Arc<Self>, servers: Vec<Server>) -> Option<ReconnectToServer> {
        // The first connection is left to the client, which tries all of them.
        let first = servers.iter().position(|server| server.did_connect)?;
        let (last, failures) = {
            let mut state = self.0.lock().unwrap();
            let chosen = state.chosen.take();
            let last = servers.iter().position(|server| chosen.as_ref().is_some_and(|(addr, _)| server.addr == *addr));
            if let Some((server, (addr, began))) = last.map(|last| &servers[last]).zip(chosen) {
                // A name that does not resolve leaves no error with its server.
                let error = server.last_error.as_deref().or((!server.did_connect).then_some("it cannot be resolved"));
                state.outage = error.map(|error| failure(&format!("{}:{}", addr.host(), addr.port()), error, began));
            }
            state.failures += 1;
            (last.unwrap_or(first), state.failures)
        };
        tokio::time::sleep(Duration::from_millis(50 * (failures - 1).min(20))).await;
        let addr = servers[(last + 1) % servers.len()].addr.clone();
        self.0.lock().unwrap().chosen = Some((addr.clone(), Instant::now()));
        Some(ReconnectToServer { addr, delay: Some(Duration::ZERO) })
    }

    fn note(&self, event: Event) {
        let mut state = self.0.lock().unwrap();
        match &event {
            Event::Connected => (state.outage, state.failures) = (None, 0),
            Event::ServerError(ServerError::Other(words)) if !words.contains("$JETBOX.TROUBLE") => {
                state.complaint = Some((words.clone(), Instant::now()));
            }
            _ => {}
        }
        match event {
            Event::Connected | Event::Closed => tracing::debug!(%event, "NATS connection"),
            _ => tracing::warn!(%event, "NATS connection"),
        }
    }

    /// Why the client is not connected.
    pub fn outage(&self) -> BrokerError {
        let outage = self.0.lock().unwrap().outage.clone();
        outage.unwrap_or_else(|| BrokerError::Unavailable("the connection was lost".into()))
    }

    /// The server's latest error, such as that a subject is not permitted, if it is recent.
    pub fn complaint(&self) -> Option<String> {
        let complaint = self.0.lock().unwrap().complaint.clone();
        complaint.filter(|(_, at)| at.elapsed() < COMPLAINT_LIFE).map(|(words, _)| words)
    }
}
