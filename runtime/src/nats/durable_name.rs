use std::fmt;

use uuid::Uuid;

/// The name of the JetStream consumer through which one owner reads one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DurableName {
    pub consumer: String,
    /// `None` for a durable of a release whose inboxes had no identity.
    pub inbox: Option<InboxTag>,
    pub partition: u16,
    pub epoch: i64,
    suffix: u32,
}

/// Tells apart consumers that have the same name. It holds part of the identity, and a hash of the database, because a
/// copy of an inbox has the same identity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct InboxTag {
    identity: u32,
    home: u32,
}

impl InboxTag {
    /// `home` is the value of `inbox.home()`.
    pub fn new(identity: Uuid, home: i32) -> Self {
        Self { identity: identity.as_fields().0, home: home.cast_unsigned() }
    }
}

impl DurableName {
    pub fn new(consumer: &str, inbox: InboxTag, partition: u16, epoch: i64) -> Self {
        Self { consumer: consumer.to_owned(), inbox: Some(inbox), partition, epoch, suffix: fastrand::u32(..) }
    }

    /// `None` for a JetStream consumer that Jetbox did not make.
    pub fn parse(name: &str) -> Option<Self> {
        // From the right, because a consumer's name may hold underscores.
        let mut parts = name.strip_prefix("jetbox_")?.rsplitn(4, '_');
        let last = parts.next()?;
        let bits = u128::from_str_radix(last, 16).ok()?;
        Some(Self {
            suffix: bits as u32,
            inbox: (last.len() > 8).then_some(InboxTag { identity: (bits >> 64) as u32, home: (bits >> 32) as u32 }),
            epoch: parts.next()?.strip_prefix('e')?.parse().ok()?,
            partition: parts.next()?.strip_prefix('p')?.parse().ok()?,
            consumer: parts.next()?.to_owned(),
        })
    }

    /// Whether the durable belongs to the consumer with this name and identity, in any database. A durable of a release
    /// that had no identities matches the nil identity.
    pub fn is_of(&self, consumer: &str, identity: Uuid) -> bool {
        self.consumer == consumer && self.inbox.map_or(0, |inbox| inbox.identity) == identity.as_fields().0
    }
}

impl fmt::Display for DurableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inbox = self.inbox.map(|inbox| format!("{:08x}{:08x}", inbox.identity, inbox.home)).unwrap_or_default();
        write!(f, "jetbox_{}_p{}_e{}_{inbox}{:08x}", self.consumer, self.partition, self.epoch, self.suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_whatever_the_consumer_is_called() {
        let identity = Uuid::new_v4();
        let name = DurableName::new("points_p1_e2", InboxTag::new(identity, -5), 7, 31);
        assert!(name.is_of("points_p1_e2", identity) && !name.is_of("points_p1_e2", Uuid::nil()));
        assert_eq!(DurableName::parse(&name.to_string()), Some(name));
        assert!(DurableName::parse("jetbox_points_p1_e2_0badcafe").unwrap().is_of("points", Uuid::nil()));
        assert_eq!(DurableName::parse("audit-reader"), None);
    }
}
