//! The pace, the measured causes and the tried remedies of scenarios whose right result is known.

use crate::servers::kafka;
use crate::support::{Outcome, Row, TestDir, repository, rows};

fn case(name: &str) -> TestDir {
    TestDir::new(&std::fs::read_to_string(repository(&format!("tests/advice/{name}.toml"))).unwrap())
}

fn predict(dir: &TestDir, more: &[&str]) -> Outcome {
    std::fs::remove_dir_all(dir.path("out")).ok();
    dir.call(&[&["predict", "s.toml", "--out", "out"], more].concat())
}

fn remedies(dir: &TestDir) -> Vec<Row> {
    rows(&dir.path("out/remedies.csv"))
}

fn flags(remedy: &Row) -> Vec<&str> {
    remedy.text("set").split("; ").flat_map(|assignment| ["--set", assignment]).collect()
}

#[test]
fn an_autoscaler_that_never_adds_the_last_instance_needs_a_higher_minimum() {
    let dir = case("autoscaler-tolerance");
    assert_eq!(predict(&dir, &[]).of("inline").text("limit"), "autoscale");
    let first = &remedies(&dir)[0];
    assert_eq!([first.text("set"), first.text("pace")], ["consumer.inline.autoscale.min=12", "kept-up"]);
}

#[test]
fn a_batch_consumer_is_told_to_raise_its_batch_size_and_then_keeps_up() {
    let dir = case("batch-told-to-go-parallel");
    let outcome = predict(&dir, &[]).says("Try --set consumer.batch.batch_size=");
    assert_eq!(["batch", "parallel"].map(|name| outcome.of(name).text("limit")), ["work", "key"]);
    let all = remedies(&dir);
    assert!(all.iter().all(|remedy| !remedy.text("set").contains("strategy")));
    assert_eq!(all.last().unwrap().text("gives_up"), "order");
    let applied = predict(&dir, &flags(&all[0]));
    for column in ["pace", "done_per_s", "p99_ms"] {
        assert_eq!(applied.of("batch").text(column), all[0].text(column));
    }
}

#[test]
fn a_late_autoscaler_is_told_to_start_with_more_instances() {
    let dir = case("late-autoscaler");
    let outcome = predict(&dir, &[]);
    assert_eq!(outcome.of("parallel").text("limit"), "autoscale");
    let all = remedies(&dir);
    let keeps_order = all.iter().find(|remedy| remedy.text("gives_up").is_empty()).unwrap();
    assert_eq!(keeps_order.text("set"), "consumer.parallel.autoscale.min=3");
    assert!(keeps_order.number("done_per_s") > 1.8 * outcome.of("parallel").number("done_per_s"));
}

#[test]
fn one_key_that_gets_more_than_a_thread_can_do_is_falling_behind() {
    let outcome = predict(&case("one-key-grows"), &[]).exits(1).says("one key gets 2.05 msg/s");
    assert_eq!(["pace", "limit"].map(|column| outcome.of("parallel").text(column)), ["fell-behind", "key"]);
}

#[test]
fn slow_batches_keep_up_wherever_the_load_ends() {
    let durations: Vec<String> = (0..=12).map(|step| format!("'{}ms'", 20_000 + 250 * step)).collect();
    let sweep = format!("sweep.\"load.duration\"=[{}]", durations.join(", "));
    let outcome = predict(&case("slow-batches"), &["--set", &sweep]).exits(0);
    assert_eq!(outcome.rows.iter().filter(|row| row.text("pace") == "kept-up").count(), 13);
}

#[test]
#[ignore = "needs Java"]
fn a_broker_that_is_frozen_past_the_end_of_the_load_is_no_better_than_one_that_thaws_before() {
    // The case at half its length: the freeze ends just before the load does, or just after.
    for lasts in ["fault.0.lasts=3500ms", "fault.0.lasts=4500ms"] {
        let shorter = [
            "--set",
            "load.duration=5s",
            "--set",
            "fault.0.at=1s",
            "--set",
            "consumer.inline.work.wait=16ms",
        ];
        let outcome =
            case("longer-outage").run(&[&["--kafka", "local", "--set", lasts], &shorter[..]].concat());
        assert_eq!(
            ["pace", "limit"].map(|column| outcome.of("inline").text(column)),
            ["fell-behind", "broker"]
        );
    }
}

#[test]
#[ignore = "needs Java"]
fn a_client_that_its_own_fetch_settings_starve_has_them_named() {
    let dir = case("own-fetch-setting");
    // How much one fetch brings varies, and at the case's own rate it is sometimes enough.
    let load = ["--set", "load.duration=6s", "--set", "load.rate=3000/s"];
    let outcome = dir.run(&[&["--kafka", kafka(), "--only", "slow"], &load[..]].concat());
    let outcome = outcome
        .says("waited for the client to fetch them")
        .says("fetch.queue.backoff.ms=1000")
        .says("Untried");
    assert_eq!(["pace", "limit"].map(|column| outcome.of("slow").text(column)), ["fell-behind", "fetch"]);
    assert_eq!(remedies(&dir)[0].text("tried"), "");
}

