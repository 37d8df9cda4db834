//! Finds the Kafka client's properties in a Spring or Quarkus `application.properties`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use crate::kafka::client_properties::{Properties, canonical, is_credential};

/// Which clients a line applies to. If two lines set one property, the later variant wins, because lagbench measures consumers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ClientScope {
    OtherClients,
    AllClients,
    Consumers,
}

/// After these comes a property as Kafka spells it.
const PREFIXES: [(&str, ClientScope); 7] = [
    ("spring.kafka.properties.", ClientScope::AllClients),
    ("spring.kafka.consumer.properties.", ClientScope::Consumers),
    ("spring.kafka.producer.properties.", ClientScope::OtherClients),
    ("spring.kafka.admin.properties.", ClientScope::OtherClients),
    ("spring.cloud.stream.kafka.binder.configuration.", ClientScope::AllClients),
    ("mp.messaging.connector.smallrye-kafka.", ClientScope::AllClients),
    ("kafka.", ClientScope::AllClients),
];

/// After these come a channel's name and a property.
const CHANNEL_PREFIXES: [(&str, ClientScope); 2] = [
    ("mp.messaging.incoming.", ClientScope::Consumers),
    ("mp.messaging.outgoing.", ClientScope::OtherClients),
];

/// After these comes one of `SPRING_NAMES`.
const SPRING_PREFIXES: [(&str, ClientScope); 5] = [
    ("spring.kafka.consumer.", ClientScope::Consumers),
    ("spring.kafka.producer.", ClientScope::OtherClients),
    ("spring.kafka.admin.", ClientScope::OtherClients),
    ("spring.kafka.", ClientScope::AllClients),
    ("spring.cloud.stream.kafka.binder.", ClientScope::AllClients),
];

/// Spring's own names, without the hyphens that it lets one leave out. Those whose values take
/// Spring's units are not read.
const SPRING_NAMES: [(&str, &str); 21] = [
    ("bootstrapservers", "bootstrap.servers"),
    ("brokers", "bootstrap.servers"),
    ("clientid", "client.id"),
    ("groupid", "group.id"),
    ("autooffsetreset", "auto.offset.reset"),
    ("enableautocommit", "enable.auto.commit"),
    ("acks", "acks"),
    ("retries", "retries"),
    ("compressiontype", "compression.type"),
    ("security.protocol", "security.protocol"),
    ("jaas.options.username", "sasl.username"),
    ("jaas.options.password", "sasl.password"),
    ("ssl.keypassword", "ssl.key.password"),
    ("ssl.keystorecertificatechain", "ssl.keystore.certificate.chain"),
    ("ssl.keystorekey", "ssl.keystore.key"),
    ("ssl.keystorelocation", "ssl.keystore.location"),
    ("ssl.keystorepassword", "ssl.keystore.password"),
    ("ssl.keystoretype", "ssl.keystore.type"),
    ("ssl.truststorecertificates", "ssl.truststore.certificates"),
    ("ssl.truststorelocation", "ssl.truststore.location"),
    ("ssl.truststorepassword", "ssl.truststore.password"),
];

/// Placeholders that are nested deeper than this are taken to be circular.
const MAX_PLACEHOLDER_DEPTH: usize = 8;
/// The limit for an expanded value. A few lines that each repeat another many times could otherwise fill the memory.
const MAX_VALUE_BYTES: usize = 1 << 20;

type VariableLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Whether the lines are an application's, and not a Kafka client's own.
pub fn is_application_file(lines: &Properties) -> bool {
    let has_prefix = |key: &str| client_property(without_profile(key).1).is_some();
    lines.keys().any(|key| has_prefix(key)) && !lines.keys().any(|key| is_for_connecting(canonical(key)))
}

