"""child.py TASK...: work that is worth finishing. It goes on until the file `go` exists, then creates `done`."""

import os
import subprocess
import sys
import time


def until_told(step):
    while not os.path.exists("go"):
        step()
        time.sleep(0.2)


def compute():
    """About a tenth of a core, and no I/O."""
    end = time.process_time() + 0.02
    while time.process_time() < end:
        pass


def write():
    with open("frames", "a") as frames:
        frames.write("a frame\n")


def run(*tasks):
    held = []
    for task in tasks:
        if task == "read":
            sys.stdin.read()
        elif task == "fill":
            held.append(open("encoded", "wb"))
        elif task == "delegate":
            subprocess.check_output(["sleep", "600"])
        else:
            until_told({"compute": compute, "write": write, "sleep": lambda: time.sleep(1)}[task])
    open("done", "w").close()


if __name__ == "__main__":
    print("ready", flush=True)
    run(*sys.argv[1:])
