//! Spreads a run over several machines, with Kafka as the only channel between them.
//!
//! The runner makes a topic named after the pool. Agents watch for such a topic and offer
//! themselves in it. One partition carries orders, the other replies.

mod agent;
mod remote;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::machine::{MachineRequest, ProcessRecord, ProcessState};
use crate::base::clock::{MachineTime, Nanos, SECOND};
use crate::kafka::NamePrefix;
pub use agent::{AgentPermissions, serve_as_agent};
pub use remote::connect_agents;

const ORDERS_PARTITION: i32 = 0;
const REPLIES_PARTITION: i32 = 1;
/// So many bytes of a file, in base64, fit one record of the pool's topic.
const FILE_CHUNK_BYTES: u64 = 360 << 10;
/// After this long without a message, each side considers the other dead.
const HEARTBEAT_TIMEOUT: Nanos = 10 * SECOND;

#[derive(Serialize, Deserialize)]
enum ToAgent {
    /// Accepts the agent's offer, and is then repeated to show that the runner is alive.
    Heartbeat,
    Ping(u32),
    /// The next part of a replay file, in base64.
    ReplayFileChunk(String),
    /// The replay file is complete.
    ReplayFileEnd,
    /// Starts a trial, with the offset that the agent must add to its clock.
    Begin(Nanos),
    MachineRequest(MachineRequest),
    Finish,
    Release,
}

#[derive(Serialize, Deserialize)]
enum FromAgent {
    /// Offers to join the run, with the agent's version, which must equal the runner's.
    Offer(String),
    Pong(u32, MachineTime),
    /// The state of each process. This is also the agent's heartbeat.
    States(Vec<(usize, ProcessState)>),
    Failed(String),
    HasReplayFile,
    /// The next part of a process's journal, in base64.
    Journal(usize, String),
    Finished(Vec<ProcessRecord>),
}

/// Passes a file to `send` in base64, in chunks that each fit one record.
fn send_file(path: &Path, send: impl Fn(String) -> Result<()>) -> Result<()> {
    let mut file = File::open(path)?;
    let mut chunk = Vec::new();
    while (&mut file).take(FILE_CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        send(BASE64_STANDARD.encode(&chunk))?;
        chunk.clear();
    }
    Ok(())
}

/// How the name of a pool's topic begins.
fn topic_prefix(prefix: &NamePrefix, pool: &str) -> String {
    format!("{prefix}pool.{pool}.")
}

pub fn check_name(pool: &str) -> Result<()> {
    let plain = (1..=60).contains(&pool.len()) && pool.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    ensure!(plain, "--pool takes up to 60 letters, digits and hyphens");
    Ok(())
}
