//! Use of control ports, which a periodic look at the socket table would miss when it is brief.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, LruHashMap};
use aya_ebpf::programs::RawTracePointContext;
use monitor_common::{PORT_HAD_LOST_CONNECTION, Port, Record, Task, drops, flag, kind};

use crate::kernel::{current, identify, leader_of, offset, read};
use crate::output::{count_drop, is_watched, record, send, try_to_send};

const ESTABLISHED: u32 = 1;
const SYN_SENT: u32 = 2;
const SYN_RECV: u32 = 3;
const LISTEN: u32 = 10;

/// Control ports of live and recently ended workloads, by `Port::key`.
#[map]
static PORTS: HashMap<u64, u8> = HashMap::with_max_entries(16384, 0);

/// Who is connecting each socket. The answer arrives in a soft interrupt, where the current task could be anyone.
#[map]
static DIALLERS: LruHashMap<u64, Task> = LruHashMap::with_max_entries(1024, 0);

#[inline(always)]
fn port_of(socket: u64, number: u16) -> Port {
    let net: u64 = read(socket + offset!(socket_net));
    Port { namespace: read(net + offset!(net_inode)), number: number.into() }
}

#[inline(always)]
fn is_to_this_host(socket: u64) -> bool {
    let remote: u32 = read(socket + offset!(socket_remote_address));
    remote.to_ne_bytes()[0] == 127 || remote == read::<u32>(socket + offset!(socket_local_address))
}

#[raw_tracepoint(tracepoint = "inet_sock_set_state")]
pub fn inet_sock_set_state(context: RawTracePointContext) -> i32 {
    let (socket, old, new): (u64, u32, u32) = (context.arg(0), context.arg(1), context.arg(2));
    if new == LISTEN {
        let subject: Task = identify(leader_of(current()));
        if is_watched(subject.pid) {
            send(&record(kind::LISTEN, subject), true);
        }
    } else if old == SYN_RECV && new == ESTABLISHED {
        let port: Port = port_of(socket, read(socket + offset!(socket_local_port)));
        if let Some(state) = PORTS.get_ptr_mut(port.key())
            && !try_to_send(&Record { port, ..record(kind::ACCEPT, Task::default()) }, true)
        {
            // SAFETY: the pointer is to a map value. The write is volatile so that it comes before the counts.
            unsafe { state.write_volatile(PORT_HAD_LOST_CONNECTION) };
            count_drop(drops::CONNECTIONS);
            count_drop(drops::ALL);
        }
    } else if old == SYN_SENT || new == SYN_SENT {
        let port: Port = port_of(socket, u16::from_be(read(socket + offset!(socket_remote_port))));
        if PORTS.get_ptr(port.key()).is_none() {
            return 0;
        }
        if new == SYN_SENT {
            let dialler: Task = identify(leader_of(current()));
            if dialler.pid != 0 && is_to_this_host(socket) {
                let _ = DIALLERS.insert(socket, dialler, 0);
            }
        // SAFETY: the value is copied at once, and only this socket's own transitions touch its key.
        } else if let Some(&dialler) = unsafe { DIALLERS.get(socket) } {
            let _ = DIALLERS.remove(socket);
            let flags: u16 = if new == ESTABLISHED { 0 } else { flag::REFUSED };
            send(&Record { port, flags, ..record(kind::DIAL, dialler) }, false);
        }
    }
    0
}
