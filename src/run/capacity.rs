//! Finds the highest rate that each consumer holds: bracket, bisect, and confirm.

use super::{Error, Observer, Options, Plan, fitness, keep, with_servers};
use crate::analysis::{Capacity, Probe, Run, Status, Trial};
use crate::clock;
use crate::consumer::Design;
use crate::load::{Pace, Schedule};
use crate::scenario::{Case, ConsumerSpec, Scenario};
use crate::units::{Count, Rate, Span, figure};

/// The search ends when the bounds are this close.
const CLOSE: f64 = 1.06;
const LOWEST: f64 = 1.0;
const MOST_PROBES: usize = 30;

/// `length` is the measured part of each probe.
pub fn capacity(
    scenario: &Scenario,
    options: &Options,
    length: Span,
    observer: &dyn Observer,
) -> Result<Run, Error> {
    let needs_kafka = options.kafka.is_none().then(|| "a capacity search may reach any rate".to_owned());
    let unloaded = |(case, spec)| fitness::case_needs_real_kafka(&probe_case(case, spec, LOWEST, length));
    let needs_real_kafka = needs_kafka.or_else(|| scenario.specs().find_map(unloaded));
    with_servers(scenario, options, needs_real_kafka, observer, |servers, run| {
        run.notes.push(format!(
            "Each probe holds one rate for {length}, without the scenario's faults and backlog."
        ));
        for (case, spec) in scenario.specs() {
            let name = &spec.design.name;
            let mut search = Search::default();
            let mut next =
                Some(Schedule::of(&case.load).map_or(100.0, |schedule| schedule.peak_rate().max(LOWEST)));
            while let Some(rate) = next {
                let probe = probe_case(case, spec, rate, length);
                if let Some(reason) =
                    fitness::case_needs_real_kafka(&probe).filter(|_| servers.kind() == "embedded")
                {
                    next = search.after(rate, Err(Miss::Harness(reason)));
                    continue;
                }
                let label = format!("{name} at {} msg/s", figure(rate));
                let repeat =
                    1 + search.found.probes.iter().filter(|probe| probe.rate_per_s == rate).count() as u32;
                let plan = Plan {
                    scenario,
                    case: &probe,
                    spec: &probe.consumers[0],
                    repeat,
                    label: &label,
                    later: None,
                };
                let Some(trial) = keep(servers, plan, run, observer)? else { return Ok(()) };
                let (outcome, summary) = (outcome(trial, &spec.design), &trial.summary);
                let (done_per_s, p50_ms, p99_ms) = (summary.done_per_s, summary.p50_ms, summary.p99_ms);
                search.found.probes.push(Probe {
                    rate_per_s: rate,
                    held: outcome.is_ok(),
                    done_per_s,
                    p50_ms,
                    p99_ms,
                });
                next = search.after(rate, outcome);
            }
            run.capacities.push(Capacity {
                consumer: name.clone(),
                swept: case.swept.clone(),
                ..search.found
            });
        }
        Ok(())
    })
}

fn probe_case(case: &Case, spec: &ConsumerSpec, rate: f64, length: Span) -> Case {
    let (mut probe, mut spec) = (case.clone(), spec.clone());
    let (load, work) = (&mut probe.load, Span(clock::duration(spec.design.longest_call(&spec.samples))));
    load.warmup = load.warmup.max(Span::secs(1));
    (load.rate, load.duration) = (Some(Pace::Rate(Rate(rate))), Some(Span(load.warmup.0 + length.0)));
    (load.steps, load.messages, load.backlog) = (Vec::new(), None, Count(0));
    // Long enough for the last messages of a consumer that keeps up, and no longer.
    let patience = spec.expect.longest_latency().unwrap_or_default().max(Span::secs(2));
    let slow_to_show = spec.design.retry.is_some() || spec.design.program().is_some();
    load.drain = if slow_to_show { load.drain } else { Span(patience.0 + work.0) };
    // Throughput is what is searched for.
    spec.expect.min_throughput = None;
    probe.swept.retain(|(key, _)| key != "load.rate");
    probe.swept.push(("load.rate".to_owned(), Rate(rate).to_string()));
    Case { consumers: vec![spec], faults: Vec::new(), ..probe }
}

enum Miss {
    /// With the rate that the consumer managed.
    Overload(f64),
    Expectation(String),
    Harness(String),
}

fn outcome(trial: &Trial, design: &Design) -> Result<(), Miss> {
    let summary = &trial.summary;
    let shed = 1.0 - summary.done_share().unwrap_or(1.0) > design.work.planted_failures() + 0.02;
    let starved = trial
        .facts
        .time
        .iter()
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .is_some_and(|(activity, _)| activity == "fetch");
    match summary.status {
        Status::Invalid => Err(Miss::Harness(trial.warnings[0].trim_start_matches("Invalid: ").to_owned())),
        Status::Crashed | Status::Stalled => Err(Miss::Expectation(format!("it {}", summary.status))),
        _ if summary.fell_behind() && starved && summary.peak_queue_depth.is_none() => {
            Err(Miss::Harness("the backlog grew while the consumer mostly waited for the broker".to_owned()))
        }
        // A consumer that sheds load, by expiry or by failing, has no backlog, but has not held the rate.
        _ if summary.fell_behind() || shed => Err(Miss::Overload(summary.done_per_s.unwrap_or(0.0))),
        _ => trial
            .missed
            .first()
            .map_or(Ok(()), |missed| Err(Miss::Expectation(format!("it missed {missed}")))),
    }
}

