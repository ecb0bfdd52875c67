//! Orders the fields of a long line. Splunk extracts fields from an event's first 5,000 bytes only, and the
//! arguments of Playwright's Chromium would fill those.

use serde_json::Value;

/// Shorter lines are read whole, also behind a syslog header.
pub const LONG_LINE: usize = 4096;
/// procwarden's own fields come before whatever is longer than this, however long they are themselves.
const SHORT_FIELD: usize = 512;

/// `value` as JSON, with the fields of each object from the shortest to the longest. Searches go by the short ones.
pub fn short_fields_first(value: &Value, own_fields: &str) -> String {
    let encode = |inner| short_fields_first(inner, own_fields);
    match value {
        Value::Object(fields) => {
            let mut encoded: Vec<_> = fields.iter().map(|(name, field)| (name.as_str(), encode(field))).collect();
            encoded.sort_by_key(|(name, json)| {
                let leads_to_own_fields = own_fields.split('/').any(|step| step == *name);
                if leads_to_own_fields { json.len().min(SHORT_FIELD) } else { json.len() }
            });
            let pairs: Vec<_> = encoded.iter().map(|(name, json)| format!("{}:{json}", Value::from(*name))).collect();
            format!("{{{}}}", pairs.join(","))
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            format!("[{}]", items.iter().map(encode).collect::<Vec<_>>().join(","))
        }
        _ => value.to_string(),
    }
}
