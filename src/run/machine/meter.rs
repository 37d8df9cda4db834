//! A process's CPU time and memory, seen from outside.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::base::clock::{self, MILLISECOND, MachineTime, Nanos};

const READ_INTERVAL: Nanos = 250 * MILLISECOND;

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

    /// With a `group`, all processes in it count but its leader, which is the guard.
    pub fn read(&mut self, process: Option<u32>, group: Option<nix::unistd::Pid>) {
        let own: Vec<Pid> = process.map(Pid::from_u32).into_iter().collect();
        let which = if group.is_some() { ProcessesToUpdate::All } else { ProcessesToUpdate::Some(&own) };
        let kind = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        self.system.refresh_processes_specifics(which, true, kind);
        self.usage = ResourceUsage::default();
        for (pid, seen) in self.system.processes() {
            let raw = nix::unistd::Pid::from_raw(pid.as_u32() as i32);
            if own.contains(pid)
                || group.is_some_and(|group| raw != group && nix::unistd::getpgid(Some(raw)) == Ok(group))
            {
                self.cpu.insert(*pid, seen.accumulated_cpu_time());
                let shared = shared_bytes(*pid).unwrap_or(0);
                self.usage.private_bytes += seen.memory().saturating_sub(shared);
                self.usage.shared_bytes = self.usage.shared_bytes.max(shared);
            }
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
