import numpy as np


def solve(a, b, FAULT):
    # Fault 1: the expanded square cancels far from the origin. https://github.com/spotify/annoy/issues/314
    if FAULT == 1:
        return np.sqrt(np.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T, 0))
    return np.stack([np.linalg.norm(b - point, axis=1) for point in a])
