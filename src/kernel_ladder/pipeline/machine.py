"""What this machine offers each back end. Nothing here starts a device."""

from functools import cache

from kernel_ladder.backends import backend_module
from kernel_ladder.config import Config
from kernel_ladder.errors import Unsupported
from kernel_ladder.files import content_key


def machine_key(backend: str, config: Config) -> str:
    return content_key(backend_module(backend).fingerprint(config))


@cache
def lacks_gpu() -> bool:
    try:
        backend_module("cuda").require_gpu()
    except Unsupported:
        return True
    return False
