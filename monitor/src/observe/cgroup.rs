//! What a process's cgroups say: its unit, its container, and its room for more processes.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use monitor_core::domain::{CONTAINER_ID_DIGITS, Placement, ProcessId, Text};
use procfs::process::StatFlags;
use rustix::fs::OFlags;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::observe::process::ProcDir;

const UUID_CHARS: usize = 36;
/// A container has only its own cgroup at the first. If it shares the host's processes, the second is the host's.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/proc/1/root/sys/fs/cgroup"];

/// If so, even a path inside this cgroup namespace is not the host's. Any user can read this much of pid 1.
static IS_INIT_OUTSIDE: LazyLock<bool> = LazyLock::new(|| {
    fs::read_to_string("/proc/1/cgroup").is_ok_and(|text| hierarchies(&text).any(|(_, path)| leaves_namespace(path)))
});

/// procfs gives a cgroup's path from the root of the reader's cgroup namespace, so a pod would read another's as
/// `/../../kubepods-besteffort.slice/…`. This gives the host's paths to the calling thread and to those that it starts.
pub fn enter_namespace_of_init() {
    let enter = || -> io::Result<()> {
        let init = ProcDir::of_pid(1)?;
        // The unit forbids the call, and has no need of it.
        if init.namespace("cgroup")? != ProcDir::of_pid(std::process::id())?.namespace("cgroup")? {
            let namespace = init.open("ns/cgroup", OFlags::RDONLY)?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::ControlGroup))?;
        }
        Ok(())
    };
    if let Err(error) = enter() {
        tracing::debug!("staying in this cgroup namespace: {error}");
    }
}

/// (controllers, path) of each line, such as `0::/system.slice/docker-4f0c….scope`. Version 2 names no controller.
fn hierarchies(text: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

/// None for a task that is exiting, which version 1 shows in the root cgroup.
pub fn placement(process: &ProcDir) -> Option<Placement> {
    let text = process.text("cgroup").ok()?;
    parse(&text).filter(|_| process.stat().is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() == 0))
}

/// The first that lives, with its placement.
pub fn placement_among(processes: &[ProcessId]) -> Option<(ProcessId, Placement)> {
    processes.iter().find_map(|id| Some((*id, placement(&ProcDir::of(*id).ok()?.0.living_thread().ok()?)?)))
}

fn parse(text: &str) -> Option<Placement> {
    let (_, path) = hierarchies(text).max_by_key(|&(controllers, path)| {
        (container_id(path).is_some(), path != "/", controllers.is_empty(), controllers == "name=systemd")
    })?;
    let unit = path.rsplit('/').find(|part| part.ends_with(".service") || part.ends_with(".scope"));
    Some(Placement {
        cgroup: Text::new(path),
        unit: unit.map(Text::new),
        container_id: container_id(path).map(Text::new),
        pod_uid: pod_uid(path).map(Text::new),
        is_partial: leaves_namespace(path) || *IS_INIT_OUTSIDE,
    })
}

fn leaves_namespace(path: &str) -> bool {
    path.split('/').nth(1) == Some("..")
}

fn container_id(path: &str) -> Option<&str> {
    path.rsplit(|letter: char| !letter.is_ascii_hexdigit()).find(|run: &&str| run.len() == CONTAINER_ID_DIGITS)
}

/// `pod<uuid>`, with underscores for the hyphens under systemd's driver.
fn pod_uid(path: &str) -> Option<String> {
    let is_uuid = |text: &&str| text.chars().all(|letter| letter.is_ascii_hexdigit() || matches!(letter, '-' | '_'));
    path.split("pod").skip(1).filter_map(|rest| rest.get(..UUID_CHARS)).find(is_uuid).map(|uid| uid.replace('_', "-"))
}

/// How many more tasks fit under the tightest of its cgroups' limits and the kernel's. None if some are out of sight.
pub fn pid_headroom(process: &ProcDir) -> Option<u64> {
    let number = |path: PathBuf| -> Option<u64> { fs::read_to_string(path).ok()?.trim().parse().ok() };
    let (text, pid) = (process.text("cgroup").ok()?, process.stat().ok()?.pid.to_string());
    let (hierarchy, path) = hierarchies(&text)
        .find_map(|(controllers, path)| (controllers == "pids").then_some(("pids", path)))
        .or_else(|| hierarchies(&text).find(|(controllers, _)| controllers.is_empty()))?;
    let mount = MOUNTS.iter().map(|mount| Path::new(mount).join(hierarchy)).find(|mount| is_root_cgroup(mount))?;
    let group = mount.join(path.trim_start_matches('/'));
    // A path from another cgroup namespace leads to the wrong folder, or to none.
    fs::read_to_string(group.join("cgroup.procs")).ok()?.lines().find(|member| *member == pid)?;

    let in_groups = group.ancestors().take_while(|folder| folder.starts_with(&mount));
    let in_groups = in_groups.filter_map(|folder| {
        Some(number(folder.join("pids.max"))?.saturating_sub(number(folder.join("pids.current"))?))
    });
    let tasks: u64 = <procfs::LoadAverage as procfs::Current>::current().ok()?.max.into();
    in_groups.chain(number("/proc/sys/kernel/pid_max".into()).map(|limit| limit.saturating_sub(tasks))).min()
}

/// Every other cgroup has `pids.max` in version 1, and `cgroup.type` in version 2.
fn is_root_cgroup(folder: &Path) -> bool {
    let has = |file| folder.join(file).exists();
    has("cgroup.procs") && !has("pids.max") && !has("cgroup.type")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_container_and_the_pod_under_each_driver() {
        let (id, pod) = ("4f0c".repeat(16), "0b5d6e0c-91a4-4d6f-8b57-6a1f0f2a7c11");
        for text in [
            format!(
                "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice/cri-containerd-{id}.scope\n",
                pod.replace('-', "_")
            ),
            format!("5:pids:/kubepods/besteffort/pod{pod}/{id}\n1:name=systemd:/\n0::/\n"),
        ] {
            let found = parse(&text).unwrap();
            assert_eq!((found.container_id, found.pod_uid), (Some(Text::new(&id)), Some(Text::new(pod))));
        }
    }

    #[test]
    fn a_service_is_in_no_container() {
        let found = parse("0::/system.slice/scraper.service/workers\n").unwrap();
        assert_eq!((found.unit, found.container_id, found.pod_uid), (Some(Text::new("scraper.service")), None, None));
    }
}
