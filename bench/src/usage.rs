//! What a process has used, as Linux reports it.

use jetbox_testkit::Process;

const NEEDS_LINUX: &str = "this needs Linux, and a running process";
/// Linux reports times in these units on every machine.
const TICKS_A_SECOND: f64 = 100.0;

/// The most memory that the process has had resident, in MB.
pub(crate) fn peak_megabytes(process: &Process) -> f64 {
    process.id().and_then(peak_megabytes_of).expect(NEEDS_LINUX)
}

pub(crate) fn peak_megabytes_of(process_id: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process_id}/status")).ok()?;
    let kilobytes: f64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())?;
    Some(kilobytes * 1024.0 / 1e6)
}

/// User and system time, of all its threads.
pub(crate) fn processor_seconds(process: &Process) -> f64 {
    process.id().and_then(processor_seconds_of).expect(NEEDS_LINUX)
}

pub(crate) fn processor_seconds_of(process_id: u32) -> Option<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{process_id}/stat")).ok()?;
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND)
}

/// To files and, for a program in Go, to sockets.
pub(crate) fn bytes_written(process: &Process) -> f64 {
    let counts = process.id().and_then(|id| std::fs::read_to_string(format!("/proc/{id}/io")).ok()).expect(NEEDS_LINUX);
    counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).expect(NEEDS_LINUX)
}
