//! How the user's own program differs from a built-in consumer: lagbench starts it, and sees it only from outside.

use std::path::Path;

use anyhow::{Result, bail};

use super::trial::ProgramTrial;
use super::{External, launch, names};
use crate::analysis::{BrokerKind, Caveat, DoneAt, Trial};
use crate::base::clock::Nanos;
use crate::base::text;
use crate::base::units::Problems;
use crate::consumer::kinds::queues::ANY_UNFINISHED;
use crate::consumer::kinds::{
    ConsumerKind, DeclaredTopics, LaunchContext, Need, Needs, QueueLayout, RemovalDelays, TrialLifecycle,
    UserCommand,
};
use crate::consumer::{Design, Observe, Role, Setup};
use crate::journal::event::{Counter, Counters};
use crate::kafka::{Cluster, Connection};
use crate::servers::RedisSettings;

impl ConsumerKind for External {
    fn needs(&self, design: &Design) -> Needs {
        let calls_dependency = design.observe() == Observe::Calls || self.mentions("LAGBENCH_DEPENDENCY_URL");
        Needs {
            redis: (self.uses_redis || self.mentions("LAGBENCH_REDIS")).then(RedisSettings::default),
            dependency: if calls_dependency { Need::Always } else { Need::IfPresent },
            real_kafka: Some("is your own program, whose client the embedded broker would slow"),
            output_partitions: self.has_output_topic(design).then(|| design.output.partitions()),
            id_headers: true,
            id_field: design.effects().is_some(),
            json_payloads: false,
            users_program: true,
            broker_monitoring: true,
            topic_name: true,
            fixed_name_in: names::fixed_name_key(self),
        }
    }

    /// A program may have any kind of effect.
    fn check_observe(&self, _: &Design, _: &mut Problems) {}

    fn periodic_commit_interval(&self, _: &Design) -> Option<Nanos> {
        None
    }

    fn max_handling_time(&self, _: &Design, _: Nanos) -> Option<Nanos> {
        None
    }

    fn launch(&self, context: &LaunchContext<'_>) -> Result<Option<UserCommand>> {
        launch::command(self, context).map(Some)
    }

    /// Usually the broker shows sooner that the program has joined.
    fn has_joined(&self, _: &Design, _: Role, counters: &Counters, waited: Nanos) -> bool {
        counters[Counter::Settled] > 0 || waited > self.join_within.nanos()
    }

    /// The program's session timeout is unknown, so its member may be removed at any time.
    fn removal_delays(&self, _: &Design) -> Option<RemovalDelays> {
        Some(RemovalDelays::default())
    }

    fn session_timeout(&self, _: &Design) -> Option<Nanos> {
        None
    }

    fn accepts_work_outage(&self) -> bool {
        false
    }

    fn check_installed(&self, folder: &Path) -> Result<()> {
        launch::find_program(self, folder).map(drop)
    }

    fn check_for_agents(&self) -> Result<()> {
        let Some(name) = self.env.likely_secret() else { return Ok(()) };
        bail!(
            "`env.{}` looks like a secret, and `env` reaches the agents through a topic: take it out, and set it in \
             each agent's environment, which the program inherits",
            text::excerpt(name)
        )
    }

    fn fixed_group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    fn declared_topics(&self, setup: &Setup) -> DeclaredTopics {
        names::declared_topics(self, setup)
    }

    fn set_up(
        &self,
        setup: &Setup,
        _: Option<&mut Cluster>,
        _: &mut Vec<String>,
    ) -> Result<Box<dyn TrialLifecycle>> {
        Ok(Box::new(ProgramTrial::new(setup.design.observe(), self.join_within.nanos())))
    }

    /// A program that is given a Redis may keep its jobs in this queue, with any of BullMQ's features.
    fn job_queues(&self, _: usize) -> Option<QueueLayout> {
        Some(QueueLayout { names: vec!["jobs".to_owned()], unfinished: ANY_UNFINISHED })
    }

    fn done_at(&self, _: &Design) -> DoneAt {
        DoneAt::Effect
    }

    /// A program need not report retries or evictions, so a count of zero means "unknown". One that reports its
    /// rebalances is taken to report its evictions too.
    fn add_measurements(&self, _: &Setup, _: &Connection, _: &Counters, trial: &mut Trial) {
        let summary = &mut trial.summary;
        summary.failed_redeliveries = summary.failed_redeliveries.filter(|count| *count > 0);
        summary.retries = summary.retries.filter(|count| *count > 0);
        summary.evictions = summary.evictions.filter(|count| *count > 0 || summary.rebalances.is_some());
    }

    fn caveats(&self, _: &Design, _: BrokerKind) -> Vec<Caveat> {
        Vec::new()
    }
}
