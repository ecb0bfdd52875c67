//! Writes the log on a thread of its own. While writing fails, events wait in a bounded queue.

mod file;
mod queue;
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
pub use self::file::{numbered, whole_lines};
use self::queue::{Batch, Queue};
use crate::clock;
use crate::report::encode::Encoder;
use crate::report::settings::LogSettings;
use crate::sync::{self, lock};

const RETRY_AFTER: Duration = Duration::from_millis(250);
/// A write that takes this long is reported as blocked.
const BLOCKED_AFTER: Duration = Duration::from_secs(5);

/// What the log's thread shares with the daemon, the forwarders and the health route.
#[derive(Default)]
pub struct Progress {
    queue: Queue,
    /// Bytes written since the start.
    pub written: Mutex<u64>,
    pub changed: Condvar,
    /// Why the last write failed, until one succeeds.
    error: Mutex<Option<Text>>,
    writing_since: Mutex<Option<Instant>>,
}

impl Progress {
    pub fn dropped_events(&self) -> u64 {
        self.queue.drops()
    }

    pub fn write_error(&self) -> Option<Text> {
        match lock(&self.writing_since).map(|start| start.elapsed()) {
            Some(span) if span >= BLOCKED_AFTER => {
                Some(Text::new(format!("a write to the log has been blocked for {} s", span.as_secs())))
            }
            _ => lock(&self.error).clone(),
        }
    }
}

pub struct Log {
    pub progress: Arc<Progress>,
    thread: JoinHandle<()>,
}

impl Log {
    pub fn start(settings: &LogSettings) -> anyhow::Result<Log> {
        Log::check(settings)?;
        let progress: Arc<Progress> = Arc::default();
        let mut writer = Writer {
            settings: settings.clone(),
            progress: progress.clone(),
            encoder: Encoder::for_this_host(),
            file: None,
            pending: Vec::new(),
            rotation_fails: false,
        };
        // A full disk must not stop the start. The thread tries again, and reports it.
        writer.file = writer.open().ok();
        Ok(Log { progress, thread: sync::spawn("log", move || writer.run())? })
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
            *lock(&self.progress.writing_since) = Some(Instant::now());
            let outcome = self.write_pending();
            *lock(&self.progress.writing_since) = None;
            self.publish(&outcome);
            if orders.close && outcome.is_err() {
                let encoded = self.pending.iter().filter(|byte| **byte == b'\n').count();
                let lost = encoded as u64 + self.progress.queue.unwritten();
                return tracing::error!("stopping with {lost} events that could not be written to the log");
            }
            if orders.close && is_drained {
                return;
            }
        }
    }

    fn encode(&mut self, batch: Batch) {
        self.encoder.follow_wall_clock();
        let loss = (batch.lost > 0).then(|| loss_event(batch.lost));
        for event in loss.iter().chain(&batch.events) {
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
            self.pending.drain(..written);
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

    fn publish(&self, outcome: &io::Result<()>) {
        let error = outcome
            .as_ref()
            .err()
            .map(|error| Text::new(format!("cannot write the log {}: {error}", place(&self.settings))));
        let previous = std::mem::replace(&mut *lock(&self.progress.error), error.clone());
        match (previous, error) {
            (None, Some(error)) => tracing::error!("{error}; reaping goes on, and findings wait in memory"),
            (Some(_), None) => tracing::info!("the log is being written again"),
            _ => {}
        }
    }
}

fn loss_event(count: u64) -> Event {
    let message = format!("events that could not be written to the log: {count}");
    Event::new(clock::now(), Detail::EventsLost { count, stage: LossStage::Log }, message)
}
