//! However a run ends, finished trials stay and no process does.

use nix::sys::signal::Signal;

use crate::support::{Desk, eventually, signal};

const QUICK_THEN_SLOW: &str = "load = { backlog = 50, drain = '100s' }
    [[consumer]]
    strategy = 'inline'
    [[consumer]]
    strategy = 'offload'
    work.wait = '10s'";

fn end_second_trial_with(which: Signal) -> (Desk, crate::support::Outcome) {
    let desk = Desk::new(QUICK_THEN_SLOW);
    let child = desk.runner(&[]).spawn().unwrap();
    eventually("the worker runs", || {
        let processes = desk.processes();
        processes.iter().any(|line| line.contains("redis"))
            && processes.iter().filter(|line| line.contains("play-a-part")).count() >= 2
    });
    signal(&child, which);
    let outcome = desk.finish(child);
    assert_eq!(std::fs::read_dir(desk.path("scratch")).unwrap().count(), 0);
    (desk, outcome)
}

#[test]
fn ctrl_c_keeps_the_finished_trials() {
    let (desk, outcome) = end_second_trial_with(Signal::SIGINT);
    assert_eq!(outcome.exits(130).rows.len(), 1);
    desk.call(&["report", "out"]).exits(0).says("The run was interrupted");
}

#[test]
fn sigkill_leaves_no_process_and_no_scratch() {
    end_second_trial_with(Signal::SIGKILL).1.of("inline").assert_complete();
}

#[test]
fn two_runs_at_once_do_not_disturb_each_other() {
    let desk = Desk::new("load.backlog = 300\n[[consumer]]\nstrategy = 'offload'\nwork.wait = '2ms'");
    let children = [(); 2].map(|()| desk.command(&["run", "s.toml"]).spawn().unwrap());
    assert!(children.map(|child| child.wait_with_output().unwrap().status.success()) == [true; 2]);
    let folders = std::fs::read_dir(desk.path("results")).unwrap().map(|folder| folder.unwrap().path());
    let done: Vec<_> = folders
        .map(|folder| lagbench::Run::open(folder).unwrap().summaries().map(|row| row.done).sum::<u64>())
        .collect();
    assert_eq!(done, [300, 300]);
}

#[test]
fn a_frozen_producer_shows_in_the_latency_and_spoils_the_trial() {
    let scenario = "load = { rate = '100/s', duration = '4s' }
        consumer = [{ strategy = 'inline' }]
        fault = [{ at = '1s', freeze = 'producer', lasts = '2s' }]";
    let outcome = Desk::new(scenario).run(&[]).exits(4).says("the producers ran");
    let row = outcome.of("inline");
    assert_eq!((row.text("status"), row.count("done")), ("invalid", 400));
    assert!(row.number("p99_ms") > 1800.0 && row.number("producer_delay_p99_ms") > 1800.0);
}
