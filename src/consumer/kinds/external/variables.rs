//! `env`: the variables that a scenario gives the user's own program. Any value may be a secret.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text;
use crate::base::units::Problems;

const OWN_PREFIX: &str = "LAGBENCH_";
/// lagbench's own variables, which `{NAME}` stands for.
const PLACEHOLDERS: [&str; 13] = [
    "LAGBENCH_BROKERS",
    "LAGBENCH_TOPIC",
    "LAGBENCH_GROUP",
    "LAGBENCH_OUTPUT_TOPIC",
    "LAGBENCH_INSTANCE",
    "LAGBENCH_REPORT",
    "LAGBENCH_KAFKA_CONFIG",
    "LAGBENCH_KAFKA_PROPERTIES",
    "LAGBENCH_KAFKA_TOKEN_FILE",
    "LAGBENCH_REDIS_URL",
    "LAGBENCH_REDIS_PREFIX",
    "LAGBENCH_REDIS_CA",
    "LAGBENCH_DEPENDENCY_URL",
];
/// A number up to this long is a setting, such as a pool's size or a timeout.
const MAX_SETTING_DIGITS: usize = 6;
/// Shorter text turns up in a log by chance, and is removed only under a name that hints at a secret.
const MIN_SECRET_LENGTH: usize = 8;
/// The words in a variable's name which say that it holds a name, an address or a setting.
const SETTING_WORDS: [&str; 26] = [
    "topic",
    "topics",
    "dlt",
    "dlq",
    "group",
    "queue",
    "table",
    "schema",
    "host",
    "port",
    "brokers",
    "servers",
    "region",
    "env",
    "environment",
    "profile",
    "profiles",
    "mode",
    "level",
    "reset",
    "protocol",
    "strategy",
    "serializer",
    "deserializer",
    "timeout",
    "interval",
];

/// Environment variables for the program, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Variables(#[schemars(with = "BTreeMap<String, serde_json::Value>")] BTreeMap<String, String>);

impl Variables {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.0.values()
    }

    /// The variables with each placeholder replaced. A placeholder that has no value in this trial becomes empty.
    pub fn filled(&self, own: impl Fn(&str) -> Option<String>) -> Vec<(&str, String)> {
        let known = |name: &str| PLACEHOLDERS.contains(&name).then(|| own(name).unwrap_or_default());
        self.0.iter().map(|(name, value)| (name.as_str(), fill_placeholders(value, known))).collect()
    }

    /// A copy that is safe to print and save: a value that could be a secret is hidden.
    pub fn without_secrets(&self) -> Variables {
        let shown = |(name, value): (&String, &String)| {
            (
                name.clone(),
                if Variables::is_plain(name, value) { value.clone() } else { "[hidden]".to_owned() },
            )
        };
        Variables(self.0.iter().map(shown).collect())
    }

    /// The text to remove from the program's output, line by line, each with its variable's name.
    pub fn secrets(&self) -> Vec<(String, &str)> {
        let mut secrets = Vec::new();
        for (name, value) in self.0.iter().filter(|(name, value)| !Variables::is_plain(name, value)) {
            let shortest = if names_a_secret(name) { 1 } else { MIN_SECRET_LENGTH };
            let written =
                fill_placeholders(value, |name| PLACEHOLDERS.contains(&name).then(|| "\n".to_owned()));
            let pieces = written.lines().map(str::trim).filter(|piece| piece.len() >= shortest);
            let found = pieces.map(text::printable).chain(text::password_in(value));
            secrets.extend(found.map(|secret| (secret, name.as_str())));
        }
        secrets
    }

    /// The first variable that looks as if it held a secret.
    pub fn likely_secret(&self) -> Option<&str> {
        self.0
            .iter()
            .find(|(name, value)| Variables::is_likely_secret(name, value))
            .map(|(name, _)| name.as_str())
    }

    pub fn is_likely_secret(name: &str, value: &str) -> bool {
        names_a_secret(name) && !Variables::is_plain(name, value) || text::password_in(value).is_some()
    }

    /// Whether the value cannot be a secret, by its own form or by what its name says that it is.
    pub fn is_plain(name: &str, value: &str) -> bool {
        let written = fill_placeholders(value, |name| PLACEHOLDERS.contains(&name).then(String::new));
        if matches!(written.as_str(), "" | "true" | "false") {
            return true;
        }
        let is_simple = written.chars().all(|c| c.is_ascii_alphanumeric() || "._-,:/".contains(c));
        let words = text::words(name);
        let is_setting = |word: &String| !written.contains('/') && SETTING_WORDS.contains(&word.as_str());
        if names_a_secret(name) {
            // The last word says what the variable is, as in AUTH_TOPIC and KEY_DESERIALIZER.
            return is_simple && words.last().is_some_and(is_setting);
        }
        let extends_placeholder = written.len() < value.len();
        is_quantity(&written)
            || is_simple && (extends_placeholder || words.iter().any(is_setting) || is_local(&written))
    }

    pub fn check(&self, problems: &mut Problems) {
        for (name, value) in &self.0 {
            let key = format!("env.{name}");
            let is_name = !name.is_empty() && !name.contains(['=', '\0']);
            problems.add_if(!is_name, &key, "is not the name of a variable");
            problems.add_if(PLACEHOLDERS.contains(&name.as_str()), &key, "is set by lagbench: remove it");
            problems.add_if(value.contains('\0'), &key, "holds a NUL character");
            for unknown in placeholders(value).filter(|name| !PLACEHOLDERS.contains(name)) {
                let meant = text::nearest(&unknown.to_uppercase(), PLACEHOLDERS).unwrap_or(PLACEHOLDERS[1]);
                let unknown = text::excerpt(unknown);
                problems.add(
                    &key,
                    format!("has `{{{unknown}}}`, which lagbench does not set: did you mean `{{{meant}}}`?"),
                );
            }
        }
    }
}

