//! The attempts that a hunt makes, likeliest first. They follow from what the consumer did without a fault.

use crate::analysis::hunt::{BlindSpot, HuntAction, HuntFault, HuntLoad, HuntPlan};
use crate::analysis::{Goal, RequestEvent, TraceKind, Trial};
use crate::base::clock::{MILLISECOND, Nanos, SECOND, seconds};
use crate::base::units::Span;
use crate::consumer::Observe;
use crate::load::{Awkwardness, Schedule};
use crate::scenario::HuntSubject;

/// The size of the burst and of the steady flow, each. Between these, it is what the consumer does in `WORK_TIME`.
const MIN_MESSAGES: u64 = 4;
const MAX_MESSAGES: u64 = 20;
const WORK_TIME: Nanos = 1500 * MILLISECOND;
/// The limit on a burst that is to keep a fast consumer busy for seconds.
const MAX_BUSY_MESSAGES: u64 = 5000;
/// The limit on a steady flow that lasts through a rebalance.
const MAX_DENSE_MESSAGES: u64 = 500;
const STEADY_LENGTH: Nanos = 1500 * MILLISECOND;
/// As in `lagbench run`. An abandoned transaction of Kafka Streams is aborted within 20 s.
const MIN_DRAIN: Nanos = 30 * SECOND;

/// Kafka's defaults for `auto.commit.interval.ms` and `heartbeat.interval.ms`.
const AUTO_COMMIT_INTERVAL: Nanos = 5 * SECOND;
const HEARTBEAT_INTERVAL: Nanos = 3 * SECOND;
const SHORT_FAULT: Span = Span::secs(2);
/// Longer than the usual timeouts of 5 and 10 s, and than three retries with a back-off that doubles from 1 s.
const LONG_FAULT: Span = Span::secs(11);
/// Long enough for the first messages to be polled, and shorter than the usual wait for a batch to fill.
const COLLECTING_TIME: Nanos = 400 * MILLISECOND;
/// A call or an output in the middle of the burst, so that some work is done and some is not.
const NTH_EVENT: u64 = 3;

/// What the trial without a fault showed of a consumer.
pub struct Baseline {
    pub calls: u64,
    pub outputs: u64,
    pub commits: u64,
    /// When its first call or output came, or else the burst.
    pub first_work_at: Nanos,
    /// From the start of its process until it had joined.
    pub startup: Nanos,
    /// An upper bound of the time that each message of a burst takes.
    pub per_message: Nanos,
    /// Enough to start again and to do the whole load.
    pub drain: Nanos,
    /// The scenario's own drain, which may allow for a long back-off.
    pub own_drain: Nanos,
    pub job_recovery_time: Option<Nanos>,
    pub has_repeated_input: bool,
}

/// The plan without a fault. It sends no faster than the user's own load, which the consumer presumably handles.
pub fn first(subject: &HuntSubject<'_>) -> HuntPlan {
    let (load, longest_call) = (&subject.case.load, subject.case.longest_call(subject.spec));
    let per_second = Schedule::of(load).map_or(f64::INFINITY, |it| it.mean_rate());
    let messages = ((per_second * seconds(WORK_TIME)) as u64).min(messages_in(4 * WORK_TIME, longest_call));
    let messages = messages.clamp(MIN_MESSAGES, MAX_MESSAGES);
    let drain = MIN_DRAIN.max(load.drain.nanos()).max(3 * messages as Nanos * longest_call);
    without_faults(HuntLoad {
        burst: messages,
        steady: messages,
        lasts: span(STEADY_LENGTH),
        drain: span(drain),
    })
}

fn without_faults(load: HuntLoad) -> HuntPlan {
    HuntPlan { faults: Vec::new(), input: None, instances: 1, load }
}

fn messages_in(time: Nanos, per_message: Nanos) -> u64 {
    (time / per_message.max(1)) as u64
}

