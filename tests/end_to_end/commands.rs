//! What is refused, and the commands that start nothing.

use std::time::Instant;

use crate::servers::{free_port, kafka};
use crate::support::Desk;

pub const SMALL: &str = "load.backlog = 20\n[[consumer]]\nname = 'a'\nstrategy = 'inline'\n";

#[test]
fn new_writes_a_valid_scenario_and_overwrites_nothing() {
    let desk = Desk::new("precious");
    desk.call(&["list"]).exits(0).says("quickstart Which consumer design");
    desk.call(&["new", "mine.toml"]).exits(0);
    desk.call(&["check", "mine.toml"]).exits(0).says("Trials: 6").says("embedded will do");
    desk.call(&["new", "s.toml", "--from", "logging"]).exits(2);
    assert_eq!(std::fs::read_to_string(desk.path("s.toml")).unwrap(), "precious");
    desk.call(&["check", "quikstart"]).exits(2).says("did you mean `quickstart`?");
    desk.call(&["completions", "bash"]).exits(0).says("--kafka-config");
    desk.call(&["schema"]).exits(0).says("\"poll_records\"");
}

#[test]
fn a_wrong_scenario_exits_2_before_anything_starts() {
    let desk = Desk::new(&format!("\u{feff}{SMALL}work.wait = 20").replace('\n', "\r\n"));
    desk.run(&[]).exits(2).says("s.toml:5").says("needs a unit");
    desk.write("s.toml", SMALL);
    desk.run(&["--only", "b"]).exits(2).says("there are: a");
    desk.run(&["--set", "load.backlog=3000000000"]).exits(2).says("from 0 to 2000000000");
    desk.run(&["--kafka", "nowhere"]).exits(2).says("HOST:PORT");
    assert!(!desk.path("out").exists() && !desk.path("scratch").exists());
}

#[test]
fn the_embedded_broker_refuses_what_it_cannot_serve() {
    let desk = Desk::new(SMALL);
    desk.run(&["--kafka", "embedded", "--set", "load.backlog=100000"])
        .exits(2)
        .says("drops what passes 5 MiB");
    desk.run(&["--kafka", "embedded", "--set", "defaults.instances=2"]).exits(2).says("several instances");
}

#[test]
fn a_run_that_cannot_fit_the_disk_is_refused() {
    let huge = ["--set", "load.backlog=2000000000", "--set", "load.size=8MiB"];
    Desk::new(SMALL).run(&huge).exits(3).says("LAGBENCH_SCRATCH");
}

#[test]
fn a_missing_server_or_program_exits_3_with_the_remedy() {
    let (desk, closed) =
        (Desk::new(&SMALL.replace("inline", "offload")), format!("127.0.0.1:{}", free_port()));
    let bare = |more: &[&str]| {
        desk.finish(desk.runner(more).env("PATH", "").env_remove("JAVA_HOME").spawn().unwrap())
    };
    bare(&[]).exits(3).says("install redis-server");
    desk.run(&["--redis", &format!("redis://{closed}")]).exits(3).says("cannot use Redis");
    desk.write("s.toml", SMALL);
    bare(&["--kafka", "local"]).exits(3).says("needs Java 17");
    let start = Instant::now();
    desk.run(&["--kafka", &closed]).exits(3).says("cannot reach Kafka");
    assert!(start.elapsed().as_secs() < 15);
}

#[test]
#[ignore = "needs Java"]
fn a_timeout_that_the_broker_rejects_exits_3() {
    let desk = Desk::new(&format!("{SMALL}timeout = '50m'"));
    desk.run(&["--kafka", kafka()]).exits(3).says("rejects the session timeout of `a`");
}

#[test]
fn a_missed_expectation_exits_1() {
    let desk = Desk::new(&format!(
        "{SMALL}[[consumer]]\nstrategy = 'inline'\nwork.poison = '100%'\n[expect]\nmin_done = '100%'"
    ));
    desk.run(&[]).exits(1).says("a is the only consumer that meets").says("at least 100% done: 0 of 20");
}
