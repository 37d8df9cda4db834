//! Holds the layers that `ARCHITECTURE.md` shows, and keeps files from importing each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Read when the test runs, because checkouts that share a build folder share its test programs.
fn repository() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").expect("cargo runs the tests").into()
}

/// Each source file with its text, but for its tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut all = Vec::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(sources(&path));
        } else if path.extension().is_some_and(|kind| kind == "rs")
            && !path.ends_with("tests.rs")
            && !path.ends_with("planted.rs")
        {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
            all.push((path.strip_prefix(repository().join("src")).unwrap().to_owned(), code));
        }
    }
    all
}

/// The names that follow `prefix`, alone or in braces.
fn names_after<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let word =
        |text: &'a str| text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let names = |rest: &'a str| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(word).collect(),
        None => vec![word(rest)],
    };
    text.split(prefix).skip(1).flat_map(names).collect()
}

/// Each module's row in the table, from 0 at the top.
fn layers() -> BTreeMap<String, usize> {
    let page = std::fs::read_to_string(repository().join("ARCHITECTURE.md")).unwrap();
    let rows =
        page.split_once("| Layer |").unwrap().1.lines().skip(2).take_while(|line| line.starts_with('|'));
    let modules = |(row, line): (usize, &str)| {
        line.split('`').skip(1).step_by(2).map(|name| (name.to_owned(), row)).collect::<Vec<_>>()
    };
    rows.enumerate().flat_map(modules).collect()
}

fn assert_no_circle(mut imports: BTreeMap<String, BTreeSet<String>>) {
    loop {
        let leaves: Vec<String> = imports
            .iter()
            .filter(|(name, used)| used.iter().all(|other| other == *name || !imports.contains_key(other)))
            .map(|(name, _)| name.clone())
            .collect();
        if leaves.is_empty() {
            return assert!(imports.is_empty(), "these import each other, or one that does: {imports:#?}");
        }
        imports.retain(|name, _| !leaves.contains(name));
    }
}

#[test]
fn a_module_imports_only_from_the_layers_below_its_own() {
    let layers = layers();
    let mut imports: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (path, text) in sources(&repository().join("src")) {
        let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = layers.get(module).unwrap_or_else(|| panic!("ARCHITECTURE.md lacks `{module}`"));
        for used in names_after(&text, "crate::") {
            assert!(used == module || layers[used] > *own, "{} imports {used}", path.display());
            imports.entry(module.to_owned()).or_default().insert(used.to_owned());
        }
    }
    assert!(imports["cli"].contains("run"));
}

#[test]
fn the_files_of_a_folder_do_not_import_each_other_in_a_circle() {
    let mut imports = BTreeMap::new();
    for (path, text) in sources(&repository().join("src")) {
        let name = if path.ends_with("mod.rs") {
            path.parent().unwrap().to_owned()
        } else {
            path.with_extension("")
        };
        let beside = |used: &str| name.with_file_name(used).display().to_string();
        imports.insert(
            name.display().to_string(),
            names_after(&text, "super::").into_iter().map(beside).collect(),
        );
    }
    assert_no_circle(imports);
}

#[test]
fn only_the_strategies_know_which_strategy_is_which() {
    for (path, text) in
        sources(&repository().join("src")).iter().filter(|(path, _)| !path.starts_with("consumer/strategy"))
    {
        let variants =
            names_after(text, " Strategy::").into_iter().filter(|name| name.starts_with(char::is_uppercase));
        assert_eq!(variants.count(), 0, "{}", path.display());
    }
}

#[test]
fn the_engine_and_the_strategies_reach_time_threads_and_clients_only_through_their_driver() {
    let forbidden = [
        "clock::now",
        "clock::wait",
        "Instant",
        "thread::",
        "tokio::time",
        "rdkafka::",
        "crate::kafka",
        "drivers::",
    ];
    let mut checked = 0;
    for (path, text) in sources(&repository().join("src")) {
        let is_generic = path.starts_with("consumer/engine")
            || path.starts_with("consumer/strategy") && !path.ends_with("strategy/mod.rs")
            || path.ends_with("offload/enqueue.rs");
        if is_generic {
            checked += 1;
            assert_eq!(forbidden.iter().find(|word| text.contains(**word)), None, "{}", path.display());
        }
    }
    assert!(checked > 15);
}

#[test]
fn only_kafka_sys_calls_librdkafka_directly() {
    for (path, text) in sources(&repository().join("src")) {
        let calls = text.contains("rdkafka::bindings") || text.contains("native_ptr");
        assert!(!calls || path.starts_with("kafka/sys"), "{}", path.display());
    }
}

#[test]
fn every_public_type_has_a_doc_comment_and_a_name_of_its_own() {
    let mut problems = Vec::new();
    let mut files_by_name = BTreeMap::new();
    for (path, text) in sources(&repository().join("src")) {
        for item in text.split("\n\n") {
            let declares = |line: &str| {
                let rest = line.strip_prefix("pub ").or(line.strip_prefix("pub(super) "))?;
                let (keyword, rest) = rest.trim_start_matches("unsafe ").split_once(' ')?;
                let name = rest.split(|c: char| !c.is_alphanumeric()).next()?;
                ["struct", "enum", "trait", "type"].contains(&keyword).then(|| name.to_owned())
            };
            let Some(name) = item.lines().find_map(declares) else { continue };
            if !item.lines().any(|line| line.starts_with("///")) {
                problems.push(format!("{name} in {} has no doc comment", path.display()));
            }
            if let Some(other) = files_by_name.insert(name.clone(), path.clone()) {
                problems.push(format!("{name} is in {} and {}", other.display(), path.display()));
            }
        }
    }
    assert!(files_by_name.contains_key("Design"));
    assert!(problems.is_empty(), "{problems:#?}");
}
