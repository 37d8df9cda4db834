//! `predict` and `tune`: the commands that use the model.

use std::path::Path;

use super::arguments::{Choice, Race};
use super::progress::Console;
use super::running::{command_line, exit_code, prepare, rerun, show};
use super::{Failure, INTERRUPTED};
use crate::analysis::Ending;
use crate::report::Folder;
use crate::report::terminal::Detail;
use crate::run::{self, Method, Observer};
use crate::scenario::Space;

pub fn predict(choice: &Choice, out: Option<&Path>, detail: Detail) -> Result<u8, Failure> {
    let scenario = choice.load()?;
    let folder = Folder::claim(out, &scenario.name).map_err(Failure::bad)?;
    let console = Console::new(Some((folder, command_line("predict", choice, Vec::new()))), detail)?;
    let outcome = run::predict(&scenario, &console);
    console.clear();
    let run = outcome?;
    if run.trials.is_empty() {
        console.say("Interrupted before any trial had finished");
        return Ok(INTERRUPTED);
    }
    show(&run, &console)?;
    Ok(exit_code(&run, false, run.trials.iter().any(|trial| trial.assessment.met() == Some(false))))
}

pub fn tune(race: &Race, predict_only: bool) -> Result<u8, Failure> {
    let scenario = race.choice.load()?;
    let space = Space::of(&scenario)?;
    let (method, flags) = if predict_only {
        (Method::PredictOnly, &["--predict-only"][..])
    } else {
        (Method::Confirm, &[][..])
    };
    let (options, console) = prepare(race, &scenario, rerun("tune", race, flags))?;
    let outcome = run::tune(&scenario, space, &options, method, &console);
    console.clear();
    let tuned = outcome?;
    let run = &tuned.run;
    let Some(tuning) = run.tuning.as_ref().filter(|_| !run.trials.is_empty()) else {
        console.say("Interrupted before any setting had been tried");
        return Ok(INTERRUPTED);
    };
    show(run, &console)?;
    if let (Some((folder, _)), Some(text)) = (&console.saving, &tuned.scenario) {
        let path = folder.save_tuned(text)?.display().to_string();
        console.say(&format!("Next: lagbench run {}", shell_words::quote(&path)));
    }
    let is_unconfirmed = matches!(tuning.ending, Ending::Spoiled | Ending::TooLarge(_));
    let is_found = tuning.choice.as_ref().is_some_and(|choice| choice.is_measured() || predict_only);
    Ok(exit_code(run, is_unconfirmed, !is_found))
}
