//! The runner's side: recruits agents, and stands in for each as a machine.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use crossbeam_channel::{self as channel, unbounded};

use super::{
    FromAgent, HEARTBEAT_TIMEOUT, ORDERS_PARTITION, REPLIES_PARTITION, ToAgent, send_file, topic_prefix,
};
use crate::base::clock::{self, MachineTime, Nanos, SECOND, TrialTime};
use crate::base::process::Scratch;
use crate::base::text;
use crate::kafka::{ChannelReader, ChannelWriter, Cluster, NewTopic};
use crate::run::machine::{AgentLost, Machine, MachineRequest, ProcessRecord, ProcessState, ServerAccess};
use crate::run::{Options, RunObserver};

const JOIN_TIMEOUT: Duration = Duration::from_secs(12);
const PINGS: u32 = 30;

/// Replies, each with when it came.
type ReplyReceiver = channel::Receiver<(TrialTime, FromAgent)>;

/// The runner's ends of the pool's topic: a writer, and a thread that reads.
struct PoolTopic {
    sender: Arc<ChannelWriter>,
    closing: Arc<AtomicBool>,
    listener: Option<JoinHandle<()>>,
}

impl Drop for PoolTopic {
    fn drop(&mut self) {
        self.closing.store(true, Relaxed);
        self.listener.take().map(JoinHandle::join);
        self.sender.flush().ok();
        // Time for the agents to read that they are released.
        std::thread::sleep(Duration::from_millis(300));
    }
}

pub fn connect_agents(
    cluster: &mut Cluster,
    options: &Options,
    observer: &dyn RunObserver,
) -> Result<Vec<Box<dyn Machine>>> {
    let (pool, wanted) = (&options.pool, options.agents);
    let topic =
        format!("{}{}", topic_prefix(&cluster.connection.prefix, pool), uuid::Uuid::new_v4().simple());
    cluster.create_run_topic(&NewTopic::plain(&topic, 2))?;
    let sender = Arc::new(ChannelWriter::new(&cluster.connection, &topic, ORDERS_PARTITION)?);
    let mut pool_topic = PoolTopic { sender, closing: Arc::default(), listener: None };
    let receiver = ChannelReader::new(&cluster.connection, &topic, REPLIES_PARTITION)?;
    let (joined, recruits) = unbounded();
    let (sender, closing) = (Arc::clone(&pool_topic.sender), Arc::clone(&pool_topic.closing));
    pool_topic.listener =
        Some(std::thread::spawn(move || listen(receiver, &sender, wanted, &joined, &closing)));

    observer.say(&format!("Waiting for {wanted} agent(s) in the pool {pool}"));
    let enough = || (recruits.len() == wanted || observer.is_interrupted()).then_some(());
    clock::poll(JOIN_TIMEOUT, Duration::from_millis(20), enough);
    let pool_topic = Rc::new(pool_topic);
    let machine = |(name, replies)| AgentMachine {
        name,
        pool_topic: Rc::clone(&pool_topic),
        replies,
        states: Vec::new(),
        last_heard: clock::now(),
        folder: None,
        replay_file: None,
    };
    let machines: Vec<AgentMachine> = recruits.try_iter().map(machine).collect();
    ensure!(
        machines.len() == wanted,
        "only {} of {wanted} agents joined the pool {pool}. On each machine, start lagbench {} with `lagbench agent \
         --kafka HOST:PORT --pool {pool}` and the same --prefix, if any; an agent serves one run at a time",
        machines.len(),
        env!("CARGO_PKG_VERSION")
    );
    Ok(machines.into_iter().map(|machine| Box::new(machine) as Box<dyn Machine>).collect())
}

/// Accepts the first `wanted` offers, routes replies by agent, and sends heartbeats.
fn listen(
    mut receiver: ChannelReader,
    sender: &ChannelWriter,
    wanted: usize,
    joined: &channel::Sender<(String, ReplyReceiver)>,
    closing: &AtomicBool,
) {
    let mut agents: HashMap<String, channel::Sender<_>> = HashMap::new();
    let mut last_heartbeat = MachineTime::default();
    while !closing.load(Relaxed) {
        if let Some((name, reply)) = receiver.receive(Duration::from_millis(50)) {
            match reply.unwrap_or_else(|gap| FromAgent::Failed(gap.to_string())) {
                FromAgent::Offer(version)
                    if agents.len() < wanted && version == env!("CARGO_PKG_VERSION") =>
                {
                    let (replies, theirs) = unbounded();
                    agents.insert(name.clone(), replies);
                    joined.send((name, theirs)).ok();
                    last_heartbeat = MachineTime::default();
                }
                FromAgent::Offer(_) => _ = sender.send(&name, &ToAgent::Release),
                reply => _ = agents.get(&name).map(|replies| replies.send((clock::now(), reply))),
            }
        }
        if clock::machine() - last_heartbeat > SECOND {
            last_heartbeat = clock::machine();
            agents.keys().for_each(|name| _ = sender.send(name, &ToAgent::Heartbeat));
        }
    }
    agents.keys().for_each(|name| _ = sender.send(name, &ToAgent::Release));
}

