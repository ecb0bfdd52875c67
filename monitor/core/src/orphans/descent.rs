//! Reads from the tree who started a process that is no workload, and whether it was handed off on the way.

use crate::catalogue::{Image, Role};
use crate::host::Host;
use crate::policy::Purpose;
use crate::prelude::*;
use crate::tree::{Process, Tree};

/// Beyond this many, the owner counts as unknown.
const MAX_WRAPPERS: usize = 16;
/// A harness that is further up than this is not found.
const MAX_GENERATIONS: usize = 64;

/// Whether rules 16 to 18 could ever take it. What the catalogue names has rules of its own, and a program that cleans up
/// after others leaves by itself when they have gone.
pub fn may_be_orphaned(host: &Host, process: &Process) -> bool {
    let is_free = |it: &Image| it.traits.is_none() && !it.is_browser_child && !it.is_crash_handler;
    process.workload.is_none() && process.runs(|it| is_free(it) && !host.policy.catalogue().is_cleaner(it.program()))
}

/// Why this process, and all that it starts, was meant to outlast those above it.
pub fn hand_off_by(tree: &Tree, id: ProcessId) -> Option<Verdict> {
    let process = tree.get(id)?;
    let on_purpose = |evidence| Some(Verdict { rule: Rule::LeftOnPurpose, evidence: vec![evidence] });
    match process.role() {
        Role::Init | Role::Supervisor => {
            let name = tree.party(id).known_as().clone();
            Some(Verdict { rule: Rule::Service, evidence: vec![Evidence::RunByService { name }] })
        }
        Role::Detacher if process.detacher.is_none() => {
            on_purpose(Evidence::LeftThrough { means: tree.party(id).name })
        }
        _ if !process.seen_born && tree.may_run_under_nohup(process) && process.creator.is_some() => {
            on_purpose(Evidence::LeftThrough { means: Text::new("nohup") })
        }
        _ => match &process.detacher {
            Some(means) => on_purpose(Evidence::LeftThrough { means: Text::clone(means) }),
            None if process.may_lack_an_exec || process.skips_generations => on_purpose(Evidence::LaunchUnseen),
            None => None,
        },
    }
}

pub struct Tracer<'a> {
    pub host: &'a Host,
    /// Of live ancestors, as far as they have been read.
    pub traces: &'a BTreeMap<ProcessId, Traces>,
}

