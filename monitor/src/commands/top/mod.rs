//! `procwarden top`: asks the daemon on one thread, and draws and takes keys on another.

mod screen;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use monitor_core::domain::{ProcessId, Text};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use serde::Serialize;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::commands::{Query, explain, output, tree};
use crate::control::client::Client;
use crate::control::protocol::{Request, Target};
use crate::control::view::{Status, WorkloadView};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// More samples than any terminal has columns.
const HISTORY: usize = 1024;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Time between updates. With --json, each is a line
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,
    #[command(flatten)]
    query: Query,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!(interval >= SHORTEST_INTERVAL, "the shortest is {SHORTEST_INTERVAL:?}");
    Ok(interval)
}

#[derive(Serialize)]
struct Sample {
    status: Status,
    workloads: Vec<WorkloadView>,
}

impl Sample {
    fn take(client: &Client) -> Result<Sample> {
        Ok(Sample { status: client.ask(Request::Status)?, workloads: tree::workloads(client)? })
    }
}

enum Message {
    Sampled(Result<Box<Sample>>),
    Explained(ProcessId, String),
    Input(Event),
    Stop,
}

struct Top {
    sample: Sample,
    /// Why the sample is stale.
    trouble: Option<Text>,
    /// Bytes held at each sample, newest first.
    memory: VecDeque<u64>,
    selected: Option<ProcessId>,
    /// Shown in place of the lists.
    explanation: Option<Explaining>,
}

struct Explaining {
    workload: ProcessId,
    text: String,
    scrolled: u16,
}

pub fn run(options: &Options) -> Result<()> {
    let client = &options.query.client;
    if options.query.style.json {
        loop {
            options.query.style.show(&Sample::take(client)?, |_| Vec::new())?;
            thread::sleep(options.interval);
        }
    }
    let top = Top::new(Sample::take(client)?);
    ensure!(io::stdout().is_terminal(), "`top` needs a terminal; use `procwarden tree`, or `procwarden top --json`");

    let (messages, inbox) = mpsc::channel();
    let (focus, focus_changes) = mpsc::channel();
    stop_on_signal(messages.clone())?;
    let mut terminal = ratatui::try_init().context("cannot take over the terminal")?;
    let (client, interval, samples) = (client.clone(), options.interval, messages.clone());
    thread::spawn(move || ask_daemon(&client, interval, &focus_changes, &samples));
    thread::spawn(move || while messages.send(event::read().map_or(Message::Stop, Message::Input)).is_ok() {});
    let shown = top.show(&mut terminal, &inbox, &focus);
    let restored = terminal.show_cursor().and(ratatui::try_restore());
    shown.and(restored.context("cannot restore the terminal"))
}

/// Dying of the signal would leave the terminal raw.
fn stop_on_signal(messages: Sender<Message>) -> Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = runtime.block_on(async { signal(kind) })?;
        let messages = messages.clone();
        runtime.spawn(async move { signals.recv().await.map(|()| messages.send(Message::Stop).is_ok()) });
    }
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(())
}

fn ask_daemon(
    client: &Client,
    interval: Duration,
    focus_changes: &Receiver<Option<ProcessId>>,
    messages: &Sender<Message>,
) -> Option<()> {
    let mut focus = None;
    loop {
        match focus_changes.recv_timeout(interval) {
            Ok(changed) => focus = changed,
            Err(RecvTimeoutError::Timeout) => {
                messages.send(Message::Sampled(Sample::take(client).map(Box::new))).ok()?
            }
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        if let Some(workload) = focus {
            let text = match explain::fetch(client, Target::Id(workload)) {
                Ok(explanation) => output::aligned(&explain::describe(&explanation)),
                Err(error) => first_line(&error).to_string(),
            };
            messages.send(Message::Explained(workload, anstream::adapter::strip_str(&text).to_string())).ok()?;
        }
    }
}

fn first_line(error: &anyhow::Error) -> Text {
    Text::new(error.to_string().lines().next().unwrap_or_default())
}

impl Top {
    fn new(sample: Sample) -> Top {
        let memory = [tree::memory_held(&sample.workloads)].into();
        let mut top = Top { sample, trouble: None, memory, selected: None, explanation: None };
        top.move_selection(0);
        top
    }

    fn show(
        mut self,
        terminal: &mut DefaultTerminal,
        inbox: &Receiver<Message>,
        focus: &Sender<Option<ProcessId>>,
    ) -> Result<()> {
        loop {
            terminal.draw(|frame| screen::draw(frame, &self))?;
            match inbox.recv()? {
                Message::Sampled(Ok(sample)) => self.record(*sample),
                Message::Sampled(Err(error)) => self.trouble = Some(first_line(&error)),
                Message::Explained(workload, text) => {
                    if let Some(open) = self.explanation.as_mut().filter(|open| open.workload == workload) {
                        open.text = text;
                    }
                }
                Message::Input(Event::Key(key)) if is_quit(key) => return Ok(()),
                Message::Input(Event::Key(key)) => {
                    let before = self.focus();
                    self.press(key.code);
                    if self.focus() != before {
                        focus.send(self.focus())?;
                    }
                }
                Message::Input(_) => {}
                Message::Stop => return Ok(()),
            }
        }
    }

    fn focus(&self) -> Option<ProcessId> {
        self.explanation.as_ref().map(|open| open.workload)
    }

    fn record(&mut self, sample: Sample) {
        self.memory.push_front(tree::memory_held(&sample.workloads));
        self.memory.truncate(HISTORY);
        self.sample = sample;
        self.trouble = None;
        self.move_selection(0);
    }

    fn press(&mut self, key: KeyCode) {
        let step = match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -10,
            KeyCode::PageDown => 10,
            _ => 0,
        };
        match (&mut self.explanation, key) {
            (Some(_), KeyCode::Esc | KeyCode::Enter) => self.explanation = None,
            (Some(open), _) => open.scrolled = open.scrolled.saturating_add_signed(step),
            (None, KeyCode::Enter) => {
                self.explanation =
                    self.selected.map(|workload| Explaining { workload, text: String::new(), scrolled: 0 });
            }
            (None, _) => self.move_selection(step.into()),
        }
    }

    fn move_selection(&mut self, step: isize) {
        let rows = tree::rows(&self.sample.workloads);
        let ids: Vec<_> = rows.iter().filter_map(|row| Some(row.workload?.id)).collect();
        let position = ids.iter().position(|id| Some(*id) == self.selected).unwrap_or(0);
        self.selected = ids.get(position.saturating_add_signed(step)).or(ids.last()).copied();
    }
}

fn is_quit(key: KeyEvent) -> bool {
    matches!((key.code, key.modifiers), (KeyCode::Char('q'), _) | (KeyCode::Char('c'), KeyModifiers::CONTROL))
}
