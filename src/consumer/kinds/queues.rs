//! A trial's BullMQ queues as seen from outside: how deep they are, and which messages they hold.

use anyhow::{Context, Result};
use redis::RedisResult;

use crate::analysis::FinalBrokerState;
use crate::journal::event::MessageId;
use crate::servers::RedisAddress;

pub const DEAD_LETTERS: &str = "dead-letters";

/// Counts the jobs atomically, because a job moves between these keys. The first `ARGV[1]` keys are lists.
/// A script still runs when Redis is full.
const DEPTH: &str = "local n, lists = 0, tonumber(ARGV[1]) for i = 1, #KEYS do \
    n = n + redis.call(i <= lists and 'LLEN' or 'ZCARD', KEYS[i]) end return n";

/// The keys of a queue that hold the jobs in some states.
#[derive(Clone, Copy)]
pub(super) struct JobStates {
    lists: &'static [&'static str],
    sorted_sets: &'static [&'static str],
}

/// The states of jobs without priorities or children. There may be thousands of queues, so no other key is read.
pub(super) const PLAIN_UNFINISHED: JobStates =
    JobStates { lists: &["wait", "active"], sorted_sets: &["delayed"] };
pub(super) const ANY_UNFINISHED: JobStates = JobStates {
    lists: &["wait", "active", "paused"],
    sorted_sets: &["delayed", "prioritized", "waiting-children"],
};
const FAILED: JobStates = JobStates { lists: &[], sorted_sets: &["failed"] };

/// The names of a consumer's BullMQ queues, and the states in which they can hold an unfinished job.
pub struct QueueLayout {
    pub(super) names: Vec<String>,
    pub(super) unfinished: JobStates,
}

/// A Redis client that inspects a trial's BullMQ queues.
pub struct QueueInspector {
    address: RedisAddress,
    connection: Option<redis::Connection>,
    prefix: String,
    layout: QueueLayout,
}

impl QueueInspector {
    pub fn new(layout: QueueLayout, prefix: &str, address: &RedisAddress) -> QueueInspector {
        QueueInspector { address: address.clone(), connection: None, prefix: prefix.to_owned(), layout }
    }

    /// Jobs that wait, run or are delayed.
    pub fn depth(&mut self) -> RedisResult<u64> {
        self.depth_of(&self.layout.names.clone())
    }

    pub fn dead_letter_depth(&mut self) -> RedisResult<u64> {
        self.depth_of(&[DEAD_LETTERS.to_owned()])
    }

    fn depth_of(&mut self, names: &[String]) -> RedisResult<u64> {
        let keys = |states: &[&str]| -> Vec<String> {
            names.iter().flat_map(|name| states.iter().map(|state| self.key(name, state))).collect()
        };
        let lists = keys(self.layout.unfinished.lists);
        let sorted_sets = keys(self.layout.unfinished.sorted_sets);
        let mut script = redis::cmd("EVAL");
        script.arg(DEPTH).arg(lists.len() + sorted_sets.len()).arg(&lists).arg(sorted_sets).arg(lists.len());
        self.ask(|connection| script.query(connection))
    }

    /// Finds the messages that are still queued, the dead letters, and the jobs that BullMQ itself has failed for
    /// good. Nothing may be working on the queues.
    pub fn find_owed(&mut self, found: &mut FinalBrokerState) -> Result<()> {
        for name in self.layout.names.clone() {
            self.read_states(&name, self.layout.unfinished, &mut found.queued)
                .context("Redis stopped answering, so the trial cannot be audited")?;
            self.read_states(&name, FAILED, &mut found.dead)?;
        }
        self.read_states(DEAD_LETTERS, self.layout.unfinished, &mut found.dead)?;
        self.read_states(DEAD_LETTERS, FAILED, &mut found.dead)
    }

    fn read_states(&mut self, name: &str, states: JobStates, ids: &mut Vec<MessageId>) -> Result<()> {
        states.lists.iter().try_for_each(|list| self.read_ids(name, "LRANGE", list, ids))?;
        states.sorted_sets.iter().try_for_each(|set| self.read_ids(name, "ZRANGE", set, ids))
    }

    fn read_ids(&mut self, name: &str, command: &str, part: &str, ids: &mut Vec<MessageId>) -> Result<()> {
        const PAGE: usize = 1000;
        for start in (0..).step_by(PAGE) {
            let mut range = redis::cmd(command);
            range.arg(self.key(name, part)).arg(start).arg(start + PAGE - 1);
            let jobs: Vec<String> = self.ask(|connection| range.query(connection))?;
            if jobs.is_empty() {
                break;
            }
            let mut pipe = redis::pipe();
            for job in &jobs {
                pipe.hget(self.key(name, job), "data");
            }
            let data: Vec<Option<String>> = self.ask(|connection| pipe.query(connection))?;
            let id = |data: String| {
                crate::base::text::field(&serde_json::from_str(&data).ok()?, "id")??.parse::<MessageId>().ok()
            };
            ids.extend(data.into_iter().flatten().filter_map(id));
        }
        Ok(())
    }

    fn key(&self, name: &str, part: &str) -> String {
        format!("{}:{name}:{part}", self.prefix)
    }

    /// A connection that has failed is not used again.
    fn ask<T>(&mut self, question: impl FnOnce(&mut redis::Connection) -> RedisResult<T>) -> RedisResult<T> {
        let mut connection = self.connection.take().map_or_else(|| self.address.connect(), Ok)?;
        let answer = question(&mut connection)?;
        self.connection = Some(connection);
        Ok(answer)
    }
}
