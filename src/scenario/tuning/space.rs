//! The settings among which `tune` chooses. Each is a scenario with one consumer.

use serde_json::Value;

use super::TunedValues;
use crate::analysis::{FixedLoad, TunedSetting};
use crate::scenario::case::Case;
use crate::scenario::consumers::{self, ConsumerSpec};
use crate::scenario::diagnostics::Diagnostics;
use crate::scenario::files::FileCache;
use crate::scenario::{BadScenario, Scenario, overrides, shown, standalone};

/// All the settings that `tune` may choose from.
pub struct SearchSpace<'a> {
    /// 0 if the load cannot be raised.
    pub headroom: f64,
    /// Why the load cannot be raised, if the scenario asks for headroom.
    pub fixed_load: Option<FixedLoad>,
    pub max_trials: u64,
    pub families: Vec<SettingFamily>,
    /// Of all families, so that all trials have the same columns.
    keys: Vec<String>,
    scenario: &'a Scenario,
    files: FileCache,
}

/// One consumer with a fixed value for each non-numeric key. Its settings differ only in their numbers.
#[derive(Clone)]
pub struct SettingFamily {
    /// Those that cost most come first.
    pub axes: Vec<SearchAxis>,
    pub name: String,
    fixed: Vec<(String, String)>,
    /// A scenario with this consumer alone.
    root: Value,
}

/// A tuned key whose values are numbers.
#[derive(Clone)]
pub struct SearchAxis {
    pub kind: AxisKind,
    /// Ascending.
    pub values: Vec<u64>,
    /// The key as the user wrote it. `own_key` is the same key in the family's own scenario.
    key: String,
    own_key: String,
}

/// The resource that an axis adds, with the most expensive first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AxisKind {
    Processes,
    Concurrency,
    Partitions,
    /// A key that costs nothing. Whether a higher value helps is unknown.
    Other,
}

/// One setting: a family, and an index into the values of each of its axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SearchPoint {
    pub family: usize,
    pub places: Vec<usize>,
}

impl SearchPoint {
    pub fn moved(&self, axis: usize, place: usize) -> SearchPoint {
        let mut moved = self.clone();
        moved.places[axis] = place;
        moved
    }
}

