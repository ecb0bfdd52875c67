//! What goes into the ledger, and what is made of it after a restart.

use std::sync::Arc;

use crate::ledger::format::{Contents, SavedLitter, SavedWorkload};
use crate::model::catalogue::Entry;
use crate::model::identity::{Moment, ProcessId};
use crate::model::image::Traits;
use crate::model::launch;
use crate::model::workload::{Cause, State, Workload};
use crate::policy::Warden;
use crate::policy::litter::Litter;
use crate::report::event::{Subject, WorkloadFacts, WorkloadKind};
use crate::report::redact::Text;
use crate::report::verdict::{Ending, Party};

const MAX_MEMBERS_SAVED: usize = 256;

/// What an earlier run left.
#[derive(Debug, Default)]
pub struct Inheritance {
    pub contents: Contents,
    /// Set if the ledger could not be read. Whatever started before then may have had a keep mark in it.
    pub marks_unknown_until: Option<Moment>,
    /// To tell the kind of a workload whose main process is gone.
    pub entries: Vec<Arc<Entry>>,
}

pub(super) fn saved(workload: &Workload) -> SavedWorkload {
    // A dry run's verdict binds no later run, but a hand-off does.
    let is_handed_off_in_dry_run = workload.state == State::Condemned && workload.launch.on_purpose.is_some();
    SavedWorkload {
        main: workload.party.clone(),
        uid: workload.main.uid,
        name: workload.traits.entry.name.clone(),
        started: workload.started,
        members: workload.members.iter().copied().take(MAX_MEMBERS_SAVED).collect(),
        launch: workload.launch.clone(),
        state: match workload.state {
            _ if is_handed_off_in_dry_run && workload.launch.links.is_empty() => State::Detached,
            _ if is_handed_off_in_dry_run => State::Owned,
            state => state,
        },
        verdict: workload.verdict.clone().filter(|_| !is_handed_off_in_dry_run),
        death: workload.death.clone(),
        kept: workload.kept,
        maybe_kept: workload.maybe_kept,
        keep_mark: workload.traits.keep_mark,
        headless: workload.traits.headless,
        throwaway: workload.throwaway.clone(),
        launchers: workload.launchers.clone(),
        protected: workload.traits.is_protected,
    }
}

impl Warden {
    /// In order of id. The next run finds the preset's choices and a dry run's victims by its own sweep.
    pub fn saved_workloads(&self) -> Vec<SavedWorkload> {
        let catalogued = self.workloads.values().filter(|it| !it.traits.entry.is_ad_hoc());
        let lasting = catalogued.map(saved).filter(|it| it.state != State::Condemned);
        let mut all: Vec<SavedWorkload> = lasting.chain(self.marks.values().cloned()).collect();
        all.sort_by_key(|it| it.main.id);
        all
    }

    /// None until the old ledger has been taken in.
    pub fn ledger(&self) -> Option<Contents> {
        let litter = |it: &Litter| SavedLitter {
            main: it.party.clone(),
            name: it.facts.name.clone(),
            owner: it.facts.owner.clone(),
            throwaway: it.throwaway.clone(),
            makers: it.makers.clone(),
        };
        self.is_ready()
            .then(|| Contents { workloads: self.saved_workloads(), litter: self.litter.values().map(litter).collect() })
    }

    /// Called with the table freshly swept.
    pub(super) fn restore(&mut self) {
        let Some(Inheritance { contents, marks_unknown_until, entries }) = self.inheritance.take() else { return };
        self.sight.marks_unknown_until = marks_unknown_until;
        // The daemon whose ledger a one-off sweep reads sees to its own litter.
        for saved in contents.litter.into_iter().filter(|_| !self.mode.one_off).collect::<Vec<SavedLitter>>() {
            self.restore_litter(saved);
        }
        let restored: Vec<ProcessId> =
            contents.workloads.into_iter().filter_map(|it| self.restore_workload(it, &entries)).collect();
        for id in restored {
            self.review(id);
        }
        self.save_soon();
    }

