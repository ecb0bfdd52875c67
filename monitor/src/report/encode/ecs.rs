//! Elastic Common Schema. These are structs, not JSON values, because `--events all` encodes three for each process.

use humantime::{Rfc3339Timestamp, format_rfc3339_micros, format_rfc3339_millis};
use monitor_core::domain::{Detail, Event, ProcessId, Subject, Text};
use serde::Serialize;

use super::{CommandLine, Encoder, OwnFields, PRODUCT, Shown, VERSION, exit_code, is_alert, message, placement};

const ECS_VERSION: &str = "9.4.0";
/// "Low" on Elastic's scale, as in OCSF. Its External Alerts rule knows only 21, 47, 73 and 99, and takes any other
/// alert for a medium one with a risk score of 47.
const LOW: u8 = 21;

#[derive(Serialize)]
pub struct Document<'a> {
    #[serde(rename = "@timestamp")]
    timestamp: Shown<Rfc3339Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a Text>,
    event: Categorization,
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<Process<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Id<Shown<u32>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<Id<&'a Text>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    orchestrator: Option<Orchestrator<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<File<'a>>,
    procwarden: OwnFields<'a>,
    host: Host<'a>,
    agent: Agent,
    ecs: Schema,
}

#[derive(Serialize)]
struct Categorization {
    action: &'static str,
    id: String,
    sequence: u64,
    kind: &'static str,
    category: [&'static str; 1],
    r#type: [&'static str; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    severity: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    risk_score: Option<f32>,
}

#[derive(Serialize)]
struct Process<'a> {
    entity_id: ProcessId,
    pid: u32,
    name: &'a str,
    executable: &'a Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<&'a [Text]>,
    command_line: CommandLine<'a>,
    start: Shown<Rfc3339Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<u8>,
    parent: Parent,
}

#[derive(Serialize)]
struct Parent {
    pid: u32,
}

#[derive(Serialize)]
struct Id<T> {
    id: T,
}

#[derive(Serialize)]
struct Orchestrator<'a> {
    resource: Id<&'a Text>,
}

#[derive(Serialize)]
struct Rule {
    id: Shown<u8>,
    name: &'static str,
}

#[derive(Serialize)]
struct File<'a> {
    path: &'a Text,
}

#[derive(Serialize)]
struct Host<'a> {
    name: &'a Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    boot: Option<Id<&'a Text>>,
}

#[derive(Serialize)]
struct Agent {
    r#type: &'static str,
    version: &'static str,
}

#[derive(Serialize)]
struct Schema {
    version: &'static str,
}

pub fn document<'a>(encoder: &'a Encoder, event: &'a Event) -> Document<'a> {
    let (category, r#type) = category_and_type(event);
    let placement = placement(event);
    let severity = is_alert(&event.detail).then_some(LOW);
    Document {
        timestamp: Shown(format_rfc3339_micros(encoder.wall_time(event.at))),
        message: message(event),
        event: Categorization {
            action: event.detail.action(),
            id: encoder.event_id(),
            sequence: encoder.sequence,
            kind: if is_alert(&event.detail) { "alert" } else { "event" },
            category: [category],
            r#type: [r#type],
            severity,
            risk_score: severity.map(f32::from),
        },
        process: event.subject.as_ref().map(|subject| process(encoder, event, subject)),
        user: event.subject.as_ref().map(|subject| Id { id: Shown(subject.uid) }),
        container: placement.and_then(|place| Some(Id { id: place.container_id.as_ref()? })),
        orchestrator: placement.and_then(|place| Some(Orchestrator { resource: Id { id: place.pod_uid.as_ref()? } })),
        rule: event
            .verdict
            .as_ref()
            .map(|verdict| Rule { id: Shown(verdict.rule.number()), name: verdict.rule.name() }),
        file: if let Detail::ProfileRemoved { path, .. } = &event.detail { Some(File { path }) } else { None },
        procwarden: OwnFields::of(encoder, event),
        host: Host { name: &encoder.host, boot: encoder.boot_id.as_ref().map(|id| Id { id }) },
        agent: Agent { r#type: PRODUCT, version: VERSION },
        ecs: Schema { version: ECS_VERSION },
    }
}

fn process<'a>(encoder: &Encoder, event: &Event, subject: &'a Subject) -> Process<'a> {
    let command_line = CommandLine::of(subject, &event.detail);
    Process {
        entity_id: subject.id,
        pid: subject.id.pid,
        name: subject.command.base_name(),
        executable: &subject.command.executable,
        args: matches!(command_line, CommandLine::Whole(_)).then_some(&subject.command.args),
        command_line,
        start: Shown(format_rfc3339_millis(encoder.wall_time(subject.id.started()))),
        exit_code: exit_code(event),
        parent: Parent { pid: subject.parent_pid },
    }
}

fn category_and_type(event: &Event) -> (&'static str, &'static str) {
    match event.detail {
        Detail::MonitorStarted { .. } => ("host", "start"),
        Detail::MonitorStopped {} => ("host", "end"),
        Detail::EventsLost { .. } | Detail::ReadTimedOut { .. } | Detail::GaveUp { .. } => ("host", "info"),
        Detail::ProfileRemoved { .. } => ("file", if event.dry_run { "info" } else { "deletion" }),
        Detail::ProcessKilled { .. } | Detail::WorkloadReaped { .. } if !event.dry_run => ("process", "end"),
        Detail::Fork {} | Detail::Exec {} | Detail::WorkloadStarted {} => ("process", "start"),
        Detail::End { .. } | Detail::WorkloadEnded { .. } | Detail::OwnerDied {} | Detail::BrowserCrashed { .. } => {
            ("process", "end")
        }
        _ => ("process", "info"),
    }
}
