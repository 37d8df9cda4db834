//! One iteration is one audited drain of a backlog, timed from the first fetch to the last finished
//! work. `LAGBENCH_KAFKA=HOST:PORT` puts a real broker in place of the embedded one.

use std::path::Path;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use lagbench::{Options, Scenario, Status, Summary};

/// Scenario, consumer and backlog. A slow sink gets a short backlog, which is still many times
/// what the kernel buffers.
const DRAINS: [(&str, &str, u64); 12] = [
    ("drain", "inline", 400),
    ("drain", "early-heartbeat", 400),
    ("drain", "keep-alive", 400),
    ("drain", "offload", 400),
    ("drain", "parallel", 4000),
    ("drain", "batch", 4000),
    ("logging", "slow-terminal", 1500),
    ("logging", "slow-terminal-1-in-10k", 30_000),
    ("logging", "file", 30_000),
    ("logging", "file-buffered", 30_000),
    ("logging", "fsync", 1500),
    ("logging", "fsync-buffered", 30_000),
];

/// The embedded broker has no share groups, so `drain` has none. On real Kafka, one takes the place of `parallel`.
const SHARE: (&str, &str, u64) = ("drain", "share", 4000);
const AS_SHARE_GROUP: [&str; 4] = [
    "load.kafka.batch.num.messages=10",
    "consumer.parallel.concurrency=16",
    "consumer.parallel.poll_records=10",
    "consumer.parallel.strategy=share",
];

fn drain(scenario: &Scenario, options: &Options) -> Summary {
    let run = lagbench::run(scenario, options).unwrap_or_else(|error| panic!("{error}"));
    let summary = run.summaries().next().expect("one trial").clone();
    assert_eq!((summary.status, summary.done, summary.duplicates), (Status::Ok, summary.sent, Some(0)));
    summary
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut options = Options::new(env!("CARGO_BIN_EXE_lagbench"));
    options.kafka = std::env::var("LAGBENCH_KAFKA").ok();
    let broker = options
        .kafka
        .as_deref()
        .map_or("embedded", |kafka| if kafka.contains(':') { "external" } else { kafka });
    let brief = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(1));
    let mut criterion = brief.measurement_time(Duration::from_secs(6)).configure_from_args();
    let mut rows = Vec::new();
    for (name, consumer, backlog) in DRAINS.into_iter().chain((broker != "embedded").then_some(SHARE)) {
        let mut overrides = vec![format!("load.backlog={backlog}"), "load.drain=60s".to_owned()];
        if consumer == SHARE.1 {
            overrides.extend(AS_SHARE_GROUP.map(str::to_owned));
        }
        let scenario = Scenario::load(name, &overrides)?.only(&[consumer.to_owned()])?;
        let mut rates = Vec::new();
        let mut group = criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(backlog));
        group.bench_function(BenchmarkId::new(consumer, broker), |bencher| {
            bencher.iter_custom(|iterations| {
                let summaries = (0..iterations).map(|_| drain(&scenario, &options));
                let timed = summaries.inspect(|summary| rates.extend(summary.done_per_s));
                timed.map(|summary| Duration::from_secs_f64(summary.window_s.expect("it finished"))).sum()
            });
        });
        group.finish();
        rates.sort_by(f64::total_cmp);
        if let (Some(least), Some(most)) = (rates.first(), rates.last()) {
            rows.push((
                name,
                consumer,
                broker,
                backlog,
                rates.len(),
                rates[rates.len() / 2].round(),
                least.round(),
                most.round(),
            ));
        }
    }
    criterion.final_summary();

    if !rows.is_empty() {
        let time =
            humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string().replace(':', "");
        // Cargo runs a benchmark in the root of its checkout.
        let folder = Path::new("results");
        std::fs::create_dir_all(folder)?;
        let mut writer = csv::Writer::from_path(folder.join(format!("bench-{time}.csv")))?;
        writer.write_record([
            "scenario",
            "consumer",
            "broker",
            "messages",
            "drains",
            "done_per_s",
            "min_per_s",
            "max_per_s",
        ])?;
        rows.into_iter().try_for_each(|row| writer.serialize(row))?;
    }
    Ok(())
}
