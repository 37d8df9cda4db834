//! What a kind of consumer needs around it, and how it has its processes started.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::base::clock::Nanos;
use crate::consumer::{Design, Setup};
use crate::kafka::Connection;
use crate::servers::{RedisAddress, RedisSettings};

/// What a trial of one consumer needs from the scenario, the servers and the machine.
#[derive(Default)]
pub struct Needs {
    /// A Redis: the user's own, or else a private one with these settings.
    pub redis: Option<RedisSettings>,
    /// The scenario's `[dependency]`.
    pub dependency: Need,
    /// Why the embedded broker cannot serve the consumer. The text follows the consumer's name.
    pub real_kafka: Option<&'static str>,
    /// A topic for the consumer to write to, with this many partitions.
    pub output_partitions: Option<usize>,
    /// Message ids in headers, because the consumer cannot find them in lagbench's own payloads.
    pub id_headers: bool,
    /// A `load.id_field`, by which effects are matched to messages.
    pub id_field: bool,
    pub json_payloads: bool,
    /// The user's own program, which an agent runs only with `--allow-commands`.
    pub users_program: bool,
    /// To have its group and topics watched on the broker, because its processes do not report on them.
    pub broker_monitoring: bool,
    /// The input topic's name from `topic.name`. Other consumers always get a name that is unique to their trial.
    pub topic_name: bool,
    /// A broker of lagbench's own, because this key has a name that does not begin with the trial's.
    pub fixed_name_in: Option<&'static str>,
}

/// The further topics that a service's settings name.
#[derive(Default)]
pub struct DeclaredTopics {
    pub to_create: BTreeSet<String>,
    /// `None` if they are to be recognised by their names.
    pub dead_letters: Option<Vec<String>>,
}

/// Whether a consumer is given an optional part of the scenario.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Need {
    #[default]
    Never,
    IfPresent,
    Always,
}

impl Needs {
    /// The needs of lagbench's own handler.
    pub(super) fn of_handler(design: &Design) -> Needs {
        let dependency = if design.work.call.is_some() { Need::Always } else { Need::Never };
        let publishes = design.work.publish;
        Needs {
            dependency,
            json_payloads: design.work.parse,
            real_kafka: publishes
                .then_some("writes to an output topic, and the embedded broker has one topic"),
            output_partitions: publishes.then_some(1),
            ..Needs::default()
        }
    }
}

/// What a machine knows when it starts one instance.
pub struct LaunchContext<'a> {
    pub setup: &'a Setup,
    /// The instance's number, from 0.
    pub index: usize,
    pub kafka: &'a Connection,
    /// The file given with `--kafka-config`.
    pub kafka_config: Option<&'a Path>,
    pub redis: Option<&'a RedisAddress>,
    /// The scenario's folder.
    pub folder: &'a Path,
    /// The path, without an extension, of the files that belong to this process.
    pub files: &'a Path,
}

/// A command that runs in place of lagbench's own binary.
pub struct UserCommand {
    pub command: Command,
    /// Text that must not be saved with the command's output, each with its replacement.
    pub secrets: Vec<(String, String)>,
    /// The additional time that the process gets to finish its work after SIGTERM.
    pub extra_grace: Nanos,
}
