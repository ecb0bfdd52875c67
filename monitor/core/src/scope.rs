//! Which part of the host a workload belongs to, and the policy that is in force there.

use crate::catalogue::Globs;
use crate::prelude::*;

/// As `docker ps` shows an id.
const SHORT_ID_DIGITS: usize = 12;

/// The settings that can differ from one workload to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkloadPolicy {
    /// None where no scope matches.
    pub scope: Option<Text>,
    /// Something that a selector needs has not been read yet. Nothing is reaped or removed under such a policy.
    pub is_provisional: bool,
    /// Verdicts are only logged.
    pub dry_run: bool,
    pub idle_after: Duration,
    pub zombie_after: Duration,
    pub close_wait_after: Duration,
    pub max_age: Option<Duration>,
    pub max_idle: Option<Duration>,
    /// In bytes.
    pub max_memory: Option<u64>,
    /// The classes that are reaped, and not only flagged.
    pub also_reap: BTreeSet<LeakClass>,
}

impl Default for WorkloadPolicy {
    fn default() -> WorkloadPolicy {
        WorkloadPolicy {
            scope: None,
            is_provisional: false,
            dry_run: false,
            idle_after: Duration::from_hours(1),
            zombie_after: Duration::from_secs(30),
            close_wait_after: Duration::from_secs(30),
            max_age: None,
            max_idle: None,
            max_memory: None,
            also_reap: BTreeSet::new(),
        }
    }
}

impl WorkloadPolicy {
    pub(crate) fn may_act(&self) -> bool {
        !self.dry_run && !self.is_provisional
    }

    /// Whether the verdict on an abandoned tree of this class is to reap it, for real or in a dry run.
    pub(crate) fn reaps(&self, class: LeakClass) -> bool {
        !self.is_provisional && self.also_reap.contains(&class)
    }

    pub(crate) fn may_be_of(&self, scope: &Text) -> bool {
        self.is_provisional || self.scope.as_ref() == Some(scope)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub selectors: Selectors,
    pub policy: WorkloadPolicy,
}

/// Each that is not empty has to match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selectors {
    #[serde(skip_serializing_if = "Globs::is_empty")]
    pub users: Globs,
    #[serde(skip_serializing_if = "Globs::is_empty")]
    pub units: Globs,
    #[serde(skip_serializing_if = "Globs::is_empty")]
    pub cgroups: Globs,
    #[serde(skip_serializing_if = "Globs::is_empty")]
    pub containers: Globs,
    #[serde(skip_serializing_if = "Globs::is_empty")]
    pub workloads: Globs,
}

/// What selectors are matched against. None is what has not been read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate<'a> {
    pub uid: u32,
    pub user: Option<&'a Text>,
    pub placement: Option<&'a Placement>,
    pub workload: Option<&'a str>,
}

impl Selectors {
    pub(crate) fn need_placement(&self) -> bool {
        !(self.units.is_empty() && self.cgroups.is_empty() && self.containers.is_empty())
    }