/// Rounded up to a figure that reads well in a scenario.
fn span(time: Nanos) -> Span {
    let step = if time < 2 * SECOND { 100 * MILLISECOND } else { SECOND } as u64;
    Span::millis((time as u64).next_multiple_of(step) / MILLISECOND as u64).min(Span::MAX)
}

impl Baseline {
    pub fn of(subject: &HuntSubject<'_>, load: HuntLoad, trial: &Trial) -> Baseline {
        let nanos = |seconds: f64| (seconds * 1e9) as Nanos;
        let times = |event: RequestEvent| {
            let is_event =
                move |kind: &TraceKind| matches!(kind, TraceKind::Request(it) if it.event == event);
            trial
                .trace
                .iter()
                .filter(move |it| it.time_s >= 0.0 && is_event(&it.kind))
                .map(|it| nanos(it.time_s))
        };
        let [calls, outputs, commits] =
            [RequestEvent::Call, RequestEvent::Output, RequestEvent::Commit].map(times);
        let first_work_at = calls.clone().chain(outputs.clone()).min().unwrap_or(HuntLoad::PAUSE.nanos());
        let startup = trial.trace.first().map_or(0, |first| nanos(-first.time_s));
        let longest_latency = nanos(trial.summary.max_ms.unwrap_or(0.0) / 1e3);
        // Once the burst takes longer than the steady flow, the slowest message has waited for all the others.
        let waited_for =
            if longest_latency > load.lasts.nanos() { trial.summary.done.max(1) } else { load.burst };
        Baseline {
            calls: calls.count() as u64,
            outputs: outputs.count() as u64,
            commits: commits.count() as u64,
            first_work_at,
            startup,
            per_message: longest_latency / waited_for as Nanos,
            drain: MIN_DRAIN.max(2 * (startup + longest_latency)),
            own_drain: subject.case.load.drain.nanos(),
            job_recovery_time: subject.spec.design.kind().job_recovery_time(),
            has_repeated_input: subject.case.load.repeated.is_some(),
        }
    }

    /// Single faults, and then pairs.
    pub fn plans(&self) -> Vec<HuntPlan> {
        let mut plans: Vec<HuntPlan> = self.singles().into_iter().chain(self.pairs()).flatten().collect();
        // Other plans keep the shorter drain, which does not hide a transaction that stays open for 60 s.
        let makes_work_fail = |plan: &&mut HuntPlan| {
            plan.input == Some(Awkwardness::Malformed)
                || plan.has(|action| matches!(action, HuntAction::Outage(_) | HuntAction::Stall(_)))
        };
        for plan in plans.iter_mut().filter(makes_work_fail) {
            plan.load.drain = plan.load.drain.max(span(self.own_drain));
        }
        plans
    }

    /// One is `None` if the consumer lacks its event.
    fn singles(&self) -> Vec<Option<HuntPlan>> {
        use HuntAction::{Add, Cut, Freeze, Kill, KillWorker, Outage, Stall, Stop};
        use RequestEvent::{Call, Commit, Committed, Output};
        let one = |fault: Option<HuntFault>| Some(self.plan([fault?]));
        let input = |input| Some(HuntPlan { input: Some(input), ..self.plan([]) });
        let with_two = |plan| HuntPlan { instances: 2, ..plan };
        let busy_for = |time, plan| HuntPlan { load: self.busy_load(time), ..plan };
        let in_work = |action| match self.on(Call, action).or(self.on(Output, action)) {
            Some(fault) => self.plan([fault]),
            None => busy_for(WORK_TIME, self.plan([self.timed(action)])),
        };
        let takeover = span(HEARTBEAT_INTERVAL + SECOND + self.load().burst as Nanos * self.per_message);
        let with_longer_drain = |more: Nanos, plan: HuntPlan| HuntPlan {
            load: HuntLoad { drain: span(self.drain + more), ..plan.load },
            ..plan
        };
        vec![
            one(self.on(Call, Kill)),
            one(self.on(Commit, Kill)),
            Some(in_work(Stop)),
            one(self.on(Call, Outage(SHORT_FAULT))),
            input(Awkwardness::Aborted),
            Some(with_two(self.plan([]))),
            one(self.on(Output, Kill)),
            one(self.on(Committed, Kill)).map(|plan| busy_for(self.commit_interval() + WORK_TIME / 2, plan)),
            Some(with_two(in_work(Freeze(takeover)))),
            input(Awkwardness::Malformed),
            input(Awkwardness::Repeated).filter(|_| self.has_repeated_input),
            Some(busy_for(WORK_TIME, self.plan([self.timed(Kill)]))),
            Some(self.while_collecting(Stop)),
            Some(self.through_a_rebalance(self.plan([self.timed(Add)]))),
            one(self.on(Output, Cut(SHORT_FAULT)).or(self.on(Commit, Cut(SHORT_FAULT)))),
            one(self.on(Call, Stall(LONG_FAULT))),
            one(self.on(Call, Outage(LONG_FAULT))),
            self.job_recovery_time.map(|time| with_longer_drain(time, in_work(KillWorker))),
        ]
    }

