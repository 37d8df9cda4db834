//! Rebalances, faults and large payloads in the model. The scenarios with known results are in `tests/model/`.

use crate::servers::kafka;
use crate::support::{Outcome, Row, TestDir, repository, rows};

const PREDICT: [&str; 4] = ["predict", "s.toml", "--out", "out"];

fn case(name: &str) -> String {
    std::fs::read_to_string(repository(&format!("tests/model/{name}.toml"))).unwrap()
}

fn predict(scenario: &str) -> Outcome {
    TestDir::new(scenario).call(&PREDICT).exits(0)
}

/// The predicted and the measured outcome, which must have the same pace.
fn predict_and_run(scenario: &str) -> [Outcome; 2] {
    let predicted = predict(scenario);
    let measured = TestDir::new(scenario).run(&["--kafka", kafka()]).exits(0);
    for (predicted, measured) in predicted.rows.iter().zip(&measured.rows) {
        assert_eq!(predicted.text("pace"), measured.text("pace"));
    }
    [predicted, measured]
}

#[track_caller]
fn assert_near(row: &Row, column: &str, expected: f64, tolerance: f64) {
    assert!((row.number(column) - expected).abs() <= tolerance, "{column} is not near {expected}: {row:?}");
}

#[test]
fn the_autoscaler_keeps_doubling_after_a_burst_and_stays_up_for_five_minutes() {
    let dir = TestDir::new(&case("autoscaler-keeps-doubling"));
    dir.call(&PREDICT).exits(0);
    let timeline = rows(&dir.path("out/timeline.csv"));
    let instances_at = |seconds: f64| {
        timeline.iter().find(|row| row.number("time_s") >= seconds).unwrap().count("instances")
    };
    assert_eq!([25.0, 40.0, 55.0, 70.0, 85.0, 320.0, 400.0].map(instances_at), [1, 4, 8, 16, 24, 24, 1]);
}

#[test]
fn a_larger_payload_costs_more_until_the_broker_may_be_the_limit() {
    let scenario = case("large-payloads");
    TestDir::new(&scenario)
        .call(&PREDICT)
        .exits(2)
        .says("does not cover a payload size and rate that send 1049 MB/s");
    let spread = format!("topic.partitions = 8\n{scenario}");
    let outcomes = ["1KiB", "256KiB", "2MiB"].map(|size| predict(&spread.replace("1MiB", size)));
    let rows = outcomes.each_ref().map(|outcome| outcome.of("inline"));
    assert!(rows.is_sorted_by(|smaller, larger| smaller.number("p99_ms") < larger.number("p99_ms")));
    assert_eq!(rows.map(|row| row.text("pace")), ["kept-up", "kept-up", "fell-behind"]);
}

#[test]
fn structured_json_costs_more_to_parse_than_a_generated_payload_of_its_size() {
    let scenario = "load = { backlog = 100, size = '100kB' }\nconsumer = [{ strategy = 'inline' }]";
    let dir = TestDir::new(&scenario.replace("size = '100kB'", "payloads = 'own.jsonl'"));
    dir.write("own.jsonl", &format!("{{\"items\":[{}{{}}]}}\n", "{\"a\":123},".repeat(10_000)));
    let rate = |outcome: Outcome| outcome.of("inline").number("done_per_s");
    assert!(rate(predict(scenario)) > 5.0 * rate(dir.call(&PREDICT)));
}

#[test]
fn a_member_hears_of_a_rebalance_only_at_its_next_poll() {
    let scenario = case("long-poll-rebalance");
    let outcome = predict(&scenario);
    assert_near(outcome.of("inline"), "longest_pause_s", 18.5, 1.0);
    assert_near(outcome.of("inline"), "p50_ms", 9900.0, 1000.0);
    let signalling = predict(&scenario.replace("\"inline\"", "\"early-heartbeat\""));
    assert!(signalling.of("early-heartbeat").number("p50_ms") < 2000.0);
}

#[test]
fn a_member_that_never_rejoins_stops_every_partition() {
    let dir = TestDir::new(&case("stuck-member-rebalance"));
    let outcome = dir.call(&PREDICT).exits(0).says("stopped on all partitions");
    assert_near(outcome.of("inline"), "done", 0.18 * 750.0, 15.0);
    let partitions = rows(&dir.path("out/partitions.csv"));
    assert_eq!(partitions.iter().filter(|row| row.count("done") < row.count("sent") / 2).count(), 6);
}

