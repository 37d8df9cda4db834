//! A trial's BullMQ queues as seen from outside: how deep they are, and which messages they hold.

use anyhow::Result;
use redis::RedisResult;

use crate::journal::event::MessageId;
use crate::servers::RedisAddress;

pub const DEAD_LETTERS: &str = "dead-letters";

/// Counts the jobs atomically, because a job moves between these keys. The first `ARGV[1]` keys are lists.
/// A script still runs when Redis is full.
const DEPTH: &str = "local n, lists = 0, tonumber(ARGV[1]) for i = 1, #KEYS do \
    n = n + redis.call(i <= lists and 'LLEN' or 'ZCARD', KEYS[i]) end return n";

/// The keys of a queue that hold the jobs in some states.
#[derive(Clone, Copy)]
struct JobStates {
    lists: &'static [&'static str],
    sorted_sets: &'static [&'static str],
}

/// The states of jobs without priorities or children. There may be thousands of queues, so no other key is read.
const PLAIN_UNFINISHED: JobStates = JobStates { lists: &["wait", "active"], sorted_sets: &["delayed"] };
const ANY_UNFINISHED: JobStates = JobStates {
    lists: &["wait", "active", "paused"],
    sorted_sets: &["delayed", "prioritized", "waiting-children"],
};
const FAILED: JobStates = JobStates { lists: &[], sorted_sets: &["failed"] };

/// The names of a consumer's BullMQ queues, and the states in which they can hold an unfinished job.
pub struct QueueLayout {
    names: Vec<String>,
    unfinished: JobStates,
}

impl QueueLayout {
    pub(super) fn of_plain_jobs(names: Vec<String>) -> QueueLayout {
        QueueLayout { names, unfinished: PLAIN_UNFINISHED }
    }

    pub(super) fn of_any_jobs(names: Vec<String>) -> QueueLayout {
        QueueLayout { names, unfinished: ANY_UNFINISHED }
    }
}

/// A Redis client that inspects a trial's BullMQ queues.
pub struct QueueInspector {
    address: RedisAddress,
    connection: Option<redis::Connection>,
    prefix: String,
    names: Vec<String>,
    unfinished: JobStates,
}

impl QueueInspector {
    pub fn new(layout: QueueLayout, prefix: &str, address: &RedisAddress) -> QueueInspector {
        let QueueLayout { names, unfinished } = layout;
        QueueInspector {
            address: address.clone(),
            connection: None,
            prefix: prefix.to_owned(),
            names,
            unfinished,
        }
    }

    /// Jobs that wait, run or are delayed.
    pub fn depth(&mut self) -> RedisResult<u64> {
        self.depth_of(&self.names.clone())
    }

    pub fn dead_letter_depth(&mut self) -> RedisResult<u64> {
        self.depth_of(&[DEAD_LETTERS.to_owned()])
    }

    fn depth_of(&mut self, names: &[String]) -> RedisResult<u64> {
        let keys = |states: &[&str]| -> Vec<String> {
            names.iter().flat_map(|name| states.iter().map(|state| self.key(name, state))).collect()
        };
        let lists = keys(self.unfinished.lists);
        let sorted_sets = keys(self.unfinished.sorted_sets);
        let mut script = redis::cmd("EVAL");
        script.arg(DEPTH).arg(lists.len() + sorted_sets.len()).arg(&lists).arg(sorted_sets).arg(lists.len());
        self.ask(|connection| script.query(connection))
    }

    /// Visits the messages that are still queued. Nothing may be working on the queues.
    pub fn queued(&mut self, mut visit: impl FnMut(MessageId)) -> Result<()> {
        for name in self.names.clone() {
            self.each_in(&name, self.unfinished, &mut visit)?;
        }
        Ok(())
    }

    /// Visits the dead letters that Redis has, and jobs that BullMQ itself has failed for good.
    pub fn dead(&mut self, mut visit: impl FnMut(MessageId)) -> Result<()> {
        for name in self.names.clone() {
            self.each_in(&name, FAILED, &mut visit)?;
        }
        self.each_in(DEAD_LETTERS, self.unfinished, &mut visit)?;
        self.each_in(DEAD_LETTERS, FAILED, &mut visit)
    }

    fn each_in(&mut self, name: &str, states: JobStates, visit: &mut impl FnMut(MessageId)) -> Result<()> {
        for list in states.lists {
            self.each(name, "LRANGE", list, visit)?;
        }
        for set in states.sorted_sets {
            self.each(name, "ZRANGE", set, visit)?;
        }
        Ok(())
    }

    fn each(
        &mut self,
        name: &str,
        command: &str,
        part: &str,
        visit: &mut impl FnMut(MessageId),
    ) -> Result<()> {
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
                crate::base::text::field(&serde_json::from_str(&data).ok()?, "id")??.parse().ok()
            };
            data.into_iter().flatten().filter_map(id).for_each(&mut *visit);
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
