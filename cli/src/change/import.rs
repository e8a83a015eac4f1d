//! Marks the ids that an older system has processed as processed by a new consumer.

use anyhow::{Context, ensure};

use crate::files::{self, Listed};
use crate::output::{brief, counted};
use crate::query::{Author, Database};

const AT_ONCE: usize = 10_000;

static MESSAGE_IDS: Listed = Listed {
    headers: &[&["messageid"], &["messageids"], &["eventid"], &["eventids"], &["id"], &["ids"]],
    check: |id| {
        let fits = (1..=100).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(fits, "{:?} is no message id, which has 1 to 100 visible ASCII characters", brief(id));
        Ok(())
    },
};

/// A file of ids that has been checked from start to end, so that an import does not stop halfway at a bad row.
pub struct Import<'a> {
    path: &'a str,
    column: Option<&'a str>,
    pub count: u64,
    pub first: String,
    pub last: String,
    checksum: u32,
}

impl<'a> Import<'a> {
    pub fn check(path: &'a str, column: Option<&'a str>, progress: impl Fn(u64)) -> anyhow::Result<Self> {
        let is_file = std::fs::metadata(path).with_context(|| format!("cannot read {path}"))?.is_file();
        ensure!(is_file, "{path} is read twice, so it must be a file");
        let mut import = Self { path, column, count: 0, first: String::new(), last: String::new(), checksum: 0 };
        let mut hasher = crc32fast::Hasher::new();
        for id in import.ids()? {
            (import.count, import.last) = (import.count + 1, id?);
            if import.count == 1 {
                import.first.clone_from(&import.last);
            }
            hasher.update(import.last.as_bytes());
            progress(1);
        }
        ensure!(import.count > 0, "{path} has no id");
        Ok(Self { checksum: hasher.finalize(), ..import })
    }

    fn ids(&self) -> anyhow::Result<impl Iterator<Item = anyhow::Result<String>> + use<>> {
        Ok(files::ids(self.path, &MESSAGE_IDS, self.column)?.map(|id| Ok(id?.trim().to_owned())))
    }

    /// Marks the ids as processed. Returns how many were new, and the consumer's other imports that are unfinished.
    pub async fn run(
        &self,
        database: &Database,
        (name, queue): (&str, &str),
        Author { actor, reason }: &Author,
        progress: impl Fn(u64),
    ) -> anyhow::Result<(u64, Vec<String>)> {
        let Self { count, first, last, checksum, .. } = self;
        let (import, mut ids) =
            (format!("{} from {first} to {last} ({checksum:08x})", counted(*count, "id")), self.ids()?);
        let sql = "select inbox.begin_import($1, $2, $3, $4, $5, $6)";
        let begin = || sql!(sql, name, queue, &import, count.cast_signed(), actor, reason);
        let consumer: i32 = database.with_retries(begin).await.context("nothing was changed")?;
        let (mut read, mut added) = (0, 0);
        let finish = async {
            loop {
                let some: Vec<_> = ids.by_ref().take(AT_ONCE).collect::<anyhow::Result<_>>()?;
                read += some.len() as u64;
                let is_as_checked = !some.is_empty() || read == *count;
                ensure!(is_as_checked, "the file had {count} ids when it was checked, and now {read}");
                let step = || sql!("select inbox.continue_import($1, $2, $3)", consumer, &import, &some);
                match database.with_retries::<Option<i32>>(step).await? {
                    Some(new) if !some.is_empty() => added += u64::from(new.unsigned_abs()),
                    _ => return Ok(()),
                }
                progress(some.len() as u64);
            }
        };
        finish.await.context("the import is unfinished, and the consumer reads nothing until you run this again")?;
        let others = sql!("select unnest(imports) from inbox.consumer_report where id = $1", consumer);
        Ok((added, database.column(others).await?))
    }
}
