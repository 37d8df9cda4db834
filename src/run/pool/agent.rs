//! The agent's side: lends this machine to one run after another.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use crossbeam_channel::RecvTimeoutError;

use super::{
    FromAgent, HEARTBEAT_TIMEOUT, ORDERS_PARTITION, REPLIES_PARTITION, ToAgent, check_name, send_file,
    topic_prefix,
};
use crate::base::clock::{self, MILLISECOND, MachineTime};
use crate::base::control::Instruction;
use crate::base::process::Scratch;
use crate::base::units::Problems;
use crate::kafka::{Admin, ChannelReader, ChannelWriter};
use crate::run::machine::{LocalMachine, Machine, MachineRequest, ProcessPart, ProcessSpec, ServerAccess};
use crate::run::options::{BrokerChoice, bad_input};
use crate::run::{Error, Options, RunObserver};

/// What an agent lets a run do on its machine, beyond talking to Kafka and Redis.
#[derive(Clone, Copy)]
pub struct AgentPermissions {
    pub commands: bool,
    pub calls: bool,
}

/// Serves until interrupted or, with `once`, until one run has ended.
pub fn serve_as_agent(
    options: &Options,
    name: &str,
    permissions: AgentPermissions,
    once: bool,
    observer: &dyn RunObserver,
) -> Result<(), Error> {
    check_name(&options.pool).map_err(bad_input)?;
    let Some(BrokerChoice::Own(kafka)) = options.broker(&|text| observer.say(text))? else {
        return Err(bad_input("an agent needs the run's broker: pass --kafka HOST:PORT"));
    };
    let access = ServerAccess { kafka, far_kafka: None, redis: options.own_redis()?, leave: true };
    access.redis.iter().try_for_each(|redis| redis.round_trip().map(drop))?;
    let admin = Admin::connect(&access.kafka)?;
    let name = format!("{name}-{}", &uuid::Uuid::new_v4().simple().to_string()[..4]);
    observer.say(&format!("Agent {name} waits in the pool {}", options.pool));
    let stem = topic_prefix(&access.kafka.prefix, &options.pool);
    let mut tried = HashSet::new();
    while !observer.is_interrupted() {
        let fresh = |topic: &String| topic.starts_with(&stem) && tried.insert(topic.clone());
        let Some(topic) = admin.topics().into_iter().find(fresh) else {
            std::thread::sleep(Duration::from_millis(500));
            continue;
        };
        let sender = ChannelWriter::new(&access.kafka, &topic, REPLIES_PARTITION)?;
        let mut session = AgentSession {
            name: &name,
            access: &access,
            permissions,
            sender,
            machine: LocalMachine::new(options),
            incoming_replay_file: None,
            replay_file: None,
        };
        match session.serve(ChannelReader::new(&access.kafka, &topic, ORDERS_PARTITION)?, observer) {
            Ok(false) => continue,
            Ok(true) => observer.say("The run has ended"),
            Err(error) if once => return Err(error.into()),
            // As when the runner has given up and removed the topic. The next run may go better.
            Err(error) => observer.say(&format!("warning: left the run: {error:#}")),
        }
        if once {
            break;
        }
    }
    Ok(())
}

struct AgentSession<'a> {
    name: &'a str,
    access: &'a ServerAccess,
    permissions: AgentPermissions,
    sender: ChannelWriter,
    machine: LocalMachine,
    incoming_replay_file: Option<ReplayFileCopy>,
    replay_file: Option<ReplayFileCopy>,
}

/// The agent's copy of a replay file, which is deleted when the run ends.
struct ReplayFileCopy {
    file: File,
    path: PathBuf,
    _folder: Scratch,
}

impl ReplayFileCopy {
    fn create() -> Result<ReplayFileCopy> {
        let folder = Scratch::new()?;
        let path = folder.path().join("replay");
        Ok(ReplayFileCopy { file: File::create_new(&path)?, path, _folder: folder })
    }
}

