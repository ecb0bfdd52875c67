//! Open Cybersecurity Schema Framework.

use std::time::UNIX_EPOCH;

use monitor_core::domain::{Culprit, Detail, Ending, Event, Moment, Placement, ProcessId, Subject, Text, Verdict};
use serde::Serialize;

use super::{
    CommandLine, Encoder, OwnFields, PRODUCT, Shown, VERSION, ending, exit_code, is_alert, message, placement,
};

const OCSF_VERSION: &str = "1.8.0";

/// A number of the schema, and its caption.
type Named = (u32, &'static str);

const PROCESS_ACTIVITY: Named = (1007, "Process Activity");
const DETECTION_FINDING: Named = (2004, "Detection Finding");
const APPLICATION_LIFECYCLE: Named = (6002, "Application Lifecycle");
const APPLICATION_ERROR: Named = (6008, "Application Error");
const FILE_REMEDIATION: Named = (7002, "File Remediation Activity");
const PROCESS_REMEDIATION: Named = (7003, "Process Remediation Activity");
const EVICT: Named = (2, "Evict");
const UNKNOWN_DEVICE: u8 = 0;
const FOLDER: u8 = 2;
const RULE_ANALYTIC: u8 = 1;
const LAUNCHED_BY_FORK: u8 = 2;
const LAUNCHED_BY_EXEC: u8 = 3;

#[derive(Serialize)]
pub struct Document<'a> {
    time: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a Text>,
    category_uid: u32,
    class_uid: u32,
    class_name: &'static str,
    activity_id: u32,
    activity_name: &'static str,
    type_uid: u32,
    severity_id: u8,
    #[serde(flatten)]
    body: Body<'a>,
    metadata: Metadata,
    device: Device<'a>,
    unmapped: Unmapped<'a>,
}

/// The attributes that only some classes have.
#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Activity {
        process: Option<Process<'a>>,
        actor: Option<Actor>,
        #[serde(skip_serializing_if = "Option::is_none")]
        launch_type_id: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        exit_code: Option<u8>,
    },
    Finding {
        finding_info: FindingInfo,
        status_id: u32,
        is_alert: bool,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        evidences: Vec<Evidence<'a>>,
    },
    Remediation {
        command_uid: String,
        status_id: u32,
        status: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        process: Option<Process<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        file: Option<File<'a>>,
    },
    Lifecycle {
        app: Product,
    },
    Error {},
}

#[derive(Serialize)]
struct Metadata {
    event_code: &'static str,
    uid: String,
    sequence: u64,
    version: &'static str,
    profiles: [&'static str; 2],
    product: Product,
}

#[derive(Serialize)]
struct Product {
    name: &'static str,
    version: &'static str,
}

#[derive(Serialize)]
struct Device<'a> {
    type_id: u8,
    /// Not `hostname`, which must be valid in DNS. Linux allows any.
    name: &'a Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    boot_uid: Option<&'a Text>,
}

#[derive(Serialize)]
struct Unmapped<'a> {
    procwarden: OwnFields<'a>,
}

#[derive(Serialize)]
struct Process<'a> {
    uid: ProcessId,
    pid: u32,
    name: &'a str,
    path: &'a Text,
    cmd_line: CommandLine<'a>,
    created_time: u64,
    user: User,
    parent_process: Relative,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<Container<'a>>,
}

#[derive(Serialize)]
struct Relative {
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<ProcessId>,
    pid: u32,
}

#[derive(Serialize)]
struct User {
    uid: Shown<u32>,
}

#[derive(Serialize)]
struct Container<'a> {
    uid: &'a Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod_uuid: Option<&'a Text>,
}

#[derive(Serialize)]
struct Actor {
    process: Relative,
}

#[derive(Serialize)]
struct Evidence<'a> {
    process: Process<'a>,
}

#[derive(Serialize)]
struct FindingInfo {
    uid: String,
    title: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    analytic: Option<Analytic>,
}

#[derive(Serialize)]
struct Analytic {
    type_id: u8,
    uid: Shown<u8>,
    name: &'static str,
}

#[derive(Serialize)]
struct File<'a> {
    type_id: u8,
    name: &'a str,
    path: &'a Text,
}

const THIS_PRODUCT: Product = Product { name: PRODUCT, version: VERSION };

pub fn document<'a>(encoder: &'a Encoder, event: &'a Event) -> Document<'a> {
    let (class, activity) = class_and_activity(&event.detail);
    let process = event.subject.as_ref().map(|subject| process(encoder, event, subject));
    Document {
        time: milliseconds(encoder, event.at),
        message: message(event),
        category_uid: class.0 / 1000,
        class_uid: class.0,
        class_name: class.1,
        activity_id: activity.0,
        activity_name: activity.1,
        type_uid: class.0 * 100 + activity.0,
        // Low, or informational.
        severity_id: if is_alert(&event.detail) { 2 } else { 1 },
        body: match class {
            PROCESS_ACTIVITY => process_activity(event, process),
            DETECTION_FINDING => finding(encoder, event, process),
            PROCESS_REMEDIATION | FILE_REMEDIATION => remediation(encoder, event, process),
            APPLICATION_LIFECYCLE => Body::Lifecycle { app: THIS_PRODUCT },
            _ => Body::Error {},
        },
        metadata: Metadata {
            event_code: event.detail.action(),
            uid: encoder.event_id(),
            sequence: encoder.sequence,
            version: OCSF_VERSION,
            profiles: ["host", "container"],
            product: THIS_PRODUCT,
        },
        device: Device { type_id: UNKNOWN_DEVICE, name: &encoder.host, boot_uid: encoder.boot_id.as_ref() },
        unmapped: Unmapped { procwarden: OwnFields::of(encoder, event) },
    }
}

