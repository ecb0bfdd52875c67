//! Names what a read of a folder would hang on, without touching the folder.

use std::path::{Path, PathBuf};

/// How the types of file system begin that wait for a server.
const SERVED: [&str; 9] = ["fuse", "nfs", "cifs", "smb", "ceph", "9p", "virtiofs", "lustre", "afs"];

/// The mount point if the folder is on such a file system, since all of it hangs together, and otherwise the folder
/// itself, which may be a link into one. `mounts` is as in procfs: `SOURCE POINT TYPE …` on each line.
pub fn place_of(folder: &Path, mounts: &str) -> String {
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((PathBuf::from(fields.next()?.replace("\\040", " ")), fields.next()?))
    });
    // Of two at one point the later is on top, and `max_by_key` gives the last.
    let nearest = mounts.filter(|(point, _)| folder.starts_with(point)).max_by_key(|(point, _)| point.iter().count());
    let served = nearest.filter(|(_, kind)| SERVED.iter().any(|served| kind.starts_with(served)));
    served.map_or_else(|| folder.components().collect(), |(point, _)| point).display().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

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
