//! A web site on loopback, where a real browser logs in and downloads a file.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::{assert_isolated, wait_until};

pub const LOGIN: &str = "http://127.0.0.1:8123/login";
/// Its title is [`LOGGED_IN`] if both halves of the login are there.
pub const WHO_AM_I: &str = "http://127.0.0.1:8123/whoami";
pub const LOGGED_IN: &str = "logincookie=yes yes";
/// It stalls half way until [`Site::finish_download`].
pub const DOWNLOAD: &str = "http://127.0.0.1:8123/report.bin";
pub const DOWNLOAD_BYTES: usize = 2 << 20;

// The names are put together by the page, so that a cached copy of it does not look like a saved login.
const LOGIN_PAGE: &str = "<title>hello</title><script>document.cookie = 'login' + 'cookie=yes; max-age=86400'; \
    localStorage['login' + 'token'] = 'yes'; fetch('/done')</script>";
const WHO_AM_I_PAGE: &str = "<script>document.title = `${document.cookie} ${localStorage['login' + 'token']}`</script>";

#[derive(Default)]
pub struct Site {
    has_login: AtomicBool,
    may_finish: AtomicBool,
}

impl Site {
    pub fn start() -> Arc<Site> {
        assert_isolated();
        let (site, listener) = (Arc::new(Site::default()), TcpListener::bind("127.0.0.1:8123").unwrap());
        let served = Arc::clone(&site);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let site = Arc::clone(&served);
                thread::spawn(move || site.answer(client));
            }
        });
        site
    }

    /// Waits for one more login.
    #[track_caller]
    pub fn wait_for_login(&self) {
        wait_until("the browser to log in", || self.has_login.swap(false, Ordering::Relaxed));
    }

    pub fn finish_download(&self) {
        self.may_finish.store(true, Ordering::Relaxed);
    }

    fn answer(&self, mut client: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let path = request.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        write!(client, "HTTP/1.0 200 OK\r\nCache-Control: no-store\r\n")?;
        if path == "/report.bin" {
            write!(client, "Content-Disposition: attachment\r\nContent-Length: {DOWNLOAD_BYTES}\r\n\r\n")?;
            client.write_all(&vec![0; DOWNLOAD_BYTES / 2])?;
            wait_until("the test to let the download finish", || self.may_finish.load(Ordering::Relaxed));
            return client.write_all(&vec![0; DOWNLOAD_BYTES / 2]);
        }
        self.has_login.fetch_or(path == "/done", Ordering::Relaxed);
        let page = match path {
            "/login" => LOGIN_PAGE,
            "/whoami" => WHO_AM_I_PAGE,
            _ => "",
        };
        write!(client, "Content-Type: text/html\r\n\r\n{page}")
    }
}

/// Whether both the cookie and the stored token are in the profile's files. Both browsers write their names plainly.
pub fn has_saved_login(profile: &Path) -> bool {
    holds(profile, "logincookie") && holds(profile, "logintoken")
}

fn holds(profile: &Path, text: &str) -> bool {
    Command::new("grep").args(["-rqsF", "--devices=skip", text]).arg(profile).status().unwrap().success()
}
