//! Writes `tracing`'s lines to standard error on a thread of their own, so that a stalled journal cannot delay a kill.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use tracing::Level;

/// Further lines are dropped.
const BACKLOG: usize = 1024;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

enum Job {
    Write(Vec<u8>),
    /// Dropped once all that came before it is written.
    Mark(SyncSender<()>),
}

#[derive(Clone)]
pub struct Diagnostics(SyncSender<Job>);

impl Diagnostics {
    pub fn start(verbose: bool) -> io::Result<Diagnostics> {
        let (queue, jobs) = mpsc::sync_channel(BACKLOG);
        thread::Builder::new().name("diagnostics".to_owned()).spawn(move || {
            for job in jobs {
                match job {
                    Job::Write(line) => drop(io::stderr().write_all(&line)),
                    Job::Mark(waiter) => drop(waiter),
                }
            }
        })?;
        let writer = Diagnostics(queue.clone());
        tracing_subscriber::fmt()
            .with_writer(move || writer.clone())
            .with_max_level(if verbose { Level::DEBUG } else { Level::INFO })
            .with_target(verbose)
            // The journal and container runtimes add their own.
            .without_time()
            .init();
        Ok(Diagnostics(queue))
    }

    /// Waits, but not for long, until every line so far is written.
    pub fn finish(self) {
        let (mark, reached) = mpsc::sync_channel(0);
        drop(self.0.try_send(Job::Mark(mark)));
        let _ = reached.recv_timeout(FLUSH_LIMIT);
    }
}

impl Write for Diagnostics {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        drop(self.0.try_send(Job::Write(line.to_vec())));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
