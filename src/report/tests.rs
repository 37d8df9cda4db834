use super::terminal::Detail;
use super::*;
use crate::analysis::planted::{Fate, PlantedQueue, run_of};
use crate::analysis::{
    ClassicGroupFacts, Disruption, ExpectationCheck, Goal, Run, ShareWarning, Trial, Warning,
};
use crate::base::clock::SECOND;
use crate::base::scheduling::Concurrency;

fn printed(trials: impl IntoIterator<Item = Trial>, detail: Detail) -> String {
    terminal::report(&run_of(trials), detail).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn named(name: &'static str, threads: usize) -> PlantedQueue {
    PlantedQueue { name, ..PlantedQueue::even(200, 3, threads, 10) }
}

#[test]
fn consumers_that_failed_alike_share_one_line_with_the_limit_and_its_remedy() {
    let text = printed(
        [named("a", 1), named("b", 1), named("c", 4), named("d", 8)].map(|queue| queue.trial()),
        Detail::OneScreen,
    );
    assert!(text.contains("Only c and d kept up. c ranks first, at 199 msg/s"), "{text}");
    assert!(text.contains("no clear difference in speed between it and d."), "{text}");
    assert!(
        text.contains(
            "- a and b: it gets 200 msg/s and can do about 100; messages waited for a free thread (limit: work). Untried:"
        ),
        "{text}"
    );
    assert_eq!(text.matches("(limit: ").count(), 1);
}

#[test]
fn a_pause_that_never_ends_is_blamed_on_the_consumer_and_any_other_on_the_broker() {
    let hit = |name, resumes| {
        let (stopped, broker_stopped) = ((SECOND, resumes), (SECOND, 3 * SECOND));
        PlantedQueue {
            stopped,
            broker_stopped,
            fault: Some(Disruption::Broker),
            drain: 20 * SECOND,
            ..named(name, 8)
        }
    };
    let text = printed([hit("a", 3 * SECOND).trial(), hit("b", 100 * SECOND).trial()], Detail::OneScreen);
    for expected in [
        "consumer before kill broker a <10 ms 2.00 s b <10 ms never resumed",
        "b never resumed after a fault on a broker.",
        "- b: a partition stayed unread after the brokers served it again",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
}

#[test]
fn a_missed_expectation_reads_as_a_failure() {
    let queue = PlantedQueue { expect: "max_lost = 0", ..named("a", 4).with_every(6, Fate::Lost) };
    let text = printed([queue.trial()], Detail::OneScreen);
    assert!(
        text.contains("FAILED max_lost = 0: 100 messages were lost") && !text.contains("kept up"),
        "{text}"
    );
}

#[test]
fn rounding_does_not_hide_a_near_miss() {
    let missed = |goal, wanted, measured| {
        let check =
            ExpectationCheck { goal, wanted, measured: Some(measured), at_least: false, passed: false };
        prose::problems::shortfall(&check)
    };
    assert_eq!(missed(Goal::MinThroughput, 200.0, 199.6), "it did 199.6 msg/s");
    assert_eq!(missed(Goal::MinThroughput, 200.0, 150.4), "it did 150 msg/s");
    assert_eq!(missed(Goal::MaxP99, 2000.0, 2003.2), "the p99 was 2003 ms");
    assert_eq!(missed(Goal::MaxP50, 100.0, 100.03), "the p50 was 100.03 ms");
    assert_eq!(missed(Goal::MinDone, 0.999, 0.9987), "99.87% of the messages were done");
}

#[test]
fn consumers_that_miss_one_expectation_share_a_line_with_the_closest_figure() {
    let losing =
        |name, every| PlantedQueue { expect: "max_lost = 0", ..named(name, 4).with_every(every, Fate::Lost) };
    let text = printed([losing("a", 6).trial(), losing("b", 60).trial()], Detail::OneScreen);
    assert!(
        text.contains("b and a FAILED max_lost = 0: for b, which came closest, 10 messages were lost."),
        "{text}"
    );
}

#[test]
fn what_expiry_gains_and_costs_is_said_beside_the_winner() {
    let mut expiring = named("expiring", 4).with_every(2, Fate::Skipped).audit();
    expiring.summary.expired = std::mem::take(&mut expiring.summary.skipped);
    let text = printed([named("all", 1).trial(), expiring.assessed()], Detail::OneScreen);
    assert!(
        text.contains("all ranks first") && text.contains("Expiry holds expiring to a p99 of 11"),
        "{text}"
    );
    assert!(text.contains("but it finishes only 50.0%."), "{text}");
}

#[test]
fn of_two_that_tie_the_one_without_duplicates_is_preferred() {
    let mut repeating = named("a", 4).trial();
    repeating.summary.duplicates = Some(600);
    let text = printed([repeating, named("b", 4).trial()], Detail::OneScreen);
    assert!(text.contains("b ranks first") && text.contains("the rank prefers no duplicates"), "{text}");
}

#[test]
fn a_faster_twin_is_no_advice_if_it_drops_the_cure_for_duplicates() {
    let report = |duplicates| {
        let mut plain = named("plain", 4).trial();
        plain.summary.duplicates = Some(duplicates);
        let consumers = serde_json::json!([{ "name": "inbox", "inbox": true }, { "name": "plain" }]);
        let resolved = serde_json::json!([{ "swept": [], "consumer": consumers }]);
        let run = Run { resolved, ..run_of([named("inbox", 1).trial(), plain]) };
        terminal::report(&run, Detail::OneScreen).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert!(report(0).contains("without `inbox`"), "{}", report(0));
    assert!(!report(5).contains("without `inbox`"), "{}", report(5));
}

/// An instance is killed 1 s into a load of 3 s, and its partition pauses for 5 s.
fn killed(name: &'static str, expect: &'static str) -> PlantedQueue {
    PlantedQueue {
        expect,
        stopped: (SECOND, 6 * SECOND),
        fault: Some(Disruption::InstanceLost),
        ..named(name, 4)
    }
}

fn answer(trials: impl IntoIterator<Item = Trial>) -> (String, table::Tone) {
    let content = review::ReportContent::of(&run_of(trials));
    (content.answer.join(" "), content.tone)
}

#[test]
fn work_that_a_fault_left_to_the_drain_is_not_shown_as_no_throughput() {
    let trial = PlantedQueue { stopped: (0, 6 * SECOND), ..killed("a", "") }.trial();
    let line = terminal::trial_line(&trial);
    assert!(line.starts_with("a, repeat 1: fell behind, p99"), "{line}");
    let text = printed([trial], Detail::OneScreen);
    assert!(text.contains("a fell behind.") && !text.contains("0 msg/s"), "{text}");
    assert!(!text.contains("fell behind 0 "), "{text}");
}

#[test]
fn a_loss_is_not_called_shedding() {
    let text = |fate| answer([named("a", 4).with_every(6, fate).trial()]).0;
    assert!(text(Fate::Lost).starts_with("a lost messages, at"), "{}", text(Fate::Lost));
    assert!(text(Fate::Skipped).starts_with("a shed load, at"), "{}", text(Fate::Skipped));

    let queue = named("a", 4).with_every(2, Fate::Skipped);
    let mut queue = PlantedQueue { poisoned: (0..queue.due.len() as _).step_by(2).collect(), ..queue };
    queue.fates.iter_mut().skip(1).step_by(6).for_each(|fate| *fate = Fate::Lost);
    let beside_poison = answer([queue.trial()]).0;
    assert!(beside_poison.starts_with("a lost messages, at"), "{beside_poison}");
}

#[test]
fn a_loss_test_that_passed_opens_with_its_counts_and_is_no_proof() {
    let mut trial = killed("a", "max_lost = 0").audit();
    trial.summary.duplicates = Some(12);
    let (text, tone) = answer([trial.assessed()]);
    let opening = "In this trial, a lost no message and made 12 duplicates. a meets the expectations";
    assert!(text.starts_with(opening) && tone == table::Tone::Good, "{text}");
    assert!(text.contains("Surviving one fault without a loss is no proof"), "{text}");
}

#[test]
fn a_loss_test_without_expectations_opens_with_who_lost_how_many() {
    let losing = |name, every| killed(name, "").with_every(every, Fate::Lost).trial();
    let (text, _) = answer([losing("a", 6), losing("b", 60), killed("c", "").trial()]);
    let opening = "In these trials, b and a lost 10 to 100 messages; no consumer made a duplicate.";
    assert!(text.starts_with(opening), "{text}");
    assert!(!answer([losing("a", 6)]).0.contains("no proof"));
}

#[test]
fn a_loss_test_claims_nothing_that_cannot_be_seen() {
    let (text, _) = answer([PlantedQueue { commits_every: Some(SECOND / 4), ..killed("a", "") }.trial()]);
    assert!(text.starts_with("The losses and duplicates of a cannot be seen."), "{text}");
}

#[test]
fn a_fault_beside_a_latency_target_is_no_proof_either() {
    let (text, _) = answer([killed("a", "max_p99 = '1s'").trial()]);
    assert!(text.starts_with("a misses the expectations") && text.contains("is no proof"), "{text}");
}

#[test]
fn losses_by_every_consumer_do_not_read_as_the_loss_of_every_message() {
    let (text, _) = answer(["a", "b"].map(|name| named(name, 4).with_every(600, Fate::Lost).trial()));
    assert!(text.contains("Every consumer lost some messages."), "{text}");
}

#[test]
fn each_kind_of_share_group_warning_is_printed() {
    let mut trial = named("a", 4).trial();
    let archived = ShareWarning::Archived { messages: 3, deliveries: 5 };
    trial.assessment.warnings =
        [archived, ShareWarning::OutOfOrder { keyed: true }].map(Warning::Share).into();
    let text = printed([trial], Detail::OneScreen);
    assert!(text.contains("archived 3 messages") && text.contains("gives up order"), "{text}");
}

#[test]
fn a_figure_and_its_unit_stay_on_one_line() {
    let wrapped = terminal::wrap(&format!("{} 12.5 ms.", "x".repeat(94)), "", "");
    assert_eq!(wrapped.lines().last(), Some("12.5 ms."));
}

#[test]
fn a_ratio_agrees_with_the_table_and_has_an_interval_from_the_repeats() {
    let repeats = |name, rates: [f64; 3]| {
        (1..).zip(rates).map(move |(repeat, rate)| {
            let mut trial = PlantedQueue { repeat, ..named(name, 1) }.trial();
            trial.summary.done_per_s = Some(rate);
            trial
        })
    };
    let text = printed(
        repeats("slow", [49.0, 50.0, 51.0]).chain(repeats("a", [100.0, 104.0, 96.0])),
        Detail::Verbose,
    );
    assert!(
        text.contains("0.50× the throughput of a (95% interval over the repeats: 0.44 to 0.57)"),
        "{text}"
    );
}

#[test]
fn an_invalid_trial_leaves_no_winner_and_no_advice() {
    let mut spoilt = named("spoilt", 1).audit();
    spoilt.evidence.environment.broker_silence_s = 2.5;
    let text = printed([spoilt.assessed(), named("sound", 4).trial()], Detail::Verbose);
    assert!(
        text.contains("No winner is named") && text.contains("the broker did not answer for 2.50 s"),
        "{text}"
    );
    assert!(!text.contains("ranks first") && !text.contains("(limit: "), "{text}");
}

#[test]
fn a_clean_ledger_is_not_claimed_for_an_invalid_trial() {
    let mut spoilt = named("spoilt", 4).audit();
    spoilt.evidence.environment.broker_silence_s = 2.5;
    spoilt.summary.reordered = Some(1);
    let text = printed([spoilt.assessed(), named("sound", 4).trial()], Detail::OneScreen);
    assert!(text.contains("In the valid trials: No message was lost"), "{text}");
}

#[test]
fn a_fault_that_leaves_no_backlog_has_no_time_to_recover() {
    let mut trial = PlantedQueue { fault: Some(Disruption::Outage), ..named("a", 4) }.audit();
    trial.evidence.load.backlog_back_after_s = Some(0.0);
    let text = printed([trial.assessed()], Detail::Verbose);
    assert!(text.contains("built no new backlog") && !text.contains("recovered in"), "{text}");
    assert!(!text.contains(" 0 ms"), "{text}");
}

#[test]
fn trials_that_were_spoiled_alike_share_a_line_that_names_a_busy_host() {
    let spoilt = |name| {
        let mut trial = named(name, 4).audit();
        trial.evidence.environment.broker_silence_s = 2.5;
        trial.evidence.environment.host_load = Some(0.99);
        trial.assessed()
    };
    let text = printed([spoilt("a"), spoilt("b")], Detail::OneScreen);
    assert!(text.contains("- a and b: INVALID: in one of them, the broker did not answer"), "{text}");
    assert!(text.contains("CPU was 99% busy, which may be the cause"), "{text}");
}

#[test]
fn names_stay_text_in_every_file_and_the_table_fits() {
    let long = "x".repeat(60).leak();
    let names = ["=1+1", "<script>a|b</script>", long, "../x"];
    let parent = tempfile::tempdir().unwrap();
    let folder = Folder::claim(Some(&parent.path().join("run")), "s").unwrap();
    let mut run = run_of([]);
    for name in names {
        run.trials.push(named(name, 1).with_every(50, Fate::Lost).trial());
        folder.add_trial(&mut run).unwrap();
    }
    folder.save(&run).unwrap();
    let read = |name| std::fs::read_to_string(folder.path.join(name)).unwrap();
    for name in ["summary.csv", "latency.csv", "verdict.csv", "partitions.csv", "anomalies.csv"] {
        assert_eq!(read(name).matches("=1+1").count(), read(name).matches("'=1+1").count(), "{name}");
        assert!(read(name).contains("'=1+1"), "{name}");
    }
    assert_eq!(read("anomalies.csv").lines().count(), 1 + 4 * 12);
    assert!(
        !read("report.html").contains("<script")
            && !read("report.md").contains("<script")
            && read("report.md").contains("a\\|b")
    );
    assert!(folder.path.join("004-___x-1.hlog").exists());
    let text = terminal::report(&run, Detail::Verbose);
    assert!(text.lines().all(|line| line.chars().count() <= 100));
    assert_eq!(terminal::report(&Run::open(&folder.path).unwrap(), Detail::Verbose), text);
}

#[test]
fn a_folder_is_never_shared_or_overwritten() {
    let path = tempfile::tempdir().unwrap();
    let first = Folder::claim(Some(path.path()), "s").unwrap();
    assert!(Folder::claim(Some(path.path()), "s").is_err());
    first.save(&run_of([named("a", 4).trial()])).unwrap();
    drop(first);
    assert!(Folder::claim(Some(path.path()), "s").is_err());
}

#[test]
fn the_delay_of_an_empty_group_is_noted_only_if_its_fault_took_place() {
    let printed_after = |fault| {
        let mut trial = PlantedQueue { fault, ..named("a", 4) }.audit();
        trial.evidence.consumer.classic_group =
            Some(ClassicGroupFacts { min_instances: 1, rejoined_after_fault: true });
        printed([trial.assessed()], Detail::OneScreen)
    };
    assert!(printed_after(Some(Disruption::Rebalance)).contains("group.initial.rebalance.delay.ms"));
    assert!(!printed_after(None).contains("group.initial.rebalance.delay.ms"));
}

#[test]
fn concurrency_is_said_to_be_per_partition_where_each_has_a_queue() {
    let printed_with = |concurrency| {
        let mut trial = named("a", 4).trial();
        trial.evidence.consumer.scheduling.as_mut().unwrap().concurrency = concurrency;
        printed([trial], Detail::OneScreen)
    };
    assert!(printed_with(Concurrency::PerPartitionQueue(4)).contains("`concurrency` is per partition"));
    assert!(!printed_with(Concurrency::SharedQueue(4)).contains("per partition"));
}
