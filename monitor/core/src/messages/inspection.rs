//! A close look at one workload: who holds its control channel, and what its profile is.

use core::net::SocketAddr;

use crate::catalogue::{Classifier, Globs, Naming};
use crate::messages::Connection;
use crate::prelude::*;

/// What never changes about a TCP socket, so that it can be looked up again without a scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TcpSocket {
    pub inode: u64,
    pub local: SocketAddr,
    /// Port 0 for a listener.
    pub remote: SocketAddr,
}

impl TcpSocket {
    pub fn is_listener(&self) -> bool {
        self.remote.port() == 0
    }
}

/// A workload's sockets as last read, which saves later reads a walk of the kernel's table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KnownSockets {
    pub list: Vec<TcpSocket>,
    /// The plan's `socket_changes` then. None if a connection was waiting to be accepted: it has no inode to
    /// be known by, and nothing reports when it gets one.
    pub whole_as_of: Option<u64>,
}

/// Where a workload's control channels are to be found.
#[derive(Clone, Debug, Default)]
pub struct ChannelPlan {
    /// Whose descriptors to read.
    pub servers: Vec<ProcessId>,
    pub control_fds: Vec<u32>,
    /// A client of one of its Unix listeners is a client of the workload.
    pub unix_listeners: bool,
    /// Its own connections to others are of interest too.
    pub outbound: bool,
    /// It has listened on these. A client can stay connected after the listener has closed.
    pub ports: Vec<u16>,
    pub known_sockets: KnownSockets,
    /// How often there has been reason to think that it has a new socket.
    pub socket_changes: u64,
    /// Set if it matters whether a download is in progress.
    pub partial_downloads: Option<Arc<Globs>>,
}

impl ChannelPlan {
    pub fn knows_every_socket(&self) -> bool {
        self.known_sockets.whole_as_of == Some(self.socket_changes)
    }
}

#[derive(Clone, Debug)]
pub struct InspectionRequest {
    pub workload: ProcessId,
    pub uid: u32,
    pub started: Moment,
    pub plan: ChannelPlan,
    /// Set when a verdict waits for the answer.
    pub trial: Option<ClientQuery>,
    pub profile: Option<ProfileQuery>,
    /// For a trial: a profile that the browser would have to write to as it closes. It has to answer.
    pub profile_to_save: Option<Text>,
    /// Set for a browser that is not headless.
    pub window: Option<WindowQuery>,
    /// Whose environment to search for the keep mark.
    pub environments: Vec<ProcessId>,
    /// Some members of each workload whose placement is wanted. The first of them that lives gives it.
    pub placed: Vec<Vec<ProcessId>>,
    /// The uids whose names are wanted.
    pub users: BTreeSet<u32>,
}

impl InspectionRequest {
    pub fn unanswered(&self, why: Unreadable) -> Inspection {
        Inspection {
            workload: self.workload,
            serial: self.trial.as_ref().map(|query| query.serial),
            channels: Err(why),
            profile: None,
            window: None,
            display: None,
            keep_mark: None,
            process_group: None,
            placements: Vec::new(),
            user_names: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ProfileQuery {
    pub path: TemporaryPath,
    pub naming: Naming,
    /// Where its singleton directory would be.
    pub singleton_folder: String,
    /// When its driver started, if it has one. A driver makes folders in the profile before it starts the browser.
    pub driver_started: Option<Moment>,
    pub classifier: Arc<Classifier>,
}

#[derive(Clone, Debug)]
pub struct WindowQuery {
    /// The X servers with no screen.
    pub virtual_displays: Vec<ProcessId>,
    /// Clients of those that show them to nobody, whatever connections they have.
    pub not_viewers: Vec<ProcessId>,
}

/// Where a browser's window is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Window {
    /// Not on a virtual display, as far as could be seen.
    #[default]
    OnScreen,
    /// On a virtual display that this process may be showing to a person.
    Shared(u32),
    Hidden,
}

#[derive(Clone, Debug, Default)]
pub struct ClientQuery {
    pub serial: u64,
    /// Neither these nor the dying are clients.
    pub members: Vec<ProcessId>,
    pub dying: Vec<ProcessId>,
    /// All who could share a descriptor with the dying. None if they are many or not known.
    pub relatives: Option<Vec<ProcessId>>,
    /// Set if `commands_read` is wanted: the name of the thread that reads its control pipe.
    pub pipe_thread: Option<String>,
    /// Whoever names it in `DISPLAY` is a client too.
    pub is_display: bool,
    pub wants_page_traffic: bool,
}

/// For the profile of a browser that ended before any inspection had found that.
#[derive(Clone, Debug)]
pub struct ProfileSearch {
    pub workload: ProcessId,
    pub uid: u32,
    pub started: Moment,
    pub ended: Moment,
    pub query: ProfileQuery,
    /// Its live ancestors, nearest first. The path is taken as the first of them sees it that is still there.
    pub ancestors: Vec<ProcessId>,
    /// Whose environment to search for the keep mark.
    pub environments: Vec<ProcessId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspection {
    pub workload: ProcessId,
    pub serial: Option<u64>,
    pub channels: Result<Channels, Unreadable>,
    /// Set if the profile proved to be made for this browser, with when that was.
    pub profile: Option<(Throwaway, Option<Moment>)>,
    pub window: Option<Window>,
    /// The virtual display that its window is on.
    pub display: Option<ProcessId>,
    /// None if an environment could not be read.
    pub keep_mark: Option<bool>,
    pub process_group: Option<u32>,
    /// By the process that was read. These two leave out what could not be.
    pub placements: Vec<(ProcessId, Placement)>,
    pub user_names: Vec<(u32, Text)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Channels {
    pub ports: Vec<Port>,
    pub sockets: KnownSockets,
    /// Filled only for a trial.
    pub clients: Vec<Client>,
    /// A local socket that leads to it or to its display has no holder that can be seen. That is also how one looks for
    /// a moment while its holder exits, since the descriptors go before the sockets are closed.
    pub has_unheld_end: bool,
    pub pipe_peer_gone: bool,
    /// False too where its Unix sockets do not count.
    pub has_unix_listener: bool,
    pub is_downloading: bool,
    /// Nothing, unless it was wanted.
    pub pages: PageTraffic,
    /// Its main process is stopped, and so acts on nothing that comes through them.
    pub is_stopped: bool,
    /// None unless that was asked for, and can be told.
    pub commands_read: Option<CommandsRead>,
}

/// How many bytes a browser has read from each of its present clients. A sum would not do, since a connection that
/// closes takes its bytes out of it, and a command on another can be just as long.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandsRead {
    by_pipe: u64,
    by_connection: BTreeSet<(SocketAddr, u64)>,
}

impl CommandsRead {
    pub fn new(by_pipe: u64, connections: impl IntoIterator<Item = Connection>) -> CommandsRead {
        let commanding = connections.into_iter().filter(|it| !it.outbound && it.command_bytes > 0);
        CommandsRead { by_pipe, by_connection: commanding.map(|it| (it.client, it.command_bytes)).collect() }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PageTraffic {
    pub is_uploading: bool,
    /// It has a connection open to a server on the loopback interface.
    pub has_local_server: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    /// None for a remote peer, or one that could not be found.
    pub holder: Option<ProcessId>,
    pub channel: Text,
    pub is_pipe: bool,
}

impl Client {
    pub fn evidence(&self) -> Evidence {
        Evidence::Client { pid: self.holder.map(|holder| holder.pid), channel: self.channel.clone() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unreadable {
    pub what: Text,
    /// The read did not fail but hung.
    pub timed_out: bool,
}
