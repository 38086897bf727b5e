"""What this machine offers each back end. Nothing here starts a device."""

import json
from functools import cache
from time import time

from kernel_ladder.backends import backend_module
from kernel_ladder.errors import Unsupported
from kernel_ladder.files import content_key, write_text
from kernel_ladder.pipeline.ledger import STATE, Ledger
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.config import Config


def machine_key(backend: str, config: Config) -> str:
    return content_key(backend_module(backend).fingerprint(config))


def node_kind(backend: str) -> str:
    return "gpu" if BACKENDS[backend].needs_gpu else "cpu"


def detect_node(kind: str, config: Config) -> None:
    keys = {backend: machine_key(backend, config) for backend in BACKENDS if node_kind(backend) == kind}
    write_text(STATE / "nodes" / f"{kind}.json", json.dumps({"seen": time(), "keys": keys}))


def node_key(backend: str, ledger: Ledger) -> str:
    """The latest news of a cluster's nodes: from the `detect` target, or from the job that wrote the ledger."""
    path = STATE / "nodes" / f"{node_kind(backend)}.json"
    detected = json.loads(path.read_bytes()) if path.is_file() else None
    return detected["keys"][backend] if detected and detected["seen"] > ledger.seen else ledger.machine


@cache
def lacks_gpu() -> bool:
    try:
        backend_module("cuda").require_gpu()
    except Unsupported:
        return True
    return False
