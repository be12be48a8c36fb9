"""What the watcher's and the sensor's triggers both need."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from asgiref.sync import sync_to_async

_Result = TypeVar("_Result")

_LONGEST_BACKOFF = 300.0
# The loop's own pool is small and the triggerer logs through it, so slow tables would stall it.
_THREADS = ThreadPoolExecutor(32, "tablewatch")


async def in_thread(call: Callable[[], _Result]) -> _Result:
    # Not asyncio.to_thread: up to Airflow 3.2, a thread can ask for a connection or Variable
    # only if asgiref knows which loop it came from.
    return await sync_to_async(call, thread_sensitive=False, executor=_THREADS)()


def backoff(interval: float, failures: int) -> float:
    """The seconds to wait after so many failures in a row."""
    return min(interval * 2.0 ** min(failures, 20), max(interval, _LONGEST_BACKOFF))
