pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// The smallest of the `sorted` values that this share of them does not exceed.
pub(crate) fn percentile(sorted: &[f64], share: f64) -> f64 {
    sorted[(sorted.len() as f64 * share).ceil() as usize - 1]
}

/// The median of some runs, with the lowest and the highest.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub median: f64,
    pub lowest: f64,
    pub highest: f64,
}

impl Spread {
    pub fn of(runs: impl IntoIterator<Item = f64>) -> Self {
        let mut runs = Vec::from_iter(runs);
        runs.sort_by(f64::total_cmp);
        Self { lowest: runs[0], highest: runs[runs.len() - 1], median: median(runs) }
    }
}

impl From<f64> for Spread {
    fn from(only_run: f64) -> Self {
        Self::of([only_run])
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { median, lowest, highest } = self;
        let decimals = if *median < 100.0 { 2 } else { 0 };
        write!(out, "{median:.decimals$}")?;
        if lowest < highest { write!(out, " ({lowest:.decimals$} to {highest:.decimals$})") } else { Ok(()) }
    }
}
