//! Child processes and scratch folders that cannot outlive lagbench, even if it gets SIGKILL.
//!
//! Each has a guard: a shell that waits on a pipe from this process and cleans up when it closes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid};
use sysinfo::UpdateKind;

use crate::base::clock;
use crate::base::descendants::Descendants;

/// Kills each process whose environment has the marker `$1`. It finds none on a system without Linux's `/proc`.
const KILL_MARKED: &str = r#"kill -KILL $(grep -lsF "$1" /proc/[0-9]*/environ | cut -d/ -f3)"#;
/// A process can fork between a scan and its signal, so a kill or a freeze scans again until it finds nothing new.
const MAX_SCANS: usize = 10;

fn guard(then: &str, argument: impl AsRef<OsStr>) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", &format!("trap '' TERM INT HUP; read _; {then}"), "lagbench-guard"])
        .arg(argument)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

/// A program and all that it starts, in a process group of their own.
pub struct ProcessGroup {
    child: Child,
    guard: Child,
    /// Only after `spawn_tree`, and until all have been killed.
    descendants: Option<Descendants>,
}

impl ProcessGroup {
    /// For a program whose processes stay in the group, or are meant to outlive it if they leave.
    pub fn spawn(command: &mut Command) -> io::Result<ProcessGroup> {
        ProcessGroup::spawn_guarded(command, guard("kill -KILL 0", "")?, None)
    }

    /// For a user's program. Signals also reach the processes that leave the group, as by `setsid` or a double fork.
    pub fn spawn_tree(command: &mut Command) -> io::Result<ProcessGroup> {
        let descendants = Descendants::mark(command);
        // The second pass finds what was forked during the first.
        let guard = guard(&format!("{KILL_MARKED}; {KILL_MARKED}; kill -KILL 0"), &descendants.marker)?;
        ProcessGroup::spawn_guarded(command, guard, Some(descendants))
    }

    fn spawn_guarded(
        command: &mut Command,
        mut guard: Child,
        descendants: Option<Descendants>,
    ) -> io::Result<ProcessGroup> {
        match command.process_group(guard.id() as i32).spawn() {
            Ok(child) => Ok(ProcessGroup { child, guard, descendants }),
            Err(error) => guard.wait().and(Err(error)),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.guard.id() as i32)
    }

    /// The id of the program's process, and after `spawn_tree` also those of all that it has started.
    pub fn process_ids(&mut self) -> Vec<u32> {
        match self.scan(UpdateKind::OnlyIfNotSet) {
            Some(ids) => ids.into_iter().map(|id| id.as_raw() as u32).collect(),
            None => vec![self.id()],
        }
    }

    /// A process that has gone needs no signal, so failure is not an error.
    pub fn signal(&mut self, signal: Signal) {
        // The scan comes first, because a killed parent no longer leads to its children.
        let mut escaped = self.find_escaped();
        killpg(self.group(), signal).ok();
        if signal == Signal::SIGSTOP {
            kill(self.group(), Signal::SIGCONT).ok();
        }
        let mut signalled = HashSet::new();
        for _ in 0..MAX_SCANS {
            escaped.retain(|id| signalled.insert(*id));
            for id in &escaped {
                kill(*id, signal).ok();
            }
            if escaped.is_empty() || !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP) {
                break;
            }
            escaped = self.find_escaped();
        }
        if signal == Signal::SIGKILL {
            self.descendants = None;
        }
    }

    /// The program's processes outside its group.
    fn find_escaped(&mut self) -> Vec<Pid> {
        let mut ids = self.scan(UpdateKind::Always).unwrap_or_default();
        ids.retain(|id| getpgid(Some(*id)) != Ok(self.group()));
        ids
    }

    fn scan(&mut self, environments: UpdateKind) -> Option<Vec<Pid>> {
        let mut descendants = self.descendants.take()?;
        let child = self.exited().is_none().then_some(self.id());
        let ids = descendants.scan(self.group(), child, environments);
        self.descendants = Some(descendants);
        Some(ids)
    }

    /// Writes a line to the program's standard input. One that has gone is found by `exited`.
    pub fn tell(&mut self, line: &str) {
        if let Some(input) = &mut self.child.stdin {
            input.write_all(format!("{line}\n").as_bytes()).ok();
        }
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub fn wait(&mut self, limit: Duration) -> Option<ExitStatus> {
        clock::poll(limit, Duration::from_millis(5), || self.exited())
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        self.child.kill().ok();
        self.child.wait().ok();
        self.guard.wait().ok();
    }
}

