//! `check`, `list` and `new`: the commands that start nothing.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::bad_input;
use crate::base::clock::{MILLISECOND, Nanos};
use crate::base::text::unquoted;
use crate::base::units::{figure, grouped, time_figure};
use crate::base::wait::Wait;
use crate::load::{PayloadFormat, Payloads};
use crate::report::terminal::{self, wrap};
use crate::run::{self, DurationEstimate};
use crate::scenario::{Case, SHIPPED, Scenario, shipped};

/// `check` shows this many swept combinations and items of a list, so that it stays readable.
const MAX_CASES: usize = 4;
const MAX_ITEMS: usize = 8;

pub fn list() -> Result<String> {
    let width = SHIPPED.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let line = |(name, text): (&str, &str)| {
        Ok(format!("{name:<width$} {}\n", Scenario::parse(name, text.to_owned(), Path::new("."), &[])?.about))
    };
    SHIPPED.into_iter().map(line).collect()
}

pub fn new(file: &Path, from: &str) -> Result<()> {
    let (text, shown) = (shipped(from).map_err(bad_input)?, file.display());
    let written = std::fs::File::create_new(file).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| bad_input(format!("cannot create {shown}: {error}. Choose another name")))?;
    super::say(&format!("Wrote {shown}. Edit it, then: lagbench run {shown}"));
    Ok(())
}

pub fn check(scenario: &Scenario) -> String {
    let mut text = wrap(&format!("{} is valid. {}", scenario.name, scenario.about), "", "");
    for case in scenario.cases.iter().take(MAX_CASES) {
        text += "\n";
        text += &describe(case);
    }
    if scenario.cases.len() > MAX_CASES {
        text += &format!("\n== and {} more combinations\n", scenario.cases.len() - MAX_CASES);
    }
    let trials = run::order(scenario);
    let time: DurationEstimate = trials.iter().map(|(case, ..)| DurationEstimate::of(case)).sum();
    let broker = run::needs_real_kafka(scenario)
        .map_or("embedded, which needs no set-up".to_owned(), |reason| {
            format!("real Kafka (local), because {reason}")
        });
    let redis = scenario.specs().any(|(_, spec)| spec.design.needs().redis.is_some());
    text += &format!(
        "\nTrials: {}, with {} repeat(s) and seed {}\n",
        trials.len(),
        scenario.repeats,
        scenario.seed
    );
    text += &wrap(&broker, "Broker: ", "        ");
    if let Some(reason) = scenario.specs().find_map(|(case, spec)| case.too_large(&spec.design)) {
        text += &wrap(&format!("refuses it, as {reason}"), "Run:    ", "        ");
    }
    let refusal = scenario.specs().find_map(|(case, spec)| run::model_refusal(case, &spec.design));
    let model =
        refusal.map_or("`lagbench predict` covers it".to_owned(), |what| format!("does not cover {what}"));
    text += &wrap(&model, "Model:  ", "        ");
    text + &format!(
        "Redis:  {}\nTime:   {time}, depending on whether the consumers keep up\n",
        if redis { "needed" } else { "not needed" }
    )
}

