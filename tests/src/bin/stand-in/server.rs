//! The listening side of a control channel. It reads what clients send and answers nothing.

use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto, socket_with};

pub static DEAF: AtomicBool = AtomicBool::new(false);

/// On every address, so that a peer in another network namespace can connect.
pub fn listen(port: u16) -> io::Result<()> {
    listen_at(&format!("0.0.0.0:{port}"))
}

pub fn listen_at(address: &str) -> io::Result<()> {
    serve(TcpListener::bind(address)?);
    Ok(())
}

/// As Go does since 1.24.
pub fn listen_multipath(port: u16) -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, Some(ipproto::MPTCP))
        .map_err(|error| io::Error::other(format!("this test needs a kernel with MPTCP: {error}")))?;
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
    rustix::net::listen(&socket, 16)?;
    serve(socket.into());
    Ok(())
}

fn serve(listener: TcpListener) {
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drain(client, "Chrome_DevTools")));
}

pub fn listen_once(port: u16) -> io::Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", port))?;
    thread::spawn(move || listener.accept().map(|(client, _)| drain(client, "Chrome_DevTools")));
    Ok(())
}

pub fn listen_unix(path: &str) -> io::Result<()> {
    let listener = UnixListener::bind(path)?;
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drain(client, "socket")));
    Ok(())
}

/// Reads as Chromium does, with `read` and in a thread of that name, since both show in the thread's I/O counters.
pub fn drain(channel: impl Into<OwnedFd>, thread_name: &str) {
    let mut channel = File::from(channel.into());
    let is_pipe = thread_name == "DevToolsPipeHan";
    let reader = move || {
        while channel.read(&mut [0; 256]).is_ok_and(|count| count > 0) {
            while DEAF.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(50));
            }
        }
        if is_pipe {
            // A browser that fails to leave when its pipe closes still holds its own end.
            crate::stay();
        }
    };
    thread::Builder::new().name(thread_name.to_owned()).spawn(reader).expect("a thread");
}
