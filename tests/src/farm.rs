//! Many owners of one user, each with a browser that it is connected to. Every other browser has an outside client too.

use std::fs;

use nix::sys::signal::killpg;
use nix::unistd::Pid;

use crate::{Browser, Daemon, Group, Order, Puppet, Signal, process, wait_until};

/// The main process, two helpers and the crash handler.
const PROCESSES_OF_A_BROWSER: usize = 4;

pub struct Farm {
    /// It leads the process group of the owners. Each browser has a session of its own, as under Puppeteer.
    supervisor: Puppet,
    owners: Vec<Puppet>,
    /// Each with its main process.
    doomed: Vec<(u32, Browser)>,
    shared: Vec<(u32, Browser)>,
    client: Puppet,
}

impl Farm {
    /// [`Browser::running`] reads all of procfs, which is too slow here. So this waits for the ports instead.
    pub fn start(uid: u32, count: usize) -> Farm {
        let client = Puppet::start_as(&Puppet::launch("client").user(uid));
        let supervisor = Puppet::start_as(&Puppet::launch("manager").user(uid).group(Group::Own));
        let mut farm = Farm { supervisor, owners: Vec::new(), doomed: Vec::new(), shared: Vec::new(), client };
        for number in 0..count {
            let (mut owner, browser) = (farm.supervisor.spawn_puppet(Puppet::launch("script")), Browser::new());
            let pid = owner.spawn(browser.launch().group(Group::Session));
            let connect = Order::Connect(format!("127.0.0.1:{}", browser.port));
            wait_until("the browser to listen", || owner.attempt(&connect).is_ok());
            farm.owners.push(owner);
            if number % 2 == 0 {
                farm.doomed.push((pid, browser));
            } else {
                farm.client.order(connect);
                farm.shared.push((pid, browser));
            }
        }
        farm
    }

    /// With one signal, so that no verdict comes between the deaths.
    pub fn kill_owners(&self) {
        crate::assert_isolated();
        killpg(Pid::from_raw(self.supervisor.pid as i32), Signal::SIGKILL).unwrap();
    }

    /// It asks nothing of the daemon, and does not read its log.
    #[track_caller]
    pub fn wait_for_removals(&self) {
        for (_, browser) in &self.doomed {
            wait_until("the profile's removal", || !browser.profile.exists());
        }
    }

    /// Checks that the browsers with a client were spared for that client, and that the others were reaped whole.
    #[track_caller]
    pub fn expect_right_verdicts(&self, daemon: &Daemon) {
        daemon.catch_up();
        for (pid, _) in &self.doomed {
            let reaped = daemon.on_workload("workload-reaped", *pid);
            assert_eq!(reaped.rule(), 7, "{reaped:?}");
            assert_eq!(reaped["procwarden.processes"], PROCESSES_OF_A_BROWSER, "{reaped:?}");
        }
        for (pid, browser) in &self.shared {
            let detached = daemon.on_workload("workload-detached", *pid);
            assert_eq!(detached.evidence("client")["pid"], self.client.pid, "{detached:?}");
            assert!(process::is_alive(*pid) && fs::exists(browser.profile.join("Default/Cookies")).unwrap());
        }
    }

    /// After the owners, ends what was spared. The daemon reaps its helpers as leftovers.
    pub fn close(self, daemon: &Daemon) {
        self.client.kill();
        self.shared.iter().for_each(|(pid, _)| process::signal(*pid, Signal::SIGKILL));
        self.shared.iter().for_each(|(pid, _)| drop(daemon.on_workload("workload-reaped", *pid)));
    }
}
