//! How many instances a consumer needs, for an autoscaler.

/// A consumer is working flat out once it is this many seconds of arrivals behind, and at least [`SMALL_LAG`].
const BEHIND_SECONDS: f64 = 2.0;
const SMALL_LAG: f64 = 100.0;

pub(super) struct Load {
    pub arriving_per_second: f64,
    pub resolved_per_second: f64,
    pub lag: f64,
    pub instances: f64,
    /// The time in which the lag should be gone.
    pub objective_seconds: f64,
    pub partitions: f64,
}

/// Learns what one instance can do.
#[derive(Clone, Copy, Default)]
pub(super) struct Scaling {
    per_instance: f64,
}

impl Scaling {
    pub fn needed(&mut self, load: &Load) -> f64 {
        if load.instances > 0.0 && load.resolved_per_second > 0.0 {
            let rate = load.resolved_per_second / load.instances.min(load.partitions);
            // Only a consumer that is behind works at its limit. Any other rate is just a lower bound on what it can
            // do.
            let is_behind = load.lag > SMALL_LAG.max(load.arriving_per_second * BEHIND_SECONDS);
            self.per_instance = if is_behind { rate } else { self.per_instance.max(rate) };
        }
        let demand = load.arriving_per_second + load.lag / load.objective_seconds.max(1.0);
        // Allow a tenth of an instance as slack. Without it, the answer for a consumer that keeps up would flap at each
        // small rise past its best rate so far.
        let needed = if self.per_instance > 0.0 { (demand / self.per_instance - 0.1).ceil() } else { load.instances };
        let is_keeping_up = load.instances > 0.0 && load.lag <= SMALL_LAG;
        (if is_keeping_up { needed.min(load.instances) } else { needed }).clamp(1.0, load.partitions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(arriving_per_second: f64, resolved_per_second: f64, lag: f64, instances: f64) -> Load {
        Load { arriving_per_second, resolved_per_second, lag, instances, objective_seconds: 60.0, partitions: 16.0 }
    }

    #[test]
    fn it_follows_the_load_up_and_down_within_the_partitions() {
        let mut scaling = Scaling::default();
        assert_eq!(scaling.needed(&load(10.0, 0.0, 500.0, 0.0)), 1.0, "nothing is known yet");
        assert_eq!(scaling.needed(&load(500.0, 200.0, 6000.0, 2.0)), 6.0, "500 arrive, and 100 a second clear the lag");
        assert_eq!(scaling.needed(&load(5000.0, 200.0, 60_000.0, 2.0)), 16.0);
        assert_eq!(scaling.needed(&load(250.0, 250.0, 5.0, 6.0)), 3.0, "an idle consumer is not taken for a slow one");
        assert_eq!(scaling.needed(&load(0.0, 0.0, 0.0, 3.0)), 1.0);
    }
}
