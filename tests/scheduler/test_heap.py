import ctypes
import mmap
import os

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