    /// None if that depends on what has not been read.
    pub(crate) fn select(&self, candidate: Candidate<'_>) -> Option<bool> {
        type Test = fn(&Globs, Candidate<'_>) -> Option<bool>;
        let tests: [(&Globs, Test); 5] = [
            (&self.users, is_of_user),
            (&self.units, |globs, it| judge(it, |place| has(globs, &place.unit))),
            (&self.cgroups, |globs, it| judge(it, |place| is_in_cgroup(globs, place.cgroup.as_str()))),
            (&self.containers, |globs, it| judge(it, |place| is_in_container(globs, place))),
            (&self.workloads, |globs, it| Some(globs.matches(it.workload?.as_bytes()))),
        ];
        let mut outcome = Some(true);
        for (globs, test) in tests.into_iter().filter(|(globs, _)| !globs.is_empty()) {
            match test(globs, candidate) {
                Some(false) => return Some(false),
                found => outcome = outcome.and(found),
            }
        }
        outcome
    }
}

/// The hidden part of a path may be what would match, so a partial one rules nothing out.
fn judge(candidate: Candidate<'_>, test: impl Fn(&Placement) -> bool) -> Option<bool> {
    let placement = candidate.placement?;
    let matches = test(placement);
    (matches || !placement.is_partial).then_some(matches)
}

fn has(globs: &Globs, name: &Option<Text>) -> bool {
    name.as_ref().is_some_and(|name| globs.matches(name.as_str().as_bytes()))
}

fn is_of_user(globs: &Globs, candidate: Candidate<'_>) -> Option<bool> {
    Some(globs.matches(candidate.uid.to_string().as_bytes()) || globs.matches(candidate.user?.as_str().as_bytes()))
}

/// In it or below it.
fn is_in_cgroup(globs: &Globs, path: &str) -> bool {
    let ancestors = path.match_indices('/').flat_map(|(at, _)| [&path[..at], &path[..=at]]);
    ancestors.chain([path, &format!("{path}/")]).any(|it| globs.matches(it.as_bytes()))
}

/// Any id in its cgroup counts, so that a container which runs containers of its own is selected whole.
fn is_in_container(globs: &Globs, placement: &Placement) -> bool {
    let runs = placement.cgroup.as_str().split(|letter: char| !letter.is_ascii_hexdigit());
    let mut ids = runs.filter(|run| run.len() == CONTAINER_ID_DIGITS).flat_map(|id| [id, &id[..SHORT_ID_DIGITS]]);
    has(globs, &placement.pod_uid) || ids.any(|id| globs.matches(id.as_bytes()))
}

/// That of the first scope that matches, or else `default`. While an earlier scope may yet match, the result is
/// provisional, and has the earliest `max_age` and every class of those that remain, so that a closer look is taken.
pub(crate) fn policy_for(scopes: &[Scope], default: &WorkloadPolicy, candidate: Candidate<'_>) -> WorkloadPolicy {
    let (mut possible, mut certain) = (Vec::new(), default);
    for scope in scopes {
        match scope.selectors.select(candidate) {
            Some(true) => {
                certain = &scope.policy;
                break;
            }
            None => possible.push(&scope.policy),
            Some(false) => {}
        }
    }
    if possible.is_empty() {
        return certain.clone();
    }
    possible.push(certain);
    WorkloadPolicy {
        scope: None,
        is_provisional: true,
        dry_run: possible.iter().all(|it| it.dry_run),
        max_age: possible.iter().filter_map(|it| it.max_age).min(),
        max_idle: None,
        max_memory: None,
        also_reap: possible.iter().flat_map(|it| &it.also_reap).copied().collect(),
        ..*certain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed() -> Placement {
        Placement {
            cgroup: Text::new(format!(
                "/ci.slice/runner.service/job-7/{}/docker/{}",
                "9e".repeat(32),
                "4f0c".repeat(16)
            )),
            unit: Some(Text::new("runner.service")),
            container_id: Some(Text::new("4f0c".repeat(16))),
            pod_uid: Some(Text::new("0b5d6e0c-91a4-4d6f-8b57-6a1f0f2a7c11")),
            is_partial: false,
        }
    }

    fn selectors(key: &str, glob: &str) -> Selectors {
        toml::from_str(&format!("{key} = [{glob:?}]")).unwrap()
    }

    #[test]
    fn each_selector_matches_what_the_manual_says_and_no_near_miss() {
        let (user, placement, whole_id) = (Text::new("runner"), placed(), "4f0c".repeat(16));
        let candidate =
            Candidate { uid: 1001, user: Some(&user), placement: Some(&placement), workload: Some("chromium") };
        for (key, hits, misses) in [
            ("users", &["runner", "run*", "1001"][..], &["run", "runner2", "100"][..]),
            ("units", &["runner.service", "run*"], &["runner", "ci.slice", "*.scope"]),
            ("cgroups", &["/", "/ci.slice", "/ci.slice/", "*/job-?", "*/job-7/"], &["/ci", "ci.slice", "*/job-7/x"]),
            ("containers", &[&whole_id, "4f0c4f0c4f0c", "4f*", "9e9e9e9e9e9e", "0b5d6e0c-*"], &["4f0c", "web"]),
            ("workloads", &["chromium", "chrom*"], &["chrome"]),
        ] {
            for (globs, expected) in [(hits, true), (misses, false)] {
                for glob in globs {
                    assert_eq!(selectors(key, glob).select(candidate), Some(expected), "{key} = {glob}");
                }
            }
        }
    }

    #[test]
    fn a_later_scope_does_not_apply_until_an_earlier_one_is_ruled_out() {
        let scope = |name, selectors| Scope {
            selectors,
            policy: WorkloadPolicy { scope: Some(Text::new(name)), ..WorkloadPolicy::default() },
        };
        let of_ci = Selectors { users: Globs::of(&["1001"]), ..selectors("units", "runner.service") };
        let scopes = [scope("ci", of_ci), scope("browsers", selectors("workloads", "chromium"))];
        let name = Text::new("someone");
        let found = |uid, placement| {
            let candidate = Candidate { uid, user: Some(&name), placement, workload: Some("chromium") };
            let policy = policy_for(&scopes, &WorkloadPolicy::default(), candidate);
            (policy.may_act(), policy.scope.map(|it| it.to_string()))
        };
        let (inside, outside) = (placed(), Placement::default());
        assert_eq!(found(1001, None), (false, None));
        assert_eq!(found(1001, Some(&inside)), (true, Some("ci".into())));
        assert_eq!(found(1001, Some(&outside)), (true, Some("browsers".into())));
        assert_eq!(found(1002, None), (true, Some("browsers".into())));
    }
}
