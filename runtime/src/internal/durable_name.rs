use std::fmt;

/// The name of the JetStream consumer through which one owner reads one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DurableName {
    pub consumer: String,
    pub partition: u16,
    pub epoch: i64,
    suffix: u32,
}

impl DurableName {
    pub fn new(consumer: &str, partition: u16, epoch: i64) -> Self {
        Self { consumer: consumer.to_owned(), partition, epoch, suffix: fastrand::u32(..) }
    }

    /// `None` for a JetStream consumer that Jetbox did not make.
    pub fn parse(name: &str) -> Option<Self> {
        // From the right, because a consumer's name may hold underscores.
        let mut parts = name.strip_prefix("jetbox_")?.rsplitn(4, '_');
        Some(Self {
            suffix: u32::from_str_radix(parts.next()?, 16).ok()?,
            epoch: parts.next()?.strip_prefix('e')?.parse().ok()?,
            partition: parts.next()?.strip_prefix('p')?.parse().ok()?,
            consumer: parts.next()?.to_owned(),
        })
    }
}

impl fmt::Display for DurableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "jetbox_{}_p{}_e{}_{:08x}", self.consumer, self.partition, self.epoch, self.suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_whatever_the_consumer_is_called() {
        let name = DurableName::new("points_p1_e2", 7, 31);
        assert_eq!(DurableName::parse(&name.to_string()), Some(name));
        assert_eq!(DurableName::parse("audit-reader"), None);
    }
}
