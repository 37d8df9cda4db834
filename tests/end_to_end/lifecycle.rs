//! However a run ends, finished trials stay and no process does.

use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;

use crate::commands::SMALL;
use crate::support::{BINARY, TestDir, eventually, signal};

const QUICK_THEN_SLOW: &str = "load = { backlog = 50, drain = '100s' }
    [[consumer]]
    strategy = 'inline'
    [[consumer]]
    strategy = 'offload'
    work.wait = '10s'";

fn end_second_trial_with(which: Signal) -> (TestDir, crate::support::Outcome) {
    let dir = TestDir::new(QUICK_THEN_SLOW);
    let child = dir.runner(&[]).spawn().unwrap();
    eventually("the worker runs", || {
        let processes = dir.processes();
        processes.iter().any(|line| line.contains("redis"))
            && processes.iter().filter(|line| line.contains("play-a-part")).count() >= 2
    });
    signal(&child, which);
    let outcome = dir.finish(child);
    assert_eq!(std::fs::read_dir(dir.path("scratch")).unwrap().count(), 0);
    (dir, outcome)
}

#[test]
fn ctrl_c_keeps_the_finished_trials() {
    let (dir, outcome) = end_second_trial_with(Signal::SIGINT);
    assert_eq!(outcome.exits(130).rows.len(), 1);
    dir.call(&["report", "out"]).exits(0).says("The run was interrupted");
}

#[test]
fn sigkill_leaves_no_process_and_no_scratch() {
    end_second_trial_with(Signal::SIGKILL).1.of("inline").assert_complete();
}

#[test]
fn a_run_is_saved_when_nobody_reads_its_output() {
    let dir = TestDir::new(SMALL);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let child = dir.runner(&[]).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    dir.finish(child).exits(0).of("a").assert_complete();
}

/// Runs the scenario from a shell that has first obeyed `preparation`.
fn spawn_after(preparation: &str, dir: &TestDir) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{preparation}; exec \"$0\" run s.toml --out out"), BINARY]);
    shell.current_dir(dir.path("")).env("LAGBENCH_SCRATCH", dir.path("scratch"));
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn under_nohup_a_hangup_ends_nothing() {
    let dir = TestDir::new(&format!("{SMALL}work.wait = '150ms'"));
    let child = spawn_after("trap '' HUP", &dir);
    eventually("the trial runs", || dir.processes().iter().any(|line| line.contains("play-a-part")));
    signal(&child, Signal::SIGHUP);
    dir.finish(child).exits(0).of("a").assert_complete();
}

#[test]
fn a_low_limit_on_open_files_is_raised_or_named() {
    let dir = TestDir::new(SMALL);
    dir.finish(spawn_after("ulimit -n 20", &dir)).exits(3).says("raise `ulimit -n`");
    dir.finish(spawn_after("ulimit -Sn 20", &dir)).exits(0);
}

#[test]
fn any_name_gives_a_well_formed_chart_and_a_failed_write_leaves_no_part() {
    let dir = TestDir::new(&SMALL.replace("'a'", "\"a\\uFFFF<\""));
    dir.run(&[]).exits(0);
    let chart = std::fs::read_to_string(dir.path("out/chart.svg")).unwrap();
    assert!(chart.contains("a &#60;") && !chart.contains('\u{ffff}'));

    std::fs::remove_file(dir.path("out/chart.svg")).unwrap();
    std::fs::create_dir(dir.path("out/chart.svg")).unwrap();
    dir.call(&["report", "out"]).exits(3).says("cannot write");
    assert!(!dir.path("out/.chart.svg.partial").exists());
}

#[test]
fn two_runs_at_once_do_not_disturb_each_other() {
    let dir = TestDir::new("load.backlog = 300\n[[consumer]]\nstrategy = 'offload'\nwork.wait = '2ms'");
    let children = [(); 2].map(|()| dir.command(&["run", "s.toml"]).spawn().unwrap());
    assert!(children.map(|child| child.wait_with_output().unwrap().status.success()) == [true; 2]);
    let folders = std::fs::read_dir(dir.path("results")).unwrap().map(|folder| folder.unwrap().path());
    let done: Vec<_> = folders
        .map(|folder| lagbench::Run::open(folder).unwrap().summaries().map(|row| row.done).sum::<u64>())
        .collect();
    assert_eq!(done, [300, 300]);
}

#[test]
fn first_runs_at_once_start_one_maven() {
    let dir = TestDir::new("load.backlog = 1\n[[consumer]]\nstrategy = 'inline'");
    // This Maven counts its calls and fetches no jar, so each run ends at Kafka's first step.
    std::fs::create_dir(dir.path("bin")).unwrap();
    dir.write("bin/mvn", "#!/bin/sh\necho call >> ../calls; sleep 1; mkdir libs");
    dir.write("bin/java", "#!/bin/sh\nexit 1");
    for program in ["bin/mvn", "bin/java"] {
        std::fs::set_permissions(dir.path(program), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let children = [(); 3].map(|()| {
        let mut command = dir.command(&["run", "s.toml", "--kafka", "local"]);
        command.env("PATH", format!("{}:/usr/bin:/bin", dir.path("bin").display()));
        command.env("LAGBENCH_CACHE", dir.path("cache")).env_remove("JAVA_HOME").env_remove("KAFKA_HOME");
        command.spawn().unwrap()
    });
    for child in children {
        dir.outcome(child.wait_with_output().unwrap()).exits(3).says("could not format its storage");
    }
    assert_eq!(std::fs::read_to_string(dir.path("cache/calls")).unwrap(), "call\n");
}

#[test]
fn a_frozen_producer_shows_in_the_latency_and_spoils_the_trial() {
    let scenario = "load = { rate = '100/s', duration = '4s' }
        consumer = [{ strategy = 'inline' }]
        fault = [{ at = '1s', freeze = 'producer', lasts = '2s' }]";
    let outcome = TestDir::new(scenario).run(&[]).exits(4).says("the producers ran");
    let row = outcome.of("inline");
    assert_eq!((row.text("status"), row.count("done")), ("invalid", 400));
    assert!(row.number("p99_ms") > 1800.0 && row.number("producer_delay_p99_ms") > 1800.0);
}
