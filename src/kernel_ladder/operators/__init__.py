"""CUDA and C variants as PyTorch operators. This is public: see docs/operators.md."""

from kernel_ladder.backends.extras import require_extra

require_extra("torch", "PyTorch", "torch")

from kernel_ladder.operators.pixels import normalize  # noqa: E402
from kernel_ladder.operators.registration import operator  # noqa: E402

__all__ = ["normalize", "operator"]
