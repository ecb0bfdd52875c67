//! Writes the log on a thread of its own. While writing fails, events wait in a bounded queue.

mod file;
mod mark;
mod queue;
pub mod rotated;
mod tally;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
use monitor_core::domain::{Detail, Event, LossStage, Text};

use self::file::LogFile;
#[cfg(test)]
pub use self::file::numbered;
pub use self::file::whole_lines;
pub use self::mark::Mark;
use self::queue::{Batch, Queue};
use self::tally::{Counts, Tally};
use crate::clock;
use crate::report::encode::Encoder;
use crate::report::settings::LogSettings;
use crate::sync::{self, lock};
use crate::writes::{Outcome, Writes};

const RETRY_AFTER: Duration = Duration::from_millis(250);
const TALLY_LIMIT: Duration = Duration::from_secs(1);

/// What the log's thread shares with the daemon, the forwarders and the health route.
#[derive(Default)]
pub struct Progress {
    queue: Queue,
    /// Bytes written since the start.
    pub written: Mutex<u64>,
    pub changed: Condvar,
    writes: Writes,
}

impl Progress {
    pub fn dropped_events(&self) -> u64 {
        self.queue.drops()
    }

    pub fn write_error(&self) -> Option<Text> {
        self.writes.trouble("the log")
    }

    /// That of the last event that was written, in this run or an earlier one.
    pub fn serial(&self) -> u64 {
        self.queue.counts().serial
    }

    /// No event so far has, or will get, a higher one. A line that does is from another count, as after a lost state.
    pub fn highest_serial(&self) -> u64 {
        self.queue.counts().offered()
    }

    /// Logs that a forwarder has missed events, unless the log takes no more in this run.
    pub fn report_missed(&self, forwarder: &str, count: u64, message: &str) {
        let detail = Detail::EventsLost { count, stage: LossStage::Forwarder, forwarder: Some(Text::new(forwarder)) };
        if !self.queue.is_closed() {
            self.queue.offer(Event::new(clock::now(), detail, message));
        }
    }
}

pub struct Log {
    pub progress: Arc<Progress>,
    thread: JoinHandle<()>,
    tally: JoinHandle<()>,
}

impl Log {
    pub fn start(settings: &LogSettings, state_dir: &Path) -> anyhow::Result<Log> {
        Log::check(settings)?;
        let tally = Tally::load(state_dir).with_context(|| format!("cannot list {}", state_dir.display()))?;
        // After a kill the tally can be a moment behind the log, and what was written in that moment was not lost.
        let logged = LogFile::open(settings.file()).and_then(|file| file.last_serial()).ok().flatten();
        let ahead = logged.unwrap_or(0).saturating_sub(tally.stored.serial);
        let counts =
            Counts { serial: tally.stored.serial + ahead, unwritten: tally.stored.unwritten.saturating_sub(ahead) };
        let progress = Arc::new(Progress { queue: Queue::continuing(counts), ..Progress::default() });
        let mut writer = Writer {
            settings: settings.clone(),
            progress: progress.clone(),
            encoder: Encoder::for_this_host().after_serial(counts.serial),
            file: None,
            pending: Vec::new(),
            pending_loss: 0,
            rotation_fails: false,
        };
        // A full disk must not stop the start. The thread tries again, and reports it.
        writer.file = writer.open().ok();
        let shared = progress.clone();
        let tally = sync::spawn("log tally", move || tally.follow(&shared.queue))?;
        Ok(Log { progress, thread: sync::spawn("log", move || writer.run())?, tally })
    }

    /// Whether the file can be opened, or could be if the disk had room.
    pub fn check(settings: &LogSettings) -> anyhow::Result<()> {
        match LogFile::open(settings.file()) {
            Err(error) if !matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Err(error)
                .with_context(|| {
                    format!(
                        "cannot open the log {}; name a file in a directory that exists and is writable",
                        place(settings)
                    )
                }),
            _ => Ok(()),
        }
    }

    /// If the event has to be dropped, the loss is logged once there is room.
    pub fn offer(&self, event: Event) {
        self.progress.queue.offer(event);
    }

    pub fn reopen(&self, settings: &LogSettings) {
        self.progress.queue.order(|orders| orders.reopen = Some(settings.clone()));
    }

    pub fn finish(self, deadline: Instant) {
        self.progress.queue.order(|orders| orders.close = true);
        sync::wait_for_end(&self.thread, deadline);
        self.progress.queue.finalize_counts();
        if let lost @ 1.. = self.progress.queue.counts().unwritten {
            tracing::error!("stopping with {lost} events that could not be written to the log");
        }
        sync::wait_for_end(&self.tally, Instant::now() + TALLY_LIMIT);
    }
}

