//! `--set` and `[sweep]`: both give a scenario key a value.

use serde_json::{Map, Value};

use super::diagnostics::{Diagnostics, suggestion};
use super::snippet::{may_hold_secret, mentions_env};
use super::source::{self, ScenarioSource, normalize_key};
use crate::base::text;
use crate::consumer::Variables;

const MAX_COMBINATIONS: usize = 1000;

/// Far more than any key has. Each part is a level of a tree that is copied and dropped by recursion.
const MAX_PARTS: usize = 32;

/// Keys of `[load]` that exclude each other: setting the first removes the others.
const CONFLICTING_KEYS: [(&str, &[&str]); 11] = [
    ("rate", &["steps"]),
    ("steps", &["rate", "duration", "messages"]),
    ("replay", &["rate", "steps", "messages", "arrivals", "size", "payloads", "key_field", "keys"]),
    ("busiest", &["from", "duration"]),
    ("from", &["busiest"]),
    ("duration", &["messages", "busiest"]),
    ("messages", &["duration"]),
    ("size", &["payloads", "key_field"]),
    ("payloads", &["size"]),
    ("keys", &["key_field"]),
    ("key_field", &["keys"]),
];

pub fn set(source: &mut ScenarioSource, assignment: &str, diagnostics: &mut Diagnostics) {
    let Some((key, value)) = assignment.split_once('=') else {
        return diagnostics
            .add("", format!("--set takes KEY=VALUE, such as load.rate=500/s, not `{assignment}`"));
    };
    let key = source::lower_case(key.trim());
    let value = source::typed(value.trim(), &key);
    match assign(&mut source.root, &key, value) {
        Ok(path) => {
            // A key that is set is no longer swept.
            let root = source.root.clone();
            if let Some(sweep) = source.root.get_mut("sweep").and_then(Value::as_object_mut) {
                sweep.retain(|swept, _| !parts(&root, swept).is_ok_and(|parts| parts.join(".") == path));
            }
            let shown = if may_hold_secret(assignment) { &key } else { assignment };
            source.overridden.push((path, shown.to_owned()));
        }
        Err(text) => diagnostics.add("", format!("--set `{}` {text}", text::excerpt(&key))),
    }
}

/// An assignment as it may be saved: what it gives to `env` may be a secret.
pub fn without_secret(assignment: &str) -> String {
    let (key, value) = assignment.split_once('=').unwrap_or((assignment, ""));
    let is_secret = match source::variable_in(key.trim()) {
        Some(name) => !Variables::is_plain(name, value.trim()),
        None => mentions_env(assignment),
    };
    if is_secret { format!("{key}=VALUE") } else { assignment.to_owned() }
}

/// Swept values are columns of the results, so they cannot be hidden.
pub fn sweeps_a_secret(key: &str, values: &[Value]) -> bool {
    let holds_one = |name: &str, value: &Value| Variables::is_likely_secret(name, &text::unquoted(value));
    values.iter().any(|value| match (source::variable_in(key), value.as_object()) {
        (Some(name), _) => holds_one(name, value),
        (None, Some(table)) if key.ends_with(".env") => {
            table.iter().any(|(name, value)| holds_one(name, value))
        }
        (None, _) => false,
    })
}

/// Returns the path that the key stands for.
pub fn assign(root: &mut Value, key: &str, value: Value) -> Result<String, String> {
    let parts = parts(root, key)?;
    let has_own = |consumer: &Value| {
        parts[1..]
            .iter()
            .try_fold(consumer, |table, part| table.get(part))
            .is_some_and(|own| !own.is_object())
    };
    if parts[0] == "defaults" && root["consumer"].as_array().is_some_and(|all| all.iter().all(has_own)) {
        return Err(
            "would change nothing, because every consumer sets its own: use consumer.NAME.KEY".to_owned()
        );
    }
    if let ([table, key], Some(load)) = (&parts[..], root.get_mut("load").and_then(Value::as_object_mut)) {
        // A duration that was written for a rate does not apply to a recording.
        if table == "load" && key == "replay" && load.contains_key("rate") {
            load.shift_remove("duration");
        }
        let conflicting = CONFLICTING_KEYS
            .iter()
            .filter(|(own, _)| table == "load" && own == key)
            .flat_map(|(_, others)| *others);
        conflicting.for_each(|other| _ = load.shift_remove(*other));
    }
    let mut place = root;
    for part in &parts {
        if place.is_array() {
            let count = place.as_array().map_or(0, Vec::len);
            let item = part.parse().ok().and_then(|index: usize| place.get_mut(index));
            place =
                item.ok_or(format!("goes into a list of {count}: use a number from 0 in place of `{part}`"))?;
        } else {
            if !place.is_object() {
                *place = Map::new().into();
            }
            place = &mut place[part];
        }
    }
    let path = parts.join(".");
    *place = source::conform(value, &path);
    Ok(path)
}

