use super::*;
use crate::analysis::{Run, Status, Trial};

fn trial(name: &str, repeat: u32, rate: f64) -> Trial {
    let mut trial = Trial::default();
    let summary = &mut trial.summary;
    (summary.consumer, summary.repeat, summary.done_per_s) = (name.to_owned(), repeat, Some(rate));
    (summary.sent, summary.done) = (2_000_000, 2_000_000);
    trial.latency.all.record(5_000_000);
    trial
}

fn run(consumers: &[(&str, [f64; 3])]) -> Run {
    let trials = consumers
        .iter()
        .flat_map(|(name, rates)| (1..).zip(rates).map(|(repeat, rate)| trial(name, repeat, *rate)));
    Run { format: Run::FORMAT, trials: trials.collect(), ..Run::default() }
}

fn flat(text: String) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_verdict_ranks_with_an_interval_and_admits_a_tie() {
    let text = flat(terminal::report(&run(&[
        ("slow", [49.0, 50.0, 51.0]),
        ("a", [100.0, 104.0, 97.0]),
        ("b", [103.0, 98.0, 99.0]),
    ])));
    assert!(
        text.contains("a ranks first") && text.contains("no clear difference in speed between it and b."),
        "{text}"
    );
    assert!(text.contains("a has 2.01× (1.78 to 2.26) its throughput"), "{text}");
}

#[test]
fn an_invalid_trial_wins_nothing() {
    let mut run = run(&[("spoilt", [900.0; 3]), ("sound", [10.0; 3])]);
    run.trials[..3].iter_mut().for_each(|trial| trial.summary.status = Status::Invalid);
    assert!(terminal::report(&run).contains("sound drains 10.0 msg/s."));
}

#[test]
fn names_stay_text_in_every_file_and_the_table_fits() {
    let long = "x".repeat(60);
    let mut run =
        run(&[("=1+1", [1.0; 3]), ("<script>a|b</script>", [2.0; 3]), (&long, [3e6; 3]), ("../x", [4.0; 3])]);
    let parent = tempfile::tempdir().unwrap();
    let folder = Folder::claim(Some(&parent.path().join("run")), "s").unwrap();
    folder.add_trial(&mut run).unwrap();
    folder.save(&run).unwrap();
    let read = |name| std::fs::read_to_string(folder.path.join(name)).unwrap();
    assert!(read("summary.csv").contains(",'=1+1,") && !read("latency.csv").contains(",=1+1"));
    assert!(
        !read("report.html").contains("<script")
            && !read("report.md").contains("<script")
            && read("report.md").contains("a\\|b")
    );
    assert!(folder.path.join("012-___x-3.hlog").exists());
    assert!(terminal::report(&run).lines().all(|line| line.chars().count() <= 100));
    assert_eq!(terminal::report(&Run::open(&folder.path).unwrap()), terminal::report(&run));
}

#[test]
fn a_folder_is_never_shared_or_overwritten() {
    let path = tempfile::tempdir().unwrap();
    let first = Folder::claim(Some(path.path()), "s").unwrap();
    assert!(Folder::claim(Some(path.path()), "s").is_err());
    first.save(&run(&[("a", [1.0; 3])])).unwrap();
    drop(first);
    assert!(Folder::claim(Some(path.path()), "s").is_err());
}

#[test]
fn only_a_change_beyond_noise_is_a_regression() {
    let worse = |rates| {
        let (changes, _) =
            crate::analysis::compare(&run(&[("a", [100.0, 103.0, 97.0])]), &run(&[("a", rates)]));
        changes.iter().find_map(|change| change.worse)
    };
    assert_eq!(
        [[80.0, 82.0, 79.0], [95.0, 104.0, 92.0], [130.0, 128.0, 133.0]].map(worse),
        [Some(true), None, Some(false)]
    );
}
