//! What one trial has on the servers: its topics, groups and queues, from creation to removal.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;

use super::{owed, topics};
use crate::analysis::{BrokerKind, FinalBrokerState};
use crate::consumer::{QueueInspector, Role, Setup, TopicQuery, TrialLifecycle};
use crate::dependency::{Dependency, DependencyTask};
use crate::journal::event::Counters;
use crate::kafka::{self, Connection, GroupOffsets, MockBroker, NewTopic};
use crate::load::Traffic;
use crate::run::effects::EffectObserver;
use crate::run::machine::ServerAccess;
use crate::run::workload::{self, Workload};
use crate::run::{RunObserver, Servers, TrialPlan};
use crate::scenario::{Case, Outage};
use crate::servers::{Network, PrivateRedis, RedisAddress};

/// How long a local broker may take to serve again after a fault.
const LOCAL_BROKER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the user's cluster may take: enough to replace a dead leader, which takes 9 s by default.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(15);

/// One trial's topics, groups, Redis and observers.
pub struct TrialResources {
    pub setup: Setup,
    pub traffic: Traffic,
    pub kafka: Connection,
    pub redis: Option<RedisAddress>,
    pub private_redis: Option<PrivateRedis>,
    /// The trial's own topic, and then each relay's, in the order that a message passes them.
    pub offsets: Arc<Vec<(Role, GroupOffsets)>>,
    /// The replication factor of the trial's own topic, as the broker reports it.
    pub replication: Option<usize>,
    pub warnings: Vec<String>,
    /// Set for a service that is observed by its effects.
    pub effects: Option<EffectObserver>,
    /// The scenario's `[dependency]`, if this consumer is given it.
    pub dependency: Option<Dependency>,
    embedded: Option<MockBroker>,
}

impl TrialResources {
    pub fn new(plan: TrialPlan<'_>) -> TrialResources {
        let (setup, traffic) = workload::draw(plan);
        let (kafka, offsets, warnings) = Default::default();
        TrialResources {
            setup,
            traffic,
            kafka,
            redis: None,
            private_redis: None,
            offsets,
            warnings,
            replication: None,
            effects: None,
            dependency: plan.case.dependency_of(&plan.spec.design).cloned(),
            embedded: None,
        }
    }

    /// Returns the steps of the trial that depend on its kind of consumer.
    pub fn create(
        &mut self,
        servers: &mut Servers,
        plan: TrialPlan<'_>,
        interrupt: &AtomicBool,
    ) -> Result<Box<dyn TrialLifecycle>> {
        self.setup.name.insert_str(0, &servers.prefix.to_string());
        let design = &plan.spec.design;
        let topics = topics::of(&self.setup, plan.case);
        if let Some(cluster) = &mut servers.cluster {
            self.kafka = cluster.connection.clone();
            for (_, topic) in &topics {
                cluster.create_trial_topic(topic)?;
                // A local broker's groups are deleted with it, so they need no clean-up.
                if servers.local.is_none() {
                    cluster.expect_group(&topic.name);
                }
            }
            topics::output(&self.setup, plan.case)
                .iter()
                .try_for_each(|topic| cluster.create_trial_topic(topic))?;
            if design.expiry.is_some() && servers.local.is_none() && topics::broker_stamps(plan.case) {
                self.warnings.push(
                    "Under LogAppendTime, `expiry` reads the broker's clock against the consumer's: any difference between them is added to each age.".to_owned(),
                );
            }
        } else {
            let embedded = MockBroker::start(&self.setup.name, self.setup.partitions)?;
            self.replication = Some(1);
            self.kafka = self.embedded.insert(embedded).connection();
        }
        let lifecycle = design.kind().set_up(&self.setup, servers.cluster.as_mut(), &mut self.warnings)?;
        let start = |(role, topic): &(Role, NewTopic)| {
            let offsets = match role {
                Role::Instance => design.kind().watch_offsets(&self.setup, &self.kafka),
                _ => GroupOffsets::start(&self.kafka, &topic.name, topic.partitions),
            };
            Ok((*role, offsets?))
        };
        self.offsets = Arc::new(topics.iter().map(start).collect::<Result<_>>()?);
        if let Some(cluster) = &servers.cluster {
            self.replication = cluster.admin.replication(&self.setup.name);
            self.setup.idempotent_load =
                cluster.admin.broker_count() > 1 && kafka::allows_idempotence(&self.kafka.properties);
        }

        self.redis =
            servers.redis.clone().filter(|_| design.kind().job_queues(self.setup.partitions).is_some());
        if let (Some(settings), None) = (design.needs().redis, &self.redis) {
            let address = &self.private_redis.insert(PrivateRedis::start(&settings)?).address;
            if plan.case.network.redis.is_none() {
                servers.redis_round_trip = Some(address.round_trip()?);
            }
            self.redis = Some(address.clone());
        }
        self.effects = EffectObserver::start(
            &self.setup,
            &self.traffic,
            &self.kafka,
            servers.scratch.path(),
            interrupt,
        )?;
        design.work.sql.iter().try_for_each(|sql| sql.set_up(interrupt))?;
        Ok(lifecycle)
    }

