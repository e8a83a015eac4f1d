//! Figures for the manual. Each prints what it found, and returns whether that is within its limit.

mod handover;
mod memory;
mod parked;
mod reports;

pub use handover::handover;
use jetbox_testkit::Process;
pub use memory::memory;
pub use parked::parked;
pub use reports::reports;

/// The most memory that the process has had resident, in MB. It needs Linux.
fn peak_megabytes(process: &Process) -> f64 {
    process.id().and_then(peak_megabytes_of).expect("this needs Linux, and a running process")
}

fn peak_megabytes_of(process_id: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process_id}/status")).ok()?;
    let kilobytes: f64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())?;
    Some(kilobytes * 1024.0 / 1e6)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
