//! Prints figures as they come, and keeps the score.

use std::fmt::Display;

use super::chart::Panel;
use crate::statistics::Spread;

pub(super) struct Figures {
    judges: bool,
    missed: Vec<String>,
    pub panels: Vec<Panel>,
}

pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Figures {
    pub fn new(judges: bool) -> Self {
        Self { judges, missed: Vec::new(), panels: Vec::new() }
    }

    pub fn heading(&self, text: impl Display) {
        println!("\n{text}");
    }

    pub fn note(&self, name: &str, value: impl Display) {
        println!("  {name:<52} {value}");
    }

    /// Prints the median and the spread, and returns them.
    pub fn runs(&self, name: &str, unit: &str, runs: impl IntoIterator<Item = f64>) -> Spread {
        let spread = Spread::of(runs);
        self.note(name, format!("{spread} {unit}"));
        spread
    }

    /// The target is for the median.
    pub fn judge(&mut self, name: &str, spread: impl Into<Spread>, target: Target) {
        let spread = spread.into();
        let value = spread.median;
        let (met, rule) = match target {
            Target::AtLeast(limit) => (value >= limit, format!("at least {limit}")),
            Target::AtMost(limit) => (value <= limit, format!("at most {limit}")),
        };
        let verdict = match (self.judges, met) {
            (false, _) => "not judged",
            (true, true) => "met",
            (true, false) => {
                self.missed.push(name.to_owned());
                "MISSED"
            }
        };
        self.note(name, format!("{spread}  (target {rule}: {verdict})"));
    }

    pub fn conclude(&self) -> bool {
        println!("\nEvery message arrived, once and in order.");
        self.missed.iter().for_each(|name| println!("Missed: {name}"));
        self.missed.is_empty()
    }
}
