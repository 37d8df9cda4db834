//! The process that reads a retry topic or the dead-letter topic.

use anyhow::{Context, Result};

use super::RealDriver;
use super::forward::{ATTEMPT, DUE, FETCHED, OFFSET, PARTITION};
use crate::base::clock::TrialTime;
use crate::consumer::engine::{Feed, Handler, Job};

pub async fn run(driver: &'static RealDriver) -> Result<()> {
    let handler = Handler::new(&driver, 1)?;
    let mut feed = Feed::join(&driver)?;
    let member = feed.member();
    let mut polled = Vec::new();
    while feed.poll(1, &mut polled).await? {
        for delivery in &mut polled {
            let message = &mut delivery.record.message;
            let mut header = |name| message.number::<i64>(name).context("a forwarded message lacks a header");
            let due = TrialTime(header(DUE)?);
            let job = Job {
                attempt: header(ATTEMPT)? as u32,
                fetched: TrialTime(header(FETCHED)?),
                partition: header(PARTITION)? as i32,
                offset: header(OFFSET)?,
                ..delivery.job()
            };
            handler.process_forwarded(job, due).await;
        }
        member.commits.finish(&polled).await;
    }
    Ok(())
}
