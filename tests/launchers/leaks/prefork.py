"""A pre-fork server on port 7001, whose workers go on without their master. It is also an app for gunicorn."""

import os
import signal
import socket


def application(_, start_response):
    start_response("200 OK", [])
    return [b"hello"]


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 7001))
    for _ in range(2):
        if os.fork() == 0:
            while True:
                with listener.accept()[0] as client:
                    client.recv(4096)
                    client.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello")
    print("ready", flush=True)
    signal.pause()
