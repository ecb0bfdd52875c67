//! Tells a signal that was sent to the whole process group, and so has reached the command, from one for this process alone.
//!
//! The kernel does not say which it was. A second delivery is no small thing: to many programs it means "do not save".

use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use procfs::process::Status;

use crate::observe::process::ProcDir;
use crate::observe::traces::has_signal;

/// A child in the same group that blocks the signals, so that they stay pending. It ends when its input does.
pub struct Witness(Child);

impl Witness {
    /// `cat` is that program, set to start with the signals blocked. Without it every signal is passed on.
    pub fn start(mut cat: Command) -> Option<Witness> {
        cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok().map(Witness)
    }

    pub fn has_had(&self, signal: Signal) -> bool {
        let status = ProcDir::of_pid(self.0.id()).and_then(|it| it.parse::<Status>("status"));
        status.is_ok_and(|it| has_signal(it.shdpnd, signal as i32))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // If it has ended and been waited for with the other children, its pid may be another's.
        if let Ok(None) = self.0.try_wait() {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
}
