//! What a test can tell a stand-in to do. An order is a line of JSON, and so is its [`Reply`].

use serde::{Deserialize, Serialize};

/// Names the Unix socket that a stand-in calls to take orders.
pub const CONTROL_VARIABLE: &str = "STAND_IN_CONTROL";
pub const CONTROL_SOCKET: &str = "/run/work/puppets.sock";

/// A pid where the order made a process, else 0.
pub type Reply = Result<u32, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// The child is not waited for until [`Order::Reap`].
    Spawn(Launch),
    /// Replaces the program. There is no reply.
    Exec(Vec<String>),
    /// The same, from a thread that is not the main one.
    ExecFromThread(Vec<String>),
    /// The copy inherits every channel, and calls the test as a new puppet.
    Fork,
    /// The same with `CLONE_PARENT`, which gives the copy the puppet's own parent.
    ForkSibling,
    /// Waits for the children that have ended.
    Reap,
    /// Connects and keeps the connection as a channel, which is never read.
    Connect(String),
    ConnectUnix(String),
    /// Accepts connections, and reads them to their end.
    Listen(u16),
    /// The same, at one address with its port.
    ListenAt(String),
    /// The same, with a Multipath TCP socket.
    ListenMultipath(u16),
    ListenUnix(String),
    /// Accepts one connection, and closes the listener.
    ListenOnce(u16),
    /// Writes this many bytes to each channel.
    Send(usize),
    /// Closes each channel.
    Disconnect,
    /// Stops or resumes reading what clients send.
    Deaf(bool),
    Spin(bool),
    CreateFile(String),
    /// Creates it, and keeps it open as a channel.
    HoldFile(String),
    HoldMegabytes(usize),
    /// Frees all that [`Order::HoldMegabytes`] took.
    FreeMemory,
    Signal {
        pid: u32,
        signal: i32,
    },
    BecomeSubreaper,
    /// Ends the main thread and leaves another running. There is no reply.
    EndMainThread,
    /// Hangs up on the test, and waits in that call for good. There is no reply.
    Block(Call, Wakener),
    /// There is no reply.
    Exit(i32),
    /// Dies of a bad memory access. There is no reply.
    Fault,
}

/// Of the C library.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Call {
    Read,
    Poll,
    Select,
    Epoll,
    Futex,
    Pause,
}

/// What could end a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wakener {
    Nothing,
    Timeout,
    /// The descriptor that it waits on is a timerfd.
    Timer,
    Signal,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Group {
    #[default]
    Inherited,
    /// By `setpgid`, as chromedriver's `detach` does.
    Own,
    /// By the `setsid` system call, as Puppeteer and Playwright do.
    Session,
}

/// A program to start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub group: Group,
    pub uid: Option<u32>,
    /// Spawn from a thread that ends at once.
    pub from_thread: bool,
    /// Give the child socket pairs as descriptors 3 and 4, and keep the other ends as channels.
    pub pipe: bool,
}

impl Launch {
    pub fn new(argv: impl IntoIterator<Item = impl ToString>) -> Launch {
        Launch { argv: argv.into_iter().map(|word| word.to_string()).collect(), ..Launch::default() }
    }

    pub fn arg(mut self, word: impl ToString) -> Launch {
        self.argv.push(word.to_string());
        self
    }

    /// A stand-in with arguments plays a browser. This makes it a lone puppet instead.
    pub fn obeying(self) -> Launch {
        self.arg("--stand-in-alone").arg("--stand-in-obey")
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Launch {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn group(self, group: Group) -> Launch {
        Launch { group, ..self }
    }

    pub fn user(self, uid: u32) -> Launch {
        Launch { uid: Some(uid), ..self }
    }

    /// Puts a wrapper such as `["nohup"]` in front.
    pub fn behind(mut self, wrapper: &[&str]) -> Launch {
        self.argv.splice(..0, wrapper.iter().map(|word| word.to_string()));
        self
    }

    /// Runs `script` in a shell, with the program and its arguments as `"$@"`.
    pub fn in_shell(self, script: &str) -> Launch {
        self.behind(&["sh", "-c", script, "sh"])
    }

    /// Everything but `from_thread`, `pipe` and a new session, which only a stand-in can arrange.
    pub fn command(&self) -> std::process::Command {
        use std::os::unix::process::CommandExt;
        let mut command = std::process::Command::new(&self.argv[0]);
        command.args(&self.argv[1..]).envs(self.env.iter().cloned()).stdin(std::process::Stdio::null());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid).current_dir("/");
        }
        if let Group::Own = self.group {
            command.process_group(0);
        }
        command
    }
}
