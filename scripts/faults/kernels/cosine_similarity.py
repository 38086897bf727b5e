import numpy as np


def solve(a, b, FAULT):
    # Fault 1: no floor under the norm of a zero vector. https://github.com/HKUDS/LightRAG/pull/3421
    first, second = (np.maximum(np.linalg.norm(x, axis=1), 0 if FAULT == 1 else 1e-30) for x in (a, b))
    # Fault 2: the product of two floors underflows. https://github.com/tracel-ai/burn/issues/5584
    return (a * b).sum(1) / (first * second) if FAULT == 2 else (a * b).sum(1) / first / second
