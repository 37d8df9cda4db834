//! Payloads and work times from the user's own files.

use crate::commands::SMALL;
use crate::servers::kafka;
use crate::support::{TestDir, repository};

const CHANGES: &str = "{\"after\":{\"id\":1}}\n{\"after\":null}\nnull\n";

#[test]
fn check_shows_what_was_read_in_a_few_lines() {
    let steps = vec!["{ rate = '10/s', lasts = '1s' }"; 2000].join(", ");
    let dir = TestDir::new(&format!(
        "load = {{ payloads = 'changes', key_field = 'after.id', steps = [{steps}] }}
        [[consumer]]
        strategy = 'inline'
        work.wait = {{ samples = 'times', where.check = 'Is_OK' }}"
    ));
    dir.write("changes", CHANGES);
    dir.write("times", "check,time_ms\nIs_OK,40\nother,1\nIs_OK,60\n");
    let outcome = dir
        .call(&["check", "s.toml"])
        .exits(0)
        .says("3 messages of JSON, mean 10.7 B, from 0 B to 18 B; 1 keys, 1 tombstones")
        .says("2 times, mean 50.0 ms, from 40.0 ms to 60.0 ms")
        .says("and 1992 more");
    assert!(outcome.text.len() < 1500);
}

#[test]
fn lines_of_text_are_sent_if_no_consumer_parses_them() {
    let dir = TestDir::new(&format!("load.payloads = 'log'\n{SMALL}"));
    dir.write("log", "GET /a\nGET /b\n");
    dir.run(&[]).exits(2).says("set `work.parse = false`");
    dir.run(&["--set", "defaults.work.parse=false"]).exits(0).of("a").assert_complete();
}

#[test]
#[ignore = "needs Java"]
fn a_tombstone_reaches_consumers_as_null() {
    let dir = TestDir::new(&format!(
        "load = {{ backlog = 3, producers = 1, payloads = 'changes', key_field = 'after.id' }}
        consumer = [
            {{ strategy = 'inline' }},
            {{ strategy = 'external', command = ['python3', '{}', 'file'], observe = 'commits' }},
        ]",
        repository("tests/programs/forward.py")
    ));
    dir.write("changes", CHANGES);
    dir.run(&["--kafka", kafka()]).exits(0).of("inline").assert_complete();
    let seen = std::fs::read_to_string(dir.path("seen")).unwrap();
    assert_eq!(seen, "b'1' b'{\"after\":{\"id\":1}}'\nNone b'{\"after\":null}'\nNone None\n");
}
