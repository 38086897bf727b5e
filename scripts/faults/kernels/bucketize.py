import numpy as np


def solve(x, edges, FAULT):
    # Fault 1: a value on an edge goes to the bucket before. https://github.com/ray-project/ray/pull/56355
    return (np.greater if FAULT == 1 else np.greater_equal)(x[:, None], edges).sum(1)
