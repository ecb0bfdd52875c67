//! From a browser's profile being found to its being handed over for removal.

use crate::catalogue::Role;
use crate::cleanup::{PendingRemoval, Search};
use crate::host::Host;
use crate::messages::{ProfileQuery, ProfileSearch, Request};
use crate::prelude::*;
use crate::steps::Core;
use crate::workload::Workload;

const MAX_ANCESTORS: usize = 32;

impl Core {
    pub(super) fn learn_profile(&mut self, id: ProcessId, found: Throwaway, made: Option<Moment>) {
        let Some(workload) = self.host.workloads.get_mut(id) else { return };
        if !workload.learn_profile(found) {
            return;
        }
        // A script can make such a directory and hand it to one child after another. Whoever made it is older than it.
        if let Some(made) = made.filter(|_| workload.traits().has_ambiguous_profile()) {
            for ancestor in self.host.tree.ancestors(id) {
                let Some(process) = self.host.tree.get(ancestor).filter(|it| it.role() != Role::Init) else { break };
                workload.add_launchers([ancestor]);
                if process.born < made {
                    break;
                }
            }
        }
        self.save_soon();
    }

    /// A new workload's profile is not removed for an earlier one. Whoever could have made it still counts.
    pub(super) fn reclaim_profile(&mut self, workload: &mut Workload) {
        let Some(path) = workload.traits().profile.clone() else { return };
        let (path, uid) = (path.as_str().trim_end_matches('/'), workload.main().uid);
        if let Some(makers) = self.cleanup.reclaim(self.host.now, &mut self.agenda, path, uid) {
            workload.reuse_profile();
            workload.add_launchers(makers);
        }
        workload.add_launchers(self.cleanup.searches.cancel(path, uid));
    }

    /// A browser that is started on a profile in use gives way to the one that has it. So a job that is restarted while
    /// its old browser awaits a verdict has only that one, and counts as its client.
    pub(super) fn note_successor(&mut self, new: &Workload) {
        let Some(profile) = &new.traits().profile else { return };
        let has_it = |old: &&mut Workload| {
            old.is_judged() && old.main().uid == new.main().uid && old.traits().profile.as_ref() == Some(profile)
        };
        for old in self.host.workloads.iter_mut().filter(has_it) {
            old.usage_mut().visits.note_outsider(self.host.now, new.id());
        }
    }

    /// Its last member has gone, or would have but for a dry run.
    pub(super) fn leave_profile(&mut self, ended: &Workload) {
        let path = ended.traits().removable_profile();
        // A second browser on a profile in use hands its page to the first and exits at once.
        let keeps_the_same = |it: &Workload| {
            it.main().uid == ended.main().uid && it.keeps_its_profile() && it.traits().removable_profile() == path
        };
        if ended.keeps_its_profile() || (path.is_some() && self.host.workloads.iter().any(keeps_the_same)) {
            return;
        }
        if let Some(throwaway) = ended.throwaway() {
            let (main, makers) = (ended.main().clone(), ended.launchers().to_vec());
            self.plan_removal(PendingRemoval::new(throwaway.clone(), main, ended.facts(), makers));
        } else if ended.main_ending().is_some() && path.is_some() {
            self.search_for_profile(ended);
        } else if ended.main_ending().is_some() && ended.traits().has_hidden_profile {
            let what = "had too long a command line for its profile to be known, so any that it had stays";
            self.journal.log(ended.gave_up(self.host.now, Obstacle::ProfileUnknown, what));
        }
    }

    pub(super) fn plan_removal(&mut self, pending: PendingRemoval) {
        for maker in self.cleanup.add(&self.host, &mut self.agenda, pending) {
            self.watch(maker);
        }
        if let Some(event) = self.cleanup.make_room(&self.host, &mut self.agenda) {
            self.journal.log(event);
        }
    }

    /// A browser can end before an inspection has found its profile, or before it has been inspected at all.
    fn search_for_profile(&mut self, ended: &Workload) {
        let (host, id) = (&self.host, ended.id());
        let Some(query) = profile_query(host, ended) else { return };
        // It is still in the tree, as its last member or an ancestor of that one, unless a sweep has tied them together.
        let ancestors: Vec<_> =
            host.tree.ancestors(id).filter(|it| host.tree.is_running(*it)).take(MAX_ANCESTORS).collect();
        let mut makers = ended.launchers().to_vec();
        if ended.traits().has_ambiguous_profile() {
            let is_no_init = |id: &&ProcessId| host.tree.get(**id).is_some_and(|it| it.role() != Role::Init);
            makers.extend(ancestors.iter().take_while(is_no_init).filter(|it| !ended.launchers().contains(it)));
        }
        let search = Search {
            path: query.path.full(),
            main: ended.main().clone(),
            facts: ended.facts(),
            makers,
            may_be_kept: !ended.environment_is_read() && !ended.traits().has_whole_environment,
        };
        if !self.cleanup.searches.add(search) {
            let what = "ended before its profile was found, and too many others wait for that";
            return self.journal.log(ended.gave_up(host.now, Obstacle::TooManyProfiles, what));
        }
        self.agenda.request(Request::FindProfile(Box::new(ProfileSearch {
            workload: id,
            uid: ended.main().uid,
            started: ended.started(),
            ended: host.now,
            query,
            ancestors,
            environments: ended.launchers().iter().copied().filter(|_| !ended.environment_is_read()).collect(),
        })));
    }

    pub(super) fn profile_found(&mut self, id: ProcessId, outcome: Result<Option<Throwaway>, Text>) {
        let Some(Search { path, main, facts, makers, may_be_kept }) = self.cleanup.searches.take(id) else { return };
        let why = match outcome {
            Ok(None) => return,
            Ok(Some(_)) if may_be_kept => Text::new("a keep mark cannot be ruled out"),
            Ok(Some(throwaway)) => return self.plan_removal(PendingRemoval::new(throwaway, main, facts, makers)),
            Err(why) => why,
        };
        let message = format!("left {path}, whose browser ended before it was inspected: {why}");
        let event = Event::new(self.host.now, Detail::GaveUp { because: Obstacle::ProfileUnknown, count: 1 }, message);
        self.journal.log(Event { subject: Some(main), workload: Some(facts), ..event });
    }
}

pub(super) fn profile_query(host: &Host, workload: &Workload) -> Option<ProfileQuery> {
    workload.profile_to_examine().map(|(path, naming)| ProfileQuery {
        path,
        naming,
        singleton_folder: workload.traits().temporary_folder.clone(),
        driver_started: workload.launch().owner_id().and_then(|id| host.driver_of(id)).map(Workload::started),
        classifier: Arc::clone(&host.policy.classifier),
    })
}
