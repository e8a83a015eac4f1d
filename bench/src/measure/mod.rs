//! Figures for the manual. Each prints what it found, and returns whether that is within its limit.

mod handover;
mod memory;
mod parked;

pub use handover::handover;
use jetbox_testkit::Process;
pub use memory::memory;
pub use parked::parked;

/// The most memory that the process has had resident, in MB. It needs Linux.
fn peak_megabytes(process: &Process) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id().unwrap())).expect("this needs Linux");
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kilobytes.unwrap() * 1024.0 / 1e6
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
