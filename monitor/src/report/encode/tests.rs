use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::schemas::{ecs_faults, leaves, ocsf_faults};
use super::*;
use crate::report::samples;
use crate::seeded;

const EXAMPLES_START: &str = "<!-- The rest is made by `UPDATE_DOCS=1 cargo test the_examples`. -->\n";

fn encoder() -> Encoder {
    Encoder {
        host: Text::new("worker-7"),
        boot_id: Some(Text::new("6f1c0a52-93d4-4e7b-8a10-5b2f9c7d3e41")),
        booted: humantime::parse_rfc3339("2026-03-02T08:00:00Z").unwrap(),
        run: "9f3a61c07be2d458".to_owned(),
        sequence: 0,
        earlier: 0,
    }
}

fn line(encoder: &mut Encoder, event: &Event, format: Format) -> String {
    let mut line = Vec::new();
    encoder.append(event, format, &mut line);
    String::from_utf8(line).unwrap()
}

fn parsed(event: &Event, format: Format) -> Value {
    serde_json::from_str(&line(&mut encoder(), event, format)).unwrap()
}

fn manual() -> (std::path::PathBuf, String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/events.md");
    let text = std::fs::read_to_string(&path).unwrap();
    (path, text)
}

#[test]
fn every_event_conforms_to_both_schemas() {
    for event in samples::exhaustive() {
        let (ecs, ocsf) = (parsed(&event, Format::Ecs), parsed(&event, Format::Ocsf));
        assert_eq!(ecs_faults(&ecs), [""; 0], "{ecs}");
        assert_eq!(ocsf_faults(&ocsf), [""; 0], "{ocsf}");
        assert_eq!(ecs["procwarden"], ocsf["unmapped"]["procwarden"]);
        assert_eq!(ecs["event"]["id"], ocsf["metadata"]["uid"]);
    }
}

#[test]
fn the_schema_checks_notice_what_does_not_conform() {
    let mut ecs = parsed(&samples::one("exec"), Format::Ecs);
    ecs["event"]["category"] = json!("process");
    ecs["event"]["kind"] = json!("finding");
    ecs["process"]["pid"] = json!("1");
    ecs["process"]["ppid"] = json!(1);
    assert_eq!(ecs_faults(&ecs), ["event.category", "event.kind", "process.pid", "process.ppid"]);

    let mut ocsf = parsed(&samples::one("exec"), Format::Ocsf);
    ocsf.as_object_mut().unwrap().remove("actor");
    ocsf["activity_name"] = json!("Terminate");
    ocsf["process"]["args"] = json!([]);
    ocsf["type_uid"] = json!(200_401);
    assert_eq!(ocsf_faults(&ocsf), ["1007.actor", "process.args", "1007.type_uid", "1007.activity_name"]);
}

#[test]
fn a_finding_and_its_clearing_share_an_id_in_ocsf() {
    let id = |action| parsed(&samples::one(action), Format::Ocsf)["finding_info"]["uid"].clone();
    assert_eq!(id("zombie-found"), id("finding-cleared"));
    assert_ne!(id("zombie-found"), id("close-wait-found"));
}

#[test]
fn a_dry_run_claims_no_kill() {
    let event = Event { dry_run: true, ..samples::one("workload-reaped") };
    assert_eq!(parsed(&event, Format::Ecs)["event"]["type"], json!(["info"]));
    assert_eq!(parsed(&event, Format::Ocsf)["status"], "Dry Run");
}

#[test]
fn an_alert_is_low_in_both_schemas_and_has_what_elastics_rule_maps() {
    for event in samples::exhaustive() {
        let (ecs, ocsf) = (parsed(&event, Format::Ecs), parsed(&event, Format::Ocsf));
        let rating = json!([ecs["event"]["severity"], ecs["event"]["risk_score"], ocsf["severity_id"]]);
        let is_alert = ecs["event"]["kind"] == "alert";
        assert_eq!(rating, if is_alert { json!([21, 21.0, 2]) } else { json!([null, null, 1]) }, "{ecs}");
        assert!(!is_alert || ecs["message"].is_string(), "{ecs}");
    }
}

