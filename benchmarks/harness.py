"""What the benchmarks share: timing, peak memory, and the form of a result."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# A child inherits its parent's peak, so a small process in between does the measuring.
_MEASURE = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Result:
    what: str
    ours: str
    peer: str
    figure: str
    target: str
    #: None where there is no target.
    met: bool | None


def seconds(action: Callable[[], object], repeat: int = 5) -> float:
    """The median time of `repeat` calls."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_megabytes(command: Sequence[object]) -> float:
    """Run a command to its end, and give its peak resident memory."""
    arguments = [sys.executable, "-c", _MEASURE, *map(str, command)]
    return float(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)


def show(time: float) -> str:
    return f"{time:.3g} s" if time >= 0.9995 else f"{time * 1000:.3g} ms"


def faster(what: str, ours: float, peer: float, peer_name: str, times: float) -> Result:
    """A target of being at least `times` as fast as the peer."""
    ratio = peer / ours
    figure = f"{ratio:.0f}x faster" if ratio >= 10 else f"{ratio:.2f}x faster"
    return Result(
        what, show(ours), f"{show(peer)}, {peer_name}", figure, f"{times:g}x", ratio >= times
    )


def within(what: str, ours: float, peer: float, peer_name: str, times: float) -> Result:
    """A target of taking at most `times` as long as the peer."""
    ratio = ours / peer
    figure, target = f"{ratio:.2f}x the time", f"at most {times:g}x"
    return Result(what, show(ours), f"{show(peer)}, {peer_name}", figure, target, ratio <= times)


def at_most(what: str, value: float, limit: float, unit: str) -> Result:
    figure = f"{round(value, 0 if value >= 100 else 2):g} {unit}"
    return Result(what, figure, "-", figure, f"at most {limit:g} {unit}", value <= limit)
