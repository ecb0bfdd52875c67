//! What an examined process holds open: its channels, its streams, its windows and its GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use monitor_core::domain::Text;
use monitor_core::messages::{Channel, End, ProcessState};
use netlink_packet_sock_diag::unix::UnixResponse;

use crate::observe::channels::{pipe_state, socket_protocol};
use crate::observe::descriptors::Descriptors;
use crate::observe::display;
use crate::observe::process::ProcDir;
use crate::observe::sock_diag::SockDiag;
use crate::observe::waits::{Object, Wait, Waits};

const MAX_DESCRIPTORS: usize = 16_384;
/// A device file of one of these is a GPU, if a number follows.
const GPU_FILES: [&str; 4] = ["/dev/nvidia", "/dev/dri/renderD", "/dev/dri/card", "/dev/accel/accel"];
const TERMINALS: [&str; 3] = ["/dev/pts/", "/dev/tty", "/dev/console"];

/// Returns the far ends of its own channels.
pub fn read(process: &ProcDir, waits: &Waits, state: &mut ProcessState) -> io::Result<BTreeSet<End>> {
    let descriptors = Descriptors::of(process)?;
    let numbers = descriptors.numbers()?;
    if numbers.len() > MAX_DESCRIPTORS {
        return Err(io::Error::other(format!("it has more than {MAX_DESCRIPTORS} descriptors")));
    }
    let (mut channels, mut diag, mut has_terminal) = (BTreeMap::new(), None, false);
    for number in numbers {
        let (is_waited_on, is_output) = (waits.descriptors.contains(&number), matches!(number, 1 | 2));
        let Some(end) = descriptors.end(number)?.or_else(|| descriptors.named_pipe(number)) else {
            let mut buffer = [0; 64];
            let target = str::from_utf8(descriptors.target(number, &mut buffer)?).unwrap_or_default();
            let is_gpu = |prefix: &&str| target.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
            state.gpus.extend(GPU_FILES.iter().any(is_gpu).then(|| Text::new(target)));
            has_terminal |= is_output && TERMINALS.iter().any(|it| target.starts_with(it));
            let is_file =
                number > 2 && target.starts_with('/') && !target.starts_with("/dev/") && !target.starts_with("/proc/");
            state.has_unfinished_file |= is_file && is_open_to_fill(process, number);
            // A terminal, a timer or a watch on files can still wake it. Its own threads write to an eventfd.
            state.waits_for_ever &= !is_waited_on || target == "anon_inode:[eventfd]";
            continue;
        };
        let mut channel =
            Channel { end, is_only_a_stream: number <= 2 && !is_waited_on, peer_gone: false, unread_bytes: 0 };
        let far_end = match end {
            // Anyone can open it later, and opening it here could wake whoever waits for that.
            End::Pipe { inode, writes } if descriptors.end(number)?.is_none() => {
                state.waits_for_ever &= !is_waited_on;
                Some(End::Pipe { inode, writes: !writes })
            }
            End::Pipe { inode, writes } => {
                // The daemon may lack the right to open a pipe for writing, and only the commands need to.
                let pipe = (!writes || is_output).then(|| pipe_state(process, number, inode, writes).ok()).flatten();
                channel.peer_gone = pipe.is_some_and(|it| it.peer.is_none());
                channel.unread_bytes = pipe.map_or(0, |it| it.unread_bytes);
                Some(End::Pipe { inode, writes: !writes })
            }
            End::Socket(_) => match socket_protocol(process, number)?.as_str() {
                protocol if protocol.starts_with("UNIX") => {
                    let diag = match &mut diag {
                        Some(diag) => diag,
                        none => none.insert(SockDiag::beside(process)?),
                    };
                    read_unix_socket(diag, is_waited_on, &mut channel, state)?
                }
                // Anyone can send to it, and nothing shows who does.
                protocol => {
                    state.listens |= protocol.starts_with("UDP");
                    state.awaits_a_reply |= protocol.starts_with("TCP") && is_blocked_on(waits, number);
                    None
                }
            },
        };
        channels.insert(number, (channel, far_end));
    }
    state.channels = channels.values().map(|(channel, _)| *channel).collect();
    state.has_dropped_streams = !has_terminal && !channels.contains_key(&1) && !channels.contains_key(&2);
    let has_daemons_input = descriptors.is_writable(0).unwrap_or(true) && !channels.contains_key(&0);
    state.is_set_up_as_daemon = state.has_dropped_streams && (has_daemons_input || process.link("cwd")? == b"/");
    if let Some(Wait { object: Object::Descriptors(numbers), .. }) = &waits.main {
        // An event loop has both ends of a socket pair, to wake itself.
        let is_own = |end: &End| matches!(end, End::Socket(_)) && state.channels.iter().any(|it| it.end == *end);
        let mut waited = numbers.iter().filter_map(|number| channels.get(number));
        state.waits_for_other_processes = waited.any(|(_, far_end)| !far_end.as_ref().is_some_and(is_own));
    }
    Ok(channels.into_values().filter(|(it, _)| !it.is_only_a_stream).filter_map(|(_, far_end)| far_end).collect())
}

fn read_unix_socket(
    diag: &SockDiag,
    is_waited_on: bool,
    channel: &mut Channel,
    state: &mut ProcessState,
) -> io::Result<Option<End>> {
    let socket = diag.unix_socket(channel.end.inode())?;
    let peer = socket.as_ref().and_then(UnixResponse::peer);
    channel.peer_gone = peer == Some(0);
    channel.unread_bytes = socket.and_then(|it| it.receive_queue_size()).unwrap_or(0).into();
    let Some(peer) = peer.filter(|peer| *peer != 0).map(u64::from) else { return Ok(None) };
    if let Some(accepted) = diag.unix_socket(peer)?.filter(|it| it.name().is_some()) {
        state.has_window |= display::is_of_a_display(&accepted);
        state.awaits_a_reply |= is_waited_on;
    }
    Ok(Some(End::Socket(peer)))
}

/// Unlike an event loop, which also has its listeners and its own channels. curl adds one to wake itself.
fn is_blocked_on(waits: &Waits, number: u32) -> bool {
    matches!(&waits.main, Some(Wait { object: Object::Descriptors(all), .. }) if all.len() <= 2 && all.contains(&number))
}

/// Its `fdinfo` has a line such as `flags: 0100001`, in octal.
fn is_open_to_fill(process: &ProcDir, number: u32) -> bool {
    let info = process.text(&format!("fdinfo/{number}")).unwrap_or_default();
    let flags = info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & (libc::O_ACCMODE | libc::O_APPEND) == libc::O_WRONLY)
}
