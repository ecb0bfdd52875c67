"""daemonize.py COMMAND...: the classic double fork."""

import os
import sys

if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        null = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(null, stream)
        os.execvp(sys.argv[1], sys.argv[1:])
