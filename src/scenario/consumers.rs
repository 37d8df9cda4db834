//! Reads the `[[consumer]]` tables, each merged with the `[defaults]` that apply to its strategy.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::diagnostics::{Diagnostics, suggestion};
use super::files::FileCache;
use super::source::{join, table};
use crate::analysis::Expect;
use crate::base::clock::Nanos;
use crate::consumer::{Design, Observe, Output, SharedKeys, Strategy, StrategyKeys};
use crate::load::MessageSchema;

const MAX_CONSUMERS: usize = 100;

/// A consumer, and what is expected of it.
#[derive(Clone, Serialize)]
pub struct ConsumerSpec {
    #[serde(flatten, serialize_with = "without_secrets")]
    pub design: Design,
    pub expect: Expect,
    #[serde(skip)]
    pub samples: Arc<Vec<Nanos>>,
    /// What `output.schema` names, once it has been read.
    #[serde(skip)]
    pub output_schema: Option<Arc<MessageSchema>>,
    /// As the scenario wrote it, with its defaults and expectations merged in.
    #[serde(skip)]
    pub table: Arc<Value>,
}

fn without_secrets<S: Serializer>(design: &Design, serializer: S) -> Result<S::Ok, S::Error> {
    design.without_secrets().serialize(serializer)
}

/// Which keys each strategy has.
struct KeyCatalog {
    strategies: Vec<StrategyKeys>,
    shared: Vec<String>,
}

fn key_names(schema: &Schema) -> Vec<String> {
    schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Map::keys).cloned().collect()
}

static KEY_CATALOG: LazyLock<KeyCatalog> = LazyLock::new(KeyCatalog::new);

impl KeyCatalog {
    fn new() -> KeyCatalog {
        let mut generator = SchemaGenerator::default();
        let mut shared = key_names(&Design::json_schema(&mut generator));
        shared.extend(["strategy", "expect"].map(str::to_owned));
        KeyCatalog { strategies: Strategy::keys(&mut generator), shared }
    }

    fn strategy(&self, name: &str) -> Option<&StrategyKeys> {
        self.strategies.iter().find(|keys| keys.name == name)
    }

    /// Why a strategy has no use for a key, given as `top` or `top.inner`. An unknown key passes.
    fn why_unused(&self, strategy: &StrategyKeys, path: &str) -> Option<String> {
        let top = path.split('.').next().unwrap_or_default();
        let owners = self.strategies.iter().filter(|keys| key_names(&keys.own).iter().any(|own| own == top));
        let owners: Vec<&str> = owners.map(|keys| keys.name).collect();
        if !owners.is_empty() {
            return (!owners.contains(&strategy.name)).then(|| format!("belongs to {}", owners.join(", ")));
        }
        let SharedKeys::Only(taken) = strategy.shared else { return None };
        let usable = top == "expect" || taken.contains(&path) || !self.shared.iter().any(|key| key == top);
        (!usable).then(|| "belongs to the built-in strategies".to_owned())
    }
}

/// Whether a consumer of this strategy has a use for a key, given as `top` or `top.inner`.
pub fn takes_key(strategy: &str, path: &str) -> bool {
    KEY_CATALOG.strategy(strategy).is_some_and(|keys| KEY_CATALOG.why_unused(keys, path).is_none())
}

/// A consumer without a name is called after its strategy.
pub fn name_of<'a>(consumer: &'a Value, defaults: &'a Value) -> &'a str {
    [&consumer["name"], &consumer["strategy"], &defaults["strategy"]]
        .into_iter()
        .find_map(Value::as_str)
        .unwrap_or_default()
        .trim()
}

/// The keys of a consumer's table, with those of `work` and `log` one by one.
fn paths(table: &Value) -> Vec<String> {
    let entries = table.as_object().into_iter().flatten();
    let expand =
        |(key, value): (&String, &Value)| match value.as_object().filter(|_| key == "work" || key == "log") {
            Some(inner) if !inner.is_empty() => inner.keys().map(|inner| join(key, inner)).collect(),
            _ => vec![key.clone()],
        };
    entries.flat_map(expand).collect()
}

