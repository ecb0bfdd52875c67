"""What the Python launchers share. The protocol is described in tests/src/script.rs."""

import os
import sys

CHROMIUM = os.environ["CHROMIUM"]
FLAGS = os.environ["CHROMIUM_ARGS"].split()
PAGE = os.environ.get("PAGE", "data:text/html,<title>hello</title>")
PROFILE = os.environ.get("PROFILE")
MODE = sys.argv[1]


def serve(use, close=None, endpoint="-"):
    print("ready", os.getpid(), endpoint, flush=True)
    for order in map(str.strip, sys.stdin):
        if order == "use":
            print("used", use(), flush=True)
        elif order == "close":
            return close()
        elif order == "crash":
            raise RuntimeError("a crash, as ordered")
