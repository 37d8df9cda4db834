//! Trouble that no scenario planned is named, and never turned into advice about a design.

use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use crate::servers::kafka;
use crate::support::{Outcome, TestDir, eventually, signal};

const LOAD: &str = "load = { rate = '100/s', duration = '6s', drain = '10s' }";

fn start_loaded(consumer: &str, kafka: &str) -> (TestDir, Child) {
    let dir = TestDir::new(&format!("{LOAD}\nconsumer = [{{ {consumer}, work.wait = '7ms' }}]"));
    let child = dir.runner(&["--kafka", kafka]).spawn().unwrap();
    eventually("the trial runs", || {
        dir.processes().iter().filter(|line| line.contains("play-a-part")).count() >= 2
    });
    std::thread::sleep(Duration::from_secs(2));
    (dir, child)
}

#[track_caller]
fn assert_blames(outcome: Outcome, cause: &str) {
    let outcome = outcome.says(cause).says("tried once more");
    assert!(!outcome.text.contains("(limit: ") && !outcome.text.contains("fell behind"));
}

#[test]
#[ignore = "needs Java"]
fn a_frozen_broker_is_named() {
    let (dir, child) = start_loaded("strategy = 'inline'", "local");
    let broker = dir.process_id("kafka.Kafka");
    kill(broker, Signal::SIGSTOP).unwrap();
    std::thread::sleep(Duration::from_millis(2500));
    kill(broker, Signal::SIGCONT).unwrap();
    assert_blames(dir.finish(child), "the broker did not answer for");
}

#[test]
#[ignore = "needs Java"]
fn a_produce_quota_is_named() {
    let cache =
        std::env::var_os("LAGBENCH_CACHE").map_or(dirs::cache_dir().unwrap().join("lagbench"), Into::into);
    let jars = std::env::var_os("KAFKA_HOME")
        .map_or(cache.join("kafka-4.3.1"), |home| std::path::Path::new(&home).join("libs"));
    let mut alter = Command::new("java");
    alter.args(["-XX:TieredStopAtLevel=1", "-cp"]).arg(jars.join("*")).args([
        "kafka.admin.ConfigCommand",
        "--bootstrap-server",
        kafka(),
    ]);
    alter.args(
        "--alter --add-config producer_byte_rate=10000 --entity-type clients --entity-name throttled"
            .split(' '),
    );
    let altered = alter.output().unwrap();
    assert!(altered.status.success(), "{altered:?}");

    let dir = TestDir::new(&format!("{LOAD}\nconsumer = [{{ strategy = 'inline', work.wait = '7ms' }}]"));
    let outcome = dir.run(&["--kafka", kafka(), "--set", "load.kafka.client.id=throttled"]).exits(4);
    assert_eq!(outcome.of("inline").text("limit"), "broker");
    assert_blames(outcome, "produce quota");
}

#[test]
#[ignore = "needs Java"]
fn a_private_redis_that_dies_is_named() {
    // One job at a time could not carry this load on a busy host, and the second try would rightly fall behind.
    let (dir, child) = start_loaded("strategy = 'offload', concurrency = 8", kafka());
    kill(dir.process_id("redis-server"), Signal::SIGKILL).unwrap();
    assert_blames(dir.finish(child), "Redis died");
}

#[test]
#[ignore = "needs Java"]
fn a_paused_lagbench_is_named_and_does_not_move_the_deadline() {
    let dir = TestDir::new(
        "load = { backlog = 200, drain = '4s' }\nconsumer = [{ strategy = 'inline', work.wait = '30ms' }]\nexpect.max_pending = 0",
    );
    let child = dir.runner(&["--kafka", kafka()]).spawn().unwrap();
    eventually("the trial runs", || dir.processes().iter().any(|line| line.contains("play-a-part")));
    std::thread::sleep(Duration::from_secs(2));
    signal(&child, Signal::SIGSTOP);
    std::thread::sleep(Duration::from_secs(6));
    signal(&child, Signal::SIGCONT);
    let outcome = dir.finish(child).exits(1).says("lagbench itself was paused").says("tried once more");
    assert!(outcome.of("inline").count("pending") > 60);
}
