//! What changed between two runs, and whether by more than noise.

use super::{Ratio, Run, Standing, Status, Summary, races};
use crate::units::{figure, grouped};

/// One figure of one consumer.
pub struct Change {
    pub consumer: String,
    pub what: &'static str,
    pub before: String,
    pub after: String,
    /// After over before.
    pub ratio: Option<Ratio>,
    /// `None` within noise.
    pub worse: Option<bool>,
}

/// The changes, and warnings about what else differs.
pub fn compare(before: &Run, after: &Run) -> (Vec<Change>, Vec<String>) {
    let mut warnings = Vec::new();
    let mut warn = |differs: bool, text: String| warnings.extend(differs.then_some(text));
    warn(
        before.broker != after.broker,
        format!("the brokers differ: {} and {}", before.broker, after.broker),
    );
    warn(before.host != after.host, "the hosts differ, so speed may differ for that reason alone".to_owned());
    let (a, b) = (&before.scenario, &after.scenario);
    let settings = format!(
        "the scenarios differ in their settings: {}",
        difference(&before.resolved, &after.resolved, "")
    );
    warn(a != b, format!("the scenarios differ: {a} and {b}"));
    warn(a == b && before.resolved != after.resolved, settings);
    warn(a == b && before.seed != after.seed, "the scenarios differ in their seeds".to_owned());

    let [old, new] = [before, after].map(|run| {
        let all = races(run).into_iter().flat_map(|race| {
            let swept: String = race.swept.iter().map(|(key, value)| format!(" {key}={value}")).collect();
            race.standings.into_iter().map(move |standing| (format!("{}{swept}", standing.name), standing))
        });
        all.collect::<Vec<_>>()
    });
    let mut changes = Vec::new();
    for (name, _) in old.iter().filter(|(name, _)| new.iter().all(|(other, _)| other != name)) {
        warn(true, format!("{name} is only in the first run"));
    }
    for (name, after) in &new {
        match old.iter().find(|(other, _)| other == name) {
            None => warn(true, format!("{name} is only in the second run")),
            Some((_, before)) if before.status().max(after.status()) == Status::Invalid => {
                warn(true, format!("{name} has no valid trial in one of the runs, and is left out"));
            }
            Some((_, before)) => changes.extend(changes_of(name, before, after)),
        }
    }
    let lone = old.iter().chain(&new).any(|(_, standing)| standing.trials.len() < 2);
    let assumed = "with one repeat, noise is taken to be 20% of throughput and half of p99: run with --repeats 3 or more";
    warn(lone, assumed.to_owned());
    (changes, warnings)
}

/// The first key at which two resolved scenarios differ.
fn difference(a: &serde_json::Value, b: &serde_json::Value, path: &str) -> String {
    let inside = match (a, b) {
        (serde_json::Value::Object(all), _) => all
            .iter()
            .find(|(key, value)| **value != b[key])
            .map(|(key, value)| (value, &b[key], key.clone())),
        (serde_json::Value::Array(a), serde_json::Value::Array(b)) => a
            .iter()
            .zip(b)
            .find(|(a, b)| a != b)
            .map(|(a, b)| (a, b, a["name"].as_str().unwrap_or_default().to_owned())),
        _ => None,
    };
    inside.map_or(path.to_owned(), |(a, b, key)| difference(a, b, format!("{path}.{key}").trim_matches('.')))
}

fn changes_of(name: &str, before: &Standing<'_>, after: &Standing<'_>) -> Vec<Change> {
    let change = |what, [before, after]: [String; 2], ratio, worse| Change {
        consumer: name.to_owned(),
        what,
        before,
        after,
        ratio,
        worse,
    };
    let both = [before, after];
    let mut changes = Vec::new();
    if before.status() != after.status() {
        changes.push(change(
            "status",
            both.map(|side| side.status().to_string()),
            None,
            Some(after.status() > before.status()),
        ));
    }
    let ratio = |of: fn(&Summary) -> Option<f64>| Ratio::independent(&after.values(of), &before.values(of));

    let throughput = ratio(|summary| summary.done_per_s);
    let shown = both.map(|side| side.mean(|summary| summary.done_per_s).map_or("-".to_owned(), figure));
    let worse = throughput.filter(|ratio| ratio.is_clear(0.05, 0.2)).map(|ratio| ratio.value < 1.0);
    changes.push(change("done/s", shown, throughput, worse));

    let latency = ratio(|summary| summary.p99_ms);
    let p99 = both.map(|side| side.latency.at(99.0));
    // A few milliseconds come and go with the host.
    let felt = p99[0].zip(p99[1]).is_some_and(|(a, b)| (a.millis - b.millis).abs() > 5.0);
    let worse = latency.filter(|ratio| felt && ratio.is_clear(0.1, 1.0)).map(|ratio| ratio.value > 1.0);
    changes.push(change(
        "p99",
        p99.map(|p99| p99.map_or("-".to_owned(), |p99| p99.to_string())),
        latency,
        worse,
    ));

    type Count = fn(&Summary) -> Option<u64>;
    let counts: [(&str, Count); 4] = [
        ("lost", |s| s.lost),
        ("duplicates", |s| s.duplicates),
        ("reordered", |s| s.reordered),
        ("evictions", |s| s.evictions),
    ];
    for (what, count) in counts {
        let [Some(old), Some(new)] = both.map(|side| side.total(count)) else { continue };
        if old + new > 0 {
            let [a, b] = both.map(|side| side.values(|summary| Some(count(summary)? as f64)));
            let ratio = Ratio::independent(&b, &a);
            // One loss is a regression. The other counts must appear or vanish in every repeat.
            let always = |values: &[f64]| what == "lost" || values.iter().all(|value| *value > 0.0);
            let worse = match (old, new) {
                (0, _) => always(&b).then_some(true),
                (_, 0) => always(&a).then_some(false),
                _ => ratio.filter(|ratio| ratio.is_clear(0.5, 2.0)).map(|ratio| ratio.value > 1.0),
            };
            changes.push(change(what, [old, new].map(grouped), ratio, worse));
        }
    }
    changes
}