    fn restore_litter(&mut self, SavedLitter { main, name, owner, throwaway, makers }: SavedLitter) {
        let profile = Some(Text::new(throwaway.profile.path.full()));
        let facts = WorkloadFacts { id: main.id, name, kind: WorkloadKind::Browser, owner, death: None, profile };
        let main = Subject::remembered(&main, throwaway.uid);
        self.add_litter(throwaway, main, facts, makers);
    }

    fn restore_workload(&mut self, saved: SavedWorkload, entries: &[Arc<Entry>]) -> Option<ProcessId> {
        let id = saved.main.id;
        let image_of = |id: ProcessId| self.table.get_live(id).filter(|it| it.workload.is_none())?.image.as_deref();
        let main_lives = self.table.get_live(id).is_some();
        let mut traits = match image_of(id).and_then(|image| image.traits.as_deref()) {
            Some(traits) if !saved.members.is_empty() && is_same_program(&saved, traits, &self.table.party(id)) => {
                traits.clone()
            }
            _ if main_lives => {
                self.hold_marks(saved);
                return None;
            }
            _ => Traits {
                headless: saved.headless,
                is_protected: saved.protected,
                ..Traits::bare(Arc::clone(entries.iter().find(|it| it.name == saved.name)?))
            },
        };
        traits.keep_mark |= saved.keep_mark;
        // Any of them may have executed something else meanwhile.
        let still_belongs =
            |member: &ProcessId| image_of(*member).is_some_and(|it| *member == id || it.belongs_in(&traits.entry));
        let (mut members, left): (Vec<ProcessId>, Vec<ProcessId>) =
            [id].into_iter().chain(saved.members.iter().copied()).partition(still_belongs);
        let has_left = |ancestor: ProcessId| left.contains(&ancestor) && self.table.get_live(ancestor).is_some();
        members.retain(|member| !self.table.ancestors(*member).any(has_left));
        let same_profile =
            !main_lives || saved.throwaway.as_ref().map(|it| &it.profile.path) == traits.removable_profile();
        if members.is_empty() {
            let is_covered = saved.is_kept() || saved.protected;
            let litter = SavedLitter {
                main: saved.main,
                name: Text::new(saved.name),
                makers: saved.launchers.into_iter().chain(saved.launch.link_ids()).collect(),
                owner: saved.launch.owner,
                throwaway: saved.throwaway.filter(|_| !is_covered)?,
            };
            self.restore_litter(litter);
            return None;
        }
        let main = self
            .table
            .subject(id)
            .filter(|_| main_lives)
            .unwrap_or_else(|| Subject::remembered(&saved.main, saved.uid));
        let workload = Workload {
            state: if saved.state == State::Reaping { State::Detached } else { saved.state },
            verdict: saved.verdict.clone(),
            death: saved.death,
            kept: saved.kept,
            maybe_kept: saved.maybe_kept,
            throwaway: saved.throwaway.filter(|_| same_profile),
            // The first release did not store them.
            launchers: if saved.launchers.is_empty() { launch::launchers(&self.table, id) } else { saved.launchers },
            ..Workload::new(main, traits, saved.launch, saved.started, self.now)
        };
        self.install(workload).then_some(())?;
        members.into_iter().for_each(|member| self.join(member, id));
        if !main_lives {
            self.main_ended(id, &Ending::Unseen);
        }
        match (saved.state, saved.verdict) {
            (State::Reaping, Some(verdict)) => self.open_trial(id, Cause::Unfinished(verdict), None),
            (State::Suspected, _) => self.open_trial(id, Cause::Swept { dead_session: None }, None),
            _ => {}
        }
        Some(id)
    }
}

/// The config may have given its executable another entry since.
fn is_same_program(saved: &SavedWorkload, traits: &Traits, now: &Party) -> bool {
    traits.entry.name == saved.name || now.name == saved.main.name
}