/// The fields that do not end within the 5,000 bytes from which Splunk extracts.
fn missed_by_splunk(event: &Event, format: Format) -> Vec<String> {
    let line = line(&mut encoder(), event, format);
    let start = &line[..line.floor_char_boundary(5000)];
    let is_missed = |(name, value): &(String, Value)| {
        let key = name.rsplit('.').next().unwrap();
        !start.contains(&format!("\"{key}\":{value}")) && !value[0].is_object()
    };
    let whole: Value = serde_json::from_str(&line).unwrap();
    // An OCSF finding has its process in an array.
    let fields = [leaves("", &whole, false), leaves("process", &whole["evidences"][0]["process"], false)].concat();
    fields.into_iter().filter(|(_, value)| !value.is_null()).filter(is_missed).map(|(name, _)| name).collect()
}

fn with_arguments(mut event: Event, executable: &str, count: usize) -> Event {
    let args = std::iter::repeat_n(&b"--disable-background-timer-throttling"[..], count);
    let command = Arc::new(Command::new(executable.as_bytes(), args, false));
    event.subject.iter_mut().for_each(|subject| subject.command = command.clone());
    event
}

#[test]
fn arguments_push_no_other_field_out_of_what_splunk_extracts() {
    // From Playwright's number to more than a line holds.
    for count in [60, 130, 1000] {
        for event in samples::exhaustive() {
            let event = with_arguments(event, "/usr/bin/chromium", count);
            for format in [Format::Ecs, Format::Ocsf] {
                let mut missed = missed_by_splunk(&event, format);
                missed.retain(|name| !["process.args", "process.command_line", "process.cmd_line"].contains(&&**name));
                assert_eq!(missed, [""; 0], "{count} arguments in {}", event.detail.action());
            }
        }
    }
}

#[test]
fn splunk_extracts_the_action_the_rule_and_the_host_even_if_every_text_is_long() {
    for length in [500, 1500, 4096, 20_000] {
        let long = Text::new("x".repeat(length));
        for event in samples::exhaustive() {
            let mut event = Event { message: long.clone(), ..with_arguments(event, long.as_str(), length / 40) };
            for subject in event.subject.iter_mut().filter(|subject| subject.placement.is_some()) {
                let place = Arc::make_mut(subject.placement.as_mut().unwrap());
                (place.cgroup, place.unit) = (long.clone(), Some(long.clone()));
            }
            event.workload.iter_mut().for_each(|facts| facts.profile = Some(long.clone()));
            if let Some(verdict) = &mut event.verdict {
                verdict.evidence = vec![Evidence::Unreadable { what: long.clone() }; 3];
            }
            let wanted = "@timestamp time event. metadata. rule. host. device. user. container. severity_id \
                          procwarden.rule procwarden.dry_run procwarden.scope procwarden.truncated procwarden.count";
            for format in [Format::Ecs, Format::Ocsf] {
                let mut missed = missed_by_splunk(&event, format);
                missed
                    .retain(|name| wanted.split(' ').any(|one| name.trim_start_matches("unmapped.").starts_with(one)));
                assert_eq!(missed, [""; 0], "texts of {length} bytes in {}", event.detail.action());
            }
        }
    }
}

#[test]
fn a_long_line_has_the_same_fields_in_another_order() {
    for event in samples::exhaustive() {
        let event = with_arguments(event, "/usr/bin/\"é", 130);
        let encoder = Encoder { sequence: 1, ..encoder() };
        assert_eq!(parsed(&event, Format::Ecs), json!(ecs::document(&encoder, &event)));
        assert_eq!(parsed(&event, Format::Ocsf), json!(ocsf::document(&encoder, &event)));
    }
}