    /// The first fault leaves a message unfinished, and the second makes the consumer commit or give it up.
    fn pairs(&self) -> Vec<Option<HuntPlan>> {
        use HuntAction::{Add, Kill, Outage, Stall, Stop};
        use RequestEvent::{Call, Committed, Output, Rebalance};
        let first = |event, action| Some(HuntFault { event: Some((event, 1)), ..self.on(event, action)? });
        let stall = |time| first(Call, Stall(span(time))).or(first(Output, Stall(span(time))));
        let kill_after_commit =
            self.on(Committed, Kill).map(|kill| HuntFault { at: Some(self.settled()), ..kill });
        let past_a_commit = self.commit_interval() + SECOND;
        let past_a_rebalance = self.rebalance_time();
        let two = |first: Option<HuntFault>, second: Option<HuntFault>| Some(self.plan([first?, second?]));
        let kill_in_rebalance = HuntFault { action: Kill, event: Some((Rebalance, 1)), at: None };
        vec![
            two(first(Call, Stall(span(past_a_commit))), kill_after_commit),
            two(first(Output, Stall(span(past_a_commit))), kill_after_commit),
            two(stall(AUTO_COMMIT_INTERVAL + SECOND), Some(self.timed(Stop))),
            two(first(Call, Outage(span(past_a_commit))), kill_after_commit),
            two(stall(past_a_rebalance), Some(self.timed(Add))),
            two(first(Call, Outage(span(past_a_rebalance))), Some(self.timed(Stop)))
                .map(|plan| HuntPlan { instances: 2, ..self.through_a_rebalance(plan) }),
            Some(self.through_a_rebalance(self.plan([self.timed(Add), kill_in_rebalance]))),
        ]
    }

    fn plan<const N: usize>(&self, faults: [HuntFault; N]) -> HuntPlan {
        HuntPlan { faults: faults.into(), ..without_faults(self.load()) }
    }

    fn load(&self) -> HuntLoad {
        let messages = messages_in(WORK_TIME, self.per_message).clamp(MIN_MESSAGES, MAX_MESSAGES);
        HuntLoad { burst: messages, steady: messages, lasts: span(STEADY_LENGTH), drain: span(self.drain) }
    }

    /// A load whose burst takes the consumer this long.
    fn busy_load(&self, time: Nanos) -> HuntLoad {
        HuntLoad {
            burst: messages_in(time, self.per_message).clamp(MIN_MESSAGES, MAX_BUSY_MESSAGES),
            ..self.load()
        }
    }

    /// Without a burst, a consumer that collects batches has polled messages on which it has not begun to work.
    fn while_collecting(&self, action: HuntAction) -> HuntPlan {
        let at = span(HuntLoad::PAUSE.nanos() + COLLECTING_TIME);
        let fault = HuntFault { action, event: None, at: Some(at) };
        HuntPlan { load: HuntLoad { burst: 1, ..self.load() }, ..self.plan([fault]) }
    }

