//! The process that reads a retry topic or the dead-letter topic.

use anyhow::{Context as _, Result};

use super::feed::Feed;
use super::handler::{ATTEMPT, Claim, DUE, FETCHED, Handler, Job, OFFSET, PARTITION};
use super::{Context, Role};
use crate::base::clock::{self, TrialTime};

pub fn run(context: &'static Context) -> Result<()> {
    let handler = Handler::new(context, 1)?;
    let mut feed = Feed::join(context)?;
    let mut polled = Vec::new();
    while feed.poll(1, &mut polled)? {
        for delivery in &mut polled {
            let mut number =
                |name| delivery.message.number::<i64>(name).context("a forwarded message lacks a header");
            let due = TrialTime(number(DUE)?);
            let (attempt, fetched) = (number(ATTEMPT)? as u32, TrialTime(number(FETCHED)?));
            let (partition, offset) = (number(PARTITION)? as i32, number(OFFSET)?);
            let job = Job { attempt, fetched, partition, offset, ..delivery.job() };
            std::thread::sleep(clock::duration(due - clock::now()));
            if context.role == Role::DeadLetters {
                handler.rescue(job);
            } else {
                handler.process(&[job], Claim::LASTING);
            }
        }
        feed.member.commits.finished(&polled);
    }
    Ok(())
}