struct AgentMachine {
    name: String,
    pool_topic: Rc<PoolTopic>,
    replies: ReplyReceiver,
    states: Vec<(usize, ProcessState)>,
    last_heard: TrialTime,
    folder: Option<Scratch>,
    /// The replay file that the agent already has a copy of.
    replay_file: Option<PathBuf>,
}

impl AgentMachine {
    fn send(&self, order: &ToAgent) -> Result<()> {
        self.pool_topic.sender.send(&self.name, order)
    }

    /// The next reply that is not a mere state, if one comes within `timeout`.
    fn receive(&mut self, timeout: Duration) -> Result<Option<(TrialTime, FromAgent)>> {
        while let Ok((at, reply)) = self.replies.recv_timeout(timeout) {
            self.last_heard = at;
            match reply {
                FromAgent::States(states) => self.states = states,
                FromAgent::Failed(reason) => {
                    bail!("agent {}: {}", text::printable(&self.name), text::printable(&reason))
                }
                other => return Ok(Some((at, other))),
            }
        }
        ensure!(clock::now() - self.last_heard < HEARTBEAT_TIMEOUT, AgentLost(text::printable(&self.name)));
        Ok(None)
    }

    /// Returns the uncertainty and the offset of the agent's clock, from the ping with the shortest round trip.
    fn clock_offset(&mut self) -> Result<(Nanos, Nanos)> {
        let mut best = (Nanos::MAX, 0);
        for ping in 0..PINGS {
            let sent = clock::now();
            self.send(&ToAgent::Ping(ping))?;
            let (back, theirs) = loop {
                match self.receive(Duration::from_millis(50))? {
                    Some((back, FromAgent::Pong(number, theirs))) if number == ping => break (back, theirs),
                    _ => ensure!(
                        clock::now() - sent < HEARTBEAT_TIMEOUT,
                        AgentLost(text::printable(&self.name))
                    ),
                }
            };
            let one_way = (back - sent) / 2;
            best = best.min((one_way, (sent + one_way).0 - theirs.0));
        }
        Ok(best)
    }
}

impl Machine for AgentMachine {
    fn provide_replay_file(&mut self, replay_file: &Path) -> Result<()> {
        if self.replay_file.as_deref() == Some(replay_file) {
            return Ok(());
        }
        send_file(replay_file, |chunk| self.send(&ToAgent::ReplayFileChunk(chunk)))?;
        self.send(&ToAgent::ReplayFileEnd)?;
        while !matches!(self.receive(Duration::from_millis(50))?, Some((_, FromAgent::HasReplayFile))) {}
        self.replay_file = Some(replay_file.to_owned());
        Ok(())
    }

    fn begin(&mut self, _: &ServerAccess) -> Result<Option<Nanos>> {
        let (uncertainty, offset) = self.clock_offset()?;
        self.send(&ToAgent::Begin(offset))?;
        self.states.clear();
        Ok(Some(uncertainty))
    }

    fn request(&mut self, request: MachineRequest) -> Result<()> {
        self.send(&ToAgent::MachineRequest(request))
    }

    fn states(&mut self) -> Result<Vec<(usize, ProcessState)>> {
        self.receive(Duration::ZERO)?;
        Ok(self.states.clone())
    }

    fn finish(&mut self) -> Result<Vec<ProcessRecord>> {
        self.send(&ToAgent::Finish)?;
        let folder = self.folder.insert(Scratch::new()?).path().to_owned();
        let path = |id: usize| folder.join(id.to_string());
        loop {
            match self.receive(Duration::from_millis(50))? {
                Some((_, FromAgent::Journal(id, chunk))) => {
                    let bytes = base64::prelude::BASE64_STANDARD
                        .decode(chunk)
                        .context("an agent sent a damaged journal")?;
                    File::options().create(true).append(true).open(path(id))?.write_all(&bytes)?;
                }
                Some((_, FromAgent::Finished(all))) => {
                    let with_local_journal =
                        |record: ProcessRecord| ProcessRecord { journal: path(record.id), ..record };
                    return Ok(all.into_iter().map(with_local_journal).collect());
                }
                _ => {}
            }
        }
    }
}
