//! What goes into the ledger, and what is made of it after a restart.

use std::sync::Arc;

use crate::ledger::format::{Contents, SavedLitter, SavedWorkload};
use crate::model::catalogue::Entry;
use crate::model::identity::ProcessId;
use crate::model::image::{Image, Traits};
use crate::model::table::Process;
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
    pub was_damaged: bool,
    /// To tell the kind of a workload whose main process is gone.
    pub entries: Vec<Arc<Entry>>,
}

impl Warden {
    /// None until the old ledger has been taken in.
    pub fn ledger(&self) -> Option<Contents> {
        // A dry run's verdict binds no later run, which will find the workload by its sweep.
        let is_lasting = |it: &&Workload| -> bool { it.state != State::Condemned && !it.traits.entry.is_ad_hoc() };
        let workload = |it: &Workload| -> SavedWorkload {
            SavedWorkload {
                main: it.party.clone(),
                uid: it.main.uid,
                name: it.traits.entry.name.clone(),
                started: it.started,
                members: it.members.iter().copied().take(MAX_MEMBERS_SAVED).collect(),
                launch: it.launch.clone(),
                state: it.state,
                verdict: it.verdict.clone(),
                death: it.death.clone(),
                kept: it.kept,
                maybe_kept: it.maybe_kept,
                keep_mark: it.traits.keep_mark,
                headless: it.traits.headless,
                throwaway: it.throwaway.clone(),
            }
        };
        let litter = |it: &Litter| -> SavedLitter {
            SavedLitter {
                main: it.party.clone(),
                name: it.facts.name.clone(),
                owner: it.facts.owner.clone(),
                throwaway: it.throwaway.clone(),
            }
        };
        self.is_ready().then(|| Contents {
            workloads: self.workloads.values().filter(is_lasting).map(workload).collect(),
            litter: self.litter.values().map(litter).collect(),
        })
    }

    /// Called with the table freshly swept.
    pub(super) fn restore(&mut self) {
        let Some(Inheritance { contents, was_damaged, entries }) = self.inheritance.take() else { return };
        self.sight.keeps_newcomers = was_damaged;
        // The daemon whose ledger a one-off sweep reads sees to its own litter.
        for saved in
            contents.litter.into_iter().filter(|_: &SavedLitter| !self.mode.one_off).collect::<Vec<SavedLitter>>()
        {
            self.restore_litter(saved);
        }
        let restored: Vec<ProcessId> = contents
            .workloads
            .into_iter()
            .filter_map(|it: SavedWorkload| self.restore_workload(it, &entries))
            .collect();
        for id in restored {
            self.review(id);
        }
        self.save_soon();
    }

    fn restore_litter(&mut self, SavedLitter { main, name, owner, throwaway }: SavedLitter) {
        let profile: Option<Text> = Some(Text::new(throwaway.profile.path.full()));
        let facts: WorkloadFacts =
            WorkloadFacts { id: main.id, name, kind: WorkloadKind::Browser, owner, death: None, profile };
        let main: Subject = Subject::remembered(&main, throwaway.uid);
        self.add_litter(throwaway, main, facts);
    }

    fn restore_workload(&mut self, saved: SavedWorkload, entries: &[Arc<Entry>]) -> Option<ProcessId> {
        let id: ProcessId = saved.main.id;
        let image_of = |id: ProcessId| -> Option<&Image> {
            self.table.get_live(id).filter(|it: &&Process| it.workload.is_none())?.image.as_deref()
        };
        let main_lives: bool = self.table.get_live(id).is_some();
        let mut traits: Traits = match main_lives {
            true => *image_of(id)?.traits.clone().filter(|traits| traits.entry.name == saved.name)?,
            false => Traits {
                headless: saved.headless,
                ..Traits::bare(Arc::clone(entries.iter().find(|it: &&Arc<Entry>| it.name == saved.name)?))
            },
        };
        traits.keep_mark |= saved.keep_mark;
        // Any of them may have executed something else meanwhile.
        let still_belongs = |member: &ProcessId| -> bool {
            image_of(*member).is_some_and(|it: &Image| *member == id || it.belongs_in(&traits.entry))
        };
        let (mut members, left): (Vec<ProcessId>, Vec<ProcessId>) =
            [id].into_iter().chain(saved.members).partition(still_belongs);
        let has_left =
            |ancestor: ProcessId| -> bool { left.contains(&ancestor) && self.table.get_live(ancestor).is_some() };
        members.retain(|member: &ProcessId| !self.table.ancestors(*member).any(has_left));
        let same_profile: bool =
            !main_lives || saved.throwaway.as_ref().map(|it| &it.profile.path) == traits.temporary_profile.as_ref();
        if members.is_empty() {
            let owner: Option<Party> = saved.launch.owner;
            let litter: SavedLitter =
                SavedLitter { main: saved.main, name: Text::new(saved.name), owner, throwaway: saved.throwaway? };
            self.restore_litter(litter);
            return None;
        }
        let main: Subject = self
            .table
            .subject(id)
            .filter(|_: &Subject| main_lives)
            .unwrap_or_else(|| Subject::remembered(&saved.main, saved.uid));
        let workload: Workload = Workload {
            state: if saved.state == State::Reaping { State::Detached } else { saved.state },
            verdict: saved.verdict.clone(),
            death: saved.death,
            kept: saved.kept,
            maybe_kept: saved.maybe_kept,
            throwaway: saved.throwaway.filter(|_| same_profile),
            ..Workload::new(main, traits, saved.launch, saved.started, self.now)
        };
        self.install(workload).then_some(())?;
        members.into_iter().for_each(|member: ProcessId| self.join(member, id));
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
