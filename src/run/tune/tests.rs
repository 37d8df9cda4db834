//! What `tune` claims, checked by playing the very case in the model.

use std::path::Path;

use super::*;
use crate::analysis::{ClearingOutcome, FixedLoad, SearchCoverage, Standing, WorkTimeLimit};
use crate::report::terminal::{self, Detail};
use crate::run::prediction;

struct Silent;
impl RunObserver for Silent {}

/// One key has 83% of the messages, and keeps a thread 90% busy at 120%.
const HOT_KEY: &str = "load = { rate = '50/s', duration = '20s', keys = { count = 100, skew = 3.0 } }
    consumer = [{ strategy = 'parallel', concurrency = 1, work.wait = '18ms' }]
    expect.max_p99 = '1s'";

fn scenario(text: &str, folder: &Path, overrides: &[&str]) -> Scenario {
    let overrides: Vec<String> = overrides.iter().map(|it| (*it).to_owned()).collect();
    Scenario::parse("s.toml", text.to_owned(), folder, &overrides).unwrap()
}

fn tuned(scenario: &Scenario, backlog: u64) -> TuneOutput {
    let budget = PredictionBudget { backlog, scan_messages: 400_000 };
    let space = SearchSpace::of(scenario).unwrap();
    tune_within(budget, scenario, space, &Options::new(""), TuneMode::PredictOnly, &Silent).unwrap()
}

fn tune_text(text: &str, overrides: &[&str]) -> TuneOutput {
    tuned(&scenario(text, Path::new("."), overrides), 1000)
}

fn predict(text: &str, overrides: &[&str]) -> Run {
    crate::run::predict(&scenario(text, Path::new("."), overrides), &Silent).unwrap()
}

fn holds(text: &str, assignment: &str) -> bool {
    let scenario = scenario(text, Path::new("."), &[assignment]);
    let trials = prediction::repeats(&scenario, &scenario.cases[0], &std::env::temp_dir(), &Silent);
    Standing::all(&trials.unwrap().unwrap())[0].holds()
}

