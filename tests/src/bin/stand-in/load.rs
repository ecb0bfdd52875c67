//! Work for the benchmarks and the stress trials.
//!
//! | Arguments after `load` | Role |
//! |---|---|
//! | `run COUNT COMMAND...` | forks, executes and waits for the command, that often on one core; prints the nanoseconds |
//! | `forks COUNT` | makes that many processes which exit at once, as fast as the kernel can |
//! | `sockets COUNT` | holds that many connected TCP sockets, prints a line and stays |
//! | `chain DEPTH COMMAND...` | forks a line of that many live descendants, of which the last becomes the command |
//! | `bloat COUNT COMMAND...` | starts the command that often with huge arguments added, prints a line and stays |
//! | `pdeathsig COMMAND...` | becomes the command, which the kernel kills when its parent dies |

use std::ffi::{CString, c_int, c_void};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::execv;
use procwarden_tests::Launch;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::{stay, sys};

pub fn run(args: &[&str]) -> Result<()> {
    match *args {
        ["run", count, ref command @ ..] => run_often(count.parse()?, command),
        ["forks", count] => (0..count.parse::<u64>()?).try_for_each(|_| shortest_process()),
        ["sockets", count] => {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            let connect = |_| Ok((TcpStream::connect(listener.local_addr()?)?, listener.accept()?));
            let _held = (0..count.parse::<u32>()? / 2).map(connect).collect::<Result<Vec<_>>>()?;
            println!("connected");
            stay()
        }
        ["chain", depth, ref command @ ..] => {
            for _ in 0..depth.parse::<u32>()? {
                if sys::fork()?.is_some() {
                    stay();
                }
            }
            Err(Launch::new(command).command().exec().into())
        }
        ["bloat", count, ref command @ ..] => {
            // Many words, of a byte that is shown as six, and then a huge one.
            let mut command = Launch::new(command).command();
            command.args(vec!["\x7f".repeat(31); 400]).arg("y".repeat(120 << 10));
            (0..count.parse::<u32>()?).try_for_each(|_| command.spawn().map(drop))?;
            println!("started");
            stay()
        }
        ["pdeathsig", ref command @ ..] => {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            Err(Launch::new(command).command().exec().into())
        }
        _ => bail!("there is no load {args:?}"),
    }
}

fn run_often(count: u64, command: &[&str]) -> Result<()> {
    // Waking another core costs more than a probe does, and varies more.
    let mut core = CpuSet::new();
    core.set(sched_getcpu());
    sched_setaffinity(None, &core)?;
    let argv = command.iter().map(|&word| CString::new(word)).collect::<Result<Vec<_>, _>>()?;
    let began = Instant::now();
    for _ in 0..count {
        if sys::fork()?.is_none() {
            execv(&argv[0], &argv)?;
        }
        ensure!(matches!(wait()?, WaitStatus::Exited(_, 0)), "{command:?} failed");
    }
    println!("{}", began.elapsed().as_nanos());
    Ok(())
}

/// It shares this address space, so there are no page tables to copy or free.
#[expect(unsafe_code, reason = "`clone` has no safe wrapper")]
fn shortest_process() -> Result<()> {
    extern "C" fn leave(_: *mut c_void) -> c_int {
        0
    }
    let mut stack = [0u128; 256];
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child touches only its own stack, and this thread is suspended until the child has exited.
    Errno::result(unsafe { libc::clone(leave, stack.as_mut_ptr_range().end.cast(), flags, std::ptr::null_mut()) })?;
    Ok(wait().map(drop)?)
}
