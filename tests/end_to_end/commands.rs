//! What is refused, and the commands that start nothing.

use std::time::Instant;

use crate::servers::{free_port, kafka, start_redis};
use crate::support::TestDir;

pub const SMALL: &str = "load.backlog = 20\n[[consumer]]\nname = 'a'\nstrategy = 'inline'\n";

#[test]
fn new_writes_a_valid_scenario_and_overwrites_nothing() {
    let dir = TestDir::new("precious");
    dir.call(&["list"]).exits(0).says("quickstart Which consumer design");
    dir.call(&["new", "mine.toml"]).exits(0);
    dir.call(&["check", "mine.toml"]).exits(0).says("Trials: 6").says("Broker: embedded");
    dir.call(&["new", "s.toml", "--from", "logging"]).exits(2);
    assert_eq!(std::fs::read_to_string(dir.path("s.toml")).unwrap(), "precious");
    dir.call(&["check", "quikstart"]).exits(2).says("did you mean `quickstart`?");
    dir.call(&["completions", "bash"]).exits(0).says("--kafka-config");
    dir.call(&["schema"]).exits(0).says("\"poll_records\"");
}

#[test]
fn a_wrong_scenario_exits_2_before_anything_starts() {
    let dir = TestDir::new(&format!("\u{feff}{SMALL}work.wait = 20").replace('\n', "\r\n"));
    dir.run(&[]).exits(2).says("s.toml:5").says("needs a unit");
    dir.write("s.toml", SMALL);
    dir.run(&["--only", "b"]).exits(2).says("there are: a");
    dir.run(&["--set", "load.backlog=3000000000"]).exits(2).says("from 0 to 2000000000");
    dir.run(&["--kafka", "nowhere"]).exits(2).says("HOST:PORT");
    assert!(!dir.path("out").exists() && !dir.path("scratch").exists());
}

#[test]
fn the_embedded_broker_refuses_what_it_cannot_serve() {
    let dir = TestDir::new(SMALL);
    dir.run(&["--kafka", "embedded", "--set", "load.backlog=100000"])
        .exits(2)
        .says("drops what passes 5 MiB");
    dir.run(&["--kafka", "embedded", "--set", "defaults.instances=2"]).exits(2).says("several instances");
}

#[test]
fn a_run_that_cannot_fit_the_disk_is_refused() {
    let huge = ["--set", "load.backlog=2000000000", "--set", "load.size=8MiB"];
    TestDir::new(SMALL).run(&huge).exits(3).says("LAGBENCH_SCRATCH");
}

#[test]
fn a_missing_server_or_program_exits_3_with_the_remedy() {
    let (dir, closed) =
        (TestDir::new(&SMALL.replace("inline", "offload")), format!("127.0.0.1:{}", free_port()));
    let bare =
        |more: &[&str]| dir.finish(dir.runner(more).env("PATH", "").env_remove("JAVA_HOME").spawn().unwrap());
    bare(&[]).exits(3).says("install redis-server");
    dir.run(&["--redis", &format!("redis://{closed}")]).exits(3).says("cannot use Redis");
    dir.write("s.toml", SMALL);
    bare(&["--kafka", "local"]).exits(3).says("needs Java 17");
    let start = Instant::now();
    dir.run(&["--kafka", &closed]).exits(3).says("cannot reach Kafka");
    assert!(start.elapsed().as_secs() < 15);
}

#[test]
fn a_redis_that_may_evict_or_is_a_cluster_is_refused_before_any_write() {
    let dir = TestDir::new(&SMALL.replace("inline", "offload"));
    let nodes = dir.path("nodes.conf");
    let cluster = ["--cluster-enabled", "yes", "--cluster-config-file", nodes.to_str().unwrap()];
    for (settings, remedy) in [
        (&["--maxmemory-policy", "allkeys-lru"][..], "`maxmemory-policy noeviction`"),
        (&["--maxmemory-policy", "volatile-ttl"], "`maxmemory-policy noeviction`"),
        (&cluster, "Use a single Redis"),
    ] {
        let port = free_port();
        let server = start_redis(port, &[&["--port", &port.to_string()], settings].concat());
        let url = format!("redis://{}", server.address);
        dir.run(&["--redis", &url]).exits(3).says(remedy);
        let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
        let info: redis::InfoDict = redis::cmd("INFO").query(&mut connection).unwrap();
        assert_eq!(info.get("rdb_changes_since_last_save"), Some(0));
    }
}

#[test]
#[ignore = "needs Java"]
fn a_timeout_that_the_broker_rejects_exits_3() {
    let dir = TestDir::new(&format!("{SMALL}timeout = '50m'"));
    dir.run(&["--kafka", kafka()]).exits(3).says("rejects the session timeout of `a`");
}

#[test]
fn a_missed_expectation_exits_1() {
    let dir = TestDir::new(&format!(
        "{SMALL}[[consumer]]\nstrategy = 'inline'\nwork.poison = '100%'\n[expect]\nmin_done = '100%'"
    ));
    dir.run(&[])
        .exits(1)
        .says("Choose a: the only one that meets")
        .says("FAILED min_done = 100%: 0% of the messages were done");
}
