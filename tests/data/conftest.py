import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sample_images import IDX_NAMES, digits, idx_bytes

from kernel_ladder.data.dataset import KNOWN


class Mirror(BaseHTTPRequestHandler):
    """Serves /<behaviour>/<file>."""

    def do_GET(self):
        _, behaviour, name = self.path.split("/")
        self.server.asked.append(behaviour)
        good = self.server.files[name]
        if behaviour == "forbidden":
            return self.send_error(403)
        if behaviour == "silent":
            return self.server.done.wait()
        body = {
            "html": b"<html>Please log in</html>",
            "short": good[:-20],
            "wrong": good if "labels" in name else gzip.compress(idx_bytes(digits(seed=9)[0])),
            "unpacked": gzip.decompress(good) if behaviour == "unpacked" else b"",
        }.get(behaviour, good)
        self.send_response(200)
        if behaviour != "endless":
            self.send_header("Content-Length", str(len(body)))
        if behaviour == "encoded":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        try:
            while behaviour in ("trickle", "endless") and not self.server.done.wait(0.01):
                self.wfile.write(b"x" * (32 if behaviour == "trickle" else 1 << 16))
            self.wfile.write(body[:20] if behaviour == "cut" else body)
        except ConnectionError:
            pass

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(monkeypatch):
    """A mirror on loopback. Fill `files`; `asked` lists the behaviours that were requested."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.asked, server.done = {}, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.done.set()
        server.shutdown()


@pytest.fixture
def tiny(server, monkeypatch):
    """The arrays of a known dataset "tiny", which `server` has."""
    arrays = (*digits(), *digits(20, seed=1))
    contents = dict(zip(IDX_NAMES, map(idx_bytes, arrays), strict=True))
    server.files = {f"{name}.gz": gzip.compress(content) for name, content in contents.items()}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    monkeypatch.setitem(KNOWN, "tiny", checksums)
    return arrays
