//! Child processes and scratch folders that cannot outlive lagbench, even if it gets SIGKILL.
//!
//! Each has a guard: a shell that waits on a pipe from this process and cleans up when it closes.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::base::clock;

fn guard(then: &str, argument: &Path) -> io::Result<Child> {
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
}

impl ProcessGroup {
    pub fn spawn(command: &mut Command) -> io::Result<ProcessGroup> {
        let mut guard = guard("kill -KILL 0", Path::new(""))?;
        match command.process_group(guard.id() as i32).spawn() {
            Ok(child) => Ok(ProcessGroup { child, guard }),
            Err(error) => guard.wait().and(Err(error)),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn group(&self) -> Pid {
        Pid::from_raw(self.guard.id() as i32)
    }

    /// A process that has gone needs no signal, so failure is not an error.
    pub fn signal(&self, signal: Signal) {
        killpg(self.group(), signal).ok();
        if signal == Signal::SIGSTOP {
            kill(self.group(), Signal::SIGCONT).ok();
        }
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