impl AgentSession<'_> {
    fn reply(&self, reply: &FromAgent) -> Result<()> {
        self.sender.send(self.name, reply)
    }

    /// Serves one run. Returns false if no runner accepted the agent, as in a topic that a dead runner left.
    fn serve(&mut self, mut orders: ChannelReader, observer: &dyn RunObserver) -> Result<bool> {
        self.reply(&FromAgent::Offer(env!("CARGO_PKG_VERSION").to_owned()))?;
        let mut joined = false;
        let mut last_heard = clock::machine();
        let mut last_report = MachineTime::default();
        let timeout = |joined| if joined { HEARTBEAT_TIMEOUT } else { HEARTBEAT_TIMEOUT / 3 };
        while !observer.is_interrupted() && clock::machine() - last_heard < timeout(joined) {
            let received = orders.receive(Duration::from_millis(10));
            if let Some((_, order)) = received.filter(|(addressee, _)| addressee == self.name) {
                if matches!(order, Ok(ToAgent::Release)) {
                    break;
                }
                if !std::mem::replace(&mut joined, true) {
                    observer.say("Joined a run");
                }
                if let Err(error) = order.map_err(Into::into).and_then(|order| self.execute(order)) {
                    self.reply(&FromAgent::Failed(format!("{error:#}")))?;
                }
                last_heard = clock::machine();
            }
            if joined && clock::machine() - last_report > 100 * MILLISECOND {
                last_report = clock::machine();
                let states = self.machine.states()?;
                self.reply(&FromAgent::States(states))?;
            }
        }
        self.machine.request(MachineRequest::Tell(Instruction::Halt))?;
        self.machine.finish()?;
        Ok(joined)
    }

    fn execute(&mut self, order: ToAgent) -> Result<()> {
        match order {
            ToAgent::Heartbeat | ToAgent::Release => Ok(()),
            ToAgent::Ping(number) => self.reply(&FromAgent::Pong(number, clock::machine())),
            ToAgent::ReplayFileChunk(chunk) => {
                let mut copy = self.incoming_replay_file.take().map_or_else(ReplayFileCopy::create, Ok)?;
                let bytes = base64::prelude::BASE64_STANDARD.decode(chunk)?;
                copy.file.write_all(&bytes).context("its scratch disk has no room for the recording")?;
                self.incoming_replay_file = Some(copy);
                Ok(())
            }
            ToAgent::ReplayFileEnd => {
                let copy =
                    self.replay_file.insert(self.incoming_replay_file.take().context("no recording came")?);
                self.machine.provide_replay_file(&copy.path)?;
                self.reply(&FromAgent::HasReplayFile)
            }
            ToAgent::Begin(offset) => {
                clock::set_offset(offset);
                self.machine.begin(self.access).map(drop)
            }
            ToAgent::MachineRequest(request) => {
                if let MachineRequest::Spawn(_, task) = &request {
                    self.check_task(task)?;
                }
                self.machine.request(request)
            }
            ToAgent::Finish => self.finish(),
        }
    }

    /// Anyone who can write to the pool's topic can send a task, so it is checked again here.
    fn check_task(&self, task: &ProcessSpec) -> Result<()> {
        let (design, mut problems) = (&task.setup.design, Problems::default());
        design.check(&mut problems);
        let mut topics = vec![&task.setup.name];
        if let ProcessPart::Produce(producer) = &task.part {
            producer.load.check(&mut problems);
            topics.push(&producer.topic);
        }
        // The runner refuses a dependency with agents, so no honest task has one.
        let has_dependency =
            matches!(task.part, ProcessPart::Depend(_)) || task.setup.dependency_url.is_some();
        ensure!(
            problems.0.is_empty()
                && !has_dependency
                && topics.iter().all(|topic| self.access.kafka.prefix.matches(topic)),
            "the task is not valid"
        );
        ensure!(
            self.permissions.commands || !design.needs().users_program,
            "it runs no external command unless it is started with --allow-commands"
        );
        ensure!(
            self.permissions.calls || design.work.http.is_none() && design.work.sql.is_none(),
            "it makes no HTTP or SQL call unless it is started with --allow-calls"
        );
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let (sender, name) = (&self.sender, self.name);
        let (waiting, over) = crossbeam_channel::bounded::<()>(0);
        // A program that ignores SIGTERM may take longer to end than the runner would wait in silence.
        let all = std::thread::scope(|scope| {
            scope.spawn(move || {
                while over.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                    sender.send(name, &FromAgent::States(Vec::new())).ok();
                }
            });
            let _until_finished = waiting;
            self.machine.finish()
        })?;
        for record in all.iter().filter(|record| record.journal.exists()) {
            send_file(&record.journal, |chunk| self.reply(&FromAgent::Journal(record.id, chunk)))?;
        }
        self.reply(&FromAgent::Finished(all))
    }
}