/// The client's properties, and notes on what was left out.
pub fn client_properties(
    lines: &Properties,
    environment: VariableLookup<'_>,
) -> Result<(Properties, Vec<String>)> {
    ensure!(
        !lines.contains_key("spring.config.activate.on-profile"),
        "it holds several Spring profiles: copy the lines of one into a file of their own"
    );
    let mut notes = Vec::new();
    let lines = in_active_profile(lines, environment, &mut notes);
    let mut found: BTreeMap<String, Vec<(ClientScope, &str, &str)>> = BTreeMap::new();
    let mut unread = Vec::new();
    for (key, value) in &lines {
        match client_property(key) {
            Some((name, scope)) => found.entry(name).or_default().push((scope, key, value)),
            None if key.starts_with("spring.kafka.") => unread.push(key.as_str()),
            None => {}
        }
    }

    let mut properties = Properties::new();
    let mut overridden = Vec::new();
    for (name, mut settings) in found {
        settings.sort_by_key(|(scope, ..)| Reverse(*scope));
        let (scope, key, value) = settings[0];
        for (other_scope, other, _) in settings.into_iter().filter(|(.., other)| *other != value) {
            ensure!(
                other_scope != scope || !is_for_connecting(&name),
                "`{key}` and `{other}` disagree: keep the one for the cluster that you mean"
            );
            overridden.push(other);
        }
        match expand(value, &lines, environment, 0) {
            Ok(value) if name.ends_with("store.location") => _ = properties.insert(name, as_path(&value)),
            Ok(value) => _ = properties.insert(name, value),
            Err(error) if is_for_connecting(&name) => bail!("`{key}` {error}"),
            Err(error) => notes.push(format!("ignored {key}, which {error}")),
        }
    }
    if !overridden.is_empty() {
        notes.push(format!("ignored, as another line sets the same: {}", overridden.join(", ")));
    }
    if !unread.is_empty() {
        notes.push(format!("ignored Spring's own settings: {}", unread.join(", ")));
    }
    Ok((properties, notes))
}

fn is_for_connecting(name: &str) -> bool {
    name == "bootstrap.servers" || name == "security.protocol" || is_credential(name)
}

/// The Kafka property that a line sets, if any.
fn client_property(key: &str) -> Option<(String, ClientScope)> {
    // Spring also writes `properties[sasl.mechanism]`.
    let key = key.replace(".[", ".").replace('[', ".").replace(']', "");
    let after = |prefixes: &[(&str, ClientScope)]| {
        prefixes.iter().find_map(|(prefix, scope)| Some((key.strip_prefix(prefix)?, *scope)))
    };
    let of_channel =
        || after(&CHANNEL_PREFIXES).and_then(|(rest, scope)| Some((rest.split_once('.')?.1, scope)));
    let by_springs_name = || {
        let (rest, scope) = after(&SPRING_PREFIXES)?;
        let plain = rest.replace(['-', '_'], "");
        SPRING_NAMES.iter().find(|(spring, _)| *spring == plain).map(|(_, name)| (*name, scope))
    };
    let (name, scope) = after(&PREFIXES).or_else(of_channel).or_else(by_springs_name)?;
    Some((canonical(name).to_owned(), scope))
}

/// Splits Quarkus's `%prod,staging.key` into its profiles and its key.
fn without_profile(key: &str) -> (Option<&str>, &str) {
    match key.strip_prefix('%').and_then(|rest| rest.split_once('.')) {
        Some((profiles, key)) => (Some(profiles), key),
        None => (None, key),
    }
}

/// No profile is active by default. Quarkus would choose `prod`, which would send the load to production.
fn in_active_profile(
    lines: &Properties,
    environment: VariableLookup<'_>,
    notes: &mut Vec<String>,
) -> Properties {
    let active = environment("QUARKUS_PROFILE").map(|name| name.to_lowercase());
    let mut kept = Properties::new();
    let mut others = BTreeSet::new();
    for (key, value) in lines {
        match without_profile(key) {
            (None, key) => _ = kept.entry(key.to_owned()).or_insert_with(|| value.clone()),
            (Some(profiles), key) if profiles.split(',').any(|name| Some(name) == active.as_deref()) => {
                kept.insert(key.to_owned(), value.clone());
            }
            (Some(profiles), key) if client_property(key).is_some() => others.extend(profiles.split(',')),
            (Some(_), _) => {}
        }
    }
    if !others.is_empty() {
        let others = Vec::from_iter(others).join(", ");
        notes.push(format!("ignored the lines of the profile(s) {others}: choose one with QUARKUS_PROFILE"));
    }
    kept
}

