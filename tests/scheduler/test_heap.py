import ctypes
import gc
import mmap
import os
import subprocess
import sys
import weakref
from pathlib import Path

from kindred.scheduler.heap import Heap
from testing.soak.memory import anonymous


def test_memory_freed_between_live_blocks_goes_back_to_the_system():
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    now, size = 0, 16 * mmap.PAGESIZE
    heap = Heap(lambda: now)
    blocks = [ctypes.memset(libc.malloc(size), 1, size) for _ in range(2000)]
    for block in blocks[::2]:
        libc.free(block)
    before, now = anonymous(os.getpid()), 60
    heap.keep_small()
    returned = before - anonymous(os.getpid())
    for block in blocks[1::2]:
        libc.free(block)
    assert returned > 500 * size


def test_a_cycle_that_has_grown_old_is_freed_too():
    class Round:
        pass

    now, last = 0, Round()
    heap, last.itself, reference = Heap(lambda: now), last, weakref.ref(last)
    gc.collect()
    del last
    now = 60
    heap.keep_small()
    assert reference() is None


PEAKS = """
import itertools, os, threading
from kindred.scheduler.heap import Heap
from testing.soak.memory import anonymous

heap = Heap(itertools.count(step=60).__next__)
turn, all_done = threading.Lock(), threading.Barrier(5)

def peak():
    with turn:
        # The first is mapped by itself. Freeing that makes glibc take the next from an arena.
        for _ in range(2):
            len(b"x" * (20 << 20))
    all_done.wait()

before = anonymous(os.getpid())
for _ in range(4):
    threading.Thread(target=peak).start()
all_done.wait()
heap.keep_small()
print(anonymous(os.getpid()) - before)
"""


def test_threads_do_not_each_keep_their_peak():
    root = Path(__file__).parents[2]
    assert int(subprocess.check_output([sys.executable, "-c", PEAKS], cwd=root)) < 5 << 20