/// Elasticsearch refuses an event whose field has another type than the first that it saw.
#[test]
fn each_field_has_one_type_and_is_documented() {
    let manual = manual().1;
    let reference = manual.split(EXAMPLES_START).next().unwrap();
    let mut types = BTreeMap::new();
    for event in samples::exhaustive() {
        assert!(reference.contains(&format!("| `{}` |", event.detail.action())), "{}", event.detail.action());
        for (name, value) in leaves("", &parsed(&event, Format::Ecs), true) {
            // The parts of `procwarden`'s objects are listed once for each kind of object.
            let own = name.strip_prefix("procwarden.");
            for part in own.map_or(vec![name.as_str()], |own| own.split('.').collect()) {
                assert!(reference.contains(&format!("`{part}`")), "docs/events.md lacks {part}, of {name}");
            }
            let kind = std::mem::discriminant(&value);
            assert!(value.is_null() || *types.entry(name.clone()).or_insert(kind) == kind, "{name}");
        }
    }
    for name in types.keys() {
        assert!(!types.keys().any(|other| other.starts_with(&format!("{name}."))), "{name} is also an object");
    }
}

#[test]
fn the_examples_in_the_manual_are_what_the_code_writes() {
    let mut examples = String::new();
    for (format, name, actions) in
        [(Format::Ecs, "ECS", &["workload-reaped", "zombie-found"][..]), (Format::Ocsf, "OCSF", &["workload-reaped"])]
    {
        let mut encoder = encoder();
        examples += &format!("\n### {name}\n");
        for action in actions {
            let value: Value = serde_json::from_str(&line(&mut encoder, &samples::one(action), format)).unwrap();
            examples += &format!("\n`{action}`\n```json\n{value:#}\n```\n");
        }
    }
    let (path, manual) = manual();
    let (reference, written) = manual.split_once(EXAMPLES_START).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, format!("{reference}{EXAMPLES_START}{examples}")).unwrap();
    }
    assert!(written == examples, "docs/events.md is out of date: run `UPDATE_DOCS=1 cargo test the_examples`");
}

fn long_bytes() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop::sample::select(vec![&b"a"[..], b"\"", b"\n", b"\x7f", b"\xff", b"", "é".as_bytes()]);
    (piece, prop_oneof![0..20usize, 3000..9000usize]).prop_map(|(piece, times)| piece.repeat(times))
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_line_fits_conforms_and_says_whether_it_was_cut(
        executable in long_bytes(), argument in long_bytes(), copies in 1..4usize, empty in 0..6000usize,
        mut event in prop::sample::select(samples::exhaustive()),
    ) {
        let args = std::iter::repeat_n(&argument[..], copies).chain(std::iter::repeat_n(&b""[..], empty));
        let command = Arc::new(Command::new(&executable, args, false));
        event.subject.iter_mut().for_each(|subject| subject.command = command.clone());
        event.message = Text::new(&argument);
        let encoder = encoder();
        let whole_ecs = serde_json::to_vec(&ecs::document(&encoder, &event)).unwrap().len();
        let whole_ocsf = serde_json::to_vec(&ocsf::document(&encoder, &event)).unwrap().len();
        for (format, whole) in [(Format::Ecs, whole_ecs), (Format::Ocsf, whole_ocsf)] {
            let line = line(&mut self::encoder(), &event, format);
            prop_assert!(line.len() <= MAX_LINE && line.lines().count() == 1);
            let value: Value = serde_json::from_str(&line).unwrap();
            let (faults, own) = match format {
                Format::Ecs => (ecs_faults(&value), &value["procwarden"]),
                Format::Ocsf => (ocsf_faults(&value), &value["unmapped"]["procwarden"]),
            };
            prop_assert_eq!(faults, [""; 0]);
            prop_assert_eq!(&own["truncated"], &json!(whole >= MAX_LINE));
        }
    }
}
