//! `run`, `capacity`, `agent` and `broker`: the commands that start processes.

use std::path::Path;

use super::arguments::{Agent, Race};
use super::progress::Console;
use super::{Failure, INTERRUPTED, INVALID, MISSED, print};
use crate::report::{Folder, terminal};
use crate::run::{self, Observer, Permissions};
use crate::scenario::without_secret;
use crate::servers::{Jars, LocalKafka};
use crate::text;
use crate::units::Span;

/// With a `probe` length it is a capacity search.
pub fn race(race: &Race, probe: Option<Span>) -> Result<u8, Failure> {
    let (scenario, options) = (race.choice.load()?, race.servers.options(race.agents.unwrap_or(0).into())?);
    let folder = Folder::claim(race.out.as_deref(), &scenario.name).map_err(Failure::bad)?;
    let console = Console::new(Some((folder, rerun(race, probe))), race.verbosity.detail())?;
    if options.redis.as_ref().is_some_and(|url| url.contains('@')) {
        console.say("warning: others can read a password in --redis from the process list: use LAGBENCH_REDIS_PASSWORD");
    }
    let outcome = match probe {
        Some(length) => run::capacity(&scenario, &options, length, &console),
        None => run::run_observed(&scenario, &options, &console),
    };
    console.clear();
    if console.is_interrupted() && outcome.as_ref().map_or(true, |run| run.trials.is_empty()) {
        console.say("Interrupted before any trial had finished");
        return Ok(INTERRUPTED);
    }
    let run = outcome?;
    print(terminal::report(&run, race.verbosity.detail()));
    if let Some((folder, _)) = &console.saving {
        folder.save(&run)?;
        console.say(&format!("Saved in {}: open report.html for the details", folder.path.display()));
    }
    let assessments = || run.trials.iter().map(|trial| &trial.assessment);
    let (invalid, missed) = match probe {
        // An invalid probe only bounds a search, unless it ended it.
        Some(_) => (
            run.trials.iter().any(|trial| !trial.evidence.is_measured()),
            run.capacities.iter().any(|found| found.held_per_s.is_none()),
        ),
        None => (assessments().any(|it| !it.is_valid()), assessments().any(|it| it.met() == Some(false))),
    };
    let codes = [(run.interrupted, INTERRUPTED), (invalid, INVALID), (missed, MISSED)];
    Ok(codes.into_iter().find_map(|(applies, code)| applies.then_some(code)).unwrap_or(0))
}

/// The command again, with the user's own addresses left out.
fn rerun(Race { choice, servers, agents, .. }: &Race, probe: Option<Span>) -> String {
    let mut words =
        vec![if probe.is_some() { "capacity" } else { "run" }.to_owned(), choice.scenario.clone()];
    let mut flag = |name: &str, value: Option<String>| {
        words.extend(value.into_iter().flat_map(|value| [format!("--{name}"), value]))
    };
    flag(
        "kafka",
        servers.kafka.clone().map(|kafka| if kafka.contains(':') { "HOST:PORT".to_owned() } else { kafka }),
    );
    flag("kafka-config", servers.kafka_config.as_ref().map(|_| "FILE".to_owned()));
    flag("kafka-token-command", servers.kafka_token_command.as_ref().map(|_| "CMD".to_owned()));
    flag("prefix", servers.prefix.clone());
    flag("redis", servers.redis.as_ref().map(|_| "URL".to_owned()));
    flag("agents", agents.map(|count| count.to_string()));
    flag("repeats", choice.repeats.map(|count| count.to_string()));
    flag("probe", probe.map(|length| length.to_string()));
    choice.only.iter().for_each(|name| flag("only", Some(name.clone())));
    choice.set.iter().for_each(|assignment| flag("set", Some(without_secret(assignment))));
    format!("lagbench {}", shell_words::join(words))
}

pub fn serve_as_agent(agent: &Agent) -> Result<(), Failure> {
    let name = agent.name.clone().or_else(sysinfo::System::host_name).unwrap_or_default();
    let permissions = Permissions { commands: agent.allow_commands, calls: agent.allow_calls };
    Ok(run::serve_as_agent(
        &agent.servers.options(0)?,
        &text::slug(&name),
        permissions,
        agent.once,
        &Console::new(None, terminal::Detail::OneScreen)?,
    )?)
}

pub fn broker(properties: Option<&Path>, formatting: &[String]) -> anyhow::Result<()> {
    let more = properties.map(|path| text::read(path, 1 << 20)).transpose()?.unwrap_or_default();
    let never = Default::default();
    let kafka = LocalKafka::start(&Jars::find(&super::say, &never)?, &more, formatting, &never)?;
    print(format!("{}\n", kafka.connection().brokers));
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(())
}
