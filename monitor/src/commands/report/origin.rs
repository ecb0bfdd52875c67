//! Whose a workload or a finding is, and the row of the report that this puts it in.

use std::collections::BTreeMap;

use monitor_core::domain::{Party, Text};
use serde::Serialize;

use crate::commands::report::record::Record;
use crate::{host_name, users};

const SCRIPT_ENDINGS: [&str; 10] = [".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".php", ".pl", ".sh", ".jar"];
/// What the daemon logs before the number, for a user who is not in /etc/passwd.
const UNNAMED: &str = "uid ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum By {
    /// The program that started the workload
    Owner,
    /// The user who ran that program
    User,
    /// The systemd unit
    Unit,
    /// The container's id
    Container,
    /// The name of the [[scope]]
    Scope,
}

/// What the members of a row have in common. What the report is not grouped by is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Group {
    pub program: Option<Text>,
    pub user: Option<Text>,
    pub unit: Option<Text>,
    pub container: Option<Text>,
    pub scope: Option<Text>,
}

/// What one event, or all those of a workload, say about whose it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    host: String,
    /// The owner's.
    program: Option<Text>,
    user: Option<Text>,
    /// The workload's own, for want of the owner's user.
    uid: Option<u32>,
    unit: Option<Text>,
    container: Option<Text>,
    pub scope: Option<Text>,
}

impl Origin {
    pub fn of(record: &Record) -> Origin {
        let owner = record.own::<Party>("/owner");
        let user = owner.as_ref().map(|owner| owner.user.clone()).filter(|user| !user.is_empty());
        let unnamed = user.as_ref().and_then(|user| user.as_str().strip_prefix(UNNAMED)?.parse().ok());
        Origin {
            host: record.host_and_boot()[0].to_owned(),
            program: owner.as_ref().map(program),
            user: user.filter(|_| unnamed.is_none()),
            uid: unnamed.or(record.uid()),
            unit: record.own("/unit"),
            container: record.container(),
            scope: record.own("/scope"),
        }
    }

    /// Takes from `other` what this one lacks.
    pub fn or(self, other: Origin) -> Origin {
        Origin {
            host: if self.host.is_empty() { other.host } else { self.host },
            program: self.program.or(other.program),
            user: self.user.or(other.user),
            uid: self.uid.or(other.uid),
            unit: self.unit.or(other.unit),
            container: self.container.or(other.container),
            scope: self.scope.or(other.scope),
        }
    }

    /// `program` stands in where there is no owner.
    pub fn group(&self, by: Option<By>, program: &str, names: &mut UserNames) -> Group {
        let program = Some(self.program.clone().unwrap_or_else(|| Text::new(program)));
        let mut user = || self.user.clone().or_else(|| Some(names.of(&self.host, self.uid?)));
        match by {
            None => Group { program, user: user(), unit: self.unit.clone(), ..Group::default() },
            Some(By::Owner) => Group { program, ..Group::default() },
            Some(By::User) => Group { user: user(), ..Group::default() },
            Some(By::Unit) => Group { unit: self.unit.clone(), ..Group::default() },
            Some(By::Container) => Group { container: self.container.clone(), ..Group::default() },
            Some(By::Scope) => Group { scope: self.scope.clone(), ..Group::default() },
        }
    }
}

/// Names for the events that have only a uid. A uid means someone else on another host.
#[derive(Default)]
pub struct UserNames {
    /// By host and uid: how many of that uid's workloads had an owner of each name.
    logged: BTreeMap<(String, u32), BTreeMap<Text, u64>>,
    local: BTreeMap<u32, Text>,
}

impl UserNames {
    pub fn learn(&mut self, origin: &Origin) {
        if let (Some(uid), Some(user)) = (origin.uid, &origin.user) {
            *self.logged.entry((origin.host.clone(), uid)).or_default().entry(user.clone()).or_default() += 1;
        }
    }

    fn of(&mut self, host: &str, uid: u32) -> Text {
        // An owner may start a workload as another user, so this host's own answer is the better one.
        if uid == 0 || host_name::is_this_host(host) {
            let name = self.local.entry(uid).or_insert_with(|| users::name(uid));
            if name.as_str() != uid.to_string() {
                return name.clone();
            }
        }
        let logged = self.logged.get(&(host.to_owned(), uid)).into_iter().flatten().max_by_key(|(_, times)| **times);
        logged.map_or_else(|| Text::new(format!("{UNNAMED}{uid}")), |(name, _)| name.clone())
    }
}

/// "node" alone would not say whom to tell. The first release logged no `program`, so there the script is looked for.
fn program(owner: &Party) -> Text {
    if !owner.program.is_empty() {
        return owner.program.clone();
    }
    let is_script = |word: &&str| {
        !word.starts_with('-') && !word.contains("://") && SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    match owner.command_line.as_str().split(' ').skip(1).find(is_script) {
        Some(script) => Text::new(format!("{} {}", owner.name, script.rsplit('/').next().unwrap_or(script))),
        None => owner.name.clone(),
    }
}
