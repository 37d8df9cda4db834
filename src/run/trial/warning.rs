//! Decides whether a trial is valid, and tells the user what to do about all that went wrong.

use super::processes::EndedProcesses;
use super::watch::TrialTimeline;
use crate::analysis::{Status, Trial};
use crate::event::{Counter, Counters};
use crate::run::Plan;
use crate::scenario::Target;
use crate::units::{figure, grouped, time_figure};

pub struct Evidence<'a> {
    pub plan: Plan<'a>,
    pub timeline: &'a TrialTimeline,
    pub ended: &'a EndedProcesses,
    pub totals: Counters,
    /// In the trial's topic.
    pub records: u64,
    pub by_commits: bool,
}

pub fn review(trial: &mut Trial, evidence: &Evidence<'_>) {
    let (spoilers, crashes) = (evidence.spoilers(trial), evidence.crashes());
    let never_joined = !evidence.timeline.began && crashes.is_empty();
    trial.summary.status = match trial.summary.status {
        _ if !spoilers.is_empty() => Status::Invalid,
        _ if !crashes.is_empty() => Status::Crashed,
        _ if never_joined => Status::Stalled,
        status => status,
    };
    let outcome = match never_joined {
        true => vec![format!(
            "The program did not join the group in time. It must subscribe to LAGBENCH_TOPIC as LAGBENCH_GROUP; if it \
             only starts slowly, raise `join_within`.{}",
            evidence
                .ended
                .all
                .iter()
                .find_map(|(_, record)| record.output.as_deref().map(last_words))
                .unwrap_or_default()
        )],
        false => findings(trial),
    };
    let uncertainties = evidence.uncertainties(trial);
    trial.warnings.splice(0..0, [spoilers, crashes, outcome, uncertainties].concat());
}

fn last_words(output: &str) -> String {
    let lines: Vec<&str> = output.lines().collect();
    if lines.is_empty() {
        String::new()
    } else {
        format!(" Its last output:\n{}", lines[lines.len().saturating_sub(8)..].join("\n"))
    }
}

fn findings(trial: &Trial) -> Vec<String> {
    let summary = &trial.summary;
    let (pending, ids) = (grouped(summary.pending), |anomaly: &str| {
        trial.examples.get(anomaly).into_iter().flatten().map(u64::to_string).collect::<Vec<_>>().join(", ")
    });
    let progress = match summary.status {
        Status::Stalled => Some(format!(
            "Stalled: {pending} messages were pending, and none settled in the second half of the drain. Look for an \
             eviction loop or a message that always fails; if one task simply takes that long, raise `load.drain`."
        )),
        Status::Behind => Some(format!(
            "Behind: {pending} messages were pending at the end, so latencies marked ≥ are lower bounds. Remove its limit, \
             or raise `load.drain` to see it finish."
        )),
        Status::Ok if summary.fell_behind() => summary.catch_up_s.map(|seconds| {
            format!("Fell behind, and caught up {} s after the load ended. A lasting load would need a faster design.", figure(seconds))
        }),
        _ => None,
    };
    let lost = summary.lost.filter(|lost| *lost > 0).map(|lost| {
        format!(
            "Lost {} message(s), such as id {}. Commit only what is finished or durably queued.",
            grouped(lost),
            ids("lost")
        )
    });
    [progress, lost].into_iter().flatten().collect()
}

