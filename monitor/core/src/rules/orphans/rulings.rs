//! The ruling on each tree of a group. A tree can be of several classes, and the one that goes furthest decides.

use crate::messages::ProcessState;
use crate::orphans::{Outcome, Use};
use crate::prelude::*;
use crate::rules::orphans::case::{Case, Going};
use crate::rules::orphans::table::{RULES, ruled};
use crate::scope::WorkloadPolicy;

#[derive(Clone, Debug)]
pub struct Ruling {
    pub outcome: Outcome,
    pub verdict: Verdict,
    pub class: Option<LeakClass>,
    pub death: Option<Death>,
    /// The owner, or the harness.
    pub owner: Option<Party>,
    /// Of a job that has had a client.
    pub last_use: Option<Use>,
    /// It is pending under a class that would be reaped.
    pub is_confirming: bool,
}

impl Ruling {
    pub fn reaps(&self, policy: &WorkloadPolicy) -> bool {
        self.outcome == Outcome::Abandoned && (self.is_of_a_reaped_class(policy) || self.verdict.rule == Rule::Operator)
    }

    fn is_of_a_reaped_class(&self, policy: &WorkloadPolicy) -> bool {
        self.class.is_some_and(|class| policy.reaps(class))
    }

    pub(super) fn on(
        class: LeakClass,
        death: Death,
        owner: Option<&Party>,
        (outcome, verdict): (Outcome, Verdict),
    ) -> Ruling {
        Ruling {
            outcome,
            verdict,
            class: Some(class),
            death: Some(death),
            owner: owner.cloned(),
            last_use: None,
            is_confirming: false,
        }
    }
}

/// Supposes that every tree goes, and takes out those that do not until the rest agree.
pub fn judge_group(cases: &[Case<'_>]) -> Vec<Option<Ruling>> {
    let mut goes = vec![true; cases.len()];
    loop {
        let mut going = Going::default();
        for (case, goes) in cases.iter().zip(&goes) {
            let own = case.members.states().chain(case.members.owned.iter().copied());
            let ends = |state: &ProcessState| state.channels.iter().map(|it| it.end).collect::<Vec<_>>();
            going.processes.extend(case.members.own.iter().map(|(id, _)| *id).filter(|_| *goes));
            going.ends.extend(own.clone().filter(|_| *goes).flat_map(ends));
            going.survivors_ends.extend(own.filter(|_| !*goes).flat_map(ends).map(|end| (end, Some(case.root))));
            going.survivors_ends.extend(case.members.left_out.iter().copied().flat_map(ends).map(|end| (end, None)));
        }
        let mut rulings: Vec<_> = cases.iter().map(|case| judge(case, &going)).collect();
        let stays = |it: &Ruling| {
            !matches!(it.outcome, Outcome::Abandoned | Outcome::Pending) && it.verdict.rule != Rule::Suspected
        };
        let still: Vec<_> =
            rulings.iter().zip(&goes).map(|(it, goes)| *goes && !it.as_ref().is_none_or(stays)).collect();
        if mem::replace(&mut goes, still) == goes {
            // What was supposed to go may yet stay, so the rest wait for it.
            if rulings.iter().flatten().any(|it| it.outcome == Outcome::Pending && it.class != Some(LeakClass::Job)) {
                for (case, ruling) in cases.iter().zip(&mut rulings) {
                    let Some(ruling) = ruling.as_mut().filter(|it| it.verdict.rule == Rule::Worker) else { continue };
                    // A finding that stands already would come and go for as long as the doubt does.
                    let is_flagged = case.tree.outcome == Outcome::Abandoned && !ruling.reaps(&case.policy);
                    if ruling.outcome == Outcome::Abandoned && !is_flagged {
                        ruling.outcome = Outcome::Pending;
                    }
                }
            }
            return rulings;
        }
    }
}

fn judge(case: &Case<'_>, going: &Going) -> Option<Ruling> {
    let rulings = RULES.iter().rev().filter_map(|rule| rule(case, going)).collect::<Vec<_>>();
    let is_confirming =
        rulings.iter().any(|it| it.outcome == Outcome::Pending && it.is_of_a_reaped_class(&case.policy));
    // Its use as a job counts later, whichever class decides now.
    let last_use = rulings.iter().find_map(|it| it.last_use);
    let ruling = Ruling { last_use, ..rulings.into_iter().max_by_key(|it| (it.reaps(&case.policy), it.outcome))? };
    let (outcome, verdict) = match (&case.members.spared_by, case.tree.requested_by) {
        (Some(verdict), _) if verdict.rule == Rule::Protected => (Outcome::Spared, verdict.clone()),
        (_, Some(uid)) if ruling.verdict.rule != Rule::Protected => {
            ruled(Outcome::Abandoned, Rule::Operator, [Evidence::RequestedBy { uid }])
        }
        (Some(verdict), _) => (Outcome::Spared, verdict.clone()),
        _ => return Some(Ruling { is_confirming, ..ruling }),
    };
    Some(Ruling { outcome, verdict, ..ruling })
}
