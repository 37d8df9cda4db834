//! The settings in `docs/clients.md` lose no message, and the defaults that it warns of do.

use crate::servers::on_kafka;
use crate::support::repository;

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

fn assert_only_the_default_loses_in_java(design: &str) {
    let (libraries, program) =
        (repository("examples/java/libs/*"), repository("tests/programs/Commits.java"));
    assert_only_the_default_loses(
        &format!("'java', '-XX:TieredStopAtLevel=1', '-cp', '{libraries}', '{program}', '{design}'"),
        "fault = [{ at = '3s', kill = 'consumer', restart_after = '0s' }]",
    );
}

#[test]
#[ignore = "needs Java"]
fn java_must_commit_each_record_by_its_offset() {
    assert_only_the_default_loses_in_java("each");
}

#[test]
#[ignore = "needs Java"]
fn java_must_not_auto_commit_while_another_thread_works() {
    assert_only_the_default_loses_in_java("keep-alive");
}

#[test]
#[ignore = "needs Java and Node"]
fn kafkajs_must_not_auto_resolve_a_batch_that_it_has_not_finished() {
    let (modules, program) =
        (repository("examples/kafkajs/node_modules"), repository("tests/programs/batches.js"));
    assert_only_the_default_loses(&format!("'env', 'NODE_PATH={modules}', 'node', '{program}'"), "");
}
