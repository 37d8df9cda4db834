//! The stand-ins for the retry topics and the dead-letter queue.

use std::collections::VecDeque;

use super::executor::{self, TaskId};
use super::{StoredJob, costs};
use crate::base::clock::TrialTime;
use crate::consumer::Role;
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

    /// Gives a failed message to the reader in this role, to be tried again at `due`.
    pub fn forward(&mut self, reader: Role, job: StoredJob, due: TrialTime) {
        if reader == Role::DeadLetters {
            self.dead_letters.push(job.job().id);
        }
        let topic = self.of(reader);
        topic.unfinished.push_back((job, due.max(executor::now() + costs::DELIVERY)));
        topic.waiting_task.take().into_iter().for_each(executor::wake);
    }

    /// The reader's next job and when it is due. Without one, the current task is woken when one comes.
    pub fn peek(&mut self, reader: Role) -> Option<(StoredJob, TrialTime)> {
        let topic = self.of(reader);
        topic.waiting_task = topic.unfinished.is_empty().then(executor::current_task);
        topic.unfinished.front().copied()
    }

    pub fn finish_first(&mut self, reader: Role) {
        self.of(reader).unfinished.pop_front();
    }

    fn of(&mut self, reader: Role) -> &mut RelayTopic {
        let place = self.topics.iter().position(|topic| topic.reader == reader).unwrap_or_else(|| {
            self.topics.push(RelayTopic { reader, unfinished: VecDeque::new(), waiting_task: None });
            self.topics.len() - 1
        });
        &mut self.topics[place]
    }
}
