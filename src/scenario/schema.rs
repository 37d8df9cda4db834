//! The JSON Schema of a scenario file, for editors.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::case::TopLevel;
use crate::analysis::Expect;
use crate::consumer::{Design, Strategy, StrategyKeys};

pub fn schema() -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    let mut consumer = Design::json_schema(&mut generator).to_value();
    let strategies = Strategy::keys(&mut generator);
    consumer["properties"]["strategy"] =
        json!({ "enum": strategies.iter().map(|keys| keys.name).collect::<Vec<_>>() });
    consumer["properties"]["expect"] = generator.subschema_for::<Expect>().to_value();
    for StrategyKeys { own, .. } in &strategies {
        for (key, schema) in own.get("properties").and_then(Value::as_object).into_iter().flatten() {
            // Strategies may share a key, each with its own range.
            let merged = &mut consumer["properties"][key];
            let is_new = merged.is_null() || merged == schema;
            *merged = if is_new { schema.clone() } else { json!({ "anyOf": [merged.take(), schema] }) };
        }
    }
    let mut schema = generator.into_root_schema_for::<TopLevel>().to_value();
    schema["title"] = "lagbench scenario".into();
    schema["definitions"]["Consumer"] = consumer;
    schema["properties"]["defaults"] = json!({ "$ref": "#/definitions/Consumer" });
    schema["properties"]["consumer"] =
        json!({ "type": "array", "items": { "$ref": "#/definitions/Consumer" } });
    loosen(&mut schema);
    schema
}

/// A required key may come from `[defaults]`, a property may be a number, and TOML has no null.
fn loosen(schema: &mut Value) {
    if let Some(map) = schema.as_object_mut() {
        map.retain(|key, value| {
            key != "required" && !(key == "default" && (value.is_null() || value.is_object()))
        });
        if let Some(kafka) = map.get_mut("kafka").and_then(Value::as_object_mut) {
            kafka.shift_remove("additionalProperties");
        }
        map.values_mut().for_each(loosen);
    }
}
