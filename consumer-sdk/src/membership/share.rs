//! How many partitions an instance should own.

/// The share of the instance at `rank` among `instances`, oldest first. Each instance works out its own share, with no
/// coordinator, and the shares add up to `partitions`.
pub(super) fn share(partitions: usize, instances: usize, rank: usize) -> usize {
    partitions / instances + usize::from(rank < partitions % instances)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn shares_are_even_and_cover_every_partition(partitions in 1..=256usize, instances in 1..300usize) {
            let shares: Vec<_> = (0..instances).map(|rank| share(partitions, instances, rank)).collect();
            prop_assert_eq!(shares.iter().sum::<usize>(), partitions);
            prop_assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1);
        }

        #[test]
        fn a_newcomer_only_takes_partitions_away(partitions in 1..=256usize, instances in 1..40usize) {
            for rank in 0..instances {
                prop_assert!(share(partitions, instances + 1, rank) <= share(partitions, instances, rank));
            }
        }
    }
}
