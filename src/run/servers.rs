//! The servers and machines that all trials of a run share, checked before the first.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

use super::machine::{LocalMachine, Machine};
use super::options::{BrokerChoice, bad_input};
use super::{Error, Options, RunObserver, TrialPurpose, effects, estimate, mock_limits, pool};
use crate::analysis::BrokerKind;
use crate::base::clock::{self, Nanos};
use crate::base::process::Scratch;
use crate::base::units::{Problem, Problems};
use crate::consumer::Design;
use crate::kafka::{Admin, CleanupFailure, Cluster, Connection, MockBroker, NamePrefix};
use crate::scenario::{Case, Scenario, Target};
use crate::servers::{KafkaJars, LocalKafka, LocalKafkaOptions, PrivateRedis, RedisAddress, RedisSettings};

/// The broker, Redis, machines and scratch folder that all trials of a run share.
pub struct Servers {
    /// Dropped first, so that no process outlives its servers.
    pub machines: Vec<Box<dyn Machine>>,
    /// `None` for the embedded broker, which each trial starts afresh.
    pub cluster: Option<Cluster>,
    pub local: Option<LocalKafka>,
    pub redis: Option<RedisAddress>,
    pub prefix: NamePrefix,
    pub scratch: Scratch,
    pub round_trip: Nanos,
    pub redis_round_trip: Option<Nanos>,
}

impl Servers {
    /// `needs_real_kafka` is why the embedded broker cannot serve, if it cannot.
    pub fn open(
        scenario: &Scenario,
        options: &Options,
        needs_real_kafka: Option<String>,
        purpose: TrialPurpose,
        observer: &dyn RunObserver,
    ) -> Result<Servers, Error> {
        let say = |text: &str| observer.say(text);
        if let Some(reason) = scenario.specs().find_map(|(case, spec)| case.too_large(&spec.design)) {
            return Err(bad_input(format!("{reason}: lower it, or use `lagbench predict`")));
        }
        let prefix = options.prefix()?;
        let redis = options.own_redis()?;
        let broker = match (options.broker(&say)?, needs_real_kafka) {
            (Some(BrokerChoice::Embedded), Some(reason)) => return Err(refused_by_embedded(reason)),
            (Some(chosen), _) => chosen,
            (None, None) => BrokerChoice::Embedded,
            (None, Some(reason)) => {
                say(&format!("Using local Kafka, because {reason}"));
                BrokerChoice::Local
            }
        };
        check_options(scenario, options, &broker).map_err(bad_input)?;
        if let BrokerChoice::Own(connection) = &broker {
            check_clients(scenario, connection).map_err(bad_input)?;
        }

        let scratch = Scratch::new()?;
        check_disk(scenario, &scratch, matches!(broker, BrokerChoice::Local))?;
        let redis_round_trip = redis.as_ref().map(RedisAddress::round_trip).transpose()?;
        for (_, spec) in scenario.specs().filter(|_| options.agents == 0) {
            check_tools(&spec.design, &scenario.folder, redis.is_some())?;
        }
        for (_, spec) in scenario.specs() {
            effects::reach(&spec.design)?;
        }
        let (connection, local) = match broker {
            BrokerChoice::Embedded => (None, None),
            BrokerChoice::Own(connection) => (Some(connection), None),
            BrokerChoice::Local => {
                let jars = KafkaJars::find(&say, observer.interrupt())?;
                say("Starting Apache Kafka");
                let options = LocalKafkaOptions {
                    cluster: scenario.cluster(),
                    has_relays: scenario.cases.iter().any(|case| case.network.kafka.is_some()),
                    favours_start_time: scenario
                        .specs()
                        .all(|(case, spec)| purpose.ignores_speed(case, spec)),
                    ..LocalKafkaOptions::default()
                };
                let local = LocalKafka::start(&jars, &options, observer.interrupt())?;
                (Some(local.connection()), Some(local))
            }
        };
        let mut cluster = connection.map(Cluster::connect).transpose()?;
        if let Some(cluster) = &mut cluster {
            check_timeouts(scenario, &cluster.admin)?;
            check_strategies(scenario, cluster)?;
        }
        let round_trip = match &cluster {
            Some(cluster) => cluster.admin.round_trip,
            None => Admin::connect(&MockBroker::start("lagbench-probe", 1)?.connection())?.round_trip,
        };
        let mut servers = Servers {
            machines: Vec::new(),
            cluster,
            local,
            redis,
            prefix,
            scratch,
            round_trip,
            redis_round_trip,
        };
        match &mut servers.cluster {
            Some(cluster) if options.agents > 0 => match pool::connect_agents(cluster, options, observer) {
                Ok(agents) => servers.machines = agents,
                Err(error) => {
                    servers.close(Duration::ZERO, observer);
                    return Err(error.into());
                }
            },
            _ => servers.machines.push(Box::new(LocalMachine::new(options))),
        }
        Ok(servers)
    }