#[test]
fn a_remedy_may_change_the_strategy_of_a_swept_consumer_and_report_shows_it_again() {
    let dir = TestDir::new(
        "topic.partitions = 2
        load = { rate = '100/s', duration = '5s', keys = 1000 }
        defaults = { poll_records = 10, work.wait = '50ms' }
        sweep.'consumer.inline.instances' = [1, 2]
        consumer = [{ strategy = 'inline' }]",
    );
    let printed = predict(&dir, &[]).says("strategy=parallel").text;
    let saved = remedies(&dir);
    std::fs::remove_file(dir.path("out/remedies.csv")).unwrap();
    let again = dir.call(&["report", "out"]).text;
    let advice =
        |text: &str| text.split("Try --set").skip(1).map(|rest| rest[..80].to_owned()).collect::<Vec<_>>();
    assert_eq!((advice(&again), remedies(&dir).len()), (advice(&printed), saved.len()));

    let first = &saved[0];
    let applied = predict(&dir, &flags(first));
    let instances = "consumer.inline.instances";
    let row = applied.rows.iter().find(|row| row.text(instances) == first.text(instances)).unwrap();
    assert_eq!(["consumer", "strategy"].map(|column| row.text(column)), ["inline", "parallel"]);
    assert_eq!(row.text("p99_ms"), first.text("p99_ms"));
}

#[test]
fn a_group_that_one_busy_member_stops_has_that_as_its_cause() {
    let dir = TestDir::new(
        "topic.partitions = 4
        load = { rate = '5/s', duration = '40s' }
        fault = [{ at = '5s', add = 'consumer' }]
        consumer = [{ strategy = 'inline', instances = 2, work = { wait = '10ms', stall = { share = '3%', lasts = '15s' } } }]",
    );
    let outcome = predict(&dir, &[]).says("the group stopped on all partitions");
    assert_eq!(outcome.of("inline").text("limit"), "rebalance");
}

#[test]
fn a_loss_is_cured_at_its_cause_and_not_by_a_change_that_the_kill_happens_to_miss() {
    let dir = TestDir::new("");
    let outcome = dir.call(&["predict", "crash", "--out", "out", "--only", "commit-before-work"]);
    assert!(outcome.of("commit-before-work").count("lost") > 0);
    let all = remedies(&dir);
    assert!(all.iter().all(|remedy| remedy.text("set").contains("commit=after-work")), "{all:?}");
    assert_eq!(all[0].text("pace"), "kept-up");
}

#[test]
fn a_pool_that_a_poisoned_key_has_filled_is_stalled_and_needs_a_dead_letter_queue() {
    let dir = TestDir::new("");
    let outcome = dir.call(&["predict", "poison", "--out", "out", "--only", "retry-forever"]);
    assert_eq!(
        ["status", "limit"].map(|column| outcome.of("retry-forever").text(column)),
        ["stalled", "retries"]
    );
    assert_eq!(remedies(&dir)[0].text("gives_up"), "endless-retries");
}

#[test]
fn a_rare_message_that_would_stop_the_consumer_counts_although_the_load_is_too_short_to_have_one() {
    let dir = TestDir::new(
        "load = { rate = '20/s', duration = '5s', keys = 1000 }
        defaults = { strategy = 'inline', timeout = '10s', work.wait = '5ms' }
        consumer = [
          { name = 'poison', work.poison = '0.01%', retry.attempts = 'forever' },
          { name = 'stall', work.stall = { share = '0.01%', lasts = '15s' } },
          { name = 'alive', strategy = 'keep-alive', work.stall = { share = '0.01%', lasts = '15s' } },
        ]",
    );
    let outcome =
        predict(&dir, &[]).says("would stall").says("retry.then=dead-letter").says("strategy=keep-alive");
    let judged = |name| ["pending", "pace", "limit"].map(|column| outcome.of(name).text(column));
    assert_eq!(judged("poison"), ["0", "fell-behind", "retries"]);
    assert_eq!(judged("stall"), ["0", "fell-behind", "evictions"]);
    assert_eq!(judged("alive"), ["0", "kept-up", ""]);
}

#[test]
fn a_retry_budget_that_the_failures_use_up_does_not_keep_up() {
    let dir = TestDir::new(
        "load = { rate = '99/s', duration = '60s', keys = 1000 }
        sweep.'defaults.retry.budget' = ['15%', '24%']
        consumer = [{ strategy = 'parallel', work = { wait = '10ms', fail = '20%' }, retry = { attempts = 10, backoff = '10ms' } }]",
    );
    for row in &predict(&dir, &[]).rows {
        assert_eq!([row.text("pace"), row.text("limit")], ["fell-behind", "guard"]);
    }
    assert_eq!(remedies(&dir)[0].text("set"), "defaults.retry.budget=50%");
}

#[test]
fn survivors_that_cannot_carry_the_load_have_not_recovered() {
    let dir = TestDir::new(
        "topic.partitions = 6
        load = { rate = '24/s', duration = '30s' }
        fault = [{ at = '5s', stop = 'consumer' }]
        consumer = [{ strategy = 'inline', instances = 3, work.wait = '100ms' }]",
    );
    let outcome = predict(&dir, &[]).says("it gets 24.0 msg/s and can do at most 20.0");
    assert_eq!(["limit", "recovery_s"].map(|column| outcome.of("inline").text(column)), ["work", ""]);
}

#[test]
fn a_projected_time_to_clear_a_backlog_is_that_of_the_busiest_instance() {
    // Two of the four instances have two partitions, and so need 200 s for their 2,000 messages.
    let dir = TestDir::new(
        "topic.partitions = 6
        load = { backlog = 6000, drain = '20s' }
        consumer = [{ strategy = 'inline', instances = 4, work.wait = '100ms' }]",
    );
    predict(&dir, &[]).says("would clear the backlog in about 3 min");
}
