//! The recipes and settings in `docs/clients.md` lose no message, and the defaults that it warns of do.

use crate::servers::{kafka, on_kafka};
use crate::support::{Outcome, TestDir, repository};

/// Runs one design's recipe for each client, with one instance, and checks that each finished every message.
fn audit_recipes(design: &str, settings: &[&str]) -> Outcome {
    let scenario = repository(&format!("examples/recipes/{design}.toml"));
    let mut arguments = vec!["run", &scenario, "--out", "out", "--kafka", kafka()];
    for setting in settings.iter().chain(&["defaults.instances=1"]) {
        arguments.extend(["--set", setting]);
    }
    let outcome = TestDir::new("").call(&arguments).exits(0);
    for client in ["kafkajs", "java", "python"] {
        outcome.of(client).assert_complete();
    }
    outcome
}

#[test]
#[ignore = "needs Java, Node and Python"]
fn the_nine_recipes_finish_every_message_in_order() {
    // The outage lasts through a commit, so an offset that is committed too early is lost in the kill.
    let crash_in_an_outage = [
        "fault=[{ at = '500ms', outage = 'dependency', lasts = '2s' }, { at = '2s', kill = 'consumer', restart_after = '0s' }]",
        "load.rate=20/s",
        "load.duration=2500ms",
        // The default drain does not wait for a service that is slow to start again, as on a busy host.
        "load.drain=90s",
        "dependency.time=200ms",
        "defaults.env.TIMEOUT_MS=2000",
    ];
    std::thread::scope(|scope| {
        scope.spawn(|| audit_recipes("keyed-pool", &crash_in_an_outage));
        scope.spawn(|| audit_recipes("batch", &crash_in_an_outage));
        // The task outlasts the timeout, so it would be repeated after an eviction.
        let outcome = audit_recipes("long-task", &["load.rate=2/s", "load.duration=1s"]);
        assert!(outcome.rows.iter().all(|row| row.count("duplicates") == 0));
    });
}

/// `command` is the items of a TOML array, to which `safe` or `default` is added.
fn assert_only_the_default_loses(command: &str, more: &str) {
    let outcome = on_kafka(&format!(
        "topic.partitions = 1
        load = {{ backlog = 250, producers = 1, drain = '60s' }}
        consumer = [{{ name = 'safe', command = [{command}, 'safe'] }}, {{ name = 'default', command = [{command}, 'default'] }}]
        defaults = {{ strategy = 'external', join_within = '60s' }}
        {more}"
    ));
    outcome.of("safe").assert_complete();
    assert!(outcome.of("default").count("lost") > 20);
}

#[test]
#[ignore = "needs Java"]
fn java_must_commit_each_record_by_its_offset() {
    let (libraries, program) =
        (repository("examples/java/libs/*"), repository("tests/programs/Commits.java"));
    assert_only_the_default_loses(
        &format!("'java', '-XX:TieredStopAtLevel=1', '-cp', '{libraries}', '{program}'"),
        "fault = [{ at = '3s', kill = 'consumer', restart_after = '0s' }]",
    );
}

#[test]
#[ignore = "needs Java and Node"]
fn kafkajs_must_not_auto_resolve_a_batch_that_it_has_not_finished() {
    let (modules, program) =
        (repository("examples/kafkajs/node_modules"), repository("tests/programs/batches.js"));
    assert_only_the_default_loses(&format!("'env', 'NODE_PATH={modules}', 'node', '{program}'"), "");
}