    pub fn kind(&self) -> BrokerKind {
        match (&self.cluster, &self.local) {
            (None, _) => BrokerKind::Embedded,
            (_, Some(_)) => BrokerKind::Local,
            _ => BrokerKind::External,
        }
    }

    /// Fails for a case that a search has come to, if it needs a better broker than this.
    pub fn check_case(&self, case: &Case) -> Result<(), Error> {
        let reason = mock_limits::case_needs_real_kafka(case).filter(|_| self.cluster.is_none());
        reason.map(refused_by_embedded).map_or(Ok(()), Err)
    }

    /// Exact for local Kafka. For the user's cluster, the minimum version that its supported requests imply.
    pub fn kafka_version(&self) -> Option<String> {
        let exact = self.local.as_ref().and_then(|local| local.version.clone());
        let implied = || self.cluster.as_ref()?.admin.release();
        exact.or_else(|| implied().map(|(major, minor)| format!("{major}.{minor} or later")))
    }

    /// Removes what is left on the user's cluster. A group stays until its killed members expire.
    pub fn close(mut self, timeout: Duration, observer: &dyn RunObserver) {
        self.machines.clear();
        let Some(cluster) = &mut self.cluster else { return };
        cluster.end_run();
        if self.local.is_some() {
            // A local broker's topics and groups are deleted with it.
            cluster.abandon();
            return;
        }
        if let Some(failure) = cluster.connection.renewal_failure() {
            observer.say(&format!("warning: the token for Kafka could not be renewed: {failure}"));
        }
        let mut failure = cluster.clean_up();
        if failure == Some(CleanupFailure::Members) {
            observer.say("Waiting for the last group members to expire, so that their groups can be removed");
        }
        let deadline = clock::machine() + clock::nanos(timeout);
        while failure.is_some_and(CleanupFailure::is_transient) && clock::machine() < deadline {
            std::thread::sleep(Duration::from_millis(500));
            failure = cluster.clean_up();
        }
        if let Some(failure) = failure {
            observer.say(&left_behind(failure, cluster));
        }
    }
}

fn refused_by_embedded(reason: String) -> Error {
    bad_input(format!("the embedded broker cannot serve this: {reason}. Use --kafka local"))
}

fn left_behind(failure: CleanupFailure, cluster: &mut Cluster) -> String {
    let cause = match failure {
        CleanupFailure::Silence => format!("Kafka at {} does not answer", cluster.connection.brokers),
        CleanupFailure::Members => "some group members have not expired yet".to_owned(),
        CleanupFailure::Denied(code) | CleanupFailure::Failed(code) => format!("the cluster answers {code}"),
    };
    let (topics, groups) = cluster.abandon();
    let lists: Vec<String> = [("topics", topics), ("groups", groups)]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(kind, names)| format!("{kind} {}", names.join(", ")))
        .collect();
    format!("warning: {cause}, so these could not be removed; delete them by hand: {}", lists.join("; "))
}