fn report(run: &Run) -> String {
    terminal::report(run, Detail::OneScreen).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(run: &Run, text: &str) {
    let report = report(run);
    assert!(report.contains(text), "{report}");
}

#[test]
fn a_hot_key_does_not_end_the_search_for_threads() {
    for partitions in ["topic.partitions=1", "topic.partitions=6"] {
        assert_says(&tune_text(HOT_KEY, &[partitions]).run, "(instances=1, concurrency=2) is the cheapest");
    }
}

#[test]
fn a_choice_meets_the_expectations_of_its_own_scenario_even_if_it_sheds_load() {
    let text = "load = { rate = '50/s', duration = '10s', keys = 100 }
        consumer = [{ strategy = 'parallel', expiry.after = '300ms', work.wait = '100ms' }]";
    for (expectation, keeps_up) in [("expect.min_done=50%", false), ("expect.max_p99=1s", true)] {
        let saved = tune_text(text, &[expectation]).scenario.unwrap();
        assert_eq!(saved.contains("keeps_up = true"), keeps_up, "{saved}");
        assert_eq!(predict(&saved, &[]).trials[0].summary.met, Some(true), "{saved}");
    }
}

#[test]
fn the_baseline_is_todays_consumer_as_written_under_the_load_as_given() {
    let text = "topic.partitions = 2
        load = { rate = '50/s', duration = '4s', keys = 100 }
        defaults.work.wait = '50ms'
        consumer = [{ strategy = 'parallel' }, { name = 'today', strategy = 'inline', instances = 2 }]
        expect.max_p99 = '1s'";
    let baseline = tune_text(text, &[]).run.tuning.unwrap().baseline;
    let predicted = predict(text, &[]);
    let today = predicted.summaries().find(|summary| summary.consumer == "today").unwrap();
    let figures = |it: &crate::Summary| (it.consumer.clone(), it.instances, it.sent, it.p99_ms);
    assert_eq!(figures(&baseline[0].summary), figures(today));
}

#[test]
fn a_setting_with_exactly_the_required_headroom_is_given_no_more() {
    let text = "load = { rate = '100/s', duration = '5s' }
        consumer = [{ strategy = 'inline', work.wait = '8.3ms' }]
        expect.max_p99 = '1s'";
    assert_says(&tune_text(text, &[]).run, "holds up to 20% more load");
}

#[test]
fn the_headroom_under_a_fault_holds_when_played_and_one_percent_more_does_not() {
    let output = tune_text(
        "topic.partitions = 4
        load = { rate = '100/s', duration = '20s', keys = 1000 }
        consumer = [{ strategy = 'parallel', timeout = '6s', work.wait = '50ms' }]
        fault = [{ at = '5s', kill = 'consumer', restart_after = '1s' }]
        tune.'defaults.concurrency' = { from = 1, to = 64 }
        expect.max_p99 = '7s'",
        &[],
    );
    let percent = (100.0 * output.run.tuning.unwrap().held_headroom().unwrap()).round();
    assert!((20.0..=30.0).contains(&percent), "{percent}");
    let tuned = output.scenario.unwrap();
    let holds_with = |percent| holds(&tuned, &format!("load.rate={}/s", 100.0 + percent));
    assert!(holds_with(percent) && !holds_with(percent + 1.0));
}

#[test]
fn no_setting_is_said_to_hold_only_of_those_that_were_played() {
    let too_hot = ["load.rate=70/s", "load.duration=5s"];
    let few =
        tune_text(&format!("{HOT_KEY}\ntune.'consumer.parallel.concurrency' = [1, 2, 3, 4, 5]"), &too_hot)
            .run;
    assert_eq!(few.tuning.as_ref().unwrap().coverage, Some(SearchCoverage { failed: 5, all: 5 }));
    assert_says(&few, "No setting meets");
    let many = tune_text(HOT_KEY, &too_hot).run;
    assert_says(&many, "No setting that was tried meets");
    assert_says(&many, "of 1,024 settings");
}

#[test]
fn a_load_that_cannot_be_raised_is_not_labelled_as_raised() {
    let text = "load = { rate = 'max', messages = 1000 }
        consumer = [{ strategy = 'parallel' }]
        expect.min_throughput = '100/s'";
    let scenario = scenario(text, Path::new("."), &[]);
    let space = SearchSpace::of(&scenario).unwrap();
    assert_eq!((space.headroom, space.fixed_load), (0.0, Some(FixedLoad::MaxRate)));
}

/// 50 messages come in the first second of every 10, which is 5 a second. The consumer does 10 a second.
#[test]
fn a_backlog_under_bursts_goes_at_the_pace_that_their_mean_leaves() {
    let folder = tempfile::tempdir().unwrap();
    let record = |(offset, millis): (u64, u64)| {
        let ts = 1_700_000_000_000 + millis;
        format!(
            r#"{{"topic":"t","partition":0,"offset":{offset},"ts":{ts},"key":"k{offset}","payload":"{{}}"}}"#
        )
    };
    let records: Vec<String> = (0..).zip((0..49).map(|it| it * 20).chain([9999])).map(record).collect();
    std::fs::write(folder.path().join("dump.jsonl"), records.join("\n")).unwrap();
    let steps = "steps = [{ rate = '50/s', lasts = '1s' }, { rate = '0/s', lasts = '9s' }]";
    for (load, is_a_replay) in [("replay = 'dump.jsonl'", true), (steps, false)] {
        let text = format!(
            "load = {{ {load} }}
            consumer = [{{ strategy = 'inline', poll_records = 1, work.wait = '100ms' }}]
            expect.max_p99 = '10s'"
        );
        let run = tuned(&scenario(&text, folder.path(), &[]), 10_000).run;
        let million_s = run.tuning.as_ref().unwrap().backlog.unwrap().million_s.unwrap();
        assert!((million_s / 200_000.0 - 1.0).abs() < 0.03, "{million_s}");
        assert_says(
            &run,
            "it clears 10,000 messages in 33 min while the load continues (predicted). At that speed",
        );
        assert_eq!(report(&run).contains("no key gets hotter"), is_a_replay);
    }
}

#[test]
fn a_backlog_that_expires_or_causes_an_eviction_has_no_time() {
    let clearing = |consumer: &str| {
        let text = format!(
            "load = {{ rate = '5/s', duration = '10s' }}
            consumer = [{{ strategy = 'inline', work.wait = '100ms', {consumer} }}]
            expect.max_p99 = '1s'"
        );
        tune_text(&text, &[]).run.tuning.unwrap().backlog.unwrap()
    };
    let expired = clearing("expiry.after = '5s'");
    assert!(matches!(expired.outcome, ClearingOutcome::Shed { .. }) && expired.million_s.is_none());
    let evicted = clearing("poll_records = 500, timeout = '10s'");
    assert_eq!((evicted.outcome, evicted.million_s), (ClearingOutcome::Evicted, None));
}

const GUESSED: &str = "load = { rate = '100/s', duration = '5s', keys = 1000 }
    defaults.work = { wait = '10ms', guessed = true }
    consumer = [{ strategy = 'parallel' }]
    expect.max_p99 = '1s'";

#[test]
fn a_guess_is_named_by_tune_and_by_its_scenario_with_a_work_time_that_holds() {
    let output = tune_text(GUESSED, &[]);
    assert_says(&output.run, "20% more load (the work time of 10.0 ms is a guess).");
    let tuned = output.scenario.unwrap();
    let again = predict(&tuned, &[]);
    assert_says(&again, "is a guess).");
    let limit = |run: &Run| run.guess.as_ref().unwrap().limits[0].limit;
    assert_eq!(limit(&output.run), limit(&again));
    let WorkTimeLimit::UpTo { millis } = limit(&again) else { panic!("it has no limit") };
    let holds_with = |millis: f64| holds(&tuned, &format!("consumer.parallel.work.wait={millis}ms"));
    assert!(holds_with(millis) && !holds_with(millis + 1.0), "{millis}");
}

#[test]
fn a_consumer_that_fails_on_a_guess_is_given_the_shorter_time_that_it_needs() {
    let run = predict(GUESSED, &["defaults.concurrency=1", "load.rate=400/s"]);
    assert_says(&run, "parallel holds up to a work time of 2.");
}

#[test]
fn a_work_time_that_replaces_a_guess_is_no_guess_unless_it_is_marked_again() {
    let is_guessed = |overrides: &[&str]| guess::of(&scenario(GUESSED, Path::new("."), overrides)).is_some();
    assert!(is_guessed(&["load.rate=5/s"]));
    assert!(!is_guessed(&["defaults.work.wait=55ms"]));
    assert!(!is_guessed(&["consumer.parallel.work.wait={ p50 = '5ms', p99 = '9ms' }"]));
    assert!(!is_guessed(&["defaults.work.guessed=false"]));
    assert!(is_guessed(&["defaults.work.guessed=true", "defaults.work.wait=55ms"]));
}
