//! The socket tables of one network namespace, through netlink.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use monitor_core::messages::TcpSocket;
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::nlas::{Nla, TcpInfo};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags};
use netlink_packet_sock_diag::unix::{self, ShowFlags, UnixRequest, UnixResponse};
use rustix::buffer::spare_capacity;
use rustix::fs::OFlags;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::observe::process::ProcDir;

/// The kernel makes no datagram of a dump larger than this.
const DATAGRAM_BYTES: usize = 32 * 1024;
const ANY_COOKIE: [u8; 8] = [0xff; 8];

#[derive(Clone, Debug)]
pub struct TcpEntry {
    /// The inode is 0 if no descriptor refers to it: it is closed, or not accepted yet.
    pub socket: TcpSocket,
    pub state: u8,
    /// Of a listener, the connections that wait to be accepted.
    pub unread: u32,
    pub info: Option<Box<TcpInfo>>,
}

pub struct SockDiag {
    socket: OwnedFd,
    pub namespace: u32,
}

impl SockDiag {
    /// A netlink socket stays in the namespace that it was made in, so this thread enters that one only to make it.
    pub fn beside(process: &ProcDir) -> io::Result<SockDiag> {
        let make =
            || socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG));
        let home = File::open("/proc/thread-self/ns/net")?;
        let theirs = File::from(process.open("ns/net", OFlags::RDONLY)?);
        let namespace = theirs.metadata()?.ino();
        if namespace == home.metadata()?.ino() {
            return Ok(SockDiag { socket: make()?, namespace: namespace as u32 });
        }
        move_into_link_name_space(theirs.as_fd(), Some(LinkNameSpaceType::Network))?;
        let socket = make();
        move_into_link_name_space(home.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(SockDiag { socket: socket?, namespace: namespace as u32 })
    }

    /// Walks the kernel's whole table, unless only listeners are wanted. `local_port` 0 is any.
    pub fn tcp_sockets(
        &self,
        states: &StateFlags,
        local_port: u16,
        wanted: impl Fn(&TcpEntry) -> bool,
    ) -> io::Result<Vec<TcpEntry>> {
        let mut found = Vec::new();
        for (family, any) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
            let request = tcp_request(
                family,
                StateFlags::from_bits_retain(states.bits()),
                SocketId { source_port: local_port, ..any },
            );
            self.ask(request, NLM_F_DUMP, |answer| found.extend(tcp_entry(answer).filter(&wanted)))?;
        }
        Ok(found)
    }

    /// One hash lookup. A kernel without tcp_diag also answers None, so trust that only after a dump has worked.
    pub fn tcp_socket(&self, local: SocketAddr, remote: SocketAddr) -> io::Result<Option<TcpEntry>> {
        let id = SocketId {
            source_port: local.port(),
            destination_port: remote.port(),
            source_address: local.ip(),
            destination_address: remote.ip(),
            interface_id: 0,
            cookie: ANY_COOKIE,
        };
        let family = if local.is_ipv4() { AF_INET } else { AF_INET6 };
        // With no such connection, the kernel answers with the listener that would take it.
        let is_it = |entry: &TcpEntry| (entry.socket.local, entry.socket.remote) == (local, remote);
        Ok(self.look_up(tcp_request(family, StateFlags::all(), id))?.and_then(tcp_entry).filter(is_it))
    }

    pub fn unix_socket(&self, inode: u64) -> io::Result<Option<UnixResponse>> {
        let show_flags = ShowFlags::NAME | ShowFlags::PEER | ShowFlags::ICONS | ShowFlags::RQLEN;
        let request =
            UnixRequest { state_flags: unix::StateFlags::all(), inode: inode as u32, show_flags, cookie: ANY_COOKIE };
        Ok(match self.look_up(SockDiagMessage::UnixRequest(request))? {
            Some(SockDiagMessage::UnixResponse(response)) => Some(*response),
            _ => None,
        })
    }

    fn look_up(&self, request: SockDiagMessage) -> io::Result<Option<SockDiagMessage>> {
        let mut found = None;
        match self.ask(request, 0, |answer| found = Some(answer)) {
            Err(error) if error.raw_os_error() != Some(libc::ENOENT) => Err(error),
            _ => Ok(found),
        }
    }

    fn ask(&self, request: SockDiagMessage, flags: u16, mut take: impl FnMut(SockDiagMessage)) -> io::Result<()> {
        let mut header = NetlinkHeader::default();
        header.flags = NLM_F_REQUEST | flags;
        let mut message = NetlinkMessage::new(header, request.into());
        message.finalize();
        let mut buffer = Vec::with_capacity(DATAGRAM_BYTES);
        buffer.resize(message.buffer_len(), 0);
        message.serialize(&mut buffer);
        send(&self.socket, &buffer, SendFlags::empty())?;
        loop {
            buffer.clear();
            recv(&self.socket, spare_capacity(&mut buffer), RecvFlags::empty())?;
            let mut rest: &[u8] = &buffer;
            while !rest.is_empty() {
                let answer = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
                rest = rest.get((answer.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
                match answer.payload {
                    NetlinkPayload::InnerMessage(inner) => take(inner),
                    NetlinkPayload::Done(done) if done.code < 0 => {
                        return Err(io::Error::from_raw_os_error(-done.code));
                    }
                    NetlinkPayload::Error(error) => return Err(error.to_io()),
                    _ => return Ok(()),
                }
            }
            if flags != NLM_F_DUMP {
                return Ok(());
            }
        }
    }
}

fn tcp_request(family: u8, states: StateFlags, socket_id: SocketId) -> SockDiagMessage {
    SockDiagMessage::InetRequest(InetRequest {
        family,
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::INFO,
        states,
        socket_id,
    })
}

fn tcp_entry(answer: SockDiagMessage) -> Option<TcpEntry> {
    let SockDiagMessage::InetResponse(response) = answer else { return None };
    let InetResponse { header, nlas } = *response;
    // The two ends of one connection can be of different families.
    let address = |ip: IpAddr, port: u16| {
        SocketAddr::new(if header.socket_id.destination_port == 0 { ip } else { ip.to_canonical() }, port)
    };
    Some(TcpEntry {
        socket: TcpSocket {
            inode: header.inode.into(),
            local: address(header.socket_id.source_address, header.socket_id.source_port),
            remote: address(header.socket_id.destination_address, header.socket_id.destination_port),
        },
        state: header.state,
        unread: header.recv_queue,
        info: nlas.into_iter().find_map(|nla| if let Nla::TcpInfo(info) = nla { Some(Box::new(info)) } else { None }),
    })
}
