//! The core without probes or a ledger, for a command that judges what is there and exits.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use monitor_core::domain::{Detail, Event};
use monitor_core::{Core, Inheritance, Input, Mode, Outputs, Policy, Purpose};
use tokio::runtime::Runtime;

use crate::clock;
use crate::daemon::engine::Engine;
use crate::daemon::source::Source;
use crate::daemon::{runtime, tuning};
use crate::observe::cgroup;
use crate::observe::exits::Exits;

/// The first signal and SIGKILL have five seconds each, for a job, then for its driver and then for that one's browsers.
const TIME_LIMIT: Duration = Duration::from_mins(1);

pub struct OneOff {
    engine: Engine,
    runtime: Runtime,
}

impl OneOff {
    pub fn new(policy: Policy, mode: Mode, marks: Inheritance) -> Result<OneOff> {
        // `exec` compares cgroups with those that it read while its command ran.
        if !matches!(mode.purpose, Purpose::CleanUp(_)) {
            cgroup::enter_namespace_of_init();
        }
        tuning::raise_limits();
        tuning::end_on_panic();
        let core = Core::new(Policy { log_every_process: false, ..policy }, mode, marks, clock::now());
        let runtime = runtime()?;
        let engine = runtime.block_on(async { Engine::new(core, Source::Pidfds(Exits::new()?), None) })?;
        Ok(OneOff { engine, runtime })
    }

    pub fn core(&self) -> &Core {
        self.engine.core()
    }

    /// `settle` has to follow.
    pub fn give(&mut self, input: Input) -> Outputs {
        self.engine.give(input)
    }

    /// Runs until no verdict, reap or removal is under way.
    pub fn settle(&mut self, mut on_event: impl FnMut(&Event)) -> Result<()> {
        let (began, mut answer, mut survivors) = (Instant::now(), None, Vec::<u32>::new());
        loop {
            self.engine.turn(answer);
            for event in self.engine.take_events() {
                match &event.detail {
                    Detail::WorkloadReaped { unkillable, .. } => survivors.extend(unkillable),
                    Detail::ReadTimedOut { .. } => tracing::warn!("{}", event.message),
                    _ => {}
                }
                on_event(&event);
            }
            if self.core().is_settled() {
                ensure!(
                    survivors.is_empty(),
                    "these pids are stuck in the kernel or may not be signalled: {survivors:?}"
                );
                return Ok(());
            }
            ensure!(
                began.elapsed() < TIME_LIMIT,
                "gave up after {} s: /proc or a file system does not answer",
                TIME_LIMIT.as_secs()
            );
            answer = self.runtime.block_on(self.engine.wait(Duration::from_secs(1)));
        }
    }
}