fn place(settings: &LogSettings) -> Text {
    Text::new(settings.file().unwrap_or(Path::new("(standard output)")).as_os_str().as_encoded_bytes())
}

struct Writer {
    settings: LogSettings,
    progress: Arc<Progress>,
    encoder: Encoder,
    file: Option<LogFile>,
    /// Encoded and not yet written.
    pending: Vec<u8>,
    /// If not zero, the first pending line tells of this many dropped events.
    pending_loss: u64,
    rotation_fails: bool,
}

impl Writer {
    fn run(mut self) {
        loop {
            let is_retry = !self.pending.is_empty();
            if !is_retry {
                self.progress.queue.wait_for_work();
            }
            let orders = self.progress.queue.orders(if is_retry { RETRY_AFTER } else { Duration::ZERO });
            if let Some(settings) = orders.reopen {
                self.settings = settings;
                self.file = self.open().ok();
            }
            if !is_retry {
                self.encode(self.progress.queue.take());
            }
            let is_drained = self.pending.is_empty();
            let (progress, what) = (self.progress.clone(), format!("the log {}", place(&self.settings)));
            let outcome = progress.writes.attempt(&what, || self.write_pending());
            match &outcome {
                Outcome::BeganToFail(error) => tracing::error!("{error}; reaping goes on, and findings wait in memory"),
                Outcome::Recovered => tracing::info!("the log is being written again"),
                Outcome::Written | Outcome::StillFails => {}
            }
            if orders.close && (is_drained || !outcome.is_written()) {
                return;
            }
        }
    }

    fn encode(&mut self, batch: Batch) {
        self.encoder.follow_wall_clock();
        let loss = (batch.lost > 0).then(|| loss_event(batch.lost));
        self.pending_loss = batch.lost;
        for event in loss.iter().chain(&batch.events) {
            // If the open file has been moved out of a forwarder's reach, this event would be missed too, without end.
            if matches!(event.detail, Detail::EventsLost { stage: LossStage::Forwarder, .. }) {
                self.file = None;
            }
            self.encoder.append(event, self.settings.format, &mut self.pending);
        }
    }

    fn open(&self) -> io::Result<LogFile> {
        let mut file = LogFile::open(self.settings.file())?;
        if file.repair()? {
            self.progress.queue.note_drop();
        }
        Ok(file)
    }

    fn write_pending(&mut self) -> io::Result<()> {
        while !self.pending.is_empty() {
            // After an error the file stays closed, so the next attempt finds a replaced or repaired one.
            let kept = self.file.take().filter(|file| !file.is_deleted());
            let mut file = kept.map_or_else(|| self.open(), Ok)?;
            let limit = self.settings.rotate_size.as_u64();
            let mut fitting = match file.size()? {
                Some(size) if limit > 0 => {
                    whole_lines(&self.pending[..limit.saturating_sub(size).min(self.pending.len() as u64) as usize])
                }
                _ => self.pending.len(),
            };
            if fitting == 0 {
                if self.rotate() {
                    continue;
                }
                fitting = self.pending.len();
            }
            let written = file.append(&self.pending[..fitting])?;
            let lines = self.pending[..written].iter().filter(|byte| **byte == b'\n').count() as u64;
            self.pending.drain(..written);
            if lines > 0 {
                let further_drops = std::mem::take(&mut self.pending_loss).saturating_sub(1);
                self.progress.queue.note_written(lines, lines + further_drops);
            }
            self.file = Some(file);
            *lock(&self.progress.written) += written as u64;
            self.progress.changed.notify_all();
        }
        Ok(())
    }

    /// False if the file is still in place. A log that grows too large is better than none.
    fn rotate(&mut self) -> bool {
        let Some(path) = self.settings.file() else { return false };
        let outcome = file::rotate(path, self.settings.keep.get());
        if let (Err(error), false) = (&outcome, self.rotation_fails) {
            tracing::warn!(
                "cannot rotate the log {}: {error}; it will grow until its directory is writable",
                place(&self.settings)
            );
        }
        self.rotation_fails = outcome.is_err();
        outcome.is_ok()
    }
}

fn loss_event(count: u64) -> Event {
    let message = format!("events that could not be written to the log: {count}");
    Event::new(clock::now(), Detail::EventsLost { count, stage: LossStage::Log, forwarder: None }, message)
}
