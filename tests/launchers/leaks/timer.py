"""A forked worker whose main thread only waits for a timer's thread."""

import multiprocessing
import signal
import threading

import child

multiprocessing.get_context("fork").Process(target=lambda: threading.Timer(600, child.run).start()).start()
print("ready", flush=True)
signal.pause()
