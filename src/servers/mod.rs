//! The servers that lagbench starts for a run, which listen on loopback only, and the addresses of the user's own.

mod cluster_state;
mod jars;
mod local_kafka;
pub mod postgres;
mod redis;
mod relay;

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;

pub use self::redis::{PrivateRedis, RedisAddress, RedisSettings};
use crate::base::process::ProcessGroup;
use crate::base::{clock, text};
pub use cluster_state::{ClusterMonitor, ClusterState};
pub use jars::KafkaJars;
pub use local_kafka::{ClusterSettings, LocalBroker, LocalKafka, LocalKafkaOptions};
pub use relay::{Network, Relay};

/// A server process that a fault can hit, and that can come back with its data.
pub struct ServerProcess {
    command: Command,
    output: PathBuf,
    process: ProcessGroup,
}

impl ServerProcess {
    fn new(mut command: Command, output: PathBuf) -> Result<ServerProcess> {
        let file = File::create(&output)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(ServerProcess { process: spawn(&mut command)?, command, output })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    pub fn is_running(&mut self) -> bool {
        self.process.exited().is_none()
    }

    /// Returns once the process has gone.
    fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.process.wait(Duration::from_secs(10));
    }

    /// Thaws the server, or starts it if it has gone.
    pub fn revive(&mut self) -> Result<()> {
        self.signal(Signal::SIGCONT);
        if !self.is_running() {
            self.process = spawn(&mut self.command)?;
        }
        Ok(())
    }

    fn wait_until(&mut self, name: &str, limit: Duration, mut answers: impl FnMut() -> bool) -> Result<()> {
        let probe = || if self.is_running() { answers().then_some(true) } else { Some(false) };
        if clock::poll(limit, Duration::from_millis(10), probe) != Some(true) {
            bail!("{name} did not start. Its last output:\n{}", text::tail(&self.output, 1500));
        }
        Ok(())
    }
}

fn spawn(command: &mut Command) -> Result<ProcessGroup> {
    ProcessGroup::spawn(command).with_context(|| format!("cannot start {}", command.get_program().display()))
}

/// Runs a program to its end, with its output in `log`. False if it fails or takes longer than `limit`.
fn run_tool(command: Command, log: &Path, interrupt: &AtomicBool, limit: Duration) -> Result<bool> {
    let mut tool = ServerProcess::new(command, log.to_owned())?;
    Ok(wait_for(interrupt, limit, || tool.process.exited())?.is_some_and(|status| status.success()))
}

/// Like `clock::poll`, but fails as soon as `interrupt` is set.
fn wait_for<T>(
    interrupt: &AtomicBool,
    limit: Duration,
    mut probe: impl FnMut() -> Option<T>,
) -> Result<Option<T>> {
    let interrupted = || interrupt.load(Relaxed);
    let answer = clock::poll(limit, Duration::from_millis(10), || {
        if interrupted() { Some(None) } else { probe().map(Some) }
    });
    ensure!(!interrupted(), "interrupted while Kafka started");
    Ok(answer.flatten())
}

fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0"));
    let mut ports = [0; N];
    for (port, listener) in ports.iter_mut().zip(listeners) {
        *port = listener.and_then(reserve).context("cannot listen on loopback")?;
    }
    Ok(ports)
}

/// Leaves the listener's port in TIME_WAIT. For a minute, the system then gives it to no process that asks for a free
/// port, but a server that is slow to start can still bind it.
fn reserve(listener: TcpListener) -> std::io::Result<u16> {
    let address = listener.local_addr()?;
    let _client = TcpStream::connect(address)?;
    drop(listener.accept()?);
    Ok(address.port())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_given_to_no_one_else_and_can_be_bound() {
        let ports: [u16; 50] = free_ports().unwrap();
        for _ in 0..2000 {
            let other = TcpListener::bind("127.0.0.1:0").unwrap();
            assert!(!ports.contains(&other.local_addr().unwrap().port()));
        }
        assert!(ports.iter().all(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()));
    }
}