impl Tracer<'_> {
    /// With no inputs.
    pub fn origin(&self, id: ProcessId) -> Origin {
        Origin {
            id,
            name: self.host.tree.party(id).name,
            descent: self.descent_from_owner(id),
            inputs: Vec::new(),
            may_be_worker: self.may_be_worker(id),
            owns_a_workload: false,
            job: self.job(id, MAX_GENERATIONS),
        }
    }

    pub fn is_job(&self, id: ProcessId) -> bool {
        self.job(id, MAX_GENERATIONS).is_some()
    }

    /// A runtime forked it, or spawned it as another of its kind.
    pub fn may_be_worker(&self, id: ProcessId) -> bool {
        let (tree, runtimes) = (&self.host.tree, &self.host.policy.catalogue().runtimes);
        let plain_runtime = |id| {
            let process = tree.get(id).filter(|it| it.role() == Role::Plain && it.workload.is_none())?;
            process.image.as_deref().map(Image::name).filter(|name| runtimes.matches(name))
        };
        let creators = tree.get(id).and_then(|it| plain_runtime(it.creator?));
        creators.is_some() && creators == plain_runtime(id)
    }

    fn descent_from_owner(&self, id: ProcessId) -> Descent {
        let tree = &self.host.tree;
        let mut descent = Descent::default();
        self.pass_through(&mut descent, id);
        for ancestor in tree.ancestors(id).take(MAX_WRAPPERS + 1) {
            let Some(process) = tree.get(ancestor) else { break };
            descent.starters.push(tree.party(ancestor));
            if process.role().wraps() {
                self.pass_through(&mut descent, ancestor);
                continue;
            }
            let spare = |rule, evidence| Some(Verdict { rule, evidence: vec![evidence] });
            let by_owner = match process.role() {
                Role::Init | Role::Supervisor => hand_off_by(tree, ancestor),
                Role::InteractiveShell => {
                    spare(Rule::LeftOnPurpose, Evidence::LeftThrough { means: Text::new("an interactive shell") })
                }
                _ if process.image.is_none() => spare(Rule::LeftOnPurpose, Evidence::LaunchUnseen),
                _ => catalogued(tree, ancestor),
            };
            descent.spared_by = descent.spared_by.or(by_owner);
            descent.baseline = self.baseline(ancestor, &descent.starters);
            return descent;
        }
        // It has too many wrappers, or they came from outside the daemon's PID namespace. The last stands for the owner.
        descent.baseline =
            descent.starters.last().map(|it| self.baseline(it.id, &descent.starters)).unwrap_or_default();
        descent
    }

    /// Climbs to the nearest harness, or to a job that knows its own. After a restart the tree no longer leads further.
    fn job(&self, id: ProcessId, generations: usize) -> Option<JobOrigin> {
        let (host, tree) = (self.host, &self.host.tree);
        let inherited = |ancestor: ProcessId| match &host.mode.purpose {
            Purpose::CleanUp(step) if ancestor == host.mode.own => Some(&step.job),
            _ => host.orphans.origin(ancestor)?.job.as_ref(),
        };
        let is_harness = |id| {
            id != host.mode.own
                && tree.get(id).is_some_and(|it| it.runs(|it| host.policy.catalogue().is_harness(it.program())))
        };
        let (distance, top) = tree
            .ancestors(id)
            .take(generations)
            .enumerate()
            .find(|(_, it)| is_harness(*it) || inherited(*it).is_some())?;
        let way: Vec<_> = [id].into_iter().chain(tree.ancestors(id).take(distance)).collect();
        let mut job = match inherited(top).filter(|_| !is_harness(top)) {
            Some(job) => JobOrigin { was_used: false, ..job.clone() },
            None => {
                let mut starters = vec![tree.party(top)];
                let outer = inherited(top).cloned().or_else(|| self.job(top, generations - distance - 1));
                starters.extend(outer.into_iter().flat_map(|it| it.descent.starters));
                let (child, shells) = (tree.get(way[distance])?, &host.policy.catalogue().shells);
                JobOrigin {
                    descent: Descent { baseline: self.baseline(top, &[]), starters, ..Descent::default() },
                    given_sessions: vec![way[distance].pid],
                    through_shell: child.runs(|it| shells.matches(it.name()))
                        || child.history.iter().any(|name| shells.matches(name.as_str().as_bytes())),
                    was_used: false,
                }
            }
        };
        for step in way {
            self.pass_through(&mut job.descent, step);
        }
        Some(job)
    }

    fn pass_through(&self, descent: &mut Descent, id: ProcessId) {
        let tree = &self.host.tree;
        descent.spared_by = descent.spared_by.take().or_else(|| hand_off_by(tree, id)).or_else(|| catalogued(tree, id));
        descent.unseen |= tree.get(id).is_none_or(|it| !it.seen_born);
    }

    /// A launcher may give its child an environment of its own, so a keep mark counts on any of the `starters`.
    fn baseline(&self, starter: ProcessId, starters: &[Party]) -> Traces {
        let mut line = [starter].into_iter().chain(self.host.tree.ancestors(starter));
        let found = line.find_map(|id| self.traces.get(&id)).copied().unwrap_or_default();
        let is_marked = |party: &Party| self.traces.get(&party.id).is_some_and(|it| it.keep_mark);
        Traces { keep_mark: found.keep_mark || starters.iter().any(is_marked), ..found }
    }
}

/// What a catalogued program starts is that one's business.
fn catalogued(tree: &Tree, id: ProcessId) -> Option<Verdict> {
    let means = Text::new(&tree.get(id)?.traits()?.entry.name);
    Some(Verdict { rule: Rule::LeftOnPurpose, evidence: vec![Evidence::LeftThrough { means }] })
}
