"""forking_client.py COMMAND...: starts a stdio server and forks. The copy pings it once the file `go` exists."""

import os
import signal
import subprocess
import sys
import time

server = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def ping():
    server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    assert b"result" in server.stdout.readline()


ping()
if os.fork():
    print("ready", flush=True)
    signal.pause()
while not os.path.exists("go"):
    time.sleep(0.5)
ping()
open("done", "w").close()
