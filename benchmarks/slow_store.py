"""A proxy that delays each request, as a distant object store does, and counts them.

It works on the byte stream and in a process of its own, so that it costs the clients little.
"""

import asyncio
import multiprocessing
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import Structure, c_int64
from typing import Any

from tests.support.s3 import S3Server
from tests.support.servers import free_port

DELAY = 0.03
_REQUEST = re.compile(rb"(?:GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n")


class _Count(Structure):
    _fields_ = (("value", c_int64), ("bytes", c_int64))


@contextmanager
def delayed(server: S3Server) -> Iterator[Any]:
    """Point the environment at the proxy, and count requests in `.value`, and `.bytes`."""
    context, port = multiprocessing.get_context("spawn"), free_port()
    count, ready = context.Value(_Count), context.Event()
    proxy = context.Process(target=_serve, args=(port, server.port, count, ready), daemon=True)
    proxy.start()
    ready.wait(30)
    os.environ.update(server.environment(f"http://127.0.0.1:{port}"))
    try:
        yield count
    finally:
        os.environ.update(server.environment())
        proxy.kill()


def _serve(port: int, upstream: int, count: Any, ready: Any) -> None:
    async def pipe(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 20):
                count.bytes += len(data)
                if _REQUEST.match(data):
                    count.value += 1
                    await asyncio.sleep(DELAY)
                sink.write(data)
                await sink.drain()
        sink.close()

    async def connect(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        replies, server = await asyncio.open_connection("127.0.0.1", upstream)
        await asyncio.gather(pipe(requests, server), pipe(replies, client))

    async def main() -> None:
        listener = await asyncio.start_server(connect, "127.0.0.1", port, backlog=512)
        ready.set()
        await listener.serve_forever()

    asyncio.run(main())
