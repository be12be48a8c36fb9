"""The one read-ahead: requests overlap, and their results come in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_REQUESTS = 32
_BYTES = 64 << 20


def read_ahead(
    fetch: Callable[[_Item], _Result],
    items: Iterable[_Item],
    size: Callable[[_Item], int | None],
) -> Generator[_Result, None, None]:
    """Like `map`, with `fetch` run in threads ahead of the consumer.

    `size` is the bytes that an item's result will hold, or None if fetching it takes no request;
    such an item is fetched in its turn. Errors come in their turn too, also those of `items`.
    """
    from concurrent.futures import ThreadPoolExecutor

    waiting: deque[tuple[Callable[[], _Result], int]] = deque()
    # A pool for each call, so that a fetch may itself read ahead without a deadlock.
    pool = ThreadPoolExecutor(_REQUESTS, "tablewatch-ahead")
    remaining, held, failure = iter(items), 0, None
    try:
        while True:
            try:
                item = next(remaining)
                cost = size(item)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            # Twice as many wait as run, so that one slow request does not idle the others.
            while waiting and (len(waiting) >= 2 * _REQUESTS or held + (cost or 0) > _BYTES):
                result, freed = waiting.popleft()
                held -= freed
                yield result()
            if cost is not None:
                waiting.append((pool.submit(fetch, item).result, cost))
                held += cost
            elif waiting:
                waiting.append((partial(fetch, item), 0))
            else:
                yield fetch(item)
        while waiting:
            yield waiting.popleft()[0]()
        if failure:
            raise failure
    finally:
        pool.shutdown(cancel_futures=True)
