//! What makes the daemon degraded. `status`, `top` and the health route all go by this.

use serde::{Deserialize, Serialize};

use crate::report::health::{ForwarderState, Health};

/// Reaping goes on despite each of these, and a restart would cure none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Problem {
    NoProbes,
    LogUnwritable,
    LedgerUnwritable,
    PositionUnwritable,
    ForwarderFailing,
    ReadHangs,
}

pub struct Symptoms<'a> {
    pub has_probes: bool,
    pub ledger_fails: bool,
    pub has_hung_reads: bool,
    pub log: &'a Health,
}

impl Symptoms<'_> {
    /// The daemon is healthy if there are none.
    pub fn problems(&self) -> Vec<Problem> {
        let is_failing = self.log.forwarders.iter().any(|forwarder| forwarder.state != ForwarderState::Delivering);
        [
            (Problem::NoProbes, !self.has_probes),
            (Problem::LogUnwritable, self.log.write_error.is_some()),
            (Problem::LedgerUnwritable, self.ledger_fails),
            (Problem::PositionUnwritable, self.log.forwarders.iter().any(|it| it.position_error.is_some())),
            (Problem::ForwarderFailing, is_failing),
            (Problem::ReadHangs, self.has_hung_reads),
        ]
        .into_iter()
        .filter_map(|(problem, holds)| holds.then_some(problem))
        .collect()
    }
}
