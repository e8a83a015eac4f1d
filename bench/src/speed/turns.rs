//! Variants take many short turns, for they differ by less than a shared machine's speed drifts in a minute.

use crate::statistics::Spread;

/// Each variant's figure in each round. A further round comes first, as a warm-up.
pub(crate) async fn in_turns(variants: usize, rounds: u8, mut measure: impl AsyncFnMut(usize) -> f64) -> Vec<Vec<f64>> {
    let mut figures = vec![Vec::new(); variants];
    for round in 0..=usize::from(rounds) {
        for variant in (round..round + variants).map(|turn| turn % variants) {
            let figure = measure(variant).await;
            figures[variant].extend((round > 0).then_some(figure));
        }
    }
    figures
}

/// The ratios within each round.
pub(crate) fn ratio(ours: &[f64], theirs: &[f64]) -> Spread {
    Spread::of(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs))
}
