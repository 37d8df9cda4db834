//! Sets up a share group on the broker, and says why where the broker will not have it.

use anyhow::{Result, bail, ensure};

use crate::base::clock::{MILLISECOND, Nanos, SECOND};
use crate::base::scheduling::ShareGroup;
use crate::consumer::Design;
use crate::kafka::{Admin, Cluster};
use crate::scenario::Scenario;

/// The first release in which share groups are complete.
const FIRST_RELEASE: (u32, u32) = (4, 2);
const STATE_TOPIC: &str = "__share_group_state";
const STOCK_HEARTBEAT: Nanos = 5 * SECOND;
const STOCK_SESSION: Nanos = 45 * SECOND;

/// How long things take in a group, as its broker has them.
#[derive(Clone, Copy)]
pub struct ShareTimes {
    pub lock: Nanos,
    pub session: Nanos,
    /// Until every member has heard of a new assignment.
    pub assigning: Nanos,
}

impl ShareTimes {
    /// For so long a message may be out of every live member's reach.
    pub fn longest_out_of_reach(self) -> Nanos {
        self.lock.max(self.session) + 2 * self.assigning
    }
}

/// A scenario's key, as a group sets it and as a broker bounds it.
struct Setting {
    key: &'static str,
    /// After `share.` for a group. After `group.share.` for the broker's default, and with `min.` or `max.` for its bounds.
    name: &'static str,
    value: u64,
    unit: &'static str,
}

/// Tries each consumer's settings on a group that no member joins, so that no trial fails late.
pub fn check(scenario: &Scenario, cluster: &mut Cluster) -> Result<()> {
    let mut tried = Vec::new();
    for (_, spec) in scenario.specs() {
        let Some(group) = spec.design.share_group().filter(|group| !tried.contains(group)) else { continue };
        if tried.is_empty() {
            check_broker(&cluster.admin, &spec.design.name)?;
        }
        tried.push(group);
        let name = format!("{}check-{}", cluster.connection.prefix, uuid::Uuid::new_v4().simple());
        let outcome = set(cluster, &name, &spec.design, group);
        cluster.clean_up();
        outcome?;
    }
    Ok(())
}

fn check_broker(admin: &Admin, consumer: &str) -> Result<()> {
    let (major, minor) = FIRST_RELEASE;
    ensure!(
        admin.release() >= Some(FIRST_RELEASE),
        "`{consumer}` needs share groups, which came with Kafka {major}.{minor}, and this broker is older. Upgrade it, \
         use --kafka local, or choose the other consumers with --only"
    );
    let copies = admin.broker_number("share.coordinator.state.topic.replication.factor").unwrap_or(1);
    ensure!(
        copies as usize <= admin.broker_count() || admin.partitions(STATE_TOPIC).is_ok(),
        "`{consumer}` needs share groups, whose state this cluster wants on {copies} brokers, more than it has. Lower \
         its share.coordinator.state.topic.replication.factor and .min.isr, or use --kafka local"
    );
    Ok(())
}

/// Until the cluster is next tidied. Also returns a note on a `timeout` that the broker refused.
pub fn configure(
    cluster: &mut Cluster,
    name: &str,
    design: &Design,
    group: ShareGroup,
) -> Result<(ShareTimes, Option<String>)> {
    set(cluster, name, design, group)?;
    let time = |admin: &Admin, name| Some(admin.broker_number(name)? as Nanos * MILLISECOND);
    let heartbeat = time(&cluster.admin, "group.share.heartbeat.interval.ms").unwrap_or(STOCK_HEARTBEAT);
    let between_assignments = time(&cluster.admin, "group.share.assignment.interval.ms").unwrap_or(0);
    let mut session = time(&cluster.admin, "group.share.session.timeout.ms").unwrap_or(STOCK_SESSION);
    let mut note = None;
    if let Some(timeout) = design.timeout {
        match cluster.configure_group(name, "share.session.timeout.ms", timeout.0.as_millis().to_string()) {
            Ok(()) => session = timeout.nanos(),
            Err(_) => {
                note = Some(format!(
                    "The broker owns the session and refused {timeout} for this group, so its own timeout of {}ms was \
                     in force.",
                    session / MILLISECOND
                ));
            }
        }
    }
    let assigning = heartbeat + heartbeat / 4 + between_assignments;
    Ok((ShareTimes { lock: group.lock.nanos(), session, assigning }, note))
}

fn set(cluster: &mut Cluster, name: &str, design: &Design, group: ShareGroup) -> Result<()> {
    if let Err(reason) = cluster.configure_group(name, "share.auto.offset.reset", "earliest".to_owned()) {
        bail!(
            "`{}` must set up its share group, and the broker refuses: {reason}. Allow AlterConfigs on groups that \
             start with `{}`, or use --kafka local",
            design.name,
            cluster.connection.prefix
        );
    }
    let lock_ms = group.lock.0.as_millis() as u64;
    for setting in [
        Setting { key: "lock", name: "record.lock.duration.ms", value: lock_ms, unit: "ms" },
        Setting {
            key: "max_deliveries",
            name: "delivery.count.limit",
            value: group.max_deliveries,
            unit: "",
        },
        Setting { key: "max_locks", name: "partition.max.record.locks", value: group.max_locks, unit: "" },
    ] {
        let outcome =
            cluster.configure_group(name, &format!("share.{}", setting.name), setting.value.to_string());
        if let Err(reason) = outcome {
            setting.excuse(&cluster.admin, &design.name, &reason)?;
        }
    }
    Ok(())
}

impl Setting {
    /// Kafka 4.2 lets a group set only its lock. That does no harm where the broker's own value is the one asked for.
    fn excuse(&self, admin: &Admin, consumer: &str, reason: &str) -> Result<()> {
        let Setting { key, name, value, unit } = *self;
        let [own, least, most] =
            ["", "min.", "max."].map(|bound| admin.broker_number(&format!("group.share.{bound}{name}")));
        let remedy = match (own, least.zip(most)) {
            (Some(own), _) if own == value => return Ok(()),
            (_, Some((least, most))) if !(least..=most).contains(&value) => {
                let bound = if value < least { "min" } else { "max" };
                format!(
                    "Choose from {least}{unit} to {most}{unit}, change the broker's group.share.{bound}.{name}"
                )
            }
            (Some(own), _) => format!("It says: {reason}. Choose its own {own}{unit}"),
            (None, _) => format!("It says: {reason}. Choose another"),
        };
        bail!("the broker refuses `{key}` = {value}{unit} for `{consumer}`. {remedy}, or use --kafka local")
    }
}
