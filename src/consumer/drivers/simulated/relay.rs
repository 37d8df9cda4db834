//! The stand-ins for the retry topics and the dead-letter queue, and the processes that read them.

use std::collections::VecDeque;

use anyhow::Result;

use super::executor::{self, TaskId};
use super::world::with_world;
use super::{SimulatedDriver, StoredJob, costs};
use crate::base::clock::TrialTime;
use crate::consumer::Role;
use crate::consumer::engine::{Driver, Handler};
use crate::journal::event::MessageId;

/// The topics to which failed messages are forwarded.
#[derive(Default)]
pub struct RelayTopics {
    topics: Vec<RelayTopic>,
    /// Every message that was ever dead-lettered.
    pub dead_letters: Vec<MessageId>,
}

struct RelayTopic {
    reader: Role,
    /// Each job with the time of its next attempt. The first may be in progress.
    unfinished: VecDeque<(StoredJob, TrialTime)>,
    waiting_task: Option<TaskId>,
}

impl RelayTopics {
    pub fn is_empty(&self) -> bool {
        self.topics.iter().all(|topic| topic.unfinished.is_empty())
    }

    /// The messages that are unfinished in a retry topic.
    pub fn retrying(&self) -> impl Iterator<Item = MessageId> {
        let retry_topics = self.topics.iter().filter(|topic| topic.reader != Role::DeadLetters);
        retry_topics.flat_map(|topic| &topic.unfinished).map(|(stored, _)| stored.job().id)
    }

    fn of(&mut self, reader: Role) -> &mut RelayTopic {
        let place = self.topics.iter().position(|topic| topic.reader == reader).unwrap_or_else(|| {
            self.topics.push(RelayTopic { reader, unfinished: VecDeque::new(), waiting_task: None });
            self.topics.len() - 1
        });
        &mut self.topics[place]
    }
}

/// Gives a failed message to the reader in this role, to be tried again at `due`.
pub fn forward(reader: Role, job: StoredJob, due: TrialTime) {
    with_world(|world| {
        if reader == Role::DeadLetters {
            world.relays.dead_letters.push(job.job().id);
        }
        let topic = world.relays.of(reader);
        topic.unfinished.push_back((job, due.max(executor::now() + costs::DELIVERY)));
        topic.waiting_task.take().into_iter().for_each(executor::wake);
    });
}

pub async fn run(driver: SimulatedDriver) -> Result<()> {
    let handler = Handler::new(&driver, 1)?;
    let role = driver.role();
    loop {
        let Some((stored, due)) = with_world(|world| world.relays.of(role).unfinished.front().copied())
        else {
            with_world(|world| world.relays.of(role).waiting_task = Some(executor::current_task()));
            executor::park_until(TrialTime::NEVER).await;
            continue;
        };
        handler.process_forwarded(stored.job(), due).await;
        with_world(|world| world.relays.of(role).unfinished.pop_front());
    }
}
