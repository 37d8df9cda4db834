//! The `[tune]` table.

mod export;
mod space;

use serde::Deserialize;
use serde_json::Value;

use super::case::Case;
use super::diagnostics::Findings;
use super::files::Files;
use super::overrides;
use super::source::spelling;
use crate::base::units::{Count, Share};
pub use space::{Knob, Point, Space};

const HEADROOM: Share = Share(0.2);
const MAX_TRIALS: u64 = 30;
const LONGEST_LIST: usize = 100;
/// Of the keys whose values are no numbers, and so have no order. Each combination is searched by itself.
const MAX_COMBINATIONS: usize = 100;

#[derive(Clone)]
pub struct Tune {
    headroom: Share,
    max_trials: u64,
    /// Empty for each consumer's instances and concurrency.
    keys: Vec<(String, Values)>,
}

#[derive(Clone)]
enum Values {
    /// Ascending.
    Numbers(Vec<u64>),
    Others(Vec<Value>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Range {
    from: Count<0, 100_000>,
    to: Count<0, 100_000>,
}

impl Tune {
    pub(super) fn read(root: &Value, files: &mut Files<'_>, findings: &mut Findings) -> Tune {
        let mut tune = Tune { headroom: HEADROOM, max_trials: MAX_TRIALS, keys: Vec::new() };
        // A key is tried in the scenario, which must be sound without it.
        let is_sound = findings.count() == 0;
        for (key, value) in root["tune"].as_object().into_iter().flatten() {
            let path = format!("tune.{key}");
            match spelling(key).as_str() {
                "headroom" => tune.headroom = findings.read(value.clone(), &path, &[]).unwrap_or(HEADROOM),
                "max_trials" => {
                    let count: Option<Count<1, 1000>> = findings.read(value.clone(), &path, &[]);
                    tune.max_trials = count.map_or(MAX_TRIALS, |count| count.0);
                }
                _ => {
                    let Some(values) = read_values(key, value, &path, findings) else { continue };
                    if is_sound {
                        try_out(root, key, &values, files, findings);
                    }
                    tune.keys.push((key.clone(), values));
                }
            }
        }
        let lists = tune.keys.iter().filter_map(|(_, values)| match values {
            Values::Others(list) => Some(list.len()),
            Values::Numbers(_) => None,
        });
        if lists.fold(1, usize::saturating_mul) > MAX_COMBINATIONS {
            findings.add(
                "tune",
                format!("has over {MAX_COMBINATIONS} combinations of values that are no numbers: list fewer"),
            );
        }
        tune
    }
}

fn read_values(key: &str, value: &Value, path: &str, findings: &mut Findings) -> Option<Values> {
    let is_a_design_key =
        key.starts_with("defaults.") || key.starts_with("consumer.") || key == "topic.partitions";
    let is_fixed = ["name", "strategy", "expect"].iter().any(|part| key.split('.').any(|own| own == *part));
    let problem = match value {
        _ if !is_a_design_key || is_fixed => {
            "cannot be tuned: name a key such as \"defaults.instances\", \"consumer.NAME.concurrency\" or \
             \"topic.partitions\", or set `headroom` or `max_trials`"
        }
        Value::Object(_) => {
            let Range { from, to } = findings.read(value.clone(), path, &[])?;
            if from <= to {
                return Some(Values::Numbers((from.0..=to.0).collect()));
            }
            "has `from` above `to`"
        }
        Value::Array(list) if overrides::sweeps_a_secret(key, list) => {
            "looks like a secret, and tuned values are shown in the results: use a consumer for each"
        }
        Value::Array(list) if (1..=LONGEST_LIST).contains(&list.len()) => {
            let Some(mut numbers) = list.iter().map(Value::as_u64).collect::<Option<Vec<_>>>() else {
                return Some(Values::Others(list.clone()));
            };
            numbers.sort_unstable();
            numbers.dedup();
            return Some(Values::Numbers(numbers));
        }
        _ => "must be { from = 1, to = 64 }, or a list of up to 100 values",
    };
    findings.add(path, problem);
    None
}

/// Finds a key that is misspelt, or values that it cannot take.
fn try_out(root: &Value, key: &str, values: &Values, files: &mut Files<'_>, findings: &mut Findings) {
    let tried: Vec<Value> = match values {
        Values::Numbers(numbers) => {
            numbers.first().into_iter().chain(numbers.last()).map(|it| (*it).into()).collect()
        }
        Values::Others(list) => list.clone(),
    };
    let own_path = format!("tune.{key}");
    for value in tried {
        let mut root = root.clone();
        match overrides::assign(&mut root, key, value) {
            Ok(path) => {
                let mut found = Findings::default();
                Case::resolve(&root, Vec::new(), files, &mut found);
                if let Some(text) = found.likeliest_at(&path) {
                    return findings.add(&own_path, text);
                }
            }
            Err(text) => return findings.add(&own_path, text),
        }
    }
}
