//! A FUSE mount whose server never answers, as after a network file system has lost its server.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::mount::{MntFlags, MsFlags, mount, umount2};

/// Whoever opens anything in it sleeps until it is dropped. What it covered is then there again.
pub struct DeadMount {
    path: String,
    _connection: File,
}

impl DeadMount {
    pub fn over(path: &Path) -> DeadMount {
        let connection = File::options().read(true).write(true).open("/dev/fuse").expect("this test needs /dev/fuse");
        let options = format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", connection.as_raw_fd());
        mount(Some("dead"), path, Some("fuse"), MsFlags::empty(), Some(options.as_str())).expect("cannot mount FUSE");
        DeadMount { path: path.display().to_string(), _connection: connection }
    }
}

impl Drop for DeadMount {
    fn drop(&mut self) {
        let _ = umount2(self.path.as_str(), MntFlags::MNT_DETACH);
    }
}
