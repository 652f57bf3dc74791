"""A web server on loopback that serves a folder as a bucket does, and can be made to fail."""

import contextlib
import re
import socket
import struct
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape


def _tag(path):
    status = path.stat()
    return f'"{status.st_size:x}-{status.st_mtime_ns:x}"'


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers))
        with contextlib.suppress(OSError):
            self.server.behaviour(self)

    do_PUT = do_POST = do_CONNECT = do_GET

    @property
    def file(self):
        return self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")

    def reply(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.server.sizes.append(len(body))
        self.wfile.write(body[:cut])
        self.close_connection |= cut is not None

    def serve(self, cut=None, shift=0, headers=None):
        query = parse_qs(urlsplit(self.path).query)
        if "list-type" in query:
            return self.list(query.get("prefix", [""])[0], "delimiter" in query)
        if not self.file.is_file():
            return self.reply(404)
        status = self.file.stat()
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
        if first >= status.st_size:
            return self.reply(416)
        with self.file.open("rb") as file:
            file.seek(first := first + shift)
            body = file.read(last + 1 + shift - first)
        usual = {
            "Content-Range": f"bytes {first}-{first + len(body) - 1}/{status.st_size}",
            "ETag": _tag(self.file),
            "Last-Modified": formatdate(status.st_mtime, usegmt=True),
        }
        self.reply(206, body, usual | (headers or {}), cut)

    def list(self, prefix, is_flat):
        entries = {}
        for path in sorted(filter(Path.is_file, self.file.rglob("*"))):
            key = str(path.relative_to(self.file))
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and is_flat and slash:
                name = escape(f"{prefix}{folder}/")
                entries[name] = f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
            elif key.startswith(prefix):
                entries[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{path.stat().st_size}</Size>"
                    f"<ETag>{_tag(path)}</ETag><LastModified>2020-01-01T00:00:00Z</LastModified>"
                    "</Contents>"
                )
        self.reply(
            200, f"<ListBucketResult>{''.join(entries.values())}</ListBucketResult>".encode()
        )

    def redirect(self, target):
        self.reply(302, headers={"Location": target})

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.rfile.close()
        self.connection.close()

    def stall(self):
        self.server.is_closed.wait()
        self.close_connection = True


class Web(ThreadingHTTPServer):
    """A server whose `behaviour` function answers each request. `tls` is an SSL context."""

    request_queue_size = 1024

    def __init__(self, folder, tls=None, address=("127.0.0.1", 0)):
        super().__init__(address, Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.folder = Path(folder)
        self.url = f"{'https' if tls else 'http'}://{address[0]}:{self.server_port}"
        self.behaviour = Request.serve
        self.is_closed = threading.Event()
        self.requests = []
        self.sizes = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *arguments):
        pass

    def forget(self):
        self.requests.clear()
        self.sizes.clear()

    def __exit__(self, *error):
        self.is_closed.set()
        self.shutdown()
        self.server_close()


def bucket(web, monkeypatch, scheme="s3"):
    """Serve the web server's folder `b` as a bucket."""
    monkeypatch.setenv("TILECACHE_ANONYMOUS", "1")
    for name in ("AWS_ENDPOINT_URL", "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"):
        monkeypatch.setenv(name, web.url)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
    (web.folder / "b").mkdir(exist_ok=True)
    return f"{scheme}://b"
