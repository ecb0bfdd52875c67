//! Plays the programs that procwarden watches. Tests copy it under a name such as `chromium` or `editor`.
//!
//! | Arguments | Role |
//! |---|---|
//! | none, or `--port=N` | a puppet: takes orders from the socket in `STAND_IN_CONTROL`, and listens on the port |
//! | `owner MEGABYTES COMMAND...` | holds that memory, starts the command, prints its pid and stays |
//! | `exit CODE THREADS` | exits at once, with that many other threads running |
//! | `idle ...` | stays |
//! | `load ...` | works the machine: see [`load`] |
//! | `init COMMAND...` | reaps orphans, and ends when the command does |
//! | `furnish PATH... -- COMMAND...` | prepares a test's new namespaces, then becomes their `init` |
//! | any others | a browser: see [`browser`] |

// Rust's own start-up has each thread take a lock as it begins and ends, and `exit` takes it too. The stand-in forks
// while it has threads, and a copy that inherited the lock would hang.
#![cfg_attr(not(test), no_main)]

mod browser;
mod init;
mod load;
mod puppet;
mod server;
mod sys;
mod waits;

use anyhow::Result;
use procwarden_tests::{Launch, Order};

use crate::puppet::Puppet;

#[cfg_attr(not(test), unsafe(no_mangle), expect(unsafe_code, reason = "the C library calls it by this name"))]
extern "C" fn main() -> libc::c_int {
    sys::ignore_broken_pipes();
    play().inspect_err(|error| eprintln!("Error: {error:#}")).is_err().into()
}

fn play() -> Result<()> {
    let owned: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let args: Vec<&str> = owned.iter().map(String::as_str).collect();
    match args[..] {
        [] => Puppet::default().obey(),
        [flag] if let Some(port) = flag.strip_prefix("--port=") => {
            server::listen(port.parse()?)?;
            Puppet::default().obey()
        }
        ["owner", megabytes, ref command @ ..] => {
            let mut owner = Puppet::default();
            owner.carry_out(Order::HoldMegabytes(megabytes.parse()?))?;
            println!("{}", owner.carry_out(Order::Spawn(Launch::new(command)))?);
            stay()
        }
        ["exit", code, threads] => {
            for _ in 0..threads.parse()? {
                std::thread::spawn(|| stay());
            }
            std::process::exit(code.parse()?)
        }
        ["load", ref rest @ ..] => load::run(rest),
        ["idle", ..] => stay(),
        ["init", ref command @ ..] => init::reap(command),
        ["furnish", ref rest @ ..] => init::furnish(rest),
        _ => browser::run(&args),
    }
}

fn stay() -> ! {
    loop {
        std::thread::park();
    }
}
