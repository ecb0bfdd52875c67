//! Carries out a test's orders.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use procwarden_tests::orders::CONTROL_VARIABLE;
use procwarden_tests::{Group, Launch, Order};

use crate::{server, stay, sys, waits};

static SPINNING: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Puppet {
    channels: Vec<File>,
    /// The pipes' other direction, which a browser never reads.
    answers: Vec<UnixStream>,
    memory: Vec<Vec<u8>>,
}

impl Puppet {
    pub fn obey(mut self) -> Result<()> {
        let socket = std::env::var(CONTROL_VARIABLE).context(CONTROL_VARIABLE)?;
        let mut test = UnixStream::connect(socket)?;
        let mut lines = BufReader::new(test.try_clone()?).lines();
        while let Some(Ok(line)) = lines.next() {
            let order: Order = serde_json::from_str(&line)?;
            if let Order::Block(..) = order {
                drop((test, lines));
                return self.carry_out(order).map(drop);
            }
            let is_fork = matches!(order, Order::Fork | Order::ForkSibling);
            let reply = self.carry_out(order).map_err(|error| format!("{error:#}"));
            if is_fork && reply == Ok(0) {
                drop((test, lines));
                return self.obey();
            }
            writeln!(test, "{}", serde_json::to_string(&reply)?)?;
        }
        stay()
    }

    pub fn carry_out(&mut self, order: Order) -> Result<u32> {
        match order {
            Order::Spawn(launch) => return self.spawn(&launch),
            Order::Exec(argv) => return Err(Launch::new(argv).command().exec().into()),
            Order::ExecFromThread(argv) => {
                return Err(thread::spawn(|| Launch::new(argv).command().exec()).join().expect("no panic").into());
            }
            Order::Fork => return Ok(sys::fork()?.unwrap_or(0)),
            Order::ForkSibling => return Ok(sys::fork_sibling()?),
            Order::Reap => {
                while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|s| s != WaitStatus::StillAlive) {}
            }
            Order::Connect(address) => self.keep(TcpStream::connect(address)?),
            Order::ConnectUnix(path) => self.keep(UnixStream::connect(path)?),
            Order::Listen(port) => server::listen(port)?,
            Order::ListenAt(address) => server::listen_at(&address)?,
            Order::ListenMultipath(port) => server::listen_multipath(port)?,
            Order::ListenOnce(port) => server::listen_once(port)?,
            Order::ListenUnix(path) => server::listen_unix(&path)?,
            Order::Send(count) => self.channels.iter().try_for_each(|mut end| end.write_all(&vec![b'x'; count]))?,
            Order::Disconnect => (self.channels, self.answers) = Default::default(),
            Order::Deaf(on) => server::DEAF.store(on, Ordering::Relaxed),
            Order::Spin(on) => {
                SPINNING.store(on, Ordering::Relaxed);
                thread::spawn(|| {
                    while SPINNING.load(Ordering::Relaxed) {
                        std::hint::spin_loop();
                    }
                });
            }
            Order::CreateFile(path) => drop(File::create(path)?),
            Order::HoldFile(path) => self.keep(File::create(path)?),
            Order::HoldMegabytes(count) => self.memory.push(vec![1; count << 20]),
            Order::FreeMemory => self.memory.clear(),
            Order::Signal { pid, signal } => kill(Pid::from_raw(pid as i32), Signal::try_from(signal)?)?,
            Order::BecomeSubreaper => nix::sys::prctl::set_child_subreaper(true)?,
            Order::EndMainThread => {
                thread::spawn(|| stay());
                sys::end_this_thread();
            }
            Order::Block(call, wakener) => waits::block(call, wakener)?,
            Order::Exit(code) => std::process::exit(code),
            Order::Fault => {
                setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
                sys::fault();
            }
        }
        Ok(0)
    }

    fn keep(&mut self, channel: impl Into<OwnedFd>) {
        self.channels.push(File::from(channel.into()));
    }

    fn spawn(&mut self, launch: &Launch) -> Result<u32> {
        let mut command = launch.command();
        command.stdout(Stdio::null());
        if let Group::Session = launch.group {
            sys::in_new_session(&mut command);
        }
        let mut child_ends = Vec::new();
        if launch.pipe {
            let ((commands, third), (answers, fourth)) = (UnixStream::pair()?, UnixStream::pair()?);
            sys::with_pipe(&mut command, [third.as_raw_fd(), fourth.as_raw_fd()]);
            self.answers.push(answers);
            self.keep(commands);
            child_ends.extend([third, fourth]);
        }
        let child = match launch.from_thread {
            true => thread::spawn(move || command.spawn()).join().expect("spawning does not panic"),
            false => command.spawn(),
        };
        Ok(child.with_context(|| launch.argv[0].clone())?.id())
    }
}
