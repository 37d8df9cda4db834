//! The command line: the only module that prints or exits.

mod arguments;
mod capturing;
mod describe;
mod predicting;
mod progress;
mod running;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::analysis::{self, Outcome, Run};
use crate::report::{self, terminal};
use crate::run::{self, Error};
use crate::scenario::{self, BadScenario};
use arguments::{Arguments, Command};

const MISSED: u8 = 1;
const BAD_INPUT: u8 = 2;
const COULD_NOT_RUN: u8 = 3;
const INVALID: u8 = 4;
const INTERRUPTED: u8 = 130;

struct Failure {
    code: u8,
    text: String,
}

impl Failure {
    fn bad(error: impl std::fmt::Display) -> Failure {
        Error::BadInput(format!("{error:#}")).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let code = if matches!(error, Error::BadInput(_)) { BAD_INPUT } else { COULD_NOT_RUN };
        let mut text = format!("error: {error}");
        // It may come from a child's output, so there is only text to go by.
        if text.contains("Too many open files") {
            text += "\nRaise the limit on open files with `ulimit -n`";
        }
        Failure { code, text }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Failure {
        Error::from(error).into()
    }
}

impl From<BadScenario> for Failure {
    fn from(error: BadScenario) -> Failure {
        Failure { code: BAD_INPUT, text: error.to_string() }
    }
}

pub fn main() -> ExitCode {
    ExitCode::from(execute(Arguments::parse().command).unwrap_or_else(|failure| {
        say(&failure.text);
        failure.code
    }))
}

/// A reader that has gone, as `head` does, is no error.
fn print(text: impl AsRef<[u8]>) {
    std::io::stdout().write_all(text.as_ref()).ok();
}

/// A line on standard error. `eprintln!` would panic if its reader had gone.
fn say(line: &str) {
    writeln!(std::io::stderr(), "{line}").ok();
}

fn execute(command: Command) -> Result<u8, Failure> {
    if matches!(
        command,
        Command::Run(_) | Command::Capacity { .. } | Command::Tune { .. } | Command::Agent(_)
    ) {
        crate::base::process::allow_open_files()?;
    }
    match command {
        Command::Run(race) => return running::race(&race, None),
        Command::Capacity { race, probe } => return running::race(&race, Some(probe)),
        Command::Predict { choice, out, verbosity } => {
            return predicting::predict(&choice, out.as_deref(), verbosity.detail());
        }
        Command::Tune { race, predict_only } => return predicting::tune(&race, predict_only),
        Command::Capture(flags) => return capturing::capture(&flags),
        Command::Check(choice) => print(describe::check(&choice.load()?)),
        Command::List => print(describe::list()?),
        Command::New { file, from } => describe::new(&file, &from)?,
        Command::Report { folder, verbosity } => {
            let run = Run::open(&folder).map_err(Failure::bad)?;
            print(terminal::report(&run, verbosity.detail()));
            report::rebuild(&run, &folder)?;
        }
        Command::Compare { before, after, strict } => return compare(&before, &after, strict),
        Command::Agent(agent) => running::serve_as_agent(&agent)?,
        Command::Schema => print(format!("{:#}\n", scenario::schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "lagbench", &mut script);
            print(script);
        }
        Command::Broker { properties, format } => running::broker(properties.as_deref(), &format)?,
        Command::Child => {
            // A thread that panics must take its process along, or the trial would go on without it.
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                report(panic);
                leave(101)
            }));
            let outcome = run::serve_as_child(|| leave(0));
            leave(
                outcome
                    .map_err(|error| say(&format!("error: {error:#}")))
                    .map_or(COULD_NOT_RUN.into(), |()| 0),
            );
        }
    }
    Ok(0)
}

fn compare(before: &Path, after: &Path, strict: bool) -> Result<u8, Failure> {
    let [before, after] = [before, after].map(|folder| Run::open(folder).map_err(Failure::bad));
    let (before, after) = (before?, after?);
    if before.searches_capacity != after.searches_capacity {
        return Err(Failure::bad(
            "one of these is a capacity search and the other is not: compare two of a kind",
        ));
    }
    if before.tuning.is_some() || after.tuning.is_some() {
        return Err(Failure::bad(
            "one of these is a search by `tune`: run its tuned.toml, and compare that run",
        ));
    }
    let unrelated = || {
        Failure::bad("the runs have no valid consumer in common. They are matched by name and swept values")
    };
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
    let failing = if strict { Outcome::Inconclusive } else { Outcome::Worse };
    Ok(if comparison.outcome() >= failing { MISSED } else { 0 })
}

/// Ends a child at once. Exit handlers would tear down OpenSSL under librdkafka's running threads.
fn leave(code: i32) -> ! {
    signal_hook::low_level::exit(code)
}
