//! A small ext4 file system, for what tmpfs cannot do: show a birth long ago, and freeze.

use std::fs::File;

use crate::{Launch, paths, process};

/// It stays mounted until the test's namespace ends. Dropping it thaws it.
pub struct Disk {
    pub path: String,
}

impl Disk {
    /// Each of `old_directories` is there already, and was made in 2020.
    pub fn mount(old_directories: &[&str]) -> Disk {
        let path = paths::scratch("disk").display().to_string();
        let image = format!("{path}.ext4");
        File::create(&image).unwrap().set_len(8 << 20).unwrap();
        process::run(&Launch::new(["/sbin/mke2fs", "-q", "-t", "ext4", "-I", "256", &image]));
        for name in old_directories {
            for request in [format!("mkdir {name}"), format!("set_inode_field {name} crtime 20200101")] {
                process::run(&Launch::new(["/sbin/debugfs", "-w", "-R", &request, &image]));
            }
        }
        process::run(&Launch::new(["mount", "-o", "loop", &image, &path]));
        Disk { path }
    }

    /// Whoever writes to it from now on sleeps in state D, where not even SIGKILL reaches.
    pub fn freeze(&self) {
        process::run(&Launch::new(["/sbin/fsfreeze", "--freeze", &self.path]));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Launch::new(["/sbin/fsfreeze", "--unfreeze", &self.path]).command().output();
    }
}
