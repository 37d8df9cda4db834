//! A race in sentences that a user can defend.

use super::tables::percent;
use crate::analysis::{Capacity, Race, Standing, Status, Summary, diagnose};
use crate::units::{figure, grouped, time_figure};

fn list(items: &[impl AsRef<str>]) -> String {
    let items: Vec<&str> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

pub fn headline(race: &Race<'_>) -> String {
    let valid: Vec<&Standing<'_>> =
        race.standings.iter().filter(|standing| standing.status() != Status::Invalid).collect();
    let Some(leader) = valid.first() else {
        return "There is no verdict, because no trial is valid.".to_owned();
    };
    let mut sentences = Vec::new();
    let meeting: Vec<&str> = valid
        .iter()
        .filter(|standing| standing.meets() == Some(true))
        .map(|standing| standing.name)
        .collect();
    if valid.iter().any(|standing| standing.meets().is_some()) {
        let alike = valid.iter().all(|standing| standing.trials[0].expected == leader.trials[0].expected);
        let what = if alike {
            format!("the expectations ({})", leader.trials[0].expected.join(", "))
        } else {
            "its expectations".to_owned()
        };
        sentences.push(match meeting[..] {
            [] => format!("No consumer meets {what}."),
            [only] if valid.len() > 1 => format!("{only} is the only consumer that meets {what}."),
            [only] => format!("{only} meets {what}."),
            _ => format!("Each of {} meets {what}.", list(&meeting)),
        });
    }
    let Some(rate) = leader.mean(|summary| summary.done_per_s).filter(|_| leader.done_share() > Some(0.0))
    else {
        sentences.push(format!("{} finished nothing.", leader.name));
        return sentences.join(" ");
    };
    let verb = match leader.status() {
        Status::Stalled => "stalls, averaging",
        Status::Crashed => "crashes, averaging",
        _ if leader.fell_behind() => "falls behind, at",
        _ if leader.is_paced() => "keeps up, at",
        _ => "drains",
    };
    let p99 =
        leader.latency.at(99.0).filter(|_| leader.is_paced()).map(|p99| format!(" with a p99 of {p99}"));
    let first = if valid.len() > 1 { "ranks first: it " } else { "" };
    sentences.push(format!(
        "{} {first}{verb} {} msg/s{}.",
        leader.name,
        figure(rate),
        p99.unwrap_or_default()
    ));
    let partial = leader.done_share().filter(|share| *share < 1.0);
    sentences.extend(partial.map(|share| format!("It finished only {} of the messages.", percent(share))));
    let tied = valid[1..].iter().filter(|other| is_tie(leader, other) && other.meets() == leader.meets());
    let tied: Vec<&str> = tied.map(|other| other.name).collect();
    sentences.extend(
        (!tied.is_empty())
            .then(|| format!("There is no clear difference in speed between it and {}.", list(&tied))),
    );
    sentences.join(" ")
}

fn is_tie(leader: &Standing<'_>, other: &Standing<'_>) -> bool {
    let gap = leader.gap(other);
    gap.ratio.is_some()
        && !gap.clear
        && (leader.status() >= Status::Stalled) == (other.status() >= Status::Stalled)
}

/// What is to be said of one consumer, as labelled lines.
pub fn remarks(standing: &Standing<'_>, leader: &Standing<'_>) -> Vec<(&'static str, String)> {
    let mut remarks = Vec::new();
    if standing.status() != Status::Invalid {
        let missed = standing.trials.iter().find(|trial| !trial.missed.is_empty());
        remarks.extend(missed.map(|trial| ("Misses", trial.missed.join("; "))));
        remarks.extend((standing.name != leader.name).then(|| ("Rank", rank(standing, leader))));
        remarks.extend(diagnose(standing.typical()).into_iter().map(|cause| ("Limit", cause)));
        remarks.extend([
            ("Fates", fates(standing)),
            ("Faults", faults(standing)),
            ("Price", price(standing)),
        ]);
        remarks.retain(|(_, text)| !text.is_empty());
    }
    // Repeats give the same warning with other figures, and one of each kind is enough.
    let kind = |warning: &str| warning.chars().filter(|c| c.is_alphabetic()).take(24).collect::<String>();
    for trial in standing.invalid.iter().chain(&standing.trials) {
        for warning in &trial.warnings {
            if !remarks.iter().any(|(label, known)| *label == "Warning" && kind(known) == kind(warning)) {
                remarks.push(("Warning", warning.clone()));
            }
        }
    }
    remarks
}

fn rank(standing: &Standing<'_>, leader: &Standing<'_>) -> String {
    let (gap, first) = (leader.gap(standing), leader.name);
    let what = if gap.by_throughput { "throughput" } else { "p99" };
    let Some(ratio) = gap.ratio else { return format!("no {what} to set against that of {first}") };
    let bounded = [standing, leader].iter().any(|side| side.latency.at(99.0).is_some_and(|p99| p99.at_least));
    let text = match (gap.clear, gap.by_throughput, ratio.value >= 1.0) {
        (false, ..) => format!("no clear difference from {first} in {what}: {ratio}"),
        (_, true, true) => format!("{first} has {ratio} its throughput"),
        (_, true, false) => format!("{} the throughput of {first}", ratio.inverse()),
        (_, false, true) => format!("{ratio} the p99 of {first}"),
        (_, false, false) => format!("{first} has {} its p99", ratio.inverse()),
    };
    let shares = standing.done_share().zip(leader.done_share()).filter(|(ours, theirs)| ours != theirs);
    let shares = shares.map(|(ours, theirs)| {
        format!("; it finished {} of the messages, and {first} {}", percent(ours), percent(theirs))
    });
    format!(
        "{text}{}{}",
        if bounded && !gap.by_throughput { ", from a lower bound" } else { "" },
        shares.unwrap_or_default()
    )
}

type Counted = (&'static str, fn(&Summary) -> Option<u64>);

fn counts(standing: &Standing<'_>, counts: &[Counted]) -> Vec<String> {
    let some = |(name, count): &Counted| {
        Some(format!("{} {name}", grouped(standing.total(count).filter(|total| *total > 0)?)))
    };
    counts.iter().filter_map(some).collect()
}

fn fates(standing: &Standing<'_>) -> String {
    let all: [Counted; 10] = [
        ("expired at fetch", |summary| Some(summary.expired_at_fetch)),
        ("expired at start", |summary| Some(summary.expired_at_start)),
        ("expired on retry", |summary| Some(summary.expired_on_retry)),
        ("started late", |summary| summary.started_late),
        ("finished late", |summary| summary.finished_late),
        ("retries", |summary| summary.retries),
        ("recovered from dead letters", |summary| Some(summary.recovered)),
        ("dead-lettered", |summary| Some(summary.dead_lettered)),
        ("corrupted", |summary| Some(summary.corrupted)),
        ("skipped", |summary| Some(summary.skipped)),
    ];
    counts(standing, &all).join(", ")
}

fn faults(standing: &Standing<'_>) -> String {
    if !standing.trials.iter().flat_map(|trial| &trial.marks).any(|mark| mark.fault) {
        return String::new();
    }
    let seconds =
        |of: fn(&Summary) -> Option<f64>| standing.mean(of).map(|seconds| time_figure(seconds * 1e3));
    let always = standing.values(|summary| summary.recovery_s).len() == standing.trials.len();
    let recovery = seconds(|summary| summary.recovery_s).filter(|_| always);
    let recovery =
        recovery.map_or("did not always recover".to_owned(), |time| format!("recovered in {time}"));
    let pause =
        seconds(|summary| summary.longest_pause_s).map(|time| format!("a partition paused for up to {time}"));
    [Some(recovery), pause]
        .into_iter()
        .flatten()
        .chain(counts(standing, &[("rebalance(s)", |summary| summary.rebalances)]))
        .collect::<Vec<_>>()
        .join(", ")
}

fn price(standing: &Standing<'_>) -> String {
    let anomalies = counts(
        standing,
        &[("duplicates", |summary| summary.duplicates), ("reordered", |summary| summary.reordered)],
    );
    let resources = [
        standing.mean(|summary| summary.cpu_s).map(|seconds| format!("{} s of CPU", figure(seconds))),
        standing.mean(|summary| summary.peak_rss_mb).map(|megabytes| format!("{} MB", figure(megabytes))),
        standing.trials[0].summary.total_concurrency.map(|calls| format!("total concurrency {calls}")),
    ];
    anomalies.into_iter().chain(resources.into_iter().flatten()).collect::<Vec<_>>().join(", ")
}

pub fn capacity_headline(all: &[Capacity]) -> String {
    let mut held: Vec<(&Capacity, f64)> =
        all.iter().filter_map(|found| Some((found, found.held_per_s?))).collect();
    held.sort_by(|a, b| b.1.total_cmp(&a.1));
    let Some((best, rate)) = held.first() else { return "No consumer held any rate.".to_owned() };
    let name = |found: &Capacity| {
        format!("{} {}", found.consumer, super::tables::swept(&found.swept)).trim_end().to_owned()
    };
    let times =
        held[1..].last().map(|(least, lowest)| format!(", {} times {}", figure(rate / lowest), name(least)));
    let bound = if best.harness_limited { "at least " } else { "" };
    format!("{} sustains {bound}{} msg/s{}.", name(best), figure(*rate), times.unwrap_or_default())
}

pub fn capacity_limit(found: &Capacity) -> Option<String> {
    let at = figure(found.failed_per_s?);
    Some(match found.harness_limited {
        true => format!("at {at} msg/s the generator or broker gave out first: {}", found.limit),
        false => format!("at {at} msg/s {}", found.limit),
    })
}
