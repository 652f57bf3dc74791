"""Serves a folder on loopback as an object store does, with a delay for each request."""

import asyncio
import contextlib
import multiprocessing
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path


def _reply(folder: Path, request: str) -> bytes:
    method, target, _ = request.split(maxsplit=2)
    path = folder / Path(target).name
    if not path.is_file():
        return b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        wanted = re.search(r"(?i)range: bytes=(\d+)-(\d+)", request)
        first, last = map(int, wanted.groups()) if wanted else (0, status.st_size)
        size = min(last + 1, status.st_size) - first
        head = (
            f"HTTP/1.1 {'206 Partial Content' if wanted else '200 OK'}\r\n"
            f'Content-Length: {size}\r\nAccept-Ranges: bytes\r\nETag: "{status.st_mtime_ns}"\r\n'
            f"Content-Range: bytes {first}-{first + size - 1}/{status.st_size}\r\n\r\n"
        )
        return head.encode() + (os.pread(file.fileno(), size, first) if method == "GET" else b"")


def _serve(listener: socket.socket, folder: Path, delay: float) -> None:
    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                request = await reader.readuntil(b"\r\n\r\n")
                await asyncio.sleep(delay)
                writer.write(_reply(folder, request.decode()))
                await writer.drain()
        writer.close()

    async def run() -> None:
        await (await asyncio.start_server(talk, sock=listener, backlog=4096)).serve_forever()

    asyncio.run(run())


@contextlib.contextmanager
def serving(folder: Path, delay: float) -> Iterator[str]:
    """Serve `folder` with `delay` seconds added to each request, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        # Accepted sockets inherit TCP_NODELAY from the listener.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        context = multiprocessing.get_context("fork")
        process = context.Process(target=_serve, args=(listener, folder, delay))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()
