//! Detects that the given database is a copy of the producer's, so that a command run on the copy cannot change the
//! original's stream.

use std::time::Duration;

use anyhow::{Context, bail};
use jetbox_runtime::log::{self, Question, Tail};
use jetbox_runtime::postgres::is_behind;

use crate::query::queues::Queue;
use crate::query::stream::StreamView;
use crate::query::{Author, Database, Deployment};

const PATIENCE: Duration = Duration::from_secs(2);

/// The evidence that the database is a copy, if there is any. If the broker cannot be reached there is none, which is
/// safe, because the stream cannot be changed then either.
pub async fn sign_of_copy(deployment: &Deployment, queue: &Queue) -> anyhow::Result<Option<String>> {
    if queue.is_copy {
        return Ok(Some("the relay of another database has led it".to_owned()));
    }
    let Ok(view) = StreamView::of(deployment, queue).await else { return Ok(None) };
    let Some(info) = &view.info else { return Ok(None) };
    let outbox = deployment.outbox()?;
    Ok(match leader_sees_lock(outbox, &view, queue).await? {
        Some(true) => None,
        Some(false) => Some("the relay of another database leads it".to_owned()),
        None => match Tail::find(&view.stream, &info.state, queue.anchor_sequence).await? {
            Some(tail) if is_behind(&outbox.sql, queue.id, &tail).await? => {
                Some(format!("stream {} has messages that this outbox never had", view.stream.name))
            }
            _ => None,
        },
    })
}

/// Whether the relay that leads the queue uses this database. This takes a random advisory lock, and asks the relay
/// over the broker whether it sees that lock. `None` if no relay answers.
async fn leader_sees_lock(outbox: &Database, view: &StreamView, queue: &Queue) -> anyhow::Result<Option<bool>> {
    let ask = async {
        let (mut tx, key) = (outbox.begin().await?, fastrand::i64(..));
        sql!("select pg_advisory_xact_lock($1)", key).execute(&mut *tx).await?;
        let answer = log::ask(&view.stream, queue.source_id, Question::SeesLock(key), PATIENCE).await;
        tx.rollback().await?;
        anyhow::Ok(answer?)
    };
    outbox.in_time(ask).await
}

/// Fails if the database seems to be a copy. Call it before each change that would reach the queue's stream.
pub async fn refuse_copy(deployment: &Deployment, queue: &Queue) -> anyhow::Result<()> {
    let (name, sign) = (&queue.name, sign_of_copy(deployment, queue).await);
    let Some(sign) = sign.with_context(|| format!("nothing was changed; cannot tell who feeds queue {name}"))? else {
        return Ok(());
    };
    bail!(
        "nothing was changed; {} seems to have a copy of queue {name}, since {sign}; if so, give it a stream of its own \
         with: select outbox.move_queue('{name}', 'staging'); if it replaces the other, run: jetbox queue adopt {name}",
        queue.database
    )
}

pub async fn adopt(outbox: &Database, queue: &Queue, Author { actor, reason }: &Author) -> anyhow::Result<()> {
    Ok(outbox.sql.execute(sql!("select outbox.adopt_queue($1, $2, $3)", &queue.name, actor, reason)).await?)
}