impl<'a> SearchSpace<'a> {
    pub fn of(scenario: &'a Scenario) -> Result<SearchSpace<'a>, BadScenario> {
        let refusal = |text: &str| Err(BadScenario(format!("error: {text}")));
        let [case] = &scenario.cases[..] else {
            return refusal(
                "`tune` searches by itself, so it takes no [sweep]: move its keys to [tune], or fix them with --set",
            );
        };
        if let Some(spec) = case.consumers.iter().find(|spec| spec.expect.is_empty()) {
            return refusal(&format!(
                "`tune` needs to know what `{}` must meet: add [expect] with a line such as max_p99 = \"1s\", or pass \
                 --set expect.max_p99=1s",
                spec.design.name
            ));
        }
        let families: Vec<SettingFamily> =
            case.consumers.iter().flat_map(|spec| families(scenario, case, spec)).collect();
        let mut keys: Vec<String> = Vec::new();
        for family in &families {
            let own = family.axes.iter().map(|axis| &axis.key).chain(family.fixed.iter().map(|(key, _)| key));
            keys.extend(own.filter(|key| !keys.contains(key)).cloned().collect::<Vec<_>>());
        }
        let wanted = scenario.tune.headroom.0;
        let reason =
            if case.load.replayed.is_some() { FixedLoad::ReplayAtItsLimits } else { FixedLoad::MaxRate };
        let fixed_load = (wanted > 0.0 && case.load.times(1.0 + wanted).is_none()).then_some(reason);
        let headroom = if fixed_load.is_some() { 0.0 } else { wanted };
        let max_trials = scenario.tune.max_trials;
        let files = FileCache::new(&scenario.folder);
        Ok(SearchSpace { headroom, fixed_load, max_trials, families, keys, scenario, files })
    }

    pub fn setting(&self, point: &SearchPoint) -> TunedSetting {
        let family = &self.families[point.family];
        let placed = family.axes.iter().zip(&point.places);
        let numbers = placed.map(|(axis, place)| (axis.key.clone(), axis.values[*place].to_string()));
        TunedSetting {
            consumer: family.name.clone(),
            values: numbers.chain(family.fixed.iter().cloned()).collect(),
        }
    }

    /// `None` if the setting's values conflict. A key that the setting lacks is swept with an empty value.
    pub fn case(&mut self, point: &SearchPoint) -> Option<Case> {
        let values = self.setting(point).values;
        let value_of =
            |key: &String| values.iter().find(|(own, _)| own == key).map(|(_, value)| value.clone());
        let swept = self.keys.iter().map(|key| (key.clone(), value_of(key).unwrap_or_default())).collect();
        let mut diagnostics = Diagnostics::default();
        Case::resolve(&self.root(point), swept, &mut self.files, &mut diagnostics)
            .filter(|_| diagnostics.count() == 0)
    }

    pub fn ranges(&self) -> Vec<(String, u64, u64)> {
        let range = |key: &String| {
            let axis = self.families.iter().flat_map(|family| &family.axes).find(|axis| axis.key == *key)?;
            Some((key.clone(), *axis.values.first()?, *axis.values.last()?))
        };
        self.keys.iter().filter_map(range).collect()
    }

    /// The text of `tuned.toml`.
    pub fn scenario_text(&self, point: &SearchPoint, keeps_up: bool) -> String {
        let mut root = self.root(point);
        let mut text = "# The setting that `lagbench tune` chose.\n".to_owned();
        if root.pointer("/consumer/0/work/guessed") == Some(&Value::Bool(true)) {
            text += "# It rests on a guess: put your service's time in `work.wait`, remove `work.guessed`, and tune again.\n";
        }
        // Without it, a run would pass even if the choice fell behind.
        if keeps_up {
            root["expect"]["keeps_up"] = true.into();
        }
        text + &standalone::text(root, &self.scenario.folder)
    }

    fn root(&self, point: &SearchPoint) -> Value {
        let family = &self.families[point.family];
        let mut root = family.root.clone();
        for (axis, place) in family.axes.iter().zip(&point.places) {
            set(&mut root, &axis.own_key, axis.values[*place].into());
        }
        root
    }
}

fn set(root: &mut Value, own_key: &str, value: Value) {
    overrides::assign(root, own_key, value).expect("the key was tried when the scenario was read");
}

fn families(scenario: &Scenario, case: &Case, spec: &ConsumerSpec) -> Vec<SettingFamily> {
    let keys = if scenario.tune.keys.is_empty() { &default_keys(case, spec) } else { &scenario.tune.keys };
    let name = spec.design.name.clone();
    let root = standalone::alone(&scenario.root, case, spec);
    let mut families = vec![SettingFamily { axes: Vec::new(), name, fixed: Vec::new(), root }];
    let mut axes = Vec::new();
    for (key, values) in keys {
        let Some(own_key) = own_key(scenario, spec, key) else { continue };
        match values.clone() {
            TunedValues::Numbers(values) => {
                axes.push(SearchAxis { kind: axis_kind(&own_key), values, key: key.clone(), own_key });
            }
            TunedValues::Others(list) => {
                let with = |family: &SettingFamily, value: &Value| {
                    let mut family = family.clone();
                    set(&mut family.root, &own_key, value.clone());
                    family.fixed.push((key.clone(), shown(value)));
                    family
                };
                families = families.iter().flat_map(|it| list.iter().map(|value| with(it, value))).collect();
            }
        }
    }
    axes.sort_by_key(|axis| axis.kind);
    families.into_iter().map(|family| SettingFamily { axes: axes.clone(), ..family }).collect()
}

fn axis_kind(own_key: &str) -> AxisKind {
    match own_key.rsplit('.').next() {
        Some("instances" | "workers") => AxisKind::Processes,
        Some("concurrency") => AxisKind::Concurrency,
        Some("partitions") => AxisKind::Partitions,
        _ => AxisKind::Other,
    }
}

fn default_keys(case: &Case, spec: &ConsumerSpec) -> Vec<(String, TunedValues)> {
    let limits = spec.design.kind().tuning_limits(&spec.design, case.partitions() as u64);
    let keyed = |(key, most)| (format!("defaults.{key}"), TunedValues::Numbers((1..=most).collect()));
    limits.into_iter().map(keyed).collect()
}

/// The key in a scenario with this consumer alone. `None` if it does not affect this consumer.
fn own_key(scenario: &Scenario, spec: &ConsumerSpec, key: &str) -> Option<String> {
    let root = &scenario.root;
    let name = spec.design.name.to_lowercase();
    let is_own = |table: &&Value| consumers::name_of(table, &root["defaults"]).to_lowercase() == name;
    let (index, written) =
        root["consumer"].as_array()?.iter().enumerate().find(|(_, table)| is_own(table))?;
    let parts = overrides::parts(root, key).ok()?;
    let inner = match parts[0].as_str() {
        "topic" => return Some(key.to_owned()),
        "consumer" => (parts[1] == index.to_string()).then(|| parts[2..].join("."))?,
        _ => {
            // The keys that are tuned without a `[tune]` table also replace a consumer's own values.
            let keeps_its_own = !scenario.tune.keys.is_empty()
                && parts[1..].iter().try_fold(written, |table, part| table.get(part)).is_some();
            let inner = parts[1..].join(".");
            (!keeps_its_own && consumers::takes_key(spec.design.strategy.name(), &inner)).then_some(inner)?
        }
    };
    Some(format!("consumer.{name}.{inner}"))
}