/// One swept combination, with every default filled in.
fn describe(case: &Case) -> String {
    let swept: String = case.swept.iter().map(|(key, value)| format!(" {key}={value}")).collect();
    let mut text = if swept.is_empty() { String::new() } else { wrap(&swept, "==", "   ") };
    let resolved = serde_json::to_value(case).unwrap_or_default();
    let keys = |name: &str, value: &Value| wrap(&settings(value, "").join(" "), &format!("{name}: "), "    ");
    text += &keys("topic", &resolved["topic"]);
    text += &keys("load", &resolved["load"]);
    if let Some(payloads) = &case.payloads {
        text += &wrap(&payloads_read(payloads), "payloads: ", "    ");
    }
    if let Some(replay) = &case.load.replayed {
        text += &terminal::replay(&replay.info());
    }
    for table in ["dependency", "network"].into_iter().filter(|table| resolved[table].is_object()) {
        text += &keys(table, &resolved[table]);
    }
    if let Some(dependency) = &case.dependency {
        text += &times_read(&dependency.time, &dependency.samples);
    }
    if let Some(capacity) = case.dependency.as_ref().and_then(|dependency| dependency.capacity_per_s()) {
        text += &format!("    capacity: {} calls/s\n", figure(capacity));
    }
    for (spec, consumer) in case.consumers.iter().zip(resolved["consumer"].as_array().into_iter().flatten()) {
        let strategy = spec.design.strategy.name();
        let mut consumer = consumer.clone();
        let own = consumer["strategy"][&strategy].take();
        consumer["name"] = Value::Null;
        consumer["strategy"] = strategy.into();
        for (key, value) in own.as_object().into_iter().flatten() {
            consumer[key] = value.clone();
        }
        text += &keys(&format!("consumer {}", spec.design.name), &consumer);
        if let Some(wait) = &spec.design.work.wait {
            text += &times_read(wait, &spec.samples);
        }
    }
    let faults = resolved["fault"].as_array().map_or(&[][..], Vec::as_slice);
    for fault in faults.iter().take(MAX_ITEMS) {
        text += &keys("fault", fault);
    }
    if faults.len() > MAX_ITEMS {
        text += &format!("and {} more faults\n", faults.len() - MAX_ITEMS);
    }
    text
}

fn payloads_read(payloads: &Payloads) -> String {
    let sizes = || payloads.sizes().map(|size| size as u64);
    let count = payloads.lines.len() as u64;
    let tombstones = sizes().filter(|size| *size == 0).count() as u64;
    let format = match payloads.format {
        PayloadFormat::Json => "JSON",
        PayloadFormat::Text => "text",
        PayloadFormat::Avro => "Avro",
        PayloadFormat::Protobuf => "Protobuf",
    };
    format!(
        "{} messages of {format}, mean {} B, from {} B to {} B; {} keys, {} tombstones",
        grouped(count),
        figure(sizes().sum::<u64>() as f64 / count as f64),
        grouped(sizes().min().unwrap_or(0)),
        grouped(sizes().max().unwrap_or(0)),
        grouped(payloads.keys.len() as u64),
        grouped(tombstones),
    )
}

/// Empty unless the wait names a file.
fn times_read(wait: &Wait, samples: &[Nanos]) -> String {
    let heading = match wait {
        Wait::Samples(_) => format!("    samples: {} times, ", grouped(samples.len() as u64)),
        Wait::Histogram(_) => "    histogram: ".to_owned(),
        Wait::Fixed(_) | Wait::Uniform(_) | Wait::LogNormal(_) => return String::new(),
    };
    let millis = || samples.iter().map(|nanos| *nanos as f64 / MILLISECOND as f64);
    format!(
        "{heading}mean {}, from {} to {}\n",
        time_figure(millis().sum::<f64>() / samples.len() as f64),
        time_figure(millis().fold(f64::INFINITY, f64::min)),
        time_figure(millis().fold(0.0, f64::max)),
    )
}

/// The keys that have a value, as `key=value`.
fn settings(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) if items.is_empty() => Vec::new(),
        Value::Array(items) => {
            let mut shown: Vec<String> = items.iter().take(MAX_ITEMS).map(item).collect();
            if items.len() > MAX_ITEMS {
                shown.push(format!("and {} more", items.len() - MAX_ITEMS));
            }
            vec![format!("{path}=[{}]", shown.join(", "))]
        }
        Value::Object(map) => map
            .iter()
            .flat_map(|(key, value)| settings(value, format!("{path}.{key}").trim_start_matches('.')))
            .collect(),
        other => vec![format!("{path}={}", unquoted(other))],
    }
}

fn item(value: &Value) -> String {
    if value.is_object() { format!("{{{}}}", settings(value, "").join(" ")) } else { value.to_string() }
}
