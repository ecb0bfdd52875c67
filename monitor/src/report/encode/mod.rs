//! Turns an event into one line of JSON.

mod ecs;
mod fit;
mod ocsf;
mod order;
#[cfg(test)]
mod schemas;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use monitor_core::domain::{
    Class, Command, Death, Detail, Ending, Event, Evidence, LeakClass, Moment, Party, Placement, ProcessId, Subject,
    Text, WorkloadKind,
};
use serde::{Serialize, Serializer};

use crate::clock;
use crate::report::settings::Format;

/// With its line feed. Shippers give up on long lines: Fluent Bit at 32 KiB.
pub const MAX_LINE: usize = 16 * 1024;
pub const PRODUCT: &str = "procwarden";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Two clocks cannot be read at one instant. Below this, a difference is noise and would make start times wobble.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// Numbers the events of one run, and knows what they all share.
pub struct Encoder {
    host: Text,
    boot_id: Option<Text>,
    booted: SystemTime,
    /// Random. With the sequence number it makes an event's id.
    run: String,
    sequence: u64,
    /// How many events earlier runs wrote.
    earlier: u64,
}

impl Encoder {
    pub fn for_this_host() -> Encoder {
        Encoder {
            host: crate::host_name::get(),
            boot_id: procfs::sys::kernel::random::boot_id().ok().map(|id| Text::new(id.trim())),
            booted: clock::wall_time(Moment(0)),
            run: format!("{:016x}", fastrand::u64(..)),
            sequence: 0,
            earlier: 0,
        }
    }

    pub fn after_serial(self, serial: u64) -> Encoder {
        Encoder { earlier: serial, ..self }
    }

    pub fn follow_wall_clock(&mut self) {
        let booted = clock::wall_time(Moment(0));
        if booted > self.booted + CLOCK_STEP || booted + CLOCK_STEP < self.booted {
            self.booted = booted;
        }
    }

    /// Appends one line of at most [`MAX_LINE`] bytes.
    pub fn append(&mut self, event: &Event, format: Format, lines: &mut Vec<u8>) {
        self.sequence += 1;
        match format {
            Format::Ecs => fit::append(&ecs::document(self, event), "/procwarden", lines),
            Format::Ocsf => fit::append(&ocsf::document(self, event), "/unmapped/procwarden", lines),
        }
    }

    /// One event in ECS, without a line feed.
    #[cfg(test)]
    pub fn ecs_line(&mut self, event: &Event) -> String {
        let mut line = Vec::new();
        self.append(event, Format::Ecs, &mut line);
        String::from_utf8_lossy(line.trim_ascii_end()).into_owned()
    }

    fn wall_time(&self, moment: Moment) -> SystemTime {
        self.booted + moment.since(Moment(0))
    }

    fn event_id(&self) -> String {
        format!("{}-{}", self.run, self.sequence)
    }
}

/// Serializes as a string, without making one.
struct Shown<T>(T);

impl<T: Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// What neither schema has a place for.
#[derive(Serialize)]
struct OwnFields<'a> {
    #[serde(flatten)]
    detail: &'a Detail,
    dry_run: bool,
    truncated: bool,
    serial: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence: Option<&'a [Evidence]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    creator: Option<ProcessId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<OwnWorkload<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<&'a Party>,
    #[serde(skip_serializing_if = "Option::is_none")]
    death: Option<&'a Death>,
}

#[derive(Serialize)]
struct OwnWorkload<'a> {
    id: ProcessId,
    name: &'a Text,
    kind: WorkloadKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    class: Option<LeakClass>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<&'a Text>,
}

impl OwnFields<'_> {
    fn of<'a>(encoder: &Encoder, event: &'a Event) -> OwnFields<'a> {
        let subject = event.subject.as_ref();
        let workload = event.workload.as_ref();
        OwnFields {
            detail: &event.detail,
            dry_run: event.dry_run,
            truncated: subject.is_some_and(|subject| subject.command.truncated),
            serial: encoder.earlier + encoder.sequence,
            scope: event.scope.as_ref(),
            rule: event.verdict.as_ref().map(|verdict| verdict.rule.number()),
            evidence: event.verdict.as_ref().map(|verdict| verdict.evidence.as_slice()),
            creator: subject.and_then(|subject| subject.creator),
            cgroup: placement(event).map(|placement| &placement.cgroup),
            cgroup_id: subject.and_then(|subject| subject.cgroup_id),
            unit: placement(event).and_then(|placement| placement.unit.as_ref()),
            workload: workload.map(|facts| OwnWorkload {
                id: facts.id,
                name: &facts.name,
                kind: facts.kind,
                class: facts.class,
                profile: facts.profile.as_ref(),
            }),
            owner: workload.and_then(|facts| facts.owner.as_ref()),
            death: workload.and_then(|facts| facts.death.as_ref()),
        }
    }
}

fn placement(event: &Event) -> Option<&Placement> {
    event.subject.as_ref()?.placement.as_deref()
}

fn message(event: &Event) -> Option<&Text> {
    Some(&event.message).filter(|message| !message.as_str().is_empty())
}

/// How the subject ended, if the event tells of that.
fn ending(event: &Event) -> Option<&Ending> {
    match &event.detail {
        Detail::End { ending } | Detail::WorkloadEnded { ending, .. } | Detail::BrowserCrashed { ending } => {
            Some(ending)
        }
        Detail::OwnerDied {} => Some(&event.workload.as_ref()?.death.as_ref()?.ending),
        _ => None,
    }
}

/// Absent unless the event tells of the subject's own call to `exit`.
fn exit_code(event: &Event) -> Option<u8> {
    if let Ending::Exited { code } = ending(event)? { Some(*code) } else { None }
}

/// A browser has a dozen victims with much the same long command line, so each gets a short one.
#[derive(Serialize)]
#[serde(untagged)]
enum CommandLine<'a> {
    Whole(Shown<&'a Command>),
    Short(Text),
}

impl<'a> CommandLine<'a> {
    fn of(subject: &'a Subject, detail: &Detail) -> CommandLine<'a> {
        match detail {
            Detail::ProcessKilled { .. } => CommandLine::Short(subject.command.short()),
            _ => CommandLine::Whole(Shown(&subject.command)),
        }
    }
}

pub fn is_alert(detail: &Detail) -> bool {
    detail.class() == Class::Alert
}
