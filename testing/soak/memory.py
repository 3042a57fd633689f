"""Whether one process's resident memory is flat."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

MIB = 1 << 20
TOLERANCE = 2 * MIB


def anonymous(pid: int) -> int:
    """Without mapped files: the kernel drops their pages at will, which could hide a leak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("RssAnon:")[2].split()[0])


def medians(samples: Sequence[float], parts: int = 3) -> list[float]:
    size = len(samples) / parts
    return [statistics.median(samples[int(i * size) : int((i + 1) * size)]) for i in range(parts)]


def growth(samples: Sequence[float]) -> Iterator[str]:
    """Compares the last third with the middle one. In the first, caches fill."""
    _, middle, last = medians(samples)
    if last - middle > TOLERANCE:
        yield f"resident memory grew from {middle / MIB:.1f} to {last / MIB:.1f} MiB"
