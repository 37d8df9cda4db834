//! The entry point of a producer, instance, worker or dependency process.
//!
//! The first line of standard input is the task, which keeps secrets out of the arguments. Each
//! later line is an `Instruction`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{ProcessPart, ProcessSpec, ServerAccess};
use crate::base::clock::{self, Nanos};
use crate::base::control::{Control, Instruction};
use crate::consumer::{self, RealDriver};
use crate::journal::Journal;

/// The hidden subcommand that leads here.
pub const CHILD_COMMAND: &str = "play-a-part";

/// The first line of a child process's standard input, which has all that it needs to start.
#[derive(Serialize, Deserialize)]
pub struct ChildInput {
    pub task: ProcessSpec,
    pub access: ServerAccess,
    pub journal: PathBuf,
    /// The machine supplies this path, because a task from the runner must not make an agent read its own files.
    pub replay_file: Option<PathBuf>,
    pub clock_offset: Nanos,
}

/// Returns when the process has done its work. `halted` is called from another thread if the trial ends first.
pub fn serve_as_child(halted: fn() -> !) -> Result<()> {
    let line = std::io::stdin().lines().next().context("this command is for lagbench's own use")??;
    let ChildInput { task, access, journal, replay_file, clock_offset } = serde_json::from_str(&line)?;
    clock::set_offset(clock_offset);
    let journal: &Journal = Box::leak(Box::new(Journal::create(&journal)?));
    let control: &Control = Box::leak(Box::default());
    signal_hook::flag::register(libc::SIGTERM, control.stop.clone())?;
    // A program that is being stopped may still need the dependency for its last message.
    let obeys_halt = !matches!(task.part, ProcessPart::Depend(_));
    let design = task.setup.design.clone();
    std::thread::spawn(move || {
        let instructions = std::io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
        for instruction in
            instructions.take_while(|instruction| !(obeys_halt && matches!(instruction, Instruction::Halt)))
        {
            control.apply(instruction);
        }
        design.kind().halt(journal, access.leave);
        halted()
    });

    let ProcessSpec { setup, part, .. } = task;
    match part {
        ProcessPart::Produce(mut producer_task) => {
            producer_task.open_replay(replay_file.as_deref())?;
            let work = &setup.design.work;
            let work_time = |id| work.wait_time(&setup, id, 1) + work.stall_time(&setup, id, 1);
            crate::load::produce(&producer_task, &access.kafka, &work_time, journal, control)
        }
        ProcessPart::Depend(task) => crate::dependency::serve(*task, setup.seed, journal, control),
        ProcessPart::Consume(role, index) => {
            let driver =
                RealDriver { setup, role, index, kafka: access.kafka, redis: access.redis, journal, control };
            consumer::run(Box::leak(Box::new(driver)))
        }
    }
}
