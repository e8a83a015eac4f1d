//! What stands between a message and its handler: the breaker, the rate limit, and a suspect that must run alone.

use std::time::Duration;

use tokio::sync::{RwLockReadGuard, RwLockWriteGuard};

use super::attempt::{Attempted, History, Try};
use super::{PULSE_INTERVAL, Worker};
use crate::breaker::Pass;
use crate::handler::Kind;
use crate::routes::Bound;

const BREAKER_CHECK: Duration = Duration::from_millis(50);

/// The right to run a handler, until it is dropped.
#[derive(Default)]
pub(super) struct Turn<'a> {
    _pass: Option<Pass<'a>>,
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _alone: Option<RwLockWriteGuard<'a, ()>>,
}

impl<'w> Worker<'w> {
    /// Waits with no transaction open, and then records the attempt ahead if it must. Or says why there is no turn.
    pub(super) async fn turn<'t>(
        &mut self,
        handler: &'t Bound,
        one: &Try<'_>,
    ) -> sqlx::Result<Result<Turn<'t>, Attempted>>
    where
        'w: 't,
    {
        let instance = &*self.term.instance;
        let History { alone, record_ahead, .. } = one.history();
        let pace = instance.pace.as_ref().filter(|_| matches!(handler.kind, Kind::Call { .. }));
        let mut turn = Turn { _pass: handler.breaker.admit(), ..Turn::default() };
        if turn._pass.is_none() && (one.parked.is_some() || handler.breaker.may_pass_over()) {
            return Ok(Err(Attempted::PassedOver));
        }
        if turn._pass.is_some() && !alone && pace.is_none() {
            turn._shared = instance.stage.try_read().ok();
        }

        if turn._shared.is_none() {
            self.link.release().await;
            let wait = async {
                while turn._pass.is_none() {
                    tokio::time::sleep(BREAKER_CHECK).await;
                    turn._pass = handler.breaker.admit();
                }
                if alone {
                    turn._alone = Some(instance.stage.write().await);
                } else {
                    turn._shared = Some(instance.stage.read().await);
                }
                if let Some(pace) = pace {
                    pace.lock().await.tick().await;
                }
            };
            let mut wait = std::pin::pin!(one.job.owned.stopping.run_until_cancelled(wait));
            loop {
                self.pulse.beat();
                match tokio::time::timeout(PULSE_INTERVAL, &mut wait).await {
                    Ok(Some(())) => break,
                    Ok(None) => return Ok(Err(Attempted::Stopped)),
                    Err(_) => {}
                }
            }
        }

        if record_ahead {
            self.link.begin_attempt(one.job.owned.lease, &one.arrival.id, instance.process, alone).await?;
            self.link.commit().await?;
            one.job.owned.count_attempt();
        }
        Ok(Ok(turn))
    }
}
