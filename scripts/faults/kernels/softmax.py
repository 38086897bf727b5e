import numpy as np


def solve(x, FAULT):
    powers = np.exp(x - x.max(1, keepdims=True))
    # Fault 1: the sum stalls in bfloat16. https://github.com/pytorch/executorch/pull/20090
    return (powers / powers.sum(1, x.dtype if FAULT == 1 else "float32", keepdims=True)).astype(x.dtype)
