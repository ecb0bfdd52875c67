//! What the mount tables say about a folder, without touching it: what a read would hang on, and its other paths.

use std::path::{Path, PathBuf};

/// How the types of file system begin that wait for a server.
const SERVED: [&str; 9] = ["fuse", "nfs", "cifs", "smb", "ceph", "9p", "virtiofs", "lustre", "afs"];

/// The mount point if the folder is on such a file system, since all of it hangs together, and otherwise the folder
/// itself, which may be a link into one. `mounts` is as in procfs: `SOURCE POINT TYPE …` on each line.
pub fn place_of(folder: &Path, mounts: &str) -> String {
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((unescaped(fields.next()?), fields.next()?))
    });
    // Of two at one point the later is on top, and `max_by_key` gives the last.
    let nearest = mounts.filter(|(point, _)| folder.starts_with(point)).max_by_key(|(point, _)| point.iter().count());
    let served = nearest.filter(|(_, kind)| SERVED.iter().any(|served| kind.starts_with(served)));
    served.map_or_else(|| folder.components().collect(), |(point, _)| point).display().to_string()
}

fn unescaped(path: &str) -> PathBuf {
    path.replace("\\040", " ").into()
}

/// A line of `mountinfo`: `ID PARENT DEVICE ROOT POINT …`, where the root is a path within the file system.
struct Mount<'a> {
    device: &'a str,
    root: PathBuf,
    point: PathBuf,
}

fn parse(mountinfo: &str) -> impl Iterator<Item = Mount<'_>> {
    mountinfo.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(2);
        let device = fields.next()?;
        let mut path = || Some(unescaped(fields.next()?));
        Some(Mount { device, root: path()?, point: path()? })
    })
}

/// The path under the `outer` mounts of what is `folder` under the `inner` ones.
pub fn same_folder(folder: &str, inner: &str, outer: &str) -> Option<String> {
    let folder = Path::new(folder);
    let holder = parse(inner).filter(|it| folder.starts_with(&it.point)).max_by_key(|it| it.point.iter().count())?;
    let within = holder.root.join(folder.strip_prefix(&holder.point).ok()?);
    let showing_it = parse(outer).filter(|it| it.device == holder.device && within.starts_with(&it.root));
    let widest = showing_it.min_by_key(|it| it.root.iter().count())?;
    let path: PathBuf = widest.point.join(within.strip_prefix(&widest.root).ok()?).components().collect();
    path.into_os_string().into_string().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_is_bound_from_the_host_is_found_there_and_a_private_one_is_not() {
        let host = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 8:2 /@srv /my\\040srv rw - btrfs /dev/sda2 rw\n";
        let snap = "7 6 7:3 / / ro - squashfs /dev/loop3 ro\n8 7 8:1 /tmp /tmp rw - ext4 /dev/sda1 rw\n\
                    9 8 8:1 /tmp/snap-private-tmp/snap.chromium/tmp /tmp rw - ext4 /dev/sda1 rw\n\
                    10 7 8:2 /@srv/job /data rw - btrfs /dev/sda2 rw\n11 7 0:40 / /dev/shm rw - tmpfs shm rw\n";
        for (folder, outer) in [
            ("/tmp", Some("/tmp/snap-private-tmp/snap.chromium/tmp")),
            ("/data/tmp", Some("/my srv/job/tmp")),
            ("/dev/shm", None),
        ] {
            assert_eq!(same_folder(folder, snap, host).as_deref(), outer);
        }
    }

    #[test]
    fn a_served_mount_stands_for_its_folders_and_any_other_folder_for_itself() {
        let mounts = "/dev/vda / ext4 rw 0 0\nauto /home autofs rw 0 0\nfiler:/h /home nfs4 rw 0 0\n\
                      tmpfs /home/a/tmp tmpfs rw 0 0\nbindfs /srv/my\\040disk fuse.bindfs rw 0 0\n";
        for (folder, place) in [
            ("/home/a/login", "/home"),
            ("/home", "/home"),
            ("/srv/my disk/job/login", "/srv/my disk"),
            ("/homework/login", "/homework/login"),
            ("/home/a/tmp/login", "/home/a/tmp/login"),
            ("/srv/./login/", "/srv/login"),
        ] {
            assert_eq!(place_of(Path::new(folder), mounts), place);
        }
    }
}