fn check_options(scenario: &Scenario, options: &Options, broker: &BrokerChoice) -> Result<()> {
    let hits = |target| scenario.cases.iter().any(|case| case.hits(target));
    let (own_kafka, own_redis) = (matches!(broker, BrokerChoice::Own(_)), options.redis.is_some());
    let designs = || scenario.specs().map(|(_, spec)| &spec.design);
    ensure!(
        !(own_kafka && hits(Target::Broker)),
        "a fault may hit only a broker that lagbench started: use --kafka local"
    );
    ensure!(
        !(own_redis && hits(Target::Redis)),
        "a fault may hit only a Redis that lagbench started: leave out --redis"
    );
    let any_case = |holds: fn(&Case) -> bool| scenario.cases.iter().any(holds);
    ensure!(
        !(own_kafka && any_case(Case::needs_proxy)),
        "a fault with `when`, `cut` or `evict` needs a broker that lagbench starts: use --kafka local"
    );
    ensure!(
        !(own_kafka && any_case(|case| case.network.kafka.is_some())),
        "`network.kafka` adds a round trip only to a broker that lagbench starts: use --kafka local, or remove it"
    );
    ensure!(
        !(own_redis && any_case(|case| case.network.redis.is_some())),
        "`network.redis` adds a round trip only to a Redis that lagbench starts: leave out --redis, or remove it"
    );
    let topic_name = any_case(|case| case.topic.name.is_some()).then_some("topic.name");
    let fixed_name_in = topic_name.or_else(|| designs().find_map(|design| design.needs().fixed_name_in));
    if let Some(key) = fixed_name_in.filter(|_| own_kafka) {
        bail!(
            "`{key}` has a fixed name, and on your cluster lagbench creates and removes only names that begin with \
             the trial's: use --kafka local, or have the service derive its names from {{LAGBENCH_TOPIC}}"
        );
    }
    ensure!(
        !own_kafka || scenario.cluster().is_unset(),
        "`cluster.brokers` sets up the brokers that lagbench starts: use --kafka local, or remove it"
    );
    let has_too_few_brokers = any_case(|case| case.replication() > case.cluster.brokers.0);
    ensure!(
        own_kafka || !has_too_few_brokers,
        "`topic.replication` needs that many brokers, and lagbench starts {}: pass --kafka HOST:PORT, lower it, or \
         for up to 3 replicas use --set cluster.brokers=3",
        if scenario.cluster().is_unset() { "one" } else { "three" }
    );
    let redis_settings = || designs().filter_map(|design| design.needs().redis);
    let tuned = redis_settings().any(|settings| settings != RedisSettings::default());
    ensure!(!(own_redis && tuned), "a consumer's `redis` table sets up a private Redis: leave out --redis");
    if options.agents > 0 {
        ensure!(
            !any_case(|case| case.dependency.is_some()),
            "[dependency] listens on loopback, where agents cannot reach it: leave out --agents, or call a server \
             of your own with `work.http`"
        );
        ensure!(own_kafka, "agents need a broker that they can all reach: pass --kafka HOST:PORT");
        ensure!(
            own_redis || redis_settings().next().is_none(),
            "agents need a Redis that they can all reach: pass --redis URL"
        );
        designs().try_for_each(|design| design.kind().check_for_agents())?;
        pool::check_name(&options.pool)?;
    }
    Ok(())
}

/// The scenario's client properties were checked alone, and may still conflict with those of `--kafka-config`.
fn check_clients(scenario: &Scenario, connection: &Connection) -> Result<()> {
    let shared = connection.tuning();
    let mut problems = Problems::default();
    for case in &scenario.cases {
        case.check_clients(&shared, &mut problems);
        if let Some(Problem { key, text }) = problems.0.first() {
            bail!("with the properties of --kafka-config, `{key}` {text}");
        }
    }
    Ok(())
}

fn check_disk(scenario: &Scenario, scratch: &Scratch, local_kafka: bool) -> Result<()> {
    let needed = scenario.specs().map(|(case, spec)| estimate::disk_bytes(case, spec, local_kafka)).max();
    let (needed, free) = (ByteSize(needed.unwrap_or(0)), ByteSize(scratch.free_bytes()?));
    ensure!(
        needed < free,
        "a trial needs about {needed} of disk, and {free} is free: send less, or point LAGBENCH_SCRATCH at a larger disk"
    );
    Ok(())
}

fn check_tools(design: &Design, folder: &Path, own_redis: bool) -> Result<()> {
    if design.needs().redis.is_some() && !own_redis {
        PrivateRedis::program()?;
    }
    design.kind().check_installed(folder).with_context(|| format!("consumer `{}`", design.name))?;
    design.work.http.iter().try_for_each(|http| http.reach())?;
    design.work.sql.iter().try_for_each(|sql| sql.reach())
}

/// A sweep may have thousands of cases, so each distinct set of a strategy's own settings is tried only once.
fn check_strategies(scenario: &Scenario, cluster: &mut Cluster) -> Result<()> {
    let mut checked = BTreeSet::new();
    for (_, spec) in scenario.specs() {
        if checked.insert(serde_json::to_string(&spec.design.strategy)?) {
            spec.design.kind().check_broker(&spec.design, cluster)?;
        }
    }
    Ok(())
}

/// A broker that does not show its limits rejects the timeout when the instance joins.
fn check_timeouts(scenario: &Scenario, admin: &Admin) -> Result<()> {
    let limit = |name| admin.broker_number(name);
    let (least, most) = (limit("group.min.session.timeout.ms"), limit("group.max.session.timeout.ms"));
    let (least, most) = (least.unwrap_or(0), most.unwrap_or(u64::MAX));
    for (_, spec) in scenario.specs() {
        let session =
            spec.design.client_properties(0).get("session.timeout.ms").and_then(|millis| millis.parse().ok());
        ensure!(
            session.is_none_or(|millis| (least..=most).contains(&millis)),
            "the broker rejects the session timeout of `{}`: choose a `timeout` from {least}ms to {most}ms, or use --kafka local",
            spec.design.name
        );
    }
    Ok(())
}
