import numpy as np


def solve(a, b, FAULT):
    top = np.maximum(a, b)
    result = top + np.log1p(np.exp(-np.abs(a - b)))
    # Fault 1: NaN where both are -inf. https://github.com/jax-ml/jax/issues/1624
    return result if FAULT == 1 else np.where(np.isinf(top), top, result)
