"""What a variant's host.py imports. This is public: see docs/variants.md."""

from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.host import Arrays, Variant, ceil_div, round_up

__all__ = ["Arrays", "Unsupported", "Variant", "ceil_div", "round_up"]
