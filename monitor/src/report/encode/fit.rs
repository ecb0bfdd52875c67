//! Keeps a line within [`MAX_LINE`].

use monitor_core::domain::CUT_MARK;
use serde::Serialize;
use serde_json::Value;

use super::MAX_LINE;
use super::order::{LONG_LINE, short_fields_first};

/// Ids, times and the schemas' keywords are shorter, so they are never cut.
const SHORTEST_STRING: usize = 80;
const ALWAYS_ENCODES: &str = "an event has only string keys, and memory takes every write";

/// Appends `document` and a line feed. If it has to be cut, `truncated` is set in the object at `own_fields`.
pub fn append(document: &impl Serialize, own_fields: &str, lines: &mut Vec<u8>) {
    let start = lines.len();
    serde_json::to_writer(&mut *lines, document).expect(ALWAYS_ENCODES);
    let length = lines.len() - start;
    if length >= LONG_LINE {
        let mut value = serde_json::to_value(document).expect(ALWAYS_ENCODES);
        if length >= MAX_LINE {
            cut(&mut value, own_fields);
        }
        lines.truncate(start);
        lines.extend(short_fields_first(&value, own_fields).as_bytes());
    }
    lines.push(b'\n');
}

fn cut(value: &mut Value, own_fields: &str) {
    if let Some(own) = value.pointer_mut(own_fields) {
        own["truncated"] = Value::Bool(true);
    }
    let mut allowance = MAX_LINE / 2;
    while allowance > 0 {
        allowance = allowance * 3 / 4;
        shorten(value, allowance);
        if value.to_string().len() < MAX_LINE {
            break;
        }
    }
}

/// Cuts every string and array in `value` to about `allowance` bytes, so that only the longest suffer.
fn shorten(value: &mut Value, allowance: usize) {
    match value {
        Value::String(text) if text.len() > allowance.max(SHORTEST_STRING) + CUT_MARK.len() => {
            text.truncate(text.floor_char_boundary(allowance.max(SHORTEST_STRING)));
            text.push_str(CUT_MARK);
        }
        Value::Array(items) => {
            let mut used = 0;
            items.retain_mut(|item| {
                let fits = used <= allowance;
                if fits {
                    shorten(item, allowance - used);
                    used += item.to_string().len() + 1;
                }
                fits
            });
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| shorten(field, allowance)),
        _ => {}
    }
}
