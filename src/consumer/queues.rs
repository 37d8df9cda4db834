//! A trial's BullMQ queues as seen from outside: how deep they are, and which messages they hold.

use anyhow::Result;
use redis::RedisResult;

use super::Setup;
use crate::event::MessageId;
use crate::servers::RedisAddress;

pub const DEAD_LETTERS: &str = "dead-letters";

/// One atomic look, because a job moves between these keys. A script still runs when Redis is full.
const DEPTH: &str = "local n = 0 for i = 1, #KEYS, 3 do \
    n = n + redis.call('LLEN', KEYS[i]) + redis.call('LLEN', KEYS[i + 1]) + redis.call('ZCARD', KEYS[i + 2]) \
    end return n";

pub struct Queues {
    address: RedisAddress,
    connection: Option<redis::Connection>,
    prefix: String,
    names: Vec<String>,
}

impl Queues {
    /// The queues that hold work.
    pub fn new(setup: &Setup, address: &RedisAddress) -> Queues {
        let names = setup.design.queue_names(setup.partitions);
        Queues { address: address.clone(), connection: None, prefix: setup.name.clone(), names }
    }

    /// Jobs that wait, run or are delayed.
    pub fn depth(&mut self) -> RedisResult<u64> {
        self.depth_of(&self.names.clone())
    }

    pub fn dead_letter_depth(&mut self) -> RedisResult<u64> {
        self.depth_of(&[DEAD_LETTERS.to_owned()])
    }

    fn depth_of(&mut self, names: &[String]) -> RedisResult<u64> {
        let keys =
            names.iter().flat_map(|name| ["wait", "active", "delayed"].map(|part| self.key(name, part)));
        let mut script = redis::cmd("EVAL");
        script.arg(DEPTH).arg(names.len() * 3).arg(keys.collect::<Vec<_>>());
        self.ask(|connection| script.query(connection))
    }

    /// Visits the messages that are still queued. Nothing may be working on the queues.
    pub fn queued(&mut self, mut visit: impl FnMut(MessageId)) -> Result<()> {
        for name in self.names.clone() {
            for (command, part) in [("LRANGE", "wait"), ("LRANGE", "active"), ("ZRANGE", "delayed")] {
                self.each(&name, command, part, &mut visit)?;
            }
        }
        Ok(())
    }

    /// Visits the dead letters that Redis has, and jobs that BullMQ itself has failed for good.
    pub fn dead(&mut self, mut visit: impl FnMut(MessageId)) -> Result<()> {
        for name in self.names.clone() {
            self.each(&name, "ZRANGE", "failed", &mut visit)?;
        }
        let parts = [("LRANGE", "wait"), ("LRANGE", "active"), ("ZRANGE", "delayed"), ("ZRANGE", "failed")];
        parts.into_iter().try_for_each(|(command, part)| self.each(DEAD_LETTERS, command, part, &mut visit))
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
            let id =
                |data: String| crate::text::field(&serde_json::from_str(&data).ok()?, "id")??.parse().ok();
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
