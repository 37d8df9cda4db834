//! Runs that are spread over agents. `benches/agents.py` adds network namespaces and a wrong clock.

use std::process::Child;

use crate::servers::kafka;
use crate::support::{TestDir, eventually};

const SCENARIO: &str = "topic.partitions = 4
    load = { backlog = 600, keys = 50, producers = 3 }
    consumer = [{ strategy = 'parallel', instances = 2, timeout = '3s', work = { wait = '2ms', poison = '5%' } }]";

pub struct Agent(TestDir, Child);

impl Agent {
    pub fn start(pool: &str, name: &str) -> Agent {
        let dir = TestDir::new("");
        let child =
            dir.command(&["agent", "--kafka", kafka(), "--pool", pool, "--name", name]).spawn().unwrap();
        Agent(dir, child)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.1.kill().unwrap();
        self.1.wait().unwrap();
    }
}

#[test]
#[ignore = "needs Java"]
fn agents_give_the_same_ledger_and_run_no_command_unasked() {
    let _agents = ["a", "b", "c"].map(|name| Agent::start("same", name));
    let pooled = ["--kafka", kafka(), "--pool", "same", "--agents", "3"];
    let (alone, spread) =
        (TestDir::new(SCENARIO).run(&pooled[..2]).exits(0), TestDir::new(SCENARIO).run(&pooled).exits(0));
    let columns = ["sent", "done", "skipped", "lost", "duplicates", "reordered"];
    assert_eq!(alone.of("parallel").counts(columns), spread.of("parallel").counts(columns));
    assert!(
        spread.of("parallel").count("skipped") > 0
            && spread.of("parallel").number("clock_uncertainty_ms") > 0.0
    );
    let external = "load.backlog = 1\nconsumer = [{ strategy = 'external', command = ['true'] }]";
    TestDir::new(external).run(&pooled).exits(3).says("--allow-commands");
}

#[test]
#[ignore = "needs Java"]
fn an_agent_that_dies_is_named_and_too_few_are_an_error() {
    let (_other_pool, _survivor, doomed) =
        (Agent::start("other", "x"), Agent::start("dying", "y"), Agent::start("dying", "doomed"));
    let dir = TestDir::new(SCENARIO);
    dir.run(&["--kafka", kafka(), "--pool", "dying", "--agents", "3"]).exits(3).says("only 2 of 3 agents");
    let child = dir
        .runner(&[
            "--kafka",
            kafka(),
            "--pool",
            "dying",
            "--agents",
            "2",
            "--set",
            "consumer.parallel.work.wait=1s",
        ])
        .spawn()
        .unwrap();
    eventually("it has a part", || doomed.0.processes().iter().any(|line| line.contains("play-a-part")));
    drop(doomed);
    let outcome = dir.finish(child).exits(4).says("agent doomed-");
    assert_eq!((outcome.of("parallel").text("status"), outcome.of("parallel").text("sent")), ("invalid", ""));
}