/// Whether this process was started to outlive its terminal, as by `nohup`.
pub fn ignores_hangup() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Raises the limit on open files as far as is useful, here and in all that is started from here.
pub fn allow_open_files() -> Result<()> {
    /// Below this, the Kafka clients of the smallest trial fail without saying why.
    const MIN_OPEN_FILES: libc::rlim_t = 128;
    /// Enough for `offload`'s two connections for each partition, and the most that macOS gives.
    const MAX_OPEN_FILES: libc::rlim_t = 10_240;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        hard >= MIN_OPEN_FILES,
        "the limit on open files is {hard}, and a run needs {MIN_OPEN_FILES} or more: raise `ulimit -n`"
    );
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft.max(MAX_OPEN_FILES.min(hard)), hard)?)
}

/// Where Kafka's jars are kept between runs.
pub fn cache() -> Result<PathBuf> {
    let chosen = std::env::var_os("LAGBENCH_CACHE").map(PathBuf::from);
    let folder = chosen.or_else(|| Some(dirs::cache_dir()?.join("lagbench")));
    Ok(std::path::absolute(folder.context("there is no cache folder: set LAGBENCH_CACHE")?)?)
}

/// A private folder that is removed afterwards.
pub struct Scratch {
    folder: tempfile::TempDir,
    guard: Child,
}

impl Scratch {
    /// It is under the cache folder, because /tmp is often memory, where fsync costs nothing.
    pub fn new() -> Result<Scratch> {
        let parent = match std::env::var_os("LAGBENCH_SCRATCH") {
            Some(chosen) => std::path::absolute(chosen)?,
            None => cache()?.join("scratch"),
        };
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = std::fs::create_dir_all(&parent)
            .and_then(|()| {
                tempfile::Builder::new().prefix("lagbench-").permissions(private).tempdir_in(&parent)
            })
            .with_context(|| format!("cannot write in {}: set LAGBENCH_SCRATCH", parent.display()))?;
        // The second try takes what a dying process wrote during the first.
        let guard = guard("rm -rf \"$1\"; sleep 0.3; rm -rf \"$1\"", folder.path())?;
        Ok(Scratch { folder, guard })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// On a full disk, journals and servers fail in ways that would be put down to a consumer.
    pub fn require_room(&self) -> Result<()> {
        /// More than a failed write of a journal can leave free.
        const NEARLY_FULL: u64 = 1 << 20;
        ensure!(
            self.free_bytes()? >= NEARLY_FULL,
            "the scratch disk is full: make room, or point LAGBENCH_SCRATCH at a larger disk"
        );
        Ok(())
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let disk = nix::sys::statvfs::statvfs(self.path())?;
        Ok((u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())) as u64)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.guard.kill().ok();
        self.guard.wait().ok();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(20);
    /// It writes its process id, and sleeps.
    const SERVICE: &str = "sh -c 'echo $$ > pid; exec sleep 60'";

    /// Starts `SERVICE` through a shell script that has `{}` in its place, and returns the service's process id.
    fn launch(script: &str) -> (ProcessGroup, u32) {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", &script.replace("{}", SERVICE)]).current_dir(&folder);
        let process = ProcessGroup::spawn_tree(&mut command).unwrap();
        let read_id = || std::fs::read_to_string(folder.path().join("pid")).ok()?.trim().parse().ok();
        (process, clock::poll(TIMEOUT, Duration::from_millis(5), read_id).unwrap())
    }

    /// Whether the process reaches one of these states of /proc/PID/stat. One that has gone counts as a zombie, Z.
    fn reaches(id: u32, states: &str) -> bool {
        let has_state = || {
            let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
            let state = stat.rsplit_once(") ").map_or("Z", |(_, rest)| &rest[..1]);
            states.contains(state).then_some(())
        };
        clock::poll(TIMEOUT, Duration::from_millis(5), has_state).is_some()
    }

    #[test]
    fn signals_reach_a_service_that_left_the_group_and_no_other_program() {
        let (_bystander, other) = launch("setsid {} & wait");
        for script in [
            "setsid {} & wait",
            "(setsid {} &); sleep 60",
            "env -i setsid {} & wait",
            "exec env -i setsid {}",
        ] {
            for ending in [Signal::SIGKILL, Signal::SIGTERM] {
                let (mut process, service) = launch(script);
                process.signal(Signal::SIGSTOP);
                assert!(reaches(service, "T") && process.process_ids().contains(&service), "{script}");
                process.signal(Signal::SIGCONT);
                assert!(reaches(service, "S"), "{script}");
                process.signal(ending);
                assert!(reaches(service, "Z"), "{script}");
            }
        }
        assert!(reaches(other, "S"));
    }

    #[test]
    fn the_guard_kills_a_daemon_when_lagbench_has_gone() {
        let (mut process, service) = launch("setsid {} &");
        // The guard's pipe closes in the same way when this process is killed.
        drop(process.guard.stdin.take());
        assert!(reaches(service, "Z"));
    }
}