    /// From a fault until a new instance has joined, and the others have noticed.
    fn rebalance_time(&self) -> Nanos {
        self.startup + HEARTBEAT_INTERVAL + 2 * SECOND
    }

    /// Makes the steady flow outlast a rebalance, and so dense that the consumer always has messages in hand.
    fn through_a_rebalance(&self, plan: HuntPlan) -> HuntPlan {
        let time = self.rebalance_time();
        let steady = messages_in(time, self.per_message).clamp(MIN_MESSAGES, MAX_DENSE_MESSAGES);
        HuntPlan { load: HuntLoad { steady, lasts: span(time), ..plan.load }, ..plan }
    }

    /// `None` if the consumer has no such event.
    fn on(&self, event: RequestEvent, action: HuntAction) -> Option<HuntFault> {
        let (seen, nth) = match event {
            RequestEvent::Call => (self.calls, NTH_EVENT),
            RequestEvent::Output => (self.outputs, NTH_EVENT),
            _ => (self.commits, 1),
        };
        (seen > 0).then(|| HuntFault { action, event: Some((event, nth.min(seen.div_ceil(2)))), at: None })
    }

    fn timed(&self, action: HuntAction) -> HuntFault {
        HuntFault { action, event: None, at: Some(self.settled()) }
    }

    /// A time at which work on the burst has surely begun.
    fn settled(&self) -> Span {
        span(self.first_work_at + 300 * MILLISECOND)
    }

    /// A consumer that commits on a timer has at most two commits in so short a load.
    fn commit_interval(&self) -> Nanos {
        if self.commits > 2 { SECOND } else { AUTO_COMMIT_INTERVAL }
    }

    pub fn blind_spots(&self, subject: &HuntSubject<'_>, trial: &Trial) -> Vec<BlindSpot> {
        let limits = |goal| trial.assessment.wanted(goal).is_some();
        let summary = &trial.summary;
        let sees_messages = subject.spec.design.observe() != Observe::Commits;
        let spots = [
            (BlindSpot::Losses, !sees_messages),
            (
                BlindSpot::DuplicatesHidden,
                sees_messages && limits(Goal::MaxDuplicates) && summary.duplicates.is_none(),
            ),
            (BlindSpot::DuplicatesAllowed, sees_messages && !limits(Goal::MaxDuplicates)),
            (
                BlindSpot::OrderHidden,
                sees_messages && limits(Goal::MaxReordered) && summary.reordered.is_none(),
            ),
            (BlindSpot::OrderAllowed, sees_messages && !limits(Goal::MaxReordered)),
            (BlindSpot::NoCalls, self.calls == 0),
            (BlindSpot::NoOutputs, self.outputs == 0),
            (BlindSpot::NoCommits, self.commits == 0),
            (BlindSpot::RepeatedInput, limits(Goal::MaxDuplicates) && !self.has_repeated_input),
            (BlindSpot::Servers, true),
        ];
        spots.into_iter().filter_map(|(spot, applies)| applies.then_some(spot)).collect()
    }
}

/// Gives the smaller forms of a plan that are worth trying.
pub type ShrinkStep = fn(&HuntPlan) -> Vec<HuntPlan>;

/// The ways to make a plan smaller, in the order to try them: one fault, one instance, and the fewest messages.
pub const SHRINK_STEPS: [ShrinkStep; 3] = [with_one_fault_less, with_one_instance, with_few_messages];

fn with_one_fault_less(plan: &HuntPlan) -> Vec<HuntPlan> {
    // Without its only fault, it is a plan that has been tried.
    let alone = |fault: &HuntFault| HuntPlan { faults: vec![*fault], ..plan.clone() };
    plan.faults.iter().filter(|_| plan.faults.len() > 1).map(alone).collect()
}

