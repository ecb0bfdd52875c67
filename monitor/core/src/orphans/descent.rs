//! Reads from the tree who started a process that is no workload, and whether it was handed off on the way.

use crate::catalogue::{Image, OWN_NAME, Role};
use crate::host::Host;
use crate::policy::Purpose;
use crate::prelude::*;
use crate::tree::{Process, Tree};

/// Beyond this many, the owner counts as unknown.
const MAX_WRAPPERS: usize = 16;
/// A harness that is further up than this is not found.
const MAX_GENERATIONS: usize = 64;
const PROMPT: &str = "an interactive shell";

/// Whether rules 16 to 18 could ever take it. What the catalogue names has rules of its own, and a program that cleans up
/// after others leaves by itself when they have gone.
pub fn may_be_orphaned(host: &Host, process: &Process) -> bool {
    let is_free = |it: &Image| it.traits.is_none() && !it.is_browser_child && !it.is_crash_handler;
    process.workload.is_none() && process.runs(|it| is_free(it) && !host.policy.catalogue().is_cleaner(it.program()))
}

/// Why this process, and all that it starts, was meant to outlast those above it.
pub fn hand_off_by(tree: &Tree, id: ProcessId) -> Option<Verdict> {
    let process = tree.get(id)?;
    if let Some(means) = &process.detacher {
        return Some(Verdict::left_through(means.as_str()));
    }
    let may_have_missed_an_exec = !process.seen_born || tree.certainty.has_lost_since(process.running_since);
    match process.role() {
        Role::Init | Role::Supervisor => {
            Some(Verdict::of(Rule::Service, Evidence::RunByService { name: tree.party(id).known_as().clone() }))
        }
        Role::Detacher => Some(Verdict::left_through(tree.party(id).name.as_str())),
        _ if may_have_missed_an_exec && process.creator.is_some() && tree.may_run_under_nohup(process) => {
            Some(Verdict::left_through("nohup"))
        }
        // As in `timeout 99 nohup node …`, where the wrapper's arguments are the only trace that is left.
        Role::Wrapper if !process.seen_born && process.runs(|it| it.program().has_argument(tree.detachers())) => {
            Some(Verdict::left_through("its command line"))
        }
        _ => (process.may_lack_an_exec || process.skips_generations).then(unseen),
    }
}

fn unseen() -> Verdict {
    Verdict::of(Rule::LeftOnPurpose, Evidence::LaunchUnseen)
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
            seen_waiting: None,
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
            let by_owner = match process.role() {
                Role::Init | Role::Supervisor => hand_off_by(tree, ancestor),
                Role::InteractiveShell => Some(Verdict::left_through(PROMPT)),
                _ if process.image.is_none() => Some(unseen()),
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
        let is_harness = |id| id != host.mode.own && host.is_harness(id);
        let (distance, top) = tree
            .ancestors(id)
            .take(generations)
            .enumerate()
            .find(|(_, it)| is_harness(*it) || inherited(*it).is_some())?;
        let way: Vec<_> = [id].into_iter().chain(tree.ancestors(id).take(distance)).collect();
        let mut job = match inherited(top).filter(|_| !is_harness(top)) {
            Some(job) => JobOrigin { was_used: false, ..job.clone() },
            None => {
                let (child, shells) = (tree.get(way[distance])?, &host.policy.catalogue().shells);
                let mut job = self.job_of(top, way[distance].pid, generations - distance - 1);
                job.through_shell = child.runs(|it| shells.matches(it.name()))
                    || child.history.iter().any(|name| shells.matches(name.as_str().as_bytes()));
                // An agent's shell on a pipe counts as interactive too, but this one is a person's.
                let is_prompt =
                    child.role() == Role::InteractiveShell && tree.get(top)?.runs(|it| it.name() == OWN_NAME);
                job.descent.spared_by = is_prompt.then(|| Verdict::left_through(PROMPT));
                job
            }
        };
        for step in way {
            self.pass_through(&mut job.descent, step);
        }
        Some(job)
    }

    /// Of a harness's own child, to which it may have given this session.
    fn job_of(&self, harness: ProcessId, session: u32, generations: usize) -> JobOrigin {
        let known = self.host.orphans.origin(harness).and_then(|it| it.job.clone());
        let outer = known.or_else(|| self.job(harness, generations)).into_iter().flat_map(|it| it.descent.starters);
        let starters = [self.host.tree.party(harness)].into_iter().chain(outer).collect();
        let descent = Descent { baseline: self.baseline(harness, &[]), starters, ..Descent::default() };
        JobOrigin { descent, given_sessions: vec![session], ..JobOrigin::default() }
    }

    /// Of an adopted process whose output this harness reads.
    pub fn presumed_job(&self, id: ProcessId, (harness, session): (ProcessId, u32)) -> JobOrigin {
        let mut job = JobOrigin { is_presumed: true, ..self.job_of(harness, session, MAX_GENERATIONS) };
        self.pass_through(&mut job.descent, id);
        job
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
    Some(Verdict::left_through(&tree.get(id)?.traits()?.entry.name))
}
