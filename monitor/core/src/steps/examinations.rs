//! Examines the trees that have lost their starters, and flags or reaps those that rules 16 to 18 find abandoned.

use bytesize::ByteSize;

use crate::journal::ABANDONED;
use crate::messages::{Examination, ExaminationRequest, Request};
use crate::orphans::{GRACE, Outcome, find_roots, is_leak};
use crate::prelude::*;
use crate::rules::advice;
use crate::rules::orphans::{Judged, States, by_its_command, judge, processes_below};
use crate::steps::Core;
use crate::workload::{Standing, Workload};

/// A larger group is examined only in part, and its other processes are left for later.
const MAX_PROCESSES: usize = 4096;

impl Core {
    fn update_groups(&mut self) {
        let (now, found) = (self.host.now, find_roots(&self.host));
        let (tree, groups) = (&self.host.tree, &mut self.host.orphans.groups);
        let mut gone: Vec<_> =
            groups.extract_if(.., |key, _| !found.contains_key(key)).flat_map(|(_, it)| it.judged).collect();
        for (key, roots) in &found {
            let group = groups.entry(*key).or_default();
            if group.update(now, roots, |id| tree.is_running(id)) {
                group.due = now;
            }
            gone.extend(group.judged.extract_if(.., |it| !tree.is_running(it.id())));
            for workload in &mut group.judged {
                for member in workload.members().clone().into_iter().filter(|id| !tree.is_running(*id)) {
                    workload.remove_member(member);
                }
            }
        }
        for workload in gone {
            self.journal.clear(now, ABANDONED, workload.id());
        }
        let mut groups = mem::take(&mut self.host.orphans.groups);
        for group in groups.values_mut() {
            if group.note_ends(&self.host) {
                group.due = now;
            }
        }
        self.host.orphans.groups = groups;
    }

    /// Returns when the next is due, unless one is under way.
    pub(super) fn ask_for_examinations(&mut self) -> Option<Moment> {
        self.update_groups();
        let now = self.host.now;
        if self.progress.examination.is_some() || self.host.tree.certainty.awaits_sweep() {
            return None;
        }
        let (host, groups) = (&self.host, &self.host.orphans.groups);
        let keys: Vec<_> = groups.iter().filter(|(_, it)| it.due <= now).map(|(key, _)| *key).collect();
        if keys.is_empty() {
            return groups.values().map(|it| it.due).min();
        }
        let mut request =
            ExaminationRequest { without_probes: !host.mode.with_probes, ..ExaminationRequest::default() };
        for group in keys.iter().map(|key| &groups[key]) {
            let mut room = MAX_PROCESSES;
            for (root, orphan) in &group.trees {
                let mut processes = processes_below(host, group, *root);
                processes.truncate(room);
                room -= processes.len();
                let has_waited = orphan.waiting_since.is_some_and(|since| now.since(since) >= GRACE);
                if has_waited && host.orphans.origin(orphan.main).is_some_and(|it| it.may_be_worker) {
                    request.find_peers_of.extend(&processes);
                }
                request.processes.extend(processes);
            }
        }
        let users = request.processes.iter().filter_map(|id| host.tree.get(*id)).map(|it| it.context.uid);
        request.users = users.filter(|_| host.policy.needs_user_names()).collect();
        self.progress.examination = Some((now, keys));
        self.agenda.request(Request::Examine(request));
        None
    }

    pub(super) fn examined(&mut self, examination: Examination) {
        let Some((asked, keys)) = self.progress.examination.take() else { return };
        let states: States = examination.states.into_iter().collect();
        // The browsers that a tree owns would go with it.
        let of_workloads = states.iter().filter(|(id, _)| self.host.workloads.get(**id).is_some());
        let placements = of_workloads.filter_map(|(id, it)| Some((*id, it.as_ref().ok()?.placement.clone()?)));
        self.learn_scopes(examination.user_names, placements.collect());
        for (id, state) in &states {
            if let (Ok(state), Some(Origin { job: Some(_), .. })) = (state, self.host.orphans.origin(*id)) {
                self.watch_job_ports(*id, &state.ports);
            }
        }
        // After lost records or a reload, the sweep brings a review, and the same groups are still due then.
        for key in keys.into_iter().filter(|_| !self.host.tree.certainty.awaits_sweep()).collect::<Vec<_>>() {
            let Some(mut group) = self.host.orphans.groups.remove(&key) else { continue };
            let earlier = mem::take(&mut group.judged);
            for judged in judge(&self.host, &mut group, &states, asked) {
                group.judged.extend(self.act_on(judged));
            }
            let is_flagged = |id| group.judged.iter().any(|it| it.id() == id && it.standing() == Standing::Abandoned);
            for workload in earlier.iter().filter(|it| !is_flagged(it.id())) {
                self.journal.clear(self.host.now, ABANDONED, workload.id());
            }
            group.plan_next_examination(self.host.now);
            self.host.orphans.groups.insert(key, group);
        }
        self.review();
    }

