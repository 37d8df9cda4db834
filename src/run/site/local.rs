//! Supervises a trial's processes on this machine.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::child::Briefing;
use super::program::{self, Report};
use super::{Access, CHILD_COMMAND, Meter, Part, Remains, Request, Site, State, Task, sink};
use crate::clock::{self, Nanos, SECOND};
use crate::control::Order;
use crate::event::Counter;
use crate::process::{Process, Scratch};
use crate::run::Options;
use crate::{journal, text};

/// How long a process has to end after the trial, beyond its longest work for an external one.
const GRACE: Nanos = 5 * SECOND;

pub struct LocalSite {
    binary: PathBuf,
    kafka_config: Option<PathBuf>,
    wards: Vec<Ward>,
    orders: Vec<Order>,
    trial: Option<(Scratch, Access)>,
}

struct Ward {
    id: usize,
    process: Process,
    /// The stem of its files.
    files: PathBuf,
    meter: Meter,
    /// Only an external program has one.
    report: Option<Report>,
    grace: Nanos,
    exit: Option<(String, String)>,
}

impl LocalSite {
    pub fn new(options: &Options) -> LocalSite {
        let kafka_config = options.kafka_config.as_ref().and_then(|path| std::path::absolute(path).ok());
        LocalSite {
            binary: options.binary.clone(),
            kafka_config,
            wards: Vec::new(),
            orders: Vec::new(),
            trial: None,
        }
    }

    fn spawn(&mut self, id: usize, task: Task) -> Result<()> {
        let (scratch, access) = self.trial.as_ref().context("no trial has begun")?;
        let (files, design) = (scratch.path().join(id.to_string()), &task.setup.design);
        let output = File::create(files.with_extension("output"))?;
        let (external, log) = match task.part {
            Part::Play(role, index) => (
                design.strategy.external().zip(Some(index)),
                design.log.as_ref().filter(|_| design.works_in(role)),
            ),
            Part::Produce(_) => (None, None),
        };
        let mut command = Command::new(&self.binary);
        command.arg(CHILD_COMMAND).stdin(Stdio::piped());
        if let Some((external, index)) = external {
            command = program::command(external, &task, index, access, self.kafka_config.as_deref(), &files)?;
            command.stdin(Stdio::null());
        }
        let report = external.map(|_| Report::create(&files)).transpose()?;
        match log {
            Some(log) => command.stdout(sink::open(log, &files.with_extension("log"))?),
            None => command.stdout(output.try_clone()?),
        };
        let program = command.get_program().display().to_string();
        let mut process =
            Process::spawn(command.stderr(output)).with_context(|| format!("cannot start {program}"))?;
        let grace = GRACE + external.map_or(0, |_| design.work.longest(&task.setup.samples).min(30 * SECOND));
        let briefing = Briefing {
            task,
            access: access.clone(),
            journal: files.with_extension("journal"),
            clock_offset: clock::offset(),
        };
        process.tell(&serde_json::to_string(&briefing)?);
        for order in &self.orders {
            process.tell(&serde_json::to_string(order)?);
        }
        self.wards.push(Ward { id, process, files, meter: Meter::default(), report, grace, exit: None });
        Ok(())
    }

    fn secrets(&self) -> Vec<String> {
        let Some((_, access)) = &self.trial else { return Vec::new() };
        let redis = access.redis.as_ref().and_then(|redis| redis.password());
        access.kafka.secrets().map(str::to_owned).chain(redis).filter(|secret| !secret.is_empty()).collect()
    }
}

impl Ward {
    fn weigh(&mut self) {
        if self.exit.is_none() {
            self.meter.read(Some(self.process.id()), self.report.as_ref().map(|_| self.process.group()));
        }
    }

    fn output(&self, bytes: u64, secrets: &[String]) -> String {
        let output = text::tail(&self.files.with_extension("output"), bytes);
        secrets.iter().fold(output, |output, secret| output.replace(secret, "[secret]"))
    }

    fn state(&mut self, secrets: &[String]) -> Result<State> {
        if let Some(status) = self.process.exited().filter(|_| self.exit.is_none()) {
            // What it started goes with it.
            self.process.signal(Signal::SIGKILL);
            self.exit = Some((status.to_string(), self.output(1200, secrets)));
            self.meter.usage.resident_bytes = 0;
        }
        self.report.iter_mut().try_for_each(Report::catch_up)?;
        let (counters, mut usage) =
            (journal::counters(&self.files.with_extension("journal")), self.meter.usage);
        if self.report.is_none() {
            usage.cpu = (usage.cpu - counters[Counter::Own]).max(0);
            usage.resident_bytes = usage.resident_bytes.saturating_sub(journal::RESIDENT_BYTES);
        }
        Ok(State { counters, usage, exit: self.exit.clone() })
    }
}

impl Site for LocalSite {
    fn begin(&mut self, access: &Access) -> Result<Option<Nanos>> {
        self.wards.clear();
        self.orders.clear();
        self.trial = Some((Scratch::new()?, access.clone()));
        Ok(None)
    }

    fn request(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Spawn(id, task) => self.spawn(id, *task)?,
            Request::Signal(id, signal) => {
                for ward in self.wards.iter_mut().filter(|ward| ward.id == id) {
                    ward.weigh();
                    ward.process.signal(signal.try_into()?);
                }
            }
            Request::Tell(order) => {
                self.orders.push(order);
                for ward in &mut self.wards {
                    ward.process.tell(&serde_json::to_string(&order)?);
                    ward.weigh();
                    match order {
                        Order::Go(_) => ward.meter.start(),
                        Order::Halt if ward.report.is_some() => [Signal::SIGCONT, Signal::SIGTERM]
                            .into_iter()
                            .for_each(|signal| ward.process.signal(signal)),
                        Order::Halt => ward.process.signal(Signal::SIGCONT),
                        Order::Flush => {}
                    }
                }
            }
        }
        Ok(())
    }

    fn states(&mut self) -> Result<Vec<(usize, State)>> {
        let secrets = self.secrets();
        self.wards.iter_mut().filter(|ward| ward.meter.is_due()).for_each(Ward::weigh);
        self.wards.iter_mut().map(|ward| Ok((ward.id, ward.state(&secrets)?))).collect()
    }

    fn finish(&mut self) -> Result<Vec<Remains>> {
        let (secrets, halted) = (self.secrets(), clock::machine());
        let mut all = Vec::new();
        for mut ward in self.wards.drain(..) {
            let stubborn =
                ward.process.wait(clock::duration(halted + ward.grace - clock::machine())).is_none();
            ward.process.signal(Signal::SIGKILL);
            ward.process.wait(Duration::from_secs(5));
            let journal = ward.files.with_extension("journal");
            all.push(Remains {
                id: ward.id,
                state: ward.state(&secrets)?,
                note: journal::note(&journal),
                output: ward.report.as_ref().map(|_| ward.output(256 << 10, &secrets)),
                stubborn: stubborn && ward.report.is_some(),
                journal,
            });
        }
        Ok(all)
    }
}
