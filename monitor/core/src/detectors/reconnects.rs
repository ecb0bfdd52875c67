//! Clients that keep trying the port of a browser that is gone.

use crate::detectors::{Detector, News};
use crate::host::Host;
use crate::journal::Journal;
use crate::prelude::*;
use crate::workload::Workload;

const ACTION: &str = "reconnect-loop";
const LOOP_LENGTH: u64 = 10;
/// A client that has not tried for this long has given up.
const GIVEN_UP_AFTER: Duration = Duration::from_mins(5);
/// A launcher polls the port of a browser that it has just started.
const STARTING_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Reconnects {
    by_client: BTreeMap<ProcessId, Refusals>,
}

struct Refusals {
    port: Port,
    count: u64,
    last: Moment,
}

impl Detector for Reconnects {
    fn actions(&self) -> &'static [&'static str] {
        &[ACTION]
    }

    fn notice(&mut self, news: News<'_>, host: &Host, journal: &mut Journal) {
        let mut forget_where = |is_over: &dyn Fn(&Refusals) -> bool| {
            for (client, _) in self.by_client.extract_if(.., |_, refusals| is_over(refusals)) {
                journal.clear(host.now, ACTION, client);
            }
        };
        match news {
            News::Accepted(port) => forget_where(&|it| it.port == port),
            News::CheckIsDue => forget_where(&|it| host.now.since(it.last) >= GIVEN_UP_AFTER),
            News::Exited(client) if self.by_client.remove(&client).is_some() => journal.clear(host.now, ACTION, client),
            News::Refused { client, port } => self.refused(host, journal, client, port),
            _ => {}
        }
    }
}

impl Reconnects {
    fn refused(&mut self, host: &Host, journal: &mut Journal, client: ProcessId, port: Port) {
        let Some(peer) = host.workloads.peer_at(port).filter(|peer| peer.ending.is_some()) else { return };
        let Some(process) = host.tree.get_live(client) else { return };
        let is_starting = |workload: &Workload| {
            workload.ports().is_empty()
                && workload.main_ending().is_none()
                && host.now.since(workload.started()) < STARTING_FOR
                && workload.main().uid == process.context.uid
                && !workload.is_piped_browser()
        };
        if host.workloads.iter().any(is_starting) {
            return;
        }
        let count = 1 + self.by_client.get(&client).map_or(0, |refusals| refusals.count);
        self.by_client.insert(client, Refusals { port, count, last: host.now });
        if count >= LOOP_LENGTH {
            let message = format!("{} has been refused {count} times in a row at {peer}", host.tree.party(client));
            let event = Event::new(host.now, Detail::ReconnectLoop { count, peer }, message);
            journal.raise(event.with_subject(host.tree.subject(client)));
        }
    }
}
