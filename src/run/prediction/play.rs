//! Follows a simulated trial from its start to its end: it produces, samples, scales and injects faults.

use std::ops::Range;

use anyhow::Result;

use super::arrivals::Arrival;
use crate::analysis::{FinalBrokerState, PredictedEviction, ScalingStep, ServerSample};
use crate::base::clock::{MILLISECOND, Nanos, TrialTime};
use crate::consumer::simulated::{START, Simulation};
use crate::run::facts::FiredFault;
use crate::run::injector::{FaultInjector, FaultProgress};
use crate::run::scaler::Scaler;
use crate::run::{RunObserver, TrialPlan};

const SAMPLE_INTERVAL: Nanos = 250 * MILLISECOND;
/// How often a fault in progress takes its next step, as in a real trial.
const FAULT_STEP_INTERVAL: Nanos = 10 * MILLISECOND;

/// What was seen of a predicted trial, apart from its journals.
pub struct PredictedTimeline {
    pub sent: u64,
    pub load_end: TrialTime,
    pub deadline: TrialTime,
    pub end: TrialTime,
    pub samples: Vec<ServerSample>,
    pub faults: Vec<FiredFault>,
    pub spared: Vec<String>,
    pub scaling: Vec<ScalingStep>,
    pub lifetimes: Vec<Range<TrialTime>>,
    pub final_state: FinalBrokerState,
    /// The trial ended with it.
    pub eviction: Option<PredictedEviction>,
}

pub fn play(
    mut simulation: Simulation,
    mut unsent: impl Iterator<Item = Arrival>,
    load_end: TrialTime,
    plan: TrialPlan<'_>,
    observer: &dyn RunObserver,
) -> Result<PredictedTimeline> {
    let TrialPlan { case, spec, .. } = plan;
    let design = &spec.design;
    let deadline = load_end + case.load.drain.nanos();
    let mut injector = FaultInjector::new(&case.faults, design, START);
    let mut scaler = Scaler::of(design, case.partitions(), START);

    let mut sent = case.load.backlog.0;
    simulation
        .add_backlog(unsent.by_ref().take(sent as usize).map(|arrival| (arrival.partition, arrival.entry())));
    let mut unsent = unsent.peekable();
    let mut samples = Vec::new();
    let mut next_sample = START;
    let mut now = START;
    while !simulation.has_eviction() && !observer.is_interrupted() {
        while let Some(arrival) = unsent.next_if(|arrival: &Arrival| arrival.arrives <= now) {
            simulation.run_until(arrival.arrives);
            simulation.produce(arrival.partition, arrival.entry());
            sent += 1;
        }
        simulation.run_until(now);
        injector.advance(&mut simulation)?;
        let sample = simulation.sample();
        if let Some(scaler) = &mut scaler {
            scaler.advance(sample.lag, &mut simulation)?;
        }
        if now == next_sample {
            samples.push(sample);
            next_sample = now + SAMPLE_INTERVAL;
            if now < deadline {
                next_sample = next_sample.min(deadline);
            }
            let is_all_sent = now >= load_end && unsent.peek().is_none();
            if is_all_sent && (now >= deadline || is_finished(&simulation, injector.progress(now))) {
                break;
            }
        }
        let next_fault_step =
            Some(injector.next_due()).filter(|due| *due > now).unwrap_or(now + FAULT_STEP_INTERVAL);
        let next_scaling = scaler.as_ref().map_or(TrialTime::NEVER, Scaler::next_due);
        now = next_sample.min(next_fault_step).min(next_scaling);
    }
    Ok(PredictedTimeline {
        sent,
        load_end,
        deadline,
        end: simulation.now(),
        samples,
        spared: injector.spared(),
        faults: injector.fired,
        scaling: scaler.map(|scaler| scaler.steps).unwrap_or_default(),
        lifetimes: simulation.instances().into_iter().map(|instance| instance.lifetime).collect(),
        final_state: simulation.final_state(),
        eviction: simulation.first_eviction(),
    })
}

fn is_finished(simulation: &Simulation, faults: FaultProgress) -> bool {
    faults != FaultProgress::InProgress && simulation.is_drained(faults != FaultProgress::NoneInScenario)
}