    /// So that it is not taken for a job that never had a client after a restart, or once a member has become a root.
    fn remember_use(&mut self, job: &Workload) {
        for id in job.members() {
            self.revise_job(*id, |job| job.was_used = true);
        }
    }

    /// Returns the workload, unless its reap has begun.
    fn act_on(
        &mut self,
        Judged { mut workload, ruling, memory_bytes, waiting_shells, is_news }: Judged,
    ) -> Option<Workload> {
        for shell in waiting_shells {
            self.revise_job(shell, |job| _ = job.descent.spared_by.get_or_insert_with(by_its_command));
        }
        if ruling.last_use.is_some() {
            self.remember_use(&workload);
        }
        let (now, id, verdict) = (self.host.now, workload.id(), ruling.verdict.clone());
        let label = workload.label();
        if ruling.reaps(workload.policy()) && self.install(workload.clone()) {
            if let Some(death) = ruling.death.filter(|_| verdict.rule != Rule::Operator) {
                let uid = workload.main().uid;
                let subject = self
                    .host
                    .tree
                    .subject(death.process.id)
                    .unwrap_or_else(|| Subject::remembered(&death.process, uid));
                self.log_death(id, &death, &subject, true, &verdict);
            }
            self.begin_reap(id, verdict, None, false);
            return None;
        }
        let because = ruling.death.as_ref().map(|death| format!("{death}, and ")).unwrap_or_default();
        match (ruling.outcome, &verdict.evidence[..]) {
            (Outcome::Abandoned | Outcome::FlaggedAtMost, _) => {
                workload.spare_as(Standing::Abandoned, verdict.clone());
                let OrphanFacts { ports, gpus, .. } = workload.traits().orphan.clone().unwrap_or_default();
                let held = [ByteSize(memory_bytes).to_string()]
                    .into_iter()
                    .chain(ports.iter().map(|port| format!("port {port}")));
                let held: Vec<_> = held.chain(gpus.iter().map(Text::to_string)).collect();
                let message = format!("{label} is abandoned, and holds {}: {because}{verdict}", held.join(", "));
                let advice = advice(&workload, &verdict);
                let detail =
                    Detail::WorkloadAbandoned { processes: workload.members().len(), memory_bytes, ports, gpus };
                self.journal.raise_with_advice(workload.event(now, detail, message).with_verdict(verdict), &advice);
            }
            (Outcome::Detached, _) => {
                workload.spare_as(Standing::Detached, verdict.clone());
                if is_news {
                    let message = format!("{label} is detached: {because}{verdict}. {}", advice(&workload, &verdict));
                    self.journal.log(workload.event(now, Detail::WorkloadDetached {}, message).with_verdict(verdict));
                }
            }
            (_, evidence) => {
                if let ([Evidence::Unreadable { what }], true) = (evidence, is_news) {
                    let what = format!("is left running after a death, since {what} could not be read");
                    self.journal.log(workload.gave_up(now, Obstacle::ClientsUnknown, what));
                }
                workload.spare_as(Standing::Detached, verdict);
            }
        }
        Some(workload)
    }

    /// `procwarden reap` of a tree takes effect at its next examination, which is asked for at once. False if it is none.
    pub(super) fn request_reap(&mut self, id: ProcessId, uid: u32) -> bool {
        let now = self.host.now;
        for group in self.host.orphans.groups.values_mut() {
            let is_listed = |it: &&Workload| it.id() == id && is_leak(it);
            let Some(workload) = group.judged.iter().find(is_listed) else { continue };
            for (root, tree) in &mut group.trees {
                if workload.members().contains(root) || workload.members().contains(&tree.main) {
                    tree.requested_by = Some(uid);
                }
            }
            group.due = now;
            self.review();
            return true;
        }
        false
    }

    /// What was idle while it could only be flagged gets a grace of its own before it is reaped.
    pub(super) fn measure_all_anew(&mut self) {
        for tree in self.host.orphans.groups.values_mut().flat_map(|group| group.trees.values_mut()) {
            tree.meter = Default::default();
        }
    }

    /// A keep mark or a reload can change any verdict.
    pub(super) fn examine_all_again(&mut self) {
        for group in self.host.orphans.groups.values_mut() {
            group.due = self.host.now;
        }
        self.review_soon();
    }
}
