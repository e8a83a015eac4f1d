//! An application that takes pushed messages, writes each down in `effect`, and now and then does so badly.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, middleware, routing};
use jetbox_runtime::program;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool, PgTransaction};
use tokio::time::{sleep, timeout};

use crate::checker::Fact;

/// The sidecars'.
pub(super) const TIMEOUT: Duration = Duration::from_secs(1);
/// No request does anything later than this.
pub(super) const LONGEST_REQUEST: Duration = Duration::from_secs(6);
pub(super) const STRICT: &str = "strict";
/// The consumer whose later messages go past its dead letters. Some of its messages time out in every attempt.
pub(super) const SKIPPING: &str = "skipping";
pub(super) const COMBINATIONS: usize = LEVELS.len() * MISCHIEFS.len();

const LEVELS: [&str; 3] = ["read committed", "repeatable read", "serializable"];
const MISCHIEFS: [Mischief; 5] =
    [Mischief::Fails, Mischief::AnswersOnly, Mischief::CommitsOnly, Mischief::RunsOn, Mischief::HangsInClaim];
const MISBEHAVES_ONE_IN: u32 = 40;
const DOOMED_ONE_IN: i64 = 100;

/// Requests a second.
const THROTTLED_TO: u32 = 20;

/// Trouble of the application as a whole, for as long as a file names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(super) enum Spell {
    Throttling,
    /// It rejects every message of the consumer that must get them all.
    BadDeploy,
    /// The first sidecar of each consumer gets 503 for everything.
    BrokenReplica,
}

/// How the application is started.
#[derive(clap::Args)]
pub struct Flags {
    #[arg(long, env = "DATABASE_URL")]
    database_url: String,
    #[arg(long)]
    http_addr: String,
    #[arg(long)]
    spell_file: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mischief {
    Fails,
    /// With 2xx, and does not commit.
    AnswersOnly,
    CommitsOnly,
    /// Claims after its timeout.
    RunsOn,
    HangsInClaim,
}

#[derive(serde::Deserialize)]
pub(super) struct Body {
    pub payload: Fact,
}

struct Request {
    pool: PgPool,
    consumer: String,
    token: String,
    fact: Fact,
    /// It times out in every attempt, and claims only once a later message has overtaken it.
    is_doomed: bool,
}

/// Runs until SIGTERM.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let pool = PgPoolOptions::new().max_connections(80).connect_lazy(&flags.database_url)?;
    let turns = Arc::new(AtomicUsize::new(fastrand::usize(..COMBINATIONS)));
    let router = Router::new().route("/{consumer}/{replica}", routing::post(take)).with_state((pool, turns));
    let router = router.route_layer(middleware::from_fn_with_state(
        Arc::new((flags.spell_file, Mutex::new((Instant::now(), 0)))),
        refuse,
    ));
    Ok(program::serve(&flags.http_addr, router, program::shutdown_on_signal()?).await?.await?)
}

/// The spell's file, and when the present second began, with the requests that have come in it.
type Spells = Arc<(PathBuf, Mutex<(Instant, u32)>)>;

