//! `capture`: its flags, and its steps from the plan to the saved files.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::progress::ConsoleObserver;
use super::{EXIT_INTERRUPTED, bad_input, print};
use crate::base::text;
use crate::base::units::Span;
use crate::capture::{
    self, CaptureEnding, CaptureFolder, CapturePlan, CaptureRequest, CaptureWindow, GroupWatcher, ReadLimit,
};
use crate::kafka::Connection;
use crate::report::{self, terminal::Detail};
use crate::run::{BrokerChoice, Options, RunObserver};

/// The arguments of `lagbench capture`.
#[derive(Args)]
pub struct CaptureArgs {
    /// The topic to record
    #[arg(value_parser = capture::topic_name)]
    topic: String,
    /// Your cluster [default: bootstrap.servers in --kafka-config]
    #[arg(long, value_name = "HOST:PORT,..")]
    kafka: Option<String>,
    /// Client properties for your cluster, in Java's or librdkafka's format
    #[arg(long, value_name = "FILE")]
    kafka_config: Option<PathBuf>,
    /// A program that prints an OAUTHBEARER token, as for MSK IAM. It is run without a shell
    #[arg(long, value_name = "CMD")]
    kafka_token_command: Option<String>,
    /// How far back to start, such as 15m or 2d [default: 1h]
    #[arg(long, value_name = "LENGTH", conflicts_with = "from")]
    last: Option<String>,
    /// When to start: 2026-03-01T09:00:00Z, "yesterday 09:00 +02:00", "2h ago", or Unix time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// When to end [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// Measure this consumer group from outside, and make it the scenario's consumer `today`
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// The time that your service takes for a message, such as 55ms [default: what --group measures, or a guess]
    #[arg(long, value_name = "TIME", value_parser = work_time)]
    work: Option<Span>,
    /// Also save keys, values and headers, byte for byte
    #[arg(long)]
    payloads: bool,
    /// Read no faster than this, in records (5000/s) or bytes (10MB/s)
    #[arg(long, value_name = "RATE", value_parser = ReadLimit::parse)]
    max_rate: Option<ReadLimit>,
    /// If the window has more records than this, read a sample of about this size, and count the rest by offsets
    #[arg(long, value_name = "N", default_value = "10_000_000", value_parser = record_count)]
    sample_above: u64,
    /// Where to save traffic.jsonl and scenario.toml [default: captures/TOPIC-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn record_count(text: &str) -> Result<u64, &'static str> {
    let count = text.trim().replace(['_', ','], "").parse().ok();
    count
        .filter(|count| (1000..=1_000_000_000).contains(count))
        .ok_or("write a number from 1000 to 1_000_000_000")
}

fn work_time(text: &str) -> Result<Span, &'static str> {
    text::normalized(text).parse().map_err(|_| "write a time with its unit, such as 55ms, of at most 24h")
}

impl CaptureArgs {
    fn request(&self) -> Result<CaptureRequest> {
        let now = chrono::Local::now();
        Ok(CaptureRequest {
            topic: self.topic.clone(),
            window: CaptureWindow::of_flags(
                self.last.as_deref(),
                self.from.as_deref(),
                self.to.as_deref(),
                &now,
            )?,
            group: self.group.clone(),
            payloads: self.payloads,
            limit: self.max_rate,
            sample_above: self.sample_above,
        })
    }

    fn connection(&self, console: &ConsoleObserver) -> Result<Connection> {
        let options = Options {
            kafka: self.kafka.clone(),
            kafka_config: self.kafka_config.clone(),
            kafka_token_command: self.kafka_token_command.clone(),
            ..Options::new(PathBuf::new())
        };
        match options.broker(&|note| console.say(note))? {
            Some(BrokerChoice::Own(connection)) => Ok(connection),
            _ => Err(bad_input(
                "capture reads your own cluster: pass --kafka HOST:PORT, or --kafka-config FILE",
            )),
        }
    }
}

pub fn capture(flags: &CaptureArgs) -> Result<u8> {
    let request = flags.request().map_err(bad_input)?;
    let console = ConsoleObserver::new(None, Detail::OneScreen)?;
    let (folder, file) =
        CaptureFolder::claim(flags.out.as_deref(), &request.topic, request.window.now, request.payloads)
            .map_err(bad_input)?;
    let plan = CapturePlan::make(flags.connection(&console)?, request, console.interrupt())?;
    let watch = flags.group.as_ref().map(|name| GroupWatcher::start(&plan, name)).transpose()?;
    if plan.offsets() > 0 {
        super::say(&report::capture::plan(&plan));
    }
    let show = |line: &str| console.status(&|| line.to_owned());
    let outcome = capture::capture(&plan, watch, file, console.interrupt(), &show);
    console.clear();
    let Some(capture) = outcome? else {
        console.say("Interrupted before any record was saved");
        return Ok(EXIT_INTERRUPTED);
    };

    let saved_in = folder.path.display().to_string();
    let scenario = folder.save(&report::capture::scenario(&capture, flags.work))?.display().to_string();
    print(report::capture::summary(&plan, &capture));
    let guess = match flags.work.is_none() && capture.work_time().is_none() {
        true => {
            "Its work time is a guess: put your service's time in `work.wait`, and remove `work.guessed`.\n"
        }
        false => "",
    };
    print(format!(
        "\nSaved the traffic and a scenario in {saved_in}.\n{guess}Next, predict or run its consumers:\n  lagbench predict {0}\n  lagbench run {0}\n",
        shell_words::quote(&scenario)
    ));
    match capture.ending {
        CaptureEnding::Failed(error) => Err(error),
        _ if console.is_interrupted() => Ok(EXIT_INTERRUPTED),
        _ => Ok(0),
    }
}
