"""The released path of `load_config`."""

from kernel_ladder.spec.config import load_config

__all__ = ["load_config"]