/// Answers in the application's place, while a spell says so.
async fn refuse(State(spells): State<Spells>, request: axum::extract::Request, next: middleware::Next) -> Response {
    let spell = std::fs::read(&spells.0).ok().and_then(|text| serde_json::from_slice(&text).ok());
    let is_too_many = || {
        let mut second = spells.1.lock().unwrap();
        *second =
            if second.0.elapsed() < Duration::from_secs(1) { (second.0, second.1 + 1) } else { (Instant::now(), 1) };
        second.1 > THROTTLED_TO
    };
    let path = request.uri().path();
    let refusal = match spell {
        Some(Spell::Throttling) if is_too_many() => {
            Some((StatusCode::TOO_MANY_REQUESTS, [("Retry-After", "1")]).into_response())
        }
        Some(Spell::BadDeploy) if path.contains(STRICT) => Some(StatusCode::UNPROCESSABLE_ENTITY.into_response()),
        Some(Spell::BrokenReplica) if path.ends_with("/0") => Some(StatusCode::SERVICE_UNAVAILABLE.into_response()),
        _ => None,
    };
    match refusal {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

async fn take(
    State((pool, turns)): State<(PgPool, Arc<AtomicUsize>)>,
    Path((consumer, _)): Path<(String, u8)>,
    headers: HeaderMap,
    Json(Body { payload: fact }): Json<Body>,
) -> StatusCode {
    let is_doomed = consumer == SKIPPING && (fact.nonce + i64::from(fact.number)) % DOOMED_ONE_IN == 0;
    let (mischief, level) = if is_doomed {
        (Some(Mischief::RunsOn), fastrand::usize(..))
    } else if fastrand::u32(..MISBEHAVES_ONE_IN) == 0 {
        // The two lengths have no common factor, so this goes through every pair.
        let turn = turns.fetch_add(1, Ordering::Relaxed);
        (Some(MISCHIEFS[turn % MISCHIEFS.len()]), turn)
    } else {
        (None, fastrand::usize(..))
    };
    let token = headers["Jetbox-Delivery"].to_str().unwrap().to_owned();
    // In a task of its own, which runs on when the sidecar hangs up.
    let handling =
        tokio::spawn(Request { pool, consumer, token, fact, is_doomed }.handle(mischief, LEVELS[level % LEVELS.len()]));
    let status = handling.await.unwrap().unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    match mischief {
        // This closes the connection.
        Some(Mischief::CommitsOnly) if fastrand::bool() => std::panic::resume_unwind(Box::new(())),
        Some(Mischief::CommitsOnly) => std::future::pending().await,
        _ => status,
    }
}

impl Request {
    async fn handle(self, mischief: Option<Mischief>, level: &str) -> sqlx::Result<StatusCode> {
        if let Some(mischief) = mischief {
            let note = sqlx::query("insert into mischief values ($1, $2)").bind(format!("{mischief:?}"));
            note.bind(level).execute(&self.pool).await?;
        }
        let mut tx = self.begin(level).await?;
        let late = TIMEOUT + (LONGEST_REQUEST - TIMEOUT * 2).mul_f32(fastrand::f32());
        if self.is_doomed {
            match timeout(LONGEST_REQUEST - TIMEOUT / 2, self.until_overtaken()).await {
                Ok(overtaken) => overtaken?,
                Err(_) => return Ok(StatusCode::INTERNAL_SERVER_ERROR),
            }
        } else if mischief == Some(Mischief::RunsOn) {
            sleep(late + TIMEOUT / 2).await;
        }
        if self.work(&mut tx).await.is_err() {
            // As an application at these levels must, it tries once more.
            tx = self.begin(level).await?;
            self.work(&mut tx).await?;
        }
        match mischief {
            Some(Mischief::Fails) => return Ok(StatusCode::INTERNAL_SERVER_ERROR),
            Some(Mischief::AnswersOnly) => return Ok(StatusCode::OK),
            Some(Mischief::HangsInClaim) if fastrand::bool() => sleep(late).await,
            Some(Mischief::HangsInClaim) => {
                sqlx::query("select pg_sleep($1)").bind(late.as_secs_f64()).execute(&mut *tx).await?;
            }
            _ => {}
        }
        tx.commit().await.map(|()| StatusCode::NO_CONTENT)
    }

    async fn until_overtaken(&self) -> sqlx::Result<()> {
        let later = "select from effect where aggregate = $1 and number > $2 and consumer = $3 limit 1";
        loop {
            sleep(Duration::from_millis(200)).await;
            let later = sqlx::query(later).bind(self.fact.aggregate).bind(self.fact.number).bind(&self.consumer);
            if later.fetch_optional(&self.pool).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// With its snapshot taken.
    async fn begin(&self, level: &str) -> sqlx::Result<PgTransaction<'static>> {
        self.pool.begin_with(AssertSqlSafe(format!("begin isolation level {level}; select"))).await
    }

    async fn work(&self, tx: &mut PgTransaction<'_>) -> sqlx::Result<()> {
        if sqlx::query_scalar("select inbox.claim_delivery($1)").bind(&self.token).fetch_one(&mut **tx).await? {
            let Fact { aggregate, number, nonce } = self.fact;
            let effect = sqlx::query("insert into effect (aggregate, number, nonce, consumer) values ($1, $2, $3, $4)");
            effect.bind(aggregate).bind(number).bind(nonce).bind(&self.consumer).execute(&mut **tx).await?;
        }
        Ok(())
    }
}