/// Fills in each `${NAME}` and `${NAME:default}`, from the environment or another line.
fn expand(value: &str, lines: &Properties, environment: VariableLookup<'_>, depth: usize) -> Result<String> {
    ensure!(depth <= MAX_PLACEHOLDER_DEPTH, "has placeholders that name each other");
    let mut expanded = String::new();
    let mut rest = value;
    while let Some((before, after)) = rest.split_once("${") {
        let end = closing_brace(after).context("has a `${` that is not closed")?;
        let (name, default) = match after[..end].split_once(':') {
            Some((name, default)) => (name, Some(default)),
            None => (&after[..end], None),
        };
        let variable = name.to_uppercase().replace(['.', '-'], "_");
        expanded += before;
        expanded += &match environment(name).or_else(|| environment(&variable)) {
            Some(found) => found,
            None => {
                let text = lines.get(&name.to_lowercase()).map(String::as_str).or(default);
                let text =
                    text.with_context(|| format!("needs the environment variable {variable}: set it"))?;
                expand(text, lines, environment, depth + 1)?
            }
        };
        ensure!(expanded.len() <= MAX_VALUE_BYTES, "has placeholders that make it too long");
        rest = &after[end + 1..];
    }
    Ok(expanded + rest)
}

/// Where a placeholder ends, whose default may hold another.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i32::from(byte == b'{') - i32::from(byte == b'}');
        open == 0
    })
}

/// Spring names stores as resources. The class path starts where `application.properties` lies.
fn as_path(resource: &str) -> String {
    match resource.split_once(':') {
        Some(("classpath", path)) => path.trim_start_matches('/').to_owned(),
        Some(("file", path)) => path.trim_start_matches("//").to_owned(),
        _ => resource.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::properties;

    fn read(lines: &[(&str, &str)], environment: &[(&str, &str)]) -> Result<(Properties, Vec<String>)> {
        let (lines, environment) =
            (properties(lines.iter().copied()), properties(environment.iter().copied()));
        assert!(is_application_file(&lines));
        client_properties(&lines, &|name| environment.get(name).cloned())
    }

    #[test]
    fn springs_spellings_are_read_and_the_consumers_win() {
        let lines = [
            ("debug", "true"),
            ("app.port", "9093"),
            ("spring.kafka.bootstrapservers", "${HOST:${FALLBACK:b}}:${app.port}"),
            ("spring.kafka.properties[sasl.mechanism]", "PLAIN"),
            ("spring.kafka.jaas.options.password", "${kafka-secret}"),
            ("spring.kafka.ssl.trust-store-location", "classpath:/ca.p12"),
            ("spring.kafka.ssl.key-store-location", "file:///etc/own.p12"),
            ("spring.kafka.producer.client-id", "writer"),
            ("spring.kafka.consumer.client-id", "reader"),
            ("spring.kafka.producer.batch-size", "16KB"),
        ];
        let (found, notes) = read(&lines, &[("KAFKA_SECRET", "a${b")]).unwrap();
        let expected = [
            ("bootstrap.servers", "b:9093"),
            ("sasl.mechanism", "PLAIN"),
            ("sasl.password", "a${b"),
            ("ssl.truststore.location", "ca.p12"),
            ("ssl.keystore.location", "/etc/own.p12"),
            ("client.id", "reader"),
        ];
        assert_eq!(found, properties(expected));
        assert!(notes[0].contains("producer.client-id") && notes[1].contains("batch-size"));
        assert!(read(&lines, &[]).unwrap_err().to_string().contains("KAFKA_SECRET"));
    }

    #[test]
    fn a_quarkus_profile_counts_only_when_it_is_chosen() {
        let lines = [("kafka.bootstrap.servers", "dev:1"), ("%prod.kafka.bootstrap.servers", "prod:1")];
        let (found, notes) = read(&lines, &[]).unwrap();
        assert_eq!(found["bootstrap.servers"], "dev:1");
        assert!(notes[0].contains("QUARKUS_PROFILE"));
        assert_eq!(read(&lines, &[("QUARKUS_PROFILE", "prod")]).unwrap().0["bootstrap.servers"], "prod:1");
    }

    #[test]
    fn two_clusters_or_a_circle_are_refused() {
        let channels = [
            ("mp.messaging.incoming.a.bootstrap.servers", "a:1"),
            ("mp.messaging.incoming.b.bootstrap.servers", "b:1"),
        ];
        assert!(read(&channels, &[]).unwrap_err().to_string().contains("disagree"));
        assert!(read(&[("kafka.bootstrap.servers", "${a}"), ("a", "${a}")], &[]).is_err());
    }

    #[test]
    fn a_clients_own_file_is_left_as_it_is() {
        assert!(!is_application_file(&properties([("bootstrap.servers", "b:1"), ("kafka.topic", "orders")])));
    }
}