fn with_one_instance(plan: &HuntPlan) -> Vec<HuntPlan> {
    let has_another_cause = plan.instances > 1 && !plan.faults.is_empty();
    has_another_cause.then(|| HuntPlan { instances: 1, ..plan.clone() }).into_iter().collect()
}

fn with_few_messages(plan: &HuntPlan) -> Vec<HuntPlan> {
    // The events that a fault waits for must also come once the consumer is corrected.
    let fewest = HuntLoad { burst: plan.load.burst.min(2 * NTH_EVENT), steady: MIN_MESSAGES, ..plan.load };
    (fewest != plan.load).then(|| HuntPlan { load: fewest, ..plan.clone() }).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::Scenario;

    fn baseline(calls: u64, outputs: u64, commits: u64, per_message: Nanos) -> Baseline {
        Baseline {
            calls,
            outputs,
            commits,
            first_work_at: 310 * MILLISECOND,
            startup: SECOND,
            per_message,
            drain: MIN_DRAIN,
            own_drain: 300 * SECOND,
            job_recovery_time: None,
            has_repeated_input: true,
        }
    }

    #[test]
    fn every_plan_and_its_smaller_forms_are_valid_scenarios_that_read_back_the_same() {
        let text = "load = { rate = '9/s', duration = '1h', warmup = '9s', backlog = 9, keys = 999 }\n\
                    dependency.time = '5ms'\nfault = [{ at = '9m', kill = 'consumer' }]\n\
                    sweep.'load.rate' = ['9/s', '99/s']\nexpect = { max_p99 = '1s', max_duplicates = 2 }\n\
                    consumer = [{ strategy = 'inline', instances = 3, work.call.timeout = '1s' }]";
        let scenario = Scenario::parse("s.toml", text.to_owned(), ".".as_ref(), &[]).unwrap();
        let [subject] = &mut HuntSubject::all_of(&scenario)[..] else { panic!("the rate is replaced") };
        for per_message in [0, MILLISECOND, 9 * SECOND] {
            let mut plans = baseline(40, 1, 1, per_message).plans();
            plans.push(first(subject));
            plans.extend(plans.clone().iter().flat_map(|plan| SHRINK_STEPS.map(|step| step(plan))).flatten());
            for plan in plans {
                let case = subject.case_for(&plan).unwrap_or_else(|| panic!("{plan}"));
                let sent = Schedule::of(&case.load).unwrap().expected();
                assert!((sent - plan.load.messages() as f64).abs() < 1.0 && case.faults.len() <= 2, "{plan}");
                let saved = subject.scenario_text(&plan, &[Goal::MaxDuplicates, Goal::MaxReordered]);
                let read = Scenario::parse("found.toml", saved, ".".as_ref(), &[]).unwrap();
                assert_eq!(serde_json::json!(read.cases), serde_json::json!([case]));
            }
        }
    }

    #[test]
    fn a_shutdown_is_tried_both_during_the_work_and_before_a_batch_is_full() {
        let plans = baseline(40, 1, 1, MILLISECOND).plans();
        let stops =
            plans.iter().filter(|plan| plan.faults.len() == 1 && plan.has(|it| it == HuntAction::Stop));
        let moments: Vec<_> = stops.map(|plan| (plan.faults[0].event, plan.load.burst)).collect();
        assert_eq!(moments, [(Some((RequestEvent::Call, NTH_EVENT)), MAX_MESSAGES), (None, 1)]);
    }

    #[test]
    fn no_fault_waits_for_an_event_that_the_consumer_lacks_and_pairs_come_last() {
        let plans = baseline(0, 0, 9, MILLISECOND).plans();
        let mut events = plans.iter().flat_map(|plan| &plan.faults).filter_map(|fault| fault.event);
        assert!(events.all(|(event, _)| !matches!(event, RequestEvent::Call | RequestEvent::Output)));
        assert!(plans.iter().any(|plan| plan.has(|action| action == HuntAction::Stop)));
        assert!(plans.is_sorted_by_key(|plan| plan.faults.len() > 1));
    }
}
