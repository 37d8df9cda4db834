//! Parses a scenario's TOML into a tree with normalized keys, and keeps each key's position for error messages.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};

use super::BadScenario;
use super::snippet::render;

/// Keys whose values are keywords, which may be typed in any case.
const KEYWORDS: [&str; 18] = [
    "strategy",
    "commit",
    "order",
    "queues",
    "arrivals",
    "to",
    "via",
    "then",
    "observe",
    "on_failure",
    "persistence",
    "check",
    "kill",
    "stop",
    "freeze",
    "add",
    "rolling_restart",
    "outage",
];

/// Far more than any table takes. Checking a table takes quadratic time in its keys.
const MAX_KEYS: usize = 1000;

/// A scenario's text, its parsed tree, and the position of each key in the text.
pub struct ScenarioSource {
    pub origin: String,
    pub text: String,
    pub root: Value,
    /// By dotted path, with arrays numbered from 0.
    pub spans: HashMap<String, Range<usize>>,
    /// The paths that were overridden, each with its `KEY=VALUE`.
    pub overridden: Vec<(String, String)>,
}

impl ScenarioSource {
    pub fn parse(origin: &str, text: String) -> Result<ScenarioSource, BadScenario> {
        let table = DeTable::parse(&text).map_err(|error| {
            let message =
                format!("this is not TOML: {}. Text needs quotes, and a comment needs #", error.message());
            BadScenario(render(origin, &text, &message, error.span()))
        })?;
        let mut reader = TomlReader::default();
        let root = reader.value(&DeValue::Table(table.into_inner()), "");
        if let Some((message, span)) = reader.refusal {
            return Err(BadScenario(render(origin, &text, &message, Some(span))));
        }
        Ok(ScenarioSource {
            origin: origin.to_owned(),
            text,
            root,
            spans: reader.spans,
            overridden: Vec::new(),
        })
    }
}

/// A value as `--set` gives it: TOML if it is that, or else bare text.
pub fn typed(text: &str, path: &str) -> Value {
    let value = DeValue::parse(text).map_or_else(|_| DeValue::String(text.into()), toml::Spanned::into_inner);
    TomlReader::default().value(&value, path)
}

pub fn join(path: &str, key: &str) -> String {
    if path.is_empty() || key.is_empty() { format!("{path}{key}") } else { format!("{path}.{key}") }
}

/// The value if it is a table, or else an empty one.
pub fn table(value: &Value) -> Value {
    if value.is_object() { value.clone() } else { Map::new().into() }
}

pub fn normalize_key(key: &str) -> String {
    key.trim().to_lowercase().replace(['-', ' '], "_")
}

/// The name of the variable, if the path leads to one in a consumer's `env`.
pub fn variable_in(path: &str) -> Option<&str> {
    const TABLE: &str = ".env.";
    let lower = path.to_ascii_lowercase();
    // A consumer may be called `env` too.
    let is_table = |at: &usize| {
        lower[*at..].starts_with(TABLE) && !matches!(&lower[..*at], "consumer" | "sweep.consumer")
    };
    let at = lower.match_indices('.').map(|(at, _)| at).find(is_table)?;
    Some(&path[at + TABLE.len()..])
}

/// A dotted key in lower case, but for the name of a variable.
pub fn lower_case(key: &str) -> String {
    let variable = variable_in(key).unwrap_or_default();
    key[..key.len() - variable.len()].to_lowercase() + variable
}

fn last(path: &str) -> &str {
    path.rsplit('.').find(|part| part.parse::<usize>().is_err()).unwrap_or_default()
}

/// Gives a value the form that the key at `path` takes.
pub fn conform(value: Value, path: &str) -> Value {
    let is_variable = variable_in(path).is_some();
    let is_searched = path.starts_with("sweep.") || path.starts_with("tune.");
    let is_property = (is_variable || path.contains(".kafka.")) && !is_searched;
    let is_verbatim = is_property || is_variable || path.contains(".where.");
    match value {
        Value::String(text) if !is_verbatim && KEYWORDS.contains(&normalize_key(last(path)).as_str()) => {
            let word = Value::String(normalize_key(&text).replace('_', "-"));
            if path.ends_with(".check") { Value::Array(vec![word]) } else { word }
        }
        Value::Number(_) | Value::Bool(_) if is_property || path.ends_with(".name") => {
            value.to_string().into()
        }
        other => other,
    }
}

/// Converts TOML to JSON values with normalized keys, and records their positions.
#[derive(Default)]
struct TomlReader {
    spans: HashMap<String, Range<usize>>,
    /// An error that ends parsing, with its position.
    refusal: Option<(String, Range<usize>)>,
}

impl TomlReader {
    fn value(&mut self, value: &DeValue<'_>, path: &str) -> Value {
        let read = match value {
            DeValue::String(text) => Value::from(&**text),
            DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => number.into(),
                Err(_) => number.as_str().into(),
            },
            DeValue::Float(number) => {
                // JSON has no `inf` or `nan`, and its null would read as a key that is not set.
                let finite = number.as_str().parse().ok().and_then(serde_json::Number::from_f64);
                finite.map_or_else(|| number.as_str().into(), Value::Number)
            }
            DeValue::Boolean(truth) => (*truth).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Array(items) => {
                let read = items.iter().enumerate().map(|(index, item)| {
                    let path = join(path, &index.to_string());
                    self.spans.insert(path.clone(), item.span());
                    self.value(item.get_ref(), &path)
                });
                read.collect()
            }
            DeValue::Table(table) => {
                let mut map = Map::new();
                self.table(table, path, "", &mut map);
                map.into()
            }
        };
        conform(read, path)
    }

    /// In `kafka`, `env`, `sweep` and `tune`, dotted names are one key, with or without quotes.
    fn table(&mut self, table: &DeTable<'_>, path: &str, prefix: &str, map: &mut Map<String, Value>) {
        let is_flat = matches!(last(path), "kafka" | "env") || matches!(path, "sweep" | "tune");
        for (key, value) in table {
            let name = match last(path) {
                "headers" | "headers_env" => key.get_ref().to_string(),
                "env" => join(prefix, key.get_ref()),
                _ if is_flat => lower_case(&join(prefix, key.get_ref().trim())),
                _ => normalize_key(key.get_ref()),
            };
            let is_range =
                path == "tune" && ["from", "to"].iter().any(|end| value.get_ref().get(*end).is_some());
            if let (true, DeValue::Table(inner)) = (is_flat && !is_range, value.get_ref()) {
                self.table(inner, path, &name, map);
                continue;
            }
            let whole = join(path, &name);
            let is_header = value.span().start <= key.span().start;
            self.spans.insert(
                whole.clone(),
                if is_header { key.span() } else { key.span().start..value.span().end },
            );
            if map.insert(name, self.value(value.get_ref(), &whole)).is_some() {
                self.refusal = Some((format!("`{whole}` is given twice: remove one"), key.span()));
            }
            if map.len() == MAX_KEYS + 1 {
                let text = format!("a table has over {MAX_KEYS} keys: is this file a scenario?");
                self.refusal = Some((text, key.span()));
            }
        }
    }
}
