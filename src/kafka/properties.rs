//! Reads a client properties file as providers hand it out, in Java's dialect or librdkafka's.
//!
//! No message from here quotes a credential or a line that might hold one.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::settings::{Properties, contradiction, is_credential, layered, property_error, renamed};
use super::stores;

/// What a properties file says, in librdkafka's words.
#[derive(Clone, Default)]
pub struct PropertiesFile {
    pub brokers: Option<String>,
    pub properties: Properties,
    /// What was translated or ignored.
    pub notes: Vec<String>,
}

/// These shape the design under test or the audit, so only the scenario decides them.
const SCENARIO_OWNS: [&str; 15] = [
    "group.id",
    "group.instance.id",
    "group.protocol",
    "session.timeout.ms",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "partition.assignment.strategy",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "auto.commit.interval.ms",
    "auto.offset.reset",
    "enable.partition.eof",
    "transactional.id",
    "delivery.report.only.error",
    "plugin.library.paths",
];

impl PropertiesFile {
    pub fn read(path: &Path) -> Result<PropertiesFile> {
        let folder = path.parent().unwrap_or(Path::new("."));
        let text = crate::text::read(path, 1 << 20)?;
        PropertiesFile::parse(&text, folder).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, folder: &Path) -> Result<PropertiesFile> {
        let mut given = Properties::new();
        java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| {
                given.insert(key.trim().to_lowercase(), value.trim().to_owned());
            })
            .map_err(|error| {
                let line = error.line_number().unwrap_or(1);
                anyhow!("line {line} is not `key=value`; write a backslash as \\\\")
            })?;

        if let Some((first, second)) = contradiction(&given) {
            bail!("`{first}` and `{second}` are one setting, with two values: remove one of them");
        }
        let mut given = layered([&given]);

        let brokers = given.remove("bootstrap.servers");
        let mut file = PropertiesFile { brokers, ..PropertiesFile::default() };
        file.log_in(&mut given)?;
        stores::translate(&mut given, folder, &mut file.properties)?;

        let (mut owned, mut unknown, mut stray) = (Vec::new(), Vec::new(), 0);
        for (key, value) in given {
            if SCENARIO_OWNS.contains(&key.as_str()) || (key == "acks" && value == "0") {
                owned.push(key);
            } else if !file.adopt(&key, value)? {
                // A line without a dotted key may be the tail of a broken secret.
                let named = key.contains('.') && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
                if named { unknown.push(key) } else { stray += 1 }
            }
        }
        if !owned.is_empty() {
            file.notes.push(format!("ignored, because the scenario decides them: {}", owned.join(", ")));
        }
        if !unknown.is_empty() {
            file.notes.push(format!("ignored, as librdkafka has no such setting: {}", unknown.join(", ")));
        }
        if stray > 0 {
            file.notes.push(format!("ignored {stray} line(s) that name no setting"));
        }
        file.check_login()?;
        Ok(file)
    }

    /// Takes one property over. False if librdkafka has nothing like it.
    fn adopt(&mut self, key: &str, value: String) -> Result<bool> {
        let value = match key {
            "buffer.memory" => {
                let bytes: u64 = value.parse().context("`buffer.memory` must be a number of bytes")?;
                bytes.div_ceil(1024).to_string()
            }
            "send.buffer.bytes" | "receive.buffer.bytes" if value == "-1" => "0".to_owned(),
            "ssl.endpoint.identification.algorithm" if value.is_empty() => "none".to_owned(),
            _ => value,
        };
        let ours = renamed(key).unwrap_or(key);
        match property_error(ours, &value) {
            Some(reason) if reason.starts_with("No such") || reason.starts_with("Java") => return Ok(false),
            Some(_) if is_credential(key) => bail!("librdkafka cannot use the value of `{key}`"),
            Some(reason) => bail!("`{key}`: {reason}"),
            None => {}
        }
        if ours != key {
            self.notes.push(format!("read {key} as {ours}"));
        }
        self.properties.insert(ours.to_owned(), value);
        Ok(true)
    }

    fn log_in(&mut self, given: &mut Properties) -> Result<()> {
        if let Some(mechanism) = given.remove("sasl.mechanism") {
            let mechanism = mechanism.to_uppercase();
            let oidc = mechanism == "OAUTHBEARER";
            ensure!(
                ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&mechanism.as_str()),
                "lagbench cannot log in with {}: use a listener with PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or \
                 mutual TLS{}",
                if oidc || mechanism == "GSSAPI" || mechanism == "AWS_MSK_IAM" {
                    &mechanism
                } else {
                    "that mechanism"
                },
                if mechanism == "AWS_MSK_IAM" {
                    " (on Amazon MSK, enable SASL/SCRAM, which is on port 9096)"
                } else {
                    ""
                },
            );
            self.properties.insert("sasl.mechanism".to_owned(), mechanism);
        }
        if let Some(jaas) = given.remove("sasl.jaas.config") {
            for option in ["username", "password"] {
                let value = jaas_option(&jaas, option).with_context(|| {
                    format!(
                        "`sasl.jaas.config` has no {option}=\"..\"; if it runs over several lines, end \
                         each but the last with a backslash"
                    )
                })?;
                self.properties.insert(format!("sasl.{option}"), value);
            }
            self.notes.push("read the user and password from sasl.jaas.config".to_owned());
        }
        Ok(())
    }

    fn check_login(&self) -> Result<()> {
        let has = |key: &str| self.properties.contains_key(key);
        let protocol = self.properties.get("security.protocol").map(|name| name.to_lowercase());
        if protocol.is_some_and(|name| name.starts_with("sasl")) {
            ensure!(has("sasl.mechanism"), "add `sasl.mechanism`: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512");
            ensure!(
                has("sasl.username") && has("sasl.password"),
                "add `sasl.jaas.config`, or `sasl.username` and `sasl.password`"
            );
        } else {
            ensure!(
                !has("sasl.password"),
                "there is a password but no SASL: add `security.protocol=SASL_SSL`"
            );
        }
        Ok(())
    }
}