    /// How the trial's processes reach the servers. lagbench's own observers always go direct.
    pub fn access(&mut self, servers: &Servers, network: Network) -> Result<ServerAccess> {
        let far_kafka = servers.local.as_ref().zip(network.kafka);
        let far_redis = self.private_redis.as_mut().zip(network.redis);
        let far_redis = far_redis.map(|(redis, round_trip)| redis.far_address(round_trip)).transpose()?;
        Ok(ServerAccess {
            kafka: self.kafka.clone(),
            far_kafka: far_kafka.and_then(|(kafka, round_trip)| kafka.far_connection(round_trip)),
            redis: far_redis.or_else(|| self.redis.clone()),
            leave: servers.kind() == BrokerKind::External,
        })
    }

    pub fn dependency_task(&self, case: &Case) -> Option<DependencyTask> {
        let settings = self.dependency.clone()?;
        Some(DependencyTask {
            samples: settings.samples.to_vec(),
            settings,
            outages: case.outages(Outage::Dependency),
            request_log: self.effects.as_ref().and_then(EffectObserver::request_log),
        })
    }

    pub fn workload(&self) -> Workload<'_> {
        Workload::new(&self.setup, &self.traffic, self.dependency.as_ref())
    }

    pub fn queues(&self) -> Option<QueueInspector> {
        let layout = self.setup.design.kind().job_queues(self.setup.partitions)?;
        Some(QueueInspector::new(layout, &self.setup.name, self.redis.as_ref()?))
    }

    /// Asks the servers where the unfinished messages are.
    pub fn final_state(
        &mut self,
        servers: &mut Servers,
        lifecycle: &dyn TrialLifecycle,
        totals: &Counters,
        observer: &dyn RunObserver,
    ) -> Result<FinalBrokerState> {
        servers.local.iter_mut().try_for_each(|local| local.restore())?;
        self.private_redis.iter_mut().try_for_each(PrivateRedis::restore)?;
        let mut found = FinalBrokerState::default();
        for (role, offsets) in self.offsets.iter() {
            let topic = TopicQuery {
                name: self.setup.topic(*role),
                offsets,
                kafka: &self.kafka,
                timeout: if servers.local.is_some() { LOCAL_BROKER_TIMEOUT } else { CLUSTER_TIMEOUT },
                is_interrupted: &|| observer.is_interrupted(),
                show_status: &|line| observer.status(&|| line.clone()),
            };
            match role {
                Role::Retry(_) => owed::in_retry_topic(&topic, &mut found)?,
                Role::DeadLetters => owed::in_dead_letter_topic(&topic, &mut found)?,
                _ => lifecycle.find_owed(&topic, totals, &mut found)?,
            }
        }
        if let Some(mut queues) = self.queues() {
            owed::in_queues(&mut queues, &mut found)?;
        }
        Ok(found)
    }

    pub fn remove(mut self, servers: &mut Servers, observer: &dyn RunObserver) {
        self.effects = None;
        if let Some(cluster) = &mut servers.cluster {
            // Whatever cannot be removed now is retried when the run ends, and reported if it still fails.
            cluster.clean_up();
        }
        if let Err(error) = self.remove_redis_keys() {
            observer.say(&format!(
                "warning: the Redis keys {}:* could not be removed ({error}); delete them by hand",
                self.setup.name
            ));
        }
    }

    fn remove_redis_keys(&mut self) -> Result<()> {
        match self.redis.take() {
            Some(redis) if self.private_redis.is_none() => Ok(redis.remove(&self.setup.name)?),
            _ => Ok(()),
        }
    }
}

/// Cleans up after a panic. The topics and groups are removed when the `Cluster` is dropped.
impl Drop for TrialResources {
    fn drop(&mut self) {
        self.remove_redis_keys().ok();
    }
}