fn remove(table: &mut Value, path: &str) {
    let (top, inner) = path.split_once('.').unwrap_or((path, ""));
    let emptied = table[top]
        .as_object_mut()
        .is_none_or(|map| inner.is_empty() || map.shift_remove(inner).is_some() && map.is_empty());
    if emptied {
        table.as_object_mut().and_then(|map| map.shift_remove(top));
    }
}

/// Merges `under` into `over`, where `over` takes precedence. Two forms of `work.wait` or `work.poison` are never
/// mixed. The paths that came only from `under` are added to `inherited`.
fn merge(over: &mut Value, under: &Value, path: &str, inherited: &mut Vec<String>) {
    let (Some(over), Some(under)) = (over.as_object_mut(), under.as_object()) else { return };
    let is_form = matches!(path, "work.wait" | "work.poison");
    if is_form && over.keys().all(|key| !under.contains_key(key)) {
        return;
    }
    for (key, value) in under {
        match over.get_mut(key) {
            Some(own) => merge(own, value, &join(path, key), inherited),
            None => {
                over.insert(key.clone(), value.clone());
                inherited.push(join(path, key));
            }
        }
    }
}

/// Beside the user's own program, a built-in consumer takes the default `observe` only if its work has that effect.
fn leave_out_observation_of_programs(own: &Value, defaults: &mut Value) {
    let observe = own.get("observe").unwrap_or(&defaults["observe"]);
    let observe: Observe = serde_json::from_value(observe.clone()).unwrap_or_default();
    let has_work =
        |key: &&str| own["work"].get(key).or(defaults["work"].get(key)).is_some_and(|value| value != false);
    if !observe.work_keys().iter().any(has_work) {
        remove(defaults, "observe");
        remove(defaults, "output");
    } else if let Some(output) = defaults.get_mut("output").and_then(Value::as_object_mut) {
        output.retain(|key, _| !Output::SERVICE_KEYS.contains(&key.as_str()));
    }
}

