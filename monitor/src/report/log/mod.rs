//! Writes the log on a thread of its own. While writing fails, events wait in a bounded queue.

mod file;
mod queue;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;

use self::file::{LogFile, whole_lines};
use self::queue::{Batch, Orders, Queue};
use crate::clock;
use crate::report::encode::Encoder;
use crate::report::event::{Detail, Event, LossStage};
use crate::report::redact::Text;
use crate::report::settings::LogSettings;
use crate::report::sync::{self, lock};

const RETRY_AFTER: Duration = Duration::from_millis(250);

/// What the log's thread tells the forwarders and the health route.
#[derive(Default)]
pub struct Progress {
    /// How many writes there have been.
    pub writes: Mutex<u64>,
    pub written: Condvar,
    /// Held while files are renamed, so that a forwarder that lists them misses none.
    pub renaming: Mutex<()>,
    /// Why the last write failed, until one succeeds.
    pub error: Mutex<Option<Text>>,
}

pub struct Log {
    queue: Arc<Queue>,
    pub progress: Arc<Progress>,
    thread: JoinHandle<()>,
}

impl Log {
    pub fn start(settings: &LogSettings) -> anyhow::Result<Log> {
        Log::check(settings)?;
        let (queue, progress): (Arc<Queue>, Arc<Progress>) = Default::default();
        let mut writer: Writer = Writer {
            settings: settings.clone(),
            queue: queue.clone(),
            progress: progress.clone(),
            encoder: Encoder::for_this_host(),
            file: None,
            pending: Vec::new(),
        };
        // A full disk must not stop the start. The thread tries again, and reports it.
        writer.file = writer.open().ok();
        Ok(Log { queue, progress, thread: sync::spawn("log", move || writer.run())? })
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

    /// False if the event was dropped. The loss is logged once there is room.
    pub fn offer(&self, event: Event) -> bool {
        self.queue.offer(event)
    }

    pub fn reopen(&self, settings: &LogSettings) {
        self.queue.order(|orders: &mut Orders| orders.reopen = Some(settings.clone()));
    }

    pub fn finish(self, deadline: Instant) {
        self.queue.order(|orders: &mut Orders| orders.close = true);
        sync::ends_by(&self.thread, deadline);
    }
}

fn place(settings: &LogSettings) -> Text {
    Text::new(settings.file().unwrap_or(Path::new("(standard output)")).as_os_str().as_encoded_bytes())
}

struct Writer {
    settings: LogSettings,
    queue: Arc<Queue>,
    progress: Arc<Progress>,
    encoder: Encoder,
    file: Option<LogFile>,
    /// Encoded and not yet written.
    pending: Vec<u8>,
}

impl Writer {
    fn run(mut self) {
        loop {
            let is_retry: bool = !self.pending.is_empty();
            if !is_retry {
                self.queue.wait_for_work();
            }
            let orders: Orders = self.queue.orders(if is_retry { RETRY_AFTER } else { Duration::ZERO });
            if let Some(settings) = orders.reopen {
                self.settings = settings;
                self.file = self.open().ok();
            }
            if !is_retry {
                self.encode(self.queue.take());
            }
            let is_drained: bool = self.pending.is_empty();
            let outcome: io::Result<()> = self.write_pending();
            self.publish(&outcome);
            if orders.close && (is_drained || outcome.is_err()) {
                return;
            }
        }
    }

    fn encode(&mut self, batch: Batch) {
        self.encoder.follow_wall_clock();
        let loss: Option<Event> = (batch.lost > 0).then(|| loss_event(batch.lost));
        for event in loss.iter().chain(&batch.events) {
            self.encoder.append(event, self.settings.format, &mut self.pending);
        }
    }

    fn open(&self) -> io::Result<LogFile> {
        let mut file: LogFile = LogFile::open(self.settings.file())?;
        if file.mend()? {
            self.queue.note_loss(1);
        }
        Ok(file)
    }

    fn write_pending(&mut self) -> io::Result<()> {
        while !self.pending.is_empty() {
            // After an error the file stays closed, so the next attempt finds a replaced or repaired one.
            let mut file: LogFile = self.file.take().map_or_else(|| self.open(), Ok)?;
            let limit: u64 = self.settings.rotate_size.as_u64();
            let fitting: usize = match file.size()? {
                Some(size) if limit > 0 => {
                    whole_lines(&self.pending[..limit.saturating_sub(size).min(self.pending.len() as u64) as usize])
                }
                _ => self.pending.len(),
            };
            if let (0, Some(path)) = (fitting, self.settings.file()) {
                let _renaming: MutexGuard<'_, ()> = lock(&self.progress.renaming);
                file::rotate(path, self.settings.keep.get())?;
                continue;
            }
            let written: usize = file.append(&self.pending[..fitting])?;
            self.pending.drain(..written);
            self.file = Some(file);
        }
        Ok(())
    }

    fn publish(&self, outcome: &io::Result<()>) {
        let error: Option<Text> = outcome
            .as_ref()
            .err()
            .map(|error: &io::Error| Text::new(format!("cannot write the log {}: {error}", place(&self.settings))));
        let previous: Option<Text> = std::mem::replace(&mut lock(&self.progress.error), error.clone());
        match (previous, error) {
            (None, Some(error)) => tracing::error!("{error}; reaping goes on, and findings wait in memory"),
            (Some(_), None) => tracing::info!("the log is being written again"),
            _ => {}
        }
        *lock(&self.progress.writes) += 1;
        self.progress.written.notify_all();
    }
}

fn loss_event(count: u64) -> Event {
    Event {
        at: clock::now(),
        detail: Detail::EventsLost { count, stage: LossStage::Log },
        message: Text::new(format!("events that could not be written to the log: {count}")),
        subject: None,
        workload: None,
        verdict: None,
        dry_run: false,
    }
}