/// The value of `name=..` in a JAAS login entry. Quoted values may hold spaces, `;` and `=`.
fn jaas_option(entry: &str, name: &str) -> Option<String> {
    let mut rest = entry;
    loop {
        let (before, after) = rest.split_once('=')?;
        let after = after.trim_start();
        let quote = after.chars().next().filter(|c| matches!(c, '"' | '\''));
        let mut value = String::new();
        let mut chars = after[quote.map_or(0, char::len_utf8)..].chars();
        while let Some(c) = chars.next() {
            match (c, quote) {
                ('\\', Some(_)) => value.extend(chars.next()),
                (_, Some(quote)) if c == quote => break,
                (' ' | '\t' | ';', None) => break,
                _ => value.push(c),
            }
        }
        if before.split_whitespace().last()?.eq_ignore_ascii_case(name) {
            return Some(value);
        }
        rest = chars.as_str();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<PropertiesFile> {
        PropertiesFile::parse(text, Path::new("."))
    }

    #[test]
    fn a_providers_java_file_is_translated() {
        let file = parse(
            "# Required\r\nBootstrap.Servers = b:9092 \r\nsecurity.protocol=SASL_SSL\r\nsasl.mechanism=plain\r\n\
             sasl.jaas.config=x.PlainLoginModule   required \\\r\n  username='$ConnectionString' \\\r\n  \
             password = \"Endpoint=sb://a/;Key=b username=c=\";\r\nsession.timeout.ms=45000\r\n\
             fetch.max.wait.ms=20\r\nbuffer.memory=33554432\r\nschema.registry.url=https://s\r\n",
        )
        .unwrap();
        assert_eq!(file.brokers.as_deref(), Some("b:9092"));
        assert_eq!(file.properties["sasl.username"], "$ConnectionString");
        assert_eq!(file.properties["sasl.password"], "Endpoint=sb://a/;Key=b username=c=");
        assert_eq!(file.properties["fetch.wait.max.ms"], "20");
        assert_eq!(file.properties["queue.buffering.max.kbytes"], "32768");
        assert!(!file.properties.contains_key("session.timeout.ms"));
        let notes = file.notes.join("\n");
        assert!(notes.contains("session.timeout.ms") && notes.contains("schema.registry.url"));
    }

    #[test]
    fn what_cannot_work_names_its_remedy() {
        let error = |text: &str| format!("{:#}", parse(text).err().unwrap());
        assert!(error("sasl.mechanism=AWS_MSK_IAM").contains("SASL/SCRAM"));
        assert!(error("sasl.username=a\nsasl.password=b").contains("security.protocol"));
        let broken = error("sasl.jaas.config=x required\nusername=\"a\"\npassword=\"hunter2\";");
        assert!(broken.contains("backslash") && !broken.contains("hunter2"));
    }
}
