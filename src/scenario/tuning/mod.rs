//! The `[tune]` table.

mod space;

use serde::Deserialize;
use serde_json::Value;

use super::case::Case;
use super::diagnostics::Diagnostics;
use super::files::FileCache;
use super::overrides;
use super::source::normalize_key;
use crate::base::units::{Count, Share};
pub use space::{AxisKind, SearchPoint, SearchSpace};

const DEFAULT_HEADROOM: Share = Share(0.2);
const DEFAULT_MAX_TRIALS: u64 = 30;
const MAX_LIST_LENGTH: usize = 100;
/// The limit on combinations of non-numeric values. They have no order, so each combination is searched separately.
const MAX_COMBINATIONS: usize = 100;

/// The parsed `[tune]` table.
#[derive(Clone)]
pub struct TuneSettings {
    headroom: Share,
    max_trials: u64,
    /// If this is empty, each consumer's kind chooses the keys.
    keys: Vec<(String, TunedValues)>,
}

/// The values that `tune` may choose for one key.
#[derive(Clone)]
enum TunedValues {
    /// Ascending.
    Numbers(Vec<u64>),
    Others(Vec<Value>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ValueRange {
    from: Count<0, 100_000>,
    to: Count<0, 100_000>,
}

impl TuneSettings {
    pub(super) fn read(root: &Value, files: &mut FileCache, diagnostics: &mut Diagnostics) -> TuneSettings {
        let mut tune =
            TuneSettings { headroom: DEFAULT_HEADROOM, max_trials: DEFAULT_MAX_TRIALS, keys: Vec::new() };
        // A key is tried in the scenario, which must be sound without it.
        let is_sound = diagnostics.count() == 0;
        for (key, value) in root["tune"].as_object().into_iter().flatten() {
            let path = format!("tune.{key}");
            match normalize_key(key).as_str() {
                "headroom" => {
                    tune.headroom = diagnostics.read(value.clone(), &path, &[]).unwrap_or(DEFAULT_HEADROOM)
                }
                "max_trials" => {
                    let count: Option<Count<1, 1000>> = diagnostics.read(value.clone(), &path, &[]);
                    tune.max_trials = count.map_or(DEFAULT_MAX_TRIALS, |count| count.0);
                }
                _ => {
                    let Some(values) = read_values(key, value, &path, diagnostics) else { continue };
                    if is_sound {
                        check_values(root, key, &values, files, diagnostics);
                    }
                    tune.keys.push((key.clone(), values));
                }
            }
        }
        let lists = tune.keys.iter().filter_map(|(_, values)| match values {
            TunedValues::Others(list) => Some(list.len()),
            TunedValues::Numbers(_) => None,
        });
        if lists.fold(1, usize::saturating_mul) > MAX_COMBINATIONS {
            diagnostics.add(
                "tune",
                format!(
                    "has over {MAX_COMBINATIONS} combinations of values that are not numbers: list fewer"
                ),
            );
        }
        tune
    }
}

fn read_values(key: &str, value: &Value, path: &str, diagnostics: &mut Diagnostics) -> Option<TunedValues> {
    let is_a_design_key =
        key.starts_with("defaults.") || key.starts_with("consumer.") || key == "topic.partitions";
    let is_fixed = ["name", "strategy", "expect"].iter().any(|part| key.split('.').any(|own| own == *part));
    let problem = match value {
        _ if !is_a_design_key || is_fixed => {
            "cannot be tuned: name a key such as \"defaults.instances\", \"consumer.NAME.concurrency\" or \
             \"topic.partitions\", or set `headroom` or `max_trials`"
        }
        Value::Object(_) => {
            let ValueRange { from, to } = diagnostics.read(value.clone(), path, &[])?;
            if from <= to {
                return Some(TunedValues::Numbers((from.0..=to.0).collect()));
            }
            "has `from` above `to`"
        }
        Value::Array(list) if overrides::sweeps_a_secret(key, list) => {
            "looks like a secret, and tuned values are shown in the results: use a consumer for each"
        }
        Value::Array(list) if (1..=MAX_LIST_LENGTH).contains(&list.len()) => {
            let Some(mut numbers) = list.iter().map(Value::as_u64).collect::<Option<Vec<_>>>() else {
                return Some(TunedValues::Others(list.clone()));
            };
            numbers.sort_unstable();
            numbers.dedup();
            return Some(TunedValues::Numbers(numbers));
        }
        _ => "must be { from = 1, to = 64 }, or a list of up to 100 values",
    };
    diagnostics.add(path, problem);
    None
}

/// Finds a key that is misspelt, or values that it cannot take.
fn check_values(
    root: &Value,
    key: &str,
    values: &TunedValues,
    files: &mut FileCache,
    diagnostics: &mut Diagnostics,
) {
    let tried: Vec<Value> = match values {
        TunedValues::Numbers(numbers) => {
            numbers.first().into_iter().chain(numbers.last()).map(|it| (*it).into()).collect()
        }
        TunedValues::Others(list) => list.clone(),
    };
    let own_path = format!("tune.{key}");
    for value in tried {
        let mut root = root.clone();
        match overrides::assign(&mut root, key, value) {
            Ok(path) => {
                let mut found = Diagnostics::default();
                Case::resolve(&root, Vec::new(), files, &mut found);
                if let Some(text) = found.likeliest_at(&path) {
                    return diagnostics.add(&own_path, text);
                }
            }
            Err(text) => return diagnostics.add(&own_path, text),
        }
    }
}
