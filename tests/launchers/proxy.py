"""python proxy.py SLOTS: the inside of a careless CDP proxy.

Each slot starts a browser with Popen and connects to it. Nothing ever waits for a browser, and a slot reads its
connection only after it has sent a command. So a crash under an idle slot leaves a zombie and a socket in CLOSE_WAIT.
"""

import pathlib
import socket
import subprocess
import tempfile
import time

from common import CHROMIUM, FLAGS, MODE, PAGE, PROFILE, serve


def open_slot():
    profile = pathlib.Path(PROFILE or tempfile.mkdtemp(prefix="chrome-puppeteer-proxy-"))
    arguments = ["--headless", *FLAGS, "--remote-debugging-port=0", f"--user-data-dir={profile}", PAGE]
    browser = subprocess.Popen([CHROMIUM, *arguments], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    announcement = profile / "DevToolsActivePort"
    while not announcement.exists() or len(announcement.read_text().split()) < 2:
        time.sleep(0.05)
    port, path = announcement.read_text().split()
    connection = socket.create_connection(("127.0.0.1", int(port)))
    headers = "Host: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13"
    connection.sendall(f"GET {path} HTTP/1.1\r\n{headers}\r\nSec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode())
    assert connection.recv(4096).startswith(b"HTTP/1.1 101")
    return browser, connection


def free_slots():
    for browser, connection in slots:
        connection.close()
        browser.poll()
    return len(slots)


slots = [open_slot() for _ in range(int(MODE))]
serve(use=free_slots)