#[test]
fn each_kill_hits_the_instance_that_it_names() {
    let outcome = predict(&case("two-kills"));
    assert_eq!(outcome.of("inline").counts(["done", "pending", "lost"]), [600, 600, 0]);
}

#[test]
fn a_member_that_keeps_polling_but_does_not_rejoin_in_time_is_evicted() {
    let scenario = "topic.partitions = 2
        load = { backlog = 4, drain = '60s' }
        consumer = [{ strategy = 'keep-alive', timeout = '6s', work.wait = '10s' }]";
    assert_eq!(predict(scenario).of("keep-alive").count("done"), 4);
    let rebalanced = predict(&format!("{scenario}\nfault = [{{ at = '1s', add = 'consumer' }}]"));
    assert_eq!(
        rebalanced.says("a rebalance waits no longer than the timeout").of("keep-alive").text("status"),
        "evicted"
    );
}

#[test]
fn a_rolling_restart_skips_an_instance_that_has_gone_before_its_turn() {
    let outcome = predict(
        "topic.partitions = 3
        load = { rate = '10/s', duration = '30s' }
        consumer = [{ strategy = 'inline', instances = 3 }]
        fault = [
          { at = '2s', rolling_restart = 'consumer' },
          { at = '2100ms', stop = 'consumer', instance = 3, restart_after = '0s' },
        ]",
    );
    assert_eq!(outcome.of("inline").count("peak_instances"), 3);
}

#[test]
fn a_kill_loses_only_what_was_committed_before_its_work() {
    let outcome = predict(
        "load = { backlog = 100, drain = '30s' }
        defaults = { strategy = 'inline', poll_records = 20, timeout = '6s', work.wait = '100ms' }
        consumer = [{ name = 'before', commit = 'before-work' }, { name = 'after' }]
        fault = [{ at = '550ms', kill = 'consumer', restart_after = '1s' }]",
    );
    // The first poll returns one message, and the second twenty. Five are done at the kill.
    assert_eq!(outcome.of("before").counts(["lost", "duplicates"]), [16, 0]);
    assert_eq!(outcome.of("after").counts(["lost", "duplicates"]), [0, 5]);
}

#[test]
#[ignore = "needs Java"]
fn a_long_poll_delays_a_rebalance_as_on_kafka() {
    let [predicted, measured] = predict_and_run(
        "topic.partitions = 4
        load = { backlog = 300, rate = '40/s', duration = '16s', keys = 1000 }
        consumer = [{ strategy = 'inline', poll_records = 200, work.wait = '40ms' }]
        fault = [{ at = '1s', add = 'consumer' }, { at = '1s', add = 'consumer' }, { at = '1s', add = 'consumer' }]",
    );
    let pause = measured.of("inline").number("longest_pause_s");
    assert!(pause > 5.0, "{pause}");
    assert_near(predicted.of("inline"), "longest_pause_s", pause, 0.3 * pause);
}

#[test]
#[ignore = "needs Java"]
fn a_stuck_member_stops_the_group_as_on_kafka() {
    let scenario = case("stuck-member-rebalance").replace("25s", "12s");
    let [predicted, measured] =
        predict_and_run(&scenario).map(|outcome| outcome.says("stopped on all partitions"));
    // Both stop at the first heartbeat after the fault, and a heartbeat interval holds 90 messages.
    assert_near(predicted.of("inline"), "done", measured.of("inline").number("done"), 90.0);
}

#[test]
#[ignore = "needs Java"]
fn a_kill_and_a_rolling_restart_repeat_as_much_as_on_kafka() {
    let [predicted, measured] = predict_and_run(
        "topic.partitions = 4
        load = { rate = '40/s', duration = '14s', drain = '3s' }
        consumer = [{ strategy = 'parallel', instances = 3, timeout = '3s', commit_interval = '60s', work.wait = '5ms' }]
        fault = [{ at = '2s', kill = 'consumer' }, { at = '7s', rolling_restart = 'consumer' }]",
    );
    let (predicted, measured) = (predicted.of("parallel"), measured.of("parallel"));
    assert_eq!(predicted.counts(["done", "lost"]), measured.counts(["done", "lost"]));
    assert_near(predicted, "duplicates", measured.number("duplicates"), 8.0);
    assert_near(predicted, "longest_pause_s", measured.number("longest_pause_s"), 1.5);
}
