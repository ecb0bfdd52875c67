//! Checks a line against the published field lists of ECS and OCSF, extracts of which lie beside this file.

use serde_json::Value;

fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split('\t').collect())
}

/// Every value that is not an object, by its dotted name. With `enter_arrays`, the items count as values.
pub fn leaves(name: &str, value: &Value, enter_arrays: bool) -> Vec<(String, Value)> {
    let child = |key: &str| if name.is_empty() { key.to_owned() } else { format!("{name}.{key}") };
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(key, one)| leaves(&child(key), one, enter_arrays)).collect(),
        Value::Array(items) if enter_arrays => items.iter().flat_map(|item| leaves(name, item, true)).collect(),
        _ => vec![(name.to_owned(), value.clone())],
    }
}

/// The value or its items, or `None` if it has the wrong shape.
fn items<'a>(value: &'a Value, shape: &str) -> Option<&'a [Value]> {
    match (value, shape) {
        (Value::Array(items), "array") => Some(items),
        (Value::Array(_), _) | (_, "array") => None,
        _ => Some(std::slice::from_ref(value)),
    }
}

fn is_allowed(value: &Value, allowed: &str) -> bool {
    let shown = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    allowed == "-" || allowed.split(',').any(|choice| choice.split('=').next() == Some(&shown))
}

pub fn ecs_faults(line: &Value) -> Vec<String> {
    let fields = leaves("", line, false);
    let is_missing = |name: &&str| fields.iter().all(|(present, _)| present != name);
    let required = ["@timestamp", "ecs.version", "event.kind", "event.action"];
    let mut faults: Vec<_> = required.into_iter().filter(is_missing).map(str::to_owned).collect();
    for (name, value) in fields.iter().filter(|(name, _)| !name.starts_with("procwarden.")) {
        let conforms = rows(include_str!("ecs.tsv")).find(|row| row[0] == name).is_some_and(|row| {
            let has_type = |item: &Value| match row[1] {
                "long" => item.is_i64(),
                "float" => item.is_number(),
                "date" => item.as_str().is_some_and(|text| humantime::parse_rfc3339(text).is_ok()),
                "keyword" | "wildcard" | "match_only_text" => item.is_string(),
                _ => false,
            };
            items(value, row[2]).is_some_and(|all| all.iter().all(|item| has_type(item) && is_allowed(item, row[3])))
        });
        faults.extend((!conforms).then(|| name.clone()));
    }
    faults
}

pub fn ocsf_faults(line: &Value) -> Vec<String> {
    let class = line["class_uid"].to_string();
    let mut faults = object_faults(&class, line);
    for (number, caption) in [("class_uid", "class_name"), ("activity_id", "activity_name")] {
        let pair = format!("{}={}", line[number], line[caption].as_str().unwrap_or_default());
        let is_it = |row: Vec<&str>| row[..2] == [&class, number] && row[5].split(',').any(|choice| choice == pair);
        faults.extend((!rows(include_str!("ocsf.tsv")).any(is_it)).then(|| format!("{class}.{caption}")));
    }
    faults
}

fn object_faults(object: &str, value: &Value) -> Vec<String> {
    let attributes: Vec<_> = rows(include_str!("ocsf.tsv")).filter(|row| row[0] == object).collect();
    let Some(fields) = value.as_object() else { return vec![object.to_owned()] };
    let missing = attributes.iter().filter(|row| row[4] == "required" && !fields.contains_key(row[1]));
    let mut faults: Vec<_> = missing.map(|row| format!("{object}.{}", row[1])).collect();
    for (name, field) in fields {
        let conforms = attributes.iter().find(|row| row[1] == name).is_some_and(|row| {
            let mut has_type = |item: &Value| match row[2] {
                "string_t" => item.is_string(),
                "integer_t" | "long_t" => item.is_i64(),
                "boolean_t" => item.is_boolean(),
                "object" => item.is_object(),
                inner => {
                    faults.extend(object_faults(inner, item));
                    true
                }
            };
            items(field, row[3]).is_some_and(|all| all.iter().all(|item| has_type(item) && is_allowed(item, row[5])))
        });
        faults.extend((!conforms).then(|| format!("{object}.{name}")));
    }
    faults
}
