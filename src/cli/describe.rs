//! `check`, `list` and `new`: the commands that start nothing.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::Failure;
use crate::report::terminal::wrap;
use crate::run::{self, TimeRange};
use crate::scenario::{SHIPPED, Scenario, shipped};

pub fn list() -> Result<String, Failure> {
    let line = |(name, text): (&str, &str)| {
        Ok(format!("{name:<11} {}\n", Scenario::parse(name, text.to_owned(), Path::new("."), &[])?.about))
    };
    SHIPPED.into_iter().map(line).collect()
}

pub fn new(file: &Path, from: &str) -> Result<(), Failure> {
    let (text, shown) = (shipped(from).map_err(Failure::bad)?, file.display());
    let written = std::fs::File::create_new(file).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| Failure::bad(format!("cannot create {shown}: {error}. Choose another name")))?;
    eprintln!("Wrote {shown}. Edit it, then: lagbench run {shown}");
    Ok(())
}

pub fn check(scenario: &Scenario) -> String {
    let mut text = wrap(&format!("{} is valid. {}", scenario.name, scenario.about), "", "");
    for case in &scenario.cases {
        let swept: String = case.swept.iter().map(|(key, value)| format!(" {key}={value}")).collect();
        text += &if swept.is_empty() { "\n".to_owned() } else { format!("\n{}", wrap(&swept, "==", "   ")) };
        let resolved = serde_json::to_value(case).unwrap_or_default();
        let mut line = |name: &str, value: &Value| {
            text += &wrap(&settings(value, "").join(" "), &format!("{name}: "), "    ")
        };
        line("topic", &resolved["topic"]);
        line("load", &resolved["load"]);
        if let Some(payloads) = &case.payloads {
            line("payloads", &json!({ "messages": payloads.lines.len(), "keys": payloads.keys.len() }));
        }
        for (spec, consumer) in
            case.consumers.iter().zip(resolved["consumer"].as_array().into_iter().flatten())
        {
            let (mut consumer, strategy) = (consumer.clone(), spec.design.strategy.name());
            let own = consumer["strategy"][&strategy].take();
            (consumer["name"], consumer["strategy"]) = (Value::Null, strategy.into());
            own.as_object().into_iter().flatten().for_each(|(key, value)| consumer[key] = value.clone());
            if let Some(mean) = spec.samples.iter().sum::<i64>().checked_div(spec.samples.len() as i64) {
                consumer["samples"] = json!({ "count": spec.samples.len(), "mean_ms": mean as f64 / 1e6 });
            }
            line(&format!("consumer {}", spec.design.name), &consumer);
        }
        resolved["fault"].as_array().into_iter().flatten().for_each(|fault| line("fault", fault));
    }
    let trials = run::order(scenario);
    let time: TimeRange = trials.iter().map(|(case, ..)| TimeRange::of(case)).sum();
    let broker = run::needs_real_kafka(scenario)
        .map_or("embedded will do".to_owned(), |reason| format!("real Kafka (local), because {reason}"));
    let redis = scenario.specs().any(|(_, spec)| spec.design.needs_redis());
    text += &format!(
        "\nTrials: {}, with {} repeat(s) and seed {}\n",
        trials.len(),
        scenario.repeats,
        scenario.seed
    );
    text += &wrap(&broker, "Broker: ", "        ");
    text + &format!(
        "Redis:  {}\nTime:   {time}, as the consumers keep up or use their whole drain\n",
        if redis { "needed" } else { "not needed" }
    )
}

/// The keys that have a value, as `key=value`.
fn settings(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) if items.is_empty() => Vec::new(),
        Value::Object(map) => map
            .iter()
            .flat_map(|(key, value)| settings(value, format!("{path}.{key}").trim_start_matches('.')))
            .collect(),
        Value::String(text) => vec![format!("{path}={text}")],
        other => vec![format!("{path}={other}")],
    }
}
