"""A device named `delay` that gives each packet back after a while: `delay SECONDS`.

It stands in for netem, which not every kernel has.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


def hold(device: int, delay: float) -> None:
    held: deque[tuple[float, bytes]] = deque()
    while True:
        # Unlike epoll, select can wait for less than a millisecond.
        wait = max(held[0][0] - time.monotonic(), 0) if held else None
        if select.select([device], [], [], wait)[0]:
            held.append((time.monotonic() + delay, os.read(device, 65536)))
        while held and held[0][0] <= time.monotonic():
            os.write(device, held.popleft()[1])


if __name__ == "__main__":
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, _TUNSETIFF, struct.pack("16sH22x", b"delay", _IFF_TUN | _IFF_NO_PI))
    print("ready", flush=True)
    hold(tun, float(sys.argv[1]))