/// Replaces each `{NAME}` that `value` knows, and `${NAME}` as a shell would have it.
pub fn fill_placeholders(template: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let known = PLACEHOLDERS.iter().filter(|name| value(name).is_some());
    let plain = known.fold(template.to_owned(), |text, name| {
        text.replace(&format!("${{{name}}}"), &format!("{{{name}}}"))
    });
    text::fill(&plain, value)
}

/// The names in braces that are meant for lagbench.
fn placeholders(value: &str) -> impl Iterator<Item = &str> {
    let names = value.split('{').skip(1).filter_map(|piece| Some(piece.split_once('}')?.0));
    names.filter(|name| name.trim().to_uppercase().starts_with(OWN_PREFIX))
}

/// A short number, perhaps with a unit, such as `20` or `500ms`.
fn is_quantity(value: &str) -> bool {
    let number = value.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = value[number.len()..].to_lowercase();
    let has_known_unit = ["", "ms", "s", "m", "h", "k", "kb", "mb", "g", "gb"].contains(&unit.as_str());
    has_known_unit && number.len() <= MAX_SETTING_DIGITS && number.parse::<f64>().is_ok()
}

/// An address on this machine. The path of any other URL may be a token, as a webhook's is.
fn is_local(address: &str) -> bool {
    let host_and_path = address.split_once("://").map_or(address, |(_, rest)| rest);
    matches!(host_and_path.split([':', '/']).next(), Some("localhost" | "127.0.0.1"))
}

fn names_a_secret(name: &str) -> bool {
    const WORDS: [&str; 8] = ["key", "pass", "passwd", "pwd", "pin", "salt", "credentials", "jaas"];
    text::hints_at_secret(name) || text::has_word(name, &WORDS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn variables(table: serde_json::Value) -> Variables {
        serde_json::from_value(table).unwrap()
    }

    #[test]
    fn placeholders_are_filled_once_and_other_braces_stay() {
        let env =
            variables(json!({ "A": r#"{"t":"${LAGBENCH_TOPIC}"} ${HOME}"#, "B": "{LAGBENCH_REDIS_CA}" }));
        let filled = env.filled(|name| (name == "LAGBENCH_TOPIC").then(|| "{LAGBENCH_GROUP}".to_owned()));
        assert_eq!(filled, [("A", r#"{"t":"{LAGBENCH_GROUP}"} ${HOME}"#.to_owned()), ("B", String::new())]);
    }

    #[test]
    fn only_what_cannot_be_a_secret_is_shown() {
        let env =
            json!({ "POOL": "20", "TLS": "true", "IN": "{LAGBENCH_TOPIC}", "PIN": "1234", "X": "hunter2" });
        let shown = json!({ "POOL": "20", "TLS": "true", "IN": "{LAGBENCH_TOPIC}", "PIN": "[hidden]", "X": "[hidden]" });
        assert_eq!(json!(variables(env).without_secrets()), shown);
    }

    #[test]
    fn names_addresses_and_settings_are_not_masked_but_what_may_be_a_secret_is() {
        for (name, value) in [
            ("REFUNDS_TOPIC", "refunds.v1"),
            ("REFUNDS", "{LAGBENCH_TOPIC}-refunds"),
            ("API", "{LAGBENCH_DEPENDENCY_URL}/v1/charges"),
            ("AUTH_TOPIC", "logins-and-logouts"),
            ("KEY_DESERIALIZER", "org.example.OrderDeserializer"),
            ("SPRING_PROFILES_ACTIVE", "production"),
            ("kafka.group.id", "billing-service"),
            ("DB", "jdbc:postgresql://localhost:5432/shop"),
            ("BACKOFF", "1500ms"),
        ] {
            assert!(Variables::is_plain(name, value), "{name}");
        }
        for (name, value) in [
            ("TOPIC_API_KEY", "abcdef123456"),
            ("DB_HOST", "me:hunter2@db"),
            ("DB", "postgresql://localhost/shop?password=hunter2"),
            ("PASSWORD", "{LAGBENCH_INSTANCE}-hunter2"),
            ("HOOK", "https://hooks.example.com/T0/B0/abcdef"),
            ("HOOK_HOST", "https://hooks.example.com/T0/B0/abcdef"),
            ("LICENCE", "abcdef123456"),
        ] {
            assert!(!Variables::is_plain(name, value), "{name}");
        }
    }

    #[test]
    fn a_password_in_a_url_is_a_secret_by_itself_and_a_short_word_is_none() {
        let env =
            variables(json!({ "DB": "pg://u:pw@db/{LAGBENCH_INSTANCE}", "MODE": "fast", "API_KEY": "k1" }));
        let secrets = [("k1", "API_KEY"), ("pg://u:pw@db/", "DB"), ("pw", "DB")];
        assert_eq!(env.secrets(), secrets.map(|(secret, name)| (secret.to_owned(), name)));
        assert_eq!(variables(json!({ "MODE": "production", "AUTH": "false" })).likely_secret(), None);
    }
}