pub fn resolve(
    root: &Value,
    files: &mut FileCache,
    diagnostics: &mut Diagnostics,
) -> Option<Vec<ConsumerSpec>> {
    let listed = root["consumer"].as_array().map_or(&[][..], Vec::as_slice);
    if !(1..=MAX_CONSUMERS).contains(&listed.len()) && !root["consumer"].is_object() {
        diagnostics.add(
            "",
            format!("a scenario needs 1 to {MAX_CONSUMERS} [[consumer]] tables, each with a `strategy`"),
        );
        return None;
    }
    let (catalog, defaults) = (&*KEY_CATALOG, table(&root["defaults"]));
    let mut unused: BTreeSet<String> = paths(&defaults).into_iter().collect();
    let (mut specs, mut names) = (Vec::new(), BTreeSet::new());
    diagnostics.read::<Expect>(table(&root["expect"]), "expect", &[]);
    let strategy_of = |consumer: &Value| {
        consumer["strategy"].as_str().or(defaults["strategy"].as_str()).unwrap_or_default().to_owned()
    };
    let mut strategies = listed.iter().filter_map(|consumer| catalog.strategy(&strategy_of(consumer)));
    let has_program = strategies.any(|keys| matches!(keys.shared, SharedKeys::Only(_)));
    for (index, consumer) in listed.iter().enumerate() {
        let (path, mut own, mut inherited) = (format!("consumer.{index}"), table(consumer), Vec::new());
        let strategy = &*strategy_of(consumer);
        let Some(keys) = catalog.strategy(strategy) else {
            let hint = suggestion(strategy, catalog.strategies.iter().map(|keys| keys.name));
            let fault =
                if strategy.is_empty() { "is missing".to_owned() } else { format!("cannot be `{strategy}`") };
            diagnostics.add(&join(&path, "strategy"), format!("{fault}: {hint}"));
            unused.clear();
            specs.push(None);
            continue;
        };
        let mut found = Diagnostics::default();
        for key in paths(consumer) {
            if let Some(reason) = catalog.why_unused(keys, &key) {
                found.add(&join(&path, &key), format!("is not used by {strategy}: it {reason}. Remove it"));
                remove(&mut own, &key);
            }
        }
        let mut usable = defaults.clone();
        let takes_any_effect = matches!(keys.shared, SharedKeys::Only(_));
        if has_program && !takes_any_effect {
            leave_out_observation_of_programs(&own, &mut usable);
        }
        for key in paths(&usable) {
            match catalog.why_unused(keys, &key) {
                Some(_) => remove(&mut usable, &key),
                None => _ = unused.remove(&key),
            }
        }
        if let SharedKeys::AllButDefaults(left_out) = keys.shared {
            for path in left_out {
                let (table, key) = match path.split_once('.') {
                    Some((table, key)) => (usable.get_mut(table), key),
                    None => (Some(&mut usable), *path),
                };
                table.and_then(Value::as_object_mut).and_then(|table| table.shift_remove(key));
            }
        }
        // The default `output` describes the effects of the default `observe`.
        let has_other_observe =
            own.get("observe").zip(usable.get("observe")).is_some_and(|(own, default)| own != default);
        if has_other_observe && !takes_any_effect {
            remove(&mut usable, "output");
        }
        if own["retry"]["then"] == "skip" {
            remove(&mut usable, "dead_letter");
        }
        // The mark of a guess belongs to the time beside it.
        if own["work"].get("wait").is_some() && usable["work"].get("wait").is_some() {
            remove(&mut usable, "work.guessed");
        }
        merge(&mut own, &usable, "", &mut inherited);
        let mut moved: Vec<_> =
            inherited.iter().map(|key| (join(&path, key), join("defaults", key))).collect();
        inherited.clear();
        merge(&mut own, &json!({ "expect": table(&root["expect"]) }), "", &mut inherited);
        moved.extend(inherited.into_iter().map(|key| (join(&path, &key), key)));
        moved.push((join(&path, strategy), path.clone()));

        let name = name_of(&own, &defaults).to_owned();
        if !names.insert(name.to_lowercase()) {
            found.add(&join(&path, "name"), "is used by another consumer: give each its own");
        }
        specs.push(read(own, &name, (strategy, &key_names(&keys.own)), &path, files, &mut found));
        // Two steps: `consumer.0.batch.linger` first becomes `consumer.0.linger`, and then `defaults.linger`.
        let mut untagged = Diagnostics::default();
        untagged.absorb(found, &moved[moved.len() - 1..]);
        diagnostics.absorb(untagged, &moved);
    }
    for key in unused {
        let reason = catalog.strategies.iter().find_map(|keys| catalog.why_unused(keys, &key));
        let reason = reason.unwrap_or_default();
        diagnostics
            .add(&join("defaults", &key), format!("is used by no consumer here: it {reason}. Remove it"));
    }
    specs.into_iter().collect()
}

fn read(
    mut all: Value,
    name: &str,
    (strategy, keys): (&str, &[String]),
    path: &str,
    files: &mut FileCache,
    diagnostics: &mut Diagnostics,
) -> Option<ConsumerSpec> {
    let table = Arc::new(all.clone());
    let shared = all.as_object_mut()?;
    let own: Map<String, Value> = keys.iter().filter_map(|key| shared.shift_remove_entry(key)).collect();
    shared.shift_remove("strategy");
    let expect = diagnostics.read(shared.shift_remove("expect")?, &join(path, "expect"), &[]);
    let strategy = diagnostics.read(json!({ strategy: own }), path, &[]);
    let siblings: Vec<&str> = keys.iter().map(String::as_str).chain(["expect"]).collect();
    let shared: Design = diagnostics.read(all, path, &siblings)?;
    let instances = shared.autoscale.map_or(shared.instances, |scaled| scaled.min.max(shared.instances));
    let design = Design { name: name.to_owned(), strategy: strategy?, instances, ..shared };
    let samples = diagnostics.check(path, |problems| {
        design.check(problems);
        files.samples(design.work.wait.as_ref()?, "work.wait", problems)
    });
    Some(ConsumerSpec {
        design,
        expect: expect?,
        samples: samples.unwrap_or_default(),
        output_schema: None,
        table,
    })
}
