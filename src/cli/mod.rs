//! The command line: the only module that prints or exits.

mod arguments;
mod capturing;
mod describe;
mod hunting;
#[cfg(test)]
mod manual_tests;
mod predicting;
mod progress;
#[cfg(test)]
mod reference;
mod running;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::analysis::{self, ChangeOutcome, Run};
use crate::capture::NotFoundError;
use crate::report::{self, terminal};
use crate::run::{self, Error};
use crate::scenario::{self, BadScenario};
use arguments::{CliArgs, CliCommand};

const EXIT_MISSED: u8 = 1;
const EXIT_BAD_INPUT: u8 = 2;
const EXIT_COULD_NOT_RUN: u8 = 3;
const EXIT_INVALID: u8 = 4;
const EXIT_INTERRUPTED: u8 = 130;

fn bad_input(error: impl std::fmt::Display) -> anyhow::Error {
    Error::BadInput(format!("{error:#}")).into()
}

pub fn main() -> ExitCode {
    ExitCode::from(execute(CliArgs::parse().command).unwrap_or_else(report_error))
}

/// Prints the error, and returns its exit code.
fn report_error(error: anyhow::Error) -> u8 {
    if error.is::<BadScenario>() {
        // Each of its causes already begins with "error:".
        say(&error.to_string());
        return EXIT_BAD_INPUT;
    }
    let text = format!("error: {error:#}");
    say(&text);
    // The error may come from a child's output, so only its text can be matched.
    if text.contains("Too many open files") {
        say("Raise the limit on open files with `ulimit -n`");
    }
    let is_bad_input =
        matches!(error.downcast_ref(), Some(Error::BadInput(_))) || error.is::<NotFoundError>();
    if is_bad_input { EXIT_BAD_INPUT } else { EXIT_COULD_NOT_RUN }
}

/// Writes to standard output. A closed pipe, as after `| head`, is not an error.
fn print(text: impl AsRef<[u8]>) {
    std::io::stdout().write_all(text.as_ref()).ok();
}

/// A line on standard error. `eprintln!` would panic if its reader had gone.
fn say(line: &str) {
    writeln!(std::io::stderr(), "{line}").ok();
}

fn execute(command: CliCommand) -> Result<u8> {
    if matches!(
        command,
        CliCommand::Run(_)
            | CliCommand::Capacity { .. }
            | CliCommand::Tune { .. }
            | CliCommand::Hunt(_)
            | CliCommand::Agent(_)
    ) {
        crate::base::process::allow_open_files()?;
    }
    match command {
        CliCommand::Run(args) => return running::run_or_search(&args, None),
        CliCommand::Capacity { args, probe } => return running::run_or_search(&args, Some(probe)),
        CliCommand::Predict { scenario, out, verbosity } => {
            return predicting::predict(&scenario, out.as_deref(), verbosity.detail());
        }
        CliCommand::Tune { args, predict_only } => return predicting::tune(&args, predict_only),
        CliCommand::Hunt(args) => return hunting::hunt(&args),
        CliCommand::Capture(flags) => return capturing::capture(&flags),
        CliCommand::Check(choice) => print(describe::check(&choice.load()?)),
        CliCommand::List => print(describe::list()?),
        CliCommand::New { file, from } => describe::new(&file, &from)?,
        CliCommand::Report { folder, verbosity } => {
            let run = Run::open(&folder).map_err(bad_input)?;
            print(terminal::report(&run, verbosity.detail()));
            report::rebuild(&run, &folder)?;
        }
        CliCommand::Compare { before, after, strict } => return compare(&before, &after, strict),
        CliCommand::Agent(agent) => running::serve_as_agent(&agent)?,
        CliCommand::Schema => print(format!("{:#}\n", scenario::schema())),
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CliArgs::command(), "lagbench", &mut script);
            print(script);
        }
        CliCommand::Broker { properties, format } => running::broker(properties.as_deref(), &format)?,
        CliCommand::Child => serve_as_child(),
    }
    Ok(0)
}

fn serve_as_child() -> ! {
    // A panic in any thread must end the process, or the trial would continue without that thread.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        exit_immediately(101)
    }));
    if let Err(error) = run::serve_as_child(|| exit_immediately(0)) {
        say(&format!("error: {error:#}"));
        exit_immediately(EXIT_COULD_NOT_RUN.into());
    }
    exit_immediately(0)
}

fn compare(before: &Path, after: &Path, strict: bool) -> Result<u8> {
    let [before, after] = [before, after].map(|folder| Run::open(folder).map_err(bad_input));
    let (before, after) = (before?, after?);
    if before.searches_capacity != after.searches_capacity {
        return Err(bad_input(
            "one of these is a capacity search and the other is not: compare two of the same type",
        ));
    }
    if before.tuning.is_some() || after.tuning.is_some() {
        return Err(bad_input(
            "one of these is a search by `tune`: run its tuned.toml, and compare that run",
        ));
    }
    let unrelated =
        || bad_input("the runs have no valid consumer in common. They are matched by name and swept values");
    if before.is_predicted() != after.is_predicted() {
        let (prediction, real) = if before.is_predicted() { (&before, &after) } else { (&after, &before) };
        print(report::model_error(prediction, real).ok_or_else(unrelated)?);
        return Ok(0);
    }
    let comparison = analysis::compare(&before, &after);
    if !comparison.has_a_consumer_in_common() {
        return Err(unrelated());
    }
    if before.is_predicted() {
        print("Both runs are PREDICTED by the model.\n\n");
    }
    print(report::comparison(&comparison));
    let failing = if strict { ChangeOutcome::Inconclusive } else { ChangeOutcome::Worse };
    Ok(if comparison.outcome() >= failing { EXIT_MISSED } else { 0 })
}

/// Ends a child at once. Exit handlers would tear down OpenSSL under librdkafka's running threads.
fn exit_immediately(code: i32) -> ! {
    signal_hook::low_level::exit(code)
}
