//! Runs the probes that a capacity search asks for.

use super::{Error, Observer, Options, Plan, fitness, keep, with_servers};
use crate::analysis::{BrokerKind, CapacitySearch, ProbeKind, Run};
use crate::clock;
use crate::load::{Pace, Schedule};
use crate::scenario::{Case, ConsumerSpec, Scenario};
use crate::units::{Count, Rate, Span, figure};

/// The run that confirms a rate lasts this many probes, and at most that long.
const LONG_RUN_PROBES: u32 = 10;
const LONGEST_RUN: Span = Span::secs(3600);
/// Where the search starts for a load without a rate.
const FIRST_RATE: f64 = 100.0;
const LEAST_WARMUP: Span = Span::secs(1);
const LEAST_DRAIN: Span = Span::secs(2);

/// `length` is the measured part of each short probe.
pub fn capacity(
    scenario: &Scenario,
    options: &Options,
    length: Span,
    observer: &dyn Observer,
) -> Result<Run, Error> {
    let any_rate = options.kafka.is_none().then(|| "a capacity search may reach any rate".to_owned());
    let even_unloaded = |(case, spec)| {
        fitness::case_needs_real_kafka(&probe_case(case, spec, CapacitySearch::LOWEST_RATE, length))
    };
    let needs_real_kafka = any_rate.or_else(|| scenario.specs().find_map(even_unloaded));
    with_servers(scenario, options, needs_real_kafka, observer, |servers, run| {
        run.searches_capacity = true;
        for (case, spec) in scenario.specs() {
            let name = &spec.design.name;
            let first_rate = Schedule::of(&case.load).map_or(FIRST_RATE, |schedule| schedule.peak_rate());
            let mut search =
                CapacitySearch::new(first_rate, scenario.repeats, case.load.has_poisson_arrivals());
            while let Some(next) = search.next() {
                let (length, purpose) = match next.kind {
                    ProbeKind::Short => (length, "trying"),
                    ProbeKind::Long => (Span(length.0 * LONG_RUN_PROBES).min(LONGEST_RUN), "confirming"),
                };
                let probe = probe_case(case, spec, next.rate, length);
                if servers.kind() == BrokerKind::Embedded && fitness::case_needs_real_kafka(&probe).is_some()
                {
                    search.record_refusal(next);
                    continue;
                }
                let label = format!("{name}, {purpose} {} msg/s", figure(next.rate));
                let plan = Plan {
                    scenario,
                    case: &probe,
                    spec: &probe.consumers[0],
                    repeat: next.repeat,
                    label: &label,
                    later: None,
                };
                let index = run.trials.len();
                let Some(trial) = keep(servers, plan, run, observer)? else { return Ok(()) };
                search.record(next, trial, index);
            }
            run.capacities.push(search.finish(name, &case.swept));
        }
        Ok(())
    })
}

/// One consumer at one steady rate, without the scenario's faults and backlog.
fn probe_case(case: &Case, spec: &ConsumerSpec, rate: f64, length: Span) -> Case {
    let design = &spec.design;
    let mut load = case.load.clone();
    load.warmup = load.warmup.max(LEAST_WARMUP);
    load.rate = Some(Pace::Rate(Rate(rate)));
    load.duration = Some(Span(load.warmup.0 + length.0));
    load.steps.clear();
    load.messages = None;
    load.backlog = Count(0);
    if design.retry.is_none() && design.is_built_in() {
        // Long enough for the last messages of a consumer that keeps up, and no longer.
        let patience = spec.expect.longest_latency().unwrap_or_default().max(LEAST_DRAIN);
        load.drain = Span(patience.0 + clock::duration(design.longest_call(&spec.samples)));
    }
    let mut spec = spec.clone();
    // Throughput is what is searched for.
    spec.expect.min_throughput = None;
    let mut swept = case.swept.clone();
    swept.retain(|(key, _)| key != "load.rate");
    swept.push(("load.rate".to_owned(), Rate(rate).to_string()));
    Case { swept, load, consumers: vec![spec], faults: Vec::new(), ..case.clone() }
}