pub fn parts(root: &Value, key: &str) -> Result<Vec<String>, String> {
    if key.split('.').count() > MAX_PARTS {
        return Err(format!("has over {MAX_PARTS} parts: name a key such as load.rate"));
    }
    let (mut parts, mut rest) = (Vec::new(), key);
    if let Some(named) = key.strip_prefix("consumer.") {
        let consumers = root["consumer"].as_array().map_or(&[][..], Vec::as_slice);
        let names: Vec<String> = consumers
            .iter()
            .map(|consumer| super::consumers::name_of(consumer, &root["defaults"]).to_lowercase())
            .collect();
        // A name may hold dots, so the longest that fits is meant.
        let fitting = names
            .iter()
            .enumerate()
            .filter_map(|(index, name)| Some((index, named.strip_prefix(name)?.strip_prefix('.')?)));
        let (index, after) = fitting.min_by_key(|(_, after)| after.len()).ok_or_else(|| {
            let typed = named.split('.').next().unwrap_or_default();
            format!(
                "must be consumer.NAME.KEY with the name of a consumer: {}",
                suggestion(typed, names.iter().map(String::as_str))
            )
        })?;
        (parts, rest) = (vec!["consumer".to_owned(), index.to_string()], after);
    }
    while let Some((part, after)) = rest.split_once('.') {
        parts.push(normalize_key(part));
        rest = after;
        if matches!(part, "kafka" | "sweep" | "tune" | "headers" | "headers_env" | "env") {
            // A scenario file puts such a key in quotes, and users paste it so.
            let unquoted = rest.trim_matches(['"', '\'']);
            return Ok([parts, vec![unquoted.to_owned()]].concat());
        }
    }
    parts.push(normalize_key(rest));
    Ok(parts)
}

/// Every combination of the swept values. Without a sweep there is one, which is empty.
pub fn combinations(root: &Value, diagnostics: &mut Diagnostics) -> Vec<Vec<(String, Value)>> {
    let mut all = vec![Vec::new()];
    for (key, values) in root["sweep"].as_object().into_iter().flatten() {
        let path = format!("sweep.{key}");
        let table = key.split('.').next().unwrap_or_default();
        let values = values.as_array().map_or(&[][..], Vec::as_slice);
        if !["load", "topic", "dependency", "network", "defaults", "consumer", "fault", "expect"]
            .contains(&table)
            || key.ends_with(".name")
        {
            diagnostics.add(
                &path,
                "cannot be swept: name a key such as \"load.rate\" or \"consumer.NAME.concurrency\"",
            );
        } else if values.is_empty() {
            diagnostics.add(&path, "must be a list of values, such as [\"100/s\", \"400/s\"]");
        } else if sweeps_a_secret(key, values) {
            diagnostics.add(
                &path,
                "looks like a secret, and swept values are shown in the results: use a consumer for each",
            );
        } else if all.len() * values.len() > MAX_COMBINATIONS {
            diagnostics.add(&path, format!("makes over {MAX_COMBINATIONS} combinations: sweep fewer values"));
        } else if (1..values.len()).any(|at| values[..at].contains(&values[at])) {
            diagnostics.add(&path, "lists a value twice: remove one, and use `repeats`");
        } else {
            let with = |before: &Vec<_>, value: &Value| {
                [before.clone(), vec![(key.clone(), value.clone())]].concat()
            };
            all = all.iter().flat_map(|before| values.iter().map(|value| with(before, value))).collect();
        }
    }
    all
}
