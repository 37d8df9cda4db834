//! What one trial has on the servers: its topics, groups and queues, from making to removal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};

use crate::analysis::Aftermath;
use crate::clock::{self, Epoch};
use crate::consumer::{Queues, RedisUse, Role, Setup};
use crate::event::{ID_HEADER, MessageId};
use crate::kafka::{self, Connection, Offsets, Positions, Properties};
use crate::load::Traffic;
use crate::run::{Observer, Plan, Servers};
use crate::scenario::Action;
use crate::seed::Seed;
use crate::servers::{Embedded, PrivateRedis, RedisAddress};

/// What a group may set for itself under `group.protocol=consumer`.
const SESSION: &str = "consumer.session.timeout.ms";

pub struct TrialResources {
    pub setup: Setup,
    pub traffic: Traffic,
    pub kafka: Connection,
    pub redis: Option<RedisAddress>,
    pub private_redis: Option<PrivateRedis>,
    /// The trial's own topic, and then each relay's, in the order that a message passes them.
    pub offsets: Arc<Vec<(Role, Offsets)>>,
    pub warnings: Vec<String>,
    session_set: bool,
    embedded: Option<Embedded>,
}

impl TrialResources {
    pub fn new(Plan { scenario, case, spec, repeat, .. }: Plan<'_>) -> TrialResources {
        let seed = Seed::new(scenario.seed, repeat);
        let traffic = Traffic::new(&case.load, case.payloads.clone(), seed);
        let key = |index| {
            let mut key = Vec::new();
            traffic.write_key(index, &mut key);
            key
        };
        let outages = case.faults.iter().filter(|fault| fault.action() == Action::Outage);
        let setup = Setup {
            design: spec.design.clone(),
            seed,
            // `create` puts the servers' prefix before it.
            name: uuid::Uuid::new_v4().simple().to_string()[..12].to_owned(),
            partitions: case.partitions(),
            hold: case.load.backlog.0 > 0,
            headers: case.needs_headers(),
            poison_keys: (0..spec.design.work.poisoned_keys()).map(key).collect(),
            outages: outages
                .map(|fault| {
                    (fault.at.nanos(), fault.at.nanos() + fault.length().unwrap_or_default().nanos())
                })
                .collect(),
            samples: spec.samples.clone(),
            epoch: Epoch::now(),
        };
        let (kafka, offsets, warnings) = Default::default();
        TrialResources {
            setup,
            traffic,
            kafka,
            redis: None,
            private_redis: None,
            offsets,
            warnings,
            session_set: false,
            embedded: None,
        }
    }

    pub fn create(&mut self, servers: &mut Servers, plan: Plan<'_>) -> Result<()> {
        self.setup.name.insert_str(0, &servers.prefix.to_string());
        let (setup, design) = (&self.setup, &plan.spec.design);
        let topics: Vec<_> = [(Role::Instance, setup.partitions)]
            .into_iter()
            .chain(design.relays().into_iter().map(|role| (role, 1)))
            .collect();
        if let Some(cluster) = &mut servers.cluster {
            self.kafka = cluster.connection.clone();
            for (role, partitions) in &topics {
                let name = setup.topic(*role);
                let settings =
                    if *role == Role::Instance { &plan.case.topic.kafka } else { &Properties::new() };
                cluster.admin.create_topic(&name, *partitions, settings)?;
                cluster.topics.push(name.clone());
                cluster.groups.push(name);
            }
            if let Some(timeout) = design.timeout.filter(|_| design.has_broker_session()) {
                self.session_set = cluster
                    .admin
                    .configure_group(&setup.name, &[(SESSION, Some(timeout.0.as_millis().to_string()))]);
                if !self.session_set {
                    let in_force = cluster.admin.broker_setting("group.consumer.session.timeout.ms");
                    self.warnings.push(format!(
                        "The broker owns the session and refused {timeout} for this group, so its own timeout{} was in force. `timeout` limited only the time between polls.",
                        in_force.map(|millis| format!(" of {millis}ms")).unwrap_or_default()
                    ));
                }
            }
        } else {
            self.kafka = self.embedded.insert(Embedded::start(&setup.name, setup.partitions)?).connection();
        }
        let start = |(role, partitions): (Role, usize)| {
            Ok((role, Offsets::start(&self.kafka, &setup.topic(role), &setup.topic(role), partitions)?))
        };
        self.offsets = Arc::new(topics.into_iter().map(start).collect::<Result<_>>()?);

        self.redis = servers.redis.clone().filter(|_| design.redis() != RedisUse::Never);
        if let (RedisUse::Always(settings), None) = (design.redis(), &self.redis) {
            let address = &self.private_redis.insert(PrivateRedis::start(&settings)?).address;
            servers.redis_round_trip = Some(address.round_trip()?);
            self.redis = Some(address.clone());
        }
        design.work.sql.iter().try_for_each(|sql| sql.reach(true))
    }

    pub fn queues(&self) -> Option<Queues> {
        self.redis.as_ref().map(|address| Queues::new(&self.setup, address))
    }

    /// Asks the servers where the unfinished messages are. Also gives the records in the topic.
    pub fn aftermath(&mut self, servers: &mut Servers) -> Result<(Aftermath, u64)> {
        servers.local.iter_mut().try_for_each(|local| local.restore())?;
        self.private_redis.iter_mut().try_for_each(PrivateRedis::restore)?;
        let (mut found, mut records) = (Aftermath::default(), 0);
        for (role, offsets) in self.offsets.iter() {
            let ask = || offsets.positions(Duration::from_secs(3)).ok();
            let Positions { committed, ends } =
                clock::poll(Duration::from_secs(60), Duration::from_millis(100), ask)
                    .context("the broker stopped answering, so the trial cannot be audited")?;
            let (from, into) = match role {
                Role::Retry(_) => (committed, &mut found.queued),
                Role::DeadLetters => (vec![0], &mut found.dead),
                _ => {
                    (found.committed, found.starts, records) =
                        (committed, offsets.starts()?, ends.iter().sum::<i64>() as u64);
                    continue;
                }
            };
            kafka::read_back(&self.kafka, &self.setup.topic(*role), &from, &ends, |message| {
                into.extend(id_of(message))
            })?;
        }
        if let Some(mut queues) = self.queues() {
            queues
                .queued(|id| found.queued.push(id))
                .context("Redis stopped answering, so the trial cannot be audited")?;
            queues.dead(|id| found.dead.push(id))?;
        }
        Ok((found, records))
    }

    pub fn remove(self, servers: &mut Servers, observer: &dyn Observer) {
        let name = &self.setup.name;
        if let Some(cluster) = &mut servers.cluster {
            if self.session_set {
                cluster.admin.configure_group(name, &[(SESSION, None)]);
            }
            // A local broker's groups go with it, and asking again for each would only cost time.
            cluster.groups.retain(|_| servers.local.is_none());
            cluster.tidy();
        }
        if let Some(Err(error)) =
            self.redis.as_ref().filter(|_| self.private_redis.is_none()).map(|redis| redis.remove(name))
        {
            observer.say(&format!(
                "warning: the Redis keys {name}:* could not be removed ({error}); delete them by hand"
            ));
        }
    }
}

fn id_of(message: &BorrowedMessage<'_>) -> Option<MessageId> {
    let header = message.headers()?.iter().find(|header| header.key.as_bytes() == ID_HEADER.to_bytes())?;
    str::from_utf8(header.value?).ok()?.parse().ok()
}