fn class_and_activity(detail: &Detail) -> (Named, Named) {
    match detail {
        Detail::MonitorStarted { .. } => (APPLICATION_LIFECYCLE, (3, "Start")),
        Detail::MonitorStopped {} => (APPLICATION_LIFECYCLE, (4, "Stop")),
        Detail::EventsLost { .. } | Detail::ReadTimedOut { .. } | Detail::GaveUp { .. } => {
            (APPLICATION_ERROR, (1, "General Error"))
        }
        Detail::Fork {} | Detail::Exec {} | Detail::WorkloadStarted {} => (PROCESS_ACTIVITY, (1, "Launch")),
        Detail::End { .. } | Detail::WorkloadEnded { .. } | Detail::OwnerDied {} => {
            (PROCESS_ACTIVITY, (2, "Terminate"))
        }
        Detail::ProcessKilled { .. } | Detail::WorkloadReaped { .. } => (PROCESS_REMEDIATION, EVICT),
        Detail::ProfileRemoved { .. } => (FILE_REMEDIATION, EVICT),
        Detail::FindingCleared { .. } => (DETECTION_FINDING, (3, "Close")),
        _ => (DETECTION_FINDING, (1, "Create")),
    }
}

fn process_activity<'a>(event: &Event, process: Option<Process<'a>>) -> Body<'a> {
    let known = |id: ProcessId| Relative { uid: Some(id), pid: id.pid };
    let actor = |subject: &Subject| match (&event.detail, ending(event)) {
        (_, Some(Ending::Signalled { culprit: Culprit::Process(sender), .. })) => known(sender.id),
        (Detail::Fork {} | Detail::WorkloadStarted {}, _) => {
            subject.creator.map_or(Relative { uid: None, pid: subject.parent_pid }, known)
        }
        _ => known(subject.id),
    };
    Body::Activity {
        process,
        actor: event.subject.as_ref().map(|subject| Actor { process: actor(subject) }),
        launch_type_id: match event.detail {
            Detail::Fork {} => Some(LAUNCHED_BY_FORK),
            Detail::Exec {} => Some(LAUNCHED_BY_EXEC),
            _ => None,
        },
        exit_code: exit_code(event),
    }
}

fn finding<'a>(encoder: &Encoder, event: &Event, process: Option<Process<'a>>) -> Body<'a> {
    const NEW: u32 = 1;
    const RESOLVED: u32 = 4;
    let (title, status_id) = match event.detail {
        Detail::FindingCleared { finding, .. } => (finding, RESOLVED),
        _ => (event.detail.action(), NEW),
    };
    let analytic = |verdict: &Verdict| Analytic {
        type_id: RULE_ANALYTIC,
        uid: Shown(verdict.rule.number()),
        name: verdict.rule.name(),
    };
    let subject = event.subject.as_ref().map(|subject| subject.id);
    Body::Finding {
        finding_info: FindingInfo {
            uid: shared_id(encoder, title, subject),
            title,
            analytic: event.verdict.as_ref().map(analytic),
        },
        status_id,
        is_alert: is_alert(&event.detail),
        evidences: process.into_iter().map(|process| Evidence { process }).collect(),
    }
}

fn remediation<'a>(encoder: &Encoder, event: &'a Event, process: Option<Process<'a>>) -> Body<'a> {
    let (status_id, status) = match &event.detail {
        _ if event.dry_run => (99, "Dry Run"),
        Detail::WorkloadReaped { unkillable, .. } if !unkillable.is_empty() => (4, "Partial"),
        _ => (1, "Success"),
    };
    let file = match &event.detail {
        Detail::ProfileRemoved { path, .. } => {
            Some(File { type_id: FOLDER, name: path.as_str().rsplit('/').next().unwrap_or_default(), path })
        }
        _ => None,
    };
    let workload = event.workload.as_ref().map(|facts| facts.id);
    let process = process.filter(|_| file.is_none());
    Body::Remediation { command_uid: shared_id(encoder, "reap", workload), status_id, status, process, file }
}

/// The same for the events that belong together, also across a restart, and different on every host.
fn shared_id(encoder: &Encoder, what: &str, about: Option<ProcessId>) -> String {
    match about {
        Some(id) => format!("{what}:{id}:{}", encoder.boot_id.as_ref().unwrap_or(&encoder.host)),
        None => encoder.event_id(),
    }
}

fn process<'a>(encoder: &Encoder, event: &'a Event, subject: &'a Subject) -> Process<'a> {
    let container =
        |place: &'a Placement| Some(Container { uid: place.container_id.as_ref()?, pod_uuid: place.pod_uid.as_ref() });
    Process {
        uid: subject.id,
        pid: subject.id.pid,
        name: subject.command.base_name(),
        path: &subject.command.executable,
        cmd_line: CommandLine::of(subject, &event.detail),
        created_time: milliseconds(encoder, subject.id.started()),
        user: User { uid: Shown(subject.uid) },
        parent_process: Relative { uid: None, pid: subject.parent_pid },
        container: placement(event).and_then(container),
    }
}

fn milliseconds(encoder: &Encoder, moment: Moment) -> u64 {
    encoder.wall_time(moment).duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
