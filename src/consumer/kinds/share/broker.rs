//! Sets up a share group on the broker, and says why where the broker will not have it.

use anyhow::{Result, bail, ensure};

use crate::base::clock::{MILLISECOND, Nanos, SECOND};
use crate::base::scheduling::ShareGroup;
use crate::consumer::{Design, Setup};
use crate::kafka::{Admin, Cluster};

/// The first release in which share groups are complete.
const FIRST_RELEASE: (u32, u32) = (4, 2);
const STATE_TOPIC: &str = "__share_group_state";
const STOCK_HEARTBEAT: Nanos = 5 * SECOND;
const STOCK_SESSION: Nanos = 45 * SECOND;

/// The timeouts that the broker applies to a share group.
#[derive(Clone, Copy)]
pub struct ShareTimes {
    pub lock: Nanos,
    pub session: Nanos,
    /// The time until every member has heard of a new assignment.
    pub assigning: Nanos,
}

impl ShareTimes {
    /// The longest that a message can be unavailable to every live member.
    pub fn max_unavailable(self) -> Nanos {
        self.lock.max(self.session) + 2 * self.assigning
    }
}

/// A scenario key, with the Kafka group setting that it stands for.
struct GroupSetting {
    key: &'static str,
    /// The group's setting is `share.NAME`. The broker's default is `group.share.NAME`, and its limits are
    /// `group.share.min.NAME` and `group.share.max.NAME`.
    name: &'static str,
    value: u64,
    unit: &'static str,
}

/// Tries the settings on a group that no member joins, so that a run fails before its first trial.
pub fn check(cluster: &mut Cluster, design: &Design, group: ShareGroup) -> Result<()> {
    check_support(&cluster.admin, &design.name)?;
    let name = format!("{}check-{}", cluster.connection.prefix, uuid::Uuid::new_v4().simple());
    let outcome = set(cluster, &name, design, group);
    cluster.clean_up();
    outcome
}

fn check_support(admin: &Admin, consumer: &str) -> Result<()> {
    let (major, minor) = FIRST_RELEASE;
    ensure!(
        admin.release() >= Some(FIRST_RELEASE),
        "`{consumer}` needs share groups, which came with Kafka {major}.{minor}, and this broker is older. Upgrade it, \
         use --kafka local, or choose the other consumers with --only"
    );
    let copies = admin.broker_number("share.coordinator.state.topic.replication.factor").unwrap_or(1);
    ensure!(
        copies as usize <= admin.broker_count() || admin.partitions(STATE_TOPIC).is_ok(),
        "`{consumer}` needs share groups, whose state this cluster replicates {copies} times, on too few brokers. Lower \
         its share.coordinator.state.topic.replication.factor and .min.isr, or use --kafka local"
    );
    Ok(())
}

/// The settings last until the cluster is next cleaned up. A `timeout` that the broker refuses is only a warning.
pub fn configure(
    cluster: &mut Cluster,
    setup: &Setup,
    group: ShareGroup,
    warnings: &mut Vec<String>,
) -> Result<ShareTimes> {
    let Setup { name, design, .. } = setup;
    set(cluster, name, design, group)?;
    // A share group reads aborted records by default, whereas the other built-in consumers do not.
    if setup.awkward.has_aborted()
        && let Err(reason) =
            cluster.configure_group(name, "share.isolation.level", "read_committed".to_owned())
    {
        warnings.push(format!(
            "The broker refused `share.isolation.level = read_committed` for this group: {reason}"
        ));
    }
    let time = |admin: &Admin, name| Some(admin.broker_number(name)? as Nanos * MILLISECOND);
    let heartbeat = time(&cluster.admin, "group.share.heartbeat.interval.ms").unwrap_or(STOCK_HEARTBEAT);
    let between_assignments = time(&cluster.admin, "group.share.assignment.interval.ms").unwrap_or(0);
    let mut session = time(&cluster.admin, "group.share.session.timeout.ms").unwrap_or(STOCK_SESSION);
    if let Some(timeout) = design.timeout {
        match cluster.configure_group(name, "share.session.timeout.ms", timeout.0.as_millis().to_string()) {
            Ok(()) => session = timeout.nanos(),
            Err(_) => {
                warnings.push(format!(
                    "The broker owns the session and refused {timeout} for this group, so its own timeout of {}ms was \
                     in force.",
                    session / MILLISECOND
                ));
            }
        }
    }
    let assigning = heartbeat + heartbeat / 4 + between_assignments;
    Ok(ShareTimes { lock: group.lock.nanos(), session, assigning })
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
        GroupSetting { key: "lock", name: "record.lock.duration.ms", value: lock_ms, unit: "ms" },
        GroupSetting {
            key: "max_deliveries",
            name: "delivery.count.limit",
            value: group.max_deliveries,
            unit: "",
        },
        GroupSetting {
            key: "max_locks",
            name: "partition.max.record.locks",
            value: group.max_locks,
            unit: "",
        },
    ] {
        let outcome =
            cluster.configure_group(name, &format!("share.{}", setting.name), setting.value.to_string());
        if let Err(reason) = outcome {
            setting.check_refusal(&cluster.admin, &design.name, &reason)?;
        }
    }
    Ok(())
}

impl GroupSetting {
    /// Kafka 4.2 lets a group set only its lock. A refusal is harmless if the broker's default is the desired value.
    fn check_refusal(&self, admin: &Admin, consumer: &str, reason: &str) -> Result<()> {
        let GroupSetting { key, name, value, unit } = *self;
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
