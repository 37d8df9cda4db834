//! A process's CPU time and memory, seen from outside.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::clock::{self, MILLISECOND, MachineTime, Nanos};

const EVERY: Nanos = 250 * MILLISECOND;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Since the clock started.
    pub cpu: Nanos,
    pub resident_bytes: u64,
}

#[derive(Default)]
pub struct Meter {
    system: System,
    /// Milliseconds of each process that was ever seen.
    cpu: HashMap<Pid, u64>,
    before_start: u64,
    read_at: MachineTime,
    pub usage: Usage,
}

impl Meter {
    pub fn is_due(&self) -> bool {
        clock::machine() - self.read_at >= EVERY
    }

    /// With a `group`, all processes in it count but its leader, which is the guard.
    pub fn read(&mut self, process: Option<u32>, group: Option<nix::unistd::Pid>) {
        let own: Vec<Pid> = process.map(Pid::from_u32).into_iter().collect();
        let which = if group.is_some() { ProcessesToUpdate::All } else { ProcessesToUpdate::Some(&own) };
        let kind = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        self.system.refresh_processes_specifics(which, true, kind);
        self.usage.resident_bytes = 0;
        for (pid, seen) in self.system.processes() {
            let raw = nix::unistd::Pid::from_raw(pid.as_u32() as i32);
            if own.contains(pid)
                || group.is_some_and(|group| raw != group && nix::unistd::getpgid(Some(raw)) == Ok(group))
            {
                self.cpu.insert(*pid, seen.accumulated_cpu_time());
                self.usage.resident_bytes += seen.memory();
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