impl Evidence<'_> {
    fn note(&self, producers: bool) -> Option<&str> {
        let own = self.ended.all.iter().filter(|(process, _)| process.role.is_none() == producers);
        own.filter_map(|(_, record)| record.note.as_deref()).next()
    }

    fn hits_broker(&self) -> bool {
        self.plan.case.faults.iter().any(|fault| fault.action().target() == Some(Target::Broker))
    }

    /// Why the trial is invalid.
    fn spoilers(&self, trial: &Trial) -> Vec<String> {
        let summary = &trial.summary;
        let late = summary
            .producer_delay_p99_ms
            .filter(|late| *late > 50.0 && *late > summary.p99_ms.unwrap_or(0.0) / 10.0);
        let crash =
            self.ended.all.iter().find_map(|(process, _)| process.crash().filter(|_| process.role.is_none()));
        let spoilers = [
            crash.map(|(status, words)| format!("Invalid: the producers' process ended ({status}).{}", last_words(words))),
            (trial.facts.dropped > 0).then(|| {
                format!(
                    "Invalid: the broker dropped {} unread messages. Raise the topic's retention, or use --kafka local.",
                    grouped(trial.facts.dropped)
                )
            }),
            late.map(|late| {
                format!(
                    "Invalid: the producers ran {} late at p99, which is in the latency. Lower the rate, quiet the host, \
                     or spread the load with --agents.",
                    time_figure(late)
                )
            }),
            (summary.unsent > 0 && !self.hits_broker()).then(|| {
                format!(
                    "Invalid: {} messages could not be sent ({}). Check the broker's limits and health, or lower the load.",
                    grouped(summary.unsent),
                    self.note(true).unwrap_or("no acknowledgement")
                )
            }),
        ];
        spoilers.into_iter().flatten().collect()
    }

    fn crashes(&self) -> Vec<String> {
        let consuming =
            self.ended.all.iter().map(|(process, _)| process).filter(|process| process.role.is_some());
        let told = |process: &super::processes::Process| {
            process.crash().map(|(status, words)| {
                format!("Crashed: {} ended by itself ({status}).{}", process.name(), last_words(words))
            })
        };
        consuming.filter_map(told).take(3).collect()
    }

    fn uncertainties(&self, trial: &Trial) -> Vec<String> {
        let (summary, facts, totals) = (&trial.summary, &trial.facts, &self.totals);
        let count =
            |counter| Some(totals[counter]).filter(|count| *count > 0).map(|count| grouped(count as u64));
        let (note, unfired) = (self.note(false).unwrap_or_default(), &self.timeline.unfired);
        let external = self.plan.spec.design.program().is_some();
        let busy = facts.host_load.filter(|load| *load > 0.9 && summary.clock_uncertainty_ms.is_none());
        let uncertainties = [
            count(Counter::RefusedFull).map(|times| format!("Redis hit its memory limit and refused {times} enqueues, which were tried again. Set `max_depth`.")),
            (!external && !note.is_empty() && totals[Counter::RefusedFull] == 0).then(|| format!("The first error was: {}", crate::text::printable(note))),
            count(Counter::Garbled).filter(|_| !self.by_commits).map(|lines| {
                format!("{lines} report line(s) were not understood, such as `{note}`. Write `<unix time in microseconds> done <id>`.")
            }),
            (external && !self.by_commits && summary.done == 0 && summary.lost > Some(0))
                .then(|| "The program committed but reported nothing. Append to LAGBENCH_REPORT, or set `observe = \"commits\"`.".to_owned()),
            (facts.strays > 0).then(|| format!("{} completion(s) named an id that the broker never acknowledged, and are not counted.", grouped(facts.strays))),
            self.by_commits.then(|| {
                "Seen through commits only: done means committed, and latency includes the commit interval. Losses, \
                 duplicates and order cannot be seen."
                    .to_owned()
            }),
            self.ended.all.iter().any(|(_, record)| record.ignored_sigterm).then(|| "The program ignored SIGTERM and was killed. Have it finish its message, commit and exit.".to_owned()),
            (summary.unsent > 0 && self.hits_broker()).then(|| format!("{} messages were given up while the broker was away, and are not in the ledger.", grouped(summary.unsent))),
            (self.records > summary.sent + summary.unsent && self.timeline.began).then(|| {
                "The producers wrote some messages twice, which shows as duplicates. Set `load.kafka.\"enable.idempotence\" = true`.".to_owned()
            }),
            (!unfired.is_empty()).then(|| format!("This consumer was spared a fault: {}. The trial was over, or the target was not running: move the fault.", unfired.join(", "))),
            facts.wait_ratio.filter(|ratio| *ratio > 1.05).map(|ratio| {
                format!("Simulated waits took {:.0}% longer than asked. Quiet the host, or use longer waits.", (ratio - 1.0) * 100.0)
            }),
            busy.map(|load| format!("The host's CPU was {:.0}% busy, so it may be the limit. Use a larger machine, or --agents.", load * 100.0)),
        ];
        uncertainties.into_iter().flatten().collect()
    }
}
