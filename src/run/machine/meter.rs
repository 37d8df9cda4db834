//! A process's CPU time and memory, seen from outside.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::base::clock::{self, MILLISECOND, MachineTime, Nanos};

const READ_INTERVAL: Nanos = 250 * MILLISECOND;

/// The CPU time and memory of a process, or of a program's processes together.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ResourceUsage {
    /// Since the clock started.
    pub cpu: Nanos,
    /// Resident memory that is its own, and that it maps from files, such as its program.
    pub private_bytes: u64,
    pub shared_bytes: u64,
}

impl ResourceUsage {
    /// The memory of processes that run the same program, whose pages they share.
    pub fn memory_of(all: impl IntoIterator<Item = ResourceUsage> + Clone) -> u64 {
        let private: u64 = all.clone().into_iter().map(|usage| usage.private_bytes).sum();
        private + all.into_iter().map(|usage| usage.shared_bytes).max().unwrap_or(0)
    }
}

/// What Linux says is mapped from files. Elsewhere all memory counts as private.
fn shared_bytes(process: Pid) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssFile:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

/// Reads the resource usage of a set of processes from the operating system.
#[derive(Default)]
pub struct UsageMeter {
    system: System,
    /// Milliseconds of each process that was ever seen.
    cpu: HashMap<Pid, u64>,
    before_start: u64,
    read_at: MachineTime,
    pub usage: ResourceUsage,
}

impl UsageMeter {
    pub fn is_due(&self) -> bool {
        clock::machine() - self.read_at >= READ_INTERVAL
    }

    /// Reads the sum over these processes. The CPU time of those that were given earlier still counts.
    pub fn read(&mut self, process_ids: impl IntoIterator<Item = u32>) {
        let pids: Vec<Pid> = process_ids.into_iter().map(Pid::from_u32).collect();
        // A process that has gone is forgotten only if it is refreshed once more.
        let known = self.system.processes().keys().filter(|pid| !pids.contains(pid));
        let refreshed: Vec<Pid> = known.chain(&pids).copied().collect();
        let kind = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&refreshed), true, kind);
        self.usage = ResourceUsage::default();
        for process in pids.iter().filter_map(|pid| self.system.process(*pid)) {
            self.cpu.insert(process.pid(), process.accumulated_cpu_time());
            let shared = shared_bytes(process.pid()).unwrap_or(0);
            self.usage.private_bytes += process.memory().saturating_sub(shared);
            self.usage.shared_bytes = self.usage.shared_bytes.max(shared);
        }
        self.usage.cpu =
            self.cpu.values().sum::<u64>().saturating_sub(self.before_start) as Nanos * MILLISECOND;
        self.read_at = clock::machine();
    }

    /// What was used up to the last reading does not count.
    pub fn start(&mut self) {
        self.before_start = self.cpu.values().sum();
        self.usage.cpu = 0;
    }
}
