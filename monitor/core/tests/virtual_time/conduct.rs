//! What a process of the made-up kernel does between its exec and its exit: its work, its waits and its pipes.

use std::time::Duration;

use monitor_core::domain::{Moment, Port, ProcessId};
use monitor_core::messages::End;
use monitor_core::{Input, catalogue};

use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Nothing,
    Computes,
    /// To a file, with next to no CPU.
    Writes,
    /// On a dead channel.
    Spins,
}

#[derive(Clone, Default)]
pub struct Conduct {
    /// When each began, oldest first.
    pub spells: Vec<(Moment, Work)>,
    pub pipe_ends: Vec<End>,
    /// The pipe that it reads from whenever it has nothing to do.
    pub awaits: Option<u64>,
    pub awaits_children: bool,
    /// Its main thread waits with no timeout whenever it has nothing to do.
    pub has_no_timer: bool,
    pub has_window: bool,
    pub has_dropped_streams: bool,
    pub has_executed: bool,
}

#[derive(Default)]
pub struct Pipe {
    pub unread_bytes: u64,
    /// When a writer last closed it.
    pub last_close: Moment,
}

impl Conduct {
    pub fn work(&self) -> Work {
        self.spells.last().map_or(Work::Nothing, |(_, work)| *work)
    }

    pub fn time_spent(&self, work: Work, from: Moment, to: Moment) -> Duration {
        let ends = self.spells.iter().skip(1).map(|(at, _)| *at).chain([to]);
        let spells = self.spells.iter().zip(ends).filter(|((_, it), _)| *it == work);
        spells.map(|((began, _), ended)| ended.min(to).since(from.max(*began))).sum()
    }
}

impl World {
    pub fn conduct(&mut self, id: ProcessId) -> &mut Conduct {
        &mut self.task(id).conduct
    }

    pub fn set_work(&mut self, id: ProcessId, work: Work) {
        let now = self.now;
        self.conduct(id).spells.push((now, work));
    }

    pub fn variable(&self, id: ProcessId, name: &str) -> Option<&str> {
        catalogue::variable(&self.tasks[&id].invocation.environment, name)
    }

    pub fn listen(&mut self, id: ProcessId, number: u16) {
        self.ports.insert(id, Port { namespace: 1, number });
        self.record(Input::Listening(id));
    }

    /// Returns its inode. Nobody has the reading end yet.
    pub fn open_pipe(&mut self, writer: ProcessId) -> u64 {
        let inode = self.pipes.len() as u64;
        self.pipes.push(Pipe::default());
        self.give_pipe(writer, inode, true);
        inode
    }

    pub fn give_pipe(&mut self, id: ProcessId, inode: u64, writes: bool) {
        self.conduct(id).pipe_ends.push(End::Pipe { inode, writes });
    }

    pub fn close_pipes(&mut self, id: ProcessId) {
        for end in std::mem::take(&mut self.conduct(id).pipe_ends) {
            if let End::Pipe { inode, writes: true } = end {
                self.pipes[inode as usize].last_close = self.now;
            }
        }
    }

    /// Those that have the other end of a pipe.
    pub fn across(&self, end: End) -> impl Iterator<Item = ProcessId> {
        let far_end = End::Pipe { inode: end.inode(), writes: matches!(end, End::Pipe { writes: false, .. }) };
        self.live.values().copied().filter(move |id| self.tasks[id].conduct.pipe_ends.contains(&far_end))
    }

    pub fn writers(&self, inode: u64) -> impl Iterator<Item = ProcessId> {
        self.across(End::Pipe { inode, writes: false })
    }
}
