//! Gathers all that is wrong with a scenario, and shows each with its line.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::BadScenario;
use super::snippet::render;
use super::source::{ScenarioSource, join};
use crate::base::text::{self, printable};
use crate::base::units::{Problem, Problems};

const MAX_SHOWN: usize = 20;

/// The search for problems ends here, so that a file that is all wrong is refused as fast as any.
const MAX_PROBLEMS: usize = 200;

/// A scenario's errors, each with the full dotted path of its key.
#[derive(Default)]
pub struct Diagnostics(Vec<Problem>);

impl Diagnostics {
    pub fn add(&mut self, path: &str, text: impl Into<String>) {
        let problem = Problem { key: path.to_owned(), text: text.into() };
        if !self.is_full() && !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() == MAX_PROBLEMS
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Runs a table's own checks, and returns what they return.
    pub fn check<T>(&mut self, path: &str, check: impl FnOnce(&mut Problems) -> T) -> T {
        let mut problems = Problems::default();
        let checked = check(&mut problems);
        problems.0.into_iter().for_each(|problem| self.add(&join(path, &problem.key), problem.text));
        checked
    }

    /// The most helpful error under `path`. Each consumer may have one, and an error with a suggestion is preferred.
    pub fn likeliest_at(self, path: &str) -> Option<String> {
        let texts =
            self.0.into_iter().filter(|problem| is_within(&problem.key, path)).map(|problem| problem.text);
        texts.min_by_key(|text| !text.contains("did you mean"))
    }

    /// Adds the errors of `other`. For each `(from, to)` in `moved`, an error under `from` is moved under `to`.
    pub fn absorb(&mut self, other: Diagnostics, moved: &[(String, String)]) {
        for problem in other.0 {
            let home = moved.iter().find(|(from, _)| is_within(&problem.key, from));
            self.add(
                &home.map_or(problem.key.clone(), |(from, to)| problem.key.replacen(from, to, 1)),
                problem.text,
            );
        }
    }

    /// Reads a table, reporting every bad key in it. `siblings` are further keys that the user may
    /// have meant at its top level.
    pub fn read<T: DeserializeOwned>(
        &mut self,
        mut value: Value,
        path: &str,
        siblings: &[&str],
    ) -> Option<T> {
        let mut clean = true;
        loop {
            let error = match serde_path_to_error::deserialize::<_, T>(&value) {
                Ok(read) => return clean.then_some(read),
                Err(error) => error,
            };
            let mut keys: Vec<String> = error.path().iter().map(key_of).collect();
            let message = error.inner().to_string();
            let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
            if message.starts_with("unknown field") && keys.last().map(String::as_str) != Some(quoted[0]) {
                keys.push(quoted[0].to_owned());
            }
            // A key that is missing may only have been removed for its own error.
            if clean || !message.starts_with("missing field") {
                let siblings = if keys.len() == 1 { siblings } else { &[] };
                self.add(&join(path, &keys.join(".")), reword(&message, &quoted, siblings));
            }
            clean = false;
            if self.is_full() {
                return None;
            }
            remove(&mut value, &keys)?;
            if value.as_object()?.is_empty() {
                return None;
            }
        }
    }

    pub fn into_result(mut self, source: &ScenarioSource) -> Result<(), BadScenario> {
        if self.0.is_empty() {
            return Ok(());
        }
        let span = |path: &str| {
            let mut shorter = std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0));
            shorter.find_map(|path| source.spans.get(path).cloned())
        };
        self.0.sort_by_key(|problem| span(&problem.key).map(|span| span.start));
        let mut shown: Vec<String> = Vec::new();
        for Problem { key, text } in self.0.iter().take(MAX_SHOWN) {
            let message =
                if key.is_empty() { text.clone() } else { format!("`{}` {text}", named(key, &source.root)) };
            let sets_it = |path: &str| is_within(key, path) || is_within(path, key) && span(key).is_none();
            shown.push(match source.overridden.iter().rfind(|(path, _)| sets_it(path)) {
                Some((_, set)) => format!("error: {}\n --> --set {}", printable(&message), printable(set)),
                None => render(&source.origin, &source.text, &message, span(key)),
            });
        }
        if self.0.len() > MAX_SHOWN {
            let at_least = if self.is_full() { "at least " } else { "" };
            shown.push(format!("and {at_least}{} more", self.0.len() - MAX_SHOWN));
        }
        Err(BadScenario(shown.join("\n\n")))
    }
}

fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// A path as the user would write it, with a consumer's name for its number.
fn named(path: &str, root: &Value) -> String {
    let mut parts: Vec<&str> = path.split('.').collect();
    if let ["consumer", index, ..] = parts[..]
        && let Some(name) = root.pointer(&format!("/consumer/{index}/name")).and_then(Value::as_str)
    {
        parts[1] = name;
    }
    parts.join(".")
}

fn key_of(segment: &Segment) -> String {
    match segment {
        Segment::Seq { index } => index.to_string(),
        Segment::Map { key } | Segment::Enum { variant: key } => key.clone(),
        Segment::Unknown => String::new(),
    }
}

/// Removes the value at `keys`, or the whole list that it is in, whose numbering would shift.
fn remove(value: &mut Value, keys: &[String]) -> Option<()> {
    let (key, rest) = keys.split_first()?;
    if value.get_mut(key).and_then(|inner| remove(inner, rest)).is_none() {
        value.as_object_mut()?.shift_remove(key)?;
    }
    Some(())
}

pub fn suggestion<'a>(typed: &str, options: impl IntoIterator<Item = &'a str> + Clone) -> String {
    match text::nearest(typed, options.clone()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("use one of {}", options.into_iter().collect::<Vec<_>>().join(", ")),
    }
}

/// Serde's message in the user's terms.
fn reword(message: &str, quoted: &[&str], siblings: &[&str]) -> String {
    let options = || quoted[1..].iter().chain(siblings).copied();
    if message.starts_with("unknown field") {
        format!("is not a key here: {}", suggestion(quoted[0], options()))
    } else if message.starts_with("unknown variant") {
        format!("cannot be `{}`: {}", quoted[0], suggestion(quoted[0], quoted[1..].iter().copied()))
    } else if message.starts_with("missing field") {
        format!("needs `{}`: add it", quoted[0])
    } else if let Some((_, expected)) =
        message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid"))
    {
        let kind = match expected {
            "a boolean" => "true or false",
            "a sequence" => "a list in [ ]",
            "f64" | "u16" => "a number",
            table if table.starts_with("struct") || table == "a map" => "a table, such as { key = value }",
            example if example.starts_with("a table") => example,
            _ => "text in quotes",
        };
        format!("must be {kind}")
    } else {
        message.to_owned()
    }
}