#[derive(Default)]
struct Search {
    found: Capacity,
    /// Rates that held, in rising order.
    held: Vec<f64>,
    /// Rates that failed, in falling order.
    failed: Vec<(f64, Miss)>,
    tried: Vec<f64>,
}

impl Search {
    /// The next rate to try. Both bounds are tried twice, since one pause of the machine fails a probe.
    fn after(&mut self, rate: f64, outcome: Result<(), Miss>) -> Option<f64> {
        self.tried.push(rate);
        self.failed.retain(|(failed, _)| *failed > rate);
        match outcome {
            Ok(()) if self.held.last() == Some(&rate) => {
                self.found.held_per_s = Some(rate);
                return None;
            }
            Ok(()) => self.held.push(rate),
            Err(miss) => {
                self.held.retain(|held| *held < rate);
                self.failed.push((rate, miss));
            }
        }
        let lowest = self.failed.last();
        self.found.failed_per_s = lowest.map(|(rate, _)| *rate);
        self.found.harness_limited = matches!(lowest, Some((_, Miss::Harness(_))));
        self.found.limit = match lowest {
            Some((_, Miss::Overload(_))) => "the backlog grew".to_owned(),
            Some((_, Miss::Expectation(reason) | Miss::Harness(reason))) => reason.clone(),
            None => String::new(),
        };
        let (low, high) = (self.held.last().copied(), self.found.failed_per_s);
        let between = |rate: &f64| {
            low.is_none_or(|low| *rate > low * 1.01) && high.is_none_or(|high| *rate < high / 1.01)
        };
        // What the consumer managed under overload is close to its capacity.
        let managed = self.failed.iter().rev().find_map(|(_, miss)| match miss {
            Miss::Overload(managed) => Some(managed),
            _ => None,
        });
        let guess = managed.into_iter().flat_map(|managed| [0.99 * managed, 1.04 * managed]).find(between);
        let spent = self.tried.len() >= MOST_PROBES;
        let next = match (low, high) {
            (Some(low), _) if spent => return Some(low),
            (Some(low), Some(high)) if high / low <= CLOSE => {
                let settled = self.tried.iter().filter(|tried| **tried == high).count() > 1;
                return Some(if settled { low } else { high });
            }
            (Some(low), None) => (4.0 * low).min(Rate::HIGHEST.0),
            (Some(low), Some(high)) => guess.unwrap_or((low * high).sqrt()),
            (None, _) if rate <= LOWEST || spent => return None,
            (None, _) => guess.unwrap_or(rate / 4.0).max(LOWEST),
        };
        Some((next * 10.0).round() / 10.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(mut consumer: impl FnMut(f64) -> Result<(), Miss>) -> Search {
        let (mut search, mut next) = (Search::default(), Some(100.0));
        while let Some(rate) = next {
            next = search.after(rate, consumer(rate));
        }
        search
    }

    #[test]
    fn the_bounds_close_in_on_a_wall_of_either_kind() {
        for wall in [3.0, 97.0, 4100.0, 250_000.0] {
            let by_overload = search(|rate| if rate <= wall { Ok(()) } else { Err(Miss::Overload(wall)) });
            let by_latency =
                search(|rate| if rate <= wall { Ok(()) } else { Err(Miss::Expectation(String::new())) });
            assert!(by_overload.tried.len() <= 11);
            for Search { found, .. } in [by_overload, by_latency] {
                let (held, failed) = (found.held_per_s.unwrap(), found.failed_per_s.unwrap());
                assert!(held <= wall && wall < failed && failed / held <= CLOSE, "{held} {failed}");
            }
        }
    }

    #[test]
    fn one_pause_of_the_machine_does_not_set_the_capacity() {
        for paused in 1..=3 {
            let mut probes = 0;
            let Search { found, .. } = search(|rate| {
                probes += 1;
                match rate > 2000.0 || probes == paused {
                    true => Err(Miss::Overload(f64::min(0.96 * rate, 2000.0))),
                    false => Ok(()),
                }
            });
            assert!(found.held_per_s.unwrap() >= 2000.0 / CLOSE, "{paused}: {:?}", found.held_per_s);
        }
    }

    #[test]
    fn a_generator_that_gives_out_first_is_named_and_a_hopeless_consumer_has_no_capacity() {
        assert!(
            search(|rate| if rate < 900.0 { Ok(()) } else { Err(Miss::Harness(String::new())) })
                .found
                .harness_limited
        );
        assert_eq!(search(|_| Err(Miss::Expectation(String::new()))).found.held_per_s, None);
    }
}
