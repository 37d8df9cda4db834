//! Finds all that a program has started, including processes that have left its process group.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::process::Command;

use nix::unistd::{Pid, getpgid};
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

const MARKER_VARIABLE: &str = "LAGBENCH_PROCESS_TREE";

/// The processes of one program, found by scanning the machine's process table.
///
/// A process belongs to the program if it is in its process group, has its marker in the environment, or is the child
/// of one that belongs. The marker finds a daemon that has lost its parent by a double fork. The parent finds a child
/// that has cleared its environment.
pub struct Descendants {
    /// `NAME=VALUE`, with a value that no other program has.
    pub marker: String,
    system: System,
    /// The result of the last scan. The start time tells a process from a later one with the same id.
    found: HashSet<(sysinfo::Pid, u64)>,
}

impl Descendants {
    /// Adds a marker to the environment of a command that has not been started yet.
    pub fn mark(command: &mut Command) -> Descendants {
        let value = uuid::Uuid::new_v4().to_string();
        command.env(MARKER_VARIABLE, &value);
        Descendants {
            marker: format!("{MARKER_VARIABLE}={value}"),
            system: System::new(),
            found: HashSet::new(),
        }
    }

    /// `child` is the process that was started, unless it has exited. Reading each environment only once makes a scan
    /// cheaper, but can miss a process that was first seen between its fork and its exec.
    pub fn scan(&mut self, group: Pid, child: Option<u32>, environments: UpdateKind) -> Vec<Pid> {
        let details = ProcessRefreshKind::nothing().without_tasks().with_environ(environments);
        self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        let identity = |process: &Process| (process.pid(), process.start_time());
        let belongs = |process: &&Process| {
            Some(process.pid().as_u32()) == child
                || self.found.contains(&identity(process))
                || getpgid(Some(to_pid(process.pid()))) == Ok(group)
                || process.environ().iter().any(|variable| variable == OsStr::new(&self.marker))
        };
        // The group's leader is lagbench's guard.
        let all = self.system.processes().values().filter(|process| to_pid(process.pid()) != group);
        let (mut members, mut others): (Vec<&Process>, Vec<&Process>) = all.partition(belongs);
        let mut next = 0;
        while let Some(parent) = members.get(next).map(|member| member.pid()) {
            members.extend(others.extract_if(.., |other| other.parent() == Some(parent)));
            next += 1;
        }
        self.found = members.into_iter().map(identity).collect();
        self.found.iter().map(|(id, _)| to_pid(*id)).collect()
    }
}

fn to_pid(id: sysinfo::Pid) -> Pid {
    Pid::from_raw(id.as_u32() as i32)
}
