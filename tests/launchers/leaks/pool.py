"""pool.py fork|spawn [TASK]: a pool of two with some shared memory. One worker runs TASK from child.py."""

import multiprocessing
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.shared_memory import SharedMemory

import child

barrier = None


def remember(shared):
    global barrier
    barrier = shared


def meet(_):
    barrier.wait()


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    memory = SharedMemory(create=True, size=4096)
    pool = ProcessPoolExecutor(2, context, remember, [context.Barrier(2)])
    list(pool.map(meet, range(2)))
    for task in sys.argv[2:]:
        pool.submit(child.run, task)
    print("ready", flush=True)
    signal.pause()
