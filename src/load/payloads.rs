//! The user's own messages, from a JSON Lines file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Payloads {
    /// Each line, with the index of its key.
    pub lines: Vec<(String, Option<u32>)>,
    /// In order of first appearance.
    pub keys: Vec<String>,
}

impl Payloads {
    pub fn read(path: &Path, key_field: Option<&str>) -> Result<Payloads> {
        let text = crate::text::read(path, 128 << 20)?;
        Payloads::parse(&text, key_field).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, key_field: Option<&str>) -> Result<Payloads> {
        let mut payloads = Payloads::default();
        let mut known = HashMap::new();
        for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()) {
            let value: Value = serde_json::from_str(line).map_err(|error| {
                anyhow!(
                    "line {number} is not JSON (column {}): write one whole value on each line",
                    error.column()
                )
            })?;
            ensure!(line.len() <= 8 << 20, "line {number} is over the limit of 8MiB");
            let key = key_field.map(|field| {
                crate::text::field(&value, field).with_context(|| {
                    let fields =
                        value.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str));
                    let near = crate::text::nearest(&field.to_lowercase(), fields);
                    let hint = near.map(|near| format!("; is `key_field` meant to be `{near}`?"));
                    format!("line {number} has no field `{field}`{}", hint.unwrap_or_default())
                })
            });
            let index = key.transpose()?.flatten().map(|key| {
                *known.entry(key).or_insert_with_key(|key: &String| {
                    payloads.keys.push(key.clone());
                    payloads.keys.len() as u32 - 1
                })
            });
            payloads.lines.push((line.to_owned(), index));
        }
        ensure!(!payloads.lines.is_empty(), "the file holds no message");
        Ok(payloads)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_from_a_nested_field_and_null_means_none() {
        let text =
            "{\"u\":{\"id\":7}}\r\n\r\n {\"u\":{\"id\":\"a\"}}\n{\"u\":{\"id\":7}}\n{\"u\":{\"id\":null}}";
        let payloads = Payloads::parse(text, Some("u.id")).unwrap();
        assert_eq!(payloads.keys, ["7", "a"]);
        assert_eq!(
            payloads.lines.iter().map(|line| line.1).collect::<Vec<_>>(),
            [Some(0), Some(1), Some(0), None]
        );
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = |text| Payloads::parse(text, Some("userid")).unwrap_err().to_string();
        assert!(error("Export of Monday\n{}").contains("line 1 is not JSON"));
        assert!(error("\n{\"user_id\":1}").contains("line 2 has no field `userid`; is `key_field` meant"));
    }
}
