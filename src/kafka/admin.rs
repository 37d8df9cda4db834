//! Connects to a cluster, and creates and removes a trial's topics and groups.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{Connection, ConnectionErrors, PATIENCE, Prefix, Properties, groups};
use crate::clock::{self, Nanos};

pub struct Admin {
    client: Arc<AdminClient<ConnectionErrors>>,
    /// Any one broker, to ask for its settings.
    broker: i32,
    prefix: Prefix,
    /// The median time of a metadata request.
    pub round_trip: Nanos,
}

impl Admin {
    /// Fails within ten seconds, with the cause and a remedy.
    pub fn connect(connection: &Connection) -> Result<Admin> {
        let probe: Arc<BaseConsumer<_>> =
            connection.client(&Properties::new(), ConnectionErrors::default())?;
        let topic = format!("{}probe", connection.prefix);
        let ask = |limit| probe.fetch_metadata(Some(&topic), limit);
        let answer = clock::poll(Duration::from_secs(9), Duration::from_millis(10), || {
            let metadata = ask(Duration::from_secs(1)).ok();
            // With no time to spend, a poll would stop at the first log line.
            let patience = if metadata.is_some() { Duration::ZERO } else { Duration::from_millis(10) };
            while probe.poll(patience).is_some() {}
            let refused = matches!(probe.context().seen(), Some((Code::Authentication, _)));
            (metadata.is_some() || refused).then_some(metadata)
        });
        let Some(metadata) = answer.flatten() else {
            bail!(unreachable(&connection.brokers, probe.context().seen()));
        };
        let mut trips: Vec<Nanos> = (0..9)
            .map(|_| {
                let start = clock::machine();
                ask(PATIENCE).map(|_| clock::machine() - start)
            })
            .collect::<Result<_, _>>()?;
        trips.sort_unstable();
        let broker = metadata.brokers().first().context("the cluster lists no broker")?.id();
        Ok(Admin {
            client: connection.client(&Properties::new(), ConnectionErrors::default())?,
            broker,
            prefix: connection.prefix.clone(),
            round_trip: trips[4],
        })
    }

    /// Replication follows the cluster's default.
    pub fn create_topic(&self, name: &str, partitions: usize, settings: &Properties) -> Result<()> {
        let mut topic = NewTopic::new(name, partitions as i32, TopicReplication::Fixed(-1));
        topic.config = settings.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        let results = wait(self.client.create_topics([&topic], &options()))
            .context("the broker did not answer a request to create a topic: check that it is running")?;
        match results.into_iter().find_map(Result::err) {
            None => Ok(()),
            Some((_, Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed)) => {
                bail!("the cluster denies topic creation. {}", self.prefix.rights())
            }
            Some((_, code)) => bail!(
                "the broker refuses to create a topic of {partitions} partitions: {code}. Check [topic] \
                 against the cluster's limits"
            ),
        }
    }

    /// Returns the topics that remain.
    pub fn delete_topics(&self, names: &[String]) -> Vec<String> {
        let asked: Vec<&str> = names.iter().map(String::as_str).collect();
        remaining(names, || wait(self.client.delete_topics(&asked, &options())).ok())
    }

    /// Returns the groups that remain. One with a killed member stays until its session ends.
    pub fn delete_groups(&self, names: &[String]) -> Vec<String> {
        let asked: Vec<&str> = names.iter().map(String::as_str).collect();
        remaining(names, || wait(self.client.delete_groups(&asked, &options())).ok())
    }

    pub fn topics(&self) -> Vec<String> {
        let metadata = self.client.inner().fetch_metadata(None, PATIENCE);
        metadata.iter().flat_map(|all| all.topics()).map(|topic| topic.name().to_owned()).collect()
    }

    pub fn broker_setting(&self, name: &str) -> Option<String> {
        let described =
            wait(self.client.describe_configs([&ResourceSpecifier::Broker(self.broker)], &options()));
        described.ok()?.pop()?.ok()?.get(name)?.value.clone()
    }

    /// Sets a group's own settings, or resets those without a value. False if the broker refuses.
    pub fn configure_group(&self, group: &str, settings: &[(&str, Option<String>)]) -> bool {
        groups::configure(self.client.inner(), group, settings)
    }

    /// How many partitions each member of a stable group holds.
    pub fn shares(&self, group: &str) -> Option<Vec<usize>> {
        groups::shares(self.client.inner(), group)
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

fn wait<T>(request: impl Future<Output = T>) -> T {
    futures_executor::block_on(request)
}

type Deletions = Vec<Result<String, (String, Code)>>;

fn remaining(names: &[String], delete: impl FnOnce() -> Option<Deletions>) -> Vec<String> {
    let Some(results) = (!names.is_empty()).then(delete).flatten() else { return names.to_vec() };
    let absent = |code: &Code| matches!(code, Code::UnknownTopicOrPartition | Code::GroupIdNotFound);
    results
        .into_iter()
        .filter_map(Result::err)
        .filter(|(_, code)| !absent(code))
        .map(|(name, _)| name)
        .collect()
}

fn unreachable(brokers: &str, seen: Option<(Code, String)>) -> String {
    match seen {
        Some((Code::Authentication, reason)) => format!(
            "Kafka at {brokers} refused the login: the user name, password, token or mechanism is \
             wrong. Check them in the --kafka-config file.\n{reason}"
        ),
        Some((code, reason)) if code == Code::SSL || reason.contains("SSL routines") => format!(
            "TLS with Kafka at {brokers} failed. Check the truststore, the client certificate and the \
             host name in the --kafka-config file.\n{reason}"
        ),
        other => format!(
            "cannot reach Kafka at {brokers}. Check the address and that the broker runs; if it needs TLS \
             or a login, pass --kafka-config FILE. Or let lagbench start one with --kafka local.{}",
            other.map(|(_, reason)| format!("\n{reason}")).unwrap_or_default()
        ),
    }
}
