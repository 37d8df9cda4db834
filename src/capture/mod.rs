//! Records the traffic of a user's topic. It only reads: it joins no group, commits nothing and
//! creates nothing.

mod folder;
mod group;
mod key_numbers;
mod pace;
mod peek;
mod plan;
mod sampled;
mod scan;
mod traffic_file;
mod whole;
mod window;
mod work_time;

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use crate::base::clock::Nanos;
use crate::load::recording::capture_format::{Header, VERSION};
use crate::load::recording::shape::TrafficShape;
pub use folder::{CaptureFolder, TRAFFIC};
pub use group::{Group, GroupWatch, LONGEST_WATCH, NoWorkTime};
use pace::Pacer;
pub use pace::ReadLimit;
pub use plan::{NotFound, Plan, Request, topic_name};
use sampled::Sampling;
use traffic_file::{Tally, TrafficFile};
pub use window::{Window, utc};

/// A traffic file with at least one record.
pub struct Capture {
    pub header: Header,
    pub shape: TrafficShape,
    pub tally: Tally,
    pub group: Option<Group>,
    pub ending: Ending,
}

pub enum Ending {
    Complete,
    Interrupted,
    Failed(anyhow::Error),
}

#[derive(Clone, Copy)]
pub enum Progress {
    /// How many records so far.
    Reading(u64),
    WatchingGroup,
}

impl Capture {
    /// How long a member of the group takes over a message. Its commits count offsets, and not all
    /// of those hold one.
    pub fn work_time(&self) -> Option<Nanos> {
        let busy = self.group.as_ref()?.busy.as_ref().ok()?;
        Some((busy.time as f64 / (busy.offsets as f64 * self.tally.seen.density())) as Nanos)
    }
}

/// Reads the plan's records into `file`, and watches the group meanwhile. None if it was interrupted
/// before the first record.
pub fn capture(
    plan: &Plan,
    watch: Option<GroupWatch>,
    file: File,
    interrupt: &AtomicBool,
    progress: &dyn Fn(Progress),
) -> Result<Option<Capture>> {
    let stop_watching = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let watcher = watch.map(|watch| scope.spawn(|| watch.finish(plan, &stop_watching)));
        let tell = |records| progress(Progress::Reading(records));
        let mut outcome = read(plan, file, &mut Pacer::new(plan.request.limit, interrupt, &tell));
        let is_complete = matches!(outcome, Ok(Some(Capture { ending: Ending::Complete, .. })));
        while is_complete && !interrupt.load(Relaxed) && watcher.as_ref().is_some_and(|it| !it.is_finished())
        {
            progress(Progress::WatchingGroup);
            std::thread::sleep(pace::LONGEST_WAIT);
        }
        stop_watching.store(true, Relaxed);
        if let Ok(Some(capture)) = &mut outcome {
            capture.group = watcher.map(|watcher| watcher.join().expect("the watch does not panic"));
        }
        outcome
    })
}

fn read(plan: &Plan, file: File, pacer: &mut Pacer<'_>) -> Result<Option<Capture>> {
    let Request { topic, window, payloads, .. } = &plan.request;
    let sampling = plan.is_sampled().then(|| Sampling::prepare(plan, pacer)).transpose()?;
    let slices = sampling.as_ref().map(|sampling| &sampling.slices);
    let header = Header {
        version: VERSION,
        topic: topic.clone(),
        partitions: plan.partitions() as u32,
        payloads: *payloads,
        from_ms: slices.map_or(window.from, |slices| slices.from),
        to_ms: window.to,
        slice_ms: slices.map(|slices| slices.length.try_into()).transpose()?,
    };
    let mut file = TrafficFile::start(file, header)?;
    let outcome = match &sampling {
        Some(sampling) => sampled::read(plan, sampling, pacer, &mut file),
        None => whole::read(plan, pacer, &mut file),
    };
    let ending = match outcome {
        Err(error) => Ending::Failed(error),
        Ok(()) if pacer.is_interrupted() => Ending::Interrupted,
        Ok(()) => Ending::Complete,
    };
    let (header, shape, tally) = file.finish()?;
    match ending {
        _ if tally.records > 0 => Ok(Some(Capture { header, shape, tally, group: None, ending })),
        Ending::Complete => Err(plan.explain_empty_window(pacer)?.into()),
        Ending::Interrupted => Ok(None),
        Ending::Failed(error) => Err(error),
    }
}
