use serde_json::json;

use super::Target;
use crate::change::source;
use crate::commands::Context;
use crate::query::{Verdict, queues};

pub async fn run(context: &Context, Target { name, change }: Target) -> anyhow::Result<Verdict> {
    let (deployment, queue) = queues::named(&context.open().await?, &name).await?;
    let sign = source::sign_of_copy(&deployment, &queue).await?;
    context.announce(|text| {
        text.line(format!("From now on {} feeds the stream of queue {name}.", queue.database));
        if let Some(sign) = &sign {
            text.judged(Verdict::Problem, format!("So far it counts as a copy, since {sign}."));
        }
        text.line("Its messages take effect in every consumer, and the relay of any other database is shut out.");
    });
    if !change.dry_run {
        let author = change.confirm(&format!("Adopt {name}?"), true)?;
        source::adopt(deployment.outbox()?, &queue, &author).await?;
    }
    let report =
        json!({ "dryRun": change.dry_run, "queue": name, "database": queue.database, "wasCopy": sign.is_some() });
    context.print(&report, |text, _| {
        text.line(match (change.dry_run, &queue.leader) {
            (true, _) => format!("Dry run: would adopt queue {name}."),
            (false, Some(_)) => format!("Adopted queue {name}. Its relay takes the stream over within seconds."),
            (false, None) => format!("Adopted queue {name}. Start a relay, which then takes the stream over."),
        });
    });
    Ok(Verdict::Fine)
}
